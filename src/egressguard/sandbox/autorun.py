"""Finds the files that something outside the sandbox will run, or take commands from, without being asked to."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from egressguard.sandbox import home
from egressguard.sandbox.git import Repository, git_folder, linked_repositories, pointed_to
from egressguard.sandbox.git_settings import Setting, read_settings
from egressguard.sandbox.mounts import real

SEARCH_DEPTH = 4
_NOT_SEARCHED = frozenset(
    {"node_modules", "site-packages", "__pycache__", ".venv", ".git", ".cache", ".npm", ".cargo", ".rustup", ".local"}
)
_AGENT_SETTINGS = (
    r"settings[\w.]*\.json|[\w.-]*config\.toml|[\w-]*(?:hooks|mcp|mcp-config)\.json|trustedFolders\.json|\.env"
    r"|hooks|commands|agents?|skills|plugins|extensions|policies|prompts|scripts|bin|local|packages|pkg"
    r"|[^.].*\.(?:sh|py|[cm]?js|ts)"
)
# In each of these folders, the names that count.
_SETTINGS_FOLDERS = {
    **dict.fromkeys(
        (".claude", ".gemini", ".qwen", ".agents", ".cursor", ".copilot", ".cline", ".pi"), re.compile(_AGENT_SETTINGS)
    ),
    ".codex": re.compile(f"{_AGENT_SETTINGS}|rules"),
    ".vscode": re.compile(r"(?:mcp|tasks)\.json"),
}
_WHOLE = (".mcp.json", ".claude.json", ".husky", ".opencode", "opencode.json", "opencode.jsonc", ".aider.conf.yml")
NAMES = frozenset({*_WHOLE, *_SETTINGS_FOLDERS})
_GIT_SETTINGS = ("config", "config.worktree")
_GIT_SETTINGS_AT_HOME = ("~/.gitconfig", "~/.config/git/config")
_AT_HOME = """
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bashrc.d .profile .pam_environment .zshrc .zshenv
    .zprofile .zlogin .zlogout .kshrc .cshrc .tcshrc .login .xinitrc .xprofile .xsessionrc .tmux.conf .vimrc
    .ssh/config .ssh/rc .ssh/authorized_keys .ssh/authorized_keys2 .config/fish .config/zsh .config/systemd
    .config/autostart .config/environment.d .config/opencode .config/goose/config.yaml .local/share/systemd
    .local/bin bin
