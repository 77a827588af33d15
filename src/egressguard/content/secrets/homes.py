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
_HOST_IN_URL = re.compile(r"//(?:[^\s/@]*@)?([\w.-]+)")
_BARE_HOST = re.compile(r"([\w-]+(?:\.[\w-]+)+)(?::\d+)?")
_LINE_END = re.compile(rb"\n|\\n")
_NEAR_BYTES = 200


class Home(NamedTuple):
    hosts: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # of its name, such as `jira`

    def joined(self, other: "Home") -> "Home":
        return Home(tuple({*self.hosts, *other.hosts}), tuple({*self.words, *other.words}))

    def is_named_after(self, host_name: str, *, is_an_index: bool) -> bool:
        """As GIT_TOKEN is after gitlab.example.com, and NPM_TOKEN after any index of packages."""
        labels = words_in(host_name)
        has_packages = is_an_index or any(map(_OF_PACKAGES.fullmatch, labels))
        if has_packages and any(map(_OF_PACKAGES.fullmatch, self.words)):
            return True
        beginnings = tuple(word for word in self.words if len(word) > 2)
        return any(label in self.words or label.startswith(beginnings) for label in labels)


def words_in(name: str) -> tuple[str, ...]:
    words = re.split(r"(?<=[a-z])(?=[A-Z])|[\W_]+", name)
    return tuple(word.lower() for word in words if not _COMMON.fullmatch(word.lower()))


class Neighbours:
    """The hosts that one file names. JIRA_TOKEN belongs at the host in JIRA_URL, and API_KEY at that in BASE_URL."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._hosts: defaultdict[str, set[str]] = defaultdict(set)
        for name, value in entries:
            hosts = _HOST_IN_URL.findall(f"{name} {value}")
            if bare := _BARE_HOST.fullmatch(value):
                hosts.append(bare[1])
            for word in words_in(name) or ("",):
                self._hosts[word].update(map(str.lower, hosts))

    def home_of(self, name: str) -> Home:
        words = words_in(name)
        return Home(tuple({host for word in words or ("",) for host in self._hosts[word]}), words)


def home_in_text(text: bytes, start: int, end: int, model_host: str) -> Home:
    """For a value in a prompt: the hosts on its line, and the model's own, since the value may be the key to that."""
    before = _LINE_END.split(text[max(0, start - _NEAR_BYTES) : start])[-1].decode("latin-1")
    after = _LINE_END.split(text[end : end + _NEAR_BYTES])[0].decode("latin-1")
    hosts = _HOST_IN_URL.findall((before + after).lower())
    names = re.findall(r"\w+", before)
    return Home((model_host, *hosts), words_in("".join(names[-1:])))
