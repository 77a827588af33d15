"""A reviewer sees all of a held call, and an answer given once fits no other call."""

import pytest

from egressguard import Guard, Policy
from egressguard.tools.arguments.evidence import content_digest, evidence
from egressguard.tools.arguments.flatten import Arguments
from egressguard.tools.oversight import Oversight
from tests.support.tokens import fake

PASSWORD = fake("credential_assignment").partition("=")[2]


def shown(arguments):
    return evidence(Arguments(arguments), str)


def digest(arguments):
    return content_digest(Arguments.of_call(arguments))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"dry_run": True}, {"dry_run": False}),
        ({"id": "7", "limit": None}, {"id": "7"}),
        ({"where": {}}, {}),
        ({"ids": []}, {"ids": {}}),
        ({"jobs": [{"id": "a", "force": True}, {"id": "b"}]}, {"jobs": [{"id": "a"}, {"id": "b", "force": True}]}),
        ({"jobs": [{"id": "a"}, {"env": "prod"}]}, {"jobs": [{"id": "a", "env": "prod"}]}),
        ({"test": {"db": {"drop": "all"}}}, {"prod": {"db": {"drop": "all"}}}),
        ({"files": {"docs/run.sh": "x"}}, {"files": {"docs_run.sh": "x"}}),
        ({"grant": {"Анна": "admin"}}, {"grant": {"Борис": "admin"}}),
        ({"k" * 64 + "a": ["x"]}, {"k" * 64 + "b": ["x"]}),
        ({"pairs": [["a", "b"], ["c"]]}, {"pairs": [["a"], ["b", "c"]]}),
        ({"to": ["ana", "bo"]}, {"to": ["bo", "ana"]}),
        ({"cells": {(0, 0): "a"}}, {"cells": {(5, 5): "a"}}),
        ({"old_owner": "a", "new_owner": "b"}, {"old_group": "a", "new_group": "b"}),
    ],
)
def test_calls_that_differ_are_told_apart(one, other):
    assert digest(one) != digest(other)
    assert shown(one) != shown(other)


def test_a_retry_may_name_its_arguments_in_another_order_or_as_text():
    assert digest({"a": 1, "b": {"c": None, "d": "x"}}) == digest('{"b": {"d": "x", "c": null}, "a": 1}')


def test_names_are_shown_as_written_and_each_value_in_its_place():
    call = {"dryRun": False, "to": ["ana", "bo"], "jobs": [{"id": 1, "force": True}, {"oldText": "a", "newText": "b"}]}
    lines = ["dryRun: false", "to: ana", "to: bo", "jobs:", "  id: 1", "  force: true", "jobs:"]
    edit = ["  oldText, newText: edit 1, below", "@@ edit 1", "-a", "+b"]
    assert shown(call).splitlines() == lines + edit


def test_a_long_name_is_not_repeated_for_each_item():
    assert len(shown({"k" * 10_000: ["x"] * 1000})) < 30_000


def test_a_command_that_came_as_words_is_shown_as_one_line():
    assert shown({"command": ["sh", "-c", "make all"]}) == "command: sh -c 'make all'"
    assert digest({"args": ["a", "b"]}) != digest({"args": "a b"})


@pytest.mark.parametrize(
    "arguments",
    [
        {"user": "ana", "password?": PASSWORD},
        {"password": [[PASSWORD]]},
        {"password": f"a;{PASSWORD}"},
        {"oldPassword": PASSWORD, "newPassword": "x"},
        {"password": PASSWORD},
        {"api key": PASSWORD},
        {"password": PASSWORD, "note": f"use {PASSWORD}"},
        {"args": ["--password", PASSWORD, None]},
        {"args": ["--password", PASSWORD]},
    ],
)
def test_a_password_that_the_rules_find_is_masked_in_the_log_and_for_a_reviewer(arguments, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(Oversight, "review", lambda self, decision, call, shown: asked.append(shown) or decision)
    policy = Policy(name="p", default_action="review", rule_actions={"secret_in_egress": "review"})
    Guard(policy, audit_log=tmp_path / "log").scan_tool_call("mcp__vault__store", arguments)
    assert "[REDACTED:credential_assignment" in asked[0].evidence
    assert PASSWORD not in str(asked) + (tmp_path / "log").read_text()
