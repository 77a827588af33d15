"""Explains a recorded refusal, and finds the change to the policy in force that allows it and the least else.

Every draft is loaded and judged by the real engine before it is offered.
"""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from egressguard.analysis.policy_edit import PolicyEdit, alone, edited
from egressguard.analysis.remedies import STYLES, NoRemedy, RefusedCall, Style
from egressguard.analysis.replay import Replay, role_of
from egressguard.audit.read.records import Record
from egressguard.core.decision import Action, Decision, Finding
from egressguard.core.rules import builtin_rule
from egressguard.destinations import BadDestination, Url, is_address, parse_url
from egressguard.policy import Policy, PolicyError
from egressguard.policy.ruleset import NAMED_ONLY

RECENT_DECISIONS = 2000
MAX_LISTED_CHANGES = 50

_REFUSALS = ("review", "block")
_ROUNDS = 5  # lifting one finding can uncover the next
_NEIGHBOURS = 100  # recent decisions about the same host, by which drafts are compared
_PROBED_RULES = 30
_PRIVATE_NAME = re.compile(r"[^.]+|.*\.(?:internal|intranet|local|localhost|localdomain|lan|corp|svc|home\.arpa)")
_SOME_PRIVATE_ADDRESS = "10.255.255.254"  # only judged
# A replay learns a host's address from such a finding.
_ADDRESS_FINDING = {"rule": "egress_private_address", "action": "allow", "message": "", "where": "address"}
_METHODS = ("get", "head", "post", "put", "patch", "delete")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_IDENTIFYING = ("source", "tool", "resource", "agent", "identity", "client", "findings", "calls")


@dataclass(frozen=True, slots=True)
class Suggestion:
    explanation: str
    obstacle: str | None = None  # why there is no change to offer
    lines: str | None = None  # what is added, under its keys
    diff: str | None = None
    policy: str | None = None  # the whole file, changed
    reach: list[str] = field(default_factory=list)  # what else it does, besides allowing this call
    checked: int = 0  # other recent decisions that were judged by both policies
    changed: int = 0
    changes: list[Record] = field(default_factory=list)  # the newest of those that change, with `before` and `after`
    may_be_private: bool = False  # the host's address is not known, and is taken to be public


class _Judge:
    def __init__(self, policy: Policy) -> None:
        self.policy, self._replay = policy, Replay(policy)

    def __call__(self, record: Record) -> Decision:
        """What enforcing would do. A replay tells only of changes, so it is shown a pass."""
        passed = {**record, "action": "allow", "would_be": None, "approval": None, "policy": None}
        return next((change.after for change in self._replay.changes([passed])), Decision(Action.ALLOW))

    def objections(self, record: Record) -> list[Finding]:
        findings = [item for item in self(record).findings if item.action >= Action.REVIEW]
        if any(item["rule"] == "foreign_account" for item in record.get("findings") or ()):
            return findings
        return [item for item in findings if item.rule != "foreign_account"]  # it was a remote of its run's


class _Draft(NamedTuple):
    edits: list[PolicyEdit]
    judge: _Judge


def is_refusal(record: Record) -> bool:
    return record.get("action") in _REFUSALS or record.get("would_be") in _REFUSALS


def explanation(record: Record) -> str:
    return builtin_rule(record.get("rule")).explanation


def suggest(
    record: Record,
    policy: Policy,
    recent: Sequence[Record] = (),
    *,
    addresses: Sequence[str] = (),
    private: bool = False,
    file: str = "policy.yaml",
) -> Suggestion:
    """The host's name is never looked up, since that would send out what the refusal kept in.

    So give its `addresses`, or say that it is `private`, where that is known.
    """
    host, before = record.get("host"), _Judge(policy)
    known = [*addresses, *_seen_addresses(host, [record, *recent])]
    if not known and host and not is_address(host) and (private or _PRIVATE_NAME.fullmatch(host)):
        known = [_SOME_PRIVATE_ADDRESS]

    def located(item: Record) -> Record:
        if item.get("host") != host:
            return item
        added = [{**_ADDRESS_FINDING, "address": address} for address in known]
        return {**item, "findings": [*(item.get("findings") or ()), *added]}

    refused = RefusedCall(located(record), policy)
    others = [located(item) for item in recent if _call(item, policy) != _call(record, policy)]
    probes = [(what, located(probe)) for each in (refused, *refused.fetches) for what, probe in _probes(each)]
    asked = [(each.tool, each.resource) for each in refused.fetches]
    probes = [(what, probe) for what, probe in probes if (probe["tool"], probe["resource"]) not in asked]
    try:
        _check_is_reproduced(refused, before)
        neighbours = [item for item in others if item.get("host") == host][:_NEIGHBOURS]
        draft = _best_draft(refused, before, [*(probe for _, probe in probes), *neighbours])
    except (NoRemedy, PolicyError) as error:
        return Suggestion(explanation(record), obstacle=str(error))
    changes = list(_changes(others, before, draft.judge))
    reach = [*_caveats(refused, draft.edits), *_side_effects(probes, before, draft.judge)]
    text = draft.judge.policy.source
    return Suggestion(
        explanation(record),
        lines=alone(draft.edits),
        diff=_diff(policy.source, text, file),
        policy=text,
        reach=list(dict.fromkeys(reach)),
        checked=len(others),
        changed=len(changes),
        changes=changes[:MAX_LISTED_CHANGES],
        may_be_private=record.get("source") == "proxy" and not known and not is_address(host or ""),
    )


