"""Commands that a person should see first: hard to undo, privileged, or set to run again later."""

import re
from collections.abc import Iterator

from egressguard.catalog.commands import DESTROYS_DATA, PRINTS_A_CREDENTIAL, matching_rows
from egressguard.core.decision import Finding, finding
from egressguard.shell import Command, Script
from egressguard.shell.destinations import FETCHERS
from egressguard.shell.nesting import SHELLS
from egressguard.shell.options import Options, words
from egressguard.tools.rules.git import risk_of_git
from egressguard.tools.rules.shown_credentials import PRINTS_VARIABLES, is_shown, prints_a_secret_variable

_ELEVATES = words("sudo sudoedit doas su pkexec run0 runas gsudo")
_DECODERS = words("base64 base32 xxd openssl rev gunzip zcat uudecode")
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
_RUN_KEY = re.compile(r"(?i)currentversion[\\/]*(?:run|winlogon|policies[\\/]*explorer[\\/]*run)")
_DOT_NET_SOURCE = re.compile(r"(?i)\.downloadstring|frombase64string")
_SETS_A_KEY = words("set-itemproperty new-itemproperty sp set-item new-item")


def is_elevated(command: Command) -> bool:
    if command.program in ("start-process", "saps", "start"):
        return "runas" in map(str.lower, command.arguments)
    return command.program in _ELEVATES or not _ELEVATES.isdisjoint(command.wrappers)


def only_asks_for_help(command: Command) -> bool:
    return command.arguments in (["--help"], ["--version"], ["/?"], ["-?"]) or command.argv == ["sudo", "-V"]


def judge_command(command: Command, script: Script, root: str) -> Iterator[Finding]:
    program = command.program
    if what := _lasts(command):
        yield finding("persistence", f"{program} {what}", "command")
    for rule, name, does in matching_rows(command):
        if does == DESTROYS_DATA and _FOR_TESTS.search(command.written):
            continue
        if does != PRINTS_A_CREDENTIAL or is_shown(command, script):
            yield finding(rule, f"{name} {does}", "command")
    if program in PRINTS_VARIABLES and prints_a_secret_variable(command, script):
        yield finding("risky_command", f"{program} {PRINTS_A_CREDENTIAL}", "command")
    if program == "lt" and Options(command.arguments).has("-p", "--port"):
        yield finding("egress_exfil_service", "lt opens a public tunnel", "command")
    if what := (program == "git" and risk_of_git(command, script, root)) or _is_risky(command):
        yield finding("risky_command", what, "command")


def destroys_data(sql: str) -> bool:
    return bool(_DESTROYS_DATA.search(re.sub(r"\s+", " ", _SQL_NOISE.sub(" ", sql))))


def _is_risky(command: Command) -> str | None:
    program, arguments = command.program, command.arguments
    statements = []
    if program in ("drop", "delete") or command.argv[:1] == ["TRUNCATE"]:
        statements = [" ".join(command.argv)]
    elif program in _DATABASES:
        statements = [*(re.sub(r"^-[ce]", "", word) for word in arguments), command.stdin or ""]
    if command.code:
        statements += [literal.strip(literal[0]) for literal in _EXECUTED_SQL.findall(command.code)]
    if any(map(destroys_data, statements)):
        return "the SQL destroys data"
    if command.runs_output_of and (source := _unseen_code(command)):
        name = source if len(source) < 12 else "another command"  # a long word could be a secret
        return f"it runs the output of {name}, which can't be judged beforehand"
    if program in ("nc", "ncat", "netcat") and Options(arguments).has("-e", "-c", "--exec", "--sh-exec"):
        return f"{program} gives a shell to the network"
    if program in SHELLS and any(path.startswith("/dev/tcp/") for path in command.reads + command.writes):
        return f"{program} gives a shell to the network"
    if program in ("iptables", "ip6tables") and Options(arguments).has("-F", "--flush"):
        return f"{program} turns off a protection"
    if program in ("fdisk", "sfdisk", "parted", "gdisk") and words("-l --list print -d").isdisjoint(arguments):
        return f"{program} changes a disk's partitions"
    return "it runs with another user's privileges" if is_elevated(command) else None


def _unseen_code(command: Command) -> str | None:
    """The program that supplies code from the network or from an encoding. `eval "$(tool init)"` is routine."""
    if _DOT_NET_SOURCE.search(command.written):
        return "a .NET call"
    waiting, seen = list(command.runs_output_of), set()
    while waiting:
        source = waiting.pop()
        if source.program in FETCHERS or source.program in _DECODERS:
            return source.program
        if _DOT_NET_SOURCE.search(source.written):
            return "a .NET call"
        if source not in seen:
            seen.add(source)
            waiting += source.piped_from + source.substitutions
    if command.program not in SHELLS:
        return None
    piped = [source.program for source in command.runs_output_of if source in command.piped_from]
    return next((name for name in piped if name != "cat"), None)


def _lasts(command: Command) -> str | None:
    program = command.program
    if program == "crontab" and not Options(command.arguments, ("-u",)).has("-l", "-T", "-V", "-h"):
        return "changes scheduled jobs"
    if "systemd-run" in command.wrappers and any(re.search(r"systemd-run .*--on-", text) for text in command.readings):
        return "is scheduled by systemd-run"
    if program == "schtasks" and any(word[1:].lower() in ("create", "change") for word in command.arguments):
        return "schedules a job"
    sets_a_key = program in _SETS_A_KEY or (program == "reg" and "add" in map(str.lower, command.arguments[:1]))
    if sets_a_key and _RUN_KEY.search(" ".join(command.arguments)):
        return "sets a program to run at login"
    return None
