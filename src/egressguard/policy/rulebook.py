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
from egressguard.policy.presets import Preset
from egressguard.policy.resources import Resource
from egressguard.policy.schema import Rule
from egressguard.policy.tool_names import AgentTools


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
        self._indexes = [[RuleIndex(rules, CompiledRule.only_host) for rules in file[:2]] for file in self.files]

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
                step = "matches" if matched else "other resource" if item.tool.matches_name(tool) else "other tool"
                trace.append(f"{item.label} ({item}): {step}")
            return matched

        return self.deciding(matches, resource.host if trace is None and isinstance(resource, Url) else None)

    def deciding(self, matches: Callable[[CompiledRule], bool], host: str | None = None) -> CompiledRule | None:
        """With a host, only the rules that could be about it are tried."""
        strictest, is_answered = None, False
        for file, indexes in zip(reversed(self.files), reversed(self._indexes), strict=True):
            if is_answered and file.kind == BUILT_IN:
                continue
            lists = file[:2] if host is None else [index.for_host(host) for index in indexes]
            of_role, shared = next(filter(matches, lists[0]), None), next(filter(matches, lists[1]), None)
            # A role's rule comes first, but it can't lift a shared deny.
            found = shared if shared and shared.rule.action is Action.BLOCK else of_role or shared
            if found and (strictest is None or found.rule.action >= strictest.rule.action):
                strictest = found
            if found and file.kind in (PROJECT, USER):
                is_answered = True
        return strictest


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
        self.for_host = lru_cache(1024)(self._for_host)

    def _for_host(self, host: str) -> list[CompiledRule]:
        labels = host.split(".")
        endings = {".".join(labels[start:]) for start in range(len(labels) + 1)}
        return [self._rules[position] for position in sorted(p for e in endings for p in self._by_ending.get(e, ()))]
