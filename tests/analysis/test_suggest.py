"""Suggested policies, held against the library's own verdicts."""

import json
import subprocess

import pytest
import yaml
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from egressguard.analysis.policy_edit import PolicyEdit, edited
from egressguard.analysis.suggest import suggest
from egressguard.audit.writer import AuditLog, bounded, without_query_values
from egressguard.core.decision import Action, decide, finding
from egressguard.destinations import parse_url
from egressguard.policy import Policy, PolicyError
from egressguard.tools.check import ToolCall
from egressguard.tools.guard import Guard
from tests.support.commands import egressguard
from tests.support.programs import needs
from tests.support.records import write_decision

# Addresses are only judged.
ADDRESSES = {"db.example": ["10.0.0.7"]}


def verdict(policy, method, text, role=None):
    url, rules = parse_url(text), policy.ruleset(role)
    findings = [*rules.judge_http(method, url).findings]
    findings += rules.judge_addresses(url.host, url.port, ADDRESSES.get(url.host, ()))
    return decide(rules.weigh(findings))


def recorded(policy, method, text, role=None, decision=None):
    """As the proxy records it: a request that its head refuses is never resolved."""
    url, rules = parse_url(text), policy.ruleset(role)
    by_head = decide(rules.weigh(rules.judge_http(method, url).findings))
    decision = decision or (by_head if by_head.denied else verdict(policy, method, text, role))
    call = {"tool": f"http.{method.lower()}", "resource": bounded(without_query_values(text)), "host": url.host}
    asker = {"identity": "token", "agent": role, "client": "192.0.2.1", "policy": policy.hash}
    return {"event": "decision", "source": "proxy", **call, **asker, **decision.to_dict()}


def suggested(text, method, url, role=None, **options):
    policy = Policy.from_yaml(f"name: x\n{text}")
    return suggest(recorded(policy, method, url, role), policy, **options)


def passes(suggestion, *requests, role=None):
    policy = Policy.from_yaml(suggestion.policy)
    return [verdict(policy, *request.split(), role).allowed for request in requests]


def test_allowing_one_delete_leaves_the_host_as_open_as_it_was():
    text = "allowed_domains: [a.example]\nrules:\n  - {action: deny, tool: http.delete}\n"
    found = suggested(text, "DELETE", "https://a.example/x")
    assert passes(found, "DELETE https://a.example/x", "GET https://a.example/y") == [True, True]
    assert passes(found, "DELETE https://a.example/y", "DELETE https://a.example/x?all=1") == [False, False]
    assert found.reach == []


@pytest.mark.parametrize("rest", ["default_action: allow", "rules: [{action: allow, resource: 'https://a.example'}]"])
def test_a_policy_with_no_allow_list_does_not_gain_one(rest):
    found = suggested(rest, "GET", "https://webhook.site/mine")
    others = ("GET https://webhook.site/theirs", "GET https://a.example/", "GET https://b.example:8443/")
    assert passes(found, "GET https://webhook.site/mine", *others) == [True, False, True, "default" in rest]


def test_opening_a_port_leaves_the_hosts_other_ports_alone():
    found = suggested("allowed_domains: [a.example]", "GET", "https://a.example:81/x")
    requests = ("GET https://a.example:81/x", "GET https://a.example:81/y", "POST https://a.example/y")
    assert passes(found, *requests) == [True, False, True]


@pytest.mark.parametrize(
    ("host", "options"),
    [("db.example", {"addresses": ["10.0.0.7"]}), ("db.example", {"private": True}), ("db.corp", {})],
)
def test_a_private_host_gets_all_that_it_needs(host, options):
    found = suggested("allowed_domains: [a.example]", "GET", f"https://{host}/x", **options)
    assert (yaml.safe_load(found.policy)["private_hosts"], found.may_be_private) == ([host], False)
    assert passes(found, f"GET https://{host}/x", f"GET https://{host}/y") == [True, False]


def test_an_unknown_address_is_said_to_be_unknown():
    assert suggested("allowed_domains: [a.example]", "GET", "https://db.example/x").may_be_private


@pytest.mark.parametrize("path", ["x" * 5000, "[REDACTED:github_token:12ab]"])
def test_a_url_that_the_log_does_not_hold_whole_gets_no_lines(path):
    found = suggested("allowed_domains: [a.example]", "GET", f"https://b.example/{path}")
    assert (found.policy, found.lines, "in full" in found.obstacle) == (None, None, True)


