"""Where each command's output goes: whether a credential reaches the agent, and whether a download is run as code."""

import re
from collections import Counter, defaultdict
from functools import cached_property

from egressguard.shell import UNKNOWN, Command, Script
from egressguard.shell.destinations import FETCHERS
from egressguard.shell.nesting import SHELLS
from egressguard.shell.options import words

PRINTS_VARIABLES = words("echo printf printenv write-output write-host")
_SECRET_NAME = r"(?:[A-Z0-9_]{0,64}_)?(?:TOKEN|SECRET|PASSWORD|PASSWD|PAT|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)"
_SECRET_VARIABLE = re.compile(rf"\$(?:(?:env:)?{_SECRET_NAME}\b|\{{{_SECRET_NAME}(?:\}}|:?[-?=]))")
_TAKES_A_LOGIN = words("--password-stdin --with-token")
_ONLY_MEASURES = words("wc sha256sum shasum md5sum kubeseal")
_SHOWS_HEADERS = re.compile(r"-[A-Za-z]*v|--(?:verbose|trace)")
_LOGIN_HEADER = re.compile(r"(?i)(?:authorization|private-token|x-api-key|x-vault-token):")
_CURL_LOGIN = re.compile(rf'{_LOGIN_HEADER.pattern}[^"]{{0,256}}"')
_READ_A_TOKEN = words("gh glab")
_TOKEN_PREFIX = re.compile(r"^(?:GH|GITHUB|GITLAB)_TOKEN=\S+")
_LISTS_VARIABLES = words("env printenv set")
_EVERY_VARIABLE = "*"
_VARIABLE = re.compile(r"\$\{?(\w+)")
_SOURCES_OF_CODE = FETCHERS | words("base64 base32 xxd openssl rev gunzip zcat uudecode")
_DOT_NET_SOURCE = re.compile(r"(?i)\.downloadstring|frombase64string")


class Flow:
    """For one command line. Each table is made in one pass over its commands, and only if a rule asks."""

    def __init__(self, script: Script) -> None:
        self.script = script

    def prints_a_secret_variable(self, command: Command) -> bool:
        """Unlike a helper's output, a variable is the shell's already, so only what goes straight out counts."""
        if command.program == "printenv":
            named = any(re.fullmatch(_SECRET_NAME, word) for word in command.arguments)
        else:
            named = UNKNOWN in "".join(command.arguments) and bool(_SECRET_VARIABLE.search(command.written))
        if not named or command.writes or command.substitutions or "::add-mask::" in command.written:
            return False
        return all(
            reader.program in ("cat", "tee", "base64") and not (reader.writes or self._readers[reader])
            for reader, _ in self._readers[command]
        )

    def is_shown(self, command: Command) -> bool:
        """Whether its output reaches the agent, and not only a program that signs in with it."""
        if command.is_silenced:
            return False
        readers = self._readers[command]
        return not readers or not all(reader in self._only_using[is_piped] for reader, is_piped in readers)

    def source_of_unseen_code(self, command: Command) -> str | None:
        """The program that supplies code from the network or from an encoding. `eval "$(tool init)"` is routine."""
        if _DOT_NET_SOURCE.search(command.written):
            return "a .NET call"
        for source in command.runs_output_of:
            if source in self._unseen_sources:
                return self._unseen_sources[source]
        if command.program not in SHELLS:
            return None
        sources = set(command.runs_output_of)
        return next((item.program for item in command.piped_from if item in sources and item.program != "cat"), None)

    @cached_property
    def _readers(self) -> dict[Command, list[tuple[Command, bool]]]:
        """Who gets each command's output, and whether through a pipe or among its words."""
        readers = defaultdict(list)
        for reader in self.script.commands:
            for source in reader.piped_from:
                readers[source].append((reader, True))
            for source in reader.substitutions:
                readers[source].append((reader, False))
        return readers

    @cached_property
    def _only_using(self) -> dict[bool, set[Command]]:
        """The commands that don't show what they get through a pipe (True), or among their words (False)."""
        commands = self.script.commands
        shown = set().union(*map(_variables_shown, commands))
        return {
            True: set(filter(_only_uses_its_input, commands)),
            False: {command for command in commands if _only_uses_its_words(command, shown)},
        }

    @cached_property
    def _unseen_sources(self) -> dict[Command, str]:
        """The commands that pass on a download or decoded text, and who made it. Each comes after its feeders."""
        sources = {}
        for command in self.script.commands:
            if command.program in _SOURCES_OF_CODE:
                sources[command] = command.program
            elif _DOT_NET_SOURCE.search(command.written):
                sources[command] = "a .NET call"
            for feeder in command.substitutions + command.piped_from:
                if feeder in sources:
                    sources.setdefault(command, sources[feeder])
        return sources


def _only_uses_its_input(command: Command) -> bool:
    applies = command.program in ("kubectl", "oc") and command.verb[:1] == ["apply"] and "-o" not in command.argv
    return applies or command.program in _ONLY_MEASURES or not _TAKES_A_LOGIN.isdisjoint(command.argv)


def _only_uses_its_words(command: Command, shown: set[str]) -> bool:
    names = [name for name, value in command.assignments.items() if UNKNOWN in value]
    if not names or UNKNOWN in "".join(command.argv):
        return _signs_in(command)
    return _EVERY_VARIABLE not in shown and shown.isdisjoint(names)


def _variables_shown(command: Command) -> set[str]:
    if command.program in _LISTS_VARIABLES:
        return set() if command.program == "set" and command.arguments else {_EVERY_VARIABLE}
    if _signs_in(command):
        return set()
    # What is inside `$(...)` is judged as the command that it is.
    harmless = list({item.written for item in _feeding(command.substitutions)})
    if command.program in _READ_A_TOKEN:
        harmless += _TOKEN_PREFIX.findall(command.written)
    if command.program == "curl" and not any(map(_SHOWS_HEADERS.match, command.arguments)):
        harmless += _CURL_LOGIN.findall(command.written)
    return set(Counter(_VARIABLE.findall(command.written)) - Counter(_VARIABLE.findall(" ".join(harmless))))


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
