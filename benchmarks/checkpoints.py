"""A checkpoint beside `git status`, in a repository of many files."""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from egressguard.checkpoints.runs import CallSummary, Journal
from egressguard.checkpoints.store import Project

TARGET = 3
FILES_IN_A_FOLDER = 20
ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(top: Path, *arguments: str) -> None:
    own = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@origin.test", "-c", "gc.auto=0"]
    subprocess.run(["git", *own, *arguments], cwd=top, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)


def source(top: Path, number: int) -> Path:
    folder = number // FILES_IN_A_FOLDER
    return top / f"package{folder % 300}/module{folder}/file{number}.py"


def prepare(top: Path, files: int) -> None:
    for number in range(files):
        source(top, number).parent.mkdir(parents=True, exist_ok=True)
        source(top, number).write_text(f"value = {number}\n" * 20)
    for package in list(top.iterdir()):
        (package / ".claude").mkdir()
        (package / ".claude/settings.json").write_text("{}\n")
    (top / "node_modules/left-pad").mkdir(parents=True)
    (top / "node_modules/left-pad/index.js").write_text("\n")
    (top / ".env").write_text("DEBUG=1\n")
    (top / ".gitignore").write_text("node_modules/\n.env\n")
    git(top, "init", "-q")
    git(top, "-c", "core.bigFileThreshold=0", "add", "-A")
    git(top, "commit", "-qm", "Start")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        top = Path(folder).resolve() / "project"
        prepare(top, options.files)
        journal = Journal.new(Path(folder, "state"), Project(str(top), str(top / ".git"), str(top / ".git")))
        print(f"the first checkpoint of {options.files:,} files: {seconds(lambda: journal.start('benchmark')):.1f} s")

        def edit() -> None:
            for number in range(0, options.files, options.files // 10):
                source(top, number).write_text(f"value = {time.time_ns()}\n")

        def stage() -> None:
            edit()
            git(top, "add", "-u")

        def checkpoint() -> None:
            journal.before_call(CallSummary("", "", ""), is_first_of_turn=True)

        print(f"{f'median of {options.rounds}':<28} git status ms  checkpoint ms  ratio  target")
        cases = {"nothing changed": lambda: None, "ten files edited": edit, "ten files edited and staged": stage}
        for name, change in cases.items():
            theirs, ours = [], []
            for _ in range(options.rounds):  # in turn, so that a busy spell slows both alike
                change()
                git(top, "status")  # it is timed at its best, with its index refreshed
                theirs.append(seconds(lambda: git(top, "status")))
                ours.append(seconds(checkpoint))
            status, taken = statistics.median(theirs), statistics.median(ours)
            print(f"{name:<28} {status * 1000:13.0f} {taken * 1000:14.0f} {taken / status:6.2f}  {TARGET}")


if __name__ == "__main__":
    main()
