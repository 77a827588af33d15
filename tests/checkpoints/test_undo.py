"""`changes` and `undo`, with a shell script in the place of a run."""

import os
import random
import shutil
import subprocess
import time

import pytest

from egressguard.checkpoints import take
from egressguard.checkpoints.compare import changes_by_tool_call
from egressguard.checkpoints.runs import CallSummary, Journal, runs_in, tidy
from egressguard.checkpoints.store import CheckpointError, CheckpointStore, Project
from tests.sandbox.helpers import commit, exactly, git, write
from tests.support.commands import egressguard
from tests.support.programs import needs


class Work:
    def __init__(self, folder):
        self.top, self.state, self.outside = folder / "project", folder / "state", folder / "outside"
        self.top.mkdir()
        self.outside.mkdir()
        self.project = Project(str(self.top), str(self.top / ".git"), str(self.top / ".git"))

    def sh(self, script):
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_EDITOR": "true"}
        for role in ("AUTHOR", "COMMITTER"):
            environment |= {f"GIT_{role}_NAME": "Agent", f"GIT_{role}_EMAIL": "agent@origin.test"}
        done = subprocess.run(["sh", "-ec", script], cwd=self.top, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def state_of_git(self):
        return self.sh("git status --porcelain=v2 --branch; git status | sed /detached/d; git ls-files -sv"), exactly(
            self.top
        )

    def run(self, *scripts, session="run-1", ends=True):
        journal = Journal.new(self.state, self.project)
        journal.start(session)
        for number, script in enumerate(scripts):
            journal.before_call(CallSummary(f"call{number}", "Bash", script), is_first_of_turn=True)
            self.sh(script)
        if ends:
            journal.end()
        return journal

    def cli(self, *arguments):
        return egressguard(*arguments, "--state-dir", self.state)

    def undo(self, *arguments):
        return self.cli("undo", "--yes", *arguments)


@pytest.fixture
def work(tmp_path, monkeypatch):
    needs("git")
    made = Work(tmp_path)
    commit(made.top, {"app.py": "one\n", "src/lib.py": "lib\n", ".gitignore": ".env\ndata/\nnode_modules/\n"})
    monkeypatch.chdir(made.top)
    return made


def test_what_changed_while_the_agent_waited_is_named_and_left_alone(work):
    before = exactly(work.top), git(work.top, "log", "--oneline")
    journal = work.run("echo agent > app.py; echo agent > src/lib.py", ends=False)
    journal.when_idle()
    work.sh("echo mine > notes; echo mine >> app.py; git add notes; git commit -qm Mine")
    journal.when_idle()
    journal.before_call(CallSummary("later", "Bash", ""), is_first_of_turn=True)
    work.sh("touch made")
    journal.end()
    done = work.undo()
    assert (done.code, done.out.count("no tool call was under way")) == (1, 3)
    texts = [(work.top / name).read_text() for name in ("notes", "app.py", "src/lib.py")]
    assert texts == ["mine\n", "agent\nmine\n", "lib\n"]
    assert "Mine" in git(work.top, "log", "--oneline") and not (work.top / "made").exists()
    assert work.undo("--force").code == 0
    assert (exactly(work.top), git(work.top, "log", "--oneline")) == before


def test_an_agent_that_makes_no_tool_calls_is_never_taken_for_idle(work):
    journal = work.run(ends=False)
    journal.when_idle()
    work.sh("echo edited in text > app.py")
    journal.end()
    assert (work.undo().code, (work.top / "app.py").read_text()) == (0, "one\n")


def test_undo_restores_each_kind_of_file_exactly_and_can_be_undone(work):
    write(work.top, {".gitattributes": "* text eol=crlf ident\n", "ids": "$Id: x $\r\nmixed\n", ":(odd)/a\nb": "odd"})
    (work.top / os.fsdecode(b"\xff")).write_text("not UTF-8")
    work.sh("""echo two >> app.py; echo KEY=1 > .env; chmod 600 .env; echo go > go.sh; chmod 750 go.sh
        ln -s app.py link; ln -s nowhere dangling; mkdir -p empty/inner data; chmod 700 empty; echo row > data/dev.db
        git init -q nested; echo inner > nested/file""")
    before = exactly(work.top)
    work.run(
        "git checkout -q -- app.py; : > .env; chmod 644 .env go.sh; rm -r empty data nested/file ./:* ids",
        "rm link dangling; mkdir link; echo new > link/file; rm -r src; ln -s link src; mkdir -p a/b; chmod 700 .",
    )
    after = exactly(work.top)
    done = work.undo()
    assert (done.code, exactly(work.top)) == (0, before), done
    assert "nothing to take back" in work.undo().out
    again = work.undo(done.out.rpartition("egressguard undo ")[2].split()[0])
    assert (again.code, exactly(work.top)) == (0, after), again


@pytest.mark.parametrize("seed", range(2))
def test_any_call_of_a_random_run_can_be_gone_back_to(work, seed):
    choose, states = random.Random(seed).choice, []
    names = ["a", "b", "a/a", "a/b", "b/a", "a/a/a"]
    actions = ["echo $$ > {}", "mkdir -p {}", "rm -rf {}", "ln -sn missing {}", "chmod 750 {}", "chmod 700 {}"]
    journal = Journal.new(work.state, work.project)
    journal.start("run-1")
    for number in range(6):
        journal.before_call(CallSummary(f"call{number}", "Bash", ""), is_first_of_turn=True)
        states.append(exactly(work.top))
        work.sh("".join(f"{choose(actions).format(choose(names))} || true\n" for _ in range(8)))
    journal.end()
    for number in (4, 2, 0):
        assert work.undo("--before", f"call{number}").code == 0
        assert exactly(work.top) == states[number]


def test_changes_lists_each_calls_files_as_plain_text(work):
    work.run("echo two >> app.py", "true", r"rm -r src; printf '\033[2J' > $(printf 'new\033')")
    listed = work.cli("changes").out.splitlines()
    assert listed[2:5] == ["call0  Bash  echo two >> app.py", "  changed  app.py", ""]
    assert listed[6:] == [r"  added    new\x1b", "  deleted  src/lib.py"]
    with_diffs = work.cli("changes", "run-1", "--diff").out
    assert ("\n one\n+two\n" in with_diffs, "\x1b" in with_diffs) == (True, False)
    first, _ = changes_by_tool_call(work.state, "run-1", lambda text: text.replace("two", "***"))
    assert (first["calls"][0]["decision"], first["files"][0]["path"]) == ("call0", "app.py")
    assert first["diff"].endswith(" one\n+***\n")


def test_later_work_stays_unless_forced_and_a_path_narrows_it(work, monkeypatch):
    work.run("echo agent | tee app.py src/lib.py src/new.py")
    work.sh("echo mine > app.py; echo mine > notes")
    monkeypatch.chdir(work.top / "src")
    assert work.undo("--path", "lib.py").code == 0
    assert [(work.top / "src" / name).read_text() for name in ("lib.py", "new.py")] == ["lib\n", "agent\n"]
    done = work.undo()
    assert (done.code, "app.py: it changed after the run" in done.out) == (1, True)
    assert ((work.top / "app.py").read_text(), (work.top / "src/new.py").exists()) == ("mine\n", False)
    assert work.undo("--force").code == 0
    assert [(work.top / name).read_text() for name in ("app.py", "notes")] == ["one\n", "mine\n"]


def test_a_run_that_has_not_ended_is_undone_past_its_last_checkpoint_only_by_force(work):
    work.run("rm app.py", "rm -r src", ends=False)
    assert "deleted  src/lib.py" in work.cli("changes").out
    assert (work.undo().code, (work.top / "app.py").exists(), (work.top / "src").exists()) == (1, True, False)
    assert (work.undo("--force").code, (work.top / "src/lib.py").exists()) == (0, True)


def test_branches_and_what_was_staged_come_back(work):
    work.sh("git branch spare; echo staged >> app.py; git add app.py; echo unstaged >> app.py")
    before = [git(work.top, "status", "--short", "--branch"), git(work.top, "rev-parse", "main", "spare")]
    work.run("git commit -qam Wrecked; git branch -D spare; git switch -c other; git pack-refs --all")
    assert "branch   spare was deleted at" in work.cli("changes").out
    assert work.undo().code == 0
    assert [git(work.top, "status", "--short", "--branch"), git(work.top, "rev-parse", "main", "spare")] == before
    assert git(work.top, "log", "-1", "--format=%s", "other") == "Wrecked\n"


def test_what_the_user_staged_later_stays_and_the_agents_work_is_in_no_commit_of_theirs(work):
    work.run("git switch -qc feat; echo agent > app.py; git commit -qam Agent")
    work.sh("echo mine > src/lib.py; git add src; touch meant; git add -N meant")
    done = work.undo()
    assert (done.code, "some of these may be yours" in done.out) == (0, True)
    assert work.sh("git status --short --branch") == "## main\n A meant\nM  src/lib.py\n"


def test_an_agents_file_that_the_user_staged_is_named(work):
    work.run("echo agent > app.py")
    work.sh("git add app.py")
    done = work.undo()
    assert (done.code, "what is staged of app.py" in done.out, work.sh("git show :app.py")) == (1, True, "agent\n")
    assert (work.undo().code, work.undo("--force").code, work.sh("git status --short")) == (1, 0, "")


def test_a_path_is_also_unstaged(work):
    work.sh("git update-index --assume-unchanged app.py")
    work.run("git update-index --no-assume-unchanged app.py; echo agent | tee app.py src/lib.py; git add .")
    assert work.undo("--path", "app.py").code == 0
    assert work.sh("git status --short; git ls-files -v app.py") == "M  src/lib.py\nh app.py\n"


COMMITS_ON_TWO = "echo 1 > app.py; git commit -qam One; git switch -qc feat; echo 2 > app.py; git commit -qam Two"


def test_a_worktree_that_the_run_made_gives_the_branch_back_and_keeps_its_work(work):
    before = work.state_of_git()
    work.run(f"{COMMITS_ON_TWO}; git worktree add -q ../tree main")
    assert (work.undo().code, work.state_of_git()) == (0, before)
    assert work.sh("cd ../tree; git status --short --branch; cat app.py") == "## HEAD (no branch)\n1\n"


@pytest.mark.parametrize("later", ["git worktree add -q ../tree main", "git commit -q --allow-empty -m Mine"])
def test_where_head_must_stay_the_files_and_the_index_go_back_on_top_of_it(work, later):
    work.run(COMMITS_ON_TWO)
    work.sh(later)
    done = work.undo()
    assert (done.code, "HEAD stays where it is" in done.out) == (1, True)
    assert work.sh("git status --short --branch; cat app.py") == "## feat\nM  app.py\none\n"


FORK = (
    "git switch -qc side; echo side > app.py; git commit -qam S; git switch -q main; echo 2 > app.py; git commit -qam M"
)
RESOLVE = "echo both > app.py; git add app.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "script"),
    [
        (FORK, "! git merge side"),
        (FORK, "! git rebase side"),
        (FORK, "! git cherry-pick side"),
        (f"{FORK}; ! git merge side", f"{RESOLVE}; git commit"),
        (f"{FORK}; ! git rebase side", f"{RESOLVE}; git rebase --continue"),
        (f"{FORK}; ! git rebase --apply side", "git rebase --abort"),
        ("git switch -q --detach", COMMITS_ON_TWO),
        ("rm -rf .git; git init -qb main", "git add .; git commit -qm First"),
        ("true", "git switch -q --orphan new"),
        ("true", "git branch -m main other"),
        ("touch new; git add -N new", "git add .; git commit -qm New"),
        ("git update-index --split-index", COMMITS_ON_TWO),
        ("git sparse-checkout set --sparse-index other", COMMITS_ON_TWO),
        ("rm -rf .git; git init -qb main --object-format=sha256; git add .; git commit -qm A", COMMITS_ON_TWO),
        ("true", "echo garbage > .git/index"),
    ],
)
def test_each_state_of_a_repository_comes_back(work, start, script):
    work.sh(start)
    before = work.state_of_git()
    work.run(script)
    done = work.undo()
    assert (done.code, work.state_of_git()) == (0, before), done


