"""Programs that stand in front of another command, such as `sudo`, `env` and `xargs`."""

import re
import shlex

from egressguard.shell.model import UNKNOWN, Command, locate, program_name
from egressguard.shell.options import GLOBAL_OPTIONS, Options, subcommand, words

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
_RUNNERS = words("""
    uv:run poetry:run pdm:run pipenv:run hatch:run pipx:run conda:run bundle:exec pnpm:exec pnpm:dlx npm:exec yarn:dlx
    yarn:exec bun:x
""")
_RUNNER_OPTIONS = words("--with --python -p --extra --group --package --project --env-file -n --name --spec")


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
        inner = _wrapped(command, program, arguments)
        if not inner:
            if program in GLOBAL_OPTIONS and arguments and arguments[0][:1] in ("-", "+"):
                command.verb = subcommand(program, arguments)
                command.readings.append(" ".join([program, *command.verb]))
            return True
        command.wrappers.append(program)
        command.argv = inner
    return False


def _wrapped(command: Command, program: str, arguments: list[str]) -> list[str]:
    if not arguments:
        return []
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
        short_option = "-C" if program == "env" else "-D"
        for folder in options.values("--chdir", short_option):
            command.folder = locate(folder, command.folder)
    if program == "xargs":
        command.reads += options.values("-a", "--arg-file")
        if inner and command.stdin is not None:
            inner = filled(inner, next(iter(options.values("-I")), None), command.stdin.split())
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


def filled(argv: list[str], placeholder: str | None, items: list[str]) -> list[str]:
    if not placeholder:
        return argv + items
    items = items[:16] or [UNKNOWN]
    result = []
    for word in argv:
        if placeholder in word:
            result += [word.replace(placeholder, item[:1024], 4) for item in items]
        else:
            result.append(word)
    return result
