import json
from unittest import mock

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.analysis.lint import lint
from egressguard.analysis.overlap import earlier_overlapping
from egressguard.policy import Policy
from egressguard.policy.presets import TEMPLATES
from tests.support.commands import egressguard


def rules(*lines):
    return [dict(zip(("action", "tool", "resource"), line.split(" ", 2), strict=True)) for line in lines]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"rules": rules("allow fs.* ./**", "deny fs.write ./secrets/**")}, ["shadowed rule 2"]),
        ({"rules": rules("allow shell kubectl apply *", "deny shell *--namespace=prod*")}, ["shadowed rule 2"]),
        ({"rules": rules("allow fs.read ./src/**", "deny fs.read **/*.pem")}, ["shadowed rule 2"]),
        ({"rules": rules("deny shell git *", "allow shell git log *")}, ["shadowed rule 2"]),
        ({"rules": rules("allow http https://a.example", "deny http.post https://a.example/x")}, ["shadowed rule 2"]),
        ({"rules": rules("allow shell git log *", "deny shell git *")}, []),
        ({"rules": rules("deny fs.* ../**", "deny fs.* /**")}, []),
        ({"rules": rules("allow shell ls *"), "blocked_tools": ["shell"]}, ["dead rule 1"]),
        ({"rules": rules("allow http https://a.example"), "presets": ["github"]}, ["dead rule 1"]),
        (
            {"rules": rules("deny shell *"), "agents": {"a": {"rules": rules("allow shell ls")}}},
            ["dead role a, rule 1"],
        ),
        ({"presets": ["github"], "private_hosts": ["a.example"]}, ["dead private_hosts"]),
        ({"rules": rules("allow http.get https://*.co.uk")}, ["public_suffix rule 1"]),
        ({"rules": rules("allow http.get https://*.example.co.uk")}, []),
        ({"allowed_domains": ["*.github.io"]}, ["public_suffix allowed_domains", "any_method allowed_domains"]),
        ({"rules": rules("deny browser https://a.example")}, ["unseen rule 1"]),
        ({"rules": rules("deny http.delete *"), "passthrough": ["a.example"]}, ["unseen rule 1"]),
        ({"blocked_tools": ["http.delete"], "passthrough": ["a.example"]}, ["unseen blocked_tools"]),
        ({"rules": rules("deny http /admin/**")}, ["dead rule 1"]),
        ({"rules": rules("deny fs.write ./x", "allow fs.write ./" + "{a,b}" * 40)}, []),
        ({"rules": rules("allow http.get *")}, ["gap rule 1"]),
        ({"default_action": "allow", "mode": "monitor"}, ["gap default_action", "gap mode"]),
    ],
)
def test_what_is_reported(keys, expected):
    keys = {**keys, "rules": [*keys.get("rules", []), *rules("allow fs.read /srv/readme")]}
    found = [f"{problem.kind} {problem.where}" for problem in lint(Policy(name="x", **keys))]
    assert [item for item in found if item != f"shadowed rule {len(keys['rules'])}"] == expected


@pytest.mark.parametrize("template", sorted({path.stem for path in TEMPLATES.glob("*.yaml")} - {"open"}))
def test_each_template_passes_and_init_overwrites_nothing(tmp_path, template):
    arguments = ["init", "my: #agent", "--template", template, "--output", tmp_path / "p.yaml"]
    assert [egressguard(*arguments).code for _ in range(2)] == [0, 2]
    result = egressguard("audit", tmp_path / "p.yaml")
    assert (result.code, result.out.startswith("my: #agent")) == (0, True), result.out


def test_each_format_reports_the_same(tmp_path):
    (tmp_path / "p.yaml").write_text("name: x\n")
    table, as_json, as_yaml = (
        egressguard("audit", tmp_path / "p.yaml", "--format", f) for f in ("table", "json", "yaml")
    )
    [problem] = json.loads(as_json.out)["findings"]
    assert yaml.safe_load(as_yaml.out) == json.loads(as_json.out)
    assert (table.code, problem["message"] in table.out, "no local tool" in table.out) == (1, True, True)


PATTERNS = {
    "fs.read fs.* Read f*": "* ./** ./a ./a/** ./a/b/* ./b/** ./{a,b}/x ./b/../a/** **/x ../** /** /a/** ~/a/ a/*",
    "http http.get fetch": "* a.example https://*.example https://a.example https://b.example/x https://a.example/X/ "
    "https://a.example/x/** https://a.example/x/y https://a.example/*/y https://a.example/%78 https://a.example//x",
    "shell bash shell:git* browser": "* git git* git_* git_log git_log_* git_l* *log ls_* https://a.example/x/**",
}
RULES = st.one_of(
    st.fixed_dictionaries(
        {
            "action": st.sampled_from(["allow", "deny"]),
            "tool": st.sampled_from([*tools.split(), "*"]),
            "resource": st.sampled_from([text.replace("_", " ") for text in resources.split()]),
        }
    )
    for tools, resources in PATTERNS.items()
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(RULES, min_size=6, max_size=10))
def test_rules_that_are_not_compared_hide_nothing(listed):
    policy = Policy(name="x", rules=listed)
    with mock.patch("egressguard.analysis.overlap._prefix", return_value=()):
        from_every_pair = lint(policy)
    assert lint(policy) == from_every_pair


def test_only_rules_that_start_alike_are_compared():
    lines = ["allow shell git log *", "allow shell ls *", "allow fs.read ./a/**", "deny * *.pem", "deny shell git *"]
    compiled = Policy(name="x", rules=rules(*lines)).ruleset().shared_rules
    assert [len(earlier) for earlier in earlier_overlapping(compiled, len(compiled))] == [0, 0, 0, 3, 2]
