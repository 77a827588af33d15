"""What a reviewer is shown and told, and what is counted, in Chromium."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, timedelta

import pytest
from selenium.webdriver import Keys

from egressguard import Guard, ToolCall
from egressguard.core.decision import Action, decide, finding
from egressguard.sessions.approvals import Approvals
from egressguard.sessions.identity import Identity
from egressguard.state.stores import open_store
from tests.console.rig import HOLD_DELETES, Console
from tests.support import replies, tokens
from tests.support.origin import Origin, eventually
from tests.support.replies import Call

pytestmark = pytest.mark.slow

POLICY = {
    "default_action": "allow",
    "review": {"hold_seconds": 60},
    "rules": [*HOLD_DELETES["rules"], {"action": "review", "tool": "fs.write", "resource": "**/.github/**"}],
    "models": {"tool_calls": "enforce", "hosts": ["origin.test"], "root": "/workspace"},
}


@pytest.fixture(scope="module")
def slack():
    with Origin() as server:
        yield server


@pytest.fixture(scope="module")
def console(tmp_path_factory, ca, slack):
    with Console(tmp_path_factory.mktemp("shown"), ca, POLICY, ("--webhook", slack.url("/", "127.0.0.1"))) as running:
        yield running


@pytest.fixture
def propose(console, origin, session, hold):
    """Has a scripted model make a call, which is held. The future gives the reply."""

    def ask(call):
        reply = json.dumps(replies.anthropic_message([call])).encode()
        origin.routes["/v1/"] = lambda handler: handler.reply(reply, headers={"Content-Type": "application/json"})
        with console.client(console.sign_in(session=session)) as client:
            return client.post(origin.url("/v1/messages"), json={"model": "m", "messages": []})

    with ThreadPoolExecutor() as pool:
        yield lambda call: pool.submit(ask, call)


def waiting(console, session, count):
    eventually(lambda: len(console.pending(session)) == count)
    return console.pending(session)


def retype(page, selector, text):
    page.find(selector).send_keys(Keys.CONTROL, "a")
    page.find(selector).send_keys(text or Keys.DELETE)


def test_all_of_a_long_command_is_shown_with_its_cause_first_and_stays_after_the_answer(
    page, console, propose, session
):
    push = "git push --force origin release"
    reply = propose(Call("Bash", {"command": "echo one step of many\n" * 300 + push}))
    [approval] = waiting(console, session, 1)
    assert "more characters that are not shown" in console.cli("approvals", "list").stdout
    page.open(f"approvals?id={approval['id']}")
    page.await_request("echo one step")
    assert (page.texts("#approval .cause"), page.texts("#approval .unseen")) == ([push], [])
    assert page.shows("#approval .evidence").endswith(push)
    page.press("a")
    assert push in reply.result().text
    page.browser.refresh()
    page.shows("#outcome", "Approved once")
    assert page.shows("#approval .evidence").endswith(push)
    assert console.cli("approvals", "show", approval["id"]).stdout.count(push) == 2
    [record] = console.records(source="model", session=session)
    assert push in [item.get("resource") for item in record["findings"]]


def test_a_write_is_shown_to_its_end_and_an_edit_as_a_diff(page, console, propose, session):
    path = "/workspace/.github/workflows/ci.yml"
    edit = {"file_path": path, "old_string": "steps:\n- run: make", "new_string": "steps:\n- run: make deploy"}
    for call, selector, text in [
        (Call("Write", {"file_path": path, "content": "- run: make\n" * 500 + "- run: last"}), "pre", "run: last"),
        (Call("Edit", edit), "del + ins", "+- run: make deploy"),
    ]:
        reply = propose(call)
        page.open(f"approvals?id={waiting(console, session, 1)[0]['id']}")
        page.await_request(call.name)
        page.shows(f"#approval {selector}", text)
        page.press("d")
        reply.result()


def test_rows_that_read_alike_are_told_apart_and_d_denies_the_ticked_ones(page, console, hold, session):
    held = []
    for path, body in [("/rows?id=1", "a" * 300), ("/rows?id=2", "a" * 300), ("/rows?id=3", "a" * 300 + "drop")]:
        held.append(hold(path, content=body))
        waiting(console, session, len(held))
    page.open(f"approvals?session={session}")
    page.await_request("/rows")
    assert [text[:5] for text in page.texts(".difference")] == ["?id=1", "?id=2", "?id=3"]
    page.find("#grant-seconds").send_keys("1")
    assert (page.find("#grant-seconds").get_attribute("value"), page.texts("#traffic")) == ("3600", [])
    page.press(Keys.ESCAPE, "x", "j", "x", "j", "d")
    assert [future.result().status_code for future in held[:2]] == [403, 403]
    assert len(console.pending(session)) == 1
    page.click("#clear-finished")
    hold("/rows?id=3", content="a" * 300 + "keep")
    page.shows(".difference", "aaakeep")


def test_the_second_of_two_identical_requests_stays_held(page, console, hold, origin, session):
    held = [hold("/twice")]
    [first] = waiting(console, session, 1)
    held.append(hold("/twice"))
    eventually(lambda: console.pending(session)[0]["held_until"] > first["held_until"])
    page.open(f"approvals?session={session}")
    page.await_request("/twice")
    page.press("a")
    page.shows("#approval-list li:nth-child(2)", "s left")
    assert len(origin.requests) == 1
    page.press("n", "a")
    assert [future.result().status_code for future in held] == [200, 200]
    assert len({item["approval"] for item in console.records(session=session)}) == 2


def test_a_hold_that_ran_out_says_so_and_its_retry_is_announced_again(page, console, hold, slack, session):
    def announcements():
        return [item.body.decode() for item in slack.requests if session.encode() in item.body]

    console.set_policy({**POLICY, "review": {"hold_seconds": 2}})
    try:
        hold("/late").result()
        page.open(f"approvals?session={session}")
        page.shows("#approval-state", "The hold ran out · approve it, and a retry passes")
        hold("/late").result()
    finally:
        console.set_policy(POLICY)
    eventually(lambda: len(announcements()) == 2)
    assert f"--state-dir {console.state}`" in announcements()[1]
    console.cli("revoke", session)
    page.shows("#approval-state", "no retry can pass, since its session is stopped")

    hold("/old", console.sign_in(session=f"{session}-old", ttl=2))
    page.open(f"approvals?id={waiting(console, f'{session}-old', 1)[0]['id']}")
    page.shows("#approval-state", "no retry can pass, since its token has expired")


def test_a_filter_hides_no_answer_in_force_and_a_phone_shows_who_gave_it(page, console, hold, session):
    hold("/standing")
    console.cli("approvals", "approve", waiting(console, session, 1)[0]["id"], "--for", "15m")
    page.resize(390)
    page.open("approvals?session=another")
    page.shows("#in-force li", "/standing")
    eventually(lambda: "another" not in page.browser.current_url)
    who = page.find("#in-force li > .muted")
    page.run("arguments[0].scrollIntoView()", who)
    on_top = "const { x, y } = arguments[0].getBoundingClientRect(); return document.elementFromPoint(x + 5, y + 5)"
    assert ("(command line)" in who.text, page.run(on_top, who)) == (True, who)
    page.shows("#reviewer", "Signed in as the admin")
    page.resize(1280)


def test_a_tab_takes_no_identity_by_itself_and_signs_out(page, console):
    browser, first = page.browser, page.browser.current_window_handle
    browser.switch_to.new_window("tab")
    browser.get(console.cli("token", "--reviewer", "ana").stdout.strip())
    page.shows("#reviewer", "Signed in as ana")
    browser.switch_to.new_window("tab")
    page.open("approvals")
    eventually(lambda: sorted(page.texts("#offers button")) == ["Continue as ana", "Continue as the admin"])
    browser.get(console.cli("token", "--reviewer", "late", "--ttl", "1s").stdout.strip())
    page.shows("#sign-in", "has expired")
    browser.refresh()
    eventually(lambda: len(page.texts("#offers button")) == 2)
    assert page.run("return sessionStorage.token") is None
    page.run("[...document.querySelectorAll('#offers button')].find((item) => item.innerText.endsWith('ana')).click()")
    page.shows("#reviewer", "ana")
    page.click("#sign-out")
    for tab in set(browser.window_handles) - {first}:
        browser.switch_to.window(tab)
        eventually(lambda: page.texts("#sign-in"))
        browser.close()
    browser.switch_to.window(first)
    page.shows("#reviewer", "the admin")
    page.forgive_failed_calls()


def test_refusals_in_a_loop_count_everywhere_and_an_export_follows_the_form(page, console, origin, session, tmp_path):
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})

    def exported():
        file = tmp_path / "decisions.csv"
        eventually(file.exists)
        rows = list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))
        file.unlink()
        return sum(int(row["count"] or 1) for row in rows)

    with console.client(f"{session}:") as client:
        for _ in range(300):
            client.get(origin.url("/loop", "other.test"))
    eventually(lambda: sum(item["count"] for item in console.records("refusals_repeated", session=session)) == 250)
    page.open("traffic?host=other.test&action=block")
    page.browser.refresh()
    page.shows("#traffic .head", "300 decisions in all")
    page.shows("#traffic .row", "more times")
    page.shows("#top-hosts li", "other.test 300")
    assert int(page.shows(".legend span", "block").split()[0]) >= 300
    page.click("[data-export=csv]")
    assert exported() == 300

    at_once = "filters.since.value = arguments[0]; document.querySelector('[data-export=csv]').click()"
    page.run(at_once, str(date.today() + timedelta(2)))
    assert exported() == 0
    retype(page, "#filters [name=until]", str(date.today()))
    page.shows("#filters .trouble", "From is later than To")
    retype(page, "#filters [name=since]", "yesterday")
    page.shows("#filters .trouble", "Write a time as")
    retype(page, "#filters [name=since]", str(date.today() - timedelta(2)))
    eventually(lambda: "until=" in page.browser.current_url)
    page.shows("#traffic .head", "300 decisions in all")

    page.open(f"sessions?session={session}")
    page.shows("#session-totals", "300 requests 300 refused")
    assert json.loads(console.cli("sessions", "show", session, "--json").stdout)["totals"]["refused"] == 300
    page.open(f"sessions?session={session}x")
    page.shows("#session-head", "never seen")
    page.click("#session-head .danger")
    page.shows("#confirm", "never seen a session of that name")
    warnings = ["check its spelling" in console.cli("revoke", name).stdout for name in (f"{session}x", session)]
    assert warnings == [True, False]


def test_past_answers_are_paged_and_searched(page, console):
    decision = decide([finding("policy_rule", "held", action=Action.REVIEW)])
    with closing(open_store(None, console.state)) as store:
        queue = Approvals(store, None)
        for number in range(106):
            call = {"tool": "http.delete", "resource": f"https://a.example/{number}", "destination": "a.example:443"}
            asker = Identity("token", "flood" if number else "night", None, None, None, "192.0.2.1", str(number))
            id = queue.request(decision, asker, evidence="", **call).id
            queue.answer(id, True, by="reviewer:bo" if number else "reviewer:Night owl")
            queue.withdraw(id)
    page.open("approvals")
    page.shows("#past li", "/105")
    assert len(page.texts("#past li")) == 100
    page.click("#older-answers")
    page.shows("#past li", "Night owl")
    page.click("#newer-answers")
    for field, text, count in [("by", "OWL", 1), ("session", "night", 1), ("until", "2020-01-01", 0)]:
        page.shows("#past li", "/105")
        retype(page, f"#past-search [name={field}]", text)
        eventually(lambda count=count: len(page.texts("#past li")) == count)
        retype(page, f"#past-search [name={field}]", "")
    assert len(json.loads(console.cli("approvals", "list", "--by", "bo", "--since", "1h", "--json").stdout)) == 105


def test_a_confined_link_is_led_from_a_session_to_its_traffic(page, console):
    page.browser.get(console.cli("token", "--reviewer", "rita", "--user", "ana").stdout.strip())
    page.shows("#reviewer", "rita")
    page.open("sessions?session=of-ana")
    page.shows("#traffic-list", "No decision matches")
    assert ("Sessions" in page.texts("nav a"), page.texts("#notice p")) == (False, [])


def test_the_policy_view_follows_an_edit_to_a_comment(page, console):
    page.open("policy")
    page.shows("#policy pre")
    console.set_policy(f"# A new comment\n{console.policy_file.read_text()}")
    page.shows("#policy pre", "# A new comment")
    console.set_policy(POLICY)


def test_a_long_body_starts_with_its_secret_and_a_cut_is_marked(console, hold, session):
    token = tokens.fake("github_token")
    hold("/long", content=f"{'filler ' * 2000}key {token} the end")
    [first] = waiting(console, session, 1)
    whole = console.get(f"approvals/{first['id']}")["evidence"]
    assert ("[REDACTED:github_token" in first["evidence"], token in whole) == (True, False)
    assert (whole.count("filler") > 2000, whole.endswith("the end")) == (True, True)
    hold("/huge", content="filler " * 200_000)
    whole = console.get(f"approvals/{waiting(console, session, 2)[1]['id']}")["evidence"]
    assert whole.endswith("the rest of 1,400,000 bytes, which is not shown")


def test_a_call_that_the_library_reports_is_shown_whole(console, session, hold):
    guard = Guard(report=console.url)
    decision = guard.check(ToolCall("Bash", "echo one step of many\n" * 1000 + "sudo make"), session=session)
    approval = console.get(f"approvals/{decision.approval}")
    assert (approval["evidence"][-9:], approval["findings"][0]["resource"]) == ("sudo make", "sudo make")
