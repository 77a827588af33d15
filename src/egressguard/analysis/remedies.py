"""For each finding, the additions to a policy that would lift it for one recorded call."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from egressguard.analysis.policy_edit import PolicyEdit
from egressguard.analysis.replay import role_of, written_repositories
from egressguard.analysis.yaml_text import (
    escaped,
    exact_pattern,
    host_entry,
    is_literal,
    is_literal_path,
    is_whole,
    is_whole_call,
    origin_of,
    quoted,
    rule_line,
    written_action,
)
from egressguard.audit.read.records import Record
from egressguard.core.decision import Action, Finding
from egressguard.core.rules import builtin_rule
from egressguard.destinations import BadDestination, Url, bracketed, parse_url
from egressguard.policy import Policy, canonical_tools
from egressguard.policy.patterns.urls import readings
from egressguard.policy.ruleset import LOOPBACK_NAMES, NAMED_ONLY

_URL_IN_A_COMMAND = re.compile(r"""[a-z]+://[^\s"'`;|<>)]+""", re.IGNORECASE)
_DOWNLOADS = re.compile(r"\b(?:curl|wget)\s")
_NOT_WHOLE = "The log does not hold this call in full, so no rule can be written for it alone."
_HOST_RULES = ("egress_not_allowed", "egress_exfil_service", "egress_blocked_domain")


class NoRemedy(Exception):
    """Its message says why no lines are offered."""


class Style(NamedTuple):
    """One way to allow the same call. Which of them changes nothing else depends on the rest of the policy."""

    unlisted: str = ""  # how other hosts stay as they were, where this host would start an allow list
    fenced: bool = False  # a second rule refuses the rest of a host that is newly opened
    as_regex: bool = False  # an allow rule that names a host refuses the rest of it, and a regex names none


STYLES = [Style(*choice) for choice in product(("", "star", "rule"), (False, True), (False, True))]


