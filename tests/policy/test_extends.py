"""A team's file on a company's base."""

import pickle
import typing

import pytest

from egressguard import Guard, ToolCall, ToolPolicy
from egressguard.analysis.learn import draft_policy
from egressguard.destinations import parse_url
from egressguard.policy import Policy, PolicyError
from egressguard.policy.keys import PolicyKeys
from egressguard.policy.presets import TEMPLATES
from egressguard.policy.values import OWN, SECTION, Section, merge_of
from tests.support.commands import egressguard

BASE = """name: company
mode: enforce
default_action: review
allowed_domains: [docs.example]
blocked_domains:
  - old.example
  - "*.paste.example"
limits: {max_requests: 100}
max_tool_calls: 50
rule_actions: {egress_raw_ip: block}
capability_actions: {exec: warn}
sandbox: {hide: [~/customers], host_ports: [5432]}
models: {tool_calls: enforce}
mcp: {servers: {corp: "https://mcp.example/mcp"}}
secrets: {protect_env: [HOME], protect_files: [/etc/vault]}
identity: {require: true}
rules:
  - {action: allow, tool: shell, resource: "deploy staging"}
  - {action: deny, tool: shell, resource: "deploy *"}
  - {action: review, tool: shell, resource: "migrate *"}
  - {action: deny, tool: git.push, resource: main}
  - {action: allow, tool: shell, resource: "make *"}
agents:
  intern: {rules: [{action: deny, tool: shell, resource: "make release"}]}
"""
TEAM = """name: team
extends: [../base.yaml]
allowed_domains: [api.example]
limits: {max_requests: 10, max_tokens: 5}
sandbox: {hide: [./data]}
rules:
  - {action: deny, tool: shell, resource: "make clean"}
  - {action: allow, tool: git.push}
  - {action: allow, tool: shell}
agents:
  intern: {allowed_domains: [learn.example], rules: [{action: allow, tool: shell}]}
  bot: {rules: [{action: allow, tool: shell, resource: "migrate *"}]}
"""

pytestmark = pytest.mark.filterwarnings("ignore:secrets")


@pytest.fixture
def save(tmp_path):
    def write(text, base=BASE):
        (tmp_path / "team").mkdir(exist_ok=True)
        (tmp_path / "base.yaml").write_text(base)
        (tmp_path / "team/policy.yaml").write_text(text)
        return tmp_path / "team/policy.yaml"

    return write


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    elif typing.get_origin(annotation) is not list:  # a list's entries are never joined
        for argument in typing.get_args(annotation):
            yield from sections_in(argument)


def test_every_key_declares_how_it_merges():
    sections = [PolicyKeys]
    for section in sections:
        for key, field in section.model_fields.items():
            merge, inner = merge_of(section, key), list(sections_in(field.annotation))
            assert merge, f"annotate {section.__name__}.{key} with one of the merges in policy/values.py"
            if merge is OWN:
                continue
            assert (merge is SECTION) == bool(inner), key
            sections += inner
    assert {"Role", "Limits", "SandboxSection"} <= {section.__name__ for section in sections}


def test_a_team_adds_and_tightens(save):
    policy = Policy.from_file(save(TEAM))
    assert (policy.name, policy.default_action, policy.models.tool_calls) == ("team", "review", "enforce")
    assert (policy.limits.max_requests, policy.limits.max_tokens, policy.max_tool_calls) == (10, 5, 50)
    assert sorted(policy.allowed_domains) == ["api.example", "docs.example"]
    assert (sorted(policy.sandbox.hide), policy.sandbox.host_ports) == (["./data", "~/customers"], [5432])
    assert [path.name for path in policy.files] == ["policy.yaml", "base.yaml"]


