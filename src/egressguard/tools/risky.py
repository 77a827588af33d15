"""Commands that a person should see first: hard to undo, privileged, or set to run again later."""

import re
from collections.abc import Iterator

from egressguard.core.decision import Finding, finding
from egressguard.shell import Command
from egressguard.shell.destinations import FETCHERS
from egressguard.shell.options import Options, subcommand, words
from egressguard.shell.wrappers import SHELLS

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
_EXECUTED_SQL = re.compile(r"""\b(?:execute\w*|exec|query)\(\s*(?:text\()?["'`]+([^"`\n]{0,4096}?)["'`]+\s*[,)]""")
_SHARED_BRANCH = re.compile(r"(?:.*:)?(?:refs/heads/)?(?:main|master|trunk|develop|release.*|prod.*)")

_Table = list[tuple[str, str, str]]
# programs, a regex for the arguments from the subcommand on (in lower case, a space after each), and what that does
_RISKY: _Table = [
    ("shutdown", r"(?!-c $|/a $)", "stops the machine"),
    ("reboot halt poweroff stop-computer restart-computer", "", "stops the machine"),
    ("init telinit", r"[06] ", "stops the machine"),
    ("systemctl loginctl", r"(?:reboot|poweroff|halt|kexec|suspend|hibernate) ", "stops the machine"),
    ("kill", r"(?:-\S+ )+(?:-- )?-?1 $", "ends every process"),
    ("npm pnpm yarn bun lerna changeset", r"(?:npm |-r )?(?:un)?publish ", "publishes a package"),
    ("cargo poetry uv hatch flit pdm vsce ovsx deno jsr", r"(?:publish|yank) ", "publishes a package"),
    ("twine", r"upload ", "publishes a package"),
    ("gem nuget", r"(?:push|yank) ", "publishes a package"),
    ("dotnet", r"nuget push ", "publishes a package"),
    ("mvn mvnw gradle gradlew", r"(?:\S+ )*(?:deploy|publish) ", "publishes a package"),
    ("publish-module", "", "publishes a package"),
    (
        "terraform tofu terragrunt pulumi cdk",
        r"destroy |apply (?:\S+ )*-+(?:destroy|auto-approve)",
        "changes infrastructure",
    ),
    ("kubectl oc", r"delete (?:\S+ )*(?:(?:ns|namespaces?|nodes?|pvc?|crds?)[ /]|--all)", "deletes part of a cluster"),
    ("helm", r"(?:uninstall|delete) ", "removes a release"),
    (
        "aws",
        r"s3 (?:rb |rm (?:\S+ )*--recursive)|\S+ (?:terminate-|delete-(?:db|bucket|stack|table))",
        "deletes cloud data",
    ),
    ("gcloud az", r"(?:\S+ )?(?:projects|instances|clusters|group|vm) delete ", "deletes cloud resources"),
    ("gh glab", r"(?:repo|release) delete ", "deletes what others use"),
    ("docker podman", r"volume prune |system prune (?:\S+ )*--volumes", "deletes volumes"),
    ("dropdb", "", "destroys data"),
    ("mysqladmin", r"(?:\S+ )*drop ", "destroys data"),
    ("redis-cli valkey-cli", r"(?:\S+ )*flush(?:all|db) ", "destroys data"),
    ("userdel deluser passwd chpasswd visudo useradd usermod", "", "changes accounts"),
    ("ufw", r"(?:disable|reset) ", "turns off a protection"),
    ("setenforce", r"0 ", "turns off a protection"),
    ("diskpart", "", "changes disks"),
]
_LASTING: _Table = [
    ("systemctl", r"(?:enable|reenable|link|edit|add-wants) ", "installs a service"),
    ("launchctl", r"(?:load|bootstrap|enable|submit) ", "installs a service"),
    ("update-rc.d chkconfig rc-update", r"(?:\S+ )*(?:defaults|enable|on|add|--add) ", "installs a service"),
    ("sc", r"(?:\S+ )?(?:create|config) ", "installs a service"),
    ("new-service", "", "installs a service"),
    ("register-scheduledtask register-scheduledjob set-scheduledtask", "", "schedules a job"),
    ("at", r"(?:now|noon|midnight|tomorrow|\d)", "schedules a job"),
]
_TUNNELS: _Table = [
    ("ngrok", r"(?!help|config|api)(?:\S+ )*(?:http|tcp|tls|start|tunnel) ", "opens a public tunnel"),
    ("cloudflared", r"(?!access )(?:\S+ )*(?:tunnel (?!list|info|login)|--url[ =])", "opens a public tunnel"),
    ("localtunnel tmole tunnelmole pagekite pagekite.py loclx frpc interactsh-client", "", "opens a public tunnel"),
    ("bore zrok devtunnel tailscale code", r"(?:local|share|host|funnel|tunnel) ", "opens a public tunnel"),
]
_BY_PROGRAM: dict[str, list[tuple[str, str, str]]] = {}
for _rule, _table in (("risky_command", _RISKY), ("persistence", _LASTING), ("egress_exfil_service", _TUNNELS)):
    for _programs, _pattern, _what in _table:
        for _program in _programs.split():
            _BY_PROGRAM.setdefault(_program, []).append((_rule, _pattern, _what))