@pytest.mark.slow
def test_the_repository_goes_back_call_by_call(work):
    scripts, states = [FORK, "! git rebase side", RESOLVE, "git rebase --continue", COMMITS_ON_TWO], []
    journal = work.run(ends=False)
    for number, script in enumerate(scripts):
        journal.before_call(CallSummary(f"call{number}", "Bash", ""), is_first_of_turn=True)
        states.append(work.state_of_git())
        work.sh(script)
    journal.end()
    for number in reversed(range(len(scripts))):
        done = work.undo("--before", f"call{number}")
        assert (done.code, work.state_of_git()) == (0, states[number]), done


def test_a_repository_inside_the_project_is_named_and_a_new_one_stays_whole(work):
    work.sh("git clone -q . old")
    work.run("git worktree add -q trees/new; echo agent | tee old/app.py trees/notes")
    done = work.undo()
    assert (done.code, "old has its own .git" in done.out, "trees/new: it is a repo" in done.out) == (1, True, True)
    assert work.sh("git -C old status --short; git -C trees/new status --short; ls trees") == "new\n"


@pytest.mark.parametrize("dropping", ["git stash pop; git stash drop", "git stash drop", "git stash drop 1"])
def test_a_dropped_stash_comes_back_among_the_others(work, dropping):
    same_second = "GIT_COMMITTER_DATE=2001-01-01T00:00:00Z"
    work.sh(f"for name in a b; do echo $name > app.py; {same_second} git stash -qm $name; done")
    work.run(dropping)
    work.sh("echo mine > src/lib.py; git stash push -qm mine src")
    assert work.undo().code == 0
    popped = work.sh("for n in 1 2 3; do git stash pop -q; cat app.py src/lib.py; git checkout -q .; done")
    assert popped.split() == ["one", "mine", "b", "lib", "a", "lib"]


