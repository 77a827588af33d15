"""`egressguard run`."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from egressguard.catalog.profiles import Profile, find_profile
from egressguard.cli.options import State, seconds
from egressguard.cli.policy.trust import offer_changes
from egressguard.cli.serve import require_proxy_python, with_serve_options
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.core.files import write_whole
from egressguard.core.imports import importing
from egressguard.policy import Policy
from egressguard.policy.stack import BUILT_IN_FILE, Stack
from egressguard.proxy.settings import Settings
from egressguard.sandbox.github import Remotes
from egressguard.sandbox.indexes import find_downloads
from egressguard.sandbox.plan import Plan
from egressguard.sandbox.record import SessionLog
from egressguard.sandbox.run import Run
from egressguard.sandbox.terminal import can_ask
from egressguard.sandbox.trust.environment import new_session
from egressguard.state.folder import state_dir_option


@with_serve_options
def run(
    settings: Settings,
    command: Annotated[list[str] | None, Argument(metavar="-- COMMAND...", show_default=False)] = None,
    session: Annotated[str | None, Option(metavar="NAME", help="The session's name. Default: a new one.")] = None,
    agent: Annotated[str | None, Option(metavar="ROLE", help="A role under `agents:` in the policy.")] = None,
    profile: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The agent's profile. Default: found from the command.")
    ] = None,
    ttl: Annotated[str, Option(metavar="TIME", help="How long the session's token is valid.")] = "7d",
    learn: Annotated[Path | None, Option(metavar="FILE", help="Open the host lists, and write a policy.")] = None,
    env_only: Annotated[bool, Option("--env-only", help="Set the variables, and isolate nothing.")] = False,
    writable_python: Annotated[
        bool, Option("--writable-python", help="Let the command change the Python packages that the proxy runs on.")
    ] = False,
    no_checkpoints: Annotated[
        bool, Option("--no-checkpoints", help="Keep no copy of the project for `changes` and `undo`.")
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Print what is writable, hidden and open, and run nothing.")
    ] = False,
    fail_on_refusal: Annotated[
        bool, Option("--fail-on-refusal", help="Exit 1 if the command passed and something was refused.")
    ] = False,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Write the run's summary there: JSON, or Markdown if it ends in .md.")
    ] = None,
) -> None:
    """Run a command whose only way out is a private proxy. The exit status is the command's."""
    require_proxy_python()
    if not (command or explain):
        raise UsageError("expected a command, as in: egressguard run -- curl https://example.com")
    if settings.audit_log == "-":
        raise UsageError("--audit-log -: standard output belongs to the command; name a file")
    learned_file = learn and _Output("--learn", learn, must_be_new=True)
    summary_file = summary and _Output("--summary", summary, must_be_new=False)
    if env_only and explain:
        raise UsageError("--explain: with --env-only there is no sandbox, so all is writable and open")
    stack = Stack(settings.policy, settings.state_dir)
    may_ask = os.isatty(0) and os.isatty(2) and not explain
    with importing():
        offer_changes(stack, may_ask=may_ask)
        policy, running = _with_agent(stack.load(), profile, command or [])
    if agent is not None:  # an unknown role is refused before any further question
        policy.ruleset(agent)
    remotes = Remotes(settings.state_dir.resolve())
    trusted = remotes.trusted(policy, may_ask=may_ask)
    downloads = find_downloads(policy.package_managers, stack.project_file.parent, settings.state_dir.resolve())
    session = session or new_session("run")
    plan = Plan(
        _as_served(settings),
        policy.for_run(trusted, downloads),
        stack,
        session,
        agent,
        seconds(ttl, "--ttl"),
        isolated=not env_only,
        writable_python=writable_python,
        learning=learn is not None,
        profile=running,
        takes_checkpoints=not no_checkpoints,
        fails_on_refusal=fail_on_refusal,
        log_command=_log_command(settings, session),
    )
    log.bind(session=plan.session)
    if running:
        log.show([f"egressguard: the agent is {running}"], f"the agent is {running}", profile=running.name)
    if running and running.notice:
        log.warning(running.notice)
    if explain:
        from egressguard.sandbox.explain import explain as lines

        print("\n".join(lines(plan, command or ())))
        return
    if env_only and policy.sandbox and settings.policy:
        log.warning("with --env-only, the policy's `sandbox` has no effect")
    questions = None
    if can_ask():
        from egressguard.sandbox.terminal.start import start_asking

        plan, questions = start_asking(plan, command or [])
    job = Run(plan, command or (), remotes, questions)
    report = job.execute()
    if summary_file:
        summary_file.write(report.as_markdown() if summary_file.is_markdown else report.as_json())
    if learned_file:
        _write_learned(learned_file, job.record.trail, plan)
    os._exit(report.exit_code)  # all is closed, and unloading the modules would add a twentieth to a short run


run.context_settings = {"allow_interspersed_args": False}  # type: ignore[attr-defined]


class _Output:
    """A file to write once the command has ended. It is checked before the command runs, and not after an hour."""

    def __init__(self, option: str, path: Path, *, must_be_new: bool) -> None:
        if (path.exists() and not path.is_file()) or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise UsageError(f"{option} {path}: expected a file in a folder that you can write")
        if must_be_new and path.exists() and path.stat().st_size:
            raise UsageError(f"{option} {path}: it exists already; choose another name, or remove it first")
        self._option = option
        self.path = path.absolute().parent.resolve() / path.name
        self.is_markdown = path.suffix.lower() == ".md"

    def write(self, text: str) -> None:
        if self.path.parent.resolve() != self.path.parent:  # the command could have us write elsewhere
            raise UsageError(f"{self._option} {self.path}: its folder has become a link")
        write_whole(self.path, text.encode())


def _with_agent(policy: Policy, chosen: str | None, command: list[str]) -> tuple[Policy, Profile | None]:
    if chosen is not None:
        return policy.with_profile(chosen)
    if found := find_profile(command, policy.own_profiles):
        return policy.with_profile(found.name)
    return policy, None


def _as_served(settings: Settings) -> Settings:
    """The keys, store and log that `serve` uses in this state folder, since the other commands look there."""
    state = State(settings.state_dir, settings.keys_dir, settings.store)
    path = str(state.log) if os.path.isfile(state.log) else None  # serve's may be a pipe, which can't be read back
    return replace(settings, keys_dir=state.keys_dir, store=state.store_url, audit_log=settings.audit_log or path)


def _write_learned(file: _Output, trail: SessionLog, plan: Plan) -> None:
    from egressguard.analysis.learn import draft_policy

    base = plan.policy
    if not plan.settings.policy:  # the draft is for --policy, which leaves the layers out
        base = Policy.from_file(BUILT_IN_FILE).in_place_of(base)
    file.write(draft_policy(trail.records(), name=file.path.stem, base=base, role=plan.role))
    log.info(f"wrote {os.path.relpath(file.path)}; read it, then use it with --policy")


def _log_command(settings: Settings, session: str) -> str:
    words = ["egressguard", "log", "--session", session]
    if settings.audit_log:
        words.append(settings.audit_log)
    else:
        words += state_dir_option(settings.state_dir)
    return shlex.join(words)
