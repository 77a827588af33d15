"""Judges recorded decisions again by another policy."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from egressguard.audit.read.records import is_ip_address
from egressguard.core.decision import RESULT, Action, Decision, Finding, decide, finding
from egressguard.core.home import at_home
from egressguard.core.recent import Recent
from egressguard.core.rules import BUILTIN_RULES
from egressguard.destinations import BadDestination, Url, is_address, parse_url
from egressguard.policy import Policy, Ruleset, canonical_tools
from egressguard.policy.accounts import PATTERN, WRITE_TOOL, repositories_written
from egressguard.policy.downloads import IS_A_DOWNLOAD, Downloads
from egressguard.policy.ruleset import NAMED_ONLY, PUSH_TOOL
from egressguard.protocols.models.prompt import Prompt
from egressguard.protocols.prompts import is_model_route
from egressguard.tools.check import ToolCall
from egressguard.tools.checker import is_bookkeeping
from egressguard.tools.guard import Guard
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.provider import judge_prompt
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets

Record = Mapping[str, Any]

_IN_FLIGHT = 10_000
_BY_HOST_ALONE = ("egress_not_allowed", "egress_blocked_domain", "egress_private_address")
_TOOL_RULES = {
    "destructive_command",
    "risky_command",
    "persistence",
    "credential_file",
    "dotenv_file",
    "command_unparsed",
}
# These rest on a body, a header, a counter or a session's past, which the log does not hold. They stand as recorded.
_AS_RECORDED = frozenset(name for name, rule in BUILTIN_RULES.items() if not rule.replayable)
_MASKED = re.compile(r"\[REDACTED:|…$|\(withheld")


class ChangedDecision(NamedTuple):
    record: Record
    before: Action
    after: Decision
    doubt: str | None = None  # why the log can't tell whether it would really change


def role_of(record: Record, policy: Policy) -> str | None:
    """The role that this policy would give the record's caller."""
    is_granted = record.get("identity") == "token" or record.get("source") == "library"
    if is_granted and record.get("agent") in policy.agents:
        return str(record["agent"])
    return policy.role_for_address(record["client"]) if is_ip_address(record.get("client")) else None


def _method(record: Record) -> str:
    return str(record.get("tool")).removeprefix("http.").upper()


