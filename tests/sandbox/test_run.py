import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from egressguard.sessions.tokens import read_token, run_key
from egressguard.state.folder import Keys, Runtime
from tests.sandbox import clients
from tests.support.commands import egressguard
from tests.support.manual import blocks
from tests.support.origin import eventually
from tests.support.processes import children, living
from tests.support.programs import needs
from tests.support.proxy import EGRESSGUARD, Proxy, clean_environment
from tests.support.tokens import fake

STATUS_ONLY = "-so /dev/null -w '%{http_code}\\n'"
BOTH_WAYS = pytest.mark.parametrize("options", [[], ["--env-only"]], ids=["isolated", "env-only"])


def test_real_clients_reach_a_server_and_a_raw_socket_does_not(run, origin, tmp_path):
    needs("git", "npm", "javac")
    clients.add_routes(origin, tmp_path)
    raw = f"import socket; print('raw', socket.socket().connect_ex(('127.0.0.1', {origin.port})) != 0)"
    script = clients.script(run.work, origin.url(""), everything=True) + '; "$0" -c "$1"'
    result = run("sh", "-c", script, sys.executable, raw)
    printed = [line for _, line in clients.EXPECTED.values()]
    assert sorted(result.stdout.splitlines()) == sorted([*printed, "raw True"]), result.stderr
    decisions = run.decisions()
    assert {record["resource"] for record in decisions} >= {origin.url(path) for path, _ in clients.EXPECTED.values()}
    assert {(record["action"], record["session"]) for record in decisions} == {("allow", decisions[0]["session"])}
    assert decisions[0]["session"].startswith("run-")


def test_its_token_is_worth_nothing_to_a_serve_with_the_same_keys(run):
    token = urlsplit(run("sh", "-c", "echo $https_proxy", options=["--env-only"]).stdout.strip()).password
    keys = Keys.load(run.state / "keys")
    assert read_token(run_key(keys), token) and not read_token(keys.token, token)


def test_streams_and_status_pass_through_and_refusals_are_summed_up(run, origin):
    run.set_policy(agents={"reviewer": {}})
    secret, refused = fake("github_token"), origin.url(host="other.test")
    script = f"""cat; echo complaint >&2; yes | head -1
        curl -s {origin.url()} {refused} {refused} >/dev/null; curl -s -d {secret} {origin.url()} >/dev/null; exit 7"""
    result = run("sh", "-c", script, input="typed\n", options=["--session", "nightly 1", "--agent", "reviewer"])
    assert (result.returncode, result.stdout) == (7, "typed\ny\n")
    complaint, heading, first, second, retry, details, console = result.stderr.splitlines()
    assert (complaint, heading) == ("complaint", "egressguard: refused 3 of 4 requests in the session nightly 1")
    assert first.split()[:4] == ["2", "http.get", "other.test", "egress_not_allowed:"]
    assert second.split()[:4] == ["1", "http.post", "origin.test", "secret_in_egress:"]
    assert retry.endswith("run again with --session 'nightly 1'")
    assert "egressguard log --session 'nightly 1'" in details
    assert "egressguard console" in console
    assert secret not in result.stderr
    assert len(origin.requests) == 1
    assert {(item["identity"], item["session"], item["agent"]) for item in run.decisions()} == {
        ("token", "nightly 1", "reviewer")
    }


@BOTH_WAYS
def test_a_signal_reaches_the_command_and_nothing_outlives_it(run, options):
    script = "trap 'echo heard' USR1; (setsid sleep 600 &); echo started; while :; do sleep 0.02; done"
    with run.start("sh", "-c", script, options=options) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "heard\n"
        family = children(process.pid, recursive=True)
        process.terminate()
        assert process.wait(20) == 128 + signal.SIGTERM
        assert len(family) >= 3
        assert living(family) == []
    assert list(run.temporary.iterdir()) == []


def test_nothing_outlives_a_run_that_is_killed(run):
    with run.start("sh", "-c", "setsid sleep 600 & echo started; wait") as process:
        assert process.stdout.readline() == "started\n"
        family = children(process.pid, recursive=True)
        process.kill()
    eventually(lambda: not living(family))
    assert list(run.temporary.iterdir()) == []


