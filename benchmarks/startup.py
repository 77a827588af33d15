"""Start-up of `run` beside Anthropic's sandbox-runtime, and of a hook call beside `mitmdump --version`."""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[1]
SRT_PACKAGE, SRT_FOLDER = "@anthropic-ai/sandbox-runtime@0.0.78", ROOT / ".venv-programs/srt"
SRT, MITMDUMP = "srt true", "mitmdump --version"
FILES = 5000
# command: what it is held against, and the ratio that it should stay within
TARGETS = {
    "egressguard run -- true": (SRT, 1.5),
    "egressguard run --no-checkpoints -- true": (SRT, 1.5),
    "egressguard run --policy policy.yaml -- true": (SRT, 1.5),
    "egressguard hook claude-code": (MITMDUMP, 0.5),
}


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: str, folder: str) -> tuple[float, float]:
    """Wall and CPU seconds of one call."""
    event = {
        "hook_event_name": "PreToolUse",
        "session_id": "benchmark",
        "cwd": f"{folder}/project",
        "tool_name": "Bash",
        "tool_input": {"command": "git status && ls src | wc -l"},
    }
    environment = {
        "HOME": f"{folder}/home",
        "PATH": os.pathsep.join([str(BIN), f"{SRT_FOLDER}/bin", os.environ["PATH"]]),
    }
    cpu, wall = children_cpu_seconds(), time.perf_counter()
    result = subprocess.run(
        command.split(),
        input=json.dumps(event),
        env=environment,
        cwd=f"{folder}/project",
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit(f"{command}: exit {result.returncode}: {result.stderr}")
    return time.perf_counter() - wall, children_cpu_seconds() - cpu


def prepare(folder: str) -> None:
    """A home, and a repository of 5,000 files with the coding-agent template as its policy."""
    if not (SRT_FOLDER / "bin/srt").exists():
        subprocess.run(["npm", "install", "--silent", "--global", "--prefix", SRT_FOLDER, SRT_PACKAGE], check=True)
    os.mkdir(f"{folder}/home")
    git = ["git", "-C", f"{folder}/project", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@origin.test"]
    subprocess.run(["git", "init", "-q", f"{folder}/project"], check=True)
    for number in range(FILES):
        source = Path(folder, f"project/package{number // 500}/module{number // 20}/file{number}.py")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(f"value = {number}\n" * 20)
    shutil.copy(ROOT / "policies/coding-agent.yaml", f"{folder}/project/policy.yaml")
    subprocess.run([*git, "add", "-A"], check=True)
    subprocess.run([*git, "commit", "-qm", "Start"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    samples: dict[str, list[tuple[float, float]]] = {command: [] for command in (SRT, MITMDUMP, *TARGETS)}
    with TemporaryDirectory() as folder:
        prepare(folder)
        first = {command: measure(command, folder)[0] for command in samples}  # makes the keys and the CA
        for _ in range(rounds):  # in turn, so that a busy spell slows all alike
            for command, taken in samples.items():
                taken.append(measure(command, folder))
    medians = {command: list(map(statistics.median, zip(*taken, strict=True))) for command, taken in samples.items()}
    print(f"{f'median of {rounds}':<46} first ms  wall ms  ratio   CPU ms  ratio  target")
    for command, (wall, cpu) in medians.items():
        baseline, target = TARGETS.get(command, (command, None))
        base_wall, base_cpu = medians[baseline]
        print(
            f"{command:<46} {first[command] * 1000:8.0f} {wall * 1000:8.0f} {wall / base_wall:6.2f}"
            f" {cpu * 1000:8.0f} {cpu / base_cpu:6.2f}  {f'{target} x {baseline}' if target else ''}"
        )


if __name__ == "__main__":
    main()
