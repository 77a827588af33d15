"""Detectors: the built-in rule sets, a user's patterns, and the class to extend."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

import re2

from egressguard.content.errors import ContentError, TooLarge
from egressguard.content.secrets.scanner import Scanner
from egressguard.content.text import injection, pii
from egressguard.contentguard.errors import Uninspectable
from egressguard.contentguard.models import Model
from egressguard.contentguard.records import DetectionResult, Match
from egressguard.contentguard.values import rewrite, texts
from egressguard.core.decision import Severity
from egressguard.core.stopwatch import Stopwatch

MAX_MATCHES = 100_000
MAX_PATTERN_SECONDS = 2
_MAX_NAMED_CHARS = 1024

Found = dict[tuple[str, str], list[Match]]  # by text and the name that it is stored under
_Rule = Callable[[str, str], Iterable[Match]]  # it takes the same two


@cache
def _scanner() -> Scanner:
    return Scanner(os.urandom(32))  # fingerprints are not reported here, so the key needn't last


def _secrets(text: str, name: str) -> Iterator[Match]:
    spans = {(start, end): hit for start, end, hit in _scanner().spans(text)}
    if name and len(text) <= _MAX_NAMED_CHARS:
        # Some secrets have no shape of their own and are known by what they are called.
        lead = f'{name[-64:]} = "'
        for start, end, hit in _scanner().spans(f'{lead}{text}"'):
            if start >= len(lead):
                spans.setdefault((start - len(lead), min(end - len(lead), len(text))), hit)
    return (Match(hit.kind, hit.severity, *span) for span, hit in spans.items())


def _personal_data(text: str, _name: str) -> Iterator[Match]:
    return (Match(kind, pii.SEVERITIES[kind], start, end) for kind, start, end in pii.find_pii(text))


def _injections(text: str, _name: str) -> Iterator[Match]:
    found = injection.find_injection(text)
    if len(found) >= injection.MAX_MATCHES:
        raise Uninspectable(f"the value has {injection.MAX_MATCHES:,} or more injection phrases")
    return (Match(kind, Severity.HIGH, start, end) for kind, start, end in found)


_RULE_SETS = {"secrets": _secrets, "pii": _personal_data, "prompt_injection": _injections}


class _Pattern:
    def __init__(self, entry: Mapping[str, Any], severity: Severity) -> None:
        if not isinstance(entry, Mapping) or not all(isinstance(entry.get(key), str) for key in ("id", "regex")):
            raise TypeError("each pattern needs an 'id' and a 'regex', both strings")
        self._kind = entry["id"]
        if unknown := set(entry) - {"id", "regex", "severity"}:
            raise ValueError(f"pattern {self._kind!r} has the unknown key {unknown.pop()!r}")
        self._severity = Severity(entry.get("severity", severity))
        options = re2.Options()
        options.log_errors = False
        options.never_capture = True
        try:
            self._regex = re2.compile(entry["regex"], options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise ValueError(f"pattern {self._kind!r} is not valid RE2 syntax: {cause}") from None
        if self._regex.search(""):
            raise ValueError(f"pattern {self._kind!r} matches empty text, so it would match everything")

    def __call__(self, text: str, _name: str) -> Iterator[Match]:
        # One search is linear, but `a*b|a` reads to the end of the text again for every match.
        stopwatch = Stopwatch()
        stopwatch.seconds()  # starts it, so that the first search counts too
        # RE2 can't take a lone surrogate. This swaps each for one character, which keeps the offsets.
        for match in self._regex.finditer(text.encode(errors="replace").decode()):
            if stopwatch.seconds() > MAX_PATTERN_SECONDS:
                raise Uninspectable(f"pattern {self._kind!r} needs more than {MAX_PATTERN_SECONDS} s for this value")
            if match.end() > match.start():
                yield Match(self._kind, self._severity, *match.span())


class Detector:
    """Finds sensitive text with built-in rule sets, patterns and a model. For anything else, override `find`."""

    name = "detector"
    _rules: Sequence[_Rule] = ()
    _model: Model | None = None

    def __init__(
        self,
        name: str | None = None,
        default_rules: str | Iterable[str] | None = None,
        patterns: Mapping[str, str] | Iterable[Mapping[str, Any]] | None = None,
        severity: Severity | str | None = None,
        *,
        model: str | os.PathLike[str] | None = None,
        label: str | Iterable[str] | None = None,
        threshold: float = 0.5,
    ) -> None:
        if name is not None:
            if not isinstance(name, str):
                raise TypeError(f"name must be a string, not {type(name).__name__}")
            if not name.strip():
                raise ValueError("name must not be empty")
            self.name = name
        rule_sets = [default_rules] if isinstance(default_rules, str) else list(default_rules or ())
        for rule_set in rule_sets:
            if rule_set not in _RULE_SETS:
                raise ValueError(f"unknown default_rules {rule_set!r}; choose from {', '.join(_RULE_SETS)}")
        if isinstance(patterns, Mapping):
            patterns = [{"id": kind, "regex": regex} for kind, regex in patterns.items()]
        level = None if severity is None else Severity(severity)
        if model is not None:
            self._model = Model(model, label, threshold, level)
        elif label is not None:
            raise ValueError("label is for a model, and none is given")
        rules: list[_Rule] = [_RULE_SETS[rule_set] for rule_set in dict.fromkeys(rule_sets)]
        rules += [_Pattern(entry, level or Severity.HIGH) for entry in patterns or ()]
        if self._model:
            rules.append(self._model)
        self._rules = rules
        if not rules and type(self) is Detector:
            raise ValueError(
                f"Detector '{self.name}' would find nothing: give it default_rules or patterns, or a model"
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def load(self) -> None:
        """Load the model now, if there is one, and not at first use. Raises ModelError."""
        if self._model:
            self._model.load()

    def find(self, text: str) -> Iterable[Match]:
        """Matches in one string of a value, besides those of the rule sets and patterns."""
        return ()

    def inspect(self, key: str, value: object, operation: str = "") -> DetectionResult:
        """Override this to judge the key, the operation or the value as a whole."""
        return DetectionResult(self.name, tuple(chain.from_iterable(locate(self, value, key).values())))

    def redact(self, value: Any) -> Any:
        return replace_matches(value, [locate(self, value)])


def locate(detector: Detector, value: object, key: str = "") -> Found:
    found: Found = {}
    room = MAX_MATCHES
    named = texts(value, key)
    if detector._model:
        detector._model.check_size(list({text for text, _ in named}))
    for text, name in named:
        by_rules = chain.from_iterable(rule(text, name) for rule in detector._rules)
        try:
            matches = list(islice(chain(by_rules, detector.find(text)), room + 1))
        except ContentError as error:
            rule = "request_too_large" if isinstance(error, TooLarge) else "request_unreadable"
            raise Uninspectable(str(error), rule) from error
        if matches:
            if not all(isinstance(match, Match) for match in matches):
                raise TypeError("find must give Match objects")
            found[text, name] = sorted(matches, key=lambda match: match.start)
            room -= len(matches)
            if room < 0:
                raise Uninspectable(f"the value has more than {MAX_MATCHES:,} matches")
    return found


def replace_matches(value: Any, located: list[Found]) -> Any:
    """All matches go in one pass: a marker put in for one detector could break up what another looks for."""

    def change(text: str, name: str) -> str:
        matches = [match for found in located for match in found.get((text, name), ())]
        return _with_markers(text, matches) if matches else text

    return rewrite(value, change) if any(located) else value


def _with_markers(text: str, matches: list[Match]) -> str:
    pieces, done = [], 0
    for match in sorted(matches, key=lambda match: (match.start, -match.severity.rank)):
        if match.start >= done:
            pieces += [text[done : match.start], f"[REDACTED:{match.kind}]"]
        # A match that gives no span stands for the whole text.
        end = match.end if match.end > match.start else len(text)
        done = max(done, end)
    return "".join(pieces) + text[done:]