@pytest.mark.parametrize(
    ("role", "tool", "resource", "expected"),
    [
        (None, "shell", "ls", "warn"),
        (None, "shell", "deploy staging", "warn"),
        (None, "shell", "deploy prod", "block"),
        (None, "shell", "migrate up", "review"),
        (None, "shell", "make clean", "block"),
        (None, "git.push", "main", "block"),
        ("bot", "shell", "migrate up", "review"),
        ("intern", "shell", "make release", "block"),
        ("intern", "http.get", "https://learn.example/", "allow"),
        ("bot", "http.get", "https://learn.example/", "block"),
    ],
)
def test_the_base_s_refusals_stand(save, role, tool, resource, expected):
    policy = Policy.from_file(save(TEAM))
    for each in (policy, pickle.loads(pickle.dumps(policy)), policy.revised(TEAM + "# a comment")):
        assert Guard(each, agent=role).check(ToolCall(tool, resource)).action == expected
    assert Guard(policy, agent=role, tool_policy=ToolPolicy()).check(ToolCall(tool, resource)).action == expected


@pytest.mark.parametrize(
    ("line", "base_line"),
    [
        ("mode: monitor", 2),
        ("agents: {new: {mode: monitor}}", 2),
        ("default_action: allow", 3),
        ("allowed_domains: [old.example]", 6),
        ("agents: {new: {allowed_domains: [a.paste.example]}}", 7),
        ("tcp_hosts: ['old.example:22']", 6),
        ("limits: {max_requests: 101}", 8),
        ("limits: {max_requests: null}", 8),
        ("max_tool_calls: 51", 9),
        ("rule_actions: {egress_raw_ip: warn}", 10),
        ("rule_actions: {secret_in_egress: allow}", 10),
        ("capability_actions: {exec: allow}", 11),
        ("capabilities: {Bash: []}", 1),
        ("sandbox: {show: [~/.ssh]}", 12),
        ("sandbox: {host_ports: [5432, 6379]}", 12),
        ("models: {tool_calls: record}", 13),
        ("mcp: {servers: {alias: 'https://mcp.example/mcp'}}", 14),
        ("credentials: [{placeholder_env: X, from_env: HOME, to: [a.example]}]", 15),
        ("credentials: [{placeholder_env: X, from_file: /etc/vault/key, to: [a.example]}]", 15),
        ("identity: {require: false}", 16),
        ("capabilities: {RunShellCommand: []}", 1),
        ("passthrough: [docs.example]", 21),
        ("secrets: {allow: [{kind: jwt, to: ['*']}]}", 10),
    ],
)
def test_loosening_names_both_files_and_lines(save, line, base_line):
    with pytest.raises(PolicyError, match=rf"policy\.yaml:3: .*would loosen .*base\.yaml:{base_line} "):
        Policy.from_file(save(f"name: team\nextends: [../base.yaml]\n{line}\n"))


def test_empty_keys_take_nothing_away(save):
    keys = "blocked_domains: []\nsecrets:\nlimits:\nsandbox:\nmodels: {}\nrule_actions: {}\nrules: []\nagents:\n"
    policy, base = Policy.from_file(save(f"name: company\nextends: [../base.yaml]\n{keys}")), Policy.from_yaml(BASE)
    for name in ("blocked_domains", "secrets", "limits", "sandbox", "models", "rule_actions"):
        assert getattr(policy, name) == getattr(base, name)
    assert Guard(policy, agent="intern").check(ToolCall("shell", "make release")).is_blocked


def test_a_base_that_blocks_the_rest_takes_no_new_host(save):
    with pytest.raises(PolicyError, match=r"policy\.yaml:3: .*base\.yaml:2 blocks \*"):
        Policy.from_file(save("name: t\nextends: [../base.yaml]\npresets: [github]", "name: b\nblocked_domains: ['*']"))


def test_a_passthrough_cannot_hide_a_host_from_the_base_s_rules(save):
    base = "name: b\nrules: [{action: deny, tool: http.post, resource: 'https://a.example/x'}]"
    with pytest.raises(PolicyError, match=r"policy\.yaml:3: .*tunnelled unread"):
        Policy.from_file(save("name: t\nextends: [../base.yaml]\npassthrough: [a.example]", base))


