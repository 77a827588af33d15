"""Puts a command line, or a program in another language, through the built-in rules."""

import re
from collections.abc import Iterator
from dataclasses import replace

from egressguard.core.decision import Severity
from egressguard.policy import CommandResource
from egressguard.shell import UNKNOWN, Command, Dialect, Script, parse, parse_code
from egressguard.shell.destinations import destinations
from egressguard.shell.operands import (
    DISCARDED,
    REMOVERS,
    TREE_REMOVERS,
    FileAccess,
    FolderRead,
    copy_of,
    files,
    folders_read,
)
from egressguard.shell.options import words
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.check import ToolCheck
from egressguard.tools.places import Place
from egressguard.tools.rules.destructive import Variables, judge_destruction
from egressguard.tools.rules.effects import Effects
from egressguard.tools.rules.flow import Flow
from egressguard.tools.rules.network import judge_destination
from egressguard.tools.rules.risky import is_elevated, judge_command

_WINDOWS_PATH = re.compile(r"\\|%\w+%|\$(?i:env:|profile)")
_CMDLET = re.compile(r"(?:get|set|add|new|remove|copy|move|out)-\w+")
_CMD_PROGRAMS = words("rd rmdir del erase type copy xcopy move more reg")
_ASKS_FOR_HELP = (["--help"], ["--version"], ["/?"], ["-?"])
_DELETERS = REMOVERS | TREE_REMOVERS | words("dd truncate")
_ONLY_READ = words("""
    ls dir cat type head tail less more grep egrep rg wc pwd cd echo printf which whoami id date file stat du df tree
    find diff cmp cut uniq jq ps uname basename dirname true get-childitem get-content select-object select-string
""")
_GIT_READS = words("log show diff status blame grep ls-files rev-parse describe shortlog")


def judge_command_line(check: ToolCheck, tool: Tool, text: str, folder: str) -> None:
    script = parse(text, tool.dialect, folder, check.deadline)
    _judge_script(check, script, Effects(check))
    if tool.dialect == "bash" and _WINDOWS_PATH.search(text):
        # A tool's name may not say which shell is behind it.
        for command in script.commands:
            if command.dialect == "bash" and (dialect := _windows_dialect(command)):
                judge_possible_command(check, command.written, dialect, command.folder)
    if script.problem:
        check.report("command_unparsed", f"the command can't be judged: {script.problem}", "command")
    if check.engine.has_patterns or check.trace is not None:
        _add_subjects(check, tool, text, script)
    else:
        check.subjects.append((tool.name, text))  # only default_action will see it


def _add_subjects(check: ToolCheck, tool: Tool, text: str, script: Script) -> None:
    """Each command and redirection, for the policy's own rules and lists."""
    known = len(check.subjects)
    redirections: list[tuple[str, str]] = []
    for command in script.commands:
        if not command.elsewhere:
            redirections += _redirections(command)
        if command.written:
            resource = CommandResource(command.written, tuple(command.readings))
            if command.elsewhere:
                check.side_effects.append((tool.name, resource))
            else:
                check.subjects.append((tool.name, resource))
            if "shell" not in tool.canonical:  # under any name, it is bound by what the rules deny to a shell
                check.side_effects.append(("shell", resource))
    if len(check.subjects) == known:
        check.subjects.append((tool.name, CommandResource(text.strip())))
    check.subjects += [(name, check.resolve(path)) for name, path in redirections]


def _windows_dialect(command: Command) -> Dialect | None:
    if not _WINDOWS_PATH.search(command.written):
        return None
    if _CMDLET.fullmatch(command.program) or "$env:" in command.written.lower():
        return "powershell"
    return "cmd" if command.program in _CMD_PROGRAMS else None


def judge_possible_command(check: ToolCheck, text: str, dialect: Dialect, folder: str) -> None:
    """For text that a tool might run. It may as well be prose, so bad syntax is no fault."""
    script = parse(text, dialect, folder, check.deadline)
    _judge_script(check, script)
    if script.is_past_a_limit:
        message = f"an argument that may be a command can't be judged: {script.problem}"
        check.report("command_unparsed", message, "arguments")


def judge_code(check: ToolCheck, code: str, folder: str) -> None:
    script = parse_code(code, folder, check.deadline)
    _judge_script(check, script, Effects(check))
    if script.problem:
        check.report("command_unparsed", f"the code can't be judged: {script.problem}", "code")


def _redirections(command: Command) -> Iterator[tuple[str, str]]:
    for tool, paths in (("fs.write", command.writes), ("fs.read", command.reads)):
        for path in paths:
            if path not in DISCARDED and not path.startswith("/dev/fd/"):
                located = command.locate(path)
                # A name that is filled in at run time could lead anywhere.
                yield tool, f"/{UNKNOWN}" if UNKNOWN in located else located


def _judge_script(check: ToolCheck, script: Script, effects: Effects | None = None) -> None:
    findings, root = check.findings, check.engine.root
    variables, flow = Variables(script), Flow(script)
    if script.forks_endlessly:
        check.report("destructive_command", "it starts copies of itself without end", "command")
    for command in script.commands:
        check.check_time()
        if check.trace is not None and command.argv:
            check.note(f"command: {' '.join(command.argv)}".replace(UNKNOWN, "(unknown)"))
        known = len(findings)
        check.raise_risk(_risk_of(command))
        acts = command.arguments not in _ASKS_FOR_HELP and command.argv != ["sudo", "-V"]
        if acts:
            findings += judge_destruction(command, variables, root)
        accesses, copy = files(command), copy_of(command)
        _judge_files(check, accesses, folders_read(command, copy))
        for destination in destinations(command):
            judge_destination(check, destination)
        if acts:
            findings += judge_command(command, flow, root)
        if effects and not command.elsewhere:
            effects.add(command, accesses, copy)
        if len(findings) > known and len(script.commands) > 1:  # so that a reviewer need not search a long line
            findings[known:] = [replace(item, resource=command.written or None) for item in findings[known:]]


def _judge_files(check: ToolCheck, accesses: list[FileAccess], whole: FolderRead | None) -> None:
    places, root = check.engine.places, check.engine.root
    for path, writes, deletes in dict.fromkeys(accesses):
        place = Place.of(path, root)
        check.findings += places.judge(path, place, writes=writes, deletes=deletes)
        if path.startswith(("/", "..")) and not path.startswith(root) and place.is_in_system:
            check.raise_risk(Severity.CRITICAL)
    if whole:
        for folder in dict.fromkeys(whole.folders):
            check.check_time()
            check.findings += places.judge_folder_read(folder, whole.names, whole.excluded)


def _risk_of(command: Command) -> Severity:
    program = command.program
    if is_elevated(command):
        return Severity.CRITICAL
    if program in _DELETERS or (program == "find" and "-delete" in command.argv):
        return Severity.HIGH
    reads = program in _ONLY_READ or (program == "git" and not _GIT_READS.isdisjoint(command.verb[:1]))
    return Severity.LOW if reads and DISCARDED.issuperset(command.writes) else Severity.MEDIUM
