import json

import pytest
import yaml

from egressguard import Guard, Policy
from egressguard.audit.writer import AuditLog
from egressguard.core.decision import finding
from tests.support.commands import egressguard
from tests.support.records import write_decision

IN_FORCE = {
    "name": "x",
    "allowed_domains": ["a.example", "mirror.example"],
    "private_hosts": ["mirror.example"],
    "rules": [{"action": "allow", "tool": "shell", "resource": "ls *"}],
}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, []),
        ({"mode": "monitor"}, []),
        ({"allowed_domains": ["*.example"]}, ["block allow https://b.example/"]),
        ({"private_hosts": []}, ["allow block https://mirror.example/"]),
        ({"secrets": {"redact_for": ["a.example"]}}, ["review redact https://a.example/leak"]),
        ({"secrets": {"allow": [{"kind": "jwt", "to": ["a.example"]}]}}, ["review allow https://a.example/leak"]),
        ({"rule_actions": {"secret_in_egress": "block"}}, ["review block https://a.example/leak"]),
        ({"rules": []}, ["allow block ls -l"]),
    ],
)
def test_what_a_policy_would_change(tmp_path, keys, expected):
    log = AuditLog(tmp_path / "audit.jsonl")
    write_decision(log, "https://a.example/")
    write_decision(log, "https://b.example/", "egress_not_allowed")
    write_decision(log, "https://a.example/leak", finding("secret_in_egress", "", "body", kind="jwt", fingerprint="f0"))
    write_decision(log, "", "request_unreadable", tool="http")
    log.completed(write_decision(log, "https://mirror.example/").id, address="10.0.0.1")
    Guard(Policy(**IN_FORCE), audit_log=tmp_path / "audit.jsonl").scan_tool_call("bash", {"cmd": "ls -l"})
    (tmp_path / "new.yaml").write_text(yaml.safe_dump(IN_FORCE | keys))

    result = egressguard("replay", tmp_path / "new.yaml", "--state-dir", tmp_path, "--json")
    changes = [
        f"{item['was']} {item['action']} {item['resource']}" for item in map(json.loads, result.out.splitlines())
    ]
    assert (changes, result.code) == (expected, len(expected))
    assert result.err == f"{len(expected)} of 5 decision(s) would change; 1 had no request to judge\n"


def test_the_policy_that_wrote_a_log_changes_nothing_in_it(tmp_path):
    rules = [{"action": "deny", "tool": "http.get", "resource": "https://a.example/find?scope=all"}]
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"name": "x", "default_action": "allow", "rules": rules}))
    guard = Guard(tmp_path / "p.yaml", audit_log=tmp_path / "audit.jsonl")
    assert guard.scan_tool_call("http.get", {"url": "https://a.example/find?scope=all"}).is_blocked
    result = egressguard("replay", tmp_path / "p.yaml", "--state-dir", tmp_path)
    assert (result.code, result.out, result.err.startswith("can't tell")) == (0, "", True)
