"""Decided on text alone: nothing here opens a socket."""

import pytest

from egressguard.core.decision import decide
from egressguard.destinations import parse_url
from egressguard.policy import Policy

OPEN = {"default_action": "allow"}
LISTED = {"allowed_domains": ["a.example", "b.example"]}
HUB = {"presets": ["huggingface"]}
NARROWED = {**LISTED, "rules": [{"action": "allow", "tool": "http.get", "resource": "https://a.example/docs/**"}]}


def verdict(keys, request, role=None):
    ruleset = Policy(name="x", **keys).ruleset(role)
    method, url = request.split()
    decision = decide(ruleset.adjust(ruleset.judge_http(method, parse_url(url)).findings), monitor=ruleset.monitor)
    return decision.action.value if decision.action == "allow" else f"{decision.action} {decision.rule_id}"


@pytest.mark.parametrize(
    ("keys", "request_line", "expected"),
    [
        ({}, "GET https://a.example", "block default_action"),
        (OPEN, "GET https://a.example:8443", "allow"),
        (LISTED, "POST https://a.example", "allow"),
        (LISTED, "GET https://a.example:8443", "block egress_not_allowed"),
        ({**LISTED, **OPEN}, "GET https://c.example", "block egress_not_allowed"),
        ({**LISTED, "blocked_domains": ["a.example"]}, "GET https://a.example", "block egress_blocked_domain"),
        ({**LISTED, "blocked_domains": ["*"]}, "GET https://a.example", "allow"),
        ({**OPEN, "blocked_domains": ["*"]}, "GET https://a.example", "block egress_blocked_domain"),
        ({**OPEN, "blocked_domains": ["a.example"]}, "GET https://a.example:81", "block egress_blocked_domain"),
        (
            {"private_hosts": ["a.example"], "passthrough": ["a.example"]},
            "GET https://a.example",
            "block default_action",
        ),
        (NARROWED, "GET https://a.example/docs/x", "allow"),
        (NARROWED, "POST https://a.example/docs/x", "block policy_rule"),
        ({**NARROWED, **OPEN}, "GET https://a.example/other", "block policy_rule"),
        (
            {**LISTED, "rules": [{"action": "allow", "resource": "a.example/docs/*"}]},
            "GET https://a.example/other",
            "block policy_rule",
        ),
        (NARROWED, "POST https://b.example/", "allow"),
        ({**LISTED, "rules": [{"action": "allow", "tool": "http.get"}]}, "POST https://a.example", "allow"),
        ({**OPEN, "blocked_tools": ["http.post"]}, "POST https://a.example", "block tool_denied"),
        (OPEN, "GET http://45.33.32.156", "warn egress_raw_ip"),
        ({**OPEN, "rule_actions": {"egress_raw_ip": "deny"}}, "GET http://45.33.32.156", "block egress_raw_ip"),
        ({**OPEN, "rule_actions": {"egress_raw_ip": "allow"}}, "GET http://45.33.32.156", "allow"),
        (OPEN, "GET https://x.ngrok.app", "block egress_exfil_service"),
        ({"allowed_domains": ["*.app"]}, "GET https://x.ngrok.app", "block egress_exfil_service"),
        ({"allowed_domains": ["*.ngrok.app"]}, "GET https://x.ngrok.app", "allow"),
        ({"mode": "monitor"}, "GET https://x.ngrok.app", "allow"),
        ({"mode": "monitor", "private_hosts": ["*"]}, "GET http://2852039166", "block egress_metadata_endpoint"),
        ({"presets": ["anthropic"]}, "POST https://api.anthropic.com/v1/messages?beta=true", "allow"),
        ({"presets": ["anthropic"]}, "POST https://api.anthropic.com/v1/files", "review policy_rule"),
        ({"presets": ["openai"]}, "POST https://api.openai.com/v1/files", "review policy_rule"),
        (
            {"presets": ["gemini"]},
            "POST https://generativelanguage.googleapis.com/upload/v1/files",
            "review policy_rule",
        ),
        ({"presets": ["github-read"]}, "POST https://github.com/a/b.git/git-upload-pack", "allow"),
        ({"presets": ["github-read"]}, "POST https://github.com/a/b.git/git-receive-pack", "block policy_rule"),
        ({"presets": ["github"]}, "POST https://github.com/a/b.git/git-receive-pack", "review foreign_account"),
        (HUB, "POST https://huggingface.co/datasets/a/b.git/git-upload-pack", "allow"),
        (HUB, "POST https://huggingface.co/api/models/a/b/paths-info/refs%2Fpr%2F1", "allow"),
        (HUB, "POST https://huggingface.co/api/models/a/paths-info/commit/main", "block policy_rule"),
        (HUB, "POST https://huggingface.co/api/models/a/b/commit/git-upload-pack", "block policy_rule"),
        (HUB, "GET https://a.b.hf.co/x", "allow"),
        ({"presets": ["github"], "rules": [{"action": "deny"}]}, "GET https://github.com", "block policy_rule"),
    ],
)
def test_a_request(keys, request_line, expected):
    assert verdict(keys, request_line) == expected


