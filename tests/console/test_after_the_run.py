"""`egressguard console` over real runs, in Chromium."""

# ruff: noqa: F811
import getpass
import json
import re
import shlex
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from selenium.webdriver.support.select import Select

from egressguard.state.folder import Keys
from tests.console.page import Page
from tests.console.rig import write_long_log
from tests.sandbox.conftest import ca, origin, run  # noqa: F401
from tests.support import replies
from tests.support.commands import egressguard
from tests.support.origin import eventually
from tests.support.proxy import EGRESSGUARD, clean_environment
from tests.support.replies import Call

pytestmark = pytest.mark.slow

POLICY = {
    "review": {"hold_seconds": 60},
    "default_action": "allow",
    "rules": [{"action": "review", "tool": "http.delete"}],
    "models": {"tool_calls": "enforce", "hosts": ["origin.test"]},
}
WITH_CHECKPOINTS = {"EGRESSGUARD_NO_CHECKPOINTS": "0"}
COUNT_REMOVED_ROWS = """
window.removed = 0;
const count = (changes) => changes.forEach((change) => (removed += change.removedNodes.length));
new MutationObserver(count).observe(document.querySelector("#traffic .rows"), { childList: true });
"""
LINK = re.compile(r"((http://\S+)/#token=\S+)")


def page_at(browser, output):
    link, address = next(filter(None, map(LINK.search, output))).groups()
    browser.get(link)
    return Page(browser, SimpleNamespace(address=address))


@contextmanager
def console_on(run, browser):
    command = [*EGRESSGUARD, "console", "--state-dir", run.state]
    environment = clean_environment(HOME=str(run.home))
    with subprocess.Popen(command, env=environment, cwd=run.work, text=True, stdout=subprocess.PIPE) as process:
        try:
            yield page_at(browser, process.stdout)
            assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []
        finally:
            browser.get("about:blank")
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def as_an_agent(origin, *commands):
    """A script that gets each command from a model, in a turn of its own, and then runs it."""
    waiting = list(commands)

    def answer(handler):
        reply = replies.anthropic_message([Call("Bash", {"command": waiting.pop(0)})])
        reply |= {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 100_000, "output_tokens": 1000}}
        handler.reply(json.dumps(reply).encode(), headers={"Content-Type": "application/json"})

    origin.routes["/v1/"] = answer
    ask = f"""curl -s -H 'Content-Type: application/json' -d '{{"messages": []}}' {origin.url("/v1/messages")}"""
    return "\n".join(f"{ask}\n{command}" for command in commands)


def test_an_ended_run_is_read_and_undone_and_a_live_one_is_answered(run, origin, browser):
    run.set_policy(**POLICY)
    run.outside("git init -q; echo 'answer = 41' > app.py; echo 'rm app.py; echo PIN=zebra > .env' > reset.sh")
    script = as_an_agent(origin, "echo 'answer = 42' > app.py", "sh reset.sh")
    done = run(
        "sh", "-c", f"{script}; curl -s https://other.test/", options=["--session", "ended"], env=WITH_CHECKPOINTS
    )
    assert f"egressguard console --state-dir {run.state}" in done.stderr

    with console_on(run, browser) as page:
        listed = page.shows("#session-list a", "ended")
        assert f"ended {getpass.getuser()} · sh · work" in listed and listed.endswith("$0.63 · 1 refused")
        page.shows("#usage tbody tr", f"{getpass.getuser()} $0.63 3 1 2 200,000 2,000")
        Select(page.find("#usage-by")).select_by_value("model")
        page.shows("#usage tbody tr", "claude-sonnet-4-5 $0.63")
        page.click("#session-list a")
        page.shows("#timeline", "Ended with status")
        page.shows("#session-totals", "$0.63 cost")
        page.shows(".files", "added .env, deleted app.py")
        page.run("for (const item of document.querySelectorAll('.files')) item.open = true")
        page.shows(".caused .files ins", "+answer = 42")
        assert "zebra" not in "".join(page.texts(".files"))
        undo = shlex.split(page.texts(".files .bar code")[1])
        run.outside(shlex.join([*EGRESSGUARD, *undo[1:], "--yes"]))
        assert ((run.work / "app.py").read_text(), (run.work / ".env").exists()) == ("answer = 42\n", False)

        with run.start("curl", "-sfX", "DELETE", origin.url("/live"), options=["--session", "live"]) as live:
            page.point_at("h1")
            page.shows("#session-list a", "livelive")
            page.open("approvals")
            page.await_request("/live")
            page.press("a")
            live.communicate(timeout=60)
        assert live.returncode == 0

        with run.start("cat", options=["--session", "killed"]) as killed:
            page.open("sessions")
            page.shows("#session-list a", "livekilled")
            killed.kill()
        page.hides("#session-list .tag")
    assert egressguard("verify", "--state-dir", run.state).code == 0


def test_a_run_s_own_page_suggests_a_change_and_says_when_it_has_ended(run, browser):
    with run.start("sh", "-c", "curl -s https://other.test/; cat", options=["--admin", "0"]) as process:
        page = page_at(browser, process.stderr)
        page.click("#traffic .row")
        page.shows(".suggestion ins", "other.test")
        process.communicate("", timeout=60)
    page.shows("#notice", f"This run has ended. To go on reading it: egressguard console --state-dir {run.state}")
    browser.get("about:blank")
    page.forgive_failed_calls()


def test_old_sessions_are_listed_and_searched_and_a_long_list_keeps_its_rows(run, browser):
    write_long_log(run.state / "audit.jsonl", 45_000, seconds=30 * 24 * 3600)
    Keys.load(run.state / "keys")
    with console_on(run, browser) as page:
        eventually(lambda: page.texts("#sessions-coverage") == ["115 sessions"])
        page.click("#more-sessions")
        page.shows("#session-list b", "job-0")
        page.find("#find-session input").send_keys("job-11")
        eventually(lambda: page.texts("#sessions-coverage") == ["6 sessions"])

        page.open("traffic")
        page.shows("#traffic .head", "100 decisions")
        page.run(COUNT_REMOVED_ROWS)
        page.click("#traffic .foot button")
        page.shows("#traffic .head", "200 decisions")
        assert page.run("return removed") == 0  # laying them all out again took seconds


def test_a_folder_that_no_proxy_has_used_is_refused(tmp_path):
    result = egressguard("console", "--state-dir", tmp_path)
    assert (result.code, "check --state-dir" in result.err, list(tmp_path.iterdir())) == (2, True, [])