@pytest.mark.parametrize(
    ("later", "cause"), [("! git merge side", "finish or abort it"), ("touch .git/HEAD.lock", "HEAD.lock exists")]
)
def test_nothing_is_done_while_git_is_at_work(work, later, cause):
    work.sh(FORK)
    work.run("git switch -qc feat; echo agent > src/lib.py; git commit -qam Agent")
    work.sh(later)
    before = work.state_of_git()
    done = work.undo()
    assert (done.code, cause in done.err, work.state_of_git()) == (2, True, before)
    assert not (work.top / ".git/index.lock").exists()


GIT_ACTIONS = [
    "echo $$ >> {file}",
    "echo $$ >> {file}; git add {file}",
    "echo $$ >> {file}; git add -A; git commit -m $$",
    "rm -f {file}",
    "git rm -f {file}",
    "git add -N .",
    "git reset --hard HEAD~",
    "git reset --soft HEAD~",
    "git switch {branch} || git switch -c {branch}",
    "git switch --detach",
    "git branch -D {branch}",
    "git merge {branch}",
    "git rebase {branch}",
    "git stash -u",
    "git stash pop",
    "git pack-refs --all",
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("UNDO_SEEDS", 6))))
def test_a_random_run_of_git_is_undone_and_later_work_is_never_lost(work, seed):
    choose = random.Random(seed).choice

    def script():
        names = ["app.py", "src/lib.py", "new"], ["main", "side", "feat"]
        steps = [choose(GIT_ACTIONS).format(file=choose(names[0]), branch=choose(names[1])) for _ in range(7)]
        return "".join(f"({step}) || true\n" for step in steps)

    work.sh(f"{FORK}\n{script()}")
    before, stashes = work.state_of_git(), set(work.sh("git stash list --format=%H").split())
    work.run(script(), script())
    after = work.state_of_git()
    done = work.undo()
    assert (done.code, work.state_of_git()) == (0, before), done
    assert stashes <= set(work.sh("git stash list --format=%H").split())
    if "Done" in done.out:
        again = work.undo(done.out.rpartition("egressguard undo ")[2].split()[0])
        assert (again.code, work.state_of_git()) == (0, after), again

    staged, edited = choose(["app.py", "new"]), choose(["app.py", "new", ".gitignore"])
    work.sh(f"echo staged > {staged}; git add {staged}; echo edited > {edited}")
    work.undo()
    assert work.sh(f"git show :{staged}; cat {edited}") == "staged\nedited\n"
    assert work.sh("git status --porcelain=v2 --branch").split("\n")[:2] == before[0].split("\n")[:2]


