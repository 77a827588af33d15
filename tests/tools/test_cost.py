"""A short call can stand for much work. That work is bounded, and is not done on the event loop."""

import asyncio
import cProfile
import pstats
import threading
from types import SimpleNamespace

import pytest

from egressguard import Guard, ToolCall
from egressguard.gate.scanning import Scans
from egressguard.policy.presets import TEMPLATES
from egressguard.protocols.scripts import read_script


def helpers(levels):
    calls = "".join(f"const f{n + 1} = () => f{n}() + f{n}();" for n in range(levels))
    return f"const f0 = () => 1; {calls} f{levels}();"


def test_the_steps_of_a_script_are_tied_to_its_size():
    assert "too many steps" in read_script(helpers(12)).doubt
    assert read_script(helpers(12) + " " * 20_000).doubt == ""


def test_a_short_script_may_make_all_its_calls():
    ten = list(range(10))
    script = f"for (const a of {ten}) for (const b of {ten}) text(await tools.run({{cmd: `cat ${{a}}/${{b}}`}}))"
    calls, doubt = read_script(script)
    assert (len(calls), doubt) == (100, "")


@pytest.mark.parametrize(
    ("start", "repeated", "end"),
    [
        ("", "T{}=$(gh auth token);", ""),
        ("", "A{}=$(gh auth token) ", "make"),
        ("", "echo $GITHUB_TOKEN | cat;", ""),
        ("a", " | eval", ""),
        ("find .", " -name a{} -exec b +", ""),
        ("mv", " ./{}/..", " /tmp/x"),
        ("", "cd a; rm b{};", ""),
        ("", "a && v=b{};", ""),
    ],
)
def test_the_steps_to_judge_a_line_grow_as_its_length_does(start, repeated, end):
    guard = Guard()

    def steps(count):
        line = start + "".join(map(repeated.format, range(count))) + end
        with cProfile.Profile() as profile:
            guard.check(ToolCall("shell", line))
        return pstats.Stats(profile).total_calls

    steps(1)
    assert steps(160) < 5 * steps(40)


def test_a_call_that_runs_out_of_time_is_refused(monkeypatch):
    monkeypatch.setattr("egressguard.tools.check.MAX_CPU_SECONDS", -1)
    decision = Guard(TEMPLATES / "coding-agent.yaml").check(ToolCall("shell", "rm a"))
    assert (decision.action, decision.rule_id) == ("block", "request_too_large")


def test_work_off_the_loop_leaves_it_whatever_its_size():
    progress = SimpleNamespace(waits=0, scan_seconds=0)
    call = SimpleNamespace(request=SimpleNamespace(content_encoding=""), owner="a", progress=progress)
    assert asyncio.run(Scans().off_loop(call, 1, threading.get_ident)) != threading.get_ident()
