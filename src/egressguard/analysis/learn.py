"""Drafts the narrowest policy that allows recorded traffic."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from egressguard import shell
from egressguard.analysis.policy_edit import PolicyEdit, edited, with_items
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
from egressguard.policy import Policy, PolicyError, Ruleset, canonical_tools
from egressguard.policy.compiled import CompiledRule
from egressguard.policy.keys import is_preset_file
from egressguard.policy.tool_names import AgentTools
from egressguard.shell.destinations import destinations
from egressguard.shell.model import locate
from egressguard.shell.operands import DISCARDED

MAX_SIBLINGS = 20  # paths under one folder, past which the folder is allowed whole
MAX_REMARKS = 1000
_MAX_DEPTH = 64  # segments of a path
_IN_FLIGHT = 10_000
_HEADING = "# Drafted from recorded traffic. What had a finding is commented out: read it before you allow it."
_INEXACT = "it can't be written as an exact pattern"
# It differs from run to run: a long number, a hash, a UUID, or an id such as msg_01Xy...
_GENERATED = re.compile(r"[0-9]{6,}|(?=.*[0-9])(?:[0-9a-fA-F-]{16,}|[a-z]+[_-][0-9A-Za-z]{16,})")
# The next install wants other packages and versions. Each of these matches the folder that holds them all.
_PACKAGES = re.compile(
    r"(?:/[^/]+)*?/\+?simple(?=/[^/]+/$)"  # a Python index's page
    r"|(?:/[^/]+)?(?=/.*\.whl(?:\.metadata)?$)|/packages(?=/.*\.tar\.gz$)"
    r"|(?:/[^/]+)*?(?=(?:/@[^/]+)?/[^/]+/-/[^/]+\.tgz$)"  # npm's
    r"|(?=/.*/@v/[^/]+$)"  # Go's
)


@dataclass(slots=True)
class _Paths:
    """A tree of path segments that forgets its detail where it grows wide."""

    is_end: bool = False
    is_whole: bool = False
    children: dict[str, "_Paths"] = field(default_factory=dict)

    def add(self, segments: Iterable[str], *, is_whole: bool = False) -> None:
        node = self
        for segment in segments:
            if segment not in node.children and len(node.children) >= MAX_SIBLINGS:
                node.is_whole, node.children = True, {}
            if node.is_whole:
                return
            node = node.children.setdefault(segment, _Paths())
        node.is_end = True
        if is_whole:
            node.is_whole, node.children = True, {}

    def patterns(self, prefix: str) -> Iterator[str]:
        if self.is_whole:
            yield f"{prefix}/**"
        elif self.is_end:
            yield prefix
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
            for call in record.get("calls") or ():
                if record.get("action") == "allow" and call["tool"].startswith("http."):  # the provider fetched it
                    self._take_decision({**record, **call, "id": None})
            self.has_model_calls |= record.get("source") == "model"

    def _take_decision(self, record: Mapping[str, Any]) -> None:
        tool, resource = self._agent_tools.explain(str(record.get("tool"))), str(record.get("resource") or "")
        causes = self._causes(record)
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

    def _causes(self, record: Mapping[str, Any]) -> set[str]:
        """The rules that speak against allowing this call."""
        rules = {str(item.get("rule")) for item in record.get("findings") or ()}
        if record.get("action") in ("review", "block"):
            return rules or {str(record.get("rule"))}
        if self._base:
            return set()  # the base's own rules will find the same again, and let it pass again
        # That no rule matched is what a draft is made to change, and says nothing against the call.
        return rules - {"default_action"}

    def _take_request(self, id: str, tool: str, url: Url) -> None:
        if self._base and self._base.downloads.covers(tool.removeprefix("http.").upper(), url):
            return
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
        tree = self.trees.setdefault((origin_of(url), tool), _Paths())
        if tool in ("http.get", "http.head") and (folder := _PACKAGES.match(url.path)):
            tree.add(folder[0].split("/")[1:_MAX_DEPTH], is_whole=True)
            return
        segments = url.path.split("/")[1:]
        segments[1:] = ["*" if _GENERATED.fullmatch(segment) else segment for segment in segments[1:]]
        if len(segments) > _MAX_DEPTH:
            segments[_MAX_DEPTH:] = ["**"]
        tree.add(segments)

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
                if command.written:
                    calls.append((tool, command.written))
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
            self._take_file(name, path)
        for text, scheme in hosts:
            with suppress(BadDestination):
                self.hosts["allowed_domains"].add(host_entry(parse_url(text, scheme)))
        if not hosts:
            with suppress(BadDestination):
                self.hosts["allowed_domains"].add(normalize_host(str(record.get("host") or "")))

    def _take_file(self, tool: str, path: str) -> None:
        """A path within the root is written from `.`, and any other in full."""
        whole = os.path.normpath(os.path.join(self._root, os.path.expanduser(path)))
        top, segments = ".", os.path.relpath(whole, self._root).split(os.sep)
        if segments[0] == "..":
            top, segments = "", whole.split(os.sep)[1:]
        elif segments == ["."]:
            segments = []
        self.trees.setdefault((top, tool), _Paths()).add(segments[:_MAX_DEPTH])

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
    """The draft's YAML. With a `base`, it is that text and what the records need besides, for `role` if given."""
    ruleset = base.ruleset(role) if base else None
    draft = _Draft(ruleset)
    for record in records:
        draft.take(record)
    if ruleset is None or base is None:
        return _added_to("name: draft\n", name, draft, None)
    text = _with_whole_paths(base.source, os.path.dirname(ruleset.layers[-1].name))
    try:
        return _added_to(text, name, draft, ruleset)
    except PolicyError:  # it can't be edited in place, and the comments matter less than the run
        plain_data = json.loads(json.dumps(yaml.safe_load(text), default=str))  # a copy, so it dumps without anchors
        return _added_to(yaml.safe_dump(plain_data), name, draft, ruleset)


