"""A library that reaches only the proxy."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from egressguard import Guard, Policy
from egressguard.policy import Limits
from egressguard.sessions.reports import MAX_REPORTS_PER_MINUTE
from egressguard.state.stores import open_store
from tests.support.origin import eventually
from tests.support.proxy import clean_environment
from tests.support.tokens import fake

ENDPOINT = "http://egressguard.internal/v1"
REPORT = {"id": "ab" * 8, "action": "allow", "tool": "shell"}


def url_of(proxy, userinfo):
    return proxy.url.replace("//", f"//{userinfo}@")


def test_a_tool_call_and_its_requests_make_one_timeline(proxy, plain_origin):
    userinfo = proxy.sign_in(session="job-1")
    decision = Guard(session="claimed", report=url_of(proxy, userinfo)).scan_tool_call("bash", {"cmd": "make fetch"})
    environment = clean_environment(**decision.egress_env({"http_proxy": url_of(proxy, userinfo)}))
    fetch = f"import urllib.request; urllib.request.urlopen('{plain_origin.url('/by-env')}')"
    subprocess.run([sys.executable, "-c", fetch], env=environment, check=True)
    with proxy.client(userinfo) as client:
        client.get(plain_origin.url("/by-headers"), headers=decision.egress_headers())

    assert proxy.records(id=decision.id, source="library", session="job-1", identity="token", reported=True)
    call, by_env, by_headers = proxy.cli("log", "--session", "job-1").stdout.splitlines()
    assert "bash make fetch" in call
    assert f"└ http.get {plain_origin.url('/by-env')}" in by_env
    assert f"└ http.get {plain_origin.url('/by-headers')}" in by_headers


@pytest.mark.parametrize(("answer", "action"), [("approve", "allow"), ("deny", "block")])
def test_a_library_s_review_waits_in_the_proxy_s_queue(proxy, answer, action):
    userinfo = proxy.sign_in()
    policy = Policy(name="x", default_action="allow", review={"hold_seconds": 60})
    guard = Guard(policy, report=url_of(proxy, userinfo))

    def pending():
        listed = json.loads(proxy.cli("approvals", "list", "--json").stdout)
        return [item for item in listed if item["session"] == userinfo.partition(":")[0]]

    with ThreadPoolExecutor() as pool:
        held = pool.submit(guard.scan_tool_call, "bash", {"cmd": "git push --force"})
        [approval] = eventually(pending)
        proxy.cli("approvals", answer, approval["id"])
        assert (held.result().action, approval["resource"]) == (action, "git push --force")
    assert proxy.records(source="library", action=action, approval=approval["id"])


def test_a_report_can_not_pose_as_the_proxy_or_hold_a_secret(proxy):
    report = {**REPORT, "source": "proxy", "session": "other", "event": "approval", "resource": fake("github_token")}
    with proxy.client(proxy.sign_in(session="own")) as client:
        assert client.post(f"{ENDPOINT}/decisions", json=report).status_code == 200
    [record] = proxy.records()
    assert (record["source"], record["session"], record["resource"][:10]) == ("library", "own", "[REDACTED:")


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("approvals/0123456789abcdef01", b'{"approve": true}', 404),
        ("decisions", b"{", 400),
        ("decisions", b"[" * 50_000, 400),
        ("decisions", b" " * 70_000, 413),
        ("reviews", json.dumps({**REPORT, "state": "approved"}).encode(), 400),
    ],
    ids=range(5),
)
def test_what_the_endpoint_refuses(proxy, path, body, status):
    with proxy.client(proxy.sign_in()) as client:
        assert client.post(f"{ENDPOINT}/{path}", content=body).status_code == status
    assert not proxy.records(source="library")


def test_past_its_rate_a_library_s_calls_are_refused(proxy):
    store, rate = open_store(None, proxy.state), Limits(requests_per_minute=MAX_REPORTS_PER_MINUTE)
    for _ in range(MAX_REPORTS_PER_MINUTE - 1):
        store.spend("reports:session:chatty", rate, 0, 1)
    guard = Guard(report=url_of(proxy, proxy.sign_in(session="chatty")))
    first, second = (guard.scan_tool_call("bash", {"cmd": "ls"}) for _ in range(2))
    assert (first.allowed, second.allowed, "reports a minute" in second.reason) == (True, False, True)
