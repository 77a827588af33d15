"""Explains a pull or a switch that met a mount. Git says only "unable to unlink", and leaves its work half done."""

import os
from contextlib import suppress

from egressguard.sandbox.git import pointed_to
from egressguard.sandbox.guarding import Guarding


class GitAdvice:
    def __init__(self, guarding: Guarding) -> None:
        self._guarding, self._repository = guarding, guarding.view.repository
        self._at_start = {name: self._mark(name) for name in ("FETCH_HEAD", "HEAD")}

    def lines(self) -> list[str]:
        if not (repository := self._repository):
            return []
        lines = []
        written = {name for name, then in self._at_start.items() if self._mark(name) != then}
        if "FETCH_HEAD" in written and (files := repository.incoming(list(self._guarding.mounted))):
            names = ", ".join(str(path.relative_to(repository.top)) for path in files[:3])
            lines.append(
                f"the upstream branch changes {names}, which the command can't replace. Pull outside; "
                "if a pull has failed halfway, `git stash -u` first"
            )
        if "HEAD" in written and not self._guarding.view.mounts.is_writable(repository.top):
            lines.append(
                "a switch can't change files above the working folder, so check `git status`. "
                f"To allow that, list {repository.top} under sandbox.write"
            )
        return lines

    def _mark(self, name: str) -> object:
        """What changes with a fetch, or with a switch. A commit rewrites neither's."""
        with suppress(OSError):
            if self._repository:
                path = self._repository.own / name
                return pointed_to(path) if name == "HEAD" else os.lstat(path).st_mtime_ns
        return None
