"""Starting, reloading and stopping."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.origin import eventually
from tests.support.proxy import EGRESSGUARD, Proxy, clean_environment
from tests.support.tokens import fake

ADDON = Path(__file__).parents[2] / "addons" / "egressguard_addon.py"
MITMDUMP = Path(sys.executable).with_name("mitmdump")


@pytest.mark.parametrize(
    ("policy", "options", "cause"),
    [
        ("name: x\nalowed_domains: []\n", [], "allowed_domains"),
        ("name: x\nsecrets: {protect_env: [NOT_SET_ANYWHERE]}\n", [], "NOT_SET_ANYWHERE is not set"),
        ("name: x\n", ["--audit-log", "{folder}/policy.yaml/audit.jsonl"], "audit"),
        ("name: x\n", ["--listen", "127.0.0.1:{taken}"], "in use"),
        ("name: x\n", ["--resolve", "a.test"], "NAME=ADDRESS"),
        ("name: x\n", ["--upstream-ca", "{folder}/policy.yaml"], "no PEM certificate"),
    ],
)
def test_a_bad_start_is_one_line_and_exit_2(tmp_path, policy, options, cause):
    (tmp_path / "policy.yaml").write_text(policy)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = [option.format(folder=tmp_path, taken=taken.getsockname()[1]) for option in options]
        environment = clean_environment(
            EGRESSGUARD_POLICY=str(tmp_path / "policy.yaml"), EGRESSGUARD_LISTEN="127.0.0.1:0"
        )
        command = [*EGRESSGUARD, "serve", "--state-dir", tmp_path / "state", *options]
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    [line] = result.stderr.splitlines()
    assert (result.returncode, cause in line) == (2, True), line


def test_a_reload_applies_to_an_open_connection_and_a_bad_one_changes_nothing(proxy, origin):
    with proxy.client() as client:
        assert client.get(origin.url()).status_code == 200
        proxy.set_policy({"blocked_domains": ["origin.test"]})
        assert client.get(origin.url()).status_code == 403
        proxy.set_policy("name: x\ndefault_action: alow\n")
        assert client.get(origin.url()).headers["X-Egressguard-Rule"] == "egress_blocked_domain"
    assert "alow" in proxy.records("policy_rejected")[0]["error"]
    assert eventually(lambda: "keeping the last good policy" in proxy.stderr)


def test_a_reload_ends_a_response_that_it_would_refuse_and_no_other(proxy, origin):
    release = threading.Event()

    def held(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n")
        release.wait(30)
        handler.wfile.write(b"ok")

    origin.routes["/"] = held
    with (
        proxy.client() as client,
        client.stream("GET", origin.url()) as kept,
        client.stream("DELETE", origin.url()) as cut,
    ):
        proxy.set_policy({"rules": [{"action": "deny", "tool": "http.delete"}]})
        with pytest.raises(httpx.RemoteProtocolError):
            cut.read()
        release.set()
        assert kept.read() == b"ok"
    assert proxy.records("completed", error="refused by policy_rule")


def test_sighup_reads_the_policy_again_and_claims_no_reload_of_the_same_content(proxy):
    reloads = proxy.stderr.count("reloaded")
    proxy.process.send_signal(signal.SIGHUP)
    assert eventually(lambda: proxy.records("policy_unchanged"))
    assert (proxy.records("policy_loaded"), proxy.stderr.count("reloaded")) == ([], reloads)


def test_a_rotated_ca_is_taken_up_and_both_roots_are_trusted_meanwhile(start_proxy, origin):
    def issuer():
        with proxy.tunnel(origin.port) as peer:
            return peer.getpeercert()["issuer"]

    proxy = start_proxy()
    old = issuer()
    assert proxy.cli("ca", "prepare").returncode == 0
    assert issuer() == old
    assert proxy.cli("ca", "activate").returncode == 0
    assert eventually(lambda: issuer() != old)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_lets_a_request_in_flight_finish(start_proxy, origin, workers):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", proxy.port)) == 0

    release = threading.Event()
    origin.routes["/"] = lambda handler: release.wait(30) and handler.reply(b"late")
    proxy = start_proxy(options=["--workers", workers, "--drain-seconds", "60"])
    with proxy.client() as client, proxy.connect() as idle, ThreadPoolExecutor() as pool:
        in_flight = pool.submit(client.get, origin.url())
        eventually(lambda: origin.requests)
        proxy.process.terminate()
        eventually(lambda: not is_listening())
        release.set()
        assert (in_flight.result().text, idle.recv(1)) == ("late", b"")
    assert proxy.process.wait(30) == 0
    assert proxy.records("completed", status=200, error=None)


def test_a_terminal_gets_one_line_for_each_decision(tmp_path):
    ours, theirs = pty.openpty()
    command = [*EGRESSGUARD, "serve", "--state-dir", tmp_path, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        command, stdout=theirs, stderr=subprocess.PIPE, text=True, env=clean_environment()
    ) as process:
        try:
            url = process.stderr.readline().split()[-1]
            # The proxy's own port is refused under any policy, and needs no lookup.
            httpx.get(f"{url}/x", proxy=url, headers={"X-Agent-Session": "on-screen"}, trust_env=False)
            with os.fdopen(ours) as terminal:
                line = terminal.readline()
        finally:
            process.terminate()
            os.close(theirs)
    assert all(part in line for part in ("block", "egress_own_port", "on-screen", "/x")), line


@pytest.mark.slow
class TestUnderMitmdump:
    def command(self, folder, script, *options):
        settings = {"confdir": folder / "conf", "egressguard_state_dir": folder / "state"}
        settings |= {"egressguard_policy": folder / "policy.yaml", "egressguard_resolve": "*.test=127.0.0.1"}
        arguments = [argument for name, value in settings.items() for argument in ("--set", f"{name}={value}")]
        return [MITMDUMP, "-s", script, "--listen-host", "127.0.0.1", "-p", "0", *arguments, *options]

    def test_it_enforces_and_outlives_its_script(self, tmp_path, ca, origin):
        script = tmp_path / ADDON.name
        script.write_text(ADDON.read_text())
        command = self.command(tmp_path, script)
        environment = {"EGRESSGUARD_UPSTREAM_CA": str(ca.ca), "PYTHONUNBUFFERED": "1"}
        with Proxy(tmp_path, command=command, env=environment) as proxy:
            eventually((proxy.state / "proxy.json").exists)
            script.unlink()
            eventually(lambda: "Removing script" in proxy.stderr)
            with proxy.client() as client:
                assert client.get(origin.url()).status_code == 200
                assert client.get(origin.url(host="other.test")).status_code == 403
                assert client.post(origin.url(), content=fake("github_token")).status_code == 403
        assert len(origin.requests) == 1

    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            (["--set", "emudhra=true"], "emudhra"),
            (["--proxyauth", "a:b"], "proxyauth"),
            (["--ignore-hosts", ".*"], "ignore_hosts"),
            ([], "policy.yaml"),
        ],
    )
    def test_it_refuses_to_start_on_an_unsafe_option_or_a_bad_policy(self, tmp_path, options, cause):
        result = subprocess.run(self.command(tmp_path, ADDON, *options), capture_output=True, text=True, timeout=60)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr

    def test_it_serves_only_this_machine_unless_asked(self, tmp_path):
        command = [item for item in self.command(tmp_path, ADDON) if item not in ("--listen-host", "127.0.0.1")]
        with Proxy(tmp_path, command=command, env={"PYTHONUNBUFFERED": "1"}) as proxy:
            eventually((proxy.state / "proxy.json").exists)
            listening = [item for item in psutil.Process(proxy.process.pid).net_connections() if not item.raddr]
        assert [item.laddr.ip for item in listening] == ["127.0.0.1"]

    def test_it_honours_an_addon_that_turns_a_client_away_as_block_private_does(self, tmp_path, plain_origin):
        blocker = tmp_path / "blocker.py"
        blocker.write_text("def client_connected(client):\n    client.error = 'not from here'\n")
        command = self.command(tmp_path, ADDON, "-s", blocker)
        with Proxy(tmp_path, command=command, env={"PYTHONUNBUFFERED": "1"}) as proxy:
            eventually((proxy.state / "proxy.json").exists)
            with proxy.client() as client, pytest.raises(httpx.TransportError):
                client.get(plain_origin.url())
        assert plain_origin.connections == 0

    def test_other_addons_see_each_exchange_masked_and_can_not_alter_it(self, tmp_path, plain_origin):
        viewer = tmp_path / "viewer.py"
        viewer.write_text(
            "def request(flow):\n    flow.request.headers['X-Added'] = '1'\n"
            "def response(flow):\n"
            "    print('seen', flow.response.status_code, flow.metadata['egressguard']['action'], flow.get_state())\n"
            "    flow.response.status_code = 418\n"
        )
        token, command = fake("github_token"), self.command(tmp_path, ADDON, "-s", viewer)
        with Proxy(tmp_path, command=command, env={"PYTHONUNBUFFERED": "1"}) as proxy, ExitStack() as stack:
            eventually((proxy.state / "proxy.json").exists)
            client = stack.enter_context(proxy.client())
            assert client.get(plain_origin.url(), headers={"Cookie": "opaque"}).status_code == 200
            assert (
                client.post(plain_origin.url(f"/{token}"), headers={"X-Note": token}, content=token).status_code == 403
            )
            eventually(lambda: "seen 200 allow" in proxy.stderr and "seen 403 review" in proxy.stderr)
        assert token not in proxy.stderr and "opaque" not in proxy.stderr
        assert "X-Added" not in plain_origin.requests[0].headers

    def test_mitmweb_lists_each_exchange(self, tmp_path, plain_origin):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = ["--no-web-open-browser", "--web-port", str(port), "--set", "web_password=made-up"]
        command = [MITMDUMP.with_name("mitmweb"), *self.command(tmp_path, ADDON, *options)[1:]]
        with Proxy(tmp_path, command=command, env={"PYTHONUNBUFFERED": "1"}) as proxy, ExitStack() as stack:
            eventually(lambda: (proxy.state / "proxy.json").exists() and "Web server listening" in proxy.stderr)
            client = stack.enter_context(proxy.client())
            assert client.get(plain_origin.url(host="other.test")).status_code == 403
            listing = f"http://127.0.0.1:{port}/flows?token=made-up"
            [flow] = eventually(lambda: httpx.get(listing, trust_env=False).json())
        assert flow["comment"].startswith("egressguard egress_not_allowed")


def test_a_draining_worker_does_not_keep_the_consoles_port(start_proxy):
    proxy = start_proxy(options=["--workers", "2", "--admin", "127.0.0.1:0"])
    port = int(
        re.search(r"console +http://[\d.]+:(\d+)", eventually(lambda: "console" in proxy.stderr and proxy.stderr))[1]
    )

    def holders():
        children = psutil.Process(proxy.process.pid).children()
        return [child for child in children if any(item.laddr.port == port for item in child.net_connections())]

    assert eventually(lambda: len(holders()) == 1)
