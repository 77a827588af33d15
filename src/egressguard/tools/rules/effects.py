"""What a command does that other tools' rules speak of. Such a rule can refuse the command, and never allows it."""

import glob
import os
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from egressguard.core.home import expand_home
from egressguard.policy.ruleset import PUSH_TOOL
from egressguard.shell import UNKNOWN, Command
from egressguard.shell.operands import DISCARDED, Copy, FileAccess, changed_by_name, is_recursive, shows_content
from egressguard.shell.options import Options
from egressguard.tools.check import ToolCheck
from egressguard.tools.folders import Folder, TooManyFiles
from egressguard.tools.places import is_scratch

_MAX_PATH_LENGTH, _MAX_GLOB_DEPTH = 4096, 2
_FIRST_MATCHES = 200  # of a glob, which are all judged. Of the rest, only folders, links and guarded paths are.


class Effects:
    """For the commands of one line, in their order."""

    def __init__(self, check: ToolCheck) -> None:
        self._engine, self._check = check.engine, check
        self._done: set[FileAccess | Folder] = set()
        self._changed_folders: set[str] = set()

    def add(self, command: Command, accesses: list[FileAccess], copy: Copy | None) -> None:
        if copy and self._copy(copy):
            # In `cp docs/* .` the glob stands for what is in docs, and not for what is here already.
            accesses = [item for item in accesses if not (item.writes and glob.has_magic(item.path))]
        reads_matter = self._engine.has_patterns and shows_content(command)
        takes_folders = command.program != "rm" or command.dialect != "bash" or is_recursive(Options(command.arguments))
        for access in accesses + changed_by_name(command):
            changes = access.writes or access.deletes
            if not (changes or reads_matter) or access in self._done or not _can_be_found(access.path):
                continue
            if takes_folders:  # or a later `rm -r` of the same path has more to judge
                self._done.add(access)
            if changes:
                self._change(command, access, takes_folders)
            else:
                for path in self._expanded(access.path, self._engine.guarded_from_reads.matches):
                    self._check.side_effects.append(("fs.read", self._check.resolve(path)))
        if command.program == "git" and command.verb[:1] == ["push"]:
            self._check.side_effects += [(PUSH_TOOL, ref) for ref in _pushed_refs(command.verb[1:])]

    def delete_folder(self, path: str, names: str = "*", excluded: tuple[str, ...] = ()) -> None:
        source = self._on_disk(path)
        if os.path.isdir(source):
            self._change_folder(Folder(path, source, deletes=True, names=names, excluded=excluded))
        elif not os.path.lexists(source):
            self._change_folder(Folder(path, "", deletes=True, is_unseen=True, names=names, excluded=excluded))

    def _change(self, command: Command, access: FileAccess, takes_folders: bool) -> None:
        paths = self._expanded(access.path, self._is_guarded)
        for path in paths:
            self._change_file(path, deletes=access.deletes)
        if access.deletes and takes_folders:
            folder, name = os.path.split(paths[0])
            if command.program == "find" or (name == "*" and not os.path.isdir(self._on_disk(folder))):
                self.delete_folder(folder or ".", name)
            for path in paths:
                self.delete_folder(path)
        # An archive that is unpacked in the project's root could hold anything, as a script could do anything.
        is_unpacked = command.program in ("tar", "unzip")
        if is_unpacked and not f"{self._engine.root}/".startswith(self._on_disk(paths[0]).rstrip("/") + "/"):
            self._change_folder(Folder(paths[0], "", is_unseen=True))

    def _copy(self, copy: Copy) -> bool:
        """Whether the sources are globs whose every match is now accounted for."""
        if not _can_be_found(copy.target):
            return False
        target = _encodable(copy.target)
        is_into = copy.is_into_folder or os.path.isdir(self._on_disk(target))
        is_matched = not glob.has_magic(target)
        for typed in dict.fromkeys(copy.sources):
            path, *matches = self._expanded(typed[-_MAX_PATH_LENGTH:], self._is_guarded, target)
            is_matched = is_matched and 0 < len(matches) < _FIRST_MATCHES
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
            has_changed = source in self._changed_folders
            self._change_folder(Folder(path, source, is_unseen=has_changed, excluded=copy.excluded))
        elif not os.path.lexists(source) and not os.path.splitext(source)[1]:  # notes.txt is hardly a folder
            self._change_folder(Folder(path, "", is_unseen=True, excluded=copy.excluded))
        if copy.empties_target:
            self.delete_folder(path, excluded=copy.excluded)

    def _change_file(self, path: str, *, deletes: bool) -> None:
        self._check.check_time()
        on_disk = self._on_disk(path)
        above = on_disk
        while (above := above.rpartition("/")[0]) and above not in self._changed_folders:
            self._changed_folders.add(above)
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
        guarded = list(engine.guarded_from_changes.spelled_below(folder))
        try:
            guarded += engine.guarded_from_changes.found_below(folder, self._check.deadline)
        except TooManyFiles as limit:
            self._check.report("command_unparsed", f"the rules for files can't judge {folder.path}: {limit}", "path")
        for path in guarded:
            self._tell_rules(path, deletes=folder.deletes)

    def _tell_rules(self, path: str, *, deletes: bool) -> None:
        if not self._engine.has_patterns:
            return
        resource = self._check.resolve(path)
        self._check.side_effects.append(("fs.write", resource))
        if deletes:
            self._check.side_effects.append(("fs.delete", resource))

    def _on_disk(self, path: str) -> str:
        return self._check.resolve(path).path

    def _is_guarded(self, path: str) -> bool:
        return self._engine.guarded_from_changes.matches(path) or self._engine.places.runs_later(path)

    def _expanded(self, path: str, is_guarded: Callable[[str], bool], copied_to: str = "") -> list[str]:
        """The path, and then the files that it matches now if it is a glob."""
        path, root = _encodable(path), self._engine.root
        if not glob.has_magic(path) or sum(map(glob.has_magic, path.split("/"))) > _MAX_GLOB_DEPTH:
            return [path]
        self._check.check_time()
        matches = map(_encodable, glob.iglob(expand_home(path), root_dir=root))
        found = [path, *islice(matches, _FIRST_MATCHES)]
        for match in matches:
            self._check.check_time()
            here = os.path.normpath(os.path.join(root, match))
            there = copied_to and os.path.join(self._on_disk(copied_to), os.path.basename(here))
            if is_guarded(here) or (there and is_guarded(there)) or os.path.isdir(here) or os.path.islink(here):
                found.append(match)
        return found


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
