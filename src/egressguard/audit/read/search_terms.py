"""What people type or paste to find a record, and the forms in which a record can answer to it."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote

from egressguard.audit.masking import without_query_values
from egressguard.core.durations import duration
from egressguard.core.errors import UsageError
from egressguard.destinations import BadDestination, authority, parse_url

SOURCES = ("proxy", "library", "model", "mcp")

_SEARCHED_FIELDS = (
    *("id", "session", "user", "agent", "client", "tool", "resource", "host", "rule", "reason"),
    *("tool_call", "part_of", "approval", "calls"),
)
# As a refusal, its headers, its JSON, `log` or the webhook prints one.
_NAMED_IDS = [
    re.compile(rf"{label}([0-9a-f]{{16,18}})\b", re.IGNORECASE)
    for label in (r"(?:decision|\bid)\W{1,4}", r"\[", r"approv(?:al|e)\W{1,4}")
]
_LABEL = re.compile(r"^(?:(?:x-egressguard-)?(?:rule|why|also|session|host): +|egressguard refused )", re.IGNORECASE)
_ORIGIN = re.compile(r"[a-z]+://[^/]*")
_METHOD = re.compile(r"(?:http\.)?[A-Za-z]+ +(?=\S+$)|")


def who(record: Mapping[str, Any]) -> Any:
    """The session, or the client's address where there is none, as lists show it."""
    return record.get("session") or record.get("client")


def host_forms(record: Mapping[str, Any]) -> list[Any]:
    """The record's host, alone and with its port."""
    forms = [record.get("host")]
    with suppress(BadDestination):
        url = parse_url(str(record.get("resource")))
        if url.host == forms[0]:
            forms.append(authority(url.host, url.port))
    return forms


def wanted_host(text: str) -> str:
    """One of `host_forms`, from a name, an address, either with a port, or a URL."""
    text = text.strip()
    try:
        url = parse_url(f"[{text}]" if text.count(":") > 1 and "[" not in text and "/" not in text else text, "any")
    except BadDestination:
        return text  # the log can also hold a host that was masked or malformed
    names_a_port = re.match(r"(?:\w+://)?(?:\[.*\]|[^/:]*):[0-9]+(?:[/?#]|$)", text)
    return authority(url.host, url.port) if names_a_port else url.host


def spellings(text: str) -> list[str]:
    """The ways in which the log may hold what was typed, in the form of `searched_text`."""
    ids = [named[1] for pattern in _NAMED_IDS if (named := pattern.search(text))]
    typed = _LABEL.sub("", text.strip()).strip("\"'`<>\u2018\u2019\u201c\u201d ")
    method = _METHOD.match(typed)[0]  # type: ignore[index]
    target = typed.removeprefix(method)
    forms = [text, *ids[:1], typed, without_query_values(typed)]
    with suppress(BadDestination):
        url = parse_url(target, "any")
        written = without_query_values(str(url)).removeprefix("any://")
        forms.append(
            method + (written if "/" in target.partition("://")[2] or url.query else written.removesuffix("/"))
        )
    if "=" in target:  # a path or a query alone
        forms.append(method + without_query_values(f"any://{target.partition('#')[0]}").removeprefix("any://"))
    return list(dict.fromkeys(filter(None, map(_folded, forms))))


def searched_text(record: Mapping[str, Any]) -> str:
    listed = record.get("findings")
    findings = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    values = [*map(record.get, _SEARCHED_FIELDS), *host_forms(record)]
    call = f"{record.get('tool')} {record.get('resource')}"
    values += [call, _ORIGIN.sub("", call, 1)]  # as a list of traffic shows it, and as one of approvals does
    values += [item.get(name) for item in findings for name in ("rule", "kind", "fingerprint", "message", "address")]
    return _folded("\n".join(str(value) for value in values if value))


def as_timestamp(moment: datetime) -> str:
    """In the records' own form, which sorts as text. A time with no zone is UTC."""
    utc = moment.astimezone(UTC) if moment.tzinfo else moment
    return utc.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"


def timestamp_of(text: str | None, name: str) -> str | None:
    """From a time, a date or an age. Under the name `until`, a date stands for the end of that day."""
    if text is None:
        return None
    typed = text.strip()
    try:
        if not typed.isdigit() and (age := duration(typed)):
            return as_timestamp(datetime.now(UTC) - timedelta(seconds=age))
        moment = datetime.fromisoformat(typed)
        if name.endswith("until") and len(typed) <= len("2027-01-31"):
            moment += timedelta(days=1, milliseconds=-1)
        return as_timestamp(moment)
    except (ValueError, OverflowError):
        raise UsageError(f"{name} {text}: expected a time such as 2027-01-31T09:00Z, or an age such as 2h") from None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", unquote(text)).lower()
