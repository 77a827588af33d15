"""Tells the words of a command that may name a file or a host from those that are only text."""

import re

from egressguard.shell.model import Command
from egressguard.shell.nesting import CONTAINER_OPTIONS, SHELLS, SSH_OPTIONS
from egressguard.shell.options import Options, words

# Their arguments are text, or commands that are judged on their own.
ONLY_TEXT = words("""
    echo printf print write-host write-output write-error write-warning true false : export declare local readonly
    unset set alias trap eval iex invoke-expression read man help info tldr which whereis whatis apropos basename
    dirname tr seq sleep logger say notify-send pkill pgrep killall test [ watch cmd powershell pwsh su title setx
""")
# Their first operand is a pattern or a script.
SEARCHERS = words("grep egrep fgrep zgrep rg ag ack")
EDITORS = words("sed gsed awk gawk jq yq")

_TEXT_OPTIONS = words("""
    --message --title --body --notes --description --comment --subject --grep --search --query --author --format
    --pretty --label --text --keyword --filter --testNamePattern --exclude --exclude-dir --ignore --ignore-pattern
    --ignore-glob --ignore-path --data-raw --form-string --header --user-agent --referer --jq --prompt
""")
_KEY_OPTIONS = words("--kubeconfig --env-file --private-key --key-file --identity-file --netrc-file --userconfig")
_SHORT_TEXT_OPTIONS = {
    "git": "-m -S -G -e -x -c",
    "hg": "-m",
    "svn": "-m",
    "gh": "-t -b -n -d -q -S -c",
    "glab": "-t -d -m",
    "pytest": "-k -m",
    "curl": "-H -A -e -w -X -u",
    "zip": "-x",
    "diff": "-x",
    "dotenv": "-e -f",
    "env-cmd": "-f --file",
    "ssh": " ".join(SSH_OPTIONS),
    "scp": "-i -o -F -P -J",
    "sftp": "-i -o -F -P -J",
    "rsync": "-e --rsh -f",
    "psql": "-c --command",
    "mysql": "-e --execute",
}
_NEVER_FILES = _TEXT_OPTIONS | _KEY_OPTIONS
_NOT_FILES = {program: _NEVER_FILES | words(text) for program, text in _SHORT_TEXT_OPTIONS.items()}
_ATTACHED_FILE = tuple(f"-{letter}{start}" for letter in "dFT" for start in "@~/.")
_POWERSHELL_TEXT = words("-value -pattern -inputobject -body -exclude -encoding -itemtype -subject -headers")
_WINDOWS_PROGRAM = re.compile(
    r"[a-z]+-(?:content|item|file|object|string|archive|webrequest|restmethod)|sls|iwr|irm|ac"
)


def plain_arguments(command: Command) -> list[str]:
    """Operands and options' values, less messages, search terms, inline code and keys that are only used."""
    program, arguments = command.program, command.arguments
    if command.dialect == "powershell" or _WINDOWS_PROGRAM.fullmatch(program):
        arguments = [
            word
            for before, word in zip(["", *arguments], arguments, strict=False)
            if before.lower() not in _POWERSHELL_TEXT and not re.fullmatch(r"-[A-Za-z]{3,}", word)
        ]
    if program in ("docker", "podman") and command.verb[:1] in (["run"], ["exec"]):
        options = Options(command.verb[1:], CONTAINER_OPTIONS, in_order=True)
        mounts = [part for value in options.values("-v", "--volume", "--mount") for part in re.split("[:,]", value)]
        return [part for part in mounts if not re.search(r"(?:^|/)\.env", part)]
    if program in SHELLS and Options(arguments, in_order=True).has("-c"):
        return []
    skipped = _NOT_FILES.get(program, _NEVER_FILES)
    options = Options(arguments, skipped)
    operands = options.operands
    if program == "git" and operands[:1] == ["grep"] and not options.has("-e"):
        operands = operands[2:]
    elif program == "ssh":
        operands = []
    elif program in ("select-string", "sls", "findstr"):
        operands = [word for word in operands if not re.fullmatch("/[A-Za-z]", word)]
        is_named = any(word.lower() in ("-pattern", "-path") for word in command.arguments)
        if not is_named:
            operands = operands[1:]
    attached = [word[2:] for word in arguments if word.startswith(_ATTACHED_FILE)]
    values = [value for name, value in options.pairs if value and name not in skipped]
    return [word for word in operands + values + attached if word != command.code]
