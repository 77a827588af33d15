import pytest

from egressguard.destinations import parse_url
from egressguard.policy import Policy, PolicyError
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets

RANDOM = "q8Zr" * 3 + "x71Lw0" * 2


def rule_for(body, **keys):
    policy = Policy(name="test", default_action="allow", **keys)
    request = Request("POST", parse_url("https://example.com/"))
    check = RequestCheck(request, policy.ruleset(), Secrets.load(policy, b"key", strict=True)).head()
    check.body(body.encode())
    decision = check.decision()
    return None if decision.allowed else decision.rule_id


@pytest.mark.parametrize("saved", [b"%s", b"%s\n", b"%s\r\n", b"\xef\xbb\xbf%s\r\n"])
def test_a_file_s_value_is_protected_however_it_was_saved(tmp_path, saved):
    (tmp_path / "value").write_bytes(saved % b"open sesame")
    assert rule_for("say open sesame!", secrets={"protect_files": [str(tmp_path / "value")]}) == "protected_value"


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("it is hunter2hunter2", "protected_value"),
        (f"id {RANDOM}", "protected_value"),
        ("deploy to production at https://example.com/app", None),
    ],
)
def test_a_settings_file_s_secrets_are_protected_one_by_one_and_its_plain_settings_are_not(tmp_path, body, rule):
    lines = [
        "NODE_ENV=production",
        'export DB_PASSWORD="hunter2hunter2"',
        f"SALT={RANDOM}",
        "URL=https://example.com/app",
    ]
    (tmp_path / "env").write_text("\r\n".join(lines))
    assert rule_for(body, secrets={"protect_files": [str(tmp_path / "env")]}) == rule


@pytest.mark.parametrize(
    ("value", "cause"), [(None, "not set"), ("short", "shorter than 8"), ("two\nlines here", "line break")]
)
def test_an_unusable_credential_is_an_error_for_the_proxy_and_a_warning_elsewhere(monkeypatch, value, cause):
    if value:
        monkeypatch.setenv("LENT_VALUE", value)
    policy = Policy(
        name="test", credentials=[{"placeholder_env": "A", "from_env": "LENT_VALUE", "to": ["example.com"]}]
    )
    with pytest.raises(PolicyError, match=cause):
        Secrets.load(policy, b"key", strict=True)
    assert cause in Secrets.load(policy, b"key", strict=False).warnings[0]
