"""Policies that choose an action by a match's severity, in code or from a YAML file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, Protocol, Self, runtime_checkable

from egressguard.contentguard.errors import ContentPolicyError
from egressguard.contentguard.records import DetectionResult
from egressguard.core.decision import Action, Decision, Finding, Severity, decide


@runtime_checkable
class ContentPolicy(Protocol):
    def evaluate(self, results: Sequence[DetectionResult], /) -> Decision: ...


_MAX_FILE_BYTES = 64 * 1024


class SeverityPolicy:
    """The first rule that lists a match's severity gives its action, or else `default_action`. The strictest wins."""

    def __init__(
        self, name: str, rules: Iterable[Mapping[str, Any]] = (), default_action: Action | str = Action.ALLOW
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ContentPolicyError("name: expected text")
        if isinstance(rules, str | Mapping) or not isinstance(rules, Iterable):
            raise ContentPolicyError("rules: expected a list")
        self.name = name
        self.default_action: Action = _member(Action, default_action, "default_action")
        self._actions: dict[Severity, Action] = {}
        for index, rule in enumerate(rules):
            where = f"rules[{index}]"
            _check_keys(rule, where, required=("severities", "action"))
            if not isinstance(rule["severities"], list | tuple | set | frozenset) or not rule["severities"]:
                raise ContentPolicyError(f"{where}.severities: expected a list, such as [high, critical]")
            action = _member(Action, rule["action"], f"{where}.action")
            for severity in rule["severities"]:
                self._actions.setdefault(_member(Severity, severity, f"{where}.severities"), action)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        from egressguard.policy.document import Document, PolicyError, read_file  # slow to import

        try:
            data = Document(read_file(path), str(path), _MAX_FILE_BYTES).data
        except PolicyError as error:
            raise ContentPolicyError(str(error)) from None
        try:
            _check_keys(data, "the policy", required=("name",), optional=("description", "default_action", "rules"))
            name = data["name"]
            if isinstance(name, int | float | date):  # as YAML reads 2027 or 2027-01-31
                name = str(name)
            return cls(name, data.get("rules", ()), data.get("default_action", Action.ALLOW))
        except ContentPolicyError as error:
            raise ContentPolicyError(f"{path}: {error}") from None

    def __repr__(self) -> str:
        return f"SeverityPolicy({self.name!r})"

    def evaluate(self, results: Sequence[DetectionResult], /) -> Decision:
        findings = [
            Finding(
                result.detector,
                severity,
                self._actions.get(severity, self.default_action),
                f"Detector '{result.detector}' found {kind} ({severity})",
                kind=kind,
            )
            for result in results
            for kind, severity in dict.fromkeys((match.kind, match.severity) for match in result.matches)
        ]
        if not findings:
            return Decision(Action.ALLOW, "Nothing was detected")
        findings.sort(key=lambda item: -item.severity.rank)
        return replace(decide(findings), risk=findings[0].severity)


def default_policy() -> SeverityPolicy:
    return _builtin("default", block=["critical", "high"], redact=["medium"], warn=["low", "info"])


def strict_policy() -> SeverityPolicy:
    return _builtin("strict", block=["critical", "high", "medium"], warn=["low", "info"])


def permissive_policy() -> SeverityPolicy:
    return _builtin("permissive", block=["critical"], warn=["high", "medium"])


def _builtin(name: str, **severities: list[str]) -> SeverityPolicy:
    return SeverityPolicy(name, [{"action": action, "severities": levels} for action, levels in severities.items()])


def _member(choices: type[Action] | type[Severity], value: Any, where: str) -> Any:
    if isinstance(value, str) and value.strip().upper() in choices.__members__:
        return choices(value)
    given = repr(value) if isinstance(value, str) else type(value).__name__
    raise ContentPolicyError(f"{where}: expected one of {', '.join(choices)}, not {given}")


def _check_keys(section: object, where: str, required: Sequence[str], optional: Sequence[str] = ()) -> None:
    known = [*required, *optional]
    if not isinstance(section, Mapping):
        raise ContentPolicyError(f"{where} must have the keys {', '.join(known)}")
    if unknown := [key for key in section if key not in known]:
        raise ContentPolicyError(f"{where} has the unknown key {unknown[0]!r}; the keys are {', '.join(known)}")
    if missing := [key for key in required if key not in section]:
        raise ContentPolicyError(f"{where} needs the key {missing[0]!r}")