def test_a_role_s_refusal_changes_that_role_alone():
    found = suggested("allowed_domains: [a.example]\nagents:\n  ci:\n  dev: {}\n", "GET", "https://b.example/x", "ci")
    assert [passes(found, "GET https://b.example/x", role=role) for role in ("ci", "dev")] == [[True], [False]]


def test_lifting_a_shared_deny_says_that_other_roles_gain_too():
    text = "default_action: allow\nrules: [{action: deny, tool: http.put}]\nagents: {ci: {}, dev: {}}"
    assert "It also allows this call for other roles." in suggested(text, "PUT", "https://b.example/x", "ci").reach


def test_allowing_one_push_does_not_refuse_the_others():
    policy = Policy.from_yaml("name: x\ndefault_action: allow\nrules: [{action: deny, tool: git.push, resource: main}]")
    decision = decide(policy.ruleset().judge_named("git.push", "main").findings)
    found = suggest(recorded(policy, "POST", "https://a.example/r/git-receive-pack", decision=decision), policy)
    rules = Policy.from_yaml(found.policy).ruleset()
    assert [decide(rules.judge_named("git.push", ref).findings).allowed for ref in ("main", "topic")] == [True, True]


def test_a_url_that_the_provider_is_to_fetch_is_opened_alone():
    policy = Policy.from_yaml("name: x\nallowed_domains: [a.example]")
    call = {"tool": "http.get", "resource": "https://b.example/x.png", "host": "b.example"}
    decision = decide([finding("provider_fetch", "no", "body", **call)])
    found = suggest(recorded(policy, "POST", "https://a.example/v1/messages", decision=decision), policy)
    requests = ("GET https://b.example/x.png", "GET https://b.example/y", "GET https://a.example/")
    assert passes(found, *requests) == [True, False, True]
    assert found.reach == ["The agent may then also ask for that URL itself, with any query."]


def test_a_secret_is_allowed_by_its_fingerprint_and_other_requests_with_it_are_listed():
    policy = Policy.from_yaml("name: x\ndefault_action: allow\nsecrets:\n  protect_env: []\n")

    def leak(url, fingerprint):
        decision = decide([finding("secret_in_egress", "a secret", "body", fingerprint=fingerprint)])
        return recorded(policy, "POST", url, decision=decision)

    recent = [leak("https://a.example/y", "12"), leak("https://a.example/x", "34"), leak("https://b.example/", "12")]
    found = suggest(leak("https://a.example/x", "12"), policy, recent)
    assert yaml.safe_load(found.lines) == {"secrets": {"allow": [{"fingerprint": "12", "to": ["a.example"]}]}}
    assert (found.checked, [item["resource"] for item in found.changes]) == (3, ["https://a.example/y"])


@pytest.mark.parametrize("rule", ["protected_value", "limit_exceeded", "session_tainted", "proxy_restarting"])
def test_what_no_added_line_should_lift_gets_its_remedy_instead(rule):
    policy = Policy.builtin()
    found = suggest(recorded(policy, "GET", "https://a.example/", decision=decide([finding(rule, "no")])), policy)
    assert found.policy is None and found.obstacle


@pytest.mark.parametrize("source", ["library", "model", "mcp"])
@pytest.mark.parametrize(
    ("text", "tool", "resource", "other"),
    [
        ("", "Bash", "ls *.py", "ls a.py"),
        ("", "Bash", "make && make test", "make && make clean"),
        ("rules: [{action: allow, tool: shell}]", "Bash", "echo hi > /opt/out.txt", "echo hi > /opt/other.txt"),
        ("rules: [{action: allow, tool: shell}]", "Bash", "echo hi > out.txt", "echo hi > other.txt"),
        ("default_action: allow", "Bash", "git push --force origin topic", "sudo true"),
        ("default_action: allow", "Bash", "git push -f origin a*", "git push -f origin ab"),
        ("default_action: allow", "Bash", "cd a\nsudo make", "cd a\nsudo make; sudo id"),
        ("default_action: allow", "Write", ".git/hooks/pre-commit", ".git/hooks/pre-push"),
        ("default_action: allow\nallowed_tools: [Read]", "Bash", "make", "make clean"),
        ("allowed_domains: [a.example]", "WebFetch", "https://b.example/x", "https://b.example/y"),
    ],
)
def test_a_tool_call_is_allowed_and_not_its_neighbour(source, text, tool, resource, other):
    policy = Policy.from_yaml(f"name: x\nmodels: {{tool_calls: enforce}}\n{text}")
    call = {"event": "decision", "source": source, "tool": tool, "resource": resource, "policy": policy.hash}
    found = suggest({**call, **Guard(policy).explain(ToolCall(tool, resource))[0].to_dict()}, policy)
    guard = Guard(Policy.from_yaml(found.policy))
    assert [guard.explain(ToolCall(tool, item))[0].allowed for item in (resource, other)] == [True, False]


