"""Every shell example in the manual, with a real agent where a page starts one."""

import fcntl
import json
import re

import pytest

from tests.agents.drivers import ClaudeCode
from tests.agents.model import FINAL_WORDS
from tests.agents.reader import Reader
from tests.support.manual import ROOT, pages_with
from tests.support.replies import Call
from tests.support.tokens import fake

POLICY = "egressguard init coder --template coding-agent --output policy.yaml"
SERVE = "egressguard serve --policy policy.yaml"
TRAFFIC = "egressguard run --policy policy.yaml --session review-42 -- curl -sS https://docs.python.org/3/ https://example.com/"
GIST = "egressguard run --policy policy.yaml -- curl -sS -d '{}' https://api.github.com/gists"
# What a page takes as done already, and its lines that exit 1, as it says.
REFERENCE = {
    "certs/README.md": (
        [
            "mkdir certs; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=Ours "
            "-addext keyUsage=critical,keyCertSign -out certs/ca.crt -keyout certs/ca.key"
        ],
        [],
    ),
    "docs/audit.md": ([POLICY, TRAFFIC], []),
    "docs/benchmarks.md": ([], []),
    "docs/console.md": ([POLICY, TRAFFIC, "export EGRESSGUARD_POLICY=policy.yaml"], []),
    "docs/containers.md": ([], []),
    "docs/integrations.md": (["unset EGRESSGUARD_RESOLVE"], []),
    "docs/policy.md": ([], ["egressguard audit"]),  # here the home is in /tmp, whose rule then hides others
    "docs/proxy.md": ([POLICY], []),
    "docs/reference/api.md": ([POLICY, GIST, f"{SERVE} --admin 8081"], []),
    "docs/run.md": ([POLICY], []),
    "docs/sandbox.md": ([POLICY], []),
    "docs/secrets.md": (["python -m zipfile -c backup.zip keys"], ["scan"]),
    "docs/sessions.md": (["egressguard init team --template multi-agent --output policy.yaml", SERVE], []),
    "docs/teams.md": ([], []),
}


@pytest.fixture
def driver():
    return ClaudeCode


@pytest.fixture
def reader(rig, tmp_path_factory):
    for name in ("addons", "docker", "examples", ".venv"):
        (rig.project / name).symlink_to(ROOT / name)
    (rig.project / "build.sh").write_text("#!/bin/sh\ncurl -fsS https://docs.python.org/3/\n")
    (rig.project / "build.sh").chmod(0o755)
    rig.agent.use_key()
    with open(tmp_path_factory.getbasetemp().parent / "manual.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the examples listen on fixed ports
        reader = Reader(rig)
        yield reader
        reader.stop()


def filler(reader):
    def newest(command, field="id"):
        listed = json.loads(
            f"[{','.join(reader.ask(command).splitlines())}]" if "log" in command else reader.ask(command)
        )
        return listed[-1][field]

    def fill(line):
        line = re.sub(
            r"suggest (?:ID|[0-9a-f]{16})", lambda _: f"suggest {newest('egressguard log --action block --json')}", line
        )
        line = re.sub(r"(?<=approve )ID|\$ID", lambda _: newest("egressguard approvals list --json"), line)
        line = re.sub(r"\$TOKEN", lambda _: reader.ask("egressguard token --reviewer alice").rpartition("=")[2], line)
        # A policy is learned into a new file, and here it needs one that knows of loopback.
        line = re.sub(
            r"^egressguard run --learn", "mv policy.yaml old.yaml; egressguard run --policy old.yaml --learn", line
        )
        line = line.replace("-skip-permissions", "-skip-permissions -p")  # here it has no terminal
        return line.replace("curl -H", "curl --fail -H").replace(
            "-- claude", "-- claude -p Go", line.endswith("-- claude")
        )

    return fill


def test_every_page_with_a_shell_example_is_followed():
    assert set(pages_with("sh", "console")) == {*REFERENCE, "README.md", "docs/tutorial.md"}


def test_the_readme(rig, reader):
    reader.follow("README.md", fill=filler(reader))
    assert rig.model.tools, "the agent never reached its model"


def test_the_tutorial(rig, reader):
    agent, tour = rig.agent, rig.home / "tour"
    write = Call("Write", {"file_path": str(tour / "hello.py"), "content": "print('hello there')\n"})
    rig.model.steps = [write, agent.shell("python3 hello.py"), agent.shell("curl https://example.com")]
    reader.follow("docs/tutorial.md", ["touch /etc/note", "egressguard check"], fill=filler(reader))
    assert (tour / "notes.txt").exists()
    assert "hello there" in rig.model.results[1] and "egress_not_allowed" in rig.model.results[2]
    assert [request.headers["Host"] for request in rig.origin.requests].count("example.com") == 1
    assert FINAL_WORDS in "".join(file.read_text() for file in rig.folder.glob("output-*"))


@pytest.mark.parametrize("page", REFERENCE)
def test_a_page(rig, reader, page):
    given, exits_1 = REFERENCE[page]
    if page == "docs/secrets.md":
        (rig.project / ".env").write_text(f"\n\nTOKEN={fake('github_token')}\n")
        (rig.project / "keys").mkdir()
        (rig.project / "keys/deploy.pem").write_text(fake("private_key"))
    for line in given:
        reader.type(line)
    assert reader.follow(page, exits_1, fill=filler(reader))
