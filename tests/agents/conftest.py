import json
import os
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from egressguard.policy.presets import TEMPLATES
from tests.agents.drivers import AGENTS
from tests.agents.install import PREFIX
from tests.agents.model import ScriptedModel
from tests.support.git_server import SETTINGS, git_route
from tests.support.origin import Origin, OriginCa
from tests.support.proxy import EGRESSGUARD

HOSTS = (
    *("api.anthropic.com", "platform.claude.com", "claude.ai", "api.openai.com", "auth.openai.com", "chatgpt.com"),
    *("*.googleapis.com", "github.com", "api.github.com", "docs.python.org", "example.com"),
    *("openrouter.ai", "raw.githubusercontent.com"),
)


class Rig:
    """An agent under `egressguard run`, with a home, a project, and one server that plays every host."""

    def __init__(self, folder, driver, origin, model, ca):
        self.folder, self.origin, self.model, self.ca = folder, origin, model, ca
        self.home, self.project, self.state = folder / "home", folder / "home/project", folder / "state"
        self.policy, self.remote = folder / "policy.yaml", folder / "github/acme/app.git"
        self.agent = driver(self.home, self.project)
        for made in (self.project, self.remote, folder / "tmp"):
            made.mkdir(parents=True)
        (self.home / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@origin.test\n")
        self.git("init", "--bare", "-b", "main", cwd=self.remote)
        self.git("config", "http.receivepack", "true", cwd=self.remote)
        self.git("init", "-b", "main")
        self.git("remote", "add", "origin", "https://github.com/acme/app.git")
        origin.routes["/acme/app.git"] = git_route(folder / "github")
        self.set_policy()

    def set_policy(self, **keys):
        """The coding-agent template, told that the hosts are on loopback here."""
        template = yaml.safe_load((TEMPLATES / "coding-agent.yaml").read_text())
        self.policy.write_text(yaml.safe_dump({**template, "private_hosts": list(HOSTS), **keys}))

    def git(self, *arguments, cwd=None):
        command = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@origin.test", *arguments]
        environment = {**SETTINGS, "PATH": os.environ["PATH"]}
        done = subprocess.run(command, cwd=cwd or self.project, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commit(self, files):
        for name, content in files.items():
            (self.project / name).write_text(content)
        self.git("add", "-A")
        self.git("commit", "-m", "Start")

    def run(self, *steps, sandboxed=False, environment=None):
        self.model.steps = steps
        address = self.origin.server_address[0]
        options = ["--policy", self.policy, "--state-dir", self.state, "--upstream-ca", self.ca.ca]
        options += ["--session", "work", "--resolve", f"*={address}"]
        tools = [PREFIX / "bin", Path(sys.executable).parent, "/usr/local/bin", "/usr/bin", "/bin"]
        clean = {"HOME": self.home, "TMPDIR": self.folder / "tmp", "PATH": os.pathsep.join(map(str, tools))}
        return subprocess.run(
            [*EGRESSGUARD, "run", *options, "--", *self.agent.command(sandboxed)],
            env={**clean, "LANG": "C.UTF-8", "SHELL": "/bin/bash", **self.agent.environment, **(environment or {})},
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=110,
        )

    def records(self, event="decision", **wanted):
        records = map(json.loads, (self.state / "audit.jsonl").read_text().splitlines())
        return [item for item in records if item.items() >= {"event": event, **wanted}.items()]


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not shutil.which(PREFIX / "bin/claude"):
        pytest.skip("real agents run only under `make test-agents`, in a namespace with nothing but loopback")


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return OriginCa(tmp_path_factory.mktemp("ca"), HOSTS)


@pytest.fixture(params=AGENTS, ids=lambda driver: driver.name)
def driver(request):
    return request.param


@pytest.fixture
def rig(tmp_path_factory, ca, driver):
    folder = tmp_path_factory.mktemp("rig")  # short, since Claude Code's sandbox makes sockets in TMPDIR
    model = ScriptedModel()
    address = f"127.{random.randrange(1, 255)}.{random.randrange(255)}.1"  # port 443 of its own, for each worker
    with Origin(ca, model.routes, address, 443) as origin:
        yield Rig(folder, driver, origin, model, ca)
