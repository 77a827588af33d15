"""Puts a command line, or a program in another language, through the built-in rules."""

import re
from collections.abc import Iterator
from dataclasses import replace

from egressguard.core.decision import Severity, finding
from egressguard.policy import CommandResource, resolve_path
from egressguard.shell import UNKNOWN, Command, Dialect, Script, parse, parse_code
from egressguard.shell.destinations import destinations
from egressguard.shell.model import locate
from egressguard.shell.operands import DISCARDED, FileAccess, files, sweep_of
from egressguard.shell.options import words
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.engine import Engine, ToolCheck
from egressguard.tools.places import Place
from egressguard.tools.rules.destructive import Variables, judge_destruction
from egressguard.tools.rules.effects import Effects
from egressguard.tools.rules.network import judge_destination
from egressguard.tools.rules.risk import command_risk
from egressguard.tools.rules.risky import judge_command, only_asks_for_help

_WINDOWS_PATH = re.compile(r"\\|%\w+%|\$(?i:env:|profile)")
_CMDLET = re.compile(r"(?:get|set|add|new|remove|copy|move|out)-\w+")
_CMD_PROGRAMS = words("rd rmdir del erase type copy xcopy move more reg")


def judge_command_line(engine: Engine, judgement: ToolCheck, tool: Tool, text: str, folder: str) -> None:
    script = parse(text, tool.dialect, folder, judgement.deadline)
    _judge_script(engine, judgement, script, Effects(engine, judgement))
    if tool.dialect == "bash" and _WINDOWS_PATH.search(text):
        # A tool's name may not say which shell is behind it.
        for command in script.commands:
            if command.dialect == "bash" and (dialect := _windows_dialect(command)):
                judge_possible_command(engine, judgement, command.written, dialect, command.folder)
    if script.problem:
        judgement.findings.append(
            finding("command_unparsed", f"the command can't be judged: {script.problem}", "command")
        )
    if engine.has_patterns or judgement.trace is not None:
        _add_subjects(engine, judgement, tool, text, script)
    else:
        judgement.subjects.append((tool.name, text))  # only default_action will see it


def _add_subjects(engine: Engine, judgement: ToolCheck, tool: Tool, text: str, script: Script) -> None:
    """Each command and redirection, for the policy's own rules and lists."""
    known = len(judgement.subjects)
    redirections: list[tuple[str, str]] = []
    for command in script.commands:
        if not command.elsewhere:
            redirections += _redirections(command)
        if command.written:
            resource = CommandResource(command.written, tuple(command.readings))
            if command.elsewhere:
                judgement.side_effects.append((tool.name, resource))
            else:
                judgement.subjects.append((tool.name, resource))
            if "shell" not in tool.canonical:  # under any name, it is bound by what the rules deny to a shell
                judgement.side_effects.append(("shell", resource))
    if len(judgement.subjects) == known:
        judgement.subjects.append((tool.name, CommandResource(text.strip())))
    judgement.subjects += [(name, resolve_path(path, engine.root)) for name, path in redirections]


def _windows_dialect(command: Command) -> Dialect | None:
    if not _WINDOWS_PATH.search(command.written):
        return None
    if _CMDLET.fullmatch(command.program) or "$env:" in command.written.lower():
        return "powershell"
    return "cmd" if command.program in _CMD_PROGRAMS else None


def judge_possible_command(engine: Engine, judgement: ToolCheck, text: str, dialect: Dialect, folder: str) -> None:
    """For text that a tool might run. It may as well be prose, so bad syntax is no fault."""
    script = parse(text, dialect, folder, judgement.deadline)
    _judge_script(engine, judgement, script)
    if script.is_past_a_limit:
        message = f"an argument that may be a command can't be judged: {script.problem}"
        judgement.findings.append(finding("command_unparsed", message, "arguments"))


def judge_code(engine: Engine, judgement: ToolCheck, code: str, folder: str) -> None:
    script = parse_code(code, folder, judgement.deadline)
    _judge_script(engine, judgement, script, Effects(engine, judgement))
    if script.problem:
        judgement.findings.append(finding("command_unparsed", f"the code can't be judged: {script.problem}", "code"))


def _redirections(command: Command) -> Iterator[tuple[str, str]]:
    for tool, paths in (("fs.write", command.writes), ("fs.read", command.reads)):
        for path in paths:
            if path not in DISCARDED and not path.startswith("/dev/fd/"):
                located = locate(path if command.dialect == "bash" else path.replace("\\", "/"), command.folder)
                # A name that is filled in at run time could lead anywhere.
                yield tool, f"/{UNKNOWN}" if UNKNOWN in located else located.encode(errors="replace").decode()


def _judge_script(engine: Engine, judgement: ToolCheck, script: Script, effects: Effects | None = None) -> None:
    findings, variables = judgement.findings, Variables(script)
    if script.forks_endlessly:
        findings.append(finding("destructive_command", "it starts copies of itself without end", "command"))
    for command in script.commands:
        judgement.check_time()
        if judgement.trace is not None and command.argv:
            judgement.note(f"command: {' '.join(command.argv)}".replace(UNKNOWN, "(unknown)"))
        known = len(findings)
        judgement.raise_risk(command_risk(command))
        acts = not only_asks_for_help(command)
        if acts:
            findings += judge_destruction(command, variables, engine.root)
        accesses = files(command)
        _judge_files(engine, judgement, accesses)
        if sweep := sweep_of(command):
            for folder in dict.fromkeys(sweep.folders):
                findings += engine.places.judge_sweep(folder, sweep.names, sweep.excluded)
        for destination in destinations(command):
            judge_destination(engine, judgement, destination)
        if acts:
            findings += judge_command(command, script, engine.root)
        if effects and not command.elsewhere:
            effects.add(command, accesses)
        if len(findings) > known and len(script.commands) > 1:  # so that a reviewer need not search a long line
            findings[known:] = [replace(item, resource=command.written or None) for item in findings[known:]]


def _judge_files(engine: Engine, judgement: ToolCheck, accesses: list[FileAccess]) -> None:
    for path, writes, deletes in dict.fromkeys(accesses):
        place = Place.of(path, engine.root)
        judgement.findings += engine.places.judge(path, place, writes=writes, deletes=deletes)
        if path.startswith(("/", "..")) and not path.startswith(engine.root) and place.is_system:
            judgement.raise_risk(Severity.CRITICAL)
