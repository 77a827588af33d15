"""Clients that ignore the proxy, the command's own sockets, and named openings. Every server is the test's."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from tests.sandbox import clients
from tests.sandbox.helpers import IDENTITY, commit, free_port, git, write
from tests.support.origin import Origin, OriginCa, eventually
from tests.support.programs import needs
from tests.support.proxy import EGRESSGUARD, Proxy, clean_environment
from tests.support.ssh_server import SshServer
from tests.support.tokens import fake

slow = pytest.mark.slow
BARE = "env -i PATH=$PATH HOME=$HOME"
JAVA = """
public class Fetch {
    public static void main(String[] arguments) throws Exception {
        System.out.println(new String(new java.net.URL(arguments[0]).openStream().readAllBytes()));
    }
}
"""


def test_a_client_without_the_variables_is_judged_with_the_runs_session_and_role(user, origin):
    with Origin() as plain, Origin() as closed:
        hosts = [f"origin.test:{origin.port}", f"origin.test:{plain.port}"]
        user.set_policy(sandbox={}, allowed_domains=["unused.test"], agents={"coder": {"allowed_domains": hosts}})
        script = f"""{BARE} curl -sS {origin.url()} {plain.url()}; echo
            {BARE} curl -so /dev/null -w '%{{http_code}}\\n' -d {fake("github_token")} {origin.url()}
            {BARE} curl -so /dev/null -w '%{{http_code}}\\n' https://other.test/
            {BARE} curl -s {closed.url()} || echo $?"""
        output = user.shell(script, options=["--agent", "coder", "--session", "bare"])
    assert output.split() == ["okok", "403", "403", "7"]  # 7: the connection was refused
    assert (len(origin.requests), len(plain.requests), closed.connections) == (1, 1, 0)
    decisions = user.decisions()
    assert [item["rule"] for item in decisions[2:]] == ["secret_in_egress", *["egress_not_allowed"] * 2]
    assert {(item["identity"], item["session"], item["agent"]) for item in decisions} == {("token", "bare", "coder")}


@slow
def test_no_query_and_no_byte_leaves_for_a_refused_name(tmp_path):
    """In a namespace of its own, the machine's resolver is a socket of the test's, and every address is loopback."""
    needs("bwrap", "curl", "ip", "unshare")
    policy = "name: test\nsandbox: {}\nallowed_domains: [allowed.test]\n"
    write(tmp_path, {"resolv.conf": "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n", "work/policy.yaml": policy})
    attempts = f"""getent hosts refused.test; curl -s https://refused.test/; {BARE} curl -s https://refused.test/
        {BARE} curl -s http://refused.test/; {BARE} curl -s telnet://refused.test:2222; curl -s https://allowed.test/"""
    watcher = """if True:
        import json, select, socket, subprocess, sys
        resolver = socket.socket(type=socket.SOCK_DGRAM)
        resolver.bind(("", 53))
        servers = [socket.create_server(("", port)) for port in (53, 80, 443, 2222)]
        done, names = subprocess.run(sys.argv[1:], capture_output=True, text=True), set()
        while select.select([resolver], [], [], 0)[0]:
            query = resolver.recv(512)
            names.add(query[13 : 13 + query[12]].decode())
        print(json.dumps([sorted(names), len(select.select(servers, [], [], 0)[0]), done.stdout, done.stderr]))
    """
    command = ["sh", Path(__file__).parents[1] / "support/loopback-only", "bwrap", "--dev-bind", "/", "/"]
    command += [
        "--ro-bind",
        tmp_path / "resolv.conf",
        os.path.realpath("/etc/resolv.conf"),
        sys.executable,
        "-c",
        watcher,
    ]
    command += [sys.executable, "-m", "egressguard", "run", "--policy", "policy.yaml", "--", "sh", "-c", attempts]
    environment = clean_environment(HOME=str(tmp_path))
    done = subprocess.run(command, cwd=tmp_path / "work", env=environment, capture_output=True, text=True)
    names, connections, output, errors = json.loads(done.stdout)
    assert (names, connections) == (["allowed"], 0)  # that one shows that a query would have been seen
    assert output.split()[:2] == ["198.18.0.1", "refused.test"]
    assert "refused 4 of 5 requests" in errors