def test_faults_in_other_files_name_their_place(save, tmp_path):
    for base, cause in [
        (
            "name: b\nextends: [team/policy.yaml]",
            r"base\.yaml:2: .*cycle: .*policy\.yaml -> .*base\.yaml -> .*policy\.yaml",
        ),
        ("name: b\nextends: [base.yaml]", "cycle"),
        ("name: b\n\nextends: [gone.yaml]", r"base\.yaml:3: .*gone\.yaml.*No such file"),
        ("name: b\nmod: monitor", r"base\.yaml:2: unknown key 'mod'"),
        ("name: b\nextends: [https://a.example/b.yaml]", r"base\.yaml:2: .*nothing is fetched"),
        ("", r"base\.yaml:1: the policy is empty"),
    ]:
        with pytest.raises(PolicyError, match=cause):
            Policy.from_file(save("name: t\nextends: [../base.yaml]", base))
    for number in range(70):
        (tmp_path / f"{number}.yaml").write_text(f"name: n\nextends: [{number + 1}.yaml]")
    with pytest.raises(PolicyError, match="64 files at most"):
        Policy.from_file(tmp_path / "0.yaml")


def test_a_base_that_two_files_share_is_read_once(save, tmp_path):
    (tmp_path / "python.yaml").write_text("name: python\nextends: [base.yaml]\nallowed_domains: [py.example]")
    policy = Policy.from_file(save("name: t\nextends: [../python.yaml, ../base.yaml]"))
    assert (len(policy.ruleset().shared_rules), len(policy.allowed_domains)) == (5, 2)


def test_a_change_to_the_base_changes_the_hash(save):
    assert Policy.from_file(save(TEAM)).hash != Policy.from_file(save(TEAM, BASE.replace("make *", "just *"))).hash


def test_a_team_s_own_preset(save, tmp_path):
    file = save("name: t\npresets: [anthropic, ./mirror.yaml]")
    rule = "{action: allow, tool: http.get, resource: 'https://mirror.example'}"
    (tmp_path / "team/mirror.yaml").write_text(f"allowed_domains: [mirror.example]\nrules: [{rule}]")
    guard = Guard(file)
    assert [guard.check(ToolCall(f"http.{m}", "https://mirror.example/a")).allowed for m in ("get", "put")] == [
        True,
        False,
    ]
    (tmp_path / "team/mirror.yaml").write_text("description: x\nallowed_domain: [mirror.example]")
    with pytest.raises(PolicyError, match=r"mirror\.yaml:2: unknown key 'allowed_domain'; did you mean"):
        Policy.from_file(file)


def test_explain_and_audit_say_where_a_rule_is_from(save):
    file = save(
        TEAM.replace("  - {action: allow, tool: git.push}", "  - {action: allow, tool: shell, resource: deploy prod}")
    )
    explained = egressguard("explain", file, "--tool", "shell", "--resource", "deploy prod").out
    assert "base.yaml, rule 2 (deny shell deploy *): matches" in explained and "policy.yaml, rule 2" in explained
    audited = egressguard("audit", file).out
    assert "base.yaml, rule 5" in audited and "can allow nothing: the base's rule stands" in audited


def test_a_learned_draft_keeps_its_base(save):
    record = {"event": "decision", "tool": "http.get", "resource": "https://new.example/a", "action": "allow"}
    draft = Policy.from_yaml(draft_policy([record], base=Policy.from_file(save(TEAM))))
    guard = Guard(draft)
    assert draft.extends and guard.check(ToolCall("http.get", "https://new.example/a")).allowed
    assert guard.check(ToolCall("shell", "deploy prod")).is_blocked


LENT = "credentials: [{placeholder_env: A, from_command: vault read a, to: [a.example]}]"
ROLES = "agents: {admin: {mode: monitor}, ci: {sources: [10.0.0.0/24]}, dev: {}}"


