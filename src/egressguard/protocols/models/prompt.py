"""What a request to a model holds, whatever its format."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

WEB_SEARCH, CODE_EXECUTION = "provider.web_search", "provider.code_execution"

# Bare base64 and a file's id are no URL.
_LOOKS_LIKE_A_URL = re.compile(
    r"(?i)[\x00-\x20]*(?!data:)(?:[a-z][a-z0-9+.\t\r\n-]{0,31}:|[/\\]{2}[\w-]+\.|[\w-]{1,63}\.\w)"
)
_OWN_TOOLS = {
    WEB_SEARCH: re.compile(
        r"(?:web|google|browser|x)search|webgrounding|novagrounding|(?:exaai|parallelai)search|googlemaps"
    ),
    CODE_EXECUTION: re.compile(r"code(?:execution|interpreter)"),
}
_OPEN_FETCH = re.compile(r"webfetch|urlcontext")

Node = dict[str, Any]


class Result(NamedTuple):
    id: str  # of its call; empty where the format has none
    name: str  # empty if the request does not say
    content: Any


class Fetch(NamedTuple):
    url: str
    what: str
    method: str = "GET"


class OpenFetch(NamedTuple):
    """A tool with which the provider fetches whatever the model asks for."""

    name: str
    domains: list[str]  # the only ones that it may fetch from, if there are any


class Declared(NamedTuple):
    """A tool that the client offers the model."""

    name: str
    schema: Any  # of its arguments; None if its input is free-form text
    item_type: str = "function_call"  # this and `namespace` are how the Responses API spells a call of it
    namespace: str = ""


@dataclass(slots=True)
class Prompt:
    tools: dict[str, Declared] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    fetches: list[Fetch] = field(default_factory=list)
    open_fetches: list[OpenFetch] = field(default_factory=list)
    provider_calls: list[tuple[str, str]] = field(default_factory=list)  # our name for each, and the provider's
    script_tools: set[str] = field(default_factory=set)  # their input is a script that calls the other tools
    names: dict[str, str] = field(default_factory=dict)  # of the tools that were called, by the call's id
    needs_mending: bool = False  # it holds an item of ours, which the provider has not stored

    @property
    def is_only_history(self) -> bool:
        return not (self.tools or self.fetches or self.open_fetches or self.provider_calls or self.script_tools)

    def extend(self, later: "Prompt") -> None:
        """Add what a later part of the same request holds."""
        for result in later.results:
            if result.name:
                self.results.append(result)
            else:
                self.returned(result.id, result.content)
        self.names |= later.names
        self.needs_mending |= later.needs_mending
        self.tools |= {name: tool for name, tool in later.tools.items() if name not in self.tools}
        self.fetches += later.fetches
        self.open_fetches += later.open_fetches
        self.provider_calls += later.provider_calls
        self.script_tools |= later.script_tools

    def declare(self, name: object, schema: Any, item_type: str = "function_call", namespace: str = "") -> None:
        if isinstance(name, str):
            self.tools.setdefault(name, Declared(name, schema, item_type, namespace))

    def called(self, id: object, name: object) -> None:
        self.names[str(id or "")] = str(name)

    def returned(self, id: object, content: Any, name: object = None) -> None:
        id = str(id or "")
        self.results.append(Result(id, str(name or self.names.get(id, "")), content))

    def fetch(self, url: object, what: str, method: str = "GET") -> None:
        if isinstance(url, str) and _LOOKS_LIKE_A_URL.match(url):
            self.fetches.append(Fetch(url, what, method))

    def provider_tool(self, name: object, domains: object = None) -> None:
        """Gateways pass one provider's tools on in another's format, so every format knows them all."""
        word = re.sub(r"[^a-z]", "", str(name).lower())
        if _OPEN_FETCH.search(word):
            if not isinstance(domains, list):
                domains = []
            self.open_fetches.append(OpenFetch(str(name), list(map(str, domains))))
        for tool, pattern in _OWN_TOOLS.items():
            if pattern.search(word):
                self.provider_calls.append((tool, str(name)))


def nodes(document: Any, skipped: Collection[str] = (), key: str = "") -> Iterator[tuple[str, Node]]:
    """Every object in order, with the name of the field that holds it. Any shape is read, so none hides anything."""
    stack = [(key, document)]
    while stack:
        key, value = stack.pop()
        if type(value) is dict:
            yield key, value
            stack += [item for item in reversed(value.items()) if type(item[1]) is not str and item[0] not in skipped]
        elif type(value) is list:
            stack += [(key, item) for item in reversed(value)]
