"""`check`, `audit`, `learn` and `replay`, on calls that the proxy reads on the wire."""

import pytest

from egressguard.analysis.learn import draft_policy
from egressguard.analysis.lint import lint
from egressguard.analysis.replay import Replay
from egressguard.policy import Policy, PolicyError
from tests.support.commands import egressguard

BASE = {"event": "decision", "action": "allow", "findings": [], "source": "proxy", "tool": "http.post"}
CALLS = [
    {"tool": "http.get", "resource": "https://img.example/a.png"},
    {"tool": "provider.web_search", "resource": "x"},
]
RECORDS = [
    {**BASE, "id": "1", "resource": "https://llm.example/v1/messages", "calls": CALLS},
    {**BASE, "id": "2", "source": "model", "part_of": "1", "tool": "Bash", "resource": "make test"},
    {**BASE, "id": "3", "source": "model", "part_of": "1", "tool": "TodoWrite", "resource": ""},
    {**BASE, "id": "4", "source": "model", "part_of": "1", "tool": "Read", "resource": "/workspace/a.py"},
    {"event": "completed", "id": "1", "model": "m"},
    {**BASE, "id": "5", "source": "model", "tool": "Bash", "resource": "(result)", "action": "warn"},
    {**BASE, "id": "6", "source": "mcp", "part_of": "7", "tool": "mcp__corp__search", "resource": ""},
]


def changes(policy):
    return {change.record["id"]: change.after.rule_id for change in Replay(policy).changes(RECORDS)}


def test_a_draft_allows_what_was_recorded_and_keeps_judging():
    policy = Policy.from_yaml(draft_policy(RECORDS))
    assert (policy.models.tool_calls, policy.models.hosts, changes(policy)) == ("enforce", ["llm.example"], {})
    assert "(result)" not in policy.source and "img.example" in policy.allowed_domains


def test_replay_judges_each_kind_of_call():
    models = {"tool_calls": "enforce", "root": "/workspace"}
    reads = {"action": "allow", "tool": "fs.read", "resource": "./**"}
    policy = Policy(name="x", allowed_domains=["llm.example"], models=models, rules=[reads])
    assert changes(policy) == {"1": "provider_fetch", "2": "default_action", "6": "default_action"}
    no_search = Policy(name="x", default_action="allow", rules=[{"action": "deny", "tool": "regex:provider.*|shell"}])
    assert changes(no_search) == {"1": "policy_rule", "2": "policy_rule"}


@pytest.mark.parametrize(
    ("tool", "resource", "status"),
    [
        ("graphql.query", "viewer", 0),
        ("graphql.mutation", "addStar", 1),
        ("provider.web_search", "", 0),
        ("Read", "/workspace/a", 0),
    ],
)
def test_check(tmp_path, tool, resource, status):
    rules = "rules: [{action: allow, tool: fs.read, resource: ./**}]"
    (tmp_path / "p.yaml").write_text(f"name: x\npresets: [github-read]\nmodels: {{root: /workspace}}\n{rules}")
    assert egressguard("check", tmp_path / "p.yaml", "--tool", tool, "--resource", resource).code == status


def test_audit_finds_what_is_out_of_reach():
    servers = {"servers": {"corp": "https://mcp.example/mcp"}}
    policy = Policy(
        name="x", presets=["github-read"], mcp=servers, models={"tool_calls": "record", "hosts": ["llm.example"]}
    )
    found = {(problem.kind, problem.where) for problem in lint(policy)}
    assert found >= {("dead", "mcp.servers, corp"), ("dead", "models.hosts"), ("gap", "models.tool_calls")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("models: {tool_calls: enforced}", "did you mean enforce"),
        ("models: {root: work}", "not an absolute path"),
        ("mcp: {servers: {corp: mcp.example}}", "is not a URL"),
        ("mcp: {servers: {a__b: 'https://a.example'}}", "double underscore"),
        ("models: {tool_calls: enforce}\npassthrough: [api.openai.com]", "tunnelled unread"),
        ("mcp: {servers: {corp: 'https://a.example/mcp'}}\npassthrough: [a.example]", "an MCP server"),
    ],
)
def test_a_bad_setting_names_its_cause(text, cause):
    with pytest.raises(PolicyError, match=cause):
        Policy.from_yaml(f"name: x\n{text}")
