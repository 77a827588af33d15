"""`egressguard hook`. Claude Code runs the tool after any exit status but 2, so every failure here exits 2.

This process starts before every tool call, so it reads its options with argparse, which loads much faster than Typer.
"""

import json
import os
import sys
import threading
import time
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from egressguard.core.errors import UsageError

_MAX_DEADLINE = 3600
_SHARE_FOR_HOLDING = 0.75  # of the deadline; the rest is for recording a review that nobody answered


def main(arguments: list[str]) -> None:
    options, started = _parser().parse_args(arguments), time.monotonic()
    with _failing_closed(options.deadline):
        reply = _claude_code(options, started)
        if "systemMessage" in reply:
            print(reply["systemMessage"], file=sys.stderr)
        if reply:
            print(json.dumps(reply), flush=True)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "egressguard hook",
        description="Read a PreToolUse event on standard input. A block denies the call, a review asks, none grants.",
        epilog="Each option can also be set as a variable, such as EGRESSGUARD_POLICY.",
        allow_abbrev=False,
    )

    def option(flag: str, text: str, default: object = None, **settings: Any) -> None:
        variable = "EGRESSGUARD_" + flag[2:].upper().replace("-", "_")
        parser.add_argument(flag, help=text, default=os.environ.get(variable) or default, **settings)

    parser.add_argument("client", choices=["claude-code"], help="The agent that calls the hook.")
    option("--policy", "The policy file. Default: the built-in policy.", metavar="FILE")
    option("--agent", "A role under the policy's agents.", metavar="ROLE")
    option("--root", "What ./ means in rules. Default: the project.", metavar="DIR")
    option("--audit-log", "Record each decision here.", metavar="FILE")
    option("--report", "Record each decision with the proxy in HTTP_PROXY.", "no", action="store_const", const="yes")
    option("--deadline", "Block if there is no answer by then. Default: 20.", 20, metavar="SECONDS", type=_seconds)
    return parser


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= _MAX_DEADLINE:
            return float(text)
    raise ArgumentTypeError(f"expected a number of seconds above 0 and up to {_MAX_DEADLINE}, not {text!r}")


def _claude_code(options: Namespace, started: float) -> dict[str, Any]:
    # Imported here, so that a broken installation blocks too.
    from egressguard.content.secrets.search import is_plain

    # The first scan compiles the patterns without the GIL, so it can overlap the other imports.
    threading.Thread(target=is_plain, args=(b"warm",)).start()
    from egressguard.integrations.claude_code import EVENT, answer, read_event
    from egressguard.tools.guard import Guard

    event = read_event(sys.stdin.buffer)
    if (event.get("hook_event_name") or EVENT) != EVENT:
        # No tool waits on this event, and for some, such as Stop, status 2 would keep the agent running.
        return {"systemMessage": f"egressguard: this hook answers only {EVENT}; move it there in your settings"}
    if options.audit_log and _is_standard_output(options.audit_log):
        raise UsageError("--audit-log can't be standard output, which carries the hook's answer")
    # Standard error can reach the model, and under `run` a protected variable is always unset.
    with warnings.catch_warnings(action="ignore"):
        guard = Guard(
            options.policy,
            agent=options.agent,
            root=options.root or os.environ.get("CLAUDE_PROJECT_DIR") or event.get("cwd"),
            audit_log=options.audit_log,
            report=options.report.lower() not in ("0", "false", "f", "no", "n", "off"),
            hold_until=started + options.deadline * _SHARE_FOR_HOLDING,
        )
    return answer(event, guard)


def _is_standard_output(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(1)))


@contextmanager
def _failing_closed(seconds: float) -> Iterator[None]:
    def give_up() -> None:
        try:
            print(f"egressguard: no answer within {seconds:g} s, so the call is blocked", file=sys.stderr, flush=True)
        finally:
            os._exit(2)

    # Claude Code's own timeout would let the tool run.
    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    try:
        timer.start()
        yield
    except UsageError:
        raise
    except BaseException as error:
        cause = f": {error}" if isinstance(error, ImportError | OSError) else ""  # others could quote the call
        raise UsageError(f"the hook failed with {type(error).__name__}{cause}") from None
    finally:
        timer.cancel()