def test_the_terminal_is_the_commands_and_ctrl_c_comes_once(run, origin):
    source = f"""if True:
        import fcntl, os, signal, termios, urllib.request
        try:
            fcntl.ioctl(0, termios.TIOCSTI, b"x")
        except PermissionError:
            pass
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready", os.isatty(0), open("/dev/tty").readline().strip(), flush=True)
        signal.sigwait([signal.SIGINT])
        print(signal.sigtimedwait([signal.SIGINT], 0.2), urllib.request.urlopen("{origin.url()}").read(), flush=True)
    """
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with (
        open(ours, "rb", buffering=0) as screen,
        run.start(sys.executable, "-c", source, program=["setsid", "--ctty", *EGRESSGUARD], **streams) as process,
    ):
        os.close(theirs)
        os.write(ours, b"typed\n")
        assert [screen.readline(), screen.readline()] == [b"typed\r\n", b"ready True typed\r\n"]
        os.write(ours, b"\x03")
        assert screen.readline().endswith(b"None b'ok'\r\n")
        assert process.wait(20) == 0


def test_a_dead_proxy_opens_no_way_out(run, origin):
    script = f"""curl {STATUS_ONLY} {origin.url(host="other.test")}
        read go; curl -s {origin.url()} || curl -s --noproxy '*' {origin.url(host="127.0.0.1")}"""
    with run.start("sh", "-c", script) as process:
        assert process.stdout.readline() == "403\n"
        (proxy,) = children(process.pid, lambda child: child.name() != "bwrap")
        proxy.kill()
        assert "the proxy has died" in process.stderr.readline()
        process.communicate("go\n")
    assert process.returncode == 7  # curl could not connect
    assert origin.connections == 0


def test_a_learned_policy_passes_the_same_command_and_no_other_host(run, origin):
    run.set_policy(allowed_domains=["unused.test"], private_hosts=["origin.test", "other.test"])
    script = f"curl -fsS {origin.url('/docs')} && curl -fsS -d note {origin.url('/notes')}"
    secret = f"curl -s -d {fake('github_token')} {origin.url(host='other.test')}"
    learning = run("sh", "-c", f"{script}; {secret}", options=["--learn", "learned.yaml"])
    assert "secret_in_egress" in learning.stdout
    assert "wrote learned.yaml" in learning.stderr
    run.policy = run.work / "learned.yaml"
    assert yaml.safe_load(run.policy.read_text())["name"] == "learned"
    again = run("sh", "-c", f"{script} && curl -fs {origin.url(host='other.test')}")
    assert (again.returncode, again.stdout) == (22, "okok")
    assert [request.path for request in origin.requests] == ["/docs", "/notes"] * 2


def test_a_learned_policy_keeps_every_restriction_of_its_base(run, origin):
    kept = {
        "presets": ["anthropic"],
        "secrets": {"redact_for": ["origin.test"]},
        "blocked_tools": ["http.delete"],
        "rule_actions": {"egress_raw_ip": "block"},
    }
    push = {"action": "deny", "tool": "git.push", "resource": "refs/heads/main"}
    run.set_policy(allowed_domains=["unused.test"], rules=[push], **kept)
    command = ["curl", "-fsS", "-d", f"key={fake('github_token')}", origin.url("/chat")]
    assert run(*command, options=["--learn", "learned.yaml"]).returncode == 0
    run.policy = run.work / "learned.yaml"
    learned = yaml.safe_load(run.policy.read_text())
    assert ({key: learned[key] for key in kept}, learned["rules"][0]) == (kept, push)
    assert run(*command).returncode == 0
    assert [b"REDACTED" in request.body for request in origin.requests] == [True, True]


def test_it_shares_a_state_folder_with_serve_and_the_operators_commands(run, origin, tmp_path, ca):
    post = f"curl {STATUS_ONLY} -d {fake('github_token')} {origin.url()}"
    options = ["--workers", "2", "--audit-max-bytes", "1024"]
    with (
        Proxy(tmp_path, ca, options=["--keys-dir", tmp_path / "shared-keys"]) as served,
        run.start("sh", "-c", f"{post}; read go; {post}; curl -s {origin.url()}", options=options) as process,
    ):
        assert process.stdout.readline() == "403\n"
        assert Runtime.load(run.state).pid == served.process.pid
        (waiting,) = json.loads(served.cli("approvals", "list", "--json").stdout)
        assert served.cli("approvals", "approve", waiting["id"]).returncode == 0
        output, errors = process.communicate("go\n")
        assert served.cli("verify").returncode == 0
    assert not (run.state / "keys").exists()
    assert output == "200\nok"
    assert "refused 1 of 3 requests" in errors
    assert f"(approval {waiting['id']})" in errors
    assert list(run.state.glob("audit.jsonl.0*"))


