"""The ordered rules for one role. Each file's are matched apart, and the strictest answer stands.

The built-in policy's rules answer only where the project's and the user's say nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import dropwhile
from typing import NamedTuple

from egressguard.core.decision import Action
from egressguard.destinations import HostPattern, Url
from egressguard.policy.compiled import CompiledRule, compile_rules
from egressguard.policy.layers import BUILT_IN, PROJECT, USER, Layer
from egressguard.policy.patterns.resources import Resource
from egressguard.policy.presets import Preset
from egressguard.policy.schema import Rule
from egressguard.policy.tool_names import AgentTools

_REMEMBERED_TOOLS, _REMEMBERED_HOSTS = 128, 1024


class FileRules(NamedTuple):
    of_role: list[CompiledRule]
    shared: list[CompiledRule]  # the file's own, and then its presets'
    own_count: int  # how many of the shared ones are its own
    kind: str


class RuleBook:
    def __init__(self, layers: Sequence[Layer], role: str | None, *, is_open: bool) -> None:
        self.files: list[FileRules] = []  # with the first base first
        self.presets: list[Preset] = []
        self.preset_of: dict[CompiledRule, Preset] = {}
        self.profiles = [profile for layer in layers for profile in layer.profiles]  # in force
        notes = [f"{item.moved(path)}{below}" for item in self.profiles for path in item.notes for below in ("", "/**")]
        built_in = {name for layer in layers if layer.kind == BUILT_IN for name in layer.presets}
        for layer in layers:
            file = f"{layer.title}, " if len(layers) > 1 else ""
            own = layer.keys.agents.get(role) if role is not None else None
            of_role = compile_rules(own.rules if own else (), f"{file}role {role}, ", notes)
            shared = compile_rules(layer.keys.rules, file, notes)
            for name, preset in layer.presets.items():
                # Naming a preset again would put it ahead of the built-in rules that limit it.
                is_repeated = layer.kind in (PROJECT, USER) and not built_in.isdisjoint({name, preset.part_of})
                if preset.part_of not in layer.presets and not is_repeated:
                    rules = compile_rules(preset.all_rules, f"{file}preset {name}, ")
                    self.presets.append(preset)
                    self.preset_of |= dict.fromkeys(rules, preset)
                    shared += rules
            if is_open:
                of_role, shared = (
                    [item for item in rules if not item.refuses_every_request] for rules in (of_role, shared)
                )
            own_count = sum(item not in self.preset_of for item in shared)
            self.files.append(FileRules(of_role, shared, own_count, layer.kind))
        self._for_tool = lru_cache(_REMEMBERED_TOOLS, typed=True)(self._index)  # a ToolName means more than its text

    @cached_property
    def tools(self) -> AgentTools:
        return AgentTools(self.profiles)

    @cached_property
    def exceptions(self) -> set[CompiledRule]:
        """The rules that only add to the built-in policy."""
        return {item for file in self.files if file.kind in (PROJECT, USER) for item in file.of_role + file.shared}

    def lets_through(self, preset: Preset, admitting: Rule | None) -> bool:
        """Whether a request is the preset's to limit. Only a rule of its own file, or of a base, takes that over."""
        if any(admitting is own for own in preset.all_rules):
            return True
        later = dropwhile(lambda file: not any(self.preset_of.get(item) is preset for item in file.shared), self.files)
        return any(item.rule is admitting for file in list(later)[1:] for item in file.of_role + file.shared)

    def first_match(
        self, tool: str, resource: Resource, trace: list[str] | None, among: Sequence[CompiledRule] | None = None
    ) -> CompiledRule | None:
        def matches(item: CompiledRule) -> bool:
            matched = (among is None or item in among) and item.matches(tool, resource)
            if trace is not None and (matched or item not in self.preset_of):  # presets have rules by the hundred
                trace.append(f"{item.label} ({item}): {_step(item, tool, matched)}")
            return matched

        if trace is not None:
            return self.deciding(matches)
        host = resource.host if isinstance(resource, Url) else None
        return _strictest(matches, self._for_tool(tool)(host))

    def deciding(self, matches: Callable[[CompiledRule], bool]) -> CompiledRule | None:
        return _strictest(matches, self.files)

    def _index(self, tool: str) -> Callable[[str | None], list[FileRules]]:
        """Gives the rules that could match a call of the tool, and with a host, a URL on that host."""

        def index(rules: list[CompiledRule]) -> RuleIndex:
            # A pattern with a colon may also be the tool's own name.
            about = [item for item in rules if item.tool.resource or item.tool.matches_name(tool)]
            return RuleIndex(about, CompiledRule.only_host)

        indexes = [(file, index(file.of_role), index(file.shared)) for file in self.files]

        @lru_cache(_REMEMBERED_HOSTS)
        def for_host(host: str | None) -> list[FileRules]:
            return [
                file._replace(of_role=of_role.for_host(host), shared=shared.for_host(host))
                for file, of_role, shared in indexes
            ]

        return for_host


def _strictest(matches: Callable[[CompiledRule], bool], files: list[FileRules]) -> CompiledRule | None:
    strictest, is_answered = None, False
    for file in reversed(files):
        if is_answered and file.kind == BUILT_IN:
            continue
        of_role, shared = next(filter(matches, file.of_role), None), next(filter(matches, file.shared), None)
        # A role's rule comes first, but it can't lift a shared deny.
        found = shared if shared and shared.rule.action is Action.BLOCK else of_role or shared
        if found and (strictest is None or found.rule.action >= strictest.rule.action):
            strictest = found
        if found and file.kind in (PROJECT, USER):
            is_answered = True
    return strictest


def _step(rule: CompiledRule, tool: str, matched: bool) -> str:
    if matched:
        return "matches"
    return "other resource" if rule.tool.matches_name(tool) else "other tool"


class RuleIndex:
    """Narrows a long list of rules to those that could match a URL, by its host."""

    def __init__(self, rules: Sequence[CompiledRule], host_of: Callable[[CompiledRule], HostPattern | None]) -> None:
        """`host_of` gives a pattern outside which a rule matches no URL, if it has one."""
        self._rules = rules
        self._by_ending: dict[str, list[int]] = defaultdict(list)
        for position, pattern in enumerate(map(host_of, rules)):
            # The labels after the last wildcard, which any host that it covers ends with.
            ending = "" if pattern is None or pattern.network else pattern.host
            self._by_ending[ending.rpartition("*")[2].partition(".")[2] if "*" in ending else ending].append(position)

    def for_host(self, host: str | None) -> list[CompiledRule]:
        if host is None or not self._rules:
            return list(self._rules)
        labels = host.split(".")
        endings = {".".join(labels[start:]) for start in range(len(labels) + 1)}
        return [self._rules[position] for position in sorted(p for e in endings for p in self._by_ending.get(e, ()))]
