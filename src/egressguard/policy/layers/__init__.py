"""A policy's files: the one that was named, the bases that it extends, and their presets."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from egressguard.catalog.profiles import Profile, shipped_profiles
from egressguard.policy.compiled import CompiledRule
from egressguard.policy.document import Document, Location, PolicyError, keys_in, prefixed, read_file, validated
from egressguard.policy.keys import PolicyKeys, is_preset_file
from egressguard.policy.presets import Preset, load_preset

MAX_FILES = 64

# The kinds of file that `run` finds by itself. Any other has none.
MACHINE, BUILT_IN, PROJECT, USER = "machine", "built-in", "project", "user"

Reader = Callable[[Path], bytes]


class Top(NamedTuple):
    """A file that no other names."""

    kind: str
    path: Path


@dataclass(frozen=True, slots=True)
class Layer:
    """One file's own keys."""

    name: str
    keys: PolicyKeys
    presets: dict[str, Preset]  # by name, or by the path of its file
    content: str | bytes | None  # None for keys that were given in code
    bases: set[str] = field(default_factory=set)  # by name, with those that they extend
    profiles: list[Profile] = field(default_factory=list)
    kind: str = ""

    @property
    def title(self) -> str:
        return f"{self.kind} layer" if self.kind else self.name

    def placed_presets(self) -> Iterator[tuple[Location, Preset]]:
        """Each with the place of its first mention."""
        for entry, preset in zip(dict.fromkeys(self.keys.presets), self.presets.values(), strict=False):
            yield ["presets", self.keys.presets.index(entry)], preset

    def placed_rules(self) -> Iterator[tuple[Location, CompiledRule]]:
        for name, role in self.keys.agents.items():
            for index, rule in enumerate(role.rules):
                yield ["agents", name, "rules", index], CompiledRule(rule)
        for index, rule in enumerate(self.keys.rules):
            yield ["rules", index], CompiledRule(rule)
        for location, preset in self.placed_presets():
            for rule in preset.all_rules:
                yield location, CompiledRule(rule)

    def place(self, location: Location) -> str:
        return self.name if self.content is None else Document(self.content, self.name).place(location)

    def fail(self, location: Location, message: str) -> NoReturn:
        place = "" if self.content is None else f"{self.place(location)}: "
        raise PolicyError(place + prefixed(location, message))


def parse_profile(content: bytes, file: Path) -> Profile:
    return validated(Profile, keys_in(content, str(file), "profile"), content, str(file))


class LayerReader:
    """Reads each file once. What is in `files` already is not read again."""

    def __init__(self, files: Mapping[Path, bytes], read: Reader | None = None) -> None:
        self._known = files
        self._read_file = read or (lambda path: read_file(path, "it"))
        self.files: dict[Path, bytes] = {}
        self._layers: dict[str, Layer] = {}  # by real path, with every base before what extends it
        self._open: dict[str, str] = {}  # the files whose bases are being read

    @property
    def layers(self) -> list[Layer]:
        """Each file comes after its bases."""
        return list(self._layers.values())

    def add_beneath(self, top: Top) -> None:
        content = self._known.get(top.path)
        if content is None:
            content = read_file(top.path)
        if top.kind != BUILT_IN:
            self.files[top.path] = content
        self.add_file(content, top.path, top.kind)

    def add_file(self, content: bytes, path: Path, kind: str = "") -> None:
        self.add(keys_in(content, str(path), kind=kind), content, path, kind)

    def add(self, given: Mapping[str, Any], content: str | bytes | None, path: Path | None, kind: str = "") -> None:
        name, real = (str(path), os.path.realpath(path)) if path else ("<policy>", "")
        layer = Layer(name, validated(PolicyKeys, given, content, name), {}, content, kind=kind)
        for machine in (item for item in self._layers.values() if item.kind == MACHINE):
            layer.bases.update({machine.name}, machine.bases)
        folder = path.parent if path else Path()
        layer = replace(layer, keys=_with_key_files_in(folder, layer.keys))
        for key in ("extends", "presets", "profiles"):
            for index, entry in enumerate(getattr(layer.keys, key)):
                if "://" in entry:
                    layer.fail([key, index], "nothing is fetched from a URL; save the file, and give its path")
        self._open[real] = name
        self._add_bases(layer, folder)
        self._add_presets_and_profiles(layer, folder)
        del self._open[real]
        if kind == BUILT_IN:  # a file may also extend that template, and is then bound by it
            real = BUILT_IN
        self._layers.pop(real, None)
        self._layers[real] = layer

    def _add_bases(self, layer: Layer, folder: Path) -> None:
        for index, written in enumerate(layer.keys.extends):
            base, location = _beside(folder, written), ("extends", index)
            if (same := os.path.realpath(base)) in self._open:
                names = list(self._open.values())[list(self._open).index(same) :]
                layer.fail(location, f"the files extend each other in a cycle: {' -> '.join([*names, names[0]])}")
            if same not in self._layers:
                self.add_file(self._read(base, layer, location), base)
            layer.bases.update({self._layers[same].name}, self._layers[same].bases)

    def _add_presets_and_profiles(self, layer: Layer, folder: Path) -> None:
        for index, entry in enumerate(layer.keys.presets):
            if is_preset_file(entry):
                file = _beside(folder, entry)
                text = self._read(file, layer, ["presets", index])
                layer.presets[str(file)] = validated(Preset, keys_in(text, str(file), "preset"), text, str(file))
            else:
                layer.presets[entry] = load_preset(entry)
        for index, entry in enumerate(layer.keys.profiles):
            if is_preset_file(entry):
                file = _beside(folder, entry)
                layer.profiles.append(parse_profile(self._read(file, layer, ["profiles", index]), file))
            else:
                layer.profiles.append(shipped_profiles()[entry])

    def _read(self, path: Path, naming: Layer, location: Location) -> bytes:
        if len(self.files) >= MAX_FILES:
            naming.fail(location, f"a policy may be made of {MAX_FILES} files at most")
        key = path.absolute()
        try:
            self.files[key] = self._known[key] if key in self._known else self._read_file(path)
        except PolicyError as error:
            naming.fail(location, str(error))
        return self.files[key]


def _with_key_files_in(folder: Path, keys: PolicyKeys) -> PolicyKeys:
    """An issuer's jwks_file is read later, when it is no longer known which file named it."""
    if not any(issuer.jwks_file for issuer in keys.identity.issuers):
        return keys
    identity = keys.identity.model_dump(exclude_unset=True)
    for issuer in identity["issuers"]:
        if issuer.get("jwks_file"):
            issuer["jwks_file"] = str(_beside(folder, issuer["jwks_file"]).absolute())
    return keys.model_copy(update={"identity": keys.identity.model_validate(identity)})


def _beside(folder: Path, written: str) -> Path:
    path = folder / os.path.expanduser(written)
    tidy = Path(os.path.normpath(path))
    return tidy if os.path.realpath(tidy) == os.path.realpath(path) else path  # `..` after a link leads elsewhere
