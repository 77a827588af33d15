"""The webhook, against a mock of Slack's on loopback."""

import base64
import json
import re
import threading
from dataclasses import replace
from urllib.parse import quote

import pytest

from egressguard.console import delivery
from egressguard.console.delivery import Endpoint, Sender
from egressguard.console.webhook import blocks_message
from egressguard.core.errors import UsageError
from egressguard.proxy.parent import Parent
from tests.proxy.test_upstream_proxy import tunnel
from tests.support.origin import Origin, OriginCa, eventually


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(delivery, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setattr(delivery, "_PAUSE_SECONDS", 0)


def messages(server):
    return [json.loads(request.body) for request in server.requests if request.complete]


def announced(slack, text):
    return eventually(lambda: next((message for message in messages(slack) if text in message["text"]), None))


def sender_to(server):
    return Sender(Endpoint.parse(server.url("/hook?key=hush", "127.0.0.1")), threading.Event())


def deliver(server):
    sender = sender_to(server)
    sender.send("news")
    return +sender.outcomes


def test_approvals_and_blocks_arrive_in_slacks_form_with_an_agents_text_inert(console, slack, origin, hold):
    name = "<!channel> `<https://x.test|go>` @here"
    hold("/held", f"{quote(name, '')}:")
    [approval] = eventually(lambda: console.pending(name))
    with console.client(f"{quote(name, '')}:") as client:
        client.get(origin.url("/hostile?key=hush", "other.test"))
    for message in (announced(slack, f"approvals approve {approval['id']}"), announced(slack, "/hostile")):
        text = message["text"]
        assert message == {"text": text, "unfurl_links": False, "unfurl_media": False}
        assert "`&lt;!channel&gt; '&lt;x.test|go&gt;' @here`" in text
        assert not re.search("[<>]|://|hush", re.sub(rf"<{console.address}/#[\w?=-]+\|[\w ]+>", "", text))
        assert console.token not in text
    assert announced(slack, f"<{console.address}/#approvals?id={approval['id']}|Answer it>")
    assert announced(slack, f"<{console.address}/#traffic?decision=")
    assert (slack.requests[0].method, slack.requests[0].headers["Content-Type"]) == ("POST", "application/json")


def test_traffic_flows_while_the_webhook_hangs(console, slack, origin, session):
    entered, released = threading.Event(), threading.Event()
    slack.routes["/hook"] = lambda handler: (entered.set(), released.wait(30), handler.reply())
    try:
        with console.client(f"{session}:") as client:
            client.get(origin.url(host="other.test"))
            assert entered.wait(30)
            hosts = ["origin.test", "late.test"] * 10
            assert [client.get(origin.url(host=host)).status_code for host in hosts] == [200, 403] * 10
    finally:
        del slack.routes["/hook"]
        released.set()
    assert "egress_not_allowed" in announced(slack, "late.test")["text"]


def test_a_flood_makes_one_short_message():
    record = {"tool": "http.get", "resource": "a\n*b*\u202e" * 5000, "rule": "policy_rule", "session": "s"}
    text = blocks_message([{**record, "host": number % 50} for number in range(1000)], has_more=True)
    title, *lines, last = text.splitlines()
    assert (title, len(lines)) == ("*egressguard: at least 1000 blocked*", 10)
    assert lines[0].endswith("(and 19 like it)") and "more" in last
    assert len(text) < 4000 and "\u202e" not in text


@pytest.mark.parametrize(
    ("statuses", "outcome"),
    [([500] * 4, "failed"), ([503, 429, 200], "sent"), ([404], "failed"), ([302], "failed"), ([204], "sent")],
)
def test_retries_are_bounded_and_only_for_what_may_pass(origin, capsys, statuses, outcome):
    answers = iter(statuses)
    origin.routes["/"] = lambda handler: handler.reply(b"", next(answers, 200), {"Location": "/elsewhere"})
    assert deliver(origin) == {outcome: 1}
    assert len(origin.requests) == len(statuses)
    assert "hush" not in capsys.readouterr().err


# From api.slack.com/changelog/2016-05-17-changes-to-errors-for-incoming-webhooks.
SLACK_ERRORS = [
    (400, "invalid_payload"),
    (400, "user_not_found"),
    (403, "action_prohibited"),
    (404, "channel_not_found"),
    (410, "channel_is_archived"),
    (500, "rollup_error"),
]


@pytest.mark.parametrize(("status", "word"), SLACK_ERRORS)
def test_each_of_slacks_errors_is_named_until_a_message_arrives(origin, status, word):
    origin.routes["/"] = lambda handler: handler.reply(word.encode(), status)
    sender = sender_to(origin)
    sender.send("news")
    assert (sender.failure, len(origin.requests)) == (f"it answered {status} {word}", 4 if status == 500 else 1)
    origin.routes["/"] = lambda handler: handler.reply(b"ok")
    sender.send("more")
    assert (sender.failure, sender.outcomes["sent"]) == (None, 1)


def test_slacks_rate_limit_is_waited_out(origin, monkeypatch):
    answers, waits = iter([(b"rate_limited", 429, {"Retry-After": "30"}), (b"ok", 200)]), []
    origin.routes["/"] = lambda handler: handler.reply(*next(answers))
    sender = sender_to(origin)
    monkeypatch.setattr(sender._stop, "wait", waits.append)
    sender.send("news")
    assert (+sender.outcomes, waits[0]) == ({"sent": 1}, 30)


def test_an_error_page_that_quotes_the_url_is_not_shown(origin):
    origin.routes["/"] = lambda handler: handler.reply(f"Cannot POST {handler.path}".encode(), 404)
    sender = sender_to(origin)
    sender.send("news")
    assert sender.failure == "it answered 404"


@pytest.mark.parametrize("byte", [b"", b"H"], ids=["silent", "trickling"])
def test_an_answer_that_never_ends_is_given_up(origin, monkeypatch, byte):
    def stall(handler):
        while not over.wait(0.01):
            handler.wfile.write(byte)

    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 0.1)
    over, origin.routes["/"] = threading.Event(), stall
    try:
        assert deliver(origin) == {"failed": 1}
    finally:
        over.set()


