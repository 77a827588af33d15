"""Credentials that a request hands to a model's provider, to present to some other server, such as a remote MCP one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from egressguard.content.decoding.json_text import parse_json
from egressguard.core.decision import Finding
from egressguard.destinations import BadDestination, parse_url
from egressguard.policy import Ruleset
from egressguard.traffic.secrets import Secrets

_DESTINATION_KEYS = ("url", "server_url", "domain")


def judge_delegated(body: bytes, paths: Sequence[str], ruleset: Ruleset, secrets: Secrets) -> list[Finding] | None:
    """Each is judged as a header of a request to that server. A marker in its place would only break the sign-in.

    None if the body has no such field.
    """
    names = {path.rstrip(".*").rpartition(".")[2] for path in paths}
    if not any(name.encode() in body for name in names):  # most bodies, which then need no parsing
        return None
    try:
        # Pairs, since of two fields with one name a dict would hide the first.
        document = parse_json(body, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return None
    found = [(path, *pair) for path in paths for pair in _strings_at(document, path.split("."), "")]
    findings = []
    for path, value, destination in found:
        hits = secrets.scanner.scan_header("authorization", value.encode(errors="replace"), f"body, field {path}")
        host, port = None, None
        with suppress(BadDestination):
            url = parse_url(destination, "https")
            host, port = url.host, url.port
        # Protected values are left to the body's own scan, which sees them in any field.
        hits = [hit for hit in hits if not hit.protected]
        findings += secrets.findings(hits, ruleset, host, port, as_credential=True)
    return findings if found else None


def _strings_at(node: Any, steps: list[str], destination: str) -> Iterator[tuple[str, str]]:
    if not steps:
        if isinstance(node, str):
            yield node, destination
        return
    members: Iterable[tuple[Any, Any]] = ()
    if isinstance(node, list):
        members = enumerate(node)
    elif isinstance(node, tuple):  # an object, as its pairs
        members = node
        named = {value for key, value in node if key in _DESTINATION_KEYS and isinstance(value, str)}
        if named:
            destination = named.pop() if len(named) == 1 else ""
    for key, value in members:
        if steps[0] in ("*", str(key)):
            yield from _strings_at(value, steps[1:], destination)
