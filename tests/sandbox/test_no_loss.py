"""Whatever happens in and around runs, no byte that was written outside is lost. Each seed is one story."""

import os
import random
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.sandbox.helpers import IDENTITY, commit, git, write
from tests.sandbox.test_copies import agent

SEEDS = int(os.environ.get("NO_LOSS_SEEDS", 3))
STEPS = 60
FILES = """.husky/pre-commit .vscode/tasks.json .claude/settings.json .claude/commands/new.md .claude/notes.txt
    app/.claude/hooks/check .git/hooks/pre-push .mcp.json app/.mcp.json ~/.claude/commands/go.md
    ~/.claude/CLAUDE.md""".split()  # noqa: SIM905
HOOK = "".join(f"line {number}\n" for number in range(9))
OUTSIDE = ("echo {word} >> {file}", "(cat {file} || true; echo {word}) > {file}.new; mv {file}.new {file}")
INSIDE = ("echo inside >> {file}", "echo inside > {file}", "rm -f {file}", "echo inside > new; cp new {file}")
GIT = ("git pull --no-rebase --no-edit || git merge --abort", "git commit -am Work", "git config user.n{step} x")
SHELL = 'while read -r line; do sh -c "$line" >/dev/null 2>&1 </dev/null; echo done; done'


def holders(lock):
    """The processes of the run that has this workspace: `run`, its keeper and its proxy."""
    found = set()
    for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
        with suppress(OSError):
            if descriptor.readlink() == lock:
                found.add(int(descriptor.parts[2]))
    return sorted(found)


def wait_for(process):
    if process.is_busy:
        process.is_busy = False
        process.stdout.readline()


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("user", [None], indirect=True)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_byte_that_was_written_outside_is_lost(user, seed):
    chance, upstream = random.Random(seed), user.home / "upstream"
    write(user.home, {".gitconfig": IDENTITY, ".claude/commands/go.md": ""})
    tracked = [".husky/pre-commit", ".vscode/tasks.json", "app/.claude/hooks/check", ".mcp.json", "app/.mcp.json"]
    commit(upstream, dict.fromkeys(tracked, HOOK))
    git(user.work, "clone", upstream, ".")
    user.set_policy(sandbox={"show": ["~/upstream"]})
    program, runs, written, story = agent(user, "claude", SHELL), [], {}, []

    def check():
        history = git(user.work, "log", "--all", "-p", "-m")
        for word, file in written.items():
            path = user.home / file[2:] if file[0] == "~" else user.work / file
            is_there = path.exists() and word in path.read_text()
            # Git may take from a file what it has in a commit.
            assert is_there or word in history, "\n".join([f"{word} is gone from {file}", *story])

    for step in range(STEPS):
        file, word = chance.choice(FILES), f"outside-{step}-end"
        action = chance.choices(["outside", "inside", "git", "push", "start", "end", "kill"], [9, 7, 6, 2, 2, 1, 1])[0]
        if not runs or (action == "start" and len(runs) < 3):
            runs.append(user.start(program))
            runs[-1].is_busy, action = False, "inside"
            runs.reverse()
        process = runs[0] if chance.random() < 0.5 else chance.choice(runs)
        if action == "outside":
            line = chance.choice(OUTSIDE).format(word=word, file=file)
            if chance.random() < 0.15:
                file, line = ".git/config", f"git config --add alias.own !{word}"
            written[word] = file
            # A pull that is under way replaces files, as it would with no sandbox.
            for busy in [run for run in runs if run.is_busy == "git"]:
                wait_for(busy)
            user.outside(f"mkdir -p $(dirname {file}); {line}")
        elif action == "git" and chance.random() < 0.5:
            user.outside(f"({(line := chance.choice(GIT).format(step=step))}) || true")
            action = "git outside"
        elif action in ("inside", "git"):
            wait_for(process)
            line = chance.choice(GIT if action == "git" else INSIDE).format(step=step, file=file)
            if action == "inside" and file.endswith(".txt"):
                line = "true"  # an ordinary file of the project is the command's to write
            if line == "rm -f app/.mcp.json":
                line = "true"  # it would pass, as for a package that is removed, and a new file there has no copy
            with suppress(BrokenPipeError):
                print(f"mkdir -p $(dirname {file}); {line}", file=process.stdin, flush=True)
            process.is_busy = action
        elif action == "push":
            line = f"echo theirs-{step} | tee .claude-{step} > .claude/skills/{step}; "
            line += f"sed -i '1i {step}' .husky/* .mcp.json"
            user.outside(f"mkdir -p .claude/skills; {line}; git add -A; git commit -qm More", cwd=upstream)
        elif action == "end":
            line = ""
            runs.remove(process)
            process.communicate()
        elif action == "kill":
            victims = [pid for lock in sorted(user.state.glob("sandboxes/*/*/lock")) for pid in holders(lock)]
            line = f"{len(victims)} processes"
            for pid in victims:
                if chance.random() < 0.6:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            while runs:
                runs.pop().communicate()
            for lock in user.work.glob(".git/**/*.lock"):  # of a git that was killed
                lock.unlink()
        story.append(f"{step} {action}: {line}")
    while runs:
        runs.pop().communicate()
    check()
    assert user(program).returncode == 0
    check()
    assert len(written) > 5