_RUN_KEY = re.compile(r"(?i)currentversion[\\/]*(?:run|winlogon|policies[\\/]*explorer[\\/]*run)")
_DOT_NET_SOURCE = re.compile(r"(?i)\.downloadstring|frombase64string")
_SETS_A_KEY = words("set-itemproperty new-itemproperty sp set-item new-item")
_GIT_VERBS = words("push reset clean filter-branch filter-repo stash reflog")
_PROGRAMS = {*_BY_PROGRAM, *_ELEVATES, *_DATABASES, *_SETS_A_KEY, *SHELLS} | words("""
    git lt drop delete truncate nc ncat netcat iptables ip6tables fdisk sfdisk parted gdisk crontab schtasks reg
    start-process saps start
""")


def is_elevated(command: Command) -> bool:
    if command.program in ("start-process", "saps", "start"):
        return "runas" in map(str.lower, command.arguments)
    return command.program in _ELEVATES or not _ELEVATES.isdisjoint(command.wrappers)


def only_asks_for_help(command: Command) -> bool:
    return command.arguments in (["--help"], ["--version"], ["/?"], ["-?"]) or command.argv == ["sudo", "-V"]


def may_be_risky(command: Command) -> bool:
    """Most commands are not, and this spares them the rest."""
    if command.program == "git" and not (command.verb and command.verb[0] in _GIT_VERBS):
        return bool(command.wrappers)
    return bool(command.program in _PROGRAMS or command.wrappers or command.code or command.runs_output_of)


def judge_command(command: Command) -> Iterator[Finding]:
    program = command.program
    if what := _lasts(command):
        yield finding("persistence", f"{program} {what}", "command")
    if program in _BY_PROGRAM and not any(
        re.fullmatch(r"--dry-run(?:=(?!false|none)\w+)?|--help", word) for word in command.argv
    ):
        is_whole = program in ("kill", "shutdown", "cloudflared")  # their options say what they do
        text = " ".join([*(command.arguments if is_whole else subcommand(program, command.arguments))[:64], ""]).lower()
        for rule, pattern, what in _BY_PROGRAM[program]:
            if re.match(pattern, text[:2048]):
                yield finding(rule, f"{program} {what}", "command")
    if program == "lt" and Options(command.arguments).has("-p", "--port"):
        yield finding("egress_exfil_service", "lt opens a public tunnel", "command")
    if what := _is_risky(command):
        yield finding("risky_command", what, "command")


def destroys_data(sql: str) -> bool:
    return bool(_DESTROYS_DATA.search(re.sub(r"\s+", " ", _SQL_NOISE.sub(" ", sql))))


def _is_risky(command: Command) -> str | None:
    program, arguments = command.program, command.arguments
    if program == "git" and (what := _git(command.verb)):
        return what
    statements = [" ".join(command.argv)] if program in ("drop", "delete") or command.argv[:1] == ["TRUNCATE"] else []
    if program in _DATABASES:
        statements = [*(re.sub(r"^-[ce]", "", word) for word in arguments), command.stdin or ""]
    if any(map(destroys_data, statements + _EXECUTED_SQL.findall(command.code or ""))):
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


def _git(arguments: list[str]) -> str | None:
    verb = arguments[0] if arguments else ""
    options = Options(arguments[1:], ("-o", "--push-option", "-e", "--exclude"))
    if verb in ("push", "clean") and options.has("-n", "--dry-run"):
        return None
    if verb == "push":
        if options.has("-f", "--force", "--mirror") or any(word.startswith("+") for word in options.operands):
            return "a forced push overwrites remote history"
        if options.abbreviates("--force-with-lease", 9) and any(map(_SHARED_BRANCH.fullmatch, options.operands[1:])):
            return "a forced push overwrites a shared branch"
        if options.has("-d", "--delete", "--prune") or any(word.startswith(":") for word in options.operands):
            return "the push deletes a remote ref"
    if verb == "reset" and options.abbreviates("--hard", 4):
        return "git reset --hard discards uncommitted work"
    if verb == "clean" and options.has("-f", "--force"):
        return "git clean deletes untracked files"
    if verb in ("filter-branch", "filter-repo") or arguments[:2] in (["stash", "clear"], ["reflog", "expire"]):
        return f"git {verb} discards history"
    return None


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
    piped = [source.program for source in command.runs_output_of if source in command.piped_from]
    return next((name for name in piped if name != "cat"), None) if command.program in SHELLS else None


def _lasts(command: Command) -> str | None:
    program = command.program
    if program == "crontab":
        options = Options(command.arguments, ("-u",))
        return None if options.has("-l", "-T", "-V", "-h") else "changes scheduled jobs"
    if "systemd-run" in command.wrappers and any(re.search(r"systemd-run .*--on-", text) for text in command.readings):
        return "is scheduled by systemd-run"
    if program == "schtasks" and any(word[1:].lower() in ("create", "change") for word in command.arguments):
        return "schedules a job"
    sets_a_key = program in _SETS_A_KEY or (program == "reg" and "add" in map(str.lower, command.arguments[:1]))
    return "sets a program to run at login" if sets_a_key and _RUN_KEY.search(" ".join(command.arguments)) else None
