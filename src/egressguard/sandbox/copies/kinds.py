"""Sorts the files that have a copy by what becomes of the command's change to them."""

import os
import re
from collections.abc import Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from egressguard.catalog import git_settings
from egressguard.catalog.autorun import Autorun
from egressguard.catalog.profiles import Profile
from egressguard.sandbox.copies import settings
from egressguard.sandbox.files.mounts import real
from egressguard.sandbox.files.view import View


class Kind(Enum):
    """What becomes of the command's change to a file."""

    PASSES = auto()
    LOGIN = auto()  # passes, and yields to a change outside
    STATE = auto()  # the same, but only between runs, since the agent writes it all the time
    RUNS_LATER = auto()  # passes only with a reason
    KEYED = auto()  # the same for each key that is not harmless
    STAYS = auto()  # stays in the copy, without a word
    APART = auto()  # the copy and the real file have nothing to do with each other

    @property
    def is_kept(self) -> bool:
        """Whether a change that can't reach the real file goes on record."""
        return self in (Kind.PASSES, Kind.RUNS_LATER, Kind.KEYED)


class AgentFiles:
    """A profile's rows, as they apply to this project."""

    def __init__(self, profile: Profile, folders: dict[Path, Path], projects: set[Path]) -> None:
        self.profile, self.projects, self._folders = profile, projects, folders
        others = [re.sub(r"\{\w+\}", "*", row) for row in profile.state if "{" in row]
        runs = [row if row.startswith("~/") else f"~/{row}" for row in profile.autorun]
        table = (
            (Kind.APART, profile.private),
            (Kind.KEYED, profile.settings),
            (Kind.RUNS_LATER, runs),
            (Kind.LOGIN, profile.login.files),
            (Kind.STATE, profile.state),
            (Kind.APART, others),
        )
        self._rows = [
            (kind, row, profile.locate(row, project).parts)
            for kind, rows in table
            for row in rows
            for project in projects
        ]
        self._found: dict[str, tuple[Kind, str]] = {}

    def _parts(self, path: str) -> tuple[str, ...]:
        for folder, written in self._folders.items():
            if f"{path}/".startswith(f"{folder}/"):
                return (*written.parts, *path.removeprefix(str(folder)).split("/")[1:])
        return ()

    def row_of(self, path: str) -> tuple[Kind, str]:
        if path not in self._found:
            parts = self._parts(path)
            fitting = (row for row in self._rows if len(parts) >= len(row[2]) and all(map(fnmatchcase, parts, row[2])))
            self._found[path] = next(fitting, (Kind.STAYS, ""))[:2]
        return self._found[path]

    def has_rows_below(self, path: str) -> bool:
        parts = self._parts(path)
        return any(len(row) > len(parts) and all(map(fnmatchcase, parts, row)) for _, _, row in self._rows)


class Kinds:
    def __init__(self, view: View, policy: Sequence[Path], autorun: Sequence[str]) -> None:
        self._view, self._rows, self._home = view, autorun, str(real(Path.home()))
        self.agent: AgentFiles | None = None
        if view.agent:
            self.agent = AgentFiles(view.agent, view.agent_folders, {view.top, view.working_folder})
        self._lifted = [
            path for path in view.listed["write"] if self.runs_later(str(path)) or path in map(real, policy)
        ]

    @cached_property
    def _autorun(self) -> Autorun:
        """It is slow to compile, and most starts never ask."""
        return Autorun(self._rows)

    def runs_later(self, path: str) -> bool:
        if path.startswith(f"{self._home}/"):
            path = "~" + path.removeprefix(self._home)
        return self._autorun.matches(path)

    def is_lifted(self, path: str) -> bool:
        """Naming one under `write` opens it. Naming a folder around it does not."""
        return any(f"{path}/".startswith(f"{lifted}/") for lifted in self._lifted)

    def in_project(self, path: str) -> Kind:
        if self.runs_later(path):
            return self.of_whole(path)
        return Kind.PASSES

    def of_whole(self, path: str) -> Kind:
        """For a place in which every file counts, such as git's hooks."""
        if self.is_lifted(path):
            return Kind.PASSES
        return Kind.RUNS_LATER

    def at_agent(self, path: str) -> Kind:
        assert self.agent
        kind, _ = self.agent.row_of(path)
        if path.endswith("-shm"):  # SQLite makes it anew
            return Kind.APART
        if kind is Kind.STAYS and (self.runs_later(path) or re.fullmatch(r"[A-Z]+\.md", os.path.basename(path))):
            kind = Kind.RUNS_LATER
        is_opened = kind is Kind.STAYS and any(map(Path(path).is_relative_to, self._view.listed["write"]))
        if is_opened or (kind in (Kind.RUNS_LATER, Kind.KEYED) and self.is_lifted(path)):
            return Kind.PASSES
        return kind

    def is_harmless(self, path: str, key: settings.Key, value: object, before: settings.Values) -> bool:
        if value is settings.REMOVED:
            value = before[key]
        if self.agent and (row := self.agent.row_of(path)[1]):
            return self.agent.profile.keeps_setting(row, key, self.agent.projects, value)

        def is_safe_folder(name: str) -> bool:
            """No hook can be planted there unseen."""
            folders = [real(Path(start, os.path.expanduser(name))) for start in (self._view.top, os.path.dirname(path))]
            if key == ("core.worktree",):
                return any(map(folders[1].is_relative_to, self._view.trees))
            return not any(folder.is_relative_to(own) for folder in folders for own in self._view.own_hidden)

        values = value if isinstance(value, list) else [""]
        return all(git_settings.is_harmless(key[0], item, is_safe_folder) for item in values)

    def is_worth_naming(self, path: str, key: settings.Key) -> bool:
        if self.agent and (row := self.agent.row_of(path)[1]):
            return self.agent.profile.holds_setting(row, key, self.agent.projects)
        return True
