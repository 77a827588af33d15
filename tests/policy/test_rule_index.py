from hypothesis import given
from hypothesis import strategies as st

from egressguard import Policy
from egressguard.destinations import parse_url
from egressguard.policy.compiled import CompiledRule

HOSTS = ["a.example", "b.a.example", "api-1.a.example", "example", "10.0.0.1"]
PATTERNS = [*HOSTS, "*.a.example", "api-*.a.example", "*.example", "b.*.example", "a.*", "*"]
RESOURCES = [f"{scheme}{host}{path}" for scheme in ("https://", "") for host in PATTERNS for path in ("", "/x/**")]
RULE = st.fixed_dictionaries({"action": st.sampled_from(["allow", "deny"]), "resource": st.sampled_from(RESOURCES)})


@given(st.lists(RULE, max_size=8), st.sampled_from(HOSTS))
def test_the_index_decides_as_trying_every_rule_does(rules, host):
    ruleset, url = Policy(name="p", rules=rules).ruleset(), parse_url(f"https://{host}/x/1")
    assert ruleset.judge_http("GET", url) == ruleset.judge_http("GET", url, trace=[])


def test_a_check_tries_only_the_rules_for_its_host(monkeypatch):
    rules = [{"action": "allow", "tool": "http.get", "resource": f"https://h{n}.example/**"} for n in range(5000)]
    ruleset, tried, matches = Policy(name="p", rules=rules).ruleset(), [], CompiledRule.matches
    monkeypatch.setattr(CompiledRule, "matches", lambda *arguments: tried.append(1) or matches(*arguments))
    assert (ruleset.judge_http("GET", parse_url("https://h4999.example/x")).action, len(tried)) == ("allow", 1)
