"""The page, in headless Chromium."""

import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from egressguard.core.decision import finding
from egressguard.policy import Policy
from tests.console.page import report
from tests.support.origin import eventually
from tests.support.tokens import fake

MARKUP = "<img src=x onerror=alert(1)><b id=planted>"


@pytest.fixture
def origin(tls_origin):
    return tls_origin


def test_a_held_request_appears_is_approved_with_a_click_and_reaches_the_server(page, console, hold, origin, session):
    page.open("approvals")
    page.shows("#no-approvals", "Nothing is waiting")
    secret = fake("github_token")
    held = hold("/builds/7", f"{session}~{report(console, session, './clean-up.sh')}:", content=f"key {secret}")
    page.await_request("/builds/7")
    shown = page.shows("#approval", "./clean-up.sh")
    assert session in shown and "key [REDACTED:github_token" in shown and secret not in page.browser.page_source
    page.shows("#approval-state", "left · the agent is waiting")
    page.shows(".reach", "any session at 127.0.0.1 that has no token")
    assert origin.requests == []

    page.click('[data-answer="once"]')
    assert held.result().status_code == 200
    assert [(request.path, request.body.decode()) for request in origin.requests] == [("/builds/7", f"key {secret}")]
    page.shows("#approval-state", "Approved once")


def test_the_keyboard_gives_every_answer(page, console, hold, origin, session):
    held = {}
    for key in "adst":
        held[key] = hold(f"/{key}", console.sign_in(session=f"{session}-{key}"))
        eventually(lambda key=key: console.pending(f"{session}-{key}"))
    page.press("1")
    for key, ending in zip("adst", ("once", "Denied", "for the session", "for 15 min"), strict=True):
        page.await_request(origin.url(f"/{key}"))
        page.shows(".reach", "from this session")
        page.press(key)
        page.shows("#approval-state", ending)
        page.press("a", "n")  # a second answer must not fall on the next request
    assert [future.result().status_code for future in held.values()] == [200, 403, 200, 200]
    assert sorted(request.path for request in origin.requests) == ["/a", "/s", "/t"]
    answers = [record for record in console.records("approval") if str(record["session"]).startswith(session)]
    assert [record["scope"] for record in answers] == ["once", None, "session", 900]


def test_an_agents_text_stays_text_in_every_view(page, console, hold):
    name = f"{MARKUP}&id=#"
    call = report(console, name, f"echo '{MARKUP}' \u202etxt.exe", finding("destructive_command", MARKUP, MARKUP))
    hold("/'onfocus='alert(1)", f"{quote(name, '')}~{call}:", content=f"</pre>{MARKUP}", headers={"X-Note": MARKUP})

    def check(selector, text=MARKUP):
        page.shows(selector, text)
        assert page.browser.find_elements(By.CSS_SELECTOR, "#planted, img[src=x], [onfocus]") == []

    page.open("approvals")
    check("#approval .evidence", f"</pre>{MARKUP}")
    check("#approval .subject", "/'onfocus='alert(1)")
    check("#approval .facts", "U+202Etxt.exe")
    page.click("#approval .facts a")
    check("#session-name", name)
    check("#session-list")
    check("#timeline .row")
    page.open(f"traffic?session={quote(name, '')}")
    check("#traffic .row")
    page.click("#traffic .row")
    check("#detail .findings")


def test_the_browser_itself_refuses_markup_and_inline_scripts(page):
    attempts = ["document.body.innerHTML = '<i>'", "document.createElement('script').text = '1'"]
    for attempt in attempts:
        assert page.browser.execute_script(f"try {{ {attempt} }} catch (error) {{ return error.name }}") == "TypeError"
    page.browser.get_log("browser")


def test_traffic_is_live_and_a_refusal_explains_itself(page, console, origin, session):
    page.open("traffic")
    page.shows("#traffic .live")
    page.point_at("h1")
    page.press("/", session)
    page.shows("#traffic-list", "No decision matches")
    with console.client(f"{session}:") as client:
        client.get(origin.url("/fine"))
        client.get(origin.url("/refused", "other.test"))
    page.shows("#traffic .row", "/refused")
    assert [text.split()[1] for text in page.texts("#traffic .row")] == ["block", "allow"]
    page.press(Keys.ESCAPE, "j", Keys.ENTER)
    page.shows("#detail .suggestion", f'allowed_domains: +- "other.test:{origin.port}"')
    page.browser.set_permissions("clipboard-read", "granted")
    page.shows("#detail .checked", "changes none of")
    page.click("#detail-body button:nth-child(2)")
    page.shows("#detail-body button", "Copied")
    assert Policy.from_yaml(page.run("return navigator.clipboard.readText()")).allowed_domains[0].startswith("other.")
    page.open("policy")
    page.shows("#policy", console.get("policy")["hash"])
    page.shows("#policy", str(console.policy_file))


def test_a_timeline_puts_requests_under_their_tool_calls(page, console, hold, origin, session):
    first, second = (report(console, session, command) for command in ("make fetch", "make clean"))
    with console.client(f"{session}~{first}:") as client:
        client.get(origin.url("/fetched"))
    hold("/earlier", "another:")
    eventually(console.pending)
    hold("/cleaned", f"{session}~{second}:")
    eventually(lambda: console.pending(session))
    page.open(f"sessions?session={session}")
    page.shows(".caused", "/cleaned")
    fetch, clean = page.texts(".step")
    assert "make fetch" in fetch and "/fetched" in fetch and "make clean" in clean and "held DELETE" in clean
    page.click(".caused .held")
    page.await_request("/cleaned")


def test_choosing_a_view_keeps_the_tabs_on_the_screen(page):
    page.open("traffic")
    page.shows("#chart .legend")
    page.browser.execute_script("document.body.style.minHeight = '300vh'")  # as a long list makes it
    page.click('nav a[href^="#traffic"]')
    assert page.browser.execute_script("return scrollY") == 0


def test_a_narrow_window_shows_the_whole_hint_of_each_filter(page):
    hint_fits = "const [box] = arguments; box.value = box.placeholder; return box.scrollWidth <= box.clientWidth"
    page.resize(390)
    page.open("traffic")
    page.shows("#chart .legend")
    fits = [page.run(hint_fits, page.find(f"#filters [name={name}]")) for name in ("host", "session")]
    page.resize(1280)
    assert fits == [True, True]


def test_the_token_leaves_the_address_and_a_wrong_one_asks_again(page, console):
    page.open("traffic?action=block")
    page.shows("#health", "Running")
    assert console.token not in page.browser.current_url
    page.open("token=wrong")
    page.shows("#sign-in", "not accepted")
    page.browser.get_log("browser")
    page.browser.find_element(By.NAME, "token").send_keys(console.link, Keys.ENTER)
    page.shows("#chart .legend")
    assert page.find("[name=action]").get_attribute("value") == "block"


def test_the_page_ships_in_the_wheel(tmp_path):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(command, cwd=root, check=True, capture_output=True)
    files = {f"egressguard/console/static/{path.name}" for path in (root / "src/egressguard/console/static").iterdir()}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert files and files <= set(wheel.namelist())
