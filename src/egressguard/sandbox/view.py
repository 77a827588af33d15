"""Decides what the command may write, what it may only read, and what it can't see."""

import os
import re
import shutil
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from egressguard.core.errors import UsageError
from egressguard.policy.sandbox import SandboxSection
from egressguard.sandbox import home
from egressguard.sandbox.git import Repository
from egressguard.sandbox.mounts import ROOT, Access, Mounts, real_paths
from egressguard.sandbox.proxy_code import proxy_code

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_KERNEL_FOLDERS = re.compile(r"/(?:proc|sys|dev(?!/shm/))(?:/|$)")
_MAX_CACHES = 200


class OwnFiles(NamedTuple):
    """What would give the command a hold on the proxy."""

    hidden: Sequence[Path]
    protected: Sequence[Path]  # those of `protect_files` and `from_file`
    read_only: Sequence[Path]
    policy: Sequence[Path]  # with its bases and presets
    writable_python: bool


class View:
    def __init__(
        self, section: SandboxSection | None, own: OwnFiles, command: Sequence[str], scratch: Path | None
    ) -> None:
        """Stand-in files go in `scratch`. Without one this is a rehearsal, which makes no file or folder."""
        self.project = Path.cwd()
        self.agent = agent = home.running_agent(command) if command else None
        self.is_contained = section is not None
        self.mounts = Mounts(Access.READ if self.is_contained else Access.WRITE)
        self.repository = Repository.around(self.project)
        self.own_hidden = real_paths(own.hidden)
        self.own_code = [] if own.writable_python else proxy_code()
        self._secret = real_paths([*own.hidden, *own.protected])
        self._scratch, self._stand_ins = scratch, 0
        self._caches: list[Path] = []
        for path in self._secret:
            if self.project.is_relative_to(path):
                raise UsageError(
                    f"the command can't run in {path}: it holds the proxy's state or keys, so it is hidden"
                )
        self.listed = {
            key: [self._listed(key, text) for text in getattr(section, key, ())]
            for key in ("write", "read_only", "hide", "show", "sockets")
        }
        if self.is_contained:
            self._open_defaults(agent)
            self._reveal_programs(command)  # before the lists, which hide what is in view
            self._apply_lists(agent)
        self._protect(own)

    def overlaid(self) -> list[Path]:
        """The host's caches that take private changes. An overlay would uncover what is mounted within one."""
        taken = {folder for layer in self.mounts.layers for folder in layer.path.parents}
        return [
            cache
            for cache in self._caches
            if self.mounts.over(cache) == (cache, Access.READ, None)
            and cache not in taken
            and not any(map(cache.is_relative_to, self.listed["read_only"]))
        ]

    def replace(self, path: Path, content: bytes, access: Access = Access.REPLACED) -> Path | None:
        """Show this in place of an existing file. Returns the file that holds it."""
        path, source = Path(os.path.realpath(path)), None
        if self.mounts.is_visible(path) and (os.path.isfile(path) or not self._scratch):
            if self._scratch:
                self._stand_ins += 1
                source = self._scratch / f"stand-in-{self._stand_ins}"
                source.write_bytes(content)
            self.mounts.put(path, access, source)
        return source

    def provide(self, path: Path, *, is_wanted: bool = True) -> Path | None:
        """The real path of a folder in the home, which is made if it is wanted. What is missing takes no mount."""
        if is_wanted and self._scratch:
            with suppress(OSError):
                path.mkdir(0o700, parents=True, exist_ok=True)
        return Path(os.path.realpath(path)) if os.path.isdir(path) or (is_wanted and not self._scratch) else None

    def provide_file(self, path: Path, content: bytes) -> None:
        if self._scratch:
            with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)

    def _listed(self, key: str, text: str) -> Path:
        def fail(cause: str) -> UsageError:
            return UsageError(f"sandbox.{key}: {text}: {cause}")

        def value(match: re.Match[str]) -> str:
            if not (found := os.environ.get(name := match[1] or match[2])):
                raise fail(f"the variable {name} is not set")
            return found

        written = Path(os.path.abspath(os.path.expanduser(_VARIABLE.sub(value, text))))
        try:
            path = Path(os.path.realpath(written, strict=True))
        except OSError as error:
            raise fail(f"{error.strerror}{'; a path here takes no wildcard' * ('*' in text)}") from None
        if _KERNEL_FOLDERS.match(str(path)):
            raise fail("the sandbox has its own /proc, /sys and /dev")
        if key == "hide":
            if path in (self.project, ROOT):
                raise fail("the command runs there")
            return path
        if any(map(path.is_relative_to, self._secret)):
            raise fail("it is the proxy's own or a protected file, and stays hidden")
        if key != "read_only" and written.is_relative_to(self.project) and not path.is_relative_to(self.project):
            raise fail(
                f"a link leads out of the project, and a command could have made it; write {path} if you mean it"
            )
        if key == "sockets" and not path.is_socket():
            raise fail("it is not a unix socket")
        if written.is_symlink():
            self.mounts.links[written.parent.resolve() / written.name] = path
        return path

    def _open_defaults(self, agent: str | None) -> None:
        mounts, real_home = self.mounts, Path.home().resolve()
        for name in ("/tmp", "/var/tmp", os.environ.get("TMPDIR"), os.environ.get("XDG_RUNTIME_DIR")):
            folder = Path(name or ROOT).resolve()
            if os.path.isdir(folder) and folder not in (ROOT, real_home) and self.project not in folder.parents:
                mounts.add(folder, Access.PRIVATE)
        if real_home.is_dir():
            mounts.reveal(real_home)
        # Any program may start a cache. Those of the host hold code too, so only package managers' are writable.
        if cache := self.provide(home.locate("~/.cache")[0]):
            mounts.add(cache, Access.PRIVATE)
            with suppress(OSError):
                for entry in sorted(filter(os.path.isdir, cache.iterdir()))[:_MAX_CACHES]:
                    if entry.is_symlink():  # a mount would be a second view, in which nothing is hidden
                        mounts.links[entry] = entry.resolve()
                    else:
                        mounts.add(entry, Access.READ)
                        self._caches.append(entry)
        for place, is_wanted in home.installed_places(home.OVERLAID):
            if (real := self.provide(place, is_wanted=is_wanted)) and mounts.is_visible(real):
                mounts.add(real, Access.READ)
                self._caches.append(real)
        places = [(*place, Access.WRITE) for place in home.installed_places(home.CACHES)]
        places += [(*place, Access.PRIVATE) for place in home.installed_places(home.PRIVATE)]
        for access, table in (
            (Access.WRITE, home.AGENT_FOLDERS),
            (Access.PRIVATE, home.AGENT_PRIVATE),
            (Access.READ, home.AGENT_READ_ONLY),
        ):
            places += [(place, True, access) for place in home.places_of(table, agent or "")]
        for place, is_wanted, access in places:
            # A link in a folder that commands write could lead anywhere.
            if not (place.is_symlink() and mounts.is_writable(place.parent.resolve())) and (
                real := self.provide(place, is_wanted=is_wanted)
            ):
                mounts.put(real, access)
        mounts.put(self.project, Access.WRITE)
        if (repository := self.repository) and not mounts.is_writable(repository.common):
            # A home that is a repository, as for dotfiles, is not the project of everything in it.
            if repository.is_genuine() and not real_home.is_relative_to(repository.top):
                mounts.reveal(repository.top)
                mounts.put(repository.common, Access.WRITE)
            else:
                self.repository = None

    def _apply_lists(self, agent: str | None) -> None:
        mounts, listed = self.mounts, self.listed
        for path in listed["write"]:
            mounts.clear(path)
            mounts.put(path, Access.WRITE)
        asked_for = {self.project, *listed["write"], *listed["read_only"]}
        asked_for |= {self.repository.common} if self.repository else set()
        for path in listed["read_only"]:
            mounts.put(path, Access.READ)
        for path in sorted(listed["hide"]):
            mounts.clear(path, keep=asked_for)
            if mounts.is_visible(path) or mounts.over(path).path == path:
                mounts.put(path, Access.HIDDEN)
        self._hide_credentials(agent)
        for path in listed["show"]:
            mounts.reveal(path)

    def _hide_credentials(self, agent: str | None) -> None:
        mounts, listed = self.mounts, self.listed
        for written, public in home.credentials(agent, self.project):
            path = Path(os.path.realpath(written))
            if any(map(path.is_relative_to, listed["show"])) or not mounts.is_visible(path) or path == self.project:
                continue
            if os.path.isdir(path):
                mounts.put(path, Access.HIDDEN if public is None else Access.EMPTIED)
                for item in public or ():
                    if os.path.exists(item):
                        mounts.add(path / item.relative_to(written), Access.READ)
            elif (content := home.without_credentials(written)) is not None:
                self.replace(path, content, Access.HIDDEN)
            elif os.path.isfile(path):
                mounts.put(path, Access.HIDDEN)

    def _protect(self, own: OwnFiles) -> None:
        mounts = self.mounts
        needed = [sys.prefix, sys.base_prefix, sys.executable, os.path.dirname(sys.executable)]
        for path in real_paths([*map(Path, needed), *proxy_code()]):
            mounts.reveal(path)
        for path in real_paths(own.policy):
            if mounts.over(path).access is Access.PRIVATE:
                mounts.reveal(path)  # for a hook
        for path in real_paths([*own.read_only, *self.own_code]):
            if mounts.is_writable(path):
                mounts.put(path, Access.READ)
        for path in self._secret:
            mounts.clear(path)
            if mounts.is_visible(path):
                mounts.put(path, Access.EMPTIED if path in self.own_hidden and path.is_dir() else Access.HIDDEN)

    def _reveal_programs(self, command: Sequence[str]) -> None:
        """A script or a toolchain in /tmp can still be run."""
        folders = [Path(folder).resolve() for folder in os.get_exec_path() if os.path.isdir(folder)]
        prefixes = [folder.parent if folder.name in ("bin", ".bin") else folder for folder in folders]
        program = shutil.which(command[0]) if command else None
        for path in (*prefixes, *folders, *real_paths([Path(program)] if program else [])):
            if (layer := self.mounts.over(path)).access is Access.PRIVATE and layer.path != path:
                self.mounts.reveal(path)

    def cover_sockets(self) -> None:
        """Show the listed sockets, and cover the host's datagram sockets, which can be sent to without connecting."""
        for path in self.listed["sockets"]:
            self.mounts.reveal(path)
        for line in Path("/proc/net/unix").read_bytes().splitlines()[1:]:
            fields = line.split(maxsplit=7)
            if len(fields) == 8 and fields[7].startswith(b"/") and fields[4] == b"%04X" % socket.SOCK_DGRAM:
                path = Path(os.path.realpath(os.fsdecode(fields[7])))
                is_closed = path not in self.listed["sockets"] and not _KERNEL_FOLDERS.match(str(path))
                with suppress(OSError):
                    if is_closed and self.mounts.is_visible(path) and path.is_socket():
                        self.mounts.put(path, Access.REPLACED, Path(os.devnull))