@pytest.mark.parametrize(
    ("keys", "addresses", "rules"),
    [
        ({}, ["8.8.8.8"], []),
        ({}, ["8.8.8.8", "10.0.0.1"], ["egress_private_address"]),
        ({"private_hosts": ["a.example"]}, ["10.0.0.1"], []),
        ({"private_hosts": ["10.0.0.0/8"]}, ["10.0.0.1"], []),
        ({"private_hosts": ["a.example:81"]}, ["10.0.0.1"], ["egress_private_address"]),
        ({"private_hosts": ["a.example", "169.254.0.0/16"]}, ["169.254.169.254"], ["egress_metadata_endpoint"]),
        ({"blocked_domains": ["8.8.0.0/16"]}, ["8.8.8.8"], ["egress_blocked_domain"]),
    ],
)
def test_resolved_addresses(keys, addresses, rules):
    findings = Policy(name="x", **keys).ruleset().judge_addresses("a.example", 443, addresses)
    assert [item.rule for item in findings] == rules


def test_a_role_adds_hosts_and_rules_and_can_not_lift_a_shared_deny():
    keys = {
        **LISTED,
        "rules": [{"action": "deny", "tool": "http.delete"}, {"action": "review", "tool": "http.put"}],
        "agents": {"wide": {"allowed_domains": ["c.example"], "rules": [{"action": "allow", "tool": "http"}]}},
    }
    requests = ["GET https://c.example", "PUT https://a.example", "DELETE https://a.example"]
    assert [verdict(keys, request, "wide") for request in requests] == ["allow", "allow", "block policy_rule"]
    assert [verdict(keys, request) for request in requests[:2]] == ["block egress_not_allowed", "review policy_rule"]


@pytest.mark.parametrize(
    ("rules", "refused"),
    [
        ([{"action": "deny"}], []),
        ([{"action": "deny", "tool": "git.push", "resource": "main"}], ["main"]),
        ([{"action": "deny", "tool": "git.push", "resource": "refs/heads/main"}], ["main"]),
        ([{"action": "allow", "tool": "git.push", "resource": "refs/heads/agent/*"}], ["main", "dev"]),
    ],
)
def test_pushed_refs(rules, refused):
    ruleset = Policy(name="x", rules=rules).ruleset()
    names = ["main", "dev", "agent/a/b"]
    assert [
        name for name in names if ruleset.judge_named("git.push", f"refs/heads/{name}").action == "block"
    ] == refused


def test_a_secret_is_allowed_by_kind_host_role_and_date():
    entries = [
        {"kind": "jwt", "to": ["a.example"], "agents": ["one"]},
        {"fingerprint": "f00d", "to": ["b.example"], "expires": "2999-01-01"},
        {"fingerprint": "f00d", "to": ["c.example"], "expires": "2001-01-01"},
    ]
    policy = Policy(name="x", agents={"one": {}}, secrets={"allow": entries})
    for role, hosts in (("one", "ab"), (None, "b")):
        ruleset = policy.ruleset(role)
        assert "".join(h for h in "abc" if ruleset.allows_secret("jwt", "f00d", f"{h}.example", 443)) == hosts


def test_an_opened_policy_keeps_named_refusals_and_the_built_in_rules():
    ruleset = Policy(name="x", **NARROWED, blocked_domains=["*", "bad.example"]).opened().ruleset()
    hosts = ["a.example", "c.example", "bad.example", "webhook.site"]
    actions = [ruleset.judge_http("POST", parse_url(host, "https")).action for host in hosts]
    assert actions == ["allow", "allow", "block", "block"]