"""


class Survey:
    def __init__(self) -> None:
        self.points: dict[Path, bool] = {}  # each file or folder, and whether it is a file of git's settings
        self.deferred: set[Path] = set()  # points that are put right only at the end
        self.folders: set[Path] = set()  # where a change may add one


class LaunchPoints:
    def __init__(
        self,
        roots: Iterable[Path],
        fixed: Iterable[Path],
        repository: Repository | None,
        is_writable: Callable[[Path], bool],
    ) -> None:
        """`roots` are searched, and `fixed` count wherever they are. With no roots, nothing else does."""
        self._roots, self._is_writable = list(roots), is_writable
        at_home = [path for name in _AT_HOME.split() for path in home.locate(f"~/{name}")] if self._roots else []
        self._fixed = [*fixed, *(path for path in at_home if is_writable(real(path)))]
        self._other_settings = [path for name in _GIT_SETTINGS_AT_HOME for path in home.locate(name)]
        self._agent_folders = [(place, name) for name in _SETTINGS_FOLDERS for place in home.locate(f"~/{name}")]
        self.main_sites = {*self._roots, Path.home().resolve()} if self._roots else set()
        self.main_sites |= {repository.top} if repository and self._roots else set()
        self.sites = set(self.main_sites)  # folders that hold a repository or an agent's settings
        self.search()
        # The hooks and files that settings name are followed only now. Such a setting that appears later is taken out.
        self._is_at_start = True
        self.find()
        self._is_at_start = False

    def search(self, *, ask_git: bool = True) -> None:
        """The slow part: look through the roots for sites. A command could keep git waiting."""
        level = self._roots
        for _ in range(SEARCH_DEPTH + 1):
            below = []
            for folder in level:
                entries = _entries(folder)
                names = {entry.name for entry in entries}
                if ".git" in names or not NAMES.isdisjoint(names) or _is_git_folder(names):
                    self.sites.add(folder)
                below += [
                    Path(entry)
                    for entry in entries
                    if entry.name not in _NOT_SEARCHED
                    and entry.is_dir(follow_symlinks=False)
                    and (folder.name not in NAMES or entry.name == "worktrees")
                ]
            level = below
        waiting = [site for site in self.sites if ask_git and self._is_writable(site)]
        while waiting:
            linked = {real(path) for path in linked_repositories(waiting.pop())} - self.sites
            self.sites |= linked
            waiting += linked

    def covers(self, repository: Path) -> bool:
        """Whether no hook can be planted in it unseen. Git tries its name with .git added too."""
        places = [real(f"{repository}{end}") for end in ("", ".git")]
        return all(
            not self._is_writable(place)
            or any(
                len(steps := place.relative_to(root).parts) <= SEARCH_DEPTH
                and _NOT_SEARCHED.union(NAMES).isdisjoint(steps[:-1] if place.name == ".git" else steps)
                for root in filter(place.is_relative_to, self._roots)
            )
            for place in places
        )

    def find(self) -> Survey:
        """The quick part: what is at the sites now. A point need not exist."""
        found = Survey()
        for path in self._fixed:
            self._add(found, path)
        if self._roots:
            for path in list(self._other_settings):
                self._add_git_settings(found, path, self._roots[0], set())
            for place, name in self._agent_folders:
                self._add_settings_folder(found, place, name)
        seen: set[Path] = set()
        for site in self.sites:
            names = {entry.name for entry in _entries(site)}
            found.folders.add(site)
            before, git_folders = set(found.points), []
            for name in names & NAMES:
                if name in _SETTINGS_FOLDERS:
                    self._add_settings_folder(found, site / name, name)
                else:
                    self._add(found, site / name)
            if ".git" in names and site not in self.main_sites:
                # A clone brings its settings along, and a commit there must not take them for deleted.
                found.deferred |= {point for point in found.points.keys() - before if site in point.parents}
            if ".git" in names:
                git_folders = self._follow(found, site / ".git", git_folder(site))
            self._add_git_folders(found, git_folders + [site] * _is_git_folder(names), site, seen)
        found.folders = set(filter(self._is_writable, found.folders))
        return found

    def _add(self, found: Survey, path: Path, is_git_settings: bool = False) -> None:
        """A link counts, and so does what it leads to."""
        target = real(path)
        links = [real(step.parent) / step.name for step in (path, *path.parents) if os.path.islink(step)]
        for point in filter(self._is_writable, (*links, target)):
            found.points[point] = is_git_settings and point == target and found.points.get(point, True)
            found.folders.add(next(folder for folder in point.parents if os.path.isdir(folder)))

    def _add_settings_folder(self, found: Survey, folder: Path, kind: str) -> None:
        found.folders.add(real(folder))
        if os.path.islink(folder) and self._is_writable(link := real(folder.parent) / folder.name):
            found.points[link] = False
        for entry in _entries(folder):
            if _SETTINGS_FOLDERS[kind].fullmatch(entry.name):
                self._add(found, folder / entry.name)

    def _follow(self, found: Survey, pointer: Path, folder: Path | None) -> list[Path]:
        """The folder, if we keep watch there. Otherwise the pointer counts itself."""
        if folder and self._is_writable(folder):
            return [folder]
        if folder and self._is_writable(pointer):
            found.points[pointer] = False
        return []

    def _add_git_folders(self, found: Survey, waiting: list[Path], top: Path, seen: set[Path]) -> None:
        while waiting:
            if (folder := waiting.pop()) in seen:
                continue
            seen.add(folder)
            found.folders.add(folder)
            self._add(found, folder / "hooks")
            for name in _GIT_SETTINGS:
                self._add_git_settings(found, folder / name, top, seen)
            waiting += self._follow(found, folder / "commondir", pointed_to(folder / "commondir"))
            waiting += [*_git_folders_in(folder / "worktrees"), *_git_folders_in(folder / "modules")]

    def _add_git_settings(self, found: Survey, file: Path, top: Path, seen: set[Path]) -> None:
        self._add(found, file, is_git_settings=True)
        if not self._is_at_start or (target := real(file)) in seen:
            return
        seen.add(target)
        for key, value in _settings_in(target):
            if key == "core.hookspath" and value and not top.is_relative_to(os.path.realpath(top / value)):
                self._fixed.append(top / os.path.expanduser(value))
            elif re.fullmatch(r"include(?:if\..+)?\.path", key):
                self._other_settings.append(included := file.parent / os.path.expanduser(value))
                self._add_git_settings(found, included, top, seen)


def _settings_in(file: Path) -> list[Setting]:
    content = file.read_bytes() if os.path.isfile(file) and os.access(file, os.R_OK) else b""
    return read_settings(content) or [] if re.search(rb"(?i)hookspath|include", content) else []


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _is_git_folder(names: set[str]) -> bool:
    return "HEAD" in names and ("commondir" in names or {"objects", "refs"} <= names)


def _git_folders_in(folder: Path, depth: int = SEARCH_DEPTH) -> Iterator[Path]:
    """A submodule's name may have slashes in it."""
    for entry in _entries(folder):
        if os.path.lexists(Path(entry, "HEAD")):
            yield real(entry)
        elif depth and entry.is_dir(follow_symlinks=False):
            yield from _git_folders_in(Path(entry), depth - 1)
