from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from pathlib import PurePosixPath
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from egressguard.contentguard import ContentGuard, Detector, RedactionError
from egressguard.contentguard.values import MAX_CHARS, MAX_DEPTH, MAX_ITEMS

EMAIL, MARKER = "ann@example.org", "[REDACTED:email]"
Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True, slots=True)
class Note:
    text: str


class Message(BaseModel):
    text: str


class Unprintable:
    def __str__(self):
        raise RuntimeError


def new_guard():
    return ContentGuard(Detector(default_rules=["pii", "secrets", "prompt_injection"], patterns={"own": "q{30}"}))


def nested(value, depth, width=1):
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: f"\ud800 é {text}",
        lambda text: b"\xff " + text.encode(),
        lambda text: bytearray(text.encode()),
        lambda text: {"a": [1, None, 2.5, True, ({"b": text},)]},
        lambda text: {text: 1},
        lambda text: OrderedDict(a=text),
        lambda text: {frozenset([text])},
        lambda text: deque([text]),
        lambda text: Pair(1, text),
        Note,
        lambda text: Message(text=text),
        lambda text: SimpleNamespace(inner=Note(text)),
        lambda text: nested(text, MAX_DEPTH),
    ],
)
def test_any_shape_is_read_and_redacted_in_a_copy(wrap):
    guard, value = new_guard(), wrap(EMAIL)
    assert guard.inspect("memory", value, "write").action == "warn"
    redacted = guard.apply_redactions(value)
    assert (redacted, type(redacted), value) == (wrap(MARKER), type(value), wrap(EMAIL))


def test_other_values_are_read_as_they_print():
    values = [4111111111111111, PurePosixPath(EMAIL), ValueError(EMAIL), 7]
    assert new_guard().apply_redactions(values) == ["[REDACTED:credit_card]", MARKER, MARKER, 7]


def test_redacted_keys_stay_apart():
    assert new_guard().apply_redactions({EMAIL: 1, "bo@example.org": 2}) == {MARKER: 1, f"{MARKER}#2": 2}


def test_a_redacted_copy_has_no_way_back_to_the_original():
    guard, value = new_guard(), [EMAIL]
    value.append(value)
    assert guard.inspect("memory", value, "write").action == "warn"
    assert guard.apply_redactions(value) == [MARKER, "[REDACTED:cycle]"]


def test_shared_parts_are_read_once():
    assert new_guard().inspect("memory", nested(EMAIL, 50, width=10), "write").action == "warn"


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: nested("x", 100_000), "request_too_large"),
        (lambda: "x" * (MAX_CHARS + 1), "request_too_large"),
        (lambda: [None] * (MAX_ITEMS + 1), "request_too_large"),
        (lambda: range(10**12), "request_too_large"),
        (lambda: iter([EMAIL]), "request_unreadable"),
        (Unprintable, "request_unreadable"),
    ],
)
def test_what_cannot_be_read_is_refused_even_under_fail_open(make, rule):
    decision = new_guard().inspect("memory", make(), "write")
    assert (decision.action, decision.rule_id) == ("block", rule)
    with pytest.raises(RedactionError):
        new_guard().apply_redactions(make())


@settings(derandomize=True, deadline=None)
@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text() | st.binary(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    ),
    st.text(),
)
def test_surroundings_neither_break_a_detector_nor_hide_a_match(value, text):
    guard, value = new_guard(), [value, f"{text} {EMAIL} {text}"]
    assert "email" in guard.run_detectors("memory", value, "write")[0].kinds
    assert EMAIL not in repr(guard.apply_redactions(value))
    assert guard.events == []
