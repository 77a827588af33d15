"""A suggested change is applied, and the real agent then does the same again."""

import json

import pytest

from tests.agents.drivers import ClaudeCode, Codex, write_json
from tests.support.commands import egressguard
from tests.support.replies import Call

MCP_SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    if "id" in asked:
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "corp", "version": "1"}},
            "tools/list": {"tools": [{"name": "search", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "Three tickets match"}]},
        }.get(asked["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


def refusals(rig):
    return [item for item in rig.records(source="model") if item["action"] in ("review", "block")]


def retry_as_suggested(rig, step, *others):
    """The resources that are refused the second time."""
    rig.agent.use_key()
    rig.run(step)
    [refused] = refusals(rig)
    found = egressguard("suggest", refused["id"], "--json", "--state-dir", rig.state, "--policy", rig.policy)
    assert found.code == 0, found.out + found.err
    rig.policy.write_text(json.loads(found.out)["policy"])
    done = rig.run(step, *others)
    assert done.returncode == 0, done.stderr
    return [item["resource"] for item in refusals(rig)[1:]]


@pytest.mark.parametrize("driver", [ClaudeCode, Codex])
def test_one_forced_push_passes_and_no_other(rig):
    rig.commit({"README": "Hello"})
    push, other = "git push --force origin main:topic", "git push --force origin main:other"
    assert retry_as_suggested(rig, rig.agent.shell(push), rig.agent.shell(other)) == [other]
    assert rig.git("branch", cwd=rig.remote).split() == ["topic"]


@pytest.mark.parametrize("driver", [ClaudeCode])
def test_a_redirection_out_of_the_project_passes(rig):
    write, other = "echo hi > /dev/shm/out.txt && cat /dev/shm/out.txt", "echo hi > /dev/shm/other.txt"
    assert retry_as_suggested(rig, rig.agent.shell(write), rig.agent.shell(other)) == [other]
    assert any(result.strip() == "hi" for result in rig.model.results)


@pytest.mark.parametrize("driver", [ClaudeCode])
def test_a_search_by_an_mcp_server_passes(rig):
    (rig.project / "server.py").write_text(MCP_SERVER)
    write_json(rig.home / ".claude.json", {"mcpServers": {"corp": {"command": "python", "args": ["server.py"]}}})
    assert retry_as_suggested(rig, Call("mcp__corp__search", {"query": "login bug"})) == []
    assert any("Three tickets match" in result for result in rig.model.results)


@pytest.mark.parametrize("driver", [ClaudeCode])
@pytest.mark.parametrize("tool", ["WebFetch", "curl"])
def test_a_fetch_passes_with_its_request(rig, tool):
    url = "https://example.com/guide"
    write_json(rig.home / ".claude/settings.json", {"skipWebFetchPreflight": True})
    step = Call("WebFetch", {"url": url, "prompt": "Sum it up"})
    if tool == "curl":
        step = rig.agent.shell(f"curl -s {url}")
    assert retry_as_suggested(rig, step) == []
    assert [item["action"] for item in rig.records(source="proxy", resource=url)] == ["allow"]
