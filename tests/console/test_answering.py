"""Answering as the person on call does: in Chromium, over TLS, with two workers on Redis."""

# ruff: noqa: F811
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from selenium.webdriver.support.select import Select

from tests.console.on_redis import POLICY, console, origin, redis, slack  # noqa: F401
from tests.console.rig import HOLD_DELETES, Console
from tests.support.origin import eventually

slow = pytest.mark.slow
ORDER = ("#answers", "#approval .subject", "#approval-list")


@pytest.fixture
def hold_in_order(console, hold, session):
    def start(*paths, name=session):
        held = []
        for path in paths:
            held.append(hold(path, console.sign_in(session=name)))
            eventually(lambda: len(console.pending(name)) == len(held))
        return held

    return start


@slow
def test_a_standing_approval_is_announced_found_marked_and_withdrawn(
    page, console, hold, hold_in_order, origin, session
):
    page.browser.get(console.cli("token", "--reviewer", "Zoë").stdout.strip())
    held = hold_in_order("/a", "/b", "/c")
    page.open(f"approvals?session={session}")
    page.await_request("/a")
    page.shows(".also", "2 other waiting requests")
    page.press("t")
    assert "DELETE /b DELETE /c" in page.shows("#confirm", "also lets through 2 other waiting requests")
    assert origin.requests == []
    page.click("#go-on")
    assert [future.result().status_code for future in [*held, hold("/d")]] == [200] * 4
    assert "Zoë (127.0.0.1)" in page.shows("#in-force li", "Approved for 15 min")
    page.shows("#in-force .force", " left")

    page.click("#outcome a")
    page.shows("#traffic .head", "4 decisions")
    assert all("standing approval" in text for text in page.texts("#traffic .row"))
    page.browser.back()
    page.click("#in-force button")
    page.shows("#past li", "withdrawn by Zoë")
    hold("/e")
    assert [item["resource"] for item in eventually(lambda: console.pending(session))] == [origin.url("/e")]
    assert "withdrawn by reviewer:Zoë" in console.cli("approvals", "list", "--answered", "--session", session).stdout


@slow
def test_a_link_to_an_answered_approval_shows_its_outcome_and_no_live_button(page, console, hold_in_order, session):
    [first], _ = hold_in_order("/answered"), hold_in_order("/someone-elses", name=f"{session}-other")
    id = console.pending(session)[0]["id"]
    console.cli("approvals", "approve", id)
    first.result()
    page.open(f"approvals?id={id}")
    page.shows("#outcome", "The request was sent; the latest: 200")
    page.shows("#approval .subject", "/answered")
    page.press("a")
    page.open(f"approvals?id={'0' * 18}")
    page.shows("#approval", "This approval is not known")
    page.press("a")
    assert (page.texts("#answers"), len(console.pending())) == ([], 1)
    page.forgive_failed_calls()


@slow
@pytest.mark.parametrize(("approve", "outcome"), [(True, "The request was sent"), (False, "The request was not sent")])
def test_a_tab_that_loses_a_race_is_told_what_happened(page, console, hold_in_order, session, approve, outcome):
    hold_in_order("/raced")
    page.open("approvals")
    page.await_request("/raced")
    rival = """
    const headers = { Authorization: `Bearer ${sessionStorage.token}` }, request = new XMLHttpRequest();
    request.open("POST", `api/v1/approvals/${arguments[0]}`, false);
    request.setRequestHeader("Authorization", headers.Authorization);
    request.send(JSON.stringify({ approve: arguments[1] }));
    document.querySelector(`[data-answer=${arguments[1] ? "deny" : "once"}]`).click();
    """
    page.run(rival, console.pending(session)[0]["id"], approve)
    page.shows("#outcome", outcome)
    page.shows("#approval-state", "yours did not count")
    page.forgive_failed_calls()


@slow
def test_one_sessions_requests_are_denied_at_once(page, console, hold_in_order, session):
    hold_in_order("/kept", name=f"{session}-other")
    held = hold_in_order("/1", "/2", "/3")
    page.open("approvals")
    page.shows("#approval-list button", "DELETE /3")
    Select(page.find("#queue-session")).select_by_value(session)
    page.shows("#approval .subject", "/1")
    page.click("#tick-all")
    page.shows("#deny-ticked", "Deny 3")
    page.click("#deny-ticked")
    assert [future.result().status_code for future in held] == [403] * 3
    assert [item["session"] for item in console.pending()] == [f"{session}-other"]


