"""Judges a body or a WebSocket message, and redacts it where the policy says so."""

from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from egressguard.content.decoding.codings import decode
from egressguard.content.decoding.git import Push, read_push
from egressguard.content.errors import CannotRedact, ContentError, TooLarge
from egressguard.content.secrets.scanner import Hit
from egressguard.core.decision import Action, Finding, finding
from egressguard.core.rules import BUILTIN_RULES
from egressguard.policy import Ruleset
from egressguard.policy.ruleset import PUSH_TOOL
from egressguard.traffic.delegated import judge_delegated
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets, is_issued_by
from egressguard.traffic.sign_in import is_token_route, without_credentials

_PUSH_TYPE = "application/x-git-receive-pack-request"


@dataclass(slots=True)
class JudgedBody:
    findings: list[Finding]
    body: bytes  # what to forward, if the findings let anything through
    push: Push | None = None


def is_push(request: Request) -> bool:
    # Either sign is enough, since servers differ in which of the two they insist on.
    by_path = request.method.upper() == "POST" and unquote(request.url.path).rstrip("/").endswith("/git-receive-pack")
    return by_path or request.content_type.lower().startswith(_PUSH_TYPE)


def unscannable(error: ContentError, where: str = "body") -> Finding:
    return finding("request_too_large" if isinstance(error, TooLarge) else "request_unreadable", str(error), where)


def judge_body(request: Request, ruleset: Ruleset, secrets: Secrets) -> JudgedBody:
    judged = JudgedBody([], request.body)
    if not request.body:
        return judged
    host, port, pushing = request.url.host, request.url.port, is_push(request)
    fields = ruleset.special_fields(host)
    reading: dict[str, Any] = {
        "content_type": _PUSH_TYPE if pushing else request.content_type,
        "content_encoding": request.content_encoding,
        "max_bytes": secrets.max_body_bytes,
        "opaque_paths": fields.opaque + fields.credentials,
    }
    try:
        if pushing:
            judged.push = read_push(_decoded(request, secrets))
            judged.findings += _judge_refs(judged.push, ruleset, secrets)
        hits = secrets.scanner.scan_body(request.body, **{**reading, "opaque_paths": fields.opaque})
        if hits and fields.credentials:
            delegated = judge_delegated(_decoded(request, secrets), fields.credentials, ruleset, secrets)
            if delegated is not None:
                judged.findings += unredacted(ruleset.adjust(delegated))
                hits = secrets.scanner.scan_body(request.body, **reading)
        if hits and is_token_route(request):
            hits = _apart_from_signing_in(hits, request, secrets)
        leaks = ruleset.adjust(secrets.findings(hits, ruleset, host, port))
        if leaks and not pushing and not request.has_signed_body:
            judged.body, leaks = _redact(request, leaks, ruleset, secrets, reading)
        else:
            leaks = unredacted(leaks)
        judged.findings += leaks
    except ContentError as error:
        judged.findings.append(unscannable(error))
    return judged


def _decoded(request: Request, secrets: Secrets) -> bytes:
    return decode(request.body, request.content_encoding, secrets.max_body_bytes)


def _apart_from_signing_in(hits: list[Hit], request: Request, secrets: Secrets) -> list[Hit]:
    rest = without_credentials(_decoded(request, secrets))
    elsewhere = {hit.fingerprint for hit in secrets.scanner.scan_body(rest, content_type=request.content_type)}
    host = request.url.host
    return [hit for hit in hits if hit.protected or hit.fingerprint in elsewhere or not is_issued_by(hit.kind, host)]


def unredacted(findings: list[Finding] | tuple[Finding, ...]) -> list[Finding]:
    """Where nothing can be redacted, a rule that `rule_actions` set to redact acts as it does by default."""
    return [
        replace(item, action=max(BUILTIN_RULES[item.rule].action, Action.REVIEW))
        if item.action is Action.REDACT
        else item
        for item in findings
    ]


def _judge_refs(push: Push, ruleset: Ruleset, secrets: Secrets) -> list[Finding]:
    findings = ruleset.adjust([item for ref in push.refs for item in ruleset.judge_named(PUSH_TOOL, ref).findings])
    return unredacted([item.masked(secrets.scanner.mask) for item in findings])


def _redact(
    request: Request, leaks: list[Finding], ruleset: Ruleset, secrets: Secrets, reading: dict[str, Any]
) -> tuple[bytes, list[Finding]]:
    redacting = leaks
    if ruleset.redacts_for(request.url.host, request.url.port):
        redacting = [replace(item, action=min(item.action, Action.REDACT)) for item in leaks]
    fingerprints = {
        item.fingerprint
        for item in redacting
        if item.action is Action.REDACT and item.fingerprint and (BUILTIN_RULES[item.rule].fixed or not ruleset.monitor)
    }
    if not fingerprints:
        return request.body, redacting
    try:
        return secrets.scanner.redact_body(request.body, fingerprints, **reading), redacting
    except CannotRedact as error:
        return request.body, [replace(item, message=f"{item.message}; {error}") for item in unredacted(leaks)]
