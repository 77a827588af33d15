"""A reviewer sees all of a held call, and an answer given once fits no other call."""

import pytest

from egressguard.content.secrets.scanner import Scanner
from egressguard.tools.arguments.evidence import content_digest, evidence
from egressguard.tools.arguments.flatten import Arguments
from tests.support.tokens import fake

PASSWORD = fake("credential_assignment").partition("=")[2]


def shown(arguments):
    return evidence(Arguments(arguments), Scanner(b"key").mask)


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
        ({"cells": {(0, 0): "a", (0, 1): "z"}}, {"cells": {(0, 0): "b", (0, 1): "z"}}),
    ],
)
def test_calls_that_differ_are_told_apart(one, other):
    assert digest(one) != digest(other)
    assert shown(one) != shown(other)


def test_a_retry_may_name_its_arguments_in_another_order_or_as_text():
    assert digest({"a": 1, "b": {"c": None, "d": "x"}}) == digest('{"b": {"d": "x", "c": null}, "a": 1}')


def test_names_are_shown_as_written_and_each_value_in_its_place():
    call = {"dryRun": False, "to": ["ana", "bo"], "jobs": [{"id": 1, "force": True}, {"oldText": "a", "newText": "b"}]}
    lines = ["dryRun: false", "to: ana", "to: bo", "jobs:", "  id: 1", "  force: true", "jobs:", "@@", "-a", "+b"]
    assert shown(call).splitlines() == lines


def test_a_long_name_is_not_repeated_for_each_item():
    assert len(shown({"k" * 10_000: ["x"] * 1000})) < 30_000


def test_a_command_that_came_as_words_is_shown_as_one_line():
    assert shown({"command": ["sh", "-c", "make all"]}) == "command: sh -c 'make all'"


@pytest.mark.parametrize(
    "arguments",
    [
        {"user": "ana", "password?": PASSWORD},
        {"password": [[PASSWORD]]},
        {"password": f"a;{PASSWORD}"},
        {"oldPassword": PASSWORD, "newPassword": "x"},
        {"password": PASSWORD, "again": PASSWORD},
        {"args": ["--password", PASSWORD]},
    ],
)
def test_a_password_that_the_rules_find_is_masked(arguments):
    assert PASSWORD not in shown(arguments)
    assert "[REDACTED:credential_assignment" in shown(arguments)
