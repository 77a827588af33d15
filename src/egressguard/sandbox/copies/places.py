"""Finds what runs later, and gives the command a copy of each such place that can take a mount."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from egressguard.core.files import DRAFT
from egressguard.sandbox.copies import settings
from egressguard.sandbox.copies.kinds import Kind, Kinds
from egressguard.sandbox.copies.scan import GIT_FOLDER, WHOLE, Scan
from egressguard.sandbox.files import contents, home
from egressguard.sandbox.files.git import Repository, git, git_folder
from egressguard.sandbox.files.mounts import PROTECTING, Access, Mount, real
from egressguard.sandbox.files.view import View

GIT_SETTINGS = ("config", "config.worktree")
KEEPER_OF_FOLDER = f"{DRAFT}keep"  # an empty folder that git ignores, so `git clean` leaves the copy alone
_DEPTH_ELSEWHERE = 4
_LARGE_FILES, _LARGE_BYTES = 2000, 50 * 1024 * 1024
_EXEC_LINE = re.compile(rb"(?m)^[ \t]*(?:x|exec)[ \t]")
_VENDORED = re.compile(r"/(?:node_modules|site-packages|vendor|vendored|third[_-]party|bower_components|Pods|deps)/")


@dataclass(eq=False)
class Place:
    real: str
    copy: str
    kind_of: Callable[[str], Kind]
    is_main: bool = True  # it can't be moved or removed
    is_agents: bool = False
    is_single: bool = False  # a file of the project's, and not a folder
    is_tracked: bool = False  # one of those that git must be able to replace
    mounted: set[str] = field(default_factory=set)  # paths within it that are layers of their own, from its top

    def is_skipped(self, name: str) -> bool:
        return name in self.mounted or (self.is_agents and self.kind_of(self.real + name) is Kind.APART)


class Places:
    def __init__(self, view: View, policy: Sequence[Path], autorun: Sequence[str], cache: Path | None) -> None:
        """Without a `cache` for the scan this is a rehearsal, which changes nothing."""
        self.view, self._rows, mounts = view, autorun, view.mounts
        self.copies: list[Place] = []
        self.placeholders: list[Path] = []
        self.empty_files: dict[Path, bytes] = {}  # to be made if they are missing, for mounts to stand on
        self.uncopied: set[Path] = set()  # what counts besides the names that the scan finds
        self.kinds = Kinds(view, policy, autorun)
        self._home = str(real(Path.home()))
        self.read_only: list[Path] = []  # the policy's files that git has no need to replace
        self._excluded: list[Path] = []
        rows = [row for row in autorun if row[0] not in "~/*" and not row.startswith(".git/")]
        self.names = {row.partition("/")[0] for row in rows}
        self.roots = self._roots()
        skipped = {str(layer.path) for layer in mounts.layers if layer.access is not Access.WRITE}
        self.scan = Scan(self.roots, {*self.names, ".git"}, {*skipped, *self.roots, *map(str, view.agent_folders)})
        if cache:
            self.sites = self.scan.first(cache, view)
        else:
            self.sites = self.scan.sites()
        self._add_agent()
        self._add_policy(policy)
        if view.is_contained:
            self._add_placeholders({row.partition("/")[0] for row in rows if "/" in row and row[0] == "."} | {".husky"})
            self._add_main_sites()
            self._add_other_sites()
            self._add_home()
        for place in self.copies:
            if place.is_main:
                place.mounted |= {str(layer.path)[len(place.real) :] for layer in mounts.below(Path(place.real))}
        self._spare_git()

    def _roots(self) -> dict[str, int]:
        view, roots = self.view, {}
        if not view.is_contained:
            return {}
        for layer in view.mounts.layers:
            if layer.access is Access.WRITE and layer.path.is_dir():
                is_searched = layer.path not in view.listed["write"] or layer.path in view.trees
                if is_searched and not Path(self._home).is_relative_to(layer.path):
                    roots[str(layer.path)] = WHOLE
                else:
                    roots[str(layer.path)] = _DEPTH_ELSEWHERE
        for tree in view.trees:
            if view.mounts.is_writable(tree) and not any(map(tree.is_relative_to, set(view.trees) - {tree})):
                roots.setdefault(str(tree), WHOLE)
        return roots

    def is_vendored(self, site: str) -> bool:
        """A package is checked against its checksums, and nobody opens it as a project."""
        root = max((root for root in self.roots if f"{site}/".startswith(f"{root}/")), key=len, default="")
        if site == str(self.view.working_folder):
            return False
        if _VENDORED.search(f"{site.removeprefix(root)}/"):
            return True
        return site != root and os.path.exists(f"{site}/.cargo-checksum.json")

    def _copy(
        self, path: Path, kind_of: Callable[[str], Kind], *, is_main: bool = True, is_agents: bool = False
    ) -> Place:
        mounts = self.view.mounts
        copy = self.view.folder / "copies" / hashlib.sha256(bytes(path)).hexdigest()[:16] / path.name
        place = Place(str(path), str(copy), kind_of, is_main, is_agents)
        self.copies.append(place)
        if kind_of is _git_settings:
            # Git replaces its settings by renaming, and does that beside the target of a link.
            beside = self.view.links_folder / copy.parent.name
            mounts.put(self.view.links_folder, Access.READ)
            mounts.put(beside, Access.COPY, copy.parent)
            mounts.add(Mount(path, Access.COPY, beside.with_suffix(".link"), is_link=True))
        else:
            mounts.put(path, Access.COPY, copy)
        if place.is_main:
            mounts.pinned.add(path)
            self._divide(place, path)
        elif os.path.isdir(f"{path}/worktrees"):
            mounts.put(path / "worktrees", Access.WRITE)
            place.mounted.add("/worktrees")
        return place

    def _copy_single(self, path: Path, kind_of: Callable[[str], Kind], *, is_main: bool, is_tracked: bool) -> None:
        place = self._copy(path, kind_of, is_main=is_main)
        place.is_single, place.is_tracked = True, is_tracked
        self._excluded.append(path)

    def _divide(self, place: Place, folder: Path) -> None:
        """Some of a folder is better mounted than copied."""
        if not folder.is_dir():
            return
        mounts = self.view.mounts
        for path in folder.glob("*"):
            if not (place.is_agents or path.is_dir() or path.is_symlink()):
                continue
            kind = place.kind_of(str(path))
            if kind is Kind.APART or mounts.over(path).access is not Access.COPY:
                continue
            if path.is_symlink():
                self._add_target(path, kind)
            elif kind is Kind.STATE and (path.is_dir() or path.suffix == ".jsonl"):
                mounts.put(path, Access.WRITE)
            elif not path.is_dir():
                continue
            elif place.is_agents and self.kinds.agent and self.kinds.agent.has_rows_below(str(path)):
                self._divide(place, path)
            elif kind is Kind.PASSES and (path.name == "worktrees" or _is_large(path)):
                mounts.put(path, Access.WRITE)
            elif place.is_agents and _is_large(path):
                place.mounted.add(str(path)[len(place.real) :])
                if kind is Kind.RUNS_LATER:
                    mounts.put(path, Access.READ)
            else:
                for link in filter(Path.is_symlink, path.glob("*")):
                    self._add_target(link, kind)

    def _add_target(self, link: Path, kind: Kind) -> None:
        if kind in (Kind.RUNS_LATER, Kind.KEYED) and not self.view.top.is_relative_to(real(link)):
            self._add(real(link), self.kinds.of_whole)

    def _add(self, path: Path, kind_of: Callable[[str], Kind], *, is_main: bool = True) -> None:
        if not self.view.mounts.is_writable(path) or self.kinds.is_lifted(str(path)):
            return
        if path.is_symlink():
            self.uncopied.add(path)
            self._add_target(path, Kind.RUNS_LATER)
        elif path.is_dir() or path in self.placeholders or (path.is_file() and kind_of is _git_settings):
            self._copy(path, kind_of, is_main=is_main)
        elif is_main and path.is_file():
            self._copy_single(path, kind_of, is_main=True, is_tracked=self._is_tracked(path))
        elif is_main:
            self.uncopied.add(path)

    def _is_tracked(self, path: Path) -> bool:
        repository = Repository.around(path.parent)
        return repository is not None and repository.contents([""], [path]) != [None]

    def give_up_tracked(self) -> None:
        """Without a broker, git could not replace them."""
        for place in [place for place in self.copies if place.is_tracked]:
            self.copies.remove(place)
            self.view.mounts.remove(Path(place.real))
            self.uncopied.add(Path(place.real))

    def _add_agent(self) -> None:
        view, agent = self.view, self.kinds.agent
        for path in view.agent_folders:
            if agent and agent.row_of(str(path))[0] is Kind.KEYED:
                self.empty_files[path] = b"{}\n"
            if view.mounts.is_visible(path) and path not in view.listed["read_only"]:
                self._copy(path, self.kinds.at_agent, is_agents=True)

    def _add_policy(self, policy: Sequence[Path]) -> None:
        for written in policy:
            path = real(written)
            links = [real(step.parent) / step.name for step in (written, *written.parents) if step.is_symlink()]
            self.uncopied.update(filter(self.view.mounts.is_writable, links))
            if not self.view.mounts.is_writable(path) or self.kinds.is_lifted(str(path)):
                continue
            if self._is_tracked(path):
                self._add(path, self.kinds.of_whole)
            else:
                self.view.mounts.put(path, Access.READ)
                self.read_only.append(path)

    def _add_placeholders(self, folders: set[str]) -> None:
        """A folder that is missing gets an empty one, for its copy to stand on."""
        view = self.view
        own = {row.partition("/")[0] for row in view.agent.autorun} if view.agent else set()
        for site in dict.fromkeys([view.top, view.working_folder]):
            # `git clone URL .` and project generators want an empty folder.
            if view.mounts.is_writable(site) and set(os.listdir(site)) - {".git"}:
                wanted = [site / name for name in sorted(folders)]
                wanted += [site / name / "worktrees" for name in sorted(folders & own) if view.repository]
                self.placeholders += [path for path in wanted if not os.path.lexists(path)]
        self.placeholders = [path for path in self.placeholders if view.mounts.is_writable(path)]
        for path in self.placeholders:
            if path.name == "worktrees" and real(path) == path:
                view.mounts.put(path, Access.WRITE)
                self._excluded.append(path)

    def _add_main_sites(self) -> None:
        """Where an agent or an editor is likely to be started."""
        view = self.view
        trees = [tree for tree in view.trees if str(tree) in self.roots]
        for site in dict.fromkeys([*trees, view.top, view.working_folder]):
            for name in sorted(self.names):
                self._add(site / name, self.kinds.in_project)
            if (site / ".git").is_file() and git_folder(site):
                view.mounts.put(real(site / ".git"), Access.READ)
        if view.repository and view.mounts.is_writable(common := view.repository.common):
            self.placeholders += [common / "hooks"]
            self._add(common / "hooks", self.kinds.of_whole)
            for file in {common / "config", view.repository.own / "config.worktree"}:
                self._add_git_settings(file)

    def _add_git_settings(self, file: Path, depth: int = 5) -> None:
        """With the hooks and the further settings that they name."""
        content = contents.read(str(file := real(file)))
        if self.view.mounts.is_writable(file) and (content is None or self._is_tracked(file)):
            self.uncopied.add(file)
        else:
            self._add(file, _git_settings)
        if not (depth and content and re.search(rb"(?i)hookspath|include", content.data)):
            return
        try:
            values = settings.parse("git", content.data)
        except ValueError:
            return
        for (key,), [*_, value] in values.items():
            if key == "core.hookspath" and value:
                self._add_target(self.view.top / os.path.expanduser(value), Kind.RUNS_LATER)
            elif re.fullmatch(r"include(?:if\..+)?\.path", key):
                self._add_git_settings(file.parent / os.path.expanduser(value), depth - 1)

    def _add_other_sites(self) -> None:
        """What a build makes, and a worktree, must stay removable."""
        view = self.view
        inner = tuple(f"{tree}/" for tree in view.trees if str(tree) not in self.roots or "/worktrees/" in str(tree))
        sites = [site for site in sorted(self.sites) if not (self.is_vendored(site) or f"{site}/".startswith(inner))]
        ignored: set[str] = set()
        if view.repository:
            below = [site for site in sites if site.startswith(f"{view.top}/") and "/.git/" not in f"{site}/"]
            ignored = view.repository.ignored(below)
        others = []
        for site in sites:
            if site.removesuffix("/.git") in ignored:
                continue
            for name in self.sites[site]:
                if name == GIT_FOLDER:
                    self._add(Path(site, "hooks"), self.kinds.of_whole, is_main=False)
                    self._add(Path(site, "config"), _git_settings, is_main=False)
                elif name != ".git":
                    self._add(Path(site, name), self.kinds.in_project, is_main=False)
                    others.append(Path(site, name))
        self._add_tracked(others)

    def _add_tracked(self, paths: list[Path]) -> None:
        """The single files among them that are in the project's index."""
        view = self.view
        if not view.repository:
            return
        files = [path for path in paths if view.top in path.parents and path.is_file() and not path.is_symlink()]
        for path, staged in zip(files, view.repository.contents([""], files), strict=True):
            if staged is not None and view.mounts.is_writable(path) and not self.kinds.is_lifted(str(path)):
                self._copy_single(path, self.kinds.in_project, is_main=False, is_tracked=True)

    def _add_home(self) -> None:
        """These matter where the home is writable, or where they are links into the project."""
        for name in ("~/.gitconfig", "~/.config/git/config"):
            self._add_git_settings(home.locate(name)[0])
        for row in dict.fromkeys(self._rows):
            if row.startswith("~/") and "*" not in row:
                path = home.locate(row)[0]
                if self._home in self.roots or os.path.lexists(path):
                    self._add(real(path.parent) / path.name, self.kinds.of_whole)
                    self._add_target(path, Kind.RUNS_LATER)

    def _spare_git(self) -> None:
        """`git add -A`, `stash -u` and `clean` must pass over what they can't read or remove."""
        view, repository = self.view, self.view.repository
        if not repository:
            return
        closed = [layer.path for layer in view.mounts.layers if layer.access in PROTECTING[1:]]
        closed = [path for path in closed if repository.top in path.parents]
        # Git would take a tracked file that it can't see for changed. The history has its staged content anyway.
        names = [f":(literal){path}" for path in closed]
        listing = git(repository.top, "ls-files", "-z", "--", *names) if closed else None
        tracked = [repository.top / name for name in (listing or "").split("\0")[:-1]]
        for path, data in zip(tracked, repository.contents([""], tracked), strict=True):
            if data is not None and os.path.isfile(path) and real(path) == path:
                view.substitute(path, data, Access.REPLACED)
        lines = [KEEPER_OF_FOLDER]
        for path in (*closed, *self._excluded, *self.read_only):
            if repository.top in path.parents:
                name = re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(path.relative_to(repository.top)))
                lines.append("/" + name.replace("\n", "?"))
        exclude = repository.common / "info/exclude"
        if real(exclude) == exclude and view.mounts.is_writable(exclude):  # a link could lead to a hidden file
            content = contents.read(str(exclude))
            view.substitute(exclude, b"\n".join([content.data if content else b"", *map(os.fsencode, lines), b""]))
            self.empty_files[exclude] = b""

    def files_in(self, site: str, names: Sequence[str], covered: set[str]) -> Iterator[str]:
        """What runs later at a site, apart from the places that have a copy."""
        for name in names:
            if name == GIT_FOLDER:
                yield from (f"{site}/{file}" for file in (*GIT_SETTINGS, "commondir"))
                yield from _commands_of_rebase(site)
                name = "hooks"
            elif name == ".git":
                yield f"{site}/.git"
                continue
            elif self.is_vendored(site):
                continue
            if (top := f"{site}/{name}") in covered:
                continue
            for path, status in contents.walk(top, {*covered, f"{top}/worktrees"}.__contains__):
                is_hook = name == "hooks" and not path.endswith(".sample")
                if is_hook or stat.S_ISLNK(status.st_mode) or (name != "hooks" and self.kinds.runs_later(path)):
                    yield path


def _git_settings(_path: str) -> Kind:
    return Kind.KEYED


def _commands_of_rebase(git_folder: str) -> Iterator[str]:
    """The list of an unfinished rebase, if `git rebase --continue` would run a command from it."""
    for path, status in contents.walk(f"{git_folder}/rebase-merge"):
        if stat.S_ISLNK(status.st_mode):
            yield path
        elif path.endswith("/git-rebase-todo"):
            todo = contents.read(path)
            if todo and (status.st_size > contents.MAX_BYTES or _EXEC_LINE.search(todo.data)):
                yield path


def _is_large(folder: Path) -> bool:
    sizes = [status.st_size for _, status in islice(contents.walk(str(folder)), _LARGE_FILES)]
    return len(sizes) == _LARGE_FILES or sum(sizes) > _LARGE_BYTES