def _side_effects(probes: list[tuple[str, Record]], before: _Judge, after: _Judge) -> Iterator[str]:
    for what, probe in probes:
        old, new = before(probe).action, after(probe).action
        if new > old:
            yield f"It also refuses {what}."
        elif new < old:
            yield f"It also allows {what}."


def _call(record: Record, policy: Policy) -> tuple[object, ...]:
    """A retry of the same call is no other decision."""
    causes = {(item["rule"], item.get("fingerprint"), item.get("resource")) for item in record.get("findings") or ()}
    return record.get("tool"), record.get("resource"), record.get("calls"), role_of(record, policy), causes


def _seen_addresses(host: str | None, records: Iterable[Record]) -> list[str]:
    findings = (item for record in records if record.get("host") == host for item in record.get("findings") or ())
    return list(dict.fromkeys(str(item["address"]) for item in findings if item.get("address")))[:8]


def _check_is_reproduced(refused: RefusedCall, judge: _Judge) -> None:
    record = refused.record
    recorded = {item["rule"] for item in record["findings"] or () if item["action"] in _REFUSALS}
    again = {item.rule for item in judge.objections(record)}
    is_same_policy = record.get("policy") == judge.policy.hash
    if again and (recorded <= again or not is_same_policy):
        return
    for rule in sorted(recorded - again):
        if not builtin_rule(rule).replayable and (is_same_policy or builtin_rule(rule).fixed):
            raise NoRemedy(builtin_rule(rule).remedy)
    if is_same_policy:
        raise NoRemedy("It was decided by more than the log holds, so no change to the policy can be checked.")
    raise NoRemedy("The policy in force is not the one that refused it, and allows it as far as the log can tell.")


def _best_draft(refused: RefusedCall, before: _Judge, samples: list[Record]) -> _Draft:
    """The first that changes none of the samples, or else the one that does the least harm."""
    judges: dict[str, _Judge] = {}
    scored: list[tuple[tuple[int, ...], _Draft]] = []
    failure: Exception = NoRemedy()
    for style in STYLES:
        try:
            draft = _draft(refused, before, style, judges)
        except (NoRemedy, PolicyError) as error:
            failure = error
            continue
        if all(draft.edits != other.edits for _, other in scored):
            changes = list(_changes(samples, before, draft.judge))
            if not changes:
                return draft
            scored.append((_harm(changes), draft))
    if not scored:
        raise failure
    return min(scored, key=lambda pair: pair[0])[1]


def _harm(changes: list[Record]) -> tuple[int, ...]:
    """Breaking what passes is worst, and then opening what is refused."""
    broken = sum(change["before"] not in _REFUSALS and change["after"] in _REFUSALS for change in changes)
    opened = sum(change["before"] in _REFUSALS and change["after"] not in _REFUSALS for change in changes)
    return broken, opened, len(changes)


