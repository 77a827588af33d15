"""One agent must not hurt the others. Each test asserts what happens, and none how long it takes."""

import fcntl
import gzip
import json
import os
import re
import resource
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx
import psutil
import pytest

from egressguard.gate.recorder import RECORDED_IN_FULL
from tests.support.origin import eventually
from tests.support.proxy import EGRESSGUARD, RESOLVE, Proxy, clean_environment, exchange
from tests.support.redis_server import RedisServer

pytestmark = pytest.mark.slow
RULE = "X-Egressguard-Rule"
MIB = 1024 * 1024
SMALL_POST = b"an ordinary line\n" * 500


def head(origin, session, *lines, method="POST", path="/"):
    return "\r\n".join(
        [f"{method} {origin.url(path)} HTTP/1.1", f"X-Agent-Session: {session}", *lines, "\r\n"]
    ).encode()


def others_are_served(proxy, origin, host="origin.test"):
    with proxy.client("bystander:") as client:
        return client.post(origin.url(host=host), content=SMALL_POST).status_code == 200


def peak_bytes(proxy):
    status = dict(line.split(":") for line in open(f"/proc/{proxy.process.pid}/status"))  # noqa: SIM115
    return int(status["VmHWM"].split()[0]) * 1024


def is_healthy(url):
    return httpx.get(f"{url}/healthz", trust_env=False).is_success


@pytest.mark.parametrize(("uploads", "at_once"), [(24, 1), (40, 40)])
@pytest.mark.parametrize("missing", [1, 0], ids=["abandoned", "refused"])
def test_uploads_that_come_to_nothing_give_their_memory_back(start_proxy, plain_origin, uploads, at_once, missing):
    proxy = start_proxy({"limits": {"max_requests": 0}}, options=["--max-buffered-bytes", str(64 * MIB)])
    body = b"line of text ...\n"[-16:] * (60 * MIB // 16)

    def upload(number):
        with proxy.connect() as peer, suppress(OSError):
            peer.sendall(head(plain_origin, number, f"Content-Length: {len(body) + missing}"))
            peer.sendall(body)
            return missing or peer.recv(1)

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(upload, range(uploads)))
    eventually(lambda: len(proxy.records()) == uploads)
    assert peak_bytes(proxy) < 2 * 64 * MIB + 150e6


