"""All that is known of an agent is its profile: a YAML file, such as those in `policies/profiles`."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from egressguard.destinations import HostList, HostPattern

_IN_WHEEL = Path(__file__).parents[1] / "policies"
_SHIPPED = (_IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "policies") / "profiles"
_PLACEHOLDER = re.compile(r"\{(\w*)\}")
# The ways in which agents name a project in their own files.
_SPELLINGS: dict[str, Callable[[Path], str]] = {
    "project": str,
    "project_name": lambda project: re.sub(r"[^a-z0-9]+", "-", project.name.lower()).strip("-"),
    "project_slug": lambda project: re.sub(r"[^A-Za-z0-9]", "-", str(project)),
    "project_dashed": lambda project: str(project).replace("/", "-"),
    "project_hash": lambda project: sha256(bytes(project)).hexdigest(),
}


def _word(text: str) -> str:
    if not text:
        raise ValueError("it can't be empty")
    if odd := next((sign for sign in text if sign in "\u2018\u2019\u201c\u201d" or not sign.isprintable()), None):
        raise ValueError(f"it has a curly quote or an invisible character, U+{ord(odd):04X}")
    for name in _PLACEHOLDER.findall(text):
        if name not in _SPELLINGS:
            raise ValueError(f"{{{name}}} is no placeholder; expected one of {', '.join(_SPELLINGS)}")
    return text


def _path(text: str) -> str:
    text = text.rstrip("/")
    if {"", ".", ".."} & set(text.split("/")) or text == "~" or text[0] == "$":
        raise ValueError("a path starts with ~/, or is relative to the project, and has no . or .. in it")
    return text


def _at_home(text: str) -> str:
    if not text.startswith("~/"):
        raise ValueError("expected a path that starts with ~/")
    return text


def _literal(text: str) -> str:
    if re.search(r"[*?\[{]", text):
        raise ValueError("a folder has no wildcard or placeholder")
    return text


def _moved(text: str) -> str:
    if not re.fullmatch(r"\$[A-Za-z_]\w*(/.+)?", text):
        raise ValueError("expected a variable, as in $AGENT_HOME or $AGENT_HOME/data")
    return text


def _host(text: str) -> str:
    HostPattern.parse(text)
    return text


def _route(text: str) -> str:
    if not re.fullmatch(r"[\w*.-]+(:\d+)?/\S*", text):
        raise ValueError("expected a host and a path, as in auth.example.com/oauth/token")
    _host(text.partition("/")[0])
    return text


def _names_a_server(text: str) -> str:
    if "SERVER" not in text:
        raise ValueError("expected the word SERVER in it, as in mcp_SERVER_")
    return text


_T = TypeVar("_T")
_K = TypeVar("_K")
# A key with nothing after it is how a list looks once its entries are commented out.
_List = Annotated[list[_T], BeforeValidator(lambda value: [] if value is None else value)]
_Map = Annotated[dict[_K, _T], BeforeValidator(lambda value: {} if value is None else value)]
_Word = Annotated[str, AfterValidator(_word)]
_Path = Annotated[_Word, AfterValidator(_path)]
_HomePath = Annotated[_Path, AfterValidator(_at_home)]

Meaning = Literal[
    "shell",
    "shell.input",  # types into a command that is running
    "fs.read",
    "fs.write",
    "fs.delete",
    "http.get",
    "web.search",
    "agent.plan",  # the agent's plans, lists and questions to its user
    "agent.work",  # its other machinery, such as subagents, whose own calls are judged one by one
    "wrapper",  # makes the call that its arguments spell out
]
Role = Literal["command", "folder", "path", "glob", "patch", "url", "prompt", "text", "tool", "arguments"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True)


class AgentTool(_Section):
    means: Annotated[Meaning, BeforeValidator(lambda word: str(word).lower())]
    arguments: _Map[_Word, Role] = {}  # any other argument is understood by its name

    @model_validator(mode="before")
    @classmethod
    def _from_a_word(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"means": value}
        return value

    @model_validator(mode="after")
    def _wraps_something(self) -> Self:
        if self.means == "wrapper" and not {"tool", "arguments"} <= set(self.arguments.values()):
            raise ValueError("a wrapper needs arguments such as {name: tool, input: arguments}")
        return self


class Login(_Section):
    files: _List[_HomePath] = []
    variables: _List[_Word] = []
    token_routes: _List[Annotated[_Word, AfterValidator(_route)]] = []


class Profile(_Section):
    """A path is a glob in which `*` stays within one name, and a folder counts whole."""

    name: _Word
    title: str = ""
    commands: _List[_Word] = []
    packages: _List[_Word] = []  # as npx, uvx or python -m name it
    notice: str = ""  # what `run` tells the user at the start
    folders: _List[Annotated[_HomePath, AfterValidator(_literal)]] = []  # the sandbox has a copy of each
    moved_by: _Map[_HomePath, Annotated[_Word, AfterValidator(_moved)]] = {}
    login: Login = Login.model_construct()
    state: _List[_HomePath] = []  # goes back to the real folder, as the login does
    settings: _Map[_HomePath, _List[_Word]] = {}  # of these files, only the listed keys go back
    held_keys: _Map[_HomePath, _List[_Word]] = {}  # in a file that is mostly bookkeeping, the keys worth reporting
    settings_commands: _List[_Word] = []  # such as `mcp add`: whoever types one has approved its change
    resume: str = ""  # such as --resume: what stands between its command and an id, in a line that it prints at exit
    private: _List[_HomePath] = []  # what it remakes for itself, and another instance would run: never goes back
    autorun: _List[_Path] = []  # what it runs later, or takes commands from: at home, or in any folder of a project
    notes: _List[_HomePath] = []  # where its tools write outside the project
    ca_variables: _List[_Word] = []  # its own, for a file of trusted certificates
    environment: _Map[_Word, _Word] = {}  # set in the sandbox, unless the user has set them
    telemetry: _List[Annotated[_Word, AfterValidator(_host)]] = []
    tools: _Map[_Word, AgentTool] = {}
    edits_in_text: _List[_Word] = []  # words by which its requests ask for edits in plain text
    mcp_prefix: Annotated[_Word, AfterValidator(_names_a_server)] = "mcp__SERVER__"  # of an MCP server's tools

    def __str__(self) -> str:
        return self.title or self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def locate(self, path: str, project: Path | None = None) -> Path:
        """Where the agent would look for one of its paths now. A glob stays a glob."""
        if project:
            path = _filled(path, project)
        return Path(os.path.expanduser(self.moved(path)))

    def moved(self, path: str) -> str:
        """The path, or where one of the agent's variables has moved it. A `~` stays, for whichever home applies."""
        for start in sorted(self.moved_by, key=len, reverse=True):
            variable, slash, below = self.moved_by[start][1:].partition("/")
            place = os.environ.get(variable, "")
            if f"{path}/".startswith(f"{start}/") and os.path.isabs(place):
                return str(Path(place + slash + below + path.removeprefix(start)))
        return path

    def keeps_setting(self, file: str, key: Sequence[str], projects: Iterable[Path], value: object = None) -> bool:
        """Whether a key of one of `settings` is harmless. An entry covers all below it, and may end in `=GLOB`."""
        listed = []
        for entry in self.settings[file]:
            path, has_a_value, wanted = entry.partition("=")
            if not has_a_value or (isinstance(value, str) and fnmatchcase(value, wanted)):
                listed.append(path)
        return _is_listed(key, listed, projects)

    def holds_setting(self, file: str, key: Sequence[str], projects: Iterable[Path]) -> bool:
        """Whether the user should hear of a change to a key that is not kept."""
        return file not in self.held_keys or _is_listed(key, self.held_keys[file], projects)

    def changes_settings(self, command: Sequence[str]) -> bool:
        """Whether the command is the agent itself, with one of `settings_commands`."""
        if not command or os.path.basename(command[0]) not in self.commands:
            return False
        return any(list(command[1 : 1 + len(words)]) == words for words in map(str.split, self.settings_commands))