def test_https_needs_a_trusted_certificate(tmp_path, monkeypatch, capsys):
    ca, stranger = OriginCa(tmp_path / "ours"), OriginCa(tmp_path / "other")
    with Origin(ca) as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(stranger.ca))
        assert (deliver(server), server.requests) == ({"failed": 1}, [])
        eventually(lambda: "not trusted" in capsys.readouterr().err)
        monkeypatch.setenv("SSL_CERT_FILE", str(ca.ca))
        assert deliver(server) == {"sent": 1}


@pytest.mark.parametrize("secure", [True, False], ids=["https", "http"])
def test_a_parent_proxy_carries_it_and_alone_sees_its_password(tmp_path, monkeypatch, secure):
    ca = OriginCa(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(ca.ca))
    with Origin(ca) as server, Origin(routes={"": tunnel} if secure else None) as parent:
        url = server.url("/hook") if secure else "http://origin.test/hook"
        password = {"Proxy-Authorization": f"Basic {base64.b64encode(b'corp:p@ss').decode()}"}
        endpoint = replace(Endpoint.parse(url), parent=Parent("127.0.0.1", parent.port, password, takes_names=True))
        assert endpoint.post(b"{}")[0] == 200
        [asked] = parent.requests
        assert asked.path == (f"origin.test:{server.port}" if secure else url)
        assert asked.headers["Proxy-Authorization"] == password["Proxy-Authorization"]
        assert ["Proxy-Authorization" in request.headers for request in server.requests] == [False] * secure


@pytest.mark.parametrize("url", ["hush", "ftp://a.test/hush", "https://u:hush@a.test", "https://a.test:x/hush"])
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(UsageError, match="--webhook") as raised:
        Endpoint.parse(url)
    assert "hush" not in str(raised.value)
