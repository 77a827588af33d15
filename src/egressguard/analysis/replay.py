"""Judges recorded decisions again by another policy."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from egressguard.audit.reader import is_ip_address
from egressguard.core.decision import BUILTIN_RULES, Action, Decision, Finding, decide, finding
from egressguard.destinations import BadDestination, Url, is_address, parse_url
from egressguard.policy import Policy, Ruleset, canonical_tools
from egressguard.tools.call import ToolCall
from egressguard.tools.guard import Guard

Record = Mapping[str, Any]

_IN_FLIGHT = 10_000
# These rest on a body, a header, a counter or a session's past, which the log does not hold. They stand as recorded.
_AS_RECORDED = frozenset(
    {name for name, rule in BUILTIN_RULES.items() if rule.fixed} - {"egress_metadata_endpoint"}
    | {"secret_in_egress", "foreign_credential", "limit_exceeded"}
    | {"prompt_injection", "session_tainted", "secret_from_result", "redaction_marker"}
)
_ADDRESS_IN_MESSAGE = re.compile(r"(?:resolves to|is at) ([0-9a-f.:]+),")


class Change(NamedTuple):
    record: Record
    before: Action
    after: Decision


class Replay:
    """Both sides are what enforcing would do: before monitor mode, and before any approval."""

    def __init__(self, policy: Policy) -> None:
        self.judged = self.skipped = 0
        self._policy = policy
        self._guards: dict[str | None, Guard] = {}
        self._forwarded: dict[str, tuple[Record, Url, list[Finding]]] = {}

    def changes(self, records: Iterable[Record]) -> Iterator[Change]:
        for record in records:
            change = None
            if record.get("event") == "decision":
                change = self._judge(record)
            elif record.get("event") == "completed" and (waiting := self._forwarded.pop(str(record.get("id")), None)):
                # Only now is the address known.
                request, url, findings = waiting
                if is_ip_address(address := str(record.get("address"))):
                    change = self._compare(
                        request, findings + self._ruleset(request).judge_addresses(url.host, url.port, [address])
                    )
            if change:
                yield change

    def _judge(self, record: Record) -> Change | None:
        url, resource = None, str(record.get("resource") or "")
        with suppress(BadDestination):
            url = parse_url(resource)
        is_request = record.get("source") == "proxy"
        if (is_request and url is None) or resource == "(result)":
            self.skipped += 1
            return None
        self.judged += 1
        findings = self._kept(record, url)
        if is_request and url:
            findings += self._judge_request(record, url)
        else:
            guard, tool = self._guard(self._role(record)), str(record.get("tool"))
            # A call on several files is recorded with one on each line.
            takes_files = any(name.startswith("fs.") for name in canonical_tools(tool))
            for part in resource.split("\n") if takes_files else [resource]:
                judged = guard.explain(ToolCall(tool, part))[0].findings
                findings += [item for item in judged if item.rule not in _AS_RECORDED]
        change = self._compare(record, findings)
        if is_request and url and not change:
            if len(self._forwarded) >= _IN_FLIGHT:
                del self._forwarded[next(iter(self._forwarded))]
            self._forwarded[str(record.get("id"))] = (record, url, findings)
        return change

    def _judge_request(self, record: Record, url: Url) -> list[Finding]:
        ruleset = self._ruleset(record)
        findings = list(ruleset.judge_http(str(record.get("tool")).removeprefix("http."), url).findings)
        addresses = [url.host] if is_address(url.host) else []
        for item in record.get("findings") or ():
            named = _ADDRESS_IN_MESSAGE.findall(item["message"]) if item["where"] == "address" else []
            addresses += filter(is_ip_address, named)
            findings += ruleset.judge_push(item["where"]).findings if item["where"].startswith("refs/") else ()
        if self._policy.requires_identity and record.get("identity") != "token" and not self._role(record):
            findings.insert(0, finding("identity_required", "the policy requires a token or a listed source address"))
        return findings + ruleset.judge_addresses(url.host, url.port, addresses)

    def _kept(self, record: Record, url: Url | None) -> list[Finding]:
        ruleset, kept = self._ruleset(record), []
        for item in record.get("findings") or ():
            rule, kind, fingerprint = item["rule"], item.get("kind"), item.get("fingerprint")
            if rule not in _AS_RECORDED or rule == "identity_required":
                continue
            if rule == "secret_in_egress" and url and ruleset.allows_secret(kind, fingerprint, url.host, url.port):
                continue
            again = ruleset.adjust([finding(rule, item["message"], item["where"])])
            in_body = record.get("source") == "proxy" and (
                item["action"] == "redact" or item["where"].startswith("body")
            )
            if fingerprint and in_body and url and ruleset.redacts_for(url.host, url.port):
                again = [replace(found, action=min(found.action, Action.REDACT)) for found in again]
            kept += again
        return kept

    def _compare(self, record: Record, findings: list[Finding]) -> Change | None:
        ruleset = self._ruleset(record)
        fresh = ruleset.adjust(item for item in findings if item.rule not in _AS_RECORDED)
        after = decide([*fresh, *(item for item in findings if item.rule in _AS_RECORDED)])
        before = Action(record.get("would_be") or record["action"])
        if record.get("approval"):
            before = Action.REVIEW
        return Change(record, before, after) if after.action is not before else None

    def _role(self, record: Record) -> str | None:
        granted = record.get("identity") == "token" or record.get("source") == "library"
        if granted and record.get("agent") in self._policy.agents:
            return str(record["agent"])
        return self._policy.role_for_address(record["client"]) if is_ip_address(record.get("client")) else None

    def _ruleset(self, record: Record) -> Ruleset:
        return self._policy.ruleset(self._role(record))

    def _guard(self, role: str | None) -> Guard:
        if role not in self._guards:
            with warnings.catch_warnings(action="ignore"):  # protected values play no part here
                self._guards[role] = Guard(self._policy, agent=role)
        return self._guards[role]
