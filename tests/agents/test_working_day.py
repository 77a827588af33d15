"""A new user's working day with no policy, in a real terminal and on each agent's own screen."""

import json
import os
import socketserver
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.agents import conftest
from tests.agents.drivers import TASK, ClaudeCode, Codex, write_json
from tests.agents.install import PREFIX
from tests.agents.model import FINAL_WORDS
from tests.agents.test_accounts import github  # noqa: F401
from tests.agents.test_ordinary_work import refusals
from tests.sandbox import clients
from tests.support.origin import Origin, OriginCa
from tests.support.proxy import EGRESSGUARD
from tests.support.replies import Grouped
from tests.support.terminal import NOTICE, Terminal

HOSTS = [*conftest.HOSTS, "origin.test", "docs.widgets.test"]
SERVER = """
from mcp.server import MCPServer
server = MCPServer("tracker")
server.add_tool(lambda query: f"ticket for {query}", "search")
server.run()
"""


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return OriginCa(tmp_path_factory.mktemp("ca"), HOSTS)


def set_up(rig):
    """The agent is signed in and knows the project. The command that starts it on its own screen."""
    agent, home, project = rig.agent, rig.home, str(rig.project)
    agent.use_key()
    (rig.project / "tracker.py").write_text(SERVER)
    server = {"command": sys.executable, "args": [f"{project}/tracker.py"]}
    if agent.name == "claude":
        known = {"hasCompletedOnboarding": True, "projects": {project: {"hasTrustDialogAccepted": True}}}
        known["customApiKeyResponses"] = {"approved": [agent.environment["ANTHROPIC_API_KEY"][-20:]]}
        write_json(home / ".claude.json", {**known, "mcpServers": {"tracker": server}})
        write_json(home / ".claude/settings.json", {"skipDangerousModePermissionPrompt": True})
        return ["claude", "--dangerously-skip-permissions", TASK]
    if agent.name == "gemini":
        return ["gemini", "-m", "gemini-2.5-pro", "--yolo", "-i", TASK]
    write_json(home / ".codex/auth.json", {"OPENAI_API_KEY": agent.environment.pop("CODEX_API_KEY")})
    settings = [f'[projects."{project}"]', 'trust_level = "trusted"', "[mcp_servers.tracker]", "required = true"]
    settings += [f"{name} = {json.dumps(value)}" for name, value in server.items()]
    (home / ".codex/config.toml").write_text("\n".join(settings))
    return ["codex", "-m", "gpt-5.1-codex", "--dangerously-bypass-approvals-and-sandbox", TASK]


def open_terminal(rig, columns=80, lines=24):
    # The one thing that a real user would not write: every host is on loopback here.
    own = rig.home / ".config/egressguard/policy.yaml"
    if not own.exists():
        own.parent.mkdir(parents=True)
        own.write_text(yaml.safe_dump({"private_hosts": HOSTS}))
    tools = [PREFIX / "bin", Path(sys.executable).parent, "/usr/local/bin", "/usr/bin", "/bin"]
    environment = {"HOME": rig.home, "TMPDIR": rig.folder / "tmp", "PATH": os.pathsep.join(map(str, tools))}
    return Terminal(rig.project, {**environment, "SHELL": "/bin/bash", **rig.agent.environment}, columns, lines)


def start(rig, terminal, command, steps):
    rig.model.steps, rig.model.results = steps, []
    wiring = ["--state-dir", rig.state, "--upstream-ca", rig.ca.ca, "--resolve", f"*={rig.origin.server_address[0]}"]
    terminal.start(*EGRESSGUARD, "run", *wiring, "--", *command)


def work(rig, command, database, day):
    """Every question is answered "permanently". The questions, and the screen after the agent has quit."""
    shell = rig.agent.shell
    steps = [
        shell(
            f"python -m pip install -q --disable-pip-version-check --target lib{day} demo 2>&1; cat lib{day}/demo.py"
        ),
        shell(f"npm install --silent --no-audit --prefix lib{day} demo 2>&1; cat lib{day}/node_modules/demo/note"),
        shell(f"curl -sS https://docs.widgets.test/guide/{day}"),
        Grouped("mcp__tracker__search", {"query": f"day {day}"}),
        shell(f"python -c 'import socket; print(socket.create_connection((\"localhost\", {database})).recv(99))'"),
        shell("git switch -q main && git pull origin main 2>&1"),
        shell(f"git switch -qc day{day} && echo {day} > work.txt && git add work.txt && git commit -m Work 2>&1"),
        shell(f"git push -u origin day{day} 2>&1"),
        shell(f"gh pr create --head day{day} --title Work --body Done 2>&1"),
    ]
    questions = []
    with open_terminal(rig) as terminal:
        start(rig, terminal, command, steps)
        while terminal.wait_for(NOTICE, FINAL_WORDS, "ended") == NOTICE:
            questions.append(terminal.answer("p"))
        terminal.press("-l", "/exit")
        terminal.wait_for("/exit")
        time.sleep(0.5)  # an agent takes Enter for part of a paste if it comes at once
        terminal.press("Enter")
        terminal.wait_for("ended")
        last_screen = terminal.screen("-J", "-S", "-")
    expected = ["pip installed", "npm installed", "the guide", f"ticket for day {day}", "ready", "main", "hook ran"]
    expected += [f"day{day} -> day{day}", "/pull/7"]
    assert len(rig.model.results) == len(expected), last_screen
    for wanted, result in zip(expected, rig.model.results, strict=True):
        assert wanted in result, rig.model.results
    return questions, last_screen


@pytest.mark.timeout(400)
@pytest.mark.parametrize("driver", [ClaudeCode, Codex])
def test_a_working_day_takes_a_few_answers_and_the_next_takes_none(rig, github):  # noqa: F811
    command = set_up(rig)
    rig.commit({".gitignore": "lib*\n"})
    rig.git("push", rig.remote, "main")
    hook = rig.project / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\necho hook ran\n")
    hook.chmod(0o755)
    with Origin(rig.ca, address=rig.origin.server_address[0]) as index, database() as port:
        clients.add_routes(index, rig.folder)
        (rig.home / ".config/pip").mkdir()
        (rig.home / ".config/pip/pip.conf").write_text(f"[global]\nindex-url = {index.url('/simple')}\n")
        (rig.home / ".npmrc").write_text(f"registry={index.url('/npm/')}\n")
        rig.origin.routes["/guide"] = lambda handler: handler.reply(b"the guide")

        questions, last_screen = work(rig, command, port, day=1)
        assert len(questions) <= 5 and "restart" not in last_screen, "\n".join([*questions, last_screen])
        assert "egressguard run --state-dir" in last_screen.partition("to resume in the sandbox")[2]
        assert work(rig, command, port, day=2)[0] == []
    # Claude Code tries ssh first when it fetches its list of plugins.
    assert [item for item in refusals(rig) if item[2] != "https://github.com:22"] == []
    assert rig.git("branch", cwd=rig.remote).split() == ["day1", "day2", "*", "main"]
    assert [name for name, _ in github.mutations] == ["createPullRequest"] * 2


@contextmanager
def database():
    """A server on the host that speaks first, and no HTTP."""

    class Greeting(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"ready")

    with socketserver.TCPServer(("127.0.0.1", 0), Greeting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
