from tests.support.origin import eventually


def test_a_change_to_a_base_or_a_preset_reloads(start_proxy, origin, tmp_path):
    base, preset = tmp_path / "base.yaml", tmp_path / "ours.yaml"
    base.write_text("name: base\npresets: [./ours.yaml]")
    preset.write_text("description: Ours")
    proxy = start_proxy({"extends": ["../base.yaml"]})

    def rule():
        return proxy.rule_against(origin.url())

    assert rule() is None
    preset.write_text("rules: [{action: deny, tool: http}]")
    eventually(lambda: rule() == "policy_rule")
    base.write_text("name: base\nblocked_domains: [origin.test]")
    [rejected] = eventually(lambda: proxy.records("policy_rejected"))
    assert "base.yaml:2 blocks origin.test" in rejected["error"] and rule() == "policy_rule"
    base.write_text("name: base")
    eventually(lambda: rule() is None)
