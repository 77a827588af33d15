import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard import Guard
from egressguard.analysis.learn import draft_policy
from egressguard.audit.writer import AuditLog
from egressguard.destinations import parse_url
from egressguard.policy import Policy
from tests.support.commands import egressguard
from tests.support.records import write_decision


@pytest.fixture
def log(tmp_path):
    return AuditLog(tmp_path / "audit.jsonl")


def learned(tmp_path):
    assert egressguard("learn", "--state-dir", tmp_path, "--output", tmp_path / "p.yaml").code == 0
    return Policy.from_file(tmp_path / "p.yaml")


def allows(policy, url, method="GET"):
    return policy.ruleset().judge_http(method, parse_url(url)).action == "allow"


def test_the_draft_allows_what_was_seen_and_no_more(tmp_path, log):
    seen = ["https://a.github.io/x?q=1", "https://b.github.io/", "http://c.example:81/@s%2fp", "https://[2001:db8::1]/"]
    for url in seen:
        write_decision(log, url)
    log.completed(write_decision(log, "https://mirror.example/x").id, address="10.0.0.1")
    policy = learned(tmp_path)
    assert all(allows(policy, url) for url in seen)
    assert not any(
        allows(policy, url) for url in ["https://c.github.io/x", "https://a.github.io/y", "http://c.example/"]
    )
    assert not allows(policy, seen[0], "POST")
    assert policy.private_hosts == ["[2001:db8::1]", "mirror.example"]


def test_wide_folders_and_generated_ids_become_patterns(tmp_path, log):
    for number in range(30):
        write_decision(log, f"https://a.example/packages/p{number}/file")
    write_decision(log, "https://a.example/jobs/3f2b8c1e-0a4d-4c55-9e1f-6b7a8c9d0e1f/status")
    assert [rule.resource for rule in learned(tmp_path).rules] == [
        "https://a.example/jobs/*/status",
        "https://a.example/packages/**",
    ]


def test_what_had_a_finding_is_commented_out(tmp_path, log):
    write_decision(log, "https://refused.example/", "egress_not_allowed")
    write_decision(log, "https://leak.example/", "secret_in_egress", monitor=True)
    write_decision(log, "https://unruled.example/", "default_action", monitor=True)
    assert learned(tmp_path).allowed_domains == ["unruled.example"]
    assert '# - "leak.example"  # secret_in_egress' in (tmp_path / "p.yaml").read_text()


def test_tool_calls_become_exact_rules(tmp_path, log):
    write_decision(log, "git status && make test", tool="Bash", source="library")
    write_decision(log, "rm *", tool="Bash", source="library")
    write_decision(log, "curl https://a.example/?q=1", tool="Bash", source="library")
    write_decision(log, "src/a.py", tool="Read", source="library")
    assert [rule.resource for rule in learned(tmp_path).rules] == [
        "./src/a.py",
        "git status",
        "make test",
        r"regex:rm \*",
    ]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.text("a*/%2A\n\"'#:}\u2028\x85 \\", max_size=8),
    st.sampled_from(["http.get", "*", "a\nb", "fs.read", "x"]),
    st.booleans(),
)
def test_an_agent_s_text_never_widens_the_draft(text, tool, refused):
    resource = f"https://a.example/{text}" if tool == "http.get" else text
    record = {"event": "decision", "tool": tool, "resource": resource, "action": "block" if refused else "allow"}
    policy = Policy.from_yaml(draft_policy([record]))
    named = text.count("\n") + 1 if tool == "fs.read" else 1  # a record has a line for each of a call's files
    assert len(policy.rules) <= (0 if refused else named)
    assert not allows(policy, "https://a.example/unseen")


def test_a_library_s_calls_pass_under_their_own_draft(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = [
        ("bash", {"command": 'cd src && git commit -m "a  b" > out.txt 2> /dev/null'}),
        ("bash", {"command": "curl https://a.example:8443/x https://b.example/"}),
        ("bash", {"command": 'pip install -e ".[dev]" && find . -name "*.py" -exec wc {} \\;'}),
        ("search", {"query": "is a.example down?"}),
        ("read_file", {"path": "~/notes.txt"}),
        ("Glob", {"pattern": "*.py"}),
        ("move_file", {"source": "a", "destination": "b"}),
        ("http", {"url": "https://c.example/"}),
        ("todo", {}),
    ]
    recording = Guard(audit_log=tmp_path / "audit.jsonl")
    assert all(recording.scan_tool_call(*call).allowed for call in calls)
    policy = learned(tmp_path)
    assert [call for call in calls if Guard(policy).scan_tool_call(*call).denied] == []
    assert not allows(policy, "https://c.example/", "POST")
    assert egressguard("replay", tmp_path / "p.yaml", "--state-dir", tmp_path).out == ""


def test_the_draft_loads_and_opens_no_tool_whatever_was_recorded(tmp_path, log):
    write_decision(log, "https://a.example is down", tool="search", source="library")
    write_decision(log, "", tool="fs.write", source="library")
    write_decision(log, "https://pinned.example/", tool="http.connect")
    write_decision(log, "http://pinned.example/plain")
    policy = learned(tmp_path)
    assert ([rule.tool for rule in policy.rules], allows(policy, "http://pinned.example/plain")) == (["search"], True)


def test_a_host_s_remark_names_every_rule_that_objected_and_not_only_the_first(tmp_path, log):
    write_decision(log, "https://new.example/a", "egress_not_allowed", monitor=True)
    write_decision(log, "https://new.example/b", "secret_in_egress", monitor=True)
    learned(tmp_path)
    assert '# - "new.example"  # egress_not_allowed, secret_in_egress' in (tmp_path / "p.yaml").read_text()
