"""A policy as a Python object."""

import pytest
import yaml

from egressguard.policy import Policy, PolicyError

TEXT = "name: a\ncredentials: [{placeholder_env: A, from_env: B, to: [a.example], in: [query]}]\n"


def test_equality_does_not_depend_on_the_file_s_place(tmp_path):
    (tmp_path / "a.yaml").write_text(TEXT)
    assert Policy.from_file(tmp_path / "a.yaml") == Policy.from_yaml(TEXT) != Policy.from_yaml(TEXT + "mode: monitor")
    assert Policy(name="a").model_copy(update={"mode": "monitor"}) == Policy(name="a", mode="monitor")
    assert (used := Policy(name="a")) != used.opened()
    assert used.model_copy(deep=True, update={"mode": "monitor"}) == Policy(name="a", mode="monitor")


@pytest.mark.parametrize("more", ["", "sandbox:"])
def test_a_dump_loads_as_the_same_policy(more):
    policy = Policy.from_yaml(TEXT + more)
    copies = [
        Policy(**policy.model_dump()),
        Policy(**{name: getattr(policy, name) for name in Policy.model_fields}),
        Policy.model_validate_json(policy.model_dump_json()),
        Policy.from_yaml(yaml.safe_dump(policy.model_dump(mode="json"))),
    ]
    assert {(copy.hash, copy.sandbox is None) for copy in copies} == {(policy.hash, not more)}


def test_no_key_is_reserved():
    with pytest.raises(PolicyError, match="<policy>:2: unknown key '__source__'"):
        Policy.from_yaml("name: a\n__source__: 1")
