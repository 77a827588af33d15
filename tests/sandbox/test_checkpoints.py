import json
import subprocess

import pytest

from tests.sandbox.conftest import as_nobody
from tests.sandbox.helpers import commit, exactly, git, write
from tests.support.proxy import EGRESSGUARD, clean_environment

TAKEN = {"EGRESSGUARD_NO_CHECKPOINTS": "0"}


def cli(run, *arguments):
    command = [*(as_nobody(run.work.parent) if run.drops_root else ()), *EGRESSGUARD, *arguments]
    environment = clean_environment(HOME=str(run.home), EGRESSGUARD_STATE_DIR=str(run.state))
    return subprocess.run(command, cwd=run.work, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_a_user_undoes_a_run_that_closed_its_folders_and_never_the_audit_log(user):
    commit(user.work, {"app.py": "one\n", "src/lib.py": "lib\n", "frozen/file": "ice\n"})
    write(user.work, {"NOTES.md": "An hour of work\n"})
    (user.work / "frozen").chmod(0o555)
    before, log, summary = exactly(user.work), user.work / "audit.jsonl", user.work.parent / "summary.json"
    script = "rm NOTES.md; echo x | tee src/lib.py frozen/file; mkdir new; touch new/file; chmod 500 new src"
    done = user("sh", "-ec", script, env=TAKEN, options=["--audit-log", log, "--summary", summary])
    assert "egressguard: 5 files changed; see `egressguard changes --state-dir" in done.stderr
    assert json.loads(summary.read_text())["files_changed"] == 5
    assert user("true", env=TAKEN, options=["--resolve", "nonsense"]).returncode == 2  # which is not the last run
    recorded = log.read_bytes()
    undone = cli(user, "undo", "--yes")
    assert (undone.returncode, log.read_bytes()) == (0, recorded), undone
    log.unlink()
    assert exactly(user.work) == before


def test_what_was_lost_in_a_folder_that_can_no_longer_be_read_comes_back_by_force(user):
    write(user.work, {"src/lib.py": "lib\n", "src/deep/file": "deep\n", "secret": "mine\n"})
    before = exactly(user.work)
    done = user("sh", "-ec", "rm src/lib.py; chmod 644 src; chmod 0 secret", env=TAKEN)
    assert "Left out of the checkpoints: src/lib.py (it can't be read)" in done.stderr
    undone = cli(user, "undo", "--yes", "--force")
    assert (undone.returncode, exactly(user.work)) == (0, before), undone


def test_a_run_that_was_killed_is_undone_like_any_other(run):
    commit(run.work, {"app.py": "one\n"})
    before = exactly(run.work)
    with run.start("sh", "-c", "rm app.py; echo removed; sleep 600", env=TAKEN) as process:
        assert process.stdout.readline() == "removed\n"
        process.kill()
        process.stderr.read()  # until its proxy and its keeper have ended
    assert cli(run, "changes").stdout.endswith("With no tool call\n  deleted  app.py\n")
    assert (cli(run, "undo", "--yes").returncode, exactly(run.work)) == (0, before)


@pytest.mark.slow
def test_a_runs_held_change_goes_back_to_the_earlier_runs_and_then_away(run):
    def seen():
        return run("cat", ".mcp.json").stdout

    commit(run.work, {".mcp.json": "mine\n"})
    for name in ("first", "second"):
        run("sh", "-c", f"echo {name} > .mcp.json", env=TAKEN, options=["--session", name])
    undone = cli(run, "undo", "--yes")
    assert (undone.returncode, seen()) == (0, "first\n"), undone
    undone = cli(run, "undo", "first", "--yes")
    assert ("drop       the held change to .mcp.json" in undone.stdout, seen()) == (True, "mine\n"), undone
    assert cli(run, "undo", undone.stdout.split()[-1], "--yes").returncode == 0
    assert (seen(), (run.work / ".mcp.json").read_text()) == ("first\n", "mine\n")
    assert cli(run, "changes", "--accept", ".mcp.json").returncode == 0
    undone = cli(run, "undo", "first", "--yes")
    assert (undone.returncode, ".mcp.json: it changed after the run" in undone.stdout) == (1, True), undone


@pytest.mark.slow
def test_a_held_change_that_comes_back_never_undoes_a_later_edit(run):
    commit(run.work, {"app.py": "one\n"})
    run("git", "config", "core.editor", "agents", env=TAKEN)
    undone = cli(run, "undo", "--yes")
    git(run.work, "config", "pull.rebase", "true")
    run("true")
    assert cli(run, "undo", undone.stdout.split()[-1], "--yes").returncode == 0
    run("true")
    assert cli(run, "changes", "--accept", ".git/config").returncode == 0
    assert [git(run.work, "config", key) for key in ("core.editor", "pull.rebase")] == ["agents\n", "true\n"]


def test_with_no_checkpoints_nothing_is_copied(run):
    assert run("touch", "file", env=TAKEN, options=["--no-checkpoints"]).stderr == ""
    assert "whole home folder" in run("true", env=TAKEN, options=["--env-only"], cwd=run.home).stderr
    assert not (run.state / "checkpoints").exists()
