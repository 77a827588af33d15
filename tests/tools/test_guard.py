import asyncio
import dataclasses
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from egressguard import Action, Guard, Policy, PolicyError, PolicyViolation, Rule, ToolCall, ToolPolicy
from egressguard.tools.arguments.capabilities import describe
from egressguard.tools.arguments.flatten import MAX_CHARACTERS, MAX_DEPTH, MAX_VALUES

REVIEWER = Policy.from_yaml("""
name: reviewer
blocked_tools: ["shell:chmod*"]
rules:
  - {action: deny, tool: shell, resource: "git push *"}
  - {action: allow, tool: shell, resource: "git log *"}
  - {action: allow, tool: shell, resource: "head *"}
  - {action: allow, tool: shell, resource: "ssh build *"}
  - {action: allow, tool: fs.read, resource: "./**"}
  - {action: allow, tool: fs.write, resource: "./out/**"}
  - {action: allow, tool: http.get, resource: "https://docs.example/*"}
  - {action: allow, tool: deploy, resource: "staging-*"}
""")


def open_policy(**keys):
    return Policy(name="open", default_action="allow", **keys)


@pytest.mark.parametrize(
    ("tool", "resource", "rule", "allowed"),
    [
        ("shell", "git log", "policy_rule", True),
        ("Bash", "git log -3 2>&1 | head -1 >/dev/null", "policy_rule", True),
        ("shell", "git log > out/log.txt", "policy_rule", True),
        ("shell", "ssh build uptime", "policy_rule", True),
        ("shell", "git logx", "default_action", False),
        ("shell", "git log; touch x", "default_action", False),
        ("shell", "git log $(touch x)", "default_action", False),
        ("shell", "git log > src/a.py", "default_action", False),
        ("shell", "git log > out/$NAME", "default_action", False),
        ("shell", "head < /var/x", "default_action", False),
        ("shell", "PAGER=x git log", "default_action", False),
        ("shell", "PATH=. ; git log", "default_action", False),
        ("shell", "git log && git -C x push", "policy_rule", False),
        ("shell", "ssh build git push", "policy_rule", False),
        ("shell", "git log; env /bin/chmod 1 x", "tool_denied", False),
        ("shell", "git log 'x", "command_unparsed", False),
        ("shell", "head .env", "dotenv_file", False),
        ("Read", "src/a.py", "policy_rule", True),
        ("fs.read", "src/../../a.py", "default_action", False),
        ("move_file", "out/a", "default_action", False),
        ("WebFetch", "https://docs.example/a?b", "policy_rule", True),
        ("http.post", "https://docs.example/a", "policy_rule", False),
        ("deploy", "staging-eu", "policy_rule", True),
        ("deploy", "production", "default_action", False),
    ],
)
def test_ordered_rules(tool, resource, rule, allowed, tmp_path):
    decision = Guard(REVIEWER, root=tmp_path).check(ToolCall(tool, resource))
    assert (decision.rule_id, decision.allowed) == (rule, allowed)


def test_arguments_are_judged_as_the_resource_is(tmp_path):
    guard = Guard(REVIEWER, root=tmp_path)
    assert guard.scan_tool_call("Write", {"file_path": str(tmp_path / "out/a"), "content": "/x"}).allowed
    assert guard.scan_tool_call("Glob", {"pattern": "**/*.py"}).allowed
    assert guard.scan_tool_call("Glob", {"pattern": "/var/**"}).denied
    assert guard.scan_tool_call("http", {"url": "https://docs.example/a", "method": "delete"}).denied
    assert guard.check(ToolCall("fs.write", "out/a", {"path": "src/a"})).denied
    assert guard.check(ToolCall("deploy", "staging-1", {"path": "/var/build"})).allowed


def test_a_link_is_judged_by_its_target(tmp_path):
    (tmp_path / "notes").symlink_to(tmp_path / ".aws/credentials")
    assert Guard(root=tmp_path).check(ToolCall("fs.read", "notes")).rule_id == "credential_file"


def test_a_deny_rule_binds_tools_with_other_names():
    guard = Guard(open_policy(rules=[Rule("deny", "git push *", "shell"), Rule("deny", "*", "http.post")]))
    assert guard.scan_tool_call("mcp__box__run_command", {"command": "git push"}).is_blocked
    assert guard.scan_tool_call("http_request", {"url": "https://a.example", "method": "POST"}).is_blocked
    assert guard.scan_tool_call("http_request", {"url": "https://a.example"}).allowed


