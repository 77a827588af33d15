"""Commands that a person should see first: hard to undo, privileged, or set to run again later."""

import re
from collections.abc import Iterator

from egressguard.catalog.commands import DESTROYS_DATA, PRINTS_A_CREDENTIAL, matching_rows
from egressguard.core.decision import Finding, finding
from egressguard.shell import Command
from egressguard.shell.nesting import SHELLS
from egressguard.shell.options import words
from egressguard.tools.rules.flow import PRINTS_VARIABLES, Flow
from egressguard.tools.rules.git import risk_of_git

_ELEVATES = words("sudo sudoedit doas su pkexec run0 runas gsudo")
_DATABASES = words("""
    psql pgcli mysql mycli mariadb sqlite sqlite3 sqlcmd invoke-sqlcmd sqlplus duckdb clickhouse clickhouse-client
    cockroach cqlsh bq snowsql usql mongo mongosh wrangler turso
""")
_SQL_NOISE = re.compile(r"'[^']*'|/\*.*?(?:\*/|\Z)|(?<!\S)-- [^\n]*", re.DOTALL)
_DESTROYS_DATA = re.compile(
    r"""\bdrop\s+(?:table|database|schema|keyspace|column|owned)\b | (?:^|;|=)\s*truncate\s+["`\w]
    | \bdelete\s+from\s+[\w."`]+\s*(?:;|\Z) | \.drop(?:Database)?\(""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_EXECUTED_SQL = re.compile(
    r"""\b(?:execute\w{0,16}|exec|query)\(\s*+(?:text\()?("++[^"\n]*+"++|'++[^'\n]*+'++|`[^`\n]*+`)\s*+[,)]"""
)
_FOR_TESTS = re.compile(r"(?i)(?:\b(?:RAILS|RACK|MIX|APP|NODE)_ENV=|--env[ =])test(?:ing)?\b")


def is_elevated(command: Command) -> bool:
    if command.program in ("start-process", "saps", "start"):
        return "runas" in map(str.lower, command.arguments)
    return command.program in _ELEVATES or not _ELEVATES.isdisjoint(command.wrappers)


def judge_command(command: Command, flow: Flow, root: str) -> Iterator[Finding]:
    program = command.program
    if "systemd-run" in command.wrappers and any(re.match(r"systemd-run .*--on-", text) for text in command.readings):
        yield finding("persistence", f"{program} is scheduled by systemd-run", "command")
    for rule, name, does in matching_rows(command):
        if does == DESTROYS_DATA and _FOR_TESTS.search(command.written):
            continue
        if does != PRINTS_A_CREDENTIAL or flow.is_shown(command):
            yield finding(rule, f"{name} {does}", "command")
    if program in PRINTS_VARIABLES and flow.prints_a_secret_variable(command):
        yield finding("risky_command", f"{program} {PRINTS_A_CREDENTIAL}", "command")
    if what := (program == "git" and risk_of_git(command, flow.script, root)) or _is_risky(command, flow):
        yield finding("risky_command", what, "command")


def destroys_data(sql: str) -> bool:
    return bool(_DESTROYS_DATA.search(re.sub(r"\s+", " ", _SQL_NOISE.sub(" ", sql))))


def _is_risky(command: Command, flow: Flow) -> str | None:
    program, arguments = command.program, command.arguments
    statements = []
    if program in ("drop", "delete") or command.argv[:1] == ["TRUNCATE"]:
        statements = [" ".join(command.argv)]
    elif program in _DATABASES:
        statements = [*(re.sub(r"^-[ce]", "", word) for word in arguments), command.stdin or ""]
    if command.code:
        statements += [literal.strip(literal[0]) for literal in _EXECUTED_SQL.findall(command.code)]
    if statements and any(map(destroys_data, statements)):
        return "the SQL destroys data"
    if command.runs_output_of and (source := flow.source_of_unseen_code(command)):
        name = source if len(source) < 12 else "another command"  # a long word could be a secret
        return f"it runs the output of {name}, which can't be judged beforehand"
    if program in SHELLS and any(path.startswith("/dev/tcp/") for path in command.reads + command.writes):
        return f"{program} gives a shell to the network"
    if is_elevated(command):
        return "it runs with another user's privileges"
    return None