@slow
def test_a_row_says_when_the_agent_has_left(page, console, hold, origin):
    page.open("approvals")
    with console.tunnel(origin.port) as peer:
        peer.sendall(f"DELETE /gone HTTP/1.1\r\nHost: origin.test:{origin.port}\r\n\r\n".encode())
        page.shows(".standing", "s left")
    page.shows(".standing", "The agent has left")


@slow
def test_on_a_phone_the_buttons_stand_by_the_request_that_they_answer(page, hold_in_order):
    hold_in_order("/first", "/second", "/third")
    page.resize(390)
    page.open("approvals")
    page.await_request("/first")
    page.click('[data-answer="deny"]')
    page.click("#next-approval")
    page.await_request("/second")
    page.click("#approval-list li:last-child button")
    page.await_request("/third")
    tops = [page.run("return arguments[0].getBoundingClientRect().top", page.find(name)) for name in ORDER]
    assert 0 < tops[0] < tops[1] < min(800, tops[2])
    assert page.run("return document.documentElement.scrollWidth") <= 390
    page.resize(1280)


@slow
def test_a_read_only_link_has_no_buttons_and_an_expired_one_says_so(page, console, hold_in_order, session):
    hold_in_order("/watched")
    page.browser.get(console.cli("token", "--reviewer", "auditor", "--read-only").stdout.strip())
    page.open("approvals")
    page.shows("#approval-state", "your link is read-only")
    assert page.texts(".acts") == []
    page.open(f"sessions?session={session}")
    page.shows("#timeline .held")
    assert page.texts("#session-head button") == []
    page.browser.get(console.cli("token", "--reviewer", "late", "--ttl", "1s").stdout.strip())
    page.shows("#sign-in", "has expired")
    page.forgive_failed_calls()


@slow
def test_an_outages_errors_go_once_it_is_over(page, console, redis, origin, session):
    console.set_policy({"rules": HOLD_DELETES["rules"]})
    with console.client(f"{session}:") as client:
        client.delete(origin.url("/outage"))
    console.set_policy(POLICY)
    page.open(f"approvals?session={session}")
    page.await_request("/outage")
    redis.stop()
    try:
        page.press("d")
        page.shows("#approval-state", "Not confirmed")
        page.shows("#notice", "store can't be reached")
        page.open("traffic")
        page.open(f"approvals?session={session}")
    finally:
        redis.start()
    page.shows("#approval-state", "a retry passes")
    page.hides("#notice p")
    page.press("d")
    page.shows("#approval-state", "Denied")
    page.forgive_failed_calls()


@slow
def test_a_failing_webhook_shows_until_it_works(page, console, slack, origin):
    slack.routes["/hook"] = lambda handler: handler.reply(b"channel_is_archived", 410)
    with console.client() as client:
        client.get(origin.url(host="other.test"))
        page.shows("#notice", "The webhook is failing: it answered 410 channel_is_archived")
        del slack.routes["/hook"]
        client.get(origin.url(host="other.test"))
    page.hides("#notice p")


@slow
def test_a_notification_and_a_link_in_a_new_tab_lead_to_the_approval(page, console, hold_in_order, session):
    page.browser.set_permissions("notifications", "granted")
    page.run("window.told = []; Notification = class extends Notification { told = told.push(this) }")
    page.click("#notify")
    page.shows("#notify", "Notifying")
    hold_in_order("/noticed")
    assert eventually(lambda: page.run("return told[0]?.body")) == "1 request waiting for approval"
    page.run("told[0].onclick(); localStorage.clear()")
    page.await_request("/noticed")

    first = page.browser.current_window_handle
    page.browser.switch_to.new_window("tab")
    page.open(f"approvals?id={console.pending(session)[0]['id']}")
    page.click("#offers button")
    page.await_request("/noticed")
    page.browser.close()
    page.browser.switch_to.window(first)


def test_a_restart_tells_a_held_agent_to_retry_and_its_approval_covers_that(tmp_path, ca, origin):
    options = ("--drain-seconds", "0")
    with ThreadPoolExecutor() as pool:
        with Console(tmp_path, ca, HOLD_DELETES, options) as console:
            client = console.client()
            held = pool.submit(client.delete, origin.url())
            [approval] = eventually(console.pending)
        with closing(client):
            refused = held.result()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert refused.headers["X-Egressguard-Approval"] == approval["id"]
    assert "Retry" in refused.text and approval["id"] in refused.text
    with Console(tmp_path, ca, HOLD_DELETES) as console, console.client() as client:
        console.api.post(f"approvals/{approval['id']}", json={"approve": True}).raise_for_status()
        assert (client.delete(origin.url()).status_code, len(origin.requests)) == (200, 1)