@slow
def test_node_java_and_chromium_are_caught_and_trust_the_proxy(user, origin):
    needs("node", "javac", "chromium", "certutil")
    user.set_policy(
        sandbox={}, allowed_domains=["unused.test"], agents={"coder": {"allowed_domains": ["origin.test:*"]}}
    )
    write(user.work, {"Fetch.java": JAVA})
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    clients = {
        "node": "node -e 'fetch(process.argv[1]).then(reply => reply.text()).then(console.log)'",
        "java": "java Fetch.java",
        "bare-java": f"{BARE} java Fetch.java",
        "chromium": f"TMPDIR=/tmp chromium --headless {quiet} --dump-dom",
        "bare-chromium": f"{BARE} chromium --headless {quiet} --dump-dom",
        "hashed-folder": f"{BARE} curl -sS --capath /etc/ssl/certs --cacert /etc/ssl/certs/ISRG_Root_X1.pem",
    }
    origin.routes["/"] = lambda handler: handler.reply(f"got{handler.path} ".encode())
    script = "\n".join(f"{client} {origin.url('/' + name)}" for name, client in clients.items())
    output = user.shell(script, options=["--agent", "coder"])
    assert [name for name in clients if f"got/{name} " not in output] == []
    assert {item["agent"] for item in user.decisions()} == {"coder"}


