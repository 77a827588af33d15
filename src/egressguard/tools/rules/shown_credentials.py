"""Whether a credential that a command writes out reaches the agent, or only the program that signs in with it."""

import re

from egressguard.shell import UNKNOWN, Command, Script
from egressguard.shell.options import words

PRINTS_VARIABLES = words("echo printf printenv write-output write-host")
_SECRET_NAME = r"(?:[A-Z0-9_]{0,64}_)?(?:TOKEN|SECRET|PASSWORD|PASSWD|PAT|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)"
_SECRET_VARIABLE = re.compile(rf"\$(?:(?:env:)?{_SECRET_NAME}\b|\{{{_SECRET_NAME}(?:\}}|:?[-?=]))")
_TAKES_A_LOGIN = words("--password-stdin --with-token")
_ONLY_MEASURES = words("wc sha256sum shasum md5sum")
_SHOWS_HEADERS = re.compile(r"-[A-Za-z]*v|--(?:verbose|trace)")
_LOGIN_HEADER = re.compile(r"(?i)(?:authorization|private-token|x-api-key|x-vault-token):")
_CURL_LOGIN = re.compile(rf'{_LOGIN_HEADER.pattern}[^"]{{0,256}}"')
_READ_A_TOKEN = words("gh glab")
_TOKEN_PREFIX = re.compile(r"^(?:GH|GITHUB|GITLAB)_TOKEN=\S+")
_LISTS_VARIABLES = words("env printenv set")


def prints_a_secret_variable(command: Command, script: Script) -> bool:
    """Unlike a helper's output, a variable is the shell's already, so only what goes straight to the agent counts."""
    if command.program == "printenv":
        named = any(re.fullmatch(_SECRET_NAME, word) for word in command.arguments)
    else:
        named = any(UNKNOWN in word for word in command.arguments) and bool(_SECRET_VARIABLE.search(command.written))
    if not named or command.writes or command.substitutions or "::add-mask::" in command.written:
        return False
    return all(reader.program in ("cat", "tee", "base64") for reader in _readers(command, script)) and not any(
        reader.writes or _readers(reader, script) for reader in _readers(command, script)
    )


def is_shown(command: Command, script: Script) -> bool:
    if "/dev/null" in command.writes and re.search(r"(?<![2-9>])>\s*/dev/null", _statement(command, script)):
        return False
    readers = _readers(command, script)
    return not readers or not all(_only_uses(reader, command, script) for reader in readers)


def _statement(command: Command, script: Script) -> str:
    """What follows the command, where its redirections are. Two alike can't be told apart."""
    _, *after = script.text.split(command.written or "\0")
    return re.split(r"[;|\n]|&&", after[0][:256])[0] if len(after) == 1 else ""


def _readers(command: Command, script: Script) -> list[Command]:
    return [item for item in script.commands if command in item.piped_from or command in item.substitutions]


def _only_uses(reader: Command, source: Command, script: Script) -> bool:
    if source in reader.piped_from:
        applies = reader.program in ("kubectl", "oc") and reader.verb[:1] == ["apply"] and "-o" not in reader.argv
        return applies or reader.program in _ONLY_MEASURES | {"kubeseal"} or not _TAKES_A_LOGIN.isdisjoint(reader.argv)
    names = [name for name, value in reader.assignments.items() if UNKNOWN in value]
    if not names or any(UNKNOWN in word for word in reader.argv):
        return _signs_in(reader)
    mention = re.compile(rf"\$\{{?(?:{'|'.join(names)})\b")
    return not any(_may_show(command, mention) for command in script.commands)


def _may_show(command: Command, mention: re.Pattern[str]) -> bool:
    """For the variables that hold a credential."""
    if command.program in _LISTS_VARIABLES:
        return not (command.program == "set" and command.arguments)
    # What is inside `$(...)` is judged as the command that it is.
    inner = {item.written for item in _feeding(command.substitutions)}
    uses = len(mention.findall(command.written)) - sum(len(mention.findall(text)) for text in inner)
    if command.program in _READ_A_TOKEN:
        uses -= len(mention.findall(" ".join(_TOKEN_PREFIX.findall(command.written))))
    if command.program == "curl" and not any(map(_SHOWS_HEADERS.match, command.arguments)):
        uses -= len(mention.findall(" ".join(_CURL_LOGIN.findall(command.written))))
    return uses > 0 and not _signs_in(command)


def _feeding(commands: list[Command]) -> set[Command]:
    """With the earlier parts of their pipelines."""
    found, waiting = set(), list(commands)
    while waiting:
        if (command := waiting.pop()) not in found:
            found.add(command)
            waiting += command.piped_from
    return found


def _signs_in(command: Command) -> bool:
    if command.program != "curl":
        return command.program in ("docker", "podman", "helm", "oras", "crane") and "login" in command.arguments[:2]
    if any(map(_SHOWS_HEADERS.match, command.arguments)):
        return False
    return all(_LOGIN_HEADER.match(word) for word in command.arguments if UNKNOWN in word)