class Replay:
    """Both sides are what enforcing would do: before monitor mode, and before any approval."""

    def __init__(self, policy: Policy) -> None:
        self.judged = self.skipped = 0
        self._policy, self._secrets = policy, Secrets(policy, b"")
        self._of_runs: dict[str, Policy] = Recent(_IN_FLIGHT)  # by session
        self._downloads = Downloads()
        self._for_run = cache(partial(policy.for_run, downloads=self._downloads))
        self._guards: dict[tuple[str | None, int], Guard] = {}
        self._forwarded: dict[str, tuple[Record, Url, list[Finding]]] = Recent(_IN_FLIGHT)

    def changes(self, records: Iterable[Record]) -> Iterator[ChangedDecision]:
        for record in records:
            change = None
            if record.get("event") == "decision":
                change = self._judge(record)
            elif record.get("event") == "run_started" and isinstance(record.get("remotes"), list):
                self._of_runs[str(record.get("session"))] = self._for_run(tuple(map(str, record["remotes"])))
            elif record.get("event") == "completed" and (waiting := self._forwarded.pop(str(record.get("id")), None)):
                # Only now is the address known.
                request, url, findings = waiting
                if is_ip_address(address := str(record.get("address"))):
                    found = self._ruleset(request).judge_request_addresses(_method(request), url, [address])
                    change = self._compare(request, findings + found)
            if change:
                yield change

    def _judge(self, record: Record) -> ChangedDecision | None:
        url, resource = None, str(record.get("resource") or "")
        with suppress(BadDestination):
            url = parse_url(resource)
        is_request = record.get("source") == "proxy"
        if (is_request and url is None) or resource == RESULT:
            self.skipped += 1
            return None
        self.judged += 1
        findings = self._kept(record, url)
        if is_request and url:
            findings += self._judge_request(record, url)
        elif record.get("source") == "model" and is_bookkeeping(self._ruleset(record), str(record.get("tool"))):
            findings = []
        else:
            findings += self._judge_tool_call(record, resource)
        change = self._compare(record, findings)
        if is_request and url and not change:
            self._forwarded[str(record.get("id"))] = (record, url, findings)
        return change

    def _judge_tool_call(self, record: Record, resource: str) -> Iterator[Finding]:
        tool = str(record.get("tool"))
        _, home = self._policy.folders(role_of(record, self._policy))
        meanings = canonical_tools(self._ruleset(record).book.tools.explain(tool))
        takes_files = any(name.startswith("fs.") for name in meanings)
        # A call on several files is recorded with one on each line.
        parts = resource.split("\n") if takes_files else [resource]
        for part in parts:
            with at_home(home):
                decision = self._guard(record).explain(ToolCall(tool, part))[0]
            yield from (item for item in decision.findings if item.rule not in _AS_RECORDED)

    def _judge_request(self, record: Record, url: Url) -> list[Finding]:
        if record.get("reason") == IS_A_DOWNLOAD and self._policy.package_managers:
            self._downloads.assume(url)
        check = RequestCheck(Request(_method(record), url), self._ruleset(record), self._secrets).head()
        addresses = [url.host] if is_address(url.host) else []
        calls = [(item["tool"], item["resource"]) for item in record.get("calls") or ()]
        for item in record.get("findings") or ():
            addresses += filter(is_ip_address, [item.get("address")])
            tool = item.get("tool")
            if not tool and item["where"].startswith("refs/"):
                tool = PUSH_TOOL  # the first release named a pushed ref only in `where`
            if tool:
                calls.append((tool, item.get("resource") or item["where"]))
        prompt = Prompt()
        for tool, resource in dict.fromkeys(calls):
            if tool in NAMED_ONLY:
                check.named(tool, resource)
            elif tool == WRITE_TOOL:
                check.writes_to(resource)
            else:
                prompt.fetch(resource, "something", tool.removeprefix("http.").upper())
        judge_prompt(check, prompt)
        check.addresses(addresses)
        findings = [item for item in check.seen if item.rule not in _AS_RECORDED or item.tool]
        if self._policy.requires_identity and record.get("identity") != "token" and not role_of(record, self._policy):
            findings.insert(0, finding("identity_required", "the policy requires a token or a listed source address"))
        return findings

    def _kept(self, record: Record, url: Url | None) -> list[Finding]:
        ruleset, kept = self._ruleset(record), []
        for item in record.get("findings") or ():
            rule, kind, fingerprint = item["rule"], item.get("kind"), item.get("fingerprint")
            is_about_a_key = rule == "foreign_account" and fingerprint  # no policy says whose a key is
            if not (rule in _AS_RECORDED or is_about_a_key) or rule == "identity_required" or item.get("tool"):
                continue
            if rule == "secret_in_egress" and url and ruleset.allows_secret(kind, fingerprint, url.host, url.port):
                continue
            again = ruleset.adjust([finding(rule, item["message"], item["where"])])
            in_body = record.get("source") == "proxy" and (
                item["action"] == "redact" or item["where"].startswith("body")
            )
            is_redacted = url and (ruleset.redacts_for(url.host, url.port) or is_model_route(url.path))
            if fingerprint and in_body and is_redacted:
                again = [replace(found, action=min(found.action, Action.REDACT)) for found in again]
            kept += again
        return kept

    def _compare(self, record: Record, findings: list[Finding]) -> ChangedDecision | None:
        ruleset = self._ruleset(record)
        fresh = ruleset.adjust(item for item in findings if item.rule not in _AS_RECORDED)
        after = decide([*fresh, *(item for item in findings if item.rule in _AS_RECORDED)])
        before = Action(record.get("would_be") or record["action"])
        if record.get("approval"):
            before = Action.REVIEW
        if self._hides_a_query(record, ruleset) and record.get("policy") != self._policy.hash:
            return ChangedDecision(record, before, after, "a rule looks at the query, whose values the log masks")
        return (
            ChangedDecision(record, before, after, self._doubt(record, after)) if after.action is not before else None
        )

    def _doubt(self, record: Record, after: Decision) -> str | None:
        """What else the decision may have rested on."""
        findings, resource = record.get("findings") or (), str(record.get("resource") or "")
        if record.get("policy") == self._policy.hash:
            return "this very policy decided it, on more than the log holds"
        if any(item["where"].startswith("header") and item["rule"] not in _AS_RECORDED for item in findings):
            return "it was decided by a header, which the log does not hold"
        if any(item["where"] == "address" and "address" not in item for item in findings):
            return "the record does not hold the address"
        if after.rule_id in _BY_HOST_ALONE:
            return None
        if _MASKED.search(resource):
            return "part of the resource is masked"
        rules = {item["rule"] for item in findings} - _AS_RECORDED - {item.rule for item in after.findings}
        if record.get("source") != "proxy" and (rules & _TOOL_RULES) - self._policy.rule_actions.keys():
            return "it was decided by arguments or a folder that the log does not hold"
        return None

    @staticmethod
    def _hides_a_query(record: Record, ruleset: Ruleset) -> bool:
        if "?" not in str(record.get("resource")) or not str(record.get("tool")).startswith("http."):
            return False
        for item in ruleset.rules:
            if item.url:
                reads_query = item.url.query is not None and item.url.host.covers_host(record.get("host") or "")
            else:
                reads_query = "=" in item.rule.resource
            if reads_query and item.binds_requests:
                return True
        return False

    def _policy_for(self, record: Record) -> Policy:
        """With the remotes that its run trusted."""
        return self._of_runs.get(str(record.get("session"))) or self._policy

    def _ruleset(self, record: Record) -> Ruleset:
        return self._policy_for(record).ruleset(role_of(record, self._policy))

    def _guard(self, record: Record) -> Guard:
        policy, role = self._policy_for(record), role_of(record, self._policy)
        if (key := (role, id(policy))) not in self._guards:
            with warnings.catch_warnings(action="ignore"):  # protected values play no part here
                self._guards[key] = Guard(policy, agent=role, root=policy.folders(role)[0])
        return self._guards[key]


def written_repositories(record: Record) -> list[str]:
    """Those on GitHub that a recorded call writes to."""
    names = [call["resource"] for call in record.get("calls") or () if call["tool"] == WRITE_TOOL]
    family, _, method = str(record.get("tool")).partition(".")
    if family == "http":
        with suppress(BadDestination):
            names += repositories_written(method, parse_url(str(record.get("resource"))))
    return [name for name in names if PATTERN.fullmatch(name)]
