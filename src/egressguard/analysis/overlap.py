"""How two rules relate, found by trying each on calls that are made up to fit the other."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice, takewhile

from egressguard.destinations import parse_url
from egressguard.policy import CommandResource, Resource, canonical_tools, resolve_path
from egressguard.policy.compiled import CompiledRule

Call = tuple[str, Resource]
_Prefix = tuple[str, ...]

_ROOT = "/egressguard-audit/project"
_MAX_TEXTS = 200  # each {a,b} doubles them
_MAX_PREFIX = 16
_WORDS = ("zq1", "xj2")  # no real pattern spells these
MADE_UP = _WORDS[0]
_FAMILIES = {"http": ("get", "post", "delete", "zq1"), "fs": ("read", "write", "delete")}
_ANY_TOOL = ("shell", "fs.read", "fs.write", "http.get", "http.post", "zq1")
_ANYTHING = {
    "path": ("./zq1", "./xj2/zq1", "/xj2/zq1"),
    "url": ("https://zq1.example/", "http://xj2.invalid:81/zq1"),
    "text": _WORDS,
}


def earlier_overlapping(rules: list[CompiledRule], own: int) -> Iterator[list[CompiledRule]]:
    """For each rule, the earlier ones among the first `own` that could match one of its calls, in order."""
    at: dict[_Prefix, list[int]] = defaultdict(list)
    within: dict[_Prefix, list[int]] = defaultdict(list)
    for index, rule in enumerate(rules):
        prefix = _prefix(rule)
        wider = [prefix[:length] for length in range(len(prefix))]
        found = within[prefix] + [number for start in wider for number in at[start]]
        yield [rules[number] for number in sorted(found)]
        if index < own:
            at[prefix].append(index)
            for start in (*wider, prefix):
                within[start].append(index)


def _prefix(rule: CompiledRule) -> _Prefix:
    """How all its calls begin. Two rules can overlap only if one's prefix is the start of the other's."""
    name, text, url = rule.tool.name, rule.rule.resource, rule.resource.url
    if "regex:" in name + text or not (_is_literal(name) or name.removesuffix(".*") in _FAMILIES):
        return ()
    kind = _kind(tools(rule)[0])
    parts: list[str] = []
    if rule.tool.resource or ".." in text or "%" in text:
        pass  # what follows could undo the start
    elif kind == "url" and url and rule.resource.has_scheme and _is_literal(url.host.host) and not url.host.network:
        parts = [url.host.host, *takewhile(re.compile(r"\w[\w.-]*").fullmatch, url.path.lower().split("/")[1:])]
    elif kind == "path" and text.startswith(("./", "/", "~/")):
        with suppress(ValueError):
            folder = "/".join(takewhile(_is_literal, text.split("/"))) + "/"
            parts = list(filter(None, resolve_path(folder, _ROOT).path.split("/")))
    elif kind == "text" and not url:
        parts = list(takewhile(_is_literal, text.split()))
    return kind, *parts[:_MAX_PREFIX]


def _is_literal(text: str) -> bool:
    return not re.search(r"[*?\[{]", text)


def covers(first: CompiledRule, second: CompiledRule) -> bool:
    """Whether `first` matches every call that `second` does."""
    if (first.rule.tool, first.rule.resource) == (second.rule.tool, second.rule.resource):
        return True
    calls = examples(second)
    return bool(calls) and all(first.matches(*call) for call in calls)


def is_exception_to(first: CompiledRule, second: CompiledRule) -> bool:
    """Whether `first` lies wholly within `second`, for the tools that both name."""
    calls = [call for call in examples(first) if second.tool.matches_name(call[0])]
    return bool(calls) and all(second.matches(*call) for call in calls)


def shared_call(first: CompiledRule, second: CompiledRule) -> Call | None:
    """A call that both match, if one is found."""
    candidates = [*examples(first), *examples(second)]
    for outer, inner in ((first, second), (second, first)):
        # What one pattern needs may fit into the other's wildcard.
        part = _target(inner).strip("*/ ").removeprefix("./").replace("**", "zq1").replace("*", "zq1")
        if "://" in part:
            part = part.split("/", 3)[-1].removeprefix("zq1/")
        text = re.sub(r"(?:\*\*/)?\*+$", lambda _: part, _target(outer))  # noqa: B023
        candidates += [call for tool in tools(outer) for call in _calls(tool, text.replace("*", "zq1"))]
    return next((call for call in candidates if first.matches(*call) and second.matches(*call)), None)


def tools(rule: CompiledRule) -> tuple[str, ...]:
    name = rule.tool.name
    family, _, member = name.partition(".")
    if member == "*" and family in _FAMILIES:
        return tuple(f"{family}.{member}" for member in _FAMILIES[family])
    if name == "*":
        return _ANY_TOOL
    return tuple(dict.fromkeys(re.sub(r"\*+|\?", word, name) for word in _WORDS))


@lru_cache(maxsize=8192)
def examples(rule: CompiledRule) -> list[Call]:
    """Calls that the rule matches, as unlike each other as its patterns permit. None for a regex."""
    if "regex:" in rule.rule.resource + rule.rule.tool:
        return []
    texts = [(tool, text) for tool in tools(rule) for text in islice(_texts(tool, _target(rule)), _MAX_TEXTS)]
    calls = [call for tool, text in texts for call in _calls(tool, text)]
    return [call for call in calls if rule.matches(*call)]


def _target(rule: CompiledRule) -> str:
    return rule.tool.resource.text if rule.tool.resource and rule.rule.resource == "*" else rule.rule.resource


def _kind(tool: str) -> str:
    family = "".join(canonical_tools(tool)[:1]).partition(".")[0]
    return {"fs": "path", "http": "url"}.get(family, "text")


def _texts(tool: str, pattern: str) -> Iterator[str]:
    kind = _kind(tool)
    if pattern == "*":
        yield from _ANYTHING[kind]
        return
    if kind == "url":
        pattern = _as_whole_url(pattern)
    if kind == "path" and (choice := re.search(r"\{([^{}]*,[^{}]*)\}", pattern)):
        for item in choice[1].split(","):
            yield from _texts(tool, pattern.replace(choice[0], item, 1))
        return
    yield pattern.replace("**", "*").replace("*", _WORDS[0])
    yield pattern.replace("**", "*/*/*").replace("*", _WORDS[1])
    if kind == "path":
        yield from _ANYTHING[kind]  # kept only where the rule matches them


def _as_whole_url(pattern: str) -> str:
    """With a scheme, no wildcard for a port, and `**` where any path may follow."""
    scheme, separator, rest = pattern.rpartition("://")
    scheme = scheme.replace("*", "https") if separator else "https"
    host, slash, path = rest.partition("/")
    path = re.sub(r"(^|/)[*]$", r"\1**", path) if slash else "**"
    return f"{scheme}://{host.replace(':*', ':81')}/{path}"


def _calls(tool: str, text: str) -> Iterator[Call]:
    kind = _kind(tool)
    with suppress(ValueError):
        if kind == "path":
            yield tool, resolve_path(text, _ROOT)
        elif kind == "url" or re.match(r"https?://", text):
            yield tool, parse_url(text, "https")
        elif "shell" in canonical_tools(tool):
            yield tool, CommandResource(text)
        else:
            yield tool, text
