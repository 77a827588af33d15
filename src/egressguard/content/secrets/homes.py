"""Where a known value belongs, as far as the place where it was found tells. Only there may it be a login."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# These say what an entry holds, and not which service it is for.
_COMMON = re.compile(
    r"api|app|admin|user|test|e2e|client|access|secret|private|auth\w*|basic|bearer|token|key|pat|pass\w*|pwd?"
    r"|credentials?|https?|base|url|uri|endpoint|host(?:name)?|domain|server|repository|addr(?:ess)?|com|org|net|www|.?"
)
_OF_PACKAGES = re.compile(
    r"p?npm.*|node|yarn|pip|pypi|uv|poetry|twine|cargo|maven|gradle|nuget|go|index|registr\w+|repo|pkgs?|packages?"
    r"|feed|nexus|jfrog|\w*artifact\w*"
)
_SHORT_FOR = {"gh": "github", "gl": "gitlab", "hf": "huggingface"}
_HOST_IN_URL = re.compile(r"//(?:[^\s/@]*@)?([\w.-]+)")
_BARE_HOST = re.compile(r"([\w-]+(?:\.[\w-]+)+)(?::\d+)?")
_REFERENCE = re.compile(r"(?:\$\{?|\{env:)(?:env:)?(\w+)")
_HEADER = re.compile(r"(?i)authorization|x-[\w-]+|api-key")
_MAX_HOSTS = 32  # a word that comes with more says nothing of where a value belongs
_SCHEME = re.compile(r"https?://")
_LINE_BYTES, _NEAR_BYTES = 200, 500  # on each side of a value


class Home(NamedTuple):
    hosts: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # of its name, such as `jira`
    likely_hosts: tuple[str, ...] = ()  # by other files than its own, which may have come with a stranger's repository

    def joined(self, other: "Home") -> "Home":
        merged = [dict.fromkeys(ours + theirs) for ours, theirs in zip(self, other, strict=True)]
        return Home(*(tuple(items)[: 2 * _MAX_HOSTS] for items in merged))

    def is_named_after(self, name: str, *, is_an_index: bool) -> bool:
        """As GIT_TOKEN is after gitlab.example.com, and NPM_TOKEN after any index of packages."""
        labels = words_in(name)
        has_packages = is_an_index or any(map(_OF_PACKAGES.fullmatch, labels))
        if has_packages and any(map(_OF_PACKAGES.fullmatch, self.words)):
            return True
        beginnings = tuple(word for word in self.words if len(word) > 2)
        return any(label in self.words or label.startswith(beginnings) for label in labels)


def words_in(name: str) -> tuple[str, ...]:
    words = re.split(r"(?<=[a-z])(?=[A-Z])|[\W_]+", name)
    return tuple(_SHORT_FOR.get(word, word) for word in map(str.lower, words) if not _COMMON.fullmatch(word))


class Neighbours:
    """The hosts that files name. JIRA_TOKEN belongs at the host in JIRA_URL, and API_KEY at that in BASE_URL."""

    def __init__(self, *files: Iterable[tuple[str, str]]) -> None:
        self._hosts: defaultdict[str, set[str]] = defaultdict(set)  # by a word, or by $ and a variable's name
        for entries in files:
            self._read(entries)

    def home_of(self, name: str, all_files: "Neighbours") -> Home:
        words = words_in(name)
        return Home(self.hosts_of(words or ("",)), words, all_files.hosts_of((*words, f"${name}")))

    def hosts_of(self, keys: Iterable[str]) -> tuple[str, ...]:
        return tuple({host for key in keys if len(self._hosts[key]) <= _MAX_HOSTS for host in self._hosts[key]})

    def _read(self, entries: Iterable[tuple[str, str]]) -> None:
        """A variable goes with the host in an entry that uses it. One in a header, as in .mcp.json, goes with all."""
        all_hosts: set[str] = set()
        in_headers: list[str] = []
        for name, value in entries:
            variables = [f"${variable}" for variable in _REFERENCE.findall(value)]
            if _HEADER.fullmatch(name):
                in_headers += variables
            hosts = set(_HOST_IN_URL.findall(f"{name} {value}".lower()))
            if bare := _BARE_HOST.fullmatch(value):
                hosts.add(bare[1].lower())
            if hosts:
                all_hosts |= hosts
                self._note([*(words_in(name) or ("",)), *variables], hosts)
        self._note(in_headers, all_hosts)

    def _note(self, keys: list[str], hosts: set[str]) -> None:
        if len(hosts) <= _MAX_HOSTS:
            for key in keys:
                self._hosts[key] |= hosts


def home_in_text(text: bytes, start: int, end: int, model_host: str) -> Home:
    """For a value in a prompt: the hosts on its line, and the model's own, since the value may be the key to that."""
    *above, before = _lines(text[max(0, start - _NEAR_BYTES) : start])
    after, *below = _lines(text[end : end + _NEAR_BYTES])
    hosts = _HOST_IN_URL.findall((before[-_LINE_BYTES:] + after[:_LINE_BYTES]).lower())
    words = words_in(_last_word(before))
    settings = [(_last_word(line[: url.start()]), line) for line in above + below if (url := _SCHEME.search(line))]
    return Home((model_host, *hosts), words, Neighbours(settings).hosts_of(words))


def _lines(text: bytes) -> list[str]:
    """Of text that may be escaped as JSON."""
    return re.split(r"\n|\\n", text.decode("latin-1").replace("\\t", " "))


def _last_word(text: str) -> str:
    return "".join(re.findall(r"\w+", text)[-1:])
