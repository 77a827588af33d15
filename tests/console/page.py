"""The page as the tests drive it."""

from urllib.parse import quote

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from egressguard.core.decision import decide
from egressguard.sessions.reporter import Reporter
from tests.support.origin import eventually

TEXTS = """
const texts = () => [...document.querySelectorAll(arguments[0])]
  .filter((element) => element.checkVisibility())
  .map((element) => element.innerText.replace(/\\s+/g, " "));
"""
WAIT = """
const deadline = Date.now() + 20000;
const look = () => {
  const found = texts().find((text) => text.includes(arguments[1]));
  found === undefined && Date.now() < deadline ? setTimeout(look, 20) : arguments[2](found);
};
look();
"""


class Page:
    def __init__(self, browser, console):
        self.browser, self._console = browser, console

    def open(self, view):
        self.browser.get(f"{self._console.address}/#{view}")

    def texts(self, selector):
        return self.browser.execute_script(f"{TEXTS} return texts()", selector)

    def shows(self, selector, text=""):
        """Waits in the page, which costs far less than asking the driver again and again."""
        found = self.browser.execute_async_script(f"{TEXTS} {WAIT}", selector, text)
        assert found is not None, f"no {text!r} in {selector}; the page says {self.texts('body')}"
        return found

    def click(self, selector):
        self.shows(selector)
        self.find(selector).click()

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def await_request(self, path):
        self.shows("#approval .subject", path)
        self.shows('[data-answer="once"][aria-disabled="false"]')

    def hides(self, selector):
        eventually(lambda: not self.texts(selector))

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def point_at(self, selector):
        ActionChains(self.browser, duration=0).move_to_element(self.find(selector)).perform()

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def resize(self, width, height=800):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def forgive_failed_calls(self):
        """Chromium logs each answer of 400 or more. A script's error still fails the test."""
        logged = [entry for entry in self.browser.get_log("browser") if entry["source"] != "network"]
        troubles = [entry for entry in logged if entry["level"] != "INFO"]  # such as its remark on autofocus
        assert not troubles, troubles


def report(console, session, command, *findings):
    decision = decide(findings)
    Reporter(console.url.replace("//", f"//{quote(session, '')}:@")).report(decision, tool="Bash", resource=command)
    return decision.id