@pytest.mark.parametrize("tool", ["browser", "http", "fetch", "request"])
@pytest.mark.parametrize(
    "text", ["a.corp", "//a.corp", "HTTPS://A.CORP", "https://u@a.corp./", "http://a.corp\\@b", "a b"]
)
def test_host_lists_fail_closed(tool, text):
    assert Guard(open_policy(blocked_domains=["a.corp"])).check(ToolCall(tool, text)).is_blocked
    assert Guard(open_policy(allowed_domains=["b"])).check(ToolCall(tool, text)).is_blocked


def test_host_lists_never_allow_a_shell():
    guard = Guard(Policy(name="p", allowed_domains=["a.example"]))
    assert guard.check(ToolCall("http.get", "https://a.example")).allowed
    assert guard.check(ToolCall("shell", "curl https://a.example")).rule_id == "default_action"


def test_a_policy_and_a_tool_policy_both_apply():
    tools = ToolPolicy(denylist=["deploy"], egress_allowlist=["b.example"], capability_actions={"exec": "review"})
    guard = Guard(REVIEWER, tool_policy=tools)
    assert guard.check(ToolCall("deploy", "staging-1")).rule_id == "tool_denied"
    assert guard.check(ToolCall("http.get", "https://docs.example/")).rule_id == "egress_not_allowed"
    assert guard.check(ToolCall("shell", "git log")).needs_review
    assert guard.check(ToolCall("shell", "ls")).is_blocked


@pytest.mark.parametrize(
    "settings",
    [
        {"allowlist": "bash"},
        {"capabilities": {"a": "exec"}},
        {"capabilities": {"a": ["fly"]}},
        {"egress_allowlist": ["a/b"]},
    ],
)
def test_a_bad_tool_policy_is_an_error(settings):
    with pytest.raises(PolicyError, match=r"allowlist|capabilities"):
        ToolPolicy(**settings)


def test_roles():
    policy = Policy(name="p", agents={"coder": {"rules": [{"action": "allow", "tool": "shell"}]}})
    assert Guard(policy, agent="coder").check(ToolCall("shell", "ls")).allowed
    assert Guard(policy).check(ToolCall("shell", "ls")).denied
    with pytest.raises(PolicyError, match="did you mean coder"):
        Guard(policy, agent="codr")


def test_monitor_mode_keeps_only_fixed_rules():
    guard = Guard(Policy(name="p", mode="monitor"))
    decision = guard.check(ToolCall("shell", "sudo ls"))
    assert (decision.action, decision.would_be) == (Action.ALLOW, Action.BLOCK)
    assert guard.check(ToolCall("shell", "curl 169.254.169.254")).is_blocked


@pytest.mark.parametrize(
    ("tool", "resource", "risk"),
    [
        ("fs.read", "a.py", "low"),
        ("shell", "git log", "low"),
        ("http.get", "https://a.example", "low"),
        ("fs.write", "a.py", "medium"),
        ("shell", "make", "medium"),
        ("fs.delete", "a.py", "high"),
        ("shell", "rm a", "high"),
        ("shell", "sudo ls", "critical"),
        ("shell", "rm -rf /", "critical"),
        ("shell", "cat /etc/hosts", "critical"),
        ("fs.write", "/etc/hosts", "critical"),
    ],
)
@pytest.mark.parametrize("default", ["allow", "deny"])
def test_risk_does_not_depend_on_the_outcome(tool, resource, risk, default, tmp_path):
    assert Guard(Policy(name="p", default_action=default), root=tmp_path).check(ToolCall(tool, resource)).risk == risk


@pytest.mark.parametrize(
    ("name", "capabilities", "is_remote"),
    [
        ("bash", "exec", True),
        ("http_get", "network read", True),
        ("readFile", "read", False),
        ("fs.write", "write", False),
        ("read_email", "read", True),
        ("search", "read", True),
        ("search_files", "read", False),
        ("mcp__github__get_issue", "read", True),
        ("get_workflow_run", "read", False),
        ("frobnicate", "exec network read write", True),
    ],
)
def test_inferred_capabilities(name, capabilities, is_remote):
    tool = describe(name, open_policy())
    assert (" ".join(sorted(tool.capabilities)), tool.is_remote) == (capabilities, is_remote)


READ, RUN = ToolCall("fs.read", "a"), ToolCall("shell", "ls")


def test_max_tool_calls_counts_every_check_in_input_order():
    guard = Guard(open_policy(max_tool_calls=2))
    decisions = asyncio.run(guard.check_batch_async([ToolCall("shell", "sudo ls"), READ, READ]))
    assert [decision.rule_id for decision in decisions] == ["risky_command", "default_action", "limit_exceeded"]
    assert guard.stats().tool_call_count == 3
    assert guard.reset().check(READ).allowed


