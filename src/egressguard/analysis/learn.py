"""Drafts the narrowest policy that allows recorded traffic."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from egressguard import shell
from egressguard.analysis.replay import written_repositories
from egressguard.analysis.yaml_text import (
    exact_pattern,
    host_entry,
    is_literal,
    is_literal_path,
    origin_of,
    quoted,
    rule_line,
    written_rule,
)
from egressguard.core.decision import RESULT, Action
from egressguard.core.log import printable
from egressguard.core.recent import Recent
from egressguard.destinations import BadDestination, Url, is_address, is_public, normalize_host, parse_url
from egressguard.policy import Policy, Ruleset, canonical_tools
from egressguard.policy.compiled import CompiledRule
from egressguard.policy.keys import is_preset_file
from egressguard.policy.schema import written
from egressguard.policy.tool_names import AgentTools
from egressguard.shell.destinations import destinations
from egressguard.shell.model import locate
from egressguard.shell.operands import DISCARDED

MAX_SIBLINGS = 20  # paths under one folder, past which the folder is allowed whole
MAX_REMARKS = 1000
_IN_FLIGHT = 10_000
_INEXACT = "it can't be written as an exact pattern"
# It differs from run to run: a long number, a hash, a UUID, or an id such as msg_01Xy...
_GENERATED = re.compile(r"[0-9]{6,}|(?=.*[0-9])(?:[0-9a-fA-F-]{16,}|[a-z]+[_-][0-9A-Za-z]{16,})")


@dataclass(slots=True)
class _Paths:
    """A tree of path segments that forgets its detail where it grows wide."""

    is_end: bool = False
    is_whole: bool = False
    children: dict[str, "_Paths"] = field(default_factory=dict)

    def add(self, segments: Iterable[str]) -> None:
        node = self
        for segment in segments:
            if segment not in node.children and len(node.children) >= MAX_SIBLINGS:
                node.is_whole, node.children = True, {}
            if node.is_whole:
                return
            node = node.children.setdefault(segment, _Paths())
        node.is_end = True

    def patterns(self, prefix: str) -> Iterator[str]:
        if self.is_whole or self.is_end:
            yield f"{prefix}/**" if self.is_whole else prefix
        for segment, child in sorted(self.children.items()):
            yield from child.patterns(f"{prefix}/{segment}")


class _Draft:
    def __init__(self, base: Ruleset | None) -> None:
        self._base = base
        self.lacking: set[str] = set()  # hosts with a request that the base refuses
        self.tools: set[str] = set()
        self.hosts: dict[str, set[str]] = {"allowed_domains": set(), "private_hosts": set(), "passthrough": set()}
        self.trees: dict[tuple[str, str], _Paths] = {}
        self.exact: set[tuple[str, str]] = set()
        self.remarks: dict[tuple[str, str], set[str]] = {}  # by key and entry, all that was said against it
        self.repositories: dict[str, bool] = {}  # those written to, and whether that passed
        self.model_hosts: set[str] = set()
        self.has_model_calls = False
        self._root = (base and base.policy.models.root) or os.getcwd()
        self._agent_tools = base.book.tools if base else AgentTools(())
        self._forwarded: dict[str, str] = Recent(_IN_FLIGHT)

    def take(self, record: Mapping[str, Any]) -> None:
        if record.get("event") == "completed":
            entry, address = self._forwarded.pop(str(record.get("id")), None), record.get("address")
            if entry and address and not is_public(address):
                self.hosts["private_hosts"].add(entry)
            if entry and "model" in record:
                self.model_hosts.add(entry)
        elif record.get("event") == "decision" and record.get("resource") != RESULT:
            is_part = record.get("source") == "proxy" and record.get("part_of")
            if not is_part or record.get("findings"):
                self._take_decision(record)
            for call in record.get("calls") or () if record.get("action") == "allow" else ():
                if call["tool"].startswith("http."):  # the provider fetched it
                    self._take_decision({**record, **call, "id": None})
            self.has_model_calls |= record.get("source") == "model"

    def _take_decision(self, record: Mapping[str, Any]) -> None:
        tool, resource = self._agent_tools.explain(str(record.get("tool"))), str(record.get("resource") or "")
        passed = record.get("action") not in ("review", "block")
        # That no rule matched is what a draft is made to change, and says nothing against the call.
        rules = {item.get("rule") for item in record.get("findings") or ()} - ({"default_action"} if passed else set())
        if self._base and passed:
            rules = set()  # the base's own rules will find the same again, and let it pass again
        causes = set(map(str, rules)) or (set() if passed else {str(record.get("rule"))})
        try:
            url = parse_url(resource) if "shell" not in canonical_tools(tool) else None
        except BadDestination:
            url = None
        if not is_literal(tool) or ":" in tool or (url and not is_literal_path(url)):
            causes = causes or {_INEXACT}
        for name in written_repositories(record):
            if "foreign_account" in causes:
                self.repositories.setdefault(name, False)
            elif not (causes or self._base):  # what a base let pass needs no entry
                self.repositories[name] = True
        if causes:
            self._remark(record, url, causes)
            return
        self.tools.add(str(tool))
        if url:
            self._take_request(str(record.get("id")), tool, url)
        else:
            self._take_call(record, tool, resource)

    def _take_request(self, id: str, tool: str, url: Url) -> None:
        entry = host_entry(url)
        if not self._is_covered(tool, url):
            self.hosts["allowed_domains"].add(entry)
            self.lacking.add(url.host)
        if is_address(url.host) and not is_public(url.host):
            self.hosts["private_hosts"].add(entry)
        self._forwarded[id] = entry
        if tool == "http.connect":
            self.hosts["passthrough"].add(entry)
            return
        segments = url.path.split("/")[1:]
        segments = [
            "*" if _GENERATED.fullmatch(segment) and number else segment for number, segment in enumerate(segments)
        ]
        self.trees.setdefault((origin_of(url), tool), _Paths()).add(segments[:64] + ["**"] * (len(segments) > 64))

    def _is_covered(self, tool: str, url: Url) -> bool:
        """Whether the base lists the host, and has a rule for the request or needs none."""
        if self._base is None or not self._base.hosts.allowed.matches(url.host, url.port):
            return False
        outcome = self._base.judge_call(tool, url)
        is_catch_all = outcome.rule is not None and CompiledRule(outcome.rule).refuses_every_request
        return outcome.action < Action.REVIEW or (outcome.rule is not None and not is_catch_all)

    def _take_call(self, record: Mapping[str, Any], tool: str, resource: str) -> None:
        meanings = canonical_tools(tool)
        calls, files, hosts = [], [], []
        if "shell" in meanings:
            for command in shell.parse(resource).commands:
                calls += [(tool, command.written)] if command.written else []
                for name, paths in (("fs.write", command.writes), ("fs.read", command.reads)):
                    files += [(name, locate(path, command.folder)) for path in paths if path not in DISCARDED]
                hosts += [(item.text, item.scheme) for item in destinations(command)]
        elif any(name.startswith("fs.") for name in meanings):
            files = [(tool, path) for path in resource.split("\n")]
        elif resource or meanings:
            calls = [(tool, resource)]
        else:
            self.exact.add((tool, "*"))  # the tool takes no resource
            return
        exact = {(name, pattern) for name, text in calls if (pattern := exact_pattern(text))}
        are_literal = all(is_literal(path) and shell.UNKNOWN not in path for _, path in files)
        if not (calls or files) or not are_literal or len(exact) < len(set(calls)):
            self._remark(record, None, {_INEXACT})
            return
        self.exact.update(exact)
        for name, path in files:
            whole = os.path.normpath(os.path.join(self._root, os.path.expanduser(path)))
            inside = os.path.relpath(whole, self._root).split(os.sep)
            top, segments = ("", whole.split(os.sep)[1:]) if inside[0] == ".." else (".", inside)
            self.trees.setdefault((top, name), _Paths()).add([] if segments == ["."] else segments[:64])
        for text, scheme in hosts:
            with suppress(BadDestination):
                self.hosts["allowed_domains"].add(host_entry(parse_url(text, scheme)))
        with suppress(BadDestination):
            self.hosts["allowed_domains"].update([] if hosts else [normalize_host(str(record.get("host") or ""))])

    def _remark(self, record: Mapping[str, Any], url: Url | None, causes: set[str]) -> None:
        if not record.get("resource"):
            return
        target = origin_of(url) + url.path if url else str(record["resource"])
        entries = [("rules", rule_line(str(record.get("tool")), target))]
        if url:
            entries.append(("allowed_domains", quoted(host_entry(url))))
            if "egress_private_address" in causes:
                entries.append(("private_hosts", quoted(host_entry(url))))
        has_room = len(self.remarks) < MAX_REMARKS
        for entry in entries:
            if has_room or entry in self.remarks:
                self.remarks.setdefault(entry, set()).update(causes)


def draft_policy(
    records: Iterable[Mapping[str, Any]], name: str = "learned", base: Policy | None = None, role: str | None = None
) -> str:
    """The draft's YAML. With a `base`, it is that policy and what the records need besides, for `role` if given."""
    ruleset = base.ruleset(role) if base else None
    draft = _Draft(ruleset)
    for record in records:
        draft.take(record)
    kept = _own_keys(ruleset) if ruleset else {}
    if draft.has_model_calls and not (base and "models" in base.model_fields_set):
        kept["models"] = {"tool_calls": "enforce", "hosts": sorted(draft.model_hosts)}
    kept.pop("default_action", None)
    default = "review" if base and base.default_action is Action.REVIEW else "deny"
    # A role's hosts and rules stay its own.
    owner = kept.setdefault("agents", {}).pop(role, {}) if role else kept
    sections = {
        key: sorted({*entries, *(owner if key == "allowed_domains" else kept).pop(key, ())})
        for key, entries in draft.hosts.items()
    }
    if "allowed_tools" in kept:
        sections["allowed_tools"] = sorted({*kept.pop("allowed_tools"), *draft.tools})
    sections = {key: [quoted(entry) for entry in entries] for key, entries in sections.items()}
    owner.pop("rules", None)
    sections["rules"] = _rules(draft, ruleset)
    lines = [
        "# Drafted from recorded traffic. What had a finding is commented out: read it before you allow it.",
        f"name: {quoted(name)}",
        f"default_action: {default}",
    ]
    own: list[str] = _as_lines(owner) if role else []
    for key, entries in sections.items():
        remarks = [
            (entry, ", ".join(sorted(causes))) for (where, entry), causes in draft.remarks.items() if where == key
        ]
        body = [f"  - {entry}" for entry in entries]
        body += [printable(f"  # - {entry}  # {cause}") for entry, cause in remarks if entry not in entries]
        (own if role and key in ("allowed_domains", "rules") else lines).extend([f"{key}:", *body] if body else [])
    lines += _accounts(draft, kept.pop("accounts", {}).get("github", []))
    if role:
        others = _as_lines(kept.pop("agents"))
        lines += ["agents:", *(f"  {line}" for line in others), f"  {quoted(role)}:", *(f"    {line}" for line in own)]
    return "\n".join([*lines, *_as_lines(kept)]) + "\n"


