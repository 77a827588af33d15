"""Globs and regexes on RE2, whose time is linear whatever the pattern and the text."""

import re
from collections.abc import Callable
from functools import cache, lru_cache

Matcher = Callable[[str], bool]

_PLAIN_PARTS = re.compile(r"\*+|\?|\[!?[^\]\[\\]+\]|[^*?\[]+|.", re.DOTALL)
_PATH_PARTS = re.compile(r"/\*\*(?=/|$)|\*\*/|\*+|\?|\[!?[^\]\[\\/]+\]|\{[^{}]*,[^{}]*\}|[^*?\[{/]+|.", re.DOTALL)
_URL_PARTS = re.compile(r"/\*\*(?=/|$)|\*+|[^*/]+|.", re.DOTALL)
_SEGMENT_WILDCARDS = {"/**": "(?:/.*)?", "**/": "(?:.*/)?", "*": "[^/]*", "**": ".*"}


def regex(source: str, *, dot_all: bool = True, ignore_case: bool = False) -> Matcher:
    """A full match. Raises ValueError with RE2's reason."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    options.dot_nl, options.case_sensitive = dot_all, not ignore_case
    try:
        compiled = re2.compile(source.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"not a valid regex ({cause}); RE2 has no lookaround or backreferences") from None
    return lambda text: compiled.fullmatch(text.encode(errors="replace")) is not None


@lru_cache(maxsize=4096)
def plain_glob(pattern: str) -> Matcher:
    """`*` is any text."""
    stem = pattern.rstrip("*")
    if not re.search(r"[*?\[]", stem):
        return pattern.__eq__ if stem == pattern else lambda text: text.startswith(stem)
    return regex("".join(".*" if part[0] == "*" else _part(part, ".") for part in _PLAIN_PARTS.findall(pattern)))


@lru_cache(maxsize=4096)
def path_glob(pattern: str) -> Matcher:
    """`*` is one segment and `**` any number of them, none included."""
    # Few paths hold a pattern's last plain part, and looking for that costs a fraction of a call into RE2.
    parts = [part for part in _PATH_PARTS.findall(pattern) if part[0] not in "*?[{/"]
    plain = parts[-1] if parts else ""
    compiled = cache(lambda: regex(_path_source(pattern)))
    return lambda path: plain in path and compiled()(path)


@lru_cache(maxsize=4096)
def url_path_glob(pattern: str, ignore_case: bool) -> Matcher:
    """As a path glob with `*` as the only special character, and where a final `/*` covers the subtree."""
    parts = _URL_PARTS.findall(re.sub(r"/\*$", "/**", re.sub(r"\*{3,}", "**", pattern)))
    return regex("".join(_SEGMENT_WILDCARDS.get(part) or _escape(part) for part in parts), ignore_case=ignore_case)


def _path_source(pattern: str) -> str:
    return "".join(
        f"(?:{'|'.join(map(_path_source, part[1:-1].split(',')))})"
        if part[0] == "{" and len(part) > 1
        else _SEGMENT_WILDCARDS.get(part) or _part(part, "[^/]")
        for part in _PATH_PARTS.findall(re.sub(r"\*{3,}", "**", pattern))
    )


def _part(part: str, any_character: str) -> str:
    if part == "?":
        return any_character
    if part[0] == "[" and len(part) > 2:
        # Also the brackets themselves, as in the folder app/[id].
        members = part[1:-1].removeprefix("!")
        ranges = re.findall(r"(.)(?:-(.))?", members, re.DOTALL)
        inside = "".join(f"{_escape(low)}-{_escape(max(low, high))}" for low, high in ranges)
        return f"(?:[{'^' if part[1] == '!' else ''}{inside}]|{_escape(part)})" if inside else _escape(part)
    return _escape(part)


def _escape(text: str) -> str:
    return "".join(character if character.isalnum() else f"\\x{{{ord(character):x}}}" for character in text)