def _added_to(text: str, name: str, draft: _Draft, base: Ruleset | None) -> str:
    known = base.policy if base else Policy(name=name)
    owner = ("agents", base.role) if base and base.role else ()  # a role's hosts and rules stay its own
    default = "review" if known.default_action is Action.REVIEW else "deny"
    settings: dict[tuple[str, ...], str] = {("name",): quoted(name), ("default_action",): default}
    lists: dict[tuple[str, ...], Iterable[str]] = {
        (*owner, "allowed_domains"): draft.hosts["allowed_domains"],
        ("private_hosts",): draft.hosts["private_hosts"],
        ("passthrough",): draft.hosts["passthrough"],
        ("allowed_tools",): draft.tools if known.allowed_tools else (),
        ("accounts", "github"): [name for name, passed in draft.repositories.items() if passed],
    }
    if draft.has_model_calls and "models" not in known.model_fields_set:
        settings["models", "tool_calls"] = "enforce"
        lists["models", "hosts"] = draft.model_hosts
    text = edited(text, [PolicyEdit(path, value, is_item=False) for path, value in settings.items()])
    for path, entries in lists.items():
        listed = yaml.safe_load(text)
        for key in path:
            listed = (listed or {}).get(key)
        new = sorted(set(entries).difference(listed or ()))
        text = with_items(text, path, list(map(quoted, new)), len(listed or ()))
    rules, place = _rules(draft, base)
    text = with_items(text, (*owner, "rules"), rules, place)
    return f"{_HEADING}\n{text}{_remarks(draft)}"


def _remarks(draft: _Draft) -> str:
    remarks = dict(draft.remarks)
    for name, passed in draft.repositories.items():
        if not passed:
            remarks["accounts.github", quoted(name)] = {"foreign_account"}
    lines = []
    for key in sorted({key for key, _ in remarks}):
        lines += ["", f"# {key}:"]
        for (where, entry), causes in remarks.items():
            if where == key and entry not in map(quoted, draft.hosts.get(key, ())):
                lines.append(printable(f"  # - {entry}  # {', '.join(sorted(causes))}"))
    return "".join(f"{line}\n" for line in lines)


def _with_whole_paths(text: str, folder: str) -> str:
    """Its bases stay bases. The draft may be saved in another folder, so it names them by their whole paths."""
    root: Any = yaml.compose(text)
    for key, entries in reversed(root.value):
        if key.value not in ("extends", "presets", "profiles") or not isinstance(entries, yaml.SequenceNode):
            continue
        for entry in reversed(entries.value):
            if key.value == "extends" or is_preset_file(entry.value):
                whole = os.path.abspath(os.path.join(folder, os.path.expanduser(entry.value)))
                text = text[: entry.start_mark.index] + quoted(whole) + text[entry.end_mark.index :]
    return text


def _rules(draft: _Draft, base: Ruleset | None) -> tuple[list[str], int]:
    """The new rules, and their place: ahead of the base's catch-all, and behind every other refusal."""
    # The proxy can't read a passthrough, so a rule by path for such a host would not load.
    hosts = draft.lacking - {parse_url(entry, "https").host for entry in draft.hosts["passthrough"]}
    learned = []
    for (top, tool), tree in sorted(draft.trees.items()):
        if "://" not in top or parse_url(top).host in hosts:
            learned += [rule_line(tool, path) for path in tree.patterns(top)]
    learned += [rule_line(*call) for call in sorted(draft.exact)]
    if base is None:
        return learned, 0
    file = base.book.files[-1]
    everything = file.of_role + file.shared
    own = file.of_role if base.role else file.shared[: file.own_count]
    cut = next((index for index, item in enumerate(own) if item.refuses_every_request), len(own))
    # The new rules would hide the refusals behind that place, so those are repeated ahead of them.
    repeated = []
    for item in everything[cut:]:
        is_about_these_hosts = item.named_host is None or any(map(item.named_host.covers_host, hosts))
        if learned and item.refuses and not item.refuses_every_request and is_about_these_hosts:
            repeated.append(written_rule(item.rule))
    return list(dict.fromkeys(repeated + learned)), cut
