"""What a command does that other tools' rules speak of. Such a rule can refuse the command, and never allows it."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import islice, pairwise

from egressguard.policy import Resource, resolve_path
from egressguard.policy.ruleset import PUSH_TOOL
from egressguard.shell import UNKNOWN, Command, Deadline
from egressguard.shell.find import found_by
from egressguard.shell.model import locate
from egressguard.shell.operands import FileAccess, files
from egressguard.shell.options import GLOBAL_OPTIONS, Options
from egressguard.tools.rules.risk import DISCARDED

_GLOB = re.compile(r"[*?\[]")
_MAX_PATH_LENGTH, _MAX_GLOB_DEPTH, _MAX_GLOB_MATCHES = 4096, 2, 200


def effects(command: Command, root: str, deadline: Deadline) -> Iterator[tuple[str, Resource]]:
    for path, writes, deletes in [*files(command), *_changed_by_name(command)]:
        if (writes or deletes) and not path.startswith(UNKNOWN) and path not in DISCARDED:
            for name in _expanded(path, root, deadline) if len(path) <= _MAX_PATH_LENGTH else ():
                resource = resolve_path(name, root)
                yield from [("fs.write", resource)] + [("fs.delete", resource)] * deletes
    if command.program == "git" and command.verb[:1] == ["push"]:
        yield from ((PUSH_TOOL, ref) for ref in _pushed_refs(command.verb[1:]))


def _changed_by_name(command: Command) -> list[FileAccess]:
    """By programs that never see the content, and so are no access to a credential."""
    program, folder, written, deleted = command.program, command.folder, [], []
    if program == "touch":
        written = Options(command.arguments, ("-d", "-r", "-t")).operands
    elif program in ("rimraf", "trash", "trash-put"):
        deleted = Options(command.arguments).operands
    elif program == "find" and "-delete" in command.arguments:
        deleted = found_by(command.arguments)
    elif program == "git" and command.verb[:1] in (["rm"], ["mv"]):
        options = Options(command.verb[1:])
        paths = [] if options.has("-n", "--dry-run", "--cached") else options.operands
        deleted, written = (paths, []) if command.verb[0] == "rm" else (paths[:-1], paths[-1:])
        for moved in Options(command.arguments, GLOBAL_OPTIONS["git"], in_order=True).values("-C"):
            folder = locate(moved, folder)
    return [FileAccess(locate(path, folder), True, path in deleted) for path in written + deleted if path]


def _expanded(path: str, root: str, deadline: Deadline) -> list[str]:
    """The path, and the files that it matches now if it is a glob."""
    path = path.encode(errors="replace").decode()
    depth = sum(bool(_GLOB.search(part)) for part in path.split("/"))
    if not 0 < depth <= _MAX_GLOB_DEPTH or deadline.has_passed:
        return [path]
    matches = islice(glob.iglob(os.path.expanduser(path), root_dir=root), _MAX_GLOB_MATCHES)
    return [path, *(match.encode(errors="replace").decode() for match in matches)]


def _pushed_refs(arguments: list[str]) -> Iterator[str]:
    options = Options(arguments, ("-o", "--push-option", "--repo", "--receive-pack", "--exec"))
    for before, refspec in () if options.has("-n", "--dry-run") else pairwise(options.operands):
        ref = f"tags/{refspec}" if before == "tag" else refspec.rpartition(":")[2].lstrip("+")
        if ref not in ("HEAD", "@", "", "tag") and UNKNOWN not in ref:
            yield f"refs/{ref}" if ref.startswith(("heads/", "tags/")) else ref