def test_slow_scans_leave_others_their_share_and_end_with_their_clients(start_proxy, plain_origin):
    proxy = start_proxy()
    bomb = gzip.compress(b'"' + b"\\u0041" * (63 * MIB // 6) + b'"')
    process = psutil.Process(proxy.process.pid)
    with ExitStack() as stack:
        for _ in range(4):
            request = head(plain_origin, "hog", "Content-Encoding: gzip", f"Content-Length: {len(bomb)}")
            stack.enter_context(proxy.connect()).sendall(request + bomb)
        proxy.wait_until_busy()
        assert others_are_served(proxy, plain_origin)
        assert not proxy.records(session="hog")
    assert eventually(lambda: len(proxy.records(session="hog", rule="request_unreadable")) == 4)
    assert eventually(lambda: process.cpu_percent(0.3) < 10, 10)


def test_stalled_uploads_get_a_share_a_deadline_and_a_record(start_proxy, plain_origin):
    proxy = start_proxy(options=["--max-buffered-bytes", str(64 * MIB), "--idle-timeout", "5"])
    with ExitStack() as stack:
        for _ in range(8):
            stalled = stack.enter_context(proxy.connect())
            stalled.sendall(head(plain_origin, "hog", f"Content-Length: {8 * MIB}") + bytes(8 * MIB - 1))
        with proxy.client("bystander:") as client:
            assert client.post(plain_origin.url(), content=SMALL_POST * 2000).status_code == 200
        eventually(lambda: len(proxy.records(session="hog")) == 8)
    reasons = [(record["rule"], "share" in record["reason"]) for record in proxy.records(session="hog")]
    assert reasons == [("proxy_overloaded", True)] * 4 + [("request_stalled", False)] * 4


def test_silent_connections_neither_use_up_descriptors_nor_stop_a_reload(start_proxy, plain_origin):
    proxy = start_proxy()
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        silent = [stack.enter_context(proxy.connect()) for _ in range(1100)]
        assert others_are_served(proxy, plain_origin)
        with pytest.raises(ConnectionResetError):
            silent[0].recv(1)
        assert psutil.Process(proxy.process.pid).num_fds() < 512
        proxy.set_policy({"blocked_domains": ["origin.test"]})
        assert not others_are_served(proxy, plain_origin)
    assert not re.search(r"Traceback|\w+Error\b", proxy.stderr)


def test_a_policy_that_a_passing_fault_rejected_is_tried_again(start_proxy, plain_origin):
    proxy = start_proxy()
    assert others_are_served(proxy, plain_origin)
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    proxy.set_policy({"description": "so that whatever a reload imports is loaded"})
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    proxy.set_policy({"blocked_domains": ["origin.test"]})
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, limits)
    assert len(proxy.records("policy_rejected")) == 1
    assert eventually(lambda: proxy.rule_against(plain_origin.url())) == "egress_blocked_domain"


@pytest.mark.parametrize("locked", ["log", "store"])
def test_a_locked_log_or_store_is_a_500_while_health_and_signals_work(start_proxy, plain_origin, locked):
    proxy = start_proxy({"limits": {"max_requests": 1000}})
    assert others_are_served(proxy, plain_origin)
    with proxy.audit_file.open() as log, closing(sqlite3.connect(proxy.state / "store.sqlite3")) as store:
        fcntl.flock(log, fcntl.LOCK_EX) if locked == "log" else store.execute("BEGIN IMMEDIATE")
        with proxy.client() as client, ThreadPoolExecutor(40) as pool:
            statuses = pool.map(lambda _: client.get(plain_origin.url()).status_code, range(40))
            assert is_healthy(proxy.url)
            assert set(statuses) == {500}
        proxy.process.terminate()
        assert proxy.process.wait(30) == 0
    assert len(plain_origin.requests) == 1


def test_a_stalled_reader_of_the_log_is_a_500_until_it_reads_again(tmp_path, plain_origin):
    (tmp_path / "policy.yaml").write_text("name: x\ndefault_action: allow\nprivate_hosts: [origin.test]\n")
    options = ["--policy", tmp_path / "policy.yaml", "--state-dir", tmp_path, "--listen", "127.0.0.1:0", *RESOLVE]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": clean_environment()}
    with subprocess.Popen([*EGRESSGUARD, "serve", *options, "--audit-log", "-"], **pipes) as process:
        try:
            url = process.stderr.readline().split()[-1].decode()
            with httpx.Client(proxy=url, trust_env=False) as client:
                eventually(lambda: [client.get(plain_origin.url()).status_code for _ in range(20)][-1] == 500)
                assert is_healthy(url)
                assert all(map(json.loads, os.read(process.stdout.fileno(), MIB).splitlines()))
                assert client.get(plain_origin.url()).status_code == 200
                eventually(lambda: [client.get(plain_origin.url()).status_code for _ in range(20)][-1] == 500)
        finally:
            process.terminate()
        assert process.wait(30) == 0


DEAF_DNS = """
import socket, threading
from egressguard.cli import main
def getaddrinfo(host, *arguments, real=socket.getaddrinfo, **options):
    if isinstance(host, bytes) and b"dead" in host:
        print("asked", flush=True)
        threading.Event().wait()
    return real("127.0.0.1", *arguments, **options)
socket.getaddrinfo = getaddrinfo
main()
"""


def test_names_that_dns_never_answers_hold_up_no_other(tmp_path, plain_origin):
    command = [sys.executable, "-c", DEAF_DNS, "serve", "--policy", tmp_path / "policy.yaml", "--state-dir"]
    policy = {"allowed_domains": ["*.example:*"], "private_hosts": ["127.0.0.1"]}
    command += [tmp_path / "state", "--listen", "127.0.0.1:0"]
    with Proxy(tmp_path, policy=policy, command=command) as proxy, ExitStack() as stack:
        for number in range(130):
            stack.enter_context(proxy.connect()).sendall(b"GET http://dead%d.example/ HTTP/1.1\r\n\r\n" % number)
        eventually(lambda: proxy.stderr.count("asked") == 130)
        assert others_are_served(proxy, plain_origin, "live.example")


def test_held_requests_are_not_polled_for_and_one_answer_wakes_its_own(start_proxy, plain_origin, tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    policy = {"review": {"hold_seconds": 600}, "rules": [{"action": "review", "tool": "http.delete"}]}
    with RedisServer(tmp_path) as redis, ExitStack() as stack:
        proxy = start_proxy(policy, options=["--store", redis.url])
        logins = [httpx.BasicAuth(*proxy.sign_in().split(":"))._auth_header for _ in range(10)]
        held = [stack.enter_context(proxy.connect()) for _ in range(1700)]
        for number, peer in enumerate(held):
            login = f"Proxy-Authorization: {logins[number % 10]}"
            peer.sendall(head(plain_origin, "x", login, method="DELETE", path=f"/{number}"))
        listed = eventually(
            lambda: len(all := json.loads(proxy.cli("approvals", "list", "--json").stdout)) == 1700 and all
        )

        def reads():
            return redis.client().info("commandstats")["cmdstat_get"]["calls"]

        eventually(lambda: reads() == (others_are_served(proxy, plain_origin) and reads()))
        before = reads()
        proxy.cli("approvals", "approve", next(item["id"] for item in listed if item["resource"].endswith("/7")))
        assert exchange(held[7], b"").status == 200
        assert reads() - before < 1700


def test_a_body_in_two_byte_chunks_arrives_whole_beside_other_requests(start_proxy, plain_origin):
    proxy = start_proxy()
    with proxy.connect() as peer, ThreadPoolExecutor() as pool:
        peer.sendall(head(plain_origin, "dripping", "Transfer-Encoding: chunked"))
        sending = pool.submit(peer.sendall, b"2\r\na \r\n" * 5_000_000)
        assert others_are_served(proxy, plain_origin)
        sending.result()
        assert exchange(peer, b"0\r\n\r\n").status == 200
    assert plain_origin.requests[-1].body == b"a " * 5_000_000


def test_refusals_that_repeat_are_counted_in_few_records(start_proxy, plain_origin):
    with start_proxy({"limits": {"max_requests": 1}}) as proxy, proxy.client() as client:
        responses = [client.get(plain_origin.url(f"/{number}/{'long-' * 800}")) for number in range(1001)]
        assert client.get(plain_origin.url(host="other.test")).status_code == 403
    assert {response.headers[RULE] for response in responses[1:]} == {"limit_exceeded"}
    assert len(proxy.records(rule="limit_exceeded")) == RECORDED_IN_FULL
    assert sum(record["count"] for record in proxy.records("refusals_repeated")) == 1000 - RECORDED_IN_FULL
    assert proxy.records(id=responses[-1].headers["X-Egressguard-Decision"]) and proxy.records(host="other.test")


def test_requests_are_served_while_a_long_policy_loads(start_proxy, plain_origin):
    proxy = start_proxy()
    blocked = ", ".join(f"h{number}.example" for number in range(100_000))
    proxy.write_policy(f"name: long\nblocked_domains: [origin.test, {blocked}]\n")
    proxy.process.send_signal(1)
    proxy.wait_until_busy()
    assert proxy.rule_against(plain_origin.url()) is None
    assert eventually(lambda: proxy.rule_against(plain_origin.url())) == "egress_blocked_domain"
    assert proxy.records(rule="egress_blocked_domain")


def test_service_resumes_when_the_stores_name_moves_to_a_new_primary(start_proxy, plain_origin, tmp_path):
    (tmp_path / "new").mkdir()
    with RedisServer(tmp_path) as old, RedisServer(tmp_path / "new") as new:
        name = old.socket.with_name(f"{old.socket.name}.primary")
        name.symlink_to(old.socket)
        proxy = start_proxy({"limits": {"max_requests": 1000}}, options=["--store", f"unix://{name}"])
        assert others_are_served(proxy, plain_origin)
        old.client().replicaof("127.0.0.1", new.port)
        assert not others_are_served(proxy, plain_origin)
        name.unlink()
        name.symlink_to(new.socket)
        assert eventually(lambda: others_are_served(proxy, plain_origin))
        name.unlink()