def test_max_executions_counts_permitted_commands():
    guard = Guard(open_policy(max_executions=1))
    decisions = guard.check_batch([ToolCall("shell", "sudo ls"), RUN, RUN, READ])
    assert [decision.allowed for decision in decisions] == [False, True, False, True]
    assert dataclasses.astuple(guard.stats()) == (4, 1, None, 1)


@pytest.mark.parametrize("limit", ["max_tool_calls", "max_executions"])
def test_limits_at_zero_and_under_threads(limit):
    assert Guard(open_policy(**{limit: 0})).check(READ).rule_id == "limit_exceeded"
    guard = Guard(open_policy(**{limit: 50}))
    with ThreadPoolExecutor(8) as pool:
        assert sum(decision.allowed for decision in pool.map(guard.check, [RUN] * 200)) == 50


def test_raise_on_deny():
    with pytest.raises(PolicyViolation, match="privileges") as caught:
        asyncio.run(Guard().check_async(ToolCall("shell", "sudo ls"), raise_on_deny=True))
    assert pickle.loads(pickle.dumps(caught.value)).decision.needs_review


def test_explain_counts_nothing():
    guard = Guard(REVIEWER)
    decision, steps = guard.explain(ToolCall("shell", "git log"))
    assert decision.allowed
    assert steps[-2:] == ["rule 1 (deny shell git push *): other resource", "rule 2 (allow shell git log *): matches"]
    assert guard.stats().tool_call_count == 0


def nested(depth):
    value = "x"
    for _ in range(depth):
        value = [value]
    return value


def cycle():
    value = {}
    value["self"] = value
    return value


def doubled():
    value = ["x"]
    for _ in range(40):
        value = [value, value]
    return value


class Faulty:
    def __str__(self):
        raise RuntimeError("private text")


@dataclasses.dataclass
class Record:
    path: Path


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("bash", None, "command_unparsed"),
        ("bash", {"command": None}, "command_unparsed"),
        ("bash", {"command": "ls\0"}, "command_unparsed"),
        ("bash", {"command": b"sudo \xff"}, "risky_command"),
        ("bash", {"command": "x" * 300_000}, "request_too_large"),
        ("http_get", {}, "command_unparsed"),
        ("write_file", {"content": "x"}, "command_unparsed"),
        ("read_file", {"path": "a\0"}, "request_unreadable"),
        ("read_file", Record(Path(".env")), "dotenv_file"),
        ("frobnicate", {"do": "true;" * 3000}, "command_unparsed"),
        ("frobnicate", nested(MAX_DEPTH + 1), "request_too_large"),
        ("frobnicate", '{"a":' * 100_000, "request_too_large"),
        ("frobnicate", cycle(), "request_unreadable"),
        ("frobnicate", doubled(), "request_too_large"),
        ("frobnicate", range(MAX_VALUES + 1), "request_too_large"),
        ("frobnicate", b"x" * (MAX_CHARACTERS + 1), "request_too_large"),
        ("frobnicate", iter(["x"]), "request_unreadable"),
        ("frobnicate", object(), "request_unreadable"),
        ("frobnicate", {"a": Faulty()}, "internal_error"),
        (None, {}, "request_unreadable"),
        ("x" * 1000, {}, "request_unreadable"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_arguments_are_refused(tool, arguments, rule):
    decision = Guard().scan_tool_call(tool, arguments)
    assert (decision.rule_id, decision.denied) == (rule, True)
    assert "private text" not in decision.reason


def test_odd_but_readable_arguments_pass():
    arguments = {1: 2.5, None: {3}, "a": [True, 10**5000, "\ud800", bytearray(b"\xff")], "b": nested(MAX_DEPTH - 1)}
    assert Guard().scan_tool_call("frobnicate", arguments).allowed


def test_a_regex_that_would_backtrack_is_answered():
    guard = Guard(open_policy(rules=[Rule("deny", "regex:(a+)+b", "shell")]))
    assert guard.check(ToolCall("shell", "a" * 5000)).allowed


def test_a_check_loads_nothing_heavy():
    code = "import sys, egressguard; egressguard.Guard().scan_tool_call('bash', {'cmd': 'ls'}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "egressguard.tools.guard" in loaded
    assert not {"mitmproxy", "structlog", "typer", "dulwich", "tldextract"} & set(loaded)
