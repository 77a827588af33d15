"""Programs that are handed a command as text or among their arguments, such as a shell, `ssh` and `find -exec`."""

import base64
import re
import shlex
from typing import NamedTuple

from egressguard.shell.inline import commands_in
from egressguard.shell.model import UNKNOWN, Command, Dialect
from egressguard.shell.options import GLOBAL_OPTIONS, Options, subcommand, words
from egressguard.shell.wrappers import INTERPRETER, filled

SHELLS = words("sh bash zsh dash ksh ash mksh fish csh tcsh rbash")
POWERSHELLS = words("powershell pwsh")
SSH_OPTIONS = words("-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w")
CONTAINER_OPTIONS = words("""
    -e --env --env-file -u --user -w --workdir -v --volume --mount -p --publish --name --network --net --entrypoint
    --platform -l --label -m --memory --cpus --gpus --add-host --restart -h --hostname --cap-add --cap-drop --device
    --shm-size --pull --security-opt --tmpfs --ulimit --pid --ipc --dns --log-driver --log-opt --volumes-from
""")
_FIND_FILTER = re.compile(
    r" -(?:i?(?:l?name|path|regex|wholename)|[acm](?:time|min)|newer\w*|size|empty|user|perm|xtype|type [lps]) "
)


class Nested(NamedTuple):
    """A command line, or one command's words, that another command runs."""

    source: str | list[str]
    dialect: Dialect = "bash"
    elsewhere: bool = False


def nested(command: Command) -> list[Nested]:
    """What a shell, `eval`, `find -exec`, `ssh` and the like go on to run. Also sets `code` and `runs_output_of`."""
    program, arguments = command.program, command.arguments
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
        dialect: Dialect = "bash" if program == "eval" else "powershell"
        return [Nested(text, dialect)]
    elif program in ("source", ".") and arguments[:1] == [UNKNOWN]:
        command.runs_output_of = command.substitutions
    elif program in ("source", ".") and arguments[:1] == ["/dev/stdin"]:
        return _from_input(command, "bash")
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
        return _git(arguments)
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
        if not argument.startswith(("-", "/")):
            return _powershell_text(command, [argument, *rest])
        name = argument[1:].lower()
        if name and "command".startswith(name):
            return _powershell_text(command, list(rest))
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


def _powershell_text(command: Command, parts: list[str]) -> list[Nested]:
    if parts == ["-"]:
        return _from_input(command, "powershell")
    return [Nested(" ".join(parts), "powershell")]


def _interpreter(command: Command) -> None:
    inline: tuple[str, ...] = ("-e", "-E", "--eval", "-p", "--print")
    if command.program.startswith("py"):
        inline = ("-c",)
    elif command.program.startswith("php"):
        inline = ("-r",)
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
    listed = found_by(arguments)
    current: list[str] | None = None
    for argument in [*arguments, ";"]:
        if current is None:
            if argument in ("-exec", "-execdir", "-ok", "-okdir"):
                current = []
        elif argument in (";", "+"):
            found.append(Nested(filled(current, "{}", listed)))
            current = None
        else:
            current.append(argument)
    return found


def found_by(arguments: list[str]) -> list[str]:
    """Globs for what a `find` with these arguments would list."""
    names = []
    for index, word in enumerate(arguments[:-1]):
        is_negated = index > 0 and arguments[index - 1] in ("-not", "!")
        if word in ("-name", "-iname") and not is_negated and arguments[index + 2 : index + 3] != ["-prune"]:
            names.append(arguments[index + 1])
    if not names and _FIND_FILTER.search(" ".join(["", *arguments, ""])):
        names = [f"?{UNKNOWN}"]  # some name, which is not empty
    return [f"{root.rstrip('/')}/{name}" for root in _roots(arguments)[:8] for name in names[:8] or ["*"]]


def _roots(arguments: list[str]) -> list[str]:
    roots = []
    for argument in arguments:
        if argument in ("-H", "-L", "-P"):
            continue
        if argument.startswith(("-", "(", "!")):
            break
        roots.append(argument)
    return roots or ["."]


def _in_container(program: str, arguments: list[str]) -> list[Nested]:
    if program in ("kubectl", "oc"):
        if "--" not in arguments or subcommand(program, arguments)[:1] not in (["exec"], ["run"]):
            return []
        return [Nested(arguments[arguments.index("--") + 1 :], elsewhere=True)]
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
            line = value[1:] if value.startswith("!") else f"git {value}"
            found.append(Nested(line))
        elif key.lower() in ("core.pager", "core.editor", "core.sshcommand", "core.fsmonitor", "diff.external"):
            found.append(Nested(value))
    rest = options.operands
    if rest[:1] == ["rebase"]:
        found += [Nested(text) for text in Options(rest, ("-x", "--exec")).values("-x", "--exec")]
    elif rest[:2] in (["submodule", "foreach"], ["bisect", "run"]):
        found.append(Nested(" ".join(Options(rest[2:], in_order=True).operands)))
    return found
