"""Issuers, budgets, prices and a role's folders in a policy file."""

import pytest

from egressguard.policy import Policy, PolicyError

ISSUER = "url: https://ci.example, audience: egressguard, claims: {owner: acme}"
PRICE = "models: {prices: {m: {input: 0, output: 0}}}"


def issuers(text):
    return f"identity: {{issuers: [{{{text}}}]}}"


def extended(folder, base, own):
    (folder / "base.yaml").write_text(f"name: base\n{base}")
    return Policy.from_yaml(f"name: own\nextends: [base.yaml]\n{own}", folder / "own.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (issuers(ISSUER.replace("https", "http")), "not an https URL"),
        (issuers(ISSUER.replace("owner: acme", "")), "only your own workloads"),
        (issuers(ISSUER.replace("acme", "'*'")), "only your own workloads"),
        (issuers(ISSUER + ", user: {actor}"), "in quotes"),
        (issuers(ISSUER + ", session: '{run'"), "brace"),
        (issuers(ISSUER + ", agent: ci"), "no role 'ci'"),
        ("limits: {max_cost: -1}", "max_cost"),
        ("limits: {per_user_daily: {max_cost: .nan}}", "max_cost"),
        ("agents: {a: {models: {home: me}}}", "not an absolute path"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(PolicyError, match=cause):
        Policy.from_yaml(f"name: p\n{text}")


@pytest.mark.parametrize(
    ("base", "own"),
    [
        ("limits: {max_cost: 5}", "limits: {max_cost: 6}"),
        ("limits: {per_user_daily: {max_cost: 5}}", "limits: {per_user_daily: {max_cost: null}}"),
        ("limits: {per_user_daily: {max_tokens: 5}}", "limits: {per_user_daily: {max_tokens: 6}}"),
        ("limits: {per_user_daily: {max_cost: 5}}", PRICE),
        ("limits: {per_user_daily: {max_tokens: 5}}", issuers(ISSUER)),
        ("agents: {ci: {}}", issuers(ISSUER)),
        (issuers(ISSUER), issuers(ISSUER.replace("acme", "other"))),
        ("models: {root: /work}", "agents: {a: {models: {root: /}}}"),
        ("agents: {a: {models: {home: /a}}}", "agents: {a: {models: {home: /b}}}"),
    ],
)
def test_a_later_file_cannot_loosen_them(tmp_path, base, own):
    with pytest.raises(PolicyError, match="would loosen the base"):
        extended(tmp_path, base, own)


def test_a_later_file_can_tighten_and_add(tmp_path):
    base, own = "limits: {per_user_daily: {max_tokens: 5}}", f"limits: {{per_user_daily: {{max_cost: 1}}}}\n{PRICE}"
    policy = extended(tmp_path, f"{base}\n{issuers(ISSUER + ', jwks_file: keys.json')}", own)
    assert dict(policy.limits.per_user_daily) == {"max_tokens": 5, "max_cost": 1}
    assert policy.identity.issuers[0].jwks_file == str(tmp_path / "keys.json")
