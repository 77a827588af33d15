import contextvars
import json
import logging
import subprocess
import sys

import pytest

from egressguard.content.secrets.scanner import Scanner
from egressguard.core import log
from tests.support.tokens import fake


@pytest.fixture(autouse=True)
def _own_options(monkeypatch):
    monkeypatch.setattr(log, "_options", log._Options())
    monkeypatch.setattr(log, "_bound", contextvars.ContextVar("bound"))


def test_the_console_format_is_one_plain_sentence(capsys):
    log.bind(worker=7)
    log.warning("100% of {it} failed", path="/x")
    log.bind(decision="ab12")
    log.error("again")
    assert capsys.readouterr().err == "egressguard: 100% of {it} failed\negressguard: again  [ab12]\n"


@pytest.mark.parametrize("format", log.FORMATS)
def test_an_agents_text_stays_text(capsys, format):
    log.configure("info", format)
    log.warning("a\x1b[2J\nb\u202e\udc80")
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isprintable()
    assert "[2J" in line


@pytest.mark.parametrize("format", log.FORMATS)
def test_secrets_are_masked_wherever_they_stand(capsys, format):
    token = fake("github_token")
    log.configure("info", format)
    log.mask_with(Scanner(b"key").mask)
    log.bind(session=token)
    log.warning(f"saw {token}", deep={token: [token, ValueError(token)]})
    log.crash("ended", ValueError(token))
    log.fatal(token)
    written = capsys.readouterr().err
    assert token not in written
    assert "ValueError: [REDACTED:github_token:" in written


def test_the_level_is_the_least_that_is_shown(capsys):
    log.configure("warning", "json")
    for write in (log.debug, log.info, log.warning, log.error):
        write("said")
    log.show(["a block"], "said")
    assert [json.loads(line)["level"] for line in capsys.readouterr().err.splitlines()] == ["warning", "error"]


def test_a_librarys_error_is_reported_without_what_it_quotes(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    log.adopt_libraries()
    logging.getLogger("asyncio").error("Task failed\nfuture: <traffic>", exc_info=ValueError("traffic"))
    assert capsys.readouterr().err == "egressguard: Task failed: ValueError\n"


def test_structlog_is_not_loaded_until_there_is_something_to_say():
    program = "import sys, egressguard.cli.hook, egressguard.tools.guard; sys.exit('structlog' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