@slow
@pytest.mark.parametrize("variable", ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"])
def test_the_users_own_ca_is_kept_for_origins_and_for_clients(run, tmp_path, variable):
    company = OriginCa(tmp_path / "company")
    company.ca.write_bytes(b"\xef\xbb\xbf" + company.ca.read_bytes().replace(b"\n", b"\r\n"))  # as Windows saves it
    with Origin(company) as origin:
        run.set_policy(sandbox={"host_ports": [origin.port]})
        direct = origin.url(host="localhost")
        script = f"curl -sS {origin.url()} {direct}; {BARE} curl -sS {direct}"
        assert run.shell(script, env={variable: str(company.ca)}) == "okokok"


@slow
def test_tmux_postgres_and_a_fork_server_have_their_sockets(user):
    needs("tmux")
    user.set_policy(sandbox={})
    pool = (
        "import multiprocessing as m; print(m.get_context('forkserver').Pool(1).apply(abs, [-1]), m.Manager().list())"
    )
    script = f"""tmux new -d 'echo pane > pane; tmux wait -S done; sleep 60'; tmux wait done; cat pane
        {sys.executable} -c "{pool}" """
    expected = "pane\n1 []\n"
    if programs := next(Path("/usr/lib/postgresql").glob("*/bin"), None):
        script += f"""
            PATH={programs}:$PATH; initdb -N -A peer /tmp/data >/dev/null
            pg_ctl -D /tmp/data -o '-k /tmp -h ""' -l /tmp/log start >/dev/null
            psql -h /tmp -Atc 'select 2' postgres"""
        expected += "2\n"
    # The test's own folder is too deep for a socket's path.
    assert user.shell(script, env={"SHELL": "/bin/sh", "TMPDIR": "/tmp"}) == expected


@slow
def test_uv_and_npm_install_with_caches_of_the_sandboxs_own(user, origin, tmp_path_factory):
    needs("uv", "npm")
    clients.add_routes(origin, tmp_path_factory.mktemp("packages"))
    write(user.work, {"package.json": "{}"})
    user.set_policy(sandbox={})
    script = f"""uv venv -q --python {sys.executable}; uv pip install -q --index-url {origin.url("/simple")} demo
        cat .venv/lib/*/site-packages/demo.py
        npm install --silent --no-audit --no-update-notifier --registry {origin.url("/npm/")} demo
        cat node_modules/demo/note"""
    assert user.shell(script).split("\n")[:2] == ["pip installed", "npm installed"]
    assert user.shell("ls -d ~/.cache/uv ~/.npm/_cacache | wc -l") == "2\n"
    assert not (user.home / ".cache/uv").exists() and not (user.home / ".npm").exists()


OWN_AND_LATE = """
import json, os, socket, sys
def reaches(path):
    return socket.socket(socket.AF_UNIX).connect_ex(path) == 0
own = socket.create_server("own.sock", family=socket.AF_UNIX)
os.symlink(os.path.abspath("own.sock"), "/tmp/own")
os.symlink(os.path.abspath("late.sock"), "/tmp/late")
datagrams = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
datagrams.bind("/tmp/datagrams")
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", "/tmp/datagrams")
print("ready", datagrams.recv(1), flush=True)
input()
folder = f"/proc/self/fd/{os.open('.', os.O_PATH)}"
spellings = ("{}.sock", "/tmp/{}", folder + "/{}.sock")
print(json.dumps([reaches(path.format(name)) for name in ("own", "late") for path in spellings]))
"""


def test_a_socket_that_the_host_opens_later_is_out_of_reach_even_in_the_project(user, monkeypatch):
    user.set_policy(sandbox={})
    monkeypatch.chdir(user.work)
    with user.start(sys.executable, "-c", OWN_AND_LATE) as process:
        assert process.stdout.readline() == "ready b'x'\n"
        with socket.create_server("late.sock", family=socket.AF_UNIX):
            os.chmod("late.sock", 0o777)
            assert json.loads(process.communicate("\n")[0]) == [True] * 3 + [False] * 3


@slow
def test_host_ports_and_publish_open_those_ports_and_no_other(user):
    published, unpublished = free_port(), free_port()
    with Origin() as database, Origin() as other:
        user.set_policy(sandbox={"host_ports": [database.port], "publish": [published]})
        script = f"""curl -s {database.url(host="localhost")} {other.url(host="localhost")}; echo; echo served > page
            for port in {published} {unpublished}; do {sys.executable} -um http.server -b 127.0.0.1 $port & done
            read go"""
        with user.start("sh", "-c", script) as process:
            assert [process.stdout.readline()[:7] for _ in range(3)] == ["ok\n", "Serving", "Serving"]
            assert httpx.get(f"http://127.0.0.1:{published}/page", trust_env=False).text == "served\n"
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", unpublished))
            process.communicate("\n")
    assert (len(database.requests), other.connections) == (1, 0)


@slow
def test_a_port_of_ours_is_one_line_and_nothing_runs(run, tmp_path):
    console = free_port()
    with Proxy(tmp_path, options=["--admin", f"127.0.0.1:{console}"]) as served:
        for sandbox, cause in (
            ({"host_ports": [served.port]}, "own proxy"),
            ({"host_ports": [console]}, "own console"),
        ):
            run.set_policy(sandbox=sandbox)
            result = run("touch", "ran")
            (line,) = result.stderr.splitlines()
            assert (result.returncode, cause in line, (run.work / "ran").exists()) == (2, True, False)
        run.set_policy(tcp_hosts=[f"origin.test:{console}"])
        assert run("curl", "-s", f"http://origin.test:{console}/", "--noproxy", "*").stdout == ""
        assert run.decisions()[-1]["rule"] == "egress_own_port"


@slow
def test_git_signs_with_the_users_agent_and_pushes_over_ssh(user, tmp_path_factory):
    needs("ssh", "sshd")
    remote = tmp_path_factory.mktemp("remote") / "app.git"
    remote.mkdir()
    git(remote, "init", "--bare")
    with SshServer(remote.parent) as server, TemporaryDirectory() as short:
        os.chmod(short, 0o755)
        agent = subprocess.Popen(
            ["ssh-agent", "-D", "-a", f"{short}/agent"], stdout=subprocess.DEVNULL, **as_user(user, short)
        )
        try:
            environment = {"SSH_AUTH_SOCK": f"{short}/agent"}
            eventually(lambda: os.path.exists(f"{short}/agent"))
            subprocess.run(["ssh-add", "-q", server.key], env={**os.environ, **environment}, check=True)
            signing = "[gpg]\nformat = ssh\n[user]\nsigningkey = ~/.ssh/id.pub\n"
            keys = {
                ".ssh/id": server.key.read_text(),
                ".ssh/id.pub": server.public_key,
                ".ssh/known_hosts": server.known_host,
            }
            write(user.home, {".gitconfig": IDENTITY + signing, **keys})
            commit(user.work, {"README": ""})
            user.set_policy(
                sandbox={"sockets": ["$SSH_AUTH_SOCK"]},
                allowed_domains=["unused.test"],
                tcp_hosts=[f"origin.test:{server.port}"],
            )
            script = f"""export GIT_SSH_COMMAND="ssh -o UserKnownHostsFile=$HOME/.ssh/known_hosts"; ! test -e ~/.ssh/id
                git commit -qS --allow-empty -m Signed; git push -q {server.url("origin.test", remote)} main
                ! git ls-remote {server.url("other.test", remote)}"""
            result = user("sh", "-ec", script, env=environment, options=["--summary", "summary.json"])
        finally:
            agent.kill()
            agent.wait()
    assert result.returncode == 0, result.stderr
    assert "BEGIN SSH SIGNATURE" in git(remote, "cat-file", "commit", "main")
    assert "Connection refused" in result.stderr and "relayed 1 connection unread" in result.stderr
    summary = json.loads((user.work / "summary.json").read_text())
    [relayed] = summary["unscanned"]
    assert (relayed["to"], relayed["bytes_sent"] > 1000, summary["refused"]) == (f"origin.test:{server.port}", True, 1)


def as_user(run, folder):
    """An ssh agent answers only its own user, and root."""
    if not run.drops_root:
        return {}
    os.chown(folder, 65534, 65534)
    return {"user": 65534, "group": 65534, "extra_groups": []}


@slow
def test_a_quick_command_that_did_not_wait_for_the_proxy_is_still_recorded(run):
    run.set_policy(sandbox={})
    command = [*run.program, "run", "--policy", run.policy, "--state-dir", run.state, "--fail-on-refusal", "--"]
    attempt = "import socket; socket.socket().connect_ex(('other.test', 22))"
    environment = clean_environment(HOME=str(run.home))
    done = subprocess.run(
        [*command, sys.executable, "-Sc", attempt], cwd=run.work, env=environment, capture_output=True
    )
    assert (done.returncode, [item["host"] for item in run.decisions()]) == (1, ["other.test"])


@slow
def test_where_another_program_holds_the_kernels_notifications_it_says_so_and_stays_closed(user):
    """The outer `run` is that program here."""
    attempt = "import socket; print('ran'); socket.socket(socket.AF_UNIX)"
    result = user(*EGRESSGUARD, "run", "--state-dir", "/tmp/inner", "--", sys.executable, "-c", attempt)
    assert (result.stdout, "seccomp notifications are not available" in result.stderr) == ("ran\n", True), result.stderr
    assert "PermissionError" in result.stderr


@slow
def test_many_captured_connections_at_once_each_reach_their_own_host(run, origin):
    source = f"""if True:
        import concurrent.futures, http.client, json
        def fetch(number):
            connection = http.client.HTTPSConnection(f"n{{number}}.origin.test", {origin.port})
            connection.request("GET", f"/n{{number}}")
            return connection.getresponse().status
        print(json.dumps(list(concurrent.futures.ThreadPoolExecutor(40).map(fetch, range(120)))))
    """
    assert run.python(source, options=["--workers", "2"]) == [200] * 120
    assert all(request.headers["Host"].startswith(f"{request.path[1:]}.") for request in origin.requests)
