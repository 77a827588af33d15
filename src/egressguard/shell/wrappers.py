"""Programs that run another command: which one, and how it is handed over."""

import base64
import re
import shlex
from functools import lru_cache
from typing import NamedTuple

from egressguard.shell.inline import commands_in
from egressguard.shell.model import UNKNOWN, Command, Dialect, locate, program_name
from egressguard.shell.options import GLOBAL_OPTIONS, Options, subcommand, words

SHELLS = words("sh bash zsh dash ksh ash mksh fish csh tcsh rbash")
POWERSHELLS = words("powershell pwsh")
SSH_OPTIONS = words("-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w")
CONTAINER_OPTIONS = words("""
    -e --env --env-file -u --user -w --workdir -v --volume --mount -p --publish --name --network --net --entrypoint
    --platform -l --label -m --memory --cpus --gpus --add-host --restart -h --hostname --cap-add --cap-drop --device
    --shm-size --pull --security-opt --tmpfs --ulimit --pid --ipc --dns --log-driver --log-opt --volumes-from
""")
INTERPRETER = re.compile(r"(?:python|pypy|perl|ruby|php|lua)[\d.]*|py|node|nodejs|deno|bun|osascript|rscript")

_MAX_WRAPPERS = 32
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VERSION = re.compile(r"(?<=\w)(?:@|==)[\w.^~*+-]{1,64}$")
# name: (options that take a value, operands before the command)
_WRAPPERS = {
    name: (words(valued), skipped)
    for names, (valued, skipped) in {
        "sudo doas pkexec run0 gsudo": ("-u -g -h -p -C -D -R -T -U -r -t --user --group --chdir --prompt", 0),
        "env": ("-u --unset -C --chdir -S --split-string", 0),
        "command builtin nohup setsid busybox toybox unbuffer caffeinate noglob ! coproc call": ("", 0),
        "{ if then elif else while until do": ("", 0),  # the grammar takes them for plain words after `time`
        "torsocks proxychains proxychains4 fakeroot chronic winpty cross-env": ("-f", 0),
        "exec": ("-a", 0),
        "time": ("-f -o --format --output", 0),
        "nice ionice": ("-n -c --adjustment --class", 0),
        "stdbuf": ("-i -o -e", 0),
        "strace ltrace": ("-e -o -p -s -u -E", 0),
        "timeout gtimeout": ("-s -k --signal --kill-after", 1),
        "chroot taskset chrt flock gosu su-exec": ("-w -E --timeout --userspec", 1),
        "unshare nsenter systemd-run": ("-t --target -u --unit -p --property --on-calendar --on-active --on-boot", 0),
        "xargs": ("-I -n -P -L -s -d -E -a --max-args --max-procs --delimiter --arg-file", 0),
        "sshpass": ("-p -f -d -P", 0),
        "npx bunx pnpx uvx": ("-p --package --from --with --python", 0),
        "wsl": ("-d --distribution -u --user --cd", 0),
    }.items()
    for name in names.split()
}
_NESTING = (
    SHELLS
    | POWERSHELLS
    | words("""
    cmd eval iex invoke-expression source . su runuser script sg watch parallel trap alias find ssh docker podman
    nerdctl docker-compose kubectl oc git start-process saps start
""")
)
_RUNNERS = words("""
    uv:run poetry:run pdm:run pipenv:run hatch:run pipx:run conda:run bundle:exec pnpm:exec pnpm:dlx npm:exec yarn:dlx
    yarn:exec bun:x
""")
_RUNNER_OPTIONS = words("--with --python -p --extra --group --package --project --env-file -n --name --spec")


class Nested(NamedTuple):
    """A command line, or one command's words, that another command runs."""

    source: str | list[str]
    dialect: Dialect = "bash"
    elsewhere: bool = False


