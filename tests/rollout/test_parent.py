"""Behind a real Squid whose own rules go by name, and which alone can look names up."""

import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.proxy.test_serve import ADDON, MITMDUMP
from tests.support.origin import eventually
from tests.support.programs import needs
from tests.support.proxy import Proxy

SQUID = """http_port 127.0.0.1:{port}
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
acl listed dstdomain -n origin.test hooks.example
acl tls_port port {tls_port}
acl tunnel method CONNECT
http_access deny tunnel !tls_port
http_access allow listed
http_access deny all
access_log stdio:{folder}/access.log
cache_log /dev/null
cache deny all
pid_filename none
pinger_enable off
visible_hostname parent.test
shutdown_lifetime 0 seconds
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def squid(origin):
    """Its address, and a function that gives the requests in its log."""
    needs("squid")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)  # started by root, it changes its user
        (folder / "hosts").write_text("127.0.0.1 origin.test hooks.example\n")
        (folder / "squid.conf").write_text(SQUID.format(port=port, folder=folder, tls_port=origin.port))
        with subprocess.Popen(["squid", "-N", "-n", f"test{port}", "-f", folder / "squid.conf"]) as process:
            try:
                eventually(lambda: is_listening(port))
                yield f"127.0.0.1:{port}", (folder / "access.log").read_text
            finally:
                process.terminate()


@pytest.mark.slow
def test_requests_and_the_webhook_go_by_name(start_proxy, squid, origin, plain_origin):
    address, log = squid
    hook = plain_origin.url("/hook", "hooks.example")
    options = ["--upstream-proxy", address, "--upstream-proxy-by-name", "--webhook", hook]
    hosts = ["origin.test:*", "hooks.example:*", "a.origin.test:*", "localhost:*"]
    proxy = start_proxy({"allowed_domains": hosts, "private_hosts": ["origin.test"]}, options=options)
    with proxy.client() as client:
        assert [client.get(server.url("/a?b")).text for server in (origin, plain_origin, plain_origin)] == ["ok"] * 3
        assert client.get(plain_origin.url(host="hooks.example")).text == "ok"  # which only the parent can look up
        for host in ("localhost", "a.origin.test"):  # their addresses are known here, and are still judged
            assert client.get(origin.url(host=host)).headers["X-Egressguard-Rule"] == "egress_private_address"
    eventually(lambda: f"POST {hook}" in log())
    assert f"GET {plain_origin.url('/a?')}" in log() and "127.0.0.1:" not in log()
    assert [item["address"] for item in proxy.records("completed")] == [None] * 4


@pytest.mark.slow
def test_the_addon_asks_by_name_too(tmp_path, squid, plain_origin):
    address, log = squid
    settings = {"state_dir": tmp_path / "state", "policy": tmp_path / "policy.yaml", "upstream_proxy": address}
    command = [MITMDUMP, "-s", ADDON, "--listen-host", "127.0.0.1", "-p", "0", "--set", f"confdir={tmp_path}"]
    for name, value in {**settings, "upstream_proxy_by_name": "true"}.items():
        command += ["--set", f"egressguard_{name}={value}"]
    with Proxy(tmp_path, command=command, env={"PYTHONUNBUFFERED": "1"}) as proxy:
        eventually((proxy.state / "proxy.json").exists)
        with proxy.client() as client:
            assert client.get(plain_origin.url()).text == "ok"
    eventually(lambda: f"GET {plain_origin.url()}" in log())


def test_the_flag_needs_a_parent(tmp_path):
    from tests.support.commands import egressguard

    done = egressguard("serve", "--upstream-proxy-by-name", "--state-dir", tmp_path)
    assert (done.code, "needs --upstream-proxy" in done.err) == (2, True)
