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

from egressguard.catalog.home import NEED_A_LOGIN_FILE
from egressguard.catalog.profiles import Profile
from egressguard.core.errors import UsageError
from egressguard.policy.sandbox import SandboxSection
from egressguard.sandbox.files import home
from egressguard.sandbox.files.git import Repository, pointed_to
from egressguard.sandbox.files.mounts import ROOT, Access, Mount, Mounts, real, real_paths
from egressguard.sandbox.files.proxy_code import proxy_code

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_KERNEL_FOLDERS = re.compile(r"/(?:proc|sys|dev(?!/shm/))(?:/|$)")
_MAX_LINKS = 40
_SSH_SETTINGS = Path("/etc/ssh/ssh_config")


class OwnFiles(NamedTuple):
    """What would give the command a hold on the proxy."""

    hidden: Sequence[Path]
    protected: Sequence[Path]  # those of `protect_files` and `from_file`
    read_only: Sequence[Path]
    policy: Sequence[Path]  # with its bases and presets
    writable_python: bool
    logins: Sequence[str] = ()  # of the policy's own profiles


class View:
    """Planning changes nothing on the machine. `Mounts.prepare` then makes what the mounts need."""

    def __init__(
        self,
        section: SandboxSection | None,
        own: OwnFiles,
        command: Sequence[str],
        agent: Profile | None,
        folder: Path,
        links_folder: Path,
    ) -> None:
        """`folder` is the run's place in the workspace. `links_folder` is where git finds its private settings."""
        self.working_folder, self.agent, self.folder, self.links_folder = Path.cwd(), agent, folder, links_folder
        self.is_contained = section is not None
        self.mounts = Mounts(Access.READ if self.is_contained else Access.WRITE)
        self.repository = Repository.of_project(self.working_folder)
        self.top = self.repository.top if self.repository else self.working_folder
        self.trees = self.repository.trees() if self.repository else [self.top]
        self.own_hidden = real_paths(own.hidden)
        self.own_code = [] if own.writable_python else proxy_code()
        self.agent_folders: dict[Path, Path] = {}  # each real path, with the one that the agent uses
        self.missing: list[str] = []  # the entries that it goes on without
        self._secret = real_paths([*own.hidden, *own.protected])
        for path in self._secret:
            if self.working_folder.is_relative_to(path):
                raise UsageError(
                    f"the command can't run in {path}: it holds the proxy's state or keys, so it is hidden"
                )
        self.listed = {
            key: list(filter(None, (self._listed(key, text) for text in getattr(section, key, ()))))
            for key in ("write", "read_only", "hide", "show", "sockets")
        }
        self.closed = [*real_paths(own.protected), *self.listed["hide"]]  # and the credentials, once they are found
        if self.is_contained:
            self._close_home()
            self._cover_host()
            self._open_project()
            self._show_programs(command)
            self._show_agent()
            self._apply_lists()
            self._hide_credentials(own.logins)
            self._show_settings()
        self._protect(own)
        if self.is_contained:
            self._lend_caches()

    def replace(self, path: Path, content: bytes, access: Access = Access.REPLACED) -> None:
        """Show this in place of a file."""
        if self.mounts.over(path).access is Access.PRIVATE and (backing := self.mounts.backing(path)):
            self.mounts.files[backing] = content  # it stays writable, as for `git config --global`
        elif os.path.isfile(path := real(path)) and self.mounts.is_visible(path):
            self.substitute(path, content, access)

    def substitute(self, path: Path, content: bytes, access: Access = Access.PRIVATE) -> None:
        source = self.folder / "substitutes" / str(len(self.mounts.files))
        self.mounts.files[source] = content
        self.mounts.put(path, access, source)

    def lend(self, path: Path, source: Path) -> None:
        """Show a folder of ours in the home. Where the home is the real one, it needs one to stand on."""
        if not self.mounts.backing(path := real(path)):
            with suppress(OSError):
                path.mkdir(0o700, parents=True, exist_ok=True)
        if self.mounts.backing(path) or path.is_dir():
            self.mounts.put(path, Access.PRIVATE, source)

    def stray_worktrees(self) -> dict[Path, Path]:
        """Those that the command has made in its own home or /tmp, each with the folder in which it is kept."""
        if not self.repository:
            return {}
        found = {}
        for note in self.repository.common.glob("worktrees/*/gitdir"):
            mark = pointed_to(note)
            if not mark or self.mounts.over(mark).access is not Access.PRIVATE:
                continue
            kept = self.mounts.backing(mark)
            if kept and real(kept) == kept and os.path.isfile(kept):
                found[mark.parent] = kept.parent
        return found

    def advice(self, command: Sequence[str]) -> str | None:
        """For a command that has failed."""
        for path in home.likely_needs(command):
            layer = self.mounts.over(real(path))
            is_closed = self._is_withheld(real(path))
            is_whole_area = layer.access is Access.PRIVATE and (layer.path == real(path) or layer.lower)
            if os.path.exists(path) and not (self.mounts.is_visible(real(path)) or is_closed or is_whole_area):
                name = re.sub(f"^{re.escape(str(Path.home()))}/", "~/", str(path))
                return f'{name} is hidden. If the command needs it, add to the policy: sandbox: {{show: ["{name}"]}}'
        return None

    def _listed(self, key: str, text: str) -> Path | None:
        def fail(cause: str) -> UsageError:
            return UsageError(f"sandbox.{key}: {text}: {cause}")

        for found in _VARIABLE.finditer(text):
            if not os.environ.get(name := found[1] or found[2]):
                self.missing.append(f"sandbox.{key}: {text}: the variable {name} is not set")
                return None
        written = Path(os.path.abspath(os.path.expanduser(os.path.expandvars(text))))
        try:
            path = Path(os.path.realpath(written, strict=True))
        except OSError as error:
            if "*" in text:
                raise fail("a path here takes no wildcard") from None
            self.missing.append(f"sandbox.{key}: {text}: {error.strerror}")
            return None
        if _KERNEL_FOLDERS.match(str(path)):
            raise fail("the sandbox has its own /proc, /sys and /dev")
        if key == "hide":
            if path in (self.working_folder, ROOT):
                raise fail("the command runs there")
            return path
        if any(map(path.is_relative_to, self._secret)):
            raise fail("it is the proxy's own or a protected file, and stays hidden")
        if self._is_in_project(written) and not self._is_in_project(path):
            raise fail(
                f"a link leads out of the project, and a command could have made it; write {path} if you mean it"
            )
        if key == "sockets" and not path.is_socket():
            raise fail("it is not a unix socket")
        return self._follow(written)

    def _is_withheld(self, path: Path) -> bool:
        """The policy or the proxy wants it hidden, and no default shows it."""
        return any(map(path.is_relative_to, [*self._secret, *self.listed["hide"]]))

    def _is_in_project(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.trees))

    def _follow(self, path: Path) -> Path:
        """The real path. Each link on the way is noted, so that the way is there inside too."""
        for _ in range(_MAX_LINKS):
            link = next((step for step in (*reversed(path.parents), path) if os.path.islink(step)), None)
            if link is None:
                break
            self.mounts.links[link] = target = os.readlink(link)
            path = Path(os.path.normpath(link.parent / target / path.relative_to(link)))
        return path

    def _show(self, path: Path) -> None:
        """Unless the command could have chosen the path, or it would open the whole home."""
        if self.mounts.is_writable(path) or not os.path.exists(path):
            return
        path = self._follow(path)
        layer = self.mounts.over(path)
        if layer.access is Access.PRIVATE and layer.path != path and not self._holds_a_home(path):
            self.mounts.put(path, Access.READ)

    def _holds_a_home(self, path: Path) -> bool:
        return any(real(folder).is_relative_to(path) for folder in home.homes())

    def _close_home(self) -> None:
        """Starting in the home is no request to open all of it."""
        if self.top in map(real, home.homes()) and not any(map(self.top.is_relative_to, self.listed["write"])):
            self.repository, self.trees = None, []
            self.missing.append('your home is no project, and stays hidden unless sandbox.write lists "~"')

    def _cover_host(self) -> None:
        names = {"tmp": "/tmp", "tmp-var": "/var/tmp", "tmp-own": os.environ.get("TMPDIR") or "/tmp"}
        names |= dict(zip(("home", "home-account"), map(str, home.homes()), strict=False))
        for name, written in names.items():
            folder = self._follow(Path(written).absolute())
            is_covered = self.mounts.over(folder).path == folder
            is_open = folder in self.trees or (name.startswith("tmp") and self._is_in_project(folder))
            if os.path.isdir(folder) and not (is_covered or is_open):
                self.mounts.put(folder, Access.PRIVATE, self.folder / name)
        runtime = real(os.environ.get("XDG_RUNTIME_DIR") or ROOT)
        if os.path.isdir(runtime) and self.mounts.over(runtime).path != runtime and not self._is_in_project(runtime):
            self.mounts.put(runtime, Access.PRIVATE)

    def _open_project(self) -> None:
        common = [self.repository.common] if self.repository else []
        for folder in sorted([*self.trees, *common]):
            if not self.mounts.is_writable(folder):
                self.mounts.put(folder, Access.WRITE)
        if real(named := os.environ.get("PWD", "/")) == self.working_folder:
            self._follow(Path(named))

    def _show_programs(self, command: Sequence[str]) -> None:
        for path in home.toolchains():
            self._show(path)
        folders = [Path(folder) for folder in dict.fromkeys(os.get_exec_path()) if os.path.isabs(folder)]
        programs = [Path(found).absolute() for found in map(shutil.which, command[:1]) if found]
        for folder in folders:
            layer = self.mounts.over(real(folder))
            if os.path.isdir(folder) and layer.access is not Access.WRITE and layer.path != ROOT:
                self._show(home.installation_of(folder) or folder)
                with suppress(OSError):
                    programs += [Path(entry) for entry in os.scandir(folder) if entry.is_symlink()]
            self._show(folder)
        for program in programs:
            self._show_program(program)

    def _show_program(self, program: Path, *, is_interpreter: bool = False) -> None:
        target = real(program)
        if self.mounts.is_writable(program) or (self.mounts.is_visible(program) and self.mounts.is_visible(target)):
            return
        if installation := home.installation_of(target.parent):
            self._show(installation)
            if not is_interpreter:
                self._show_program(installation / "bin/python", is_interpreter=True)
        self._show(program)

    def _show_agent(self) -> None:
        """`places` puts a copy over each of these."""
        if not self.agent:
            return
        moved = [row for row in self.agent.moved_by if any(map(row.startswith, self.agent.folders))]
        for written in sorted(map(self.agent.locate, [*self.agent.folders, *moved])):
            path = self._follow(written)
            is_wanted = path.exists() or written in map(self.agent.locate, self.agent.folders)
            if is_wanted and not any(map(path.is_relative_to, self.agent_folders)):
                self.agent_folders[path] = written
                self.mounts.reveal(path)
                # Settings are often links into a folder of dotfiles.
                for entry in [*path.glob("*"), *path.glob("[!.]*/*")][:2000]:
                    if entry.is_symlink() and self._is_the_users_link(written / entry.relative_to(path)):
                        self._show(entry)

    def _is_the_users_link(self, path: Path) -> bool:
        """In the agent's state, the command could have made it."""
        assert self.agent
        rows = [re.sub(r"\{\w+\}", "*", row) for row in self.agent.state]
        return not any(step.match(str(self.agent.locate(row))) for row in rows for step in path.parents)

    def _apply_lists(self) -> None:
        mounts, listed = self.mounts, self.listed
        for path in listed["write"]:
            mounts.clear(path)
            mounts.put(path, Access.WRITE)
        for path in listed["read_only"]:
            mounts.put(path, Access.READ)
        asked_for = {*self.trees, *listed["write"], *listed["read_only"]}
        if self.repository:
            asked_for.add(self.repository.common)
        for path in sorted(listed["hide"]):
            mounts.clear(path, keep=asked_for)
            if mounts.is_visible(path):
                mounts.put(path, Access.HIDDEN)
        for path in listed["show"]:
            mounts.reveal(path)

    def _hide_credentials(self, logins: Sequence[str]) -> None:
        """Where the home is shown or is the project, or a variable has moved one out of it."""
        mounts = self.mounts
        for written, public in home.credentials([*{self.top, self.working_folder}], logins):
            path = real(written)
            is_wanted = any(map(path.is_relative_to, self.agent_folders))
            is_named = any(
                path.is_relative_to(shown) and not self._holds_a_home(shown) for shown in self.listed["show"]
            )
            if is_wanted or is_named or path == self.working_folder:
                continue
            self.closed.append(path)
            if written.name == ".ssh" and public is not None:
                public += home.ssh_includes(written / "config")
            if mounts.is_visible(path) and (os.path.isdir(path) or os.path.isfile(path)):
                self._hide_credential(written, path, has_public=public is not None)
            if any(map(path.is_relative_to, self.listed["hide"])):
                continue
            for item in public or ():
                if mounts.over(path).access is Access.EMPTIED and real(item).is_relative_to(path):
                    mounts.reveal(real(item))
                elif not self._is_in_project(written):
                    self._show(item)

    def _hide_credential(self, written: Path, path: Path, *, has_public: bool) -> None:
        if written.name == ".npmrc":
            self.replace(path, dict(home.package_settings()).get(written, "").encode(), Access.HIDDEN)
        elif written.parent.name in NEED_A_LOGIN_FILE:
            self.replace(path, b"{}" if path.suffix == ".json" else b"", Access.HIDDEN)
        else:
            self.mounts.put(path, Access.EMPTIED if has_public else Access.HIDDEN)

    def _show_settings(self) -> None:
        git_settings, named = home.git_settings(self.working_folder)
        files = dict(home.package_settings())
        files[home.locate("~/.gitconfig")[0]] = git_settings
        files[Path.home() / ".profile"] = home.login_profile()
        for path, text in files.items():
            path = self._follow(path.parent) / path.name
            if not (self._is_withheld(path) or self.mounts.is_visible(path) or self.mounts.is_visible(real(path))):
                self.mounts.links.pop(path, None)
                self.replace(path, os.fsencode(text))
        for path in named:
            if not any(map(real(path).is_relative_to, self.listed["hide"])):
                self._show(path)

    def _protect(self, own: OwnFiles) -> None:
        mounts = self.mounts
        needed: list[str | Path] = [
            sys.prefix,
            sys.base_prefix,
            sys.executable,
            os.path.dirname(sys.executable),
            *proxy_code(),
        ]
        for path in real_paths([self._follow(Path(path)) for path in needed]):
            if path == real(Path.home() / ".local"):  # `pip install --user`, or a Python built with that prefix
                self._show(path / "bin")
            else:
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

    def _lend_caches(self) -> None:
        """An overlay would uncover what is hidden within it."""
        mounts = self.mounts
        closed = [*self._secret, *self.listed["hide"], *self.listed["read_only"], *self.listed["write"], *self.trees]
        for written in home.caches():
            lower = real(written)
            if any(lower.is_relative_to(path) or path.is_relative_to(lower) for path in closed):
                continue
            path = self._follow(written)
            if any(layer.access is not Access.READ for layer in mounts.below(path)):
                continue
            mounts.clear(path)
            name = re.sub(r"\W+", "-", str(path)).strip("-")[-200:]
            mounts.add(Mount(path, Access.PRIVATE, self.folder / "caches" / name, lower=lower))

    def replace_ssh_settings(self) -> None:
        """ssh refuses an included file that is root's, since root is nobody in a user namespace."""
        for path in home.ssh_includes(_SSH_SETTINGS):
            with suppress(OSError):
                self.replace(path, path.read_bytes())

    def cover_sockets(self) -> None:
        """Show the listed sockets, and cover the host's datagram sockets, which can be sent to without connecting."""
        for path in self.listed["sockets"]:
            self.mounts.reveal(path)
        for line in Path("/proc/net/unix").read_bytes().splitlines()[1:]:
            fields = line.split(maxsplit=7)
            if len(fields) == 8 and fields[7].startswith(b"/") and fields[4] == b"%04X" % socket.SOCK_DGRAM:
                path = real(os.fsdecode(fields[7]))
                is_closed = path not in self.listed["sockets"] and not _KERNEL_FOLDERS.match(str(path))
                with suppress(OSError):
                    if is_closed and self.mounts.is_visible(path) and path.is_socket():
                        self.mounts.put(path, Access.REPLACED, Path(os.devnull))