def unwrap(command: Command) -> bool:
    """Take wrappers off `argv`, and note each reading. False if there are too many."""
    for _ in range(_MAX_WRAPPERS):
        if not command.argv:
            return True
        command.program = program = program_name(command.argv[0][-256:])
        command.verb = command.arguments = arguments = command.argv[1:]
        command.readings.append(" ".join(command.argv))
        if program != command.argv[0]:
            command.readings.append(" ".join([program, *arguments]))
        inner = _wrapped(command, program, arguments) if arguments and _may_wrap(program) else None
        if not inner:
            if program in GLOBAL_OPTIONS and arguments and arguments[0][:1] in ("-", "+"):
                command.verb = subcommand(program, arguments)
                command.readings.append(" ".join([program, *command.verb]))
            return True
        command.wrappers.append(program)
        command.argv = inner
    return False


@lru_cache(maxsize=256)
def _may_wrap(program: str) -> bool:
    return program in _WRAPPERS or program.startswith("py") or any(name.startswith(f"{program}:") for name in _RUNNERS)


def _wrapped(command: Command, program: str, arguments: list[str]) -> list[str]:
    if f"{program}:{arguments[0]}" in _RUNNERS:
        return _without_version(Options(arguments[1:], _RUNNER_OPTIONS, in_order=True).operands)
    if arguments[0] == "-m" and program.startswith("py") and INTERPRETER.fullmatch(program):
        return arguments[1:]
    if program not in _WRAPPERS:
        return []
    valued, skipped = _WRAPPERS[program]
    options = Options(arguments, valued, in_order=True)
    inner = options.operands[skipped:]
    if program in ("npx", "bunx", "pnpx", "uvx"):
        inner = _without_version(inner)
    if program == "command" and options.has("-v", "-V"):
        return []
    if program == "flock" and inner[:1] == ["-c"]:
        return ["sh", *inner]
    if program == "env":
        inner = [word for text in options.values("-S", "--split-string") for word in _split(text)] + inner
    if program in ("env", "sudo"):
        for folder in options.values("--chdir", "-C" if program == "env" else "-D"):
            command.folder = locate(folder, command.folder)
    if program == "xargs":
        command.reads += options.values("-a", "--arg-file")
        if inner and command.stdin is not None:
            inner = _filled(inner, next(iter(options.values("-I")), None), command.stdin.split())
    start = 0
    for word in inner:
        if match := _ASSIGNMENT.fullmatch(word):
            command.assignments[match[1]] = match[2]
        elif word != "-":
            break
        start += 1
    return inner[start:]


def _without_version(argv: list[str]) -> list[str]:
    """A package runner takes `ngrok@latest` for `ngrok`."""
    return [_VERSION.sub("", word) for word in argv[:1]] + argv[1:]


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _filled(argv: list[str], placeholder: str | None, items: list[str]) -> list[str]:
    if not placeholder:
        return argv + items
    items = items[:16] or [UNKNOWN]
    return [
        filled
        for word in argv
        for filled in ([word.replace(placeholder, item[:1024], 4) for item in items] if placeholder in word else [word])
    ]


@lru_cache(maxsize=256)
def _may_nest(program: str) -> bool:
    return program in _NESTING or UNKNOWN in program or bool(INTERPRETER.fullmatch(program))