def _accounts(draft: _Draft, listed: list[str]) -> list[str]:
    lines = []
    for name, passed in sorted({**draft.repositories, **dict.fromkeys(listed, True)}.items()):
        lines.append(f"    - {quoted(name)}" if passed else f"    # - {quoted(name)}  # foreign_account")
    return ["accounts:", "  github:", *lines] if lines else []


def _own_keys(base: Ruleset) -> dict[str, Any]:
    """Its bases stay bases. The draft may be saved in another folder, so it names them by their whole paths."""
    own = base.layers[-1]
    kept = {name: value for name, value in written(own.keys).items() if name not in ("name", "description")}
    for key in kept.keys() & {"extends", "presets", "profiles"}:
        whole = [
            os.path.abspath(os.path.join(os.path.dirname(own.name), os.path.expanduser(item))) for item in kept[key]
        ]
        kept[key] = [
            path if key == "extends" or is_preset_file(item) else item
            for item, path in zip(kept[key], whole, strict=True)
        ]
    return kept


def _as_lines(keys: Mapping[str, Any]) -> list[str]:
    return yaml.safe_dump(keys, sort_keys=False).splitlines() if keys else []


def _rules(draft: _Draft, base: Ruleset | None) -> list[str]:
    """The base's rules, with the new ones ahead of its catch-all and behind every other refusal."""
    # The proxy can't read a passthrough, so a rule by path for such a host would not load.
    hosts = draft.lacking - {parse_url(entry, "https").host for entry in draft.hosts["passthrough"]}
    trees = sorted(
        (key, tree) for key, tree in draft.trees.items() if "://" not in key[0] or parse_url(key[0]).host in hosts
    )
    learned = [rule_line(tool, path) for (top, tool), tree in trees for path in tree.patterns(top)]
    learned += [rule_line(*call) for call in sorted(draft.exact)]
    if base is None:
        return learned
    file = base.book.files[-1]
    everything = file.of_role + file.shared
    own = file.of_role if base.role else file.shared[: file.own_count]
    cut = next((index for index, item in enumerate(own) if item.refuses_every_request), len(own))
    hidden = [
        item
        for item in everything[cut:]
        if learned and item.refuses and not item.refuses_every_request
        if item.named_host is None or any(map(item.named_host.covers_host, hosts))
    ]
    before, after = ([written_rule(item.rule) for item in rules] for rules in (own[:cut] + hidden, own[cut:]))
    return list(dict.fromkeys(before + learned + after))
