"""`egressguard run`."""

import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from egressguard.cli.options import State, seconds
from egressguard.cli.serve import require_proxy_python, start, with_serve_options
from egressguard.core.errors import UsageError
from egressguard.policy import Policy
from egressguard.proxy.settings import Settings
from egressguard.sandbox.environment import new_session, replace_file
from egressguard.sandbox.runner import Run
from egressguard.sandbox.summary import SessionLog, summarize
from egressguard.state.folder import default_state_dir


@with_serve_options
def run(
    settings: Settings,
    command: Annotated[list[str] | None, Argument(metavar="-- COMMAND...", show_default=False)] = None,
    session: Annotated[str | None, Option(metavar="NAME", help="The session's name. Default: a new one.")] = None,
    agent: Annotated[str | None, Option(metavar="ROLE", help="A role under `agents:` in the policy.")] = None,
    ttl: Annotated[str, Option(metavar="TIME", help="How long the session's token is valid.")] = "7d",
    learn: Annotated[Path | None, Option(metavar="FILE", help="Open the host lists, and write a policy.")] = None,
    env_only: Annotated[bool, Option("--env-only", help="Set the variables, and isolate nothing.")] = False,
    writable_python: Annotated[
        bool, Option("--writable-python", help="Let the command change the Python packages that the proxy runs on.")
    ] = False,
) -> None:
    """Run a command whose only way out is a private proxy. The exit status is the command's."""
    require_proxy_python()
    if not command:
        raise UsageError("expected a command, as in: egressguard run -- curl https://example.com")
    if settings.audit_log == "-":
        raise UsageError("--audit-log -: standard output belongs to the command; name a file")
    policy = Policy.from_file(settings.policy) if settings.policy else Policy.builtin()
    policy.ruleset(agent)
    if learn:
        _check_writable(learn)
    job = Run(
        replace(_as_served(settings), learning=learn is not None),
        policy,
        session or new_session("run"),
        agent,
        seconds(ttl, "--ttl"),
        isolated=not env_only,
        writable_python=writable_python,
    )
    log = SessionLog(job.audit_log, job.session)
    status = job.execute(command, start)
    for line in summarize(log.records(), job.session, _log_command(settings, job.session)):
        print(line, file=sys.stderr)
    if learn:
        _write_learned(learn, log, policy, agent)
    sys.exit(status)


run.context_settings = {"allow_interspersed_args": False}  # type: ignore[attr-defined]


def _as_served(settings: Settings) -> Settings:
    """The keys, store and log that `serve` uses in this state folder, since the other commands look there."""
    state = State(settings.state_dir, settings.keys_dir, settings.store)
    log = str(state.log) if os.path.isfile(state.log) else None  # serve's may be a pipe, which can't be read back
    return replace(settings, keys_dir=state.keys_dir, store=state.store_url, audit_log=settings.audit_log or log)


def _check_writable(path: Path) -> None:
    """Before the command runs, and not after an hour of it."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"--learn {path}: expected a file in a folder that you can write")
    if path.exists() and (not path.is_file() or path.stat().st_size):
        raise UsageError(f"--learn {path}: it exists already; choose another name, or remove it first")


def _write_learned(path: Path, log: SessionLog, base: Policy, role: str | None) -> None:
    from egressguard.analysis.learn import draft_policy

    try:
        replace_file(path, draft_policy(log.records(), name=path.stem, base=base, role=role).encode())
    except OSError as error:
        raise UsageError(f"--learn {path}: {error.strerror}") from None
    print(f"egressguard: wrote {path}; read it, then use it with --policy", file=sys.stderr)


def _log_command(settings: Settings, session: str) -> str:
    words = ["egressguard", "log", "--session", session]
    if settings.audit_log:
        words.append(settings.audit_log)
    elif settings.state_dir != default_state_dir():
        words += ["--state-dir", str(settings.state_dir)]
    return shlex.join(words)