def nested(command: Command) -> list[Nested]:
    """What a shell, `eval`, `find -exec`, `ssh` and the like go on to run. Also sets `code` and `runs_output_of`."""
    program, arguments = command.program, command.arguments
    if not _may_nest(program):
        return []
    if UNKNOWN in program:
        command.runs_output_of = command.substitutions
    elif program in SHELLS:
        return _shell(command)
    elif program in POWERSHELLS:
        return _powershell(command)
    elif program == "cmd":
        for index, argument in enumerate(arguments):
            if argument.lower().lstrip("/")[:1] in ("c", "k") and argument.startswith("/"):
                return [Nested(" ".join([argument.lstrip("/")[1:], *arguments[index + 1 :]]), "cmd")]
        return _from_input(command, "cmd")
    elif program in ("eval", "iex", "invoke-expression"):
        command.runs_output_of = command.substitutions + command.piped_from
        text = " ".join(word for word in arguments if word.lower() != "-command") or command.stdin or ""
        return [Nested(text, "bash" if program == "eval" else "powershell")]
    elif program in ("source", "."):
        command.runs_output_of = command.substitutions if arguments[:1] == [UNKNOWN] else []
        return _from_input(command, "bash") if arguments[:1] == ["/dev/stdin"] else []
    elif program in ("su", "runuser", "script", "sg"):
        return [Nested(text) for text in Options(arguments, ("-c", "--command")).values("-c", "--command")]
    elif program in ("watch", "parallel"):
        rest = Options(arguments, ("-n", "--interval", "-j", "--jobs"), in_order=True).operands
        return [Nested(" ".join(word for word in rest if word != ":::"))]
    elif program == "trap":
        return [Nested(text) for text in Options(arguments).operands[:1]]
    elif program == "alias":
        return [Nested(argument.partition("=")[2]) for argument in arguments]
    elif program == "find":
        return _find(arguments)
    elif program == "ssh":
        after_host = Options(arguments, SSH_OPTIONS, in_order=True).operands[1:]
        remote = Options(after_host, SSH_OPTIONS, in_order=True).operands
        return [Nested(" ".join(remote) or command.stdin or "", elsewhere=True)]
    elif program in ("docker", "podman", "nerdctl", "docker-compose", "kubectl", "oc"):
        return _in_container(program, arguments)
    elif program == "git":
        return _git(arguments) if arguments and arguments[0].startswith(("-", "rebase", "submodule", "bisect")) else []
    elif program in ("start-process", "saps", "start") and command.dialect != "bash":
        rest = [word for word in arguments if word and not re.fullmatch(r"/\w+|-[A-Z]\w{3,}", word)]
        return [Nested(" ".join(rest), "cmd")]
    elif INTERPRETER.fullmatch(program):
        _interpreter(command)
        return [Nested(source) for source in commands_in(command.code or "")]
    return []


def _from_input(command: Command, dialect: Dialect) -> list[Nested]:
    if command.stdin is not None and (UNKNOWN not in command.stdin or not command.piped_from):
        command.runs_output_of = command.substitutions
    else:
        command.runs_output_of = command.piped_from + command.substitutions
    return [Nested(command.stdin, dialect)] if command.stdin else []


def _shell(command: Command) -> list[Nested]:
    arguments = ["-" + word[1:] if word.startswith("+") else word for word in command.arguments]
    options = Options(arguments, ("-o", "-O", "--rcfile", "--init-file"), in_order=True)
    if options.has("-n"):
        return []
    if options.has("-c", "--command") and options.operands:
        text, *parameters = options.operands
        if text.lstrip().startswith(UNKNOWN):
            command.runs_output_of = command.substitutions + command.piped_from
        if parameters[1:]:
            text = f"set -- {shlex.join(parameters[1:])}\n{text}"
        return [Nested(text)]
    if options.has("-s") or options.operands[:1] in ([], ["-"], ["/dev/stdin"], [UNKNOWN]):
        return _from_input(command, "bash")
    return []


def _powershell(command: Command) -> list[Nested]:
    rest = iter(command.arguments)
    for argument in rest:
        name = argument[1:].lower() if argument[:1] in ("-", "/") else None
        if name is None or (name and "command".startswith(name)):
            text = " ".join([*([argument] if name is None else []), *rest])
            return _from_input(command, "powershell") if text == "-" else [Nested(text, "powershell")]
        if name and (name == "ec" or "encodedcommand".startswith(name)):
            try:
                return [Nested(base64.b64decode(next(rest, "")).decode("utf-16-le"), "powershell")]
            except ValueError:
                return [Nested("'", "powershell")]  # reported as text that doesn't parse
        if name and "file".startswith(name):
            return []
        if name.startswith(("ex", "ep", "w", "v", "o", "inp")):
            next(rest, None)
    return _from_input(command, "powershell")