def test_the_files_outlive_the_repository_and_the_projects_folder(work, monkeypatch):
    before = exactly(work.top)
    work.run("rm -rf .git ./* .gitignore")
    monkeypatch.chdir(work.outside)
    work.top.rmdir()
    done = work.undo("run-1")
    assert (done.code, exactly(work.top), "hold no history" in done.out) == (1, before, True)


def test_nothing_that_the_repository_names_is_run(work):
    program = work.outside / "program"
    program.write_text(f"#!/bin/sh\ntouch {work.outside}/ran\n")
    program.chmod(0o755)
    keys = "core.fsmonitor core.pager diff.external diff.x.textconv filter.x.clean filter.x.smudge filter.x.process"
    work.run(
        "echo two >> app.py; git commit -qam Two",
        f"""echo '* filter=x diff=x' > .gitattributes; for key in {keys}; do git config $key {program}; done
        for hook in reference-transaction post-index-change post-checkout; do cp {program} .git/hooks/$hook; done""",
        "echo three >> app.py",
    )
    assert "+three" in work.cli("changes", "--diff").out
    assert (work.undo().code, (work.top / "app.py").read_text()) == (0, "one\n")
    assert not (work.outside / "ran").exists()


@pytest.mark.parametrize("is_later", [False, True])
def test_no_link_leads_a_restore_out_of_the_project(work, is_later):
    write(work.outside, {"lib.py": "theirs", "app.py": "theirs", "hard": "theirs"})
    write(work.top, {"hard": "ours"})
    links = f"""rm -rf src app.py hard; ln -s {work.outside} src; ln -s {work.outside}/app.py; ln {work.outside}/hard
        mv .git/refs/heads {work.outside}; ln -s {work.outside}/heads .git/refs/heads"""
    work.run("echo agent | tee app.py src/lib.py hard; git commit -qam Two", "true" if is_later else links)
    if is_later:
        work.sh(links)
    outside = exactly(work.outside)
    for options in ([], ["--path", "src/lib.py"], ["--force"]):
        work.undo(*options)
        assert exactly(work.outside) == outside
    assert [(work.top / name).read_text() for name in ("app.py", "hard")] == ["one\n", "ours"]