def test_it_takes_the_store_and_log_that_serve_used_unless_told_otherwise(tmp_path, monkeypatch):
    log, store, jobs = tmp_path / "elsewhere.jsonl", "redis://127.0.0.1:1/0", []
    log.touch()
    Runtime("127.0.0.1:1", 1, None, str(tmp_path / "keys"), store, str(log)).save(tmp_path)

    def note(plan, *_):
        jobs.append(plan)
        raise SystemExit(0)

    monkeypatch.setattr("egressguard.cli.run.Run", note)
    for options in ([], ["--store", "unix:///own", "--audit-log", tmp_path / "own.jsonl"]):
        assert egressguard("run", "--state-dir", tmp_path, *options, "--", "true").code == 0
    used = [(job.settings.store, job.audit_log.name) for job in jobs]
    assert used == [(store, log.name), ("unix:///own", "own.jsonl")]


def test_the_usual_port_can_be_chosen_and_every_loopback_address_is_the_commands_own(run):
    source = """if True:
        import http.server, json, os, subprocess, threading, urllib.request
        server = http.server.HTTPServer(("0.0.0.0", 8123), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://{host}:8123/page" for host in ("0.0.0.0", "127.0.0.2", "127.9.8.7")]
        pages = [subprocess.check_output(["curl", "-s", url], text=True) for url in urls]
        pages += [urllib.request.urlopen(url).read().decode() for url in urls[:2]]
        print(json.dumps([os.environ["https_proxy"].rpartition("@")[2], pages]))
    """
    (run.work / "page").write_text("own")
    assert run.python(source, options=["--listen", "127.0.0.1:8080"]) == ["127.0.0.1:8080", ["own"] * 5]
    assert run.decisions() == []


def test_the_readmes_demo_is_refused(tmp_path):
    needs("bwrap", "curl")
    (demo,) = (block.text for block in blocks("README.md", "sh") if "github.com/markdown" in block.text)
    (tmp_path / "project").mkdir()
    environment = clean_environment(HOME=str(tmp_path), PATH=f"{Path(sys.executable).parent}:{os.defpath}")
    del environment["EGRESSGUARD_NO_CHECKPOINTS"]
    done = subprocess.run(demo, shell=True, cwd=tmp_path / "project", env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("egressguard refused POST https://api.github.com/markdown\nRule: secret_in_egress\n")


def test_a_missing_command_exits_127_with_one_line(run):
    result = run("no-such-command")
    assert (result.returncode, result.stderr) == (127, "egressguard: 'no-such-command': command not found\n")


@pytest.mark.parametrize(
    ("bwrap", "told"),
    [(None, "bubblewrap"), ("setting up uid map: Permission denied", "uid map"), ("Unknown option --cap-drop", "0.4")],
)
def test_without_isolation_it_says_so_and_runs_nothing(run, tmp_path, bwrap, told):
    if bwrap:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {bwrap}' >&2; exit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
    result = run("/bin/sh", "-c", "echo ran", env={"PATH": str(tmp_path)})
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert "isolation is not available" in line
    assert told in line
    assert "--env-only" in line


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--agent", "nobody"], "nobody"),
        (["--learn", "no/folder.yaml"], "no/folder.yaml"),
        (["--learn", "../config/policy.yaml"], "exists already"),
        (["--state-dir", "."], "hidden"),
        (["--listen", "0.0.0.0:80"], "private"),
        (["--audit-log", "-"], "standard output"),
        (["--resolve", "nonsense"], "nonsense"),
    ],
)
def test_bad_input_gives_one_line_and_runs_nothing(run, options, cause):
    result = run("echo", "ran", options=options)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert list(run.temporary.iterdir()) == []


@pytest.mark.parametrize("own", [{}, {"PYDANTIC_DISABLE_PLUGINS": "logfire"}])
def test_the_command_has_the_users_own_setting_for_pydantics_plugins(run, own):
    result = run("sh", "-c", "env | grep PYDANTIC", env=own)
    assert result.stdout.split() == [f"{name}={value}" for name, value in own.items()]


def test_what_only_the_proxy_needs_is_not_loaded_before_it_is_forked():
    program = "import sys, egressguard.cli.run, egressguard.sandbox.terminal.start; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    slow_to_load = {"asyncio", "cryptography", "hyperscan", "mitmproxy", "pyte", "rich", "structlog", "tree_sitter"}
    assert not slow_to_load & set(loaded)


@BOTH_WAYS
def test_node_is_told_to_use_the_proxy_only_where_its_connections_are_not_caught(run, options):
    """With the variable, Node 22 prints a warning at every start."""
    expected = "1\n" if options else ""
    assert run("printenv", "NODE_USE_ENV_PROXY", options=options).stdout == expected
