"""The command line. Only the chosen command's module is imported, which keeps hooks quick."""

import io
import os
import sys
from importlib import import_module
from typing import Any

from egressguard.core import VERSION
from egressguard.core.errors import UsageError
from egressguard.core.imports import importing
from egressguard.core.log import fatal  # here, `log` is the command's module

# command: (module in this package, summary). The module has a function or a Typer group of the command's name.
COMMANDS = {
    "serve": ("serve", "Run the proxy."),
    "env": ("env", "Print shell exports for a client of the running proxy."),
    "run": ("run", "Run a command whose only way out is a private proxy."),
    "changes": ("changes", "List what a run changed, under each tool call."),
    "undo": ("changes", "Take back what a run changed."),
    "console": ("console", "Open the console's page on your runs, live or ended."),
    "trust": ("policy.trust", "Accept the project's egressguard.yaml as it is now."),
    "doctor": ("doctor", "Check that `run` works on this machine, and say what to do."),
    "init": ("policy.init", "Write a policy file from a template."),
    "check": ("policy.check", "Judge one tool call or request."),
    "explain": ("policy.check", "Judge one call and show each step."),
    "audit": ("policy.audit", "Find shadowed rules, dead rules and gaps in a policy."),
    "test": ("policy.check", "Check a policy against a file of cases."),
    "schema": ("policy.init", "Print the JSON Schema of a policy file."),
    "scan": ("scan", "Look for secrets in files or standard input."),
    "log": ("log", "Read and filter the audit trail."),
    "report": ("report", "Add up requests, tokens and cost by user, session, agent, model or host."),
    "verify": ("log", "Check the audit trail's hash chain."),
    "learn": ("policy.replay", "Draft the narrowest policy that allows recorded traffic."),
    "replay": ("policy.replay", "List the recorded decisions that a policy would change."),
    "suggest": ("policy.suggest", "Show the policy change that would allow a refused call."),
    "token": ("token", "Print a session token, or a reviewer's link to the console."),
    "revoke": ("token", "Stop a session at once."),
    "sessions": ("sessions", "List sessions, show one, or clear its taint."),
    "approvals": ("approvals", "List, answer and withdraw approvals."),
    "ca": ("ca", "Show and rotate the certificate authority."),
    "hook": ("hook", "Answer an agent's tool hook."),
}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a character that a record has
    name, *arguments = sys.argv[1:] or [""]
    if name == "--version":
        print("egressguard", VERSION)
    elif name in ("-h", "--help"):
        print(_overview())
    elif name not in COMMANDS:
        if name:
            print(f"egressguard: no command {name!r}\n", file=sys.stderr)
        print(_overview(), file=sys.stderr)
        sys.exit(2)
    else:
        try:
            _run(name, arguments)
        except UsageError as error:
            fatal(str(error))
            sys.exit(2)
        except OSError as error:
            # Python would complain again while flushing at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if not isinstance(error, BrokenPipeError):  # then the reader, such as `head`, has what it wanted
                fatal(str(error))
                sys.exit(2)


def _run(name: str, arguments: list[str]) -> None:
    try:
        if name == "hook":  # it runs before every tool call, so it does without Typer
            with importing():
                import_module(f"{__name__}.hook").main(arguments)
        else:
            with importing():
                command = _load(name)
            command.main(arguments, prog_name=f"egressguard {name}")
    finally:
        if sys.stdout:
            sys.stdout.flush()


def _overview() -> str:
    rows = "\n".join(f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items())
    return f"Usage: egressguard COMMAND [OPTIONS]\n\nThe egress firewall for AI agents.\n\nCommands:\n{rows}"


def _load(name: str) -> Any:
    import typer

    target = getattr(import_module(f"{__name__}.{COMMANDS[name][0]}"), name)
    if isinstance(target, typer.Typer):
        command = typer.main.get_group(target)
    else:
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(context_settings=getattr(target, "context_settings", None))(target)
        command = typer.main.get_command(app)  # type: ignore[assignment]
    _read_options_from_environment(command)
    return command


def _read_options_from_environment(command: Any) -> None:
    for parameter in command.params:
        for flag in parameter.opts:
            if flag.startswith("--") and parameter.envvar is None:
                parameter.envvar = "EGRESSGUARD_" + flag[2:].upper().replace("-", "_")
    for subcommand in getattr(command, "commands", {}).values():
        _read_options_from_environment(subcommand)
