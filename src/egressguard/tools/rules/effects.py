"""What a command does that other tools' rules speak of. Such a rule can refuse the command, and never allows it."""

import glob
import os
from collections.abc import Iterator
from itertools import islice, pairwise

from egressguard.core.home import expand_home
from egressguard.policy import resolve_path
from egressguard.policy.ruleset import PUSH_TOOL
from egressguard.shell import UNKNOWN, Command
from egressguard.shell.model import locate
from egressguard.shell.operands import DISCARDED, Copy, FileAccess, changed_by_name, copy_of, shows_content, unpacks
from egressguard.shell.options import Options
from egressguard.tools.engine import Engine, ToolCheck
from egressguard.tools.folders import Folder
from egressguard.tools.places import is_scratch

_MAX_PATH_LENGTH, _MAX_GLOB_DEPTH, _MAX_GLOB_MATCHES = 4096, 2, 200


class Effects:
    """For the commands of one line, in their order."""

    def __init__(self, engine: Engine, check: ToolCheck) -> None:
        self._engine, self._check = engine, check
        self._done: set[FileAccess | Folder] = set()
        self._written: list[str] = []
        self._real_paths: dict[str, str] = {}

    def add(self, command: Command, accesses: list[FileAccess]) -> None:
        copy = copy_of(command)
        if copy and self._copy(copy):
            # In `cp docs/* .` the glob stands for what is in docs, and not for what is here already.
            accesses = [item for item in accesses if not (item.writes and glob.has_magic(item.path))]
        reads_matter = self._engine.has_patterns and shows_content(command)
        for access in accesses + changed_by_name(command):
            changes = access.writes or access.deletes
            if not (changes or reads_matter) or access in self._done or not _can_be_found(access.path):
                continue
            self._done.add(access)
            if changes:
                self._change(command, access)
            else:
                for path in self._expanded(access.path):
                    self._check.side_effects.append(("fs.read", resolve_path(path, self._engine.root)))
        if command.program == "git" and command.verb[:1] == ["push"]:
            self._check.side_effects += [(PUSH_TOOL, ref) for ref in _pushed_refs(command.verb[1:])]

    def delete_folder(self, path: str, names: str = "*", excluded: tuple[str, ...] = ()) -> None:
        source = self._on_disk(path)
        if os.path.isdir(source):
            self._change_folder(Folder(path, source, deletes=True, names=names, excluded=excluded))
        elif not os.path.lexists(source):
            self._change_folder(Folder(path, "", deletes=True, is_unseen=True, names=names, excluded=excluded))

    def _change(self, command: Command, access: FileAccess) -> None:
        paths = self._expanded(access.path)
        for path in paths:
            self._change_file(path, deletes=access.deletes)
        if access.deletes:
            if command.program == "rm" and not _is_recursive(command):
                return
            folder, name = os.path.split(paths[0])
            if command.program == "find" or (name == "*" and not os.path.isdir(self._on_disk(folder))):
                self.delete_folder(folder or ".", name)
            for path in paths:
                self.delete_folder(path)
        elif unpacks(command) and not f"{self._engine.root}/".startswith(self._on_disk(paths[0]).rstrip("/") + "/"):
            # An archive that is unpacked in the project's root could hold anything, as a script could do anything.
            self._change_folder(Folder(paths[0], "", is_unseen=True))

    def _copy(self, copy: Copy) -> bool:
        """Whether the sources are globs whose every match is now accounted for."""
        if not _can_be_found(copy.target):
            return False
        target = _encodable(copy.target)
        is_into = copy.is_into_folder or os.path.isdir(self._on_disk(target))
        is_matched = not glob.has_magic(target)
        for typed in dict.fromkeys(copy.sources):
            path, *matches = self._expanded(typed[-_MAX_PATH_LENGTH:])
            is_matched = is_matched and 0 < len(matches) < _MAX_GLOB_MATCHES
            for source in matches or [path]:
                name = os.path.basename(source.rstrip("/"))
                if copy.merges(source) or name == "*":
                    self._fill(target, source, copy)
                    continue
                if matches:
                    self._change_file(os.path.join(target, name), deletes=False)
                self._fill(os.path.join(target, name), source, copy)
                if not is_into:
                    self._fill(target, source, copy)
        return is_matched

    def _fill(self, path: str, typed_source: str, copy: Copy) -> None:
        if not copy.takes_folders:
            return
        source = self._on_disk(typed_source)
        if os.path.isdir(source):
            has_changed = any(written.startswith(f"{source}/") for written in self._written)
            self._change_folder(Folder(path, source, is_unseen=has_changed, excluded=copy.excluded))
        elif not os.path.lexists(source) and not os.path.splitext(source)[1]:  # notes.txt is hardly a folder
            self._change_folder(Folder(path, "", is_unseen=True, excluded=copy.excluded))
        if copy.empties_target:
            self.delete_folder(path, excluded=copy.excluded)

    def _change_file(self, path: str, *, deletes: bool) -> None:
        self._check.check_time()
        on_disk = self._on_disk(path)
        self._written.append(on_disk)
        self._check.findings += self._engine.places.judge_change(path, on_disk, deletes=deletes)
        self._tell_rules(path, deletes=deletes)

    def _change_folder(self, folder: Folder) -> None:
        engine = self._engine
        if folder in self._done:
            return
        self._done.add(folder)
        self._check.check_time()
        if not (folder.deletes and is_scratch(self._on_disk(folder.path), engine.root)):
            for path in map(_encodable, islice(engine.autorun_folders.spelled_below(folder), 1)):
                self._check.findings += engine.places.judge_change(path, self._on_disk(path), deletes=folder.deletes)
        for path in (*engine.guarded_folders.spelled_below(folder), *engine.guarded_folders.found_below(folder)):
            self._tell_rules(_encodable(path), deletes=folder.deletes)

    def _tell_rules(self, path: str, *, deletes: bool) -> None:
        if not self._engine.has_patterns:
            return
        resource = resolve_path(path, self._engine.root)
        self._check.side_effects.append(("fs.write", resource))
        if deletes:
            self._check.side_effects.append(("fs.delete", resource))

    def _on_disk(self, path: str) -> str:
        if path not in self._real_paths:
            self._real_paths[path] = os.path.realpath(locate(expand_home(path), self._engine.root))
        return self._real_paths[path]

    def _expanded(self, path: str) -> list[str]:
        """The path, and then the files that it matches now if it is a glob."""
        path = _encodable(path)
        if not glob.has_magic(path) or sum(map(glob.has_magic, path.split("/"))) > _MAX_GLOB_DEPTH:
            return [path]
        self._check.check_time()
        matches = glob.iglob(expand_home(path), root_dir=self._engine.root)
        return [path, *map(_encodable, islice(matches, _MAX_GLOB_MATCHES))]


def _is_recursive(command: Command) -> bool:
    options = Options(command.arguments)
    return options.has("-r", "-R") or options.abbreviates("--recursive") or command.dialect != "bash"


def _can_be_found(path: str) -> bool:
    return not (path.startswith(UNKNOWN) or path in DISCARDED or len(path) > _MAX_PATH_LENGTH)


def _encodable(path: str) -> str:
    """The shell ends a word at a NUL."""
    return path.partition("\0")[0].encode(errors="replace").decode()


def _pushed_refs(arguments: list[str]) -> Iterator[str]:
    options = Options(arguments, ("-o", "--push-option", "--repo", "--receive-pack", "--exec"))
    if options.has("-n", "--dry-run"):
        return
    for before, refspec in pairwise(options.operands):
        ref = refspec.rpartition(":")[2].lstrip("+")
        if before == "tag":
            ref = f"tags/{refspec}"
        if ref.startswith(("heads/", "tags/")):
            ref = f"refs/{ref}"
        if ref not in ("HEAD", "@", "", "tag") and UNKNOWN not in ref:
            yield ref