@dataclass(frozen=True, slots=True)
class RefusedCall:
    """A recorded call that is to pass."""

    record: Record
    policy: Policy

    @property
    def role(self) -> str | None:
        return role_of(self.record, self.policy)

    @property
    def fetches(self) -> list["RefusedCall"]:
        """The requests that follow from it: those that the provider was told to make, or the tool's own."""
        if self.record.get("source") != "proxy":
            return self._own_request()
        found = [item for item in self.record.get("findings") or () if item["rule"] == "provider_fetch"]
        calls = [{name: item.get(name) for name in ("tool", "resource", "host")} for item in found if item.get("tool")]
        return [RefusedCall({**self.record, **call, "findings": [], "calls": []}, self.policy) for call in calls]

    def _own_request(self) -> list["RefusedCall"]:
        url, tool = self.destination(), self._http_tool()
        if not tool and _DOWNLOADS.search(self.resource):
            tool = "http.get"
        if not (tool and url) or url.host in LOOPBACK_NAMES:
            return []
        addresses = [item for item in self.record.get("findings") or () if item.get("address")]
        request = {"source": "proxy", "tool": tool, "resource": str(url), "host": url.host, "findings": addresses}
        return [RefusedCall({**self.record, **request}, self.policy)]

    def _http_tool(self) -> str | None:
        """What the tool is on the wire, such as http.get for WebFetch."""
        meanings = canonical_tools(self.policy.ruleset(self.role).book.tools.explain(self.tool))
        if self.url and len(meanings) == 1 and meanings[0].startswith("http."):
            return meanings[0]
        return None

    @property
    def tool(self) -> str:
        return str(self.record.get("tool"))

    @property
    def resource(self) -> str:
        return str(self.record.get("resource"))

    @property
    def url(self) -> Url | None:
        """The resource, if it is a URL and no more."""
        with suppress(BadDestination):
            return parse_url(self.resource) if "://" in self.resource.partition(" ")[0] else None
        return None

    def destination(self, host: str | None = None) -> Url | None:
        """Where the call goes, which a command names among other words."""
        host = host or self.record.get("host") or ""
        for text in [*_URL_IN_A_COMMAND.findall(self.resource), bracketed(host)]:
            with suppress(BadDestination):
                url = parse_url(text, "https")
                if (not host or url.host == host) and "*" not in url.host:
                    return url
        return None

    def edits(self, item: Finding, style: Style, made: list[PolicyEdit]) -> list[PolicyEdit]:
        """`made` are the edits so far, which were not enough. Raises NoRemedy."""
        own = ("agents", self.role) if self.role else ()
        if item.rule in (*_HOST_RULES, "egress_private_address") and (url := self.destination(item.host)):
            return self._opening(item.rule, url, style, own)
        if item.rule in ("policy_rule", "default_action"):
            lines = self._rules(item, style)
            if PolicyEdit((*own, "rules"), lines[-1]) in made:
                own = ()  # a role's rule can't lift a shared deny
            return [PolicyEdit((*own, "rules"), line) for line in lines]
        if item.rule == "secret_in_egress" and (url := self.destination()):
            return self._allowances(url)
        if item.rule == "foreign_account":
            return self._accounts()
        if item.rule == "tool_not_allowed":
            return [PolicyEdit(("allowed_tools",), quoted(f"{self._tool()}:{self._pattern(style)}"))]
        builtin = builtin_rule(item.rule)
        if item.action is Action.REVIEW and builtin.replayable and self.record.get("source") != "proxy":
            return [self._exception(item.rule)]
        raise NoRemedy(builtin.remedy)

    def _exception(self, rule: str) -> PolicyEdit:
        if not is_whole_call(self.resource):
            raise NoRemedy(_NOT_WHOLE)
        entry = f"rule: {rule}, tool: {quoted(self._tool())}, call: {quoted(self.resource)}"
        return PolicyEdit(("rule_exceptions",), self._for_its_role(entry))

    def _for_its_role(self, fields: str) -> str:
        """A YAML mapping of these fields, limited to the caller's role if it has one."""
        if self.role:
            fields += f", agents: [{quoted(self.role)}]"
        return f"{{{fields}}}"

    def _opening(self, rule: str, url: Url, style: Style, own: tuple[str, ...]) -> list[PolicyEdit]:
        entry = quoted(host_entry(url, with_port=style.fenced))
        hosts_key = ("private_hosts",) if rule == "egress_private_address" else (*own, "allowed_domains")
        edits = [PolicyEdit(hosts_key, entry)]
        if rule == "egress_exfil_service" and style.unlisted == "star":
            edits.append(PolicyEdit((*own, "allowed_domains"), quoted("*:*")))
        if rule == "egress_exfil_service" and style.unlisted == "rule":
            edits.append(PolicyEdit(("rule_actions", "egress_not_allowed"), "allow", is_item=False))
        if self.url:
            edits.append(PolicyEdit((*own, "rules"), self._rule(style)))
        if self.url and style.fenced:
            origins = (escaped(origin_of(replace(url, scheme=scheme))) for scheme in ("https", "http"))
            # Naming such a service opens all of its ports.
            rest = f"https://{url.host}" if rule == "egress_exfil_service" else f"regex:({'|'.join(origins)})/.*"
            edits.append(PolicyEdit((*own, "rules"), rule_line("http.*", rest, "deny")))
        return edits

    def _accounts(self) -> list[PolicyEdit]:
        if not (names := written_repositories(self.record)):
            raise NoRemedy("It names no repository that could be listed under accounts, so approve this one request.")
        return [PolicyEdit(("accounts", "github"), quoted(name)) for name in names]

    def _allowances(self, url: Url) -> list[PolicyEdit]:
        edits = []
        for item in self.record["findings"]:
            if item["rule"] == "secret_in_egress" and item.get("fingerprint") and item["action"] in ("review", "block"):
                entry = f"fingerprint: {quoted(str(item['fingerprint']))}, to: [{quoted(host_entry(url))}]"
                edits.append(PolicyEdit(("secrets", "allow"), self._for_its_role(entry)))
        return edits

    def _rules(self, item: Finding, style: Style) -> list[str]:
        if item.tool in NAMED_ONLY:
            return [self._named_rule(item)]
        if item.tool:
            part = {"tool": item.tool, "resource": self._as_written(item.resource or "")}
            return [RefusedCall({**self.record, **part}, self.policy)._rule(style)]
        if self.resource:
            return [self._rule(style)]
        # The log holds no message or query, so the rule takes any. What refuses some of them has to stay ahead of it.
        kept = []
        for rule in self.policy.ruleset(self.role).rules:
            if rule.refuses and not rule.takes_any_resource and rule.tool.matches_name(self.tool):
                pattern = (rule.tool.resource or rule.resource).text
                kept.append(rule_line(self._tool(), pattern, written_action(rule.rule.action)))
        return [*kept, self._rule(style)]

    def _as_written(self, part: str) -> str:
        """A relative path was resolved against this root, which need not be the agent's."""
        root = os.path.realpath(self.policy.models.root or os.getcwd()).rstrip("/")
        if part.startswith(f"{root}/") and part not in self.resource:
            return f".{part.removeprefix(root)}"
        return part

    def _rule(self, style: Style) -> str:
        return rule_line(self._http_tool() or self._tool(), self._pattern(style))

    def _tool(self) -> str:
        if not is_literal(self.tool) or ":" in self.tool:
            raise NoRemedy("The tool's name can't be written as a pattern for that tool alone.")
        return self.tool

    def _pattern(self, style: Style) -> str:
        url = self.url
        if url and is_whole(url.path):
            if is_literal_path(url) and not style.as_regex:
                return origin_of(url) + url.path
            return _regex_for(url)
        if not self.resource:
            return "*"
        if not url and (pattern := exact_pattern(self.resource)):
            return pattern
        raise NoRemedy(_NOT_WHOLE)

    def _named_rule(self, item: Finding) -> str:
        """The first allow rule for a tool such as git.push refuses its other calls. A rule that warns does not."""
        tool, pattern = item.tool or "", exact_pattern(item.resource or "")
        if not pattern:
            raise NoRemedy(_NOT_WHOLE)
        others_pass_unmatched = not self.policy.ruleset(self.role).judge_named(tool, "another").findings
        action = "warn" if others_pass_unmatched else "allow"
        return rule_line(tool, pattern, action)


def _regex_for(url: Url) -> str:
    """It matches each way in which a server may read the path."""
    forms = [escaped(origin_of(url) + reading.path) for reading in readings(url)]
    regex = forms[0] if len(forms) == 1 else f"({'|'.join(forms)})"
    if url.query:
        regex += r"\?.*"
    return f"regex:{regex}"
