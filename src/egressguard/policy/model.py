"""A whole policy."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml
from pydantic import BaseModel, PrivateAttr

from egressguard.catalog.profiles import Profile, shipped_profiles
from egressguard.destinations import HostList
from egressguard.policy.document import Document, PolicyError, as_text, keys_in, nearest, read_file, validated
from egressguard.policy.downloads import Downloads
from egressguard.policy.keys import PolicyKeys, is_preset_file
from egressguard.policy.layers import Layer, LayerReader, Top, parse_profile
from egressguard.policy.layers.conflicts import no_role, refuse_conflicts
from egressguard.policy.layers.merging import merged
from egressguard.policy.presets import load_preset
from egressguard.policy.ruleset import Ruleset, RunFacts
from egressguard.policy.values import written

_BUILTIN = (
    "name: builtin\ndescription: The public internet is open and every built-in rule is on\ndefault_action: allow\n"
)


class _Source(NamedTuple):
    content: str | bytes | None = None
    path: Path | None = None
    files: Mapping[Path, bytes] = {}  # the others, as they were read
    kind: str = ""
    beneath: tuple[Top, ...] = ()


class Policy(PolicyKeys):
    """The keys of a policy file, as attributes. A policy can't be changed once it is made.

    With `extends` they are those in force, except that `rules` are the file's own.
    """

    _source: _Source = PrivateAttr(_Source())
    _layers: list[Layer] = PrivateAttr([])
    _profile: Profile | None = PrivateAttr(None)  # that of the agent, which no file need name
    _open: bool = PrivateAttr(False)
    _run: RunFacts = PrivateAttr(RunFacts())

    def __init__(self, /, **keys: Any) -> None:
        source = keys.pop("__source__", _Source())
        if source.content is None and keys.get("sandbox", True) is None:
            del keys["sandbox"]  # in a file the bare key is an empty section, and in code None is its absence
        reader = LayerReader(source.files)
        for top in source.beneath:
            reader.add_beneath(top)
        reader.add(keys, source.content, source.path, source.kind)
        in_force, layers = merged(reader.layers)
        super().__init__(**in_force)
        self._source, self._layers = source._replace(files=reader.files), layers
        refuse_conflicts(self, layers)

    @classmethod
    def from_yaml(cls, text: str, path: str | Path | None = None) -> Self:
        """`path` is where the text is from. Without one, `extends` starts from the working folder."""
        return cls._load(_Source(text, Path(path) if path else None))

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        return cls._load(_Source(read_file(path), Path(path)))

    @classmethod
    def from_layers(cls, tops: Sequence[Top], files: Mapping[Path, bytes]) -> Self:
        """The last is the policy's own file. `files` has the content of each, and of those that they name."""
        *beneath, own = tops
        return cls._load(_Source(files[own.path], own.path, files, own.kind, tuple(beneath)))

    @classmethod
    async def from_file_async(cls, path: str | Path) -> Self:
        import asyncio

        return await asyncio.to_thread(cls.from_file, path)

    @classmethod
    def builtin(cls) -> Self:
        """What applies to `serve` and the library where there is no policy file."""
        return cls.from_yaml(_BUILTIN)

    @classmethod
    def _load(cls, source: _Source) -> Self:
        assert source.content is not None
        keys = keys_in(source.content, name := str(source.path or "<policy>"), kind=source.kind)
        if "__source__" in keys:
            validated(PolicyKeys, keys, source.content, name)  # as any other unknown key
        return cls(**keys, __source__=source)

    def revised(self, text: str) -> Self:
        """Another text in this file's place, on the same bases."""
        return self._load(self._source._replace(content=text))

    def opened(self) -> "Policy":
        """This policy with every host allowed that it does not refuse by name, for recording what a command needs."""
        policy = self.model_copy()
        policy._open = True
        return policy

    def for_run(self, remotes: Iterable[str] = (), downloads: Downloads | None = None) -> "Policy":
        """This policy as `run` enforces it, in a project with these trusted remotes."""
        policy = self.model_copy()
        host_ports = tuple(self.sandbox.host_ports if self.sandbox else ())
        policy._run = RunFacts(host_ports, tuple(remotes), downloads=downloads or Downloads())
        return policy

    def asking(self) -> "Policy":
        """This policy for a run with a terminal: an unlisted host needs review, and a review waits."""
        policy = self.model_copy()
        policy._run = self._run._replace(asks=True)
        return policy

    def with_profile(self, entry: str) -> tuple["Policy", Profile]:
        """This policy with one more profile in force, and that profile. `entry` is a name or a path."""
        policy = self.model_copy()
        if is_preset_file(entry):
            file, content = Path(entry), read_file(entry, "the profile")
            profile = parse_profile(content, file)
            policy._source = self._source._replace(files={**self._source.files, file.absolute(): content})
        else:
            known = {item.name: item for item in self.known_profiles}
            if entry not in known:
                raise PolicyError(f"there is no profile {entry!r}; {nearest(entry, known)}")
            profile = known[entry]
        policy._add_profile(profile)
        return policy, profile

    def _add_profile(self, profile: Profile) -> None:
        *bases, own = self._current_layers()
        self._layers, self._profile = [*bases, replace(own, profiles=[*own.profiles, profile])], profile

    def in_place_of(self, old: "Policy") -> "Policy":
        """This policy, with what `run` had added to the old one."""
        policy = self.for_run()
        policy._run = old._run._replace(host_ports=policy._run.host_ports)
        if old._profile:
            policy._add_profile(old._profile)
        return policy

    @cached_property
    def own_profiles(self) -> tuple[Profile, ...]:
        """Those in force that came from the user's files."""
        shipped = shipped_profiles()
        in_force = [profile for layer in self._layers for profile in layer.profiles]
        return tuple(dict.fromkeys(profile for profile in in_force if profile != shipped.get(profile.name)))

    @property
    def known_profiles(self) -> tuple[Profile, ...]:
        return (*shipped_profiles().values(), *self.own_profiles)

    @property
    def files(self) -> list[Path]:
        """Every file that it was read from, with its own first."""
        return [*([self._source.path.absolute()] if self._source.path else []), *self._source.files]

    @cached_property
    def hash(self) -> str:
        """Of the meaning, so comments and line ends make no difference."""
        presets = [
            preset.model_dump(mode="json") for layer in self._current_layers() for preset in layer.presets.values()
        ]
        bases = [written(layer.keys) for layer in self._layers[:-1]]
        meaning = [written(self), self._open, presets, *bases]
        meaning += [profile.model_dump() for profile in self.own_profiles]
        return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def source(self) -> str:
        content = self._source.content
        if content is None:
            return yaml.safe_dump(written(self._layers[-1].keys if self.extends else self), sort_keys=False)
        text = as_text(content) if isinstance(content, bytes) else content
        if self._source.kind and Document(text, "").data is None:  # a key can be added only beside another
            return f"{text.rstrip()}\nname: {self.name}\n".lstrip()
        return text

    def role_for_address(self, address: str) -> str | None:
        return next((role for role, sources in self._sources if sources.matches(address)), None)

    def ruleset(self, role: str | None = None) -> Ruleset:
        """What the policy says for one role, or for callers without a role."""
        if role not in self._rulesets:
            if role is not None and role not in self.agents:
                raise PolicyError(no_role(role, self))
            self._rulesets[role] = Ruleset(self, self._current_layers(), role, self._run, is_open=self._open)
        return self._rulesets[role]

    @cached_property
    def _rulesets(self) -> dict[str | None, Ruleset]:
        return {}

    @cached_property
    def _sources(self) -> list[tuple[str, HostList]]:
        return [(name, HostList(role.sources)) for name, role in self.agents.items() if role.sources]

    def _current_layers(self) -> list[Layer]:
        """A copy may have other rules and presets than the file that it came from."""
        *bases, own = self._layers
        presets = own.presets
        if not bases and self.presets != own.keys.presets:
            presets = {name: load_preset(name) for name in self.presets}
        keys = own.keys.model_copy(update={"rules": self.rules, "agents": self.agents})
        return [*bases, replace(own, keys=keys, presets=presets)]

    def __eq__(self, other: object) -> bool:
        """Where the files are makes no difference."""
        if not isinstance(other, Policy) or type(other) is not type(self):
            return NotImplemented
        return self._identity() == other._identity()

    __hash__ = PolicyKeys.__hash__

    def _identity(self) -> list[object]:
        return [self.hash, self._source.content is None or self.source]

    def __copy__(self) -> Self:
        # A copy with changed keys must not inherit what was compiled from the old ones.
        copy = super().__copy__()
        for name in copy.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[name]
        return copy

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return BaseModel.__deepcopy__(self.__copy__(), memo)

    def __getstate__(self) -> dict[Any, Any]:
        # Compiled patterns can't be pickled, and a policy that was used must still reach a worker process.
        return BaseModel.__getstate__(self.__copy__())