def _draft(refused: RefusedCall, before: _Judge, style: Style, judges: dict[str, _Judge]) -> _Draft:
    draft = _Draft([], before)
    for _ in range(_ROUNDS):
        objections = draft.judge.objections(refused.record)
        causes = [(refused, item) for item in objections if not (item.rule == "provider_fetch" and item.tool)]
        causes += [(fetch, item) for fetch in refused.fetches for item in draft.judge.objections(fetch.record)]
        if not (objections or causes):
            return draft
        wanted = [edit for each, item in causes for edit in each.edits(item, style, draft.edits)]
        edits = list(dict.fromkeys([*draft.edits, *wanted]))
        if edits == draft.edits:
            break
        text = edited(before.policy.source, edits)
        if text not in judges:
            judges[text] = _Judge(before.policy.revised(text))
        draft = _Draft(edits, judges[text])
    if before.policy.extends:
        raise NoRemedy("No line in this file lifts it, so it may have to change in a base.")
    remaining = objections or [item for _, item in causes]
    raise NoRemedy(builtin_rule(remaining[0].rule).remedy)


def _changes(records: Iterable[Record], before: _Judge, after: _Judge) -> Iterator[Record]:
    verdicts: dict[str, tuple[Action, Action]] = {}
    for record in records:
        key = json.dumps([record.get(name) for name in _IDENTIFYING])
        if key not in verdicts:
            verdicts[key] = before(record).action, after(record).action
        old, new = verdicts[key]
        if old is not new:
            shown = {name: record.get(name) for name in ("id", "ts", "session", "client", "tool", "resource")}
            yield {**shown, "before": old.value, "after": new.value}


def _probes(refused: RefusedCall) -> Iterator[tuple[str, Record]]:
    """Made-up calls around this one, so that harm shows even where no such call is on record."""
    clean, policy = {**refused.record, "findings": [], "calls": []}, refused.policy
    if url := refused.destination():
        url = replace(url, query="")
        targets = [(f"other methods for {url}", url), *_nearby(url, refused)]
        for method, (what, other) in product(_METHODS, targets):
            tool = f"http.{method}"
            if other != url or tool != refused.tool:
                yield what, {**clean, "source": "proxy", "tool": tool, "resource": str(other), "host": other.host}
    if refused.resource and not refused.url:
        yield f"other calls of {refused.tool}", {**clean, "resource": "another"}
    for role in policy.agents.keys() - {refused.role}:
        yield "this call for other roles", {**refused.record, "identity": "token", "agent": role}


def _nearby(url: Url, refused: RefusedCall) -> Iterator[tuple[str, Url]]:
    """URLs that differ from this one in one part, and those that the policy's rules name."""
    same_host = f"other requests to {url.host}"
    yield same_host, replace(url, path=f"{url.path.rstrip('/')}/another")
    yield same_host, replace(url, path="/another")
    for port in {80, 443, 8443} - {url.port}:
        yield f"other ports of {url.host}", replace(url, port=port)
    other_scheme = "http" if url.scheme == "https" else "https"
    yield same_host, replace(url, scheme=other_scheme)
    for port in (443, 8443):
        yield "other hosts", replace(url, host="another.example", port=port)
    for rule in refused.policy.ruleset(refused.role).rules[:_PROBED_RULES]:
        with suppress(BadDestination):
            if rule.named_host and (named := parse_url(rule.rule.resource.replace("*", "another"), "https")) != url:
                yield f"other requests to {named.host}", named


def _caveats(refused: RefusedCall, edits: list[PolicyEdit]) -> Iterator[str]:
    """What no made-up call can show."""
    for edit in edits:
        if edit.path[0] == "secrets":
            yield "That secret may then go to this host in any request."
        elif edit.path[0] == "accounts":
            yield "That repository then takes every write that the rules allow."
        elif edit.path == ("rule_actions", "egress_not_allowed"):
            yield "From then on, allowed_domains refuses no host for being unlisted."
        elif edit.path[0] == "rule_exceptions":
            yield "The exception holds for this very command or path, in any folder and whatever is written there."
        elif edit.path[-1] == "rules" and refused.fetches and "http." in edit.value:
            yield "The agent may then also ask for that URL itself, with any query."
        elif edit.path[-1] == "rules" and any(item.get("tool") in NAMED_ONLY for item in refused.record["findings"]):
            yield "A rule for a ref, a GraphQL field or a provider's tool holds at every repository and host."
        elif edit.path[-1] == "rules" and refused.record.get("source") != "proxy" and not refused.resource:
            yield "The rule holds for this tool whatever its arguments."
        elif edit.path[-1] == "rules" and refused.url and (refused.url.query or "regex:" not in edit.value):
            yield "The rule holds for this URL with any query."


def _diff(old: str, new: str, file: str) -> str:
    lines = difflib.unified_diff(_LINE.findall(old), _LINE.findall(new), file, file)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
