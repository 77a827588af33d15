"""What a large repository adds to a warm `run`, beside `git status`. It has 300 `.claude` folders."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.checkpoints import TARGET, prepare, seconds

RUN = [str(Path(sys.executable).with_name("egressguard")), "run", "--no-checkpoints", "--"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        home, empty, large = (Path(folder, name) for name in ("home", "empty", "large"))
        home.mkdir()
        empty.mkdir()
        prepare(large, options.files)
        environment = {"HOME": str(home), "PATH": os.environ["PATH"]}

        def measure(top: Path) -> tuple[float, float]:
            """Seconds until the command has started, and until `run` has ended."""
            started = time.perf_counter()
            with subprocess.Popen([*RUN, "echo"], cwd=top, env=environment, stdout=subprocess.PIPE) as process:
                assert process.stdout and process.stdout.readline()
                start = time.perf_counter() - started
            return start, time.perf_counter() - started

        def status() -> None:
            subprocess.run(["git", "status"], cwd=large, env=environment, stdout=subprocess.DEVNULL, check=True)

        measure(empty)  # makes the keys and the CA
        print(f"the first run in {options.files:,} files: {measure(large)[1]:.1f} s")
        status()
        rounds = [(*measure(empty), *measure(large), seconds(status)) for _ in range(options.rounds)]
    empty_start, empty_whole, start, whole, git = map(statistics.median, zip(*rounds, strict=True))
    print(f"median of {options.rounds}; git status takes {git * 1000:.0f} ms")
    print(f"{'':<14} empty ms  large ms  added / git status  target")
    for name, base, taken, target in (
        ("the start", empty_start, start, TARGET),
        ("the whole run", empty_whole, whole, ""),
    ):
        print(f"{name:<14} {base * 1000:8.0f}  {taken * 1000:8.0f}  {(taken - base) / git:18.2f}  {target}")


if __name__ == "__main__":
    main()
