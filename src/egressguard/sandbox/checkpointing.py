"""A run's first and last checkpoints, and what its summary says of them. The proxy takes those in between."""

import shlex
from pathlib import Path

from egressguard.checkpoints.compare import changes, moves, without_implied
from egressguard.checkpoints.runs import Journal, tidy
from egressguard.checkpoints.store import CheckpointError, Project
from egressguard.core import log
from egressguard.sandbox.files.git import Repository
from egressguard.sandbox.files.workspace import folder_of
from egressguard.sandbox.plan import Plan
from egressguard.state.folder import state_dir_option

_MAX_NAMED = 5


def journal_for(plan: Plan, scratch: Path) -> Journal | None:
    """None if this run takes no checkpoints. `scratch` is its temporary folder."""
    if not plan.takes_checkpoints:
        return None
    own_files = tuple(str(path.resolve()) for path in (*plan.hidden_files, plan.audit_log, scratch))
    shared = folder_of(plan.settings.state_dir, Path.cwd())
    project = Project(str(Path.cwd()), None, None, own_files, str(shared / "placeholders"), str(shared / "held"))
    home = Path.home().resolve()
    repository = Repository.of_project(Path.cwd())
    if repository:
        project = project._replace(
            top=str(repository.top), git_dir=str(repository.own), common_dir=str(repository.common)
        )
    if any(Path(project.top).is_relative_to(path) for path in own_files):
        return None  # the run is about to be refused
    if home.is_relative_to(project.top):
        log.info("no checkpoints are taken of a whole home folder, so this run can't be undone")
        return None
    return Journal.new(plan.settings.state_dir, project)


def take_first(journal: Journal | None, session: str) -> None:
    """Without checkpoints, the run goes on."""
    try:
        if journal:
            journal.start(session)
    except CheckpointError as error:
        log.warning(f"this run has no checkpoints, and can't be undone: {error}")


class Changed:
    """What a run left changed in its project. Making one takes the last checkpoint."""

    def __init__(self, journal: Journal | None, state_dir: Path) -> None:
        self._state_dir = state_dir
        self.files: int | None = None  # None if that is not known
        self._branches = 0
        self._left_out: list[str] = []
        run = journal.end() if journal else None
        if not (run and run.has_ended):
            return
        first, last = run.marks[0].checkpoint, run.marks[-1].checkpoint
        self.files = 0
        if first != last:
            found = without_implied(changes(run.store, first, last))
            self.files = len(found)
            self._left_out = [f"{change.path} ({change.left_out})" for change in found if change.left_out]
            self._branches = len(moves(run.store.facts(first), run.store.facts(last)))
        tidy(state_dir)

    def lines(self) -> list[str]:
        counts = []
        if self.files:
            counts.append("1 file" if self.files == 1 else f"{self.files} files")
        if self._branches:
            counts.append("1 branch" if self._branches == 1 else f"{self._branches} branches")
        if not counts:
            return []
        command = shlex.join(["egressguard", "changes", *state_dir_option(self._state_dir)])
        lines = [f"egressguard: {' and '.join(counts)} changed; see `{command}`, or `undo`"]
        lines += [f"  Left out of the checkpoints: {name}" for name in self._left_out[:_MAX_NAMED]]
        if len(self._left_out) > _MAX_NAMED:
            lines.append(f"  and {len(self._left_out) - _MAX_NAMED} more")
        return lines