def _is_listed(key: Sequence[str], listed: list[str], projects: Iterable[Path]) -> bool:
    for project in projects:
        for entry in listed:
            steps = [_filled(step, project) for step in entry.split(".")]
            if len(key) >= len(steps) and all(map(fnmatchcase, key, steps)):
                return True
    return False


def _filled(text: str, project: Path) -> str:
    return _PLACEHOLDER.sub(lambda found: glob.escape(_SPELLINGS[found[1]](project)), text)


@cache
def shipped_profiles() -> dict[str, Profile]:
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # every value is text, and this loader is the quickest
    profiles = [
        Profile.model_validate(yaml.load(path.read_bytes(), loader)) for path in sorted(_SHIPPED.glob("*.yaml"))
    ]
    return {profile.name: profile for profile in profiles}


def is_telemetry(host: str, others: Iterable[Profile] = ()) -> bool:
    """Whether an agent reports to this host, or looks there for news, and works without it."""
    return _telemetry_of(tuple(others)).matches(host)


@cache
def _telemetry_of(others: tuple[Profile, ...]) -> HostList:
    return HostList([entry for profile in (*shipped_profiles().values(), *others) for entry in profile.telemetry])


# Programs that start the command that follows them, and the words with which they do.
_LAUNCHER = re.compile(
    r"env|exec|command|nice|nohup|timeout|time|stdbuf|setsid|script|(?:ba|da|z|fi)?sh|python[\d.]*|node|deno"
    r"|npx|npm|pnpm|pnpx|yarn|bun|bunx|uv|uvx|pipx|poetry|pdm|pixi|conda|mamba|micromamba"
    r"|mise|asdf|volta|fnm|nix|nix-shell|devbox|direnv|dotenv|dotenvx|doppler|op|aws-vault"
)
_WITH_OPERANDS = ("mise", "aws-vault")  # as in `mise exec node@22 -- COMMAND`
_SUBCOMMANDS = frozenset({"run", "exec", "x", "dlx", "tool", "shell", "develop", "then", "do", "if", "."})
_SETTING = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?")


