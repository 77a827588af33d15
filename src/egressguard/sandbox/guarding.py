"""Plans how each launch point is guarded, and keeps git working beside the mounts."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from egressguard.sandbox.autorun import NAMES, LaunchPoints
from egressguard.sandbox.git import Repository, blob_ids
from egressguard.sandbox.mounts import PROTECTING, Access
from egressguard.sandbox.preferences import Preferences
from egressguard.sandbox.view import View

_GIT_WILDCARDS = re.compile(r"[\\*?\[ ]")


class Guarding:
    """A mount guards a launch point wherever it can. The keeper watches the rest."""

    def __init__(self, view: View, policy: Sequence[Path]) -> None:
        self.view = view
        self._before = before = view.mounts.copy()
        roots = [view.project, *filter(Path.is_dir, view.listed["write"])] if view.is_contained else []
        fixed = [path.absolute() if view.is_contained else path.resolve() for path in policy]
        if view.is_contained and view.repository and before.is_writable(view.repository.common):
            view.provide(view.repository.common / "hooks")  # so that a mount can guard it
        self.launch_points = LaunchPoints(roots, fixed, view.repository, before.is_writable)
        self.found = self.launch_points.find()
        self.preferences = Preferences(
            view.agent, {view.project, view.repository.top if view.repository else view.project}
        )
        self.mounted: set[Path] = set()
        self.versions: dict[Path, set[str]] = {}
        self.passing: dict[Path, set[str]] = {}  # versions that may stand until the run ends
        self._lifted = [path for path in view.listed["write"] if self._is_launch_point(path)]
        self.overlooked: list[Path] = []  # tracked files that git is told not to look at during the run
        repository, tracked = view.repository, {}
        candidates = [site / name for site in self.launch_points.sites for name in NAMES] + list(self.found.points)
        covered = [layer.path for layer in view.mounts.layers if layer.access >= Access.EMPTIED]
        if repository:
            self.versions = repository.versions([path for path in candidates if before.is_writable(path)])
            tracked = repository.tracked([*self.found.points, *covered])
        # Only a mount keeps the user's edit of the policy from a stash or a reset, and their next one from the keeper.
        for path in {path.resolve() for path in policy} & tracked.keys() & self.found.points.keys():
            if path not in self._lifted and path.is_file() and tracked[path][1] not in blob_ids(path.read_bytes()):
                self.versions.pop(path, None)
                covered.append(path)
        changing = {folder for path in self.versions for folder in (path, *path.parents)}
        for point, is_git_settings in self.found.points.items():
            if not is_git_settings and point not in changing and self._takes_a_mount(point):
                view.mounts.put(point, Access.READ)
                self.mounted.add(point)
        if repository:
            self.passing = repository.recent_versions(list(self.versions))
            self._tell_git(repository, tracked, covered)

    def is_watched(self, path: Path) -> bool:
        return (
            self._before.is_writable(path)
            and self.mounted.isdisjoint((path, *path.parents))
            and not any(map(path.is_relative_to, self._lifted))
        )

    def _is_launch_point(self, path: Path) -> bool:
        """Naming one under `write` opens it. Naming a folder around it does not."""
        return any(map(path.is_relative_to, self.found.points))

    def _takes_a_mount(self, point: Path) -> bool:
        points = self.launch_points
        # A repository or package further down must stay removable, and husky rewrites its hooks at each install.
        site = next((folder for folder in point.parents if folder in points.sites), None)
        return (
            (site is None or site in points.main_sites)
            and ".husky" not in point.parts
            # At a terminal, Codex won't start in a new folder until it has saved that the user trusts it.
            and not (self.view.agent == "codex" and point == self.preferences.file and os.isatty(0))
            and point not in self._lifted
            and not point.is_symlink()
            and (point.is_file() or point.is_dir())
        )

    def _tell_git(self, repository: Repository, tracked: dict[Path, tuple[str, str]], covered: list[Path]) -> None:
        """`git add -A` and `git stash -u` must pass over what they can't read or remove."""
        for path, (tag, id) in tracked.items():
            if any(map(path.is_relative_to, covered)):
                self.overlooked += [path] * (tag != "S")
            else:
                self.versions.setdefault(path, set()).add(id)
        fixed = [
            path.relative_to(repository.top)
            for path, access, _ in self.view.mounts.layers
            if access in PROTECTING
            and (access is not Access.READ or path in self.mounted)
            and path not in tracked
            and repository.top in path.parents
            and not path.is_relative_to(repository.common)
        ]
        if fixed:
            exclude, content = repository.common / "info/exclude", b""
            if exclude.resolve() != exclude:  # an earlier command's link could lead to a hidden file
                return
            self.view.provide(exclude.parent)
            with suppress(OSError):
                content = exclude.read_bytes()
            self.view.provide_file(exclude, b"")
            lines = "".join("\n/" + _GIT_WILDCARDS.sub(r"\\\g<0>", str(path)).replace("\n", "?") for path in fixed)
            self.view.replace(exclude, content + os.fsencode(lines) + b"\n", Access.PRIVATE)
