"""The examples in docs/integrations.md and docs/architecture.md, with what each takes as given."""

import sys

import pytest

from egressguard import Guard, Policy, PolicyViolation
from tests.support.manual import blocks
from tests.support.origin import Origin
from tests.support.proxy import RESOLVE, Proxy

DECORATOR, LANGCHAIN, OPENAI_AGENTS = (block.text for block in blocks("docs/integrations.md", "python"))
RISKY = {"command": "git push --force"}  # the tool below only notes it


def given(ran):
    def shell(command: str) -> str:
        """Run a command."""
        ran.append(command)
        return "done"

    return shell, {"guard": Guard(Policy.builtin()), "ask": lambda _: "approve"}


def test_the_decorator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    (tmp_path / "policy.yaml").write_text("name: x\nallowed_domains: ['127.0.0.1:*']\nprivate_hosts: [127.0.0.1]")
    exec(DECORATOR, names := {})
    with Origin() as origin:
        assert names["fetch_url"](origin.url(host="127.0.0.1")) == "ok"
        with pytest.raises(PolicyViolation):
            names["fetch_url"](origin.url(host="localhost"))
    assert [bool(request.headers["X-Agent-Tool-Call"]) for request in origin.requests] == [True]


def test_langchain():
    from langchain_core.messages import AIMessage

    from tests.integrations.test_langchain import ScriptedModel

    shell, names = given(ran := [])
    turns = [AIMessage("", tool_calls=[{"name": "shell", "args": RISKY, "id": "1"}]), AIMessage("Done")]
    exec(LANGCHAIN, {**names, "model": ScriptedModel(responses=turns), "tools": [shell]})
    assert ran == [RISKY["command"]]


def test_openai_agents():
    from agents import function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    shell, names = given(ran := [])
    model = ScriptedModel([[function_call("shell", RISKY, call_id="1")], [assistant_message("Done")]])
    exec(OPENAI_AGENTS, {**names, "model": model, "tools": [function_tool(shell)]})
    assert ran == [RISKY["command"]]


def test_the_inspector(tmp_path):
    [example] = blocks("docs/architecture.md", "python")
    start = (
        "import egressguard.proxy.server.inspectors as all, egressguard.cli as cli\n"
        "all.INSPECTORS += (inspect,); cli.main()"
    )
    options = ["--policy", tmp_path / "policy.yaml", "--state-dir", tmp_path / "state", "--listen", "127.0.0.1:0"]
    command = [sys.executable, "-c", example.text + start, "serve", *options, *RESOLVE]
    with Origin() as origin, Proxy(tmp_path, command=command) as proxy, proxy.client() as client:
        assert [client.get(origin.url(path)).text for path in ("/quiet", "/")] == ["OK", "ok"]
