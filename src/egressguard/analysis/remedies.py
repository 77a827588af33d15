"""For each finding, the additions to a policy that would lift it for one recorded call."""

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
    origin_of,
    quoted,
    rule_line,
)
from egressguard.audit.read.records import Record
from egressguard.core.decision import Action, Finding
from egressguard.core.rules import builtin_rule
from egressguard.destinations import BadDestination, Url, bracketed, parse_url
from egressguard.policy import Policy
from egressguard.policy.url_patterns import readings

_URL_IN_A_COMMAND = re.compile(r"""[a-z]+://[^\s"'`;|<>)]+""", re.IGNORECASE)
_NOT_WHOLE = "The log does not hold this call in full, so no rule can be written for it alone."
_HOST_RULES = ("egress_not_allowed", "egress_exfil_service", "egress_blocked_domain")


class NoRemedy(Exception):
    """Its message says why no lines are offered."""


class Style(NamedTuple):
    """One way to write the same wish. Which of them changes nothing else depends on the rest of the policy."""

    unlisted: str = ""  # how other hosts stay as they were, where this host would start an allow list
    fenced: bool = False  # a second rule refuses the rest of a host that is newly opened
    as_regex: bool = False  # an allow rule that names a host refuses the rest of it, and a regex names none


STYLES = [Style(*choice) for choice in product(("", "star", "rule"), (False, True), (False, True))]


@dataclass(frozen=True, slots=True)
class Wish:
    """A recorded call that is to pass."""

    record: Record
    policy: Policy

    @property
    def role(self) -> str | None:
        return role_of(self.record, self.policy)

    @property
    def fetches(self) -> list["Wish"]:
        """The URLs that the provider was told to fetch. They are judged as the agent's own requests are."""
        found = [item for item in self.record.get("findings") or () if item["rule"] == "provider_fetch"]
        calls = [{name: item.get(name) for name in ("tool", "resource", "host")} for item in found if item.get("tool")]
        return [Wish({**self.record, **call, "findings": [], "calls": []}, self.policy) for call in calls]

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
                if (url := parse_url(text, "https")).host == (host or url.host) and "*" not in url.host:
                    return url
        return None

    def edits(self, item: Finding, style: Style, made: list[PolicyEdit]) -> list[PolicyEdit]:
        """`made` are the edits so far, which were not enough. Raises NoRemedy."""
        own = ("agents", self.role) if self.role else ()
        if item.rule in (*_HOST_RULES, "egress_private_address") and (url := self.destination(item.host)):
            return self._opening(item.rule, url, style, own)
        if item.rule in ("policy_rule", "default_action"):
            line = self._named_rule(item) if item.tool else self._rule(style)
            # A role's rule can't lift a shared deny.
            return [PolicyEdit(("rules",) if PolicyEdit((*own, "rules"), line) in made else (*own, "rules"), line)]
        if item.rule == "secret_in_egress" and (url := self.destination()):
            return self._allowances(url)
        if item.rule == "foreign_account":
            return self._accounts()
        if item.rule == "tool_not_allowed":
            return [PolicyEdit(("allowed_tools",), quoted(f"{self._tool()}:{self._pattern(style)}"))]
        builtin = builtin_rule(item.rule)
        if builtin.action < Action.BLOCK and builtin.replayable and not builtin.fixed:
            return [PolicyEdit(("rule_actions", item.rule), "warn", is_item=False)]
        raise NoRemedy(builtin.remedy)

    def _opening(self, rule: str, url: Url, style: Style, own: tuple[str, ...]) -> list[PolicyEdit]:
        entry = quoted(host_entry(url, with_port=style.fenced))
        is_private = rule == "egress_private_address"
        edits = [PolicyEdit(("private_hosts",) if is_private else (*own, "allowed_domains"), entry)]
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
        found = [item for item in self.record["findings"] if item["rule"] == "secret_in_egress"]
        rest = f"to: [{quoted(host_entry(url))}]" + (f", agents: [{quoted(self.role)}]" if self.role else "")
        return [
            PolicyEdit(("secrets", "allow"), f"{{fingerprint: {quoted(str(item['fingerprint']))}, {rest}}}")
            for item in found
            if item.get("fingerprint") and item["action"] in ("review", "block")
        ]

    def _rule(self, style: Style) -> str:
        return rule_line(self._tool(), self._pattern(style))

    def _tool(self) -> str:
        if not is_literal(self.tool) or ":" in self.tool:
            raise NoRemedy("The tool's name can't be written as a pattern for that tool alone.")
        return self.tool

    def _pattern(self, style: Style) -> str:
        url = self.url
        if url and is_whole(url.path):
            if is_literal_path(url) and not style.as_regex:
                return origin_of(url) + url.path
            forms = "|".join(escaped(origin_of(url) + reading.path) for reading in readings(url))
            return f"regex:{f'({forms})' if len(readings(url)) > 1 else forms}" + (r"\?.*" if url.query else "")
        if not url and (pattern := exact_pattern(self.resource) if self.resource else "regex:^$"):
            return pattern
        raise NoRemedy(_NOT_WHOLE)

    def _named_rule(self, item: Finding) -> str:
        """The first allow rule for a tool such as git.push refuses its other calls. A rule that warns does not."""
        tool, pattern = item.tool or "", exact_pattern(item.resource or "")
        if not pattern:
            raise NoRemedy(_NOT_WHOLE)
        others_pass_unmatched = not self.policy.ruleset(self.role).judge_named(tool, "another").findings
        return rule_line(tool, pattern, "warn" if others_pass_unmatched else "allow")