@pytest.mark.parametrize("step", ["_enter", "store_files"])
def test_a_link_that_is_swapped_in_during_a_checkpoint_brings_nothing_into_the_store(work, monkeypatch, step):
    write(work.outside, {"lib.py": "private", "app.py": "private", "private/file": "private"})
    usual = getattr(take._Survey, step)

    def swapping(*arguments):
        work.sh(f"rm -r src app.py; ln -s {work.outside} src; ln -s {work.outside}/app.py")
        return usual(*arguments)

    monkeypatch.setattr(take._Survey, step, swapping)
    store = CheckpointStore.of(work.state, work.top)
    with store.locked():
        take.take(store, work.project)
    stored = store.git("cat-file", "--batch-all-objects", "--batch")
    assert (b"node_modules/" in stored, b"private" in stored) == (True, False)


def test_what_was_left_out_is_named_and_never_removed(work, monkeypatch):
    monkeypatch.setattr(take, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(take, "MAX_IGNORED_FILES", 2)
    write(work.top, {"big": "x" * 1001, "lost": "x" * 1001, "node_modules/a/index.js": "", "env/pyvenv.cfg": ""})
    write(work.top, {f"data/{name}": "row" for name in "abc"} | {"vendor/node_modules/kept.js": "tracked"})
    git(work.top, "add", "-f", "vendor")
    work.run("echo small > big; rm -r lost data/a data/b vendor; seq 1000 > app.py")
    listed = work.cli("changes").out
    assert "deleted  lost  (left out, since it is larger" in listed
    assert "data: it is ignored, and not small" in listed
    assert listed.endswith("make them again: env, node_modules\n")
    assert (work.undo().code, (work.top / "app.py").stat().st_size > 1000) == (1, True)
    assert work.undo("--force").code == 1
    found = [(work.top / name).read_text() for name in ("big", "data/c", "app.py", "vendor/node_modules/kept.js")]
    assert found == ["small\n", "row", "one\n", "tracked"]


def test_the_limits_on_size_hold(work, monkeypatch):
    monkeypatch.setattr(take, "LARGE_BYTES", 100)
    monkeypatch.setattr(take, "MAX_LARGE_BYTES", 500)
    write(work.top, {"first": "x" * 200, "second": "x" * 400})
    work.run("true")
    assert work.cli("changes").out.endswith(":\n  second: there is no room for more large files\n")
    monkeypatch.setattr(take, "MAX_NEW_FILES", 2)
    work.run("rm app.py; mkdir many; touch many/a many/b many/c")
    assert "added    many  (left out, since too much is new)" in work.cli("changes").out
    assert (work.undo().code, (work.top / "app.py").exists(), (work.top / "many/a").exists()) == (1, True, True)
    shutil.rmtree(work.state)
    with pytest.raises(CheckpointError, match="more than 2 new files"):
        work.run()


def test_old_runs_go_with_their_content_and_then_the_store(work):
    def age(*paths):
        for path in paths:
            os.utime(path, (time.time() - 15 * 24 * 3600,) * 2)

    old = work.run("echo passing > app.py", "echo two > app.py", session="old")
    new = work.run("rm app.py", session="new")
    store = CheckpointStore.of(work.state, work.top)
    tidy(work.state)
    age(old.path, store.folder / "tidied")
    tidy(work.state)
    assert [run.session for run in runs_in([store])] == ["new"]
    assert b"passing\n" not in store.git("cat-file", "--batch-all-objects", "--batch").replace(b"passing >", b"")
    assert (work.undo().code, (work.top / "app.py").read_text()) == (0, "two\n")
    age(new.path, store.folder / "tidied", *store.folder.glob("runs/*"))
    tidy(work.state)
    assert not store.folder.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "give --yes"), (["other"], "no run of"), (["--before", "x"], "--before x"), (["--path", ".."], "not in")],
)
def test_bad_usage_changes_nothing(work, arguments, cause):
    work.run("rm app.py")
    done = work.cli("undo", *arguments)
    assert (done.code, cause in done.err, (work.top / "app.py").exists()) == (2, True, False)
