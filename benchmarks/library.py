"""The tool guard beside GuardLayer on the same calls, and the cost of a process that checks one call.

Needs `pip install -e '.[benchmark]'`.
"""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import egressguard
from egressguard.policy.presets import TEMPLATES

ROUNDS = 7
_ONE_SHOT = """
from egressguard import Guard, Policy
policy = Policy.from_yaml("{name: a, rules: [{action: allow, tool: shell, resource: 'git *'}]}")
assert Guard(policy).scan_tool_call("Bash", {"command": "git log --oneline -5"}).allowed
"""

# Each is 100 bytes once its number is filled in.
COMMANDS = {
    "plain": "git diff --stat origin/main -- src/billing | tail -n 20 && pytest -q tests/test_invoice_{}.py",
    "curl": 'curl -fsSL -H "Accept: application/json" https://api.github.com/repositories/{} | jq -r .name',
    "host": 'curl -fsSL -H "Accept: application/json" https://a{}.github.com/repositories/12 | jq -r .name',
    "loop": 'for f in src/*.py; do python -m py_compile "$f" 2>&1 | tee -a "$LOGS/lint"; done > out/{}.txt',
}

Call = tuple[str, dict[str, str]]


def command(template: str, number: int) -> Call:
    return "bash", {"cmd": template.format(f"{number:09}")}


def write_file(number: int, source: str) -> Call:
    return "write_file", {"path": f"src/module_{number}.py", "content": f"# {number}\n{source}"[:100_000]}


def cpu_seconds(check: Callable[..., Any], calls: list[Call]) -> float:
    started = time.process_time()
    for call in calls:
        check(*call)
    return (time.process_time() - started) / len(calls)


def one_shot_seconds() -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", _ONE_SHOT], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    try:
        from guardlayer import GuardLayer
    except ImportError:
        sys.exit("this benchmark needs guardlayer: pip install -e '.[benchmark]'")
    ours, theirs = egressguard.Guard().scan_tool_call, GuardLayer().scan_tool_call
    with_template = egressguard.Guard(TEMPLATES / "coding-agent.yaml").scan_tool_call
    library = Path(statistics.__file__).parent
    source = "".join((library / name).read_text("utf-8") for name in ("argparse.py", "statistics.py"))
    workloads: dict[str, tuple[Callable[[int], Call], int]] = {}
    for name, template in COMMANDS.items():
        assert len(command(template, 0)[1]["cmd"]) == 100, name
        workloads[f"{name}, new each time"] = partial(command, template), 100
    workloads["100 KB write_file"] = lambda number: write_file(number, source), 2
    print(f"CPU time per call, median of {ROUNDS} alternating rounds; guardlayer {version('guardlayer')}")
    for name, (make, count) in workloads.items():
        assert ours(*make(0)).allowed
        with_template(*make(0))
        theirs(*make(0))
        times = []
        for turn in range(ROUNDS):
            # Each has calls of its own, since two guards in one process share what they remember of paths and hosts.
            for place, check in enumerate((ours, with_template, theirs)):
                first = 1 + (3 * turn + place) * count
                times.append(cpu_seconds(check, [make(first + index) for index in range(count)]))
        own, templated, other = (statistics.median(times[place::3]) for place in range(3))
        print(
            f"{name:<21} egressguard {own * 1e3:7.3f} ms   guardlayer {other * 1e3:8.2f} ms   {other / own:5.1f}x"
            f"   with the coding-agent template {other / templated:5.1f}x"
        )
    one_shot = statistics.median(one_shot_seconds() for _ in range(ROUNDS))
    print(f"a new process that loads a policy and checks one call: {one_shot:.2f} s")


if __name__ == "__main__":
    main()
