"""A real proxy with its console, a headless Chromium, and long logs to read."""

import json
import os
import random
import re
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import httpx
from prometheus_client.parser import text_string_to_metric_families
from selenium import webdriver

from egressguard.audit.chain import new_chain, seal
from egressguard.audit.writer import AuditLog
from tests.support.origin import eventually
from tests.support.processes import children
from tests.support.programs import needs
from tests.support.proxy import Proxy, clean_environment
from tests.support.records import write_decision

HOLD_DELETES = {"review": {"hold_seconds": 60}, "rules": [{"action": "review", "tool": "http.delete"}]}


class Console(Proxy):
    """`api` is a client of the console that has the token, and `stranger` one that does not."""

    def __init__(self, folder, ca=None, policy=None, options=(), **more):
        super().__init__(folder, ca, policy, ("--admin", "0", *options), **more)
        printed = eventually(lambda: re.search(r"console +((http://\S+)/#token=(\S+))\n", self.stderr))
        self.link, self.address, self.token = printed.groups()
        self.stranger = httpx.Client(base_url=self.address, trust_env=False, verify=False, timeout=30)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(
            base_url=f"{self.address}/api/v1", headers=headers, trust_env=False, verify=False, timeout=30
        )
        try:
            eventually(lambda: self.stranger.get("/readyz").is_success)
        except BaseException as error:
            self.__exit__()
            error.add_note(self.stderr)
            raise

    def __exit__(self, *_):
        self.api.close()
        self.stranger.close()
        super().__exit__()

    def get(self, path, **parameters):
        return self.api.get(path, params=parameters).raise_for_status().json()

    def children(self, *, workers):
        """Only the workers keep the proxy's port."""

        def is_worker(child):
            return any(connection.laddr.port == self.port for connection in child.net_connections())

        return children(self.process.pid, lambda child: is_worker(child) == workers)

    def pending(self, session=None):
        return [item for item in self.get("approvals")["approvals"] if session in (None, item["session"])]

    def samples(self):
        families = text_string_to_metric_families(self.stranger.get("/metrics").raise_for_status().text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        named = [sample for sample in self.samples() if sample.name == f"egressguard_{name}"]
        return sum(sample.value for sample in named if sample.labels.items() >= labels.items())


def start_chromium():
    """The system's browser and driver, with no way to anything but 127.0.0.1."""
    needs("chromium", "chromedriver")
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for argument in (
        "--headless=new",
        "--window-size=1280,900",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),  # Chromium does not start as root without it
    ):
        options.add_argument(argument)
    # Selenium would talk to the driver through this machine's own proxy.
    with patch.dict(os.environ, clean_environment(), clear=True):
        return webdriver.Chrome(options, webdriver.ChromeService(driver))


def write_long_log(path: Path, records: int, seconds: float = 3000):
    """That many records of made-up traffic, spread over the last `seconds`. It is many times faster than AuditLog."""
    kinds = _traffic()
    chance, link, start = random.Random(0), new_chain(), time.time() - seconds
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        while link.seq < records:
            moment = datetime.fromtimestamp(start + seconds * link.seq / records, UTC)
            fresh = {
                b"ts": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z").encode(),
                b"id": b"%016x" % chance.getrandbits(64),
                b"session": b"job-%d" % (link.seq // 400 + chance.randrange(3)),
            }
            for template in chance.choice(kinds)[: records - link.seq]:
                line, link = seal(template % fresh, link, None, first_in_file=not link.seq)
                file.write(line)


def _traffic():
    """Templates of each request's records, taken from the real writer; common requests come several times."""
    requests = [
        (14, "https://api.example.com/v1/messages", None),
        (8, "https://packages.example.org/simple/requests/", None),
        (5, "https://git.example.com/acme/shop.git/info/refs", None),
        (2, "https://docs.example.org/3/library/asyncio.html", None),
        (1, "https://telemetry.example.net/v2/events", "egress_not_allowed"),
    ]
    kinds = []
    with TemporaryDirectory() as folder:
        for number, (weight, url, rule) in enumerate(requests):
            path = Path(folder, str(number))
            log = AuditLog(path)
            fields = {"host": url.split("/")[2], "client": "192.0.2.7", "identity": "token", "session": "job"}
            decision = write_decision(log, url, *filter(None, [rule]), **fields)
            if not rule:
                log.completed(decision.id, status=200, bytes_sent=0, bytes_received=18_250, duration_ms=84.0)
            log.close()
            kinds += [[_template(json.loads(line)) for line in path.read_text().splitlines()]] * weight
    return kinds


def _template(record):
    kept = {name: value for name, value in record.items() if name not in ("chain", "seq", "prev", "keyed", "mac")}
    kept.update((name, f"%({name})s") for name in ("ts", "id", "session") if name in kept)
    return json.dumps(kept, separators=(",", ":")).encode()