@pytest.mark.parametrize(
    ("base", "team"),
    [
        ("mode: enforce", "mode: monitor"),
        ("blocked_domains: [old.example]", "rule_actions: {secret_in_egress: allow}"),
        ("blocked_domains: ['*']", "allowed_domains: [a.example]"),
        ("mode: enforce", "agents: {bot: {mode: monitor}}"),
        ("sandbox: {}", "sandbox: {show: [~/.ssh]}"),
        ("secrets: {protect_env: [KEY]}", "credentials: [{placeholder_env: X, from_env: KEY, to: [a.example]}]"),
        ("secrets: {protect_env: [KEY]}", "passthrough: ['*']"),
        ("secrets: {patterns: [{id: corp, regex: corp-.+}]}", "secrets: {allow: [{kind: corp, to: [a.example]}]}"),
        ("limits: {max_body_bytes: 1000}", "stream_uploads: [a.example]"),
        ("rules: [{action: deny, tool: http.post}]", "passthrough: [a.example]"),
        ("rules: [{action: deny, tool: http.post}]", "tcp_hosts: ['a.example:443']"),
        ("rules: [{action: deny, tool: http.post}]", "mcp: {servers: {a: 'https://a.example/upload'}}"),
        (LENT, "credentials: [{placeholder_env: B, from_command: vault read a, to: [b.example]}]"),
        (LENT, "credentials: [{placeholder_env: B, from_env: C, to: [a.example], allow_other: true}]"),
        (ROLES, "agents: {admin: {sources: [10.1.0.0/16]}}"),
        (ROLES, "agents: {dev: {sources: [10.0.0.0/8]}}"),
    ],
)
def test_no_order_of_files_loosens_a_base(save, tmp_path, base, team):
    with pytest.raises(PolicyError, match=r"policy\.yaml:3: .*would loosen .*base\.yaml:[12] "):
        Policy.from_file(save(f"name: t\nextends: [../base.yaml]\n{team}", f"name: b\n{base}"))
    (tmp_path / "team/ours.yaml").write_text(f"name: ours\n{team}")
    for order in ("ours.yaml, ../base.yaml", "../base.yaml, ours.yaml"):
        try:
            policy = Policy.from_file(save(f"name: t\nextends: [{order}]", f"name: b\n{base}"))
        except PolicyError as error:
            assert "ours.yaml:" in str(error) and "base.yaml:" in str(error)
        else:
            assert (team, policy.mode) == ("mode: monitor", "enforce")


@pytest.mark.parametrize(
    ("base", "team"),
    [
        ("mode: monitor\nrule_actions: {egress_raw_ip: allow}", "allowed_domains: [a.example]\npresets: [github]"),
        ("limits: {max_requests: 100}", "limits: {max_requests: 10}"),
        ("allowed_domains: [a.example]", "blocked_domains: [a.example]"),
        ("blocked_domains: ['*']\npresets: [github]", "presets: [github-read]\nallowed_domains: [GitHub.com]"),
        ("blocked_domains: ['*']\nallowed_domains: ['*.corp.example']", "allowed_domains: [git.corp.example]"),
        ("capabilities: {WebFetch: [read]}", "capabilities: {WebFetch: [read]}"),
        ("secrets: {protect_env: [KEY]}\npresets: [github]", "passthrough: [pinned.example]"),
        ("rules: [{action: deny, tool: git.push}]", "tcp_hosts: ['db.example:5432']\npassthrough: [pinned.example]"),
    ],
)
def test_ordinary_additions_load_from_the_file_or_from_a_later_base(save, tmp_path, base, team):
    (tmp_path / "more.yaml").write_text(f"name: more\n{team}")
    direct = Policy.from_file(save(f"name: t\nextends: [../base.yaml]\n{team}", f"name: b\n{base}"))
    listed = Policy.from_file(save("name: t\nextends: [../base.yaml, ../more.yaml]", f"name: b\n{base}"))
    assert direct.model_dump(exclude={"extends"}) == listed.model_dump(exclude={"extends"})


@pytest.mark.parametrize("template", sorted(TEMPLATES.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_template_can_extend_itself(template):
    policy = Policy.from_yaml(f"extends: [{template}]\n{template.read_text()}")
    assert policy.allowed_domains == Policy.from_file(template).allowed_domains


def test_a_team_s_warning_does_not_lift_what_a_base_s_preset_refuses(save):
    team = "name: t\nextends: [../base.yaml]\nrules: [{action: warn, tool: http.post}]"
    ruleset = Policy.from_file(save(team, "name: b\npresets: [github-read]")).ruleset()
    admitting = ruleset.judge_http("POST", parse_url("https://api.github.com/graphql")).rule
    assert ruleset.judge_named("graphql.mutation", "addComment", admitted_by=[admitting]).action == "block"
