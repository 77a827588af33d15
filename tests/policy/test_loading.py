import asyncio
import copy
import pickle

import pytest

from egressguard.core.decision import Action
from egressguard.policy import Policy, PolicyError, Rule
from egressguard.policy.presets import preset_names

CLEAN = """\
name: café
allowed_domains:
  - api.github.com
rules:
  - {action: deny, tool: shell, resource: "rm *"}
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("deny", "Deny").encode(),
        f"---\n# a comment\n{CLEAN}secrets:\nagents:\nblocked_domains:\n".encode(),
        CLEAN.rstrip().encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, saved):
    (tmp_path / "p.yaml").write_bytes(saved)
    policy = asyncio.run(Policy.from_file_async(tmp_path / "p.yaml"))
    assert (policy.hash, policy.name) == (Policy.from_yaml(CLEAN).hash, "café")
    assert Policy.from_yaml(policy.source).hash == policy.hash


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "is empty"),
        ("- a\n", 1, "not a set of keys"),
        ("nme: x\n", 1, "did you mean name?"),
        ("description: x\n", 1, "name: this key is required"),
        ("name: x\nself: 1\n", 2, "unknown key 'self'"),
        ("name: x\nmode: enforce\nmode: monitor\n", 3, "duplicate key 'mode', first on line 2"),
        ("name: x\nrules:\n- action: deny\n  resorce: y\n", 4, "did you mean resource?"),
        ("name: x\nrules:\n- action: redact\n", 3, "'redact' is not valid here"),
        ("name: x\nrules:\n- [deny, x]\n", 3, "expected keys with values"),
        ("name: x\nagents:\n  a:\n    rules:\n    - {action: dny}\n", 5, "did you mean deny?"),
        ("name: x\nagents: {a: {sources: [a.example]}}\n", 2, "expected an address or a CIDR"),
        ("name: x\nallowed_domains:\n- a.example\n- a.example/v1\n", 4, "use `rules`"),
        ("name: x\nallowed_domains: a.example\n", 2, "expected a list"),
        ("name: x\nallowed_domains:\n- *.a.example\n", 3, "put quotes"),
        ("name: x\nrules:\n\t- a\n", 3, "not tabs"),
        ("```yaml\nname: x\n```\n", 1, "Markdown fence"),
        ("name:\xa0x\nmode: enforce\n", 2, "no-break spaces"),
        ("name: x\nblocked_tools: [\u201cshell\u201d]\n", 2, "curly quote"),
        ("name: x\nblocked_tools: [she\u200bll]\n", 2, "U+200B"),
        ("name: x\nrules: [{action: deny, resource: 'regex:(?=a)'}]\n", 2, "not a valid regex"),
        ("name: x\nmax_tool_calls: true\n", 2, "expected a number"),
        ("name: x\nlimits: {max_requests: -1}\n", 2, "greater than or equal to 0"),
        ("name: x\npresets: [antropic]\n", 2, "did you mean anthropic?"),
        ("name: x\nrule_actions:\n  egress_own_port: allow\n", 3, "is fixed"),
        ("name: x\nrule_actions: {egress_raw_ip: redact}\n", 2, "only secret_in_egress"),
        ("name: x\nsecrets: {patterns: [{id: a, regex: 'a*'}]}\n", 2, "matches empty text"),
        ("name: x\nsecrets: {allow: [{to: [a.example]}]}\n", 2, "kind or its fingerprint"),
        ("name: x\nsecrets: {allow: [{kind: jwt, to: [a.example], agents: [b]}]}\n", 2, "no role 'b'"),
        ("description: d\nname:\n", 2, "name: it has no value"),
        ("name: x\ncredentials: [{placeholder_env: A, to: [a.example]}]\n", 2, "from_env or from_file"),
        ("name: x\ncredentials: [{placeholder_env: A, from_env: B, to: ['*']}]\n", 2, "can't go to"),
        ("name: x\npresets: [anthropic]\npassthrough: ['*.anthropic.com']\n", 3, "redaction"),
        ("name: x\npassthrough: [a.example]\nrules: [{action: deny, resource: 'https://a.example/x'}]\n", 2, "by path"),
        ("name: x\npassthrough: [a.example]\nblocked_tools: ['http:https://a.example/x']\n", 2, "by path"),
        ("name: x\nblocked_tools: ['regex:(']\n", 2, "not a valid regex"),
        ("name: x\nblocked_domains: [192.168/16]\n", 2, "four numbers"),
        ("name: x\nblocked_domains: [010.0.0.0/8]\n", 2, "leading zeros"),
        ("name: x\nblocked_domains: ['a.example:0000199999']\n", 2, "1 to 65535"),
        ("name: x\n---\nname: y\n", 2, "single document"),
        ("name: !!python/object/apply:os.getcwd []\n", 1, "not valid YAML"),
        ("name: " + "[" * 100_000, 1, "nest"),
        ("name: " + "[" * 40 + "]" * 40, 1, "nested more than 32 deep"),
        ("name: x\nrules: &a [*a, *a]\n", 2, "more than 500000 values"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_an_error_is_one_line_with_its_place(tmp_path, text, line, cause):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(PolicyError) as raised:
        Policy.from_file(tmp_path / "p.yaml")
    [message] = str(raised.value).splitlines()
    assert message.startswith(f"{tmp_path / 'p.yaml'}:{line}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (CLEAN.encode("latin-1"), "UTF-8"), (bytes(5 << 20), "larger than")],
    ids=range(3),
)
def test_a_file_that_can_not_be_read(tmp_path, content, cause):
    if content:
        (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(PolicyError, match=cause):
        Policy.from_file(tmp_path / "p.yaml")


def test_a_policy_made_in_code_is_checked_and_can_not_drift():
    policy = Policy(name="x", rules=[Rule(Action.ALLOW, "./**", "fs.read")], blocked_tools=["shell"])
    assert copy.deepcopy(policy).blocked_tools == ["shell"]
    with pytest.raises(TypeError, match="make a new one"):
        policy.blocked_tools.append("fs.write")
    with pytest.raises(PolicyError, match="did you mean rules"):
        Policy(name="x", rule=[])
    with pytest.raises(PolicyError, match="no role"):
        policy.ruleset("ghost")


def test_every_preset_loads_with_the_others():
    assert Policy(name="x", presets=preset_names()).ruleset().redacts_for("api.openai.com", 443)


@pytest.mark.parametrize("written", ["1.10", "012345670123", "1:30", "0x1f", "1_000", "12"])
def test_text_that_looks_like_a_number_stays_as_written(written):
    policy = Policy.from_yaml(f"name: x\nmax_tool_calls: 1_000\nrules:\n- action: deny\n  resource: {written}\n")
    assert (policy.rules[0].resource, policy.max_tool_calls) == (written, 1000)


@pytest.mark.parametrize("value", ["!!bool x", "!!timestamp x", "!!int ''", "\ud800"], ids=ascii)
def test_a_value_that_yaml_can_not_build(value):
    with pytest.raises(PolicyError):
        Policy.from_yaml(f"name: {value}")


def test_a_policy_that_was_used_can_be_pickled():
    policy = Policy.from_yaml(CLEAN)
    policy.ruleset()
    assert pickle.loads(pickle.dumps(policy)).ruleset().judge_call("shell", "rm x").rule == policy.rules[0]