def find_profile(command: Sequence[str], others: Iterable[Profile] = ()) -> Profile | None:
    """The agent that a command starts: `claude`, `npx @openai/codex@latest` or `sh -c 'cd app && gemini'`.

    An agent's name as a mere argument, as in `grep claude`, does not count: the command would get the agent's login.
    """
    known: dict[str, Profile] = {}
    for profile in (*shipped_profiles().values(), *others):
        known |= dict.fromkeys([*profile.commands, *profile.packages], profile)
    return _started_by(list(command), known)


def _started_by(words: list[str], known: dict[str, Profile]) -> Profile | None:
    launcher = previous = ""
    for index, word in enumerate(words):
        if previous == "--run" or (re.fullmatch(r"-\w*c", previous) and not launcher.startswith("python")):
            return _started_in_script(word, known)
        name = os.path.basename(word)
        if previous == "-m":
            word = word.partition(".")[0]
        for candidate in _names_in(word):
            if candidate in known:
                return known[candidate]
        is_option_value = previous.startswith("-") and previous not in ("--", "-m")
        if name in _WITH_OPERANDS and "--" in words[index:]:
            return _started_by(words[words.index("--", index) + 1 :], known)
        if _LAUNCHER.fullmatch(name):
            launcher = name
        elif not (_SETTING.fullmatch(word) or word in _SUBCOMMANDS or is_option_value):
            return None
        previous = word
    return None


def _started_in_script(script: str, known: dict[str, Profile]) -> Profile | None:
    lexer = shlex.shlex(script.replace("\n", " ; "), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    with suppress(ValueError):  # an open quote, which the shell will refuse too
        for is_separator, words in groupby(lexer, lambda word: not word.strip(";&|()")):
            if not is_separator and (profile := _started_by(list(words), known)):
                return profile
    return None


def _names_in(word: str) -> list[str]:
    """What a word may be called in a profile: a package without its version, or a program."""
    package = re.sub(r"(?<=.)(?:@|==)[^/]*$", "", word.removeprefix("npm:"))
    names = [package, re.sub(r"\.[cm]?js$", "", os.path.basename(package))]
    return names + re.findall(r"node_modules/((?:@[^/]+/)?[^/.][^/]*)/", word)