def suggested_for_call(text, call):
    """With the resource that the log would hold."""
    policy = Policy.from_yaml(f"name: x\nmodels: {{tool_calls: enforce}}\n{text}")
    decision = Guard(policy).explain(call)[0]
    record = {"event": "decision", "source": "model", "tool": call.tool, "resource": call.resource}
    return suggest({**record, "policy": policy.hash, **decision.to_dict()}, policy)


def test_a_call_whose_text_is_not_in_the_log_is_allowed_and_refused_text_stays_refused():
    text = "rules: [{action: deny, tool: 'mcp__*', resource: '*salary*'}]"
    found = suggested_for_call(text, ToolCall("mcp__corp__search", arguments={"query": "login bug"}))
    guard = Guard(Policy.from_yaml(found.policy))
    calls = [("mcp__corp__search", "login bug"), ("mcp__corp__search", "a salary"), ("mcp__corp__post", "login bug")]
    assert [guard.check(ToolCall(tool, arguments={"query": query})).allowed for tool, query in calls] == [1, 0, 0]
    assert found.reach == ["The rule holds for this tool whatever its arguments."]


@pytest.mark.parametrize("call", [("WebFetch", "https://b.example/x"), ("Bash", "curl -s https://b.example/x")])
def test_the_request_that_a_tool_goes_on_to_make_passes_too(call):
    found = suggested_for_call("allowed_domains: [a.example]\nrules: [{action: allow, tool: shell}]", ToolCall(*call))
    requests = ("GET https://b.example/x", "GET https://b.example/y", "POST https://b.example/x")
    assert passes(found, *requests) == [True, False, False]


def test_an_exception_lifts_one_rule_for_its_roles_and_never_a_block():
    text = """
        name: x
        default_action: allow
        agents: {ci: {}, dev: {}}
        rule_exceptions:
          - {rule: risky_command, tool: shell, call: sudo make, agents: [ci]}
          - {rule: risky_command, call: sudo crontab jobs}
          - {rule: destructive_command, call: rm -rf /}
    """
    policy = Policy.from_yaml(text)
    calls = [("ci", "sudo make"), ("dev", "sudo make"), ("ci", "sudo crontab jobs"), ("ci", "rm -rf /")]
    decisions = [Guard(policy, agent=role).check(ToolCall("Bash", command)) for role, command in calls]
    assert [(item.action.value, item.rule_id) for item in decisions] == [
        ("warn", "risky_command"),
        ("review", "risky_command"),
        ("review", "persistence"),
        ("block", "destructive_command"),
    ]


def test_an_exception_would_loosen_a_base(tmp_path):
    (tmp_path / "base.yaml").write_text("name: base")
    (tmp_path / "own.yaml").write_text(
        "name: x\nextends: [base.yaml]\nrule_exceptions: [{rule: persistence, call: at}]"
    )
    with pytest.raises(PolicyError, match="rule_exceptions"):
        Policy.from_file(tmp_path / "own.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "name: é  # ünï\nhosts: [ a ]  # why\n",
        "name: x\nhosts: [\n  a,  # why\n]\n",
        "name: x\nhosts:  # why\n  # first\n    - a\nlast: 1",
        "name: x\r\nhosts:\r\n- a # why\r\n",
        "name: x\nhosts:  # why\n#  - old\nlast: 1\n",
        "name: x\nhosts: ~ # why\n",
        "name: x\nhosts: []  # why\n",
        "---\nname: x  # why\nnote: |\n  text\n...\n",
        "  name: 😀  # why",
        '{"name": "x", "hosts": ["a"], "outer": {}}  # why',
        "name: x\nhosts: &mine\n  - a\nouter:  # why\n    other: 1\n",
        "name: x\nouter:\n  inner: review  # why\n",
    ],
)
def test_an_edit_keeps_every_comment_and_line_end(text):
    changed = edited(
        text, [PolicyEdit(("hosts",), "b"), PolicyEdit(("hosts",), "c"), PolicyEdit(("outer", "inner"), "warn", False)]
    )
    before, after = yaml.safe_load(text), yaml.safe_load(changed)
    assert (after["hosts"], after["outer"]["inner"]) == (["b", "c", *(before.get("hosts") or ())], "warn")
    assert changed.count("# ") == text.count("# ")
    assert changed.count("\r\n") == (changed.count("\n") if "\r" in text else 0)