def _interpreter(command: Command) -> None:
    inline = ("-c",) if command.program.startswith("py") else ("-e", "-E", "--eval", "-p", "--print")
    inline = ("-r",) if command.program.startswith("php") else inline
    arguments = ["-e" if word in ("-pe", "eval") else word for word in command.arguments]
    options = Options(arguments, (*inline, "-W", "-X", "-m"), in_order=True)
    if texts := options.values(*inline):
        command.code = "\n".join(texts)
        if command.code.strip() == UNKNOWN:
            command.runs_output_of = command.substitutions
    elif options.operands[:1] in ([], ["-"], [UNKNOWN]) and not options.has("-m"):
        command.code = command.stdin
        if command.stdin is None:
            command.runs_output_of = command.piped_from + command.substitutions


def _find(arguments: list[str]) -> list[Nested]:
    found: list[Nested] = []
    current: list[str] | None = None
    for argument in [*arguments, ";"]:
        if current is None:
            current = [] if argument in ("-exec", "-execdir", "-ok", "-okdir") else None
        elif argument in (";", "+"):
            found.append(Nested(_filled(current, "{}", found_by(arguments))))
            current = None
        else:
            current.append(argument)
    return found


def find_roots(arguments: list[str]) -> list[str]:
    roots = []
    for argument in arguments:
        if argument in ("-H", "-L", "-P"):
            continue
        if argument.startswith(("-", "(", "!")):
            break
        roots.append(argument)
    return roots or ["."]


_FIND_FILTER = re.compile(
    r" -(?:i?(?:l?name|path|regex|wholename)|[acm](?:time|min)|newer\w*|size|empty|user|perm|xtype|type [lps]) "
)


def found_by(arguments: list[str]) -> list[str]:
    """Globs for what a `find` with these arguments would list."""
    names = [
        arguments[index + 1]
        for index, word in enumerate(arguments[:-1])
        if word in ("-name", "-iname") and (index == 0 or arguments[index - 1] not in ("-not", "!"))
        if "-prune" not in arguments[index + 2 : index + 3]
    ]
    if not names and _FIND_FILTER.search(" ".join(["", *arguments, ""])):
        names = [f"?{UNKNOWN}"]  # some name, which is not empty
    return [f"{root.rstrip('/')}/{name}" for root in find_roots(arguments)[:8] for name in names[:8] or ["*"]]


def _in_container(program: str, arguments: list[str]) -> list[Nested]:
    if program in ("kubectl", "oc"):
        runs = "--" in arguments and subcommand(program, arguments)[:1] in (["exec"], ["run"])
        return [Nested(arguments[arguments.index("--") + 1 :], elsewhere=True)] if runs else []
    rest = subcommand(program, arguments)
    if rest[:1] in (["compose"], ["container"]):
        rest = Options(rest[1:], ("-f", "--file", "-p", "--profile", "--env-file"), in_order=True).operands
    if rest[:1] not in (["exec"], ["run"]):
        return []
    return [Nested(Options(rest[1:], CONTAINER_OPTIONS, in_order=True).operands[1:], elsewhere=True)]


def _git(arguments: list[str]) -> list[Nested]:
    options = Options(arguments, GLOBAL_OPTIONS["git"], in_order=True)
    found = []
    for setting in options.values("-c"):
        key, _, value = setting.partition("=")
        if key.lower().startswith("alias."):
            found.append(Nested(value[1:] if value.startswith("!") else f"git {value}"))
        elif key.lower() in ("core.pager", "core.editor", "core.sshcommand", "core.fsmonitor", "diff.external"):
            found.append(Nested(value))
    rest = options.operands
    if rest[:1] == ["rebase"]:
        found += [Nested(text) for text in Options(rest, ("-x", "--exec")).values("-x", "--exec")]
    elif rest[:2] in (["submodule", "foreach"], ["bisect", "run"]):
        found.append(Nested(" ".join(Options(rest[2:], in_order=True).operands)))
    return found
