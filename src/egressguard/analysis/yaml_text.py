"""Policy lines made from recorded traffic. An agent chose that text, so it must not become a wildcard or a line."""

import json
import re

from egressguard.core.decision import Action
from egressguard.destinations import DEFAULT_PORTS, Url, bracketed
from egressguard.policy import Rule
from egressguard.policy.patterns import ResourcePattern
from egressguard.policy.patterns.urls import readings

_NOT_LITERAL = re.compile(r"[*\s]|\[REDACTED:|…$")
_MASKED_OR_CUT = re.compile(r"\[REDACTED:|…|://\S*[?#:]\S*\*")


def quoted(text: str) -> str:
    """A JSON string is a YAML string."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def rule_line(tool: str, resource: str, action: str = "allow") -> str:
    tool = "http.get" if tool.lower() == "http" else tool  # as a pattern, it would be every method
    name = tool if re.fullmatch(r"[A-Za-z]+[._][\w.]+|shell", tool, re.ASCII) else quoted(tool)
    return f"{{action: {action}, tool: {name}, resource: {quoted(resource)}}}"


def written_action(action: Action) -> str:
    return "deny" if action is Action.BLOCK else action.value


def written_rule(rule: Rule) -> str:
    action = written_action(rule.action)
    description = f", description: {quoted(rule.description)}" if rule.description else ""
    return f"{{action: {action}, tool: {quoted(rule.tool)}, resource: {quoted(rule.resource)}{description}}}"


def host_entry(url: Url, *, with_port: bool = False) -> str:
    host = bracketed(url.host)
    return host if not url.port or (url.port in (80, 443) and not with_port) else f"{host}:{url.port}"


def origin_of(url: Url) -> str:
    return str(Url(url.scheme, url.host, url.port or DEFAULT_PORTS.get(url.scheme, 0), "", ""))


def is_literal_path(url: Url) -> bool:
    """Whether the path, used as a pattern, would match itself and nothing else."""
    paths = [reading.path for reading in readings(url)]
    return paths[0].isprintable() and not _NOT_LITERAL.search(url.path) and "*" not in "".join(paths)


def is_literal(text: str) -> bool:
    """The same for a tool's name, a file's path or a command."""
    try:
        ResourcePattern(text, refuses=False)
    except ValueError:  # it starts as a URL does, and is none
        return False
    return (
        text.isprintable()
        and not re.search(r"^regex:|^\$HOME|[*?\[{…]|^[\u2018-\u201e\u00ab]", text)
        and bool(text.strip())
    )


def exact_pattern(text: str) -> str | None:
    """A pattern for this command or text and no other. None if the log does not hold all of it."""
    if is_literal(text):
        return text
    if not (is_whole_call(text) and text.isprintable()) or text != text.strip():
        return None
    return f"regex:{escaped(text)}"


def is_whole_call(text: str) -> bool:
    """Whether the log holds a tool call's resource as it was."""
    return bool(text) and not _MASKED_OR_CUT.search(text)


def is_whole(path: str) -> bool:
    """Whether the log holds a URL's path as it was sent."""
    return not re.search(r"\[REDACTED:|\(withheld\)|…", path)


def escaped(text: str) -> str:
    """For RE2."""
    plain = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
    return "".join(character if character.isprintable() else f"\\x{{{ord(character):x}}}" for character in plain)