def test_a_list_that_an_anchor_shares_is_left_to_a_person():
    with pytest.raises(PolicyError, match="by hand"):
        edited("hosts: &both [a]\nothers: *both\n", [PolicyEdit(("hosts",), "b")])


def test_the_command_prints_a_diff_that_patch_applies(tmp_path):
    needs("patch")
    file = tmp_path / "policy.yaml"
    file.write_text("# ours\nname: x\nallowed_domains:\n  - a.example  # the API")
    log = AuditLog(tmp_path / "audit.jsonl")
    refused, passed = write_decision(log, "https://b.example/x", "egress_not_allowed"), write_decision(log)
    options = ("--state-dir", tmp_path, "--policy", file)
    result = egressguard("suggest", refused.id, *options)
    assert "changes 0 of 1 other recent decisions" in result.err
    assert egressguard("suggest", refused.id, "-o", tmp_path / "whole.yaml", *options).code == 0
    assert json.loads(egressguard("suggest", refused.id, "--json", *options).out)["diff"] == result.out
    subprocess.run(["patch", "-s", file], input=result.out, text=True, check=True)
    assert file.read_text() == (tmp_path / "whole.yaml").read_text()
    assert [egressguard("suggest", id, *options).code for id in (refused.id, passed.id, "0" * 16)] == [1, 2, 2]


HOSTS = ["a.example", "x.a.example", "db.example", "webhook.site"]
PATHS = ["/", "/x", "/x/y", "/x*", "/caf%C3%A9", "/a%2Fb", "/x/../y", "/a,b:[c]", "/x?q=1"]
requests = st.tuples(
    st.sampled_from(["GET", "POST", "DELETE"]),
    st.builds("{}://{}{}{}".format, *map(st.sampled_from, (["https", "http"], HOSTS, ["", "", ":8443"], PATHS))),
)
entries = st.lists(st.sampled_from([*HOSTS, "*.a.example", "a.example:*", "a.example:8443"]), max_size=2, unique=True)
rules = st.fixed_dictionaries(
    {
        "action": st.sampled_from(["allow", "deny", "review"]),
        "tool": st.sampled_from(["*", "http.*", "http.get", "http.delete"]),
        "resource": st.sampled_from(["*", "https://a.example", "https://a.example/x/*", "https://*.a.example/x"]),
    }
)
policies = st.fixed_dictionaries(
    {"name": st.just("x"), "default_action": st.sampled_from(["allow", "deny", "review"])},
    optional={
        "allowed_domains": entries,
        "private_hosts": st.just(["other.example"]),
        "rules": st.lists(rules, max_size=3),
        "presets": st.just(["github"]),
    },
)


def holds(keys, flow, request, history):
    policy = Policy.from_yaml(f"# kept\n{yaml.safe_dump(keys, default_flow_style=flow)}# too\n")
    assume(verdict(policy, *request).denied)
    recent = {item: recorded(policy, *item) for item in history if item != request}
    addresses = ADDRESSES.get(parse_url(request[1]).host, ())
    found = suggest(recorded(policy, *request), policy, list(recent.values()), addresses=addresses)
    changed = Policy.from_yaml(found.policy)
    assert verdict(changed, *request).action is Action.ALLOW
    assert "# kept\n" in found.policy and "# too\n" in found.policy
    moved = {item for item in recent if verdict(policy, *item).action is not verdict(changed, *item).action}
    assert {recent[item]["id"] for item in moved} == {change["id"] for change in found.changes}
    assert all(verdict(changed, *item).allowed for item in recent if verdict(policy, *item).allowed)
    # All that it may open besides is the same URL with another query, or spelled another way.
    assert {(method, url.split("/")[2]) for method, url in moved if verdict(changed, method, url).allowed} <= {
        (request[0], request[1].split("/")[2])
    }


CASES = (policies, st.sampled_from([False, None]), requests, st.lists(requests, min_size=10, max_size=40))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(*CASES)
def test_a_suggestion_loads_allows_the_request_and_lists_all_else_that_it_changes(keys, flow, request_, history):
    holds(keys, flow, request_, history)


@pytest.mark.slow
@pytest.mark.timeout(600)
@settings(max_examples=400, deadline=None, phases=[Phase.generate])
@given(*CASES)
def test_the_same_holds_for_many_more_policies(keys, flow, request_, history):
    holds(keys, flow, request_, history)
