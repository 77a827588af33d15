"""Judges all of a request but its body."""

import re
from dataclasses import replace

from egressguard.content.errors import ContentError
from egressguard.content.secrets.scanner import Hit, marker
from egressguard.core.decision import Finding
from egressguard.policy import Outcome, Ruleset
from egressguard.protocols.http import Fields
from egressguard.traffic.body import unscannable
from egressguard.traffic.lending import aws
from egressguard.traffic.lending.placeholders import Credential, foreign_credentials, unswapped_placeholders
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets

# A header or query parameter of such a name is where a credential belongs.
CREDENTIAL_NAME = re.compile(r"auth|token|key|secret|credential|cookie|session|sig|jwt|assertion|protocol", re.I)
# Many servers act on these in place of the request's own method.
METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
# What a signature names but can't be forged from; any S3-compatible host needs them.
_AWS_SIGNER_KINDS = frozenset({"aws_access_key_id", "aws_session_token"})
_WITHHELD = "(withheld)"


def judge_head(
    request: Request, ruleset: Ruleset, secrets: Secrets, tool: str | None, trace: list[str] | None
) -> tuple[Outcome, str, str]:
    """The outcome, with the URL and the host as they may be logged."""
    url = request.url
    tunnelled = request.method == "CONNECT"
    outcome = (
        ruleset.judge_tunnel(url.host, url.port)
        if tunnelled
        else ruleset.judge_http(request.method, url, trace, tool=tool)
    )
    findings = list(outcome.findings)
    for header in METHOD_OVERRIDES:
        if method := request.values.get(header):
            overridden = ruleset.judge_http(secrets.label(method), url)  # a finding may quote the method
            findings += [
                replace(item, where=f"header {header}") for item in overridden.findings if item not in findings
            ]

    try:
        host_hits = secrets.scanner.scan_host(request.typed_host or url.host)
    except ContentError as error:
        return Outcome((unscannable(error, "host"),)), _WITHHELD, _WITHHELD
    resource, host = str(url), url.host
    try:
        plain, presented = _target_hits(request, secrets)
    except ContentError as error:
        host = marker(host_hits[0]) if host_hits else host
        return Outcome((unscannable(error, "URL"),)), f"{url.scheme}://{host}/{_WITHHELD}", host
    if host_hits or plain or presented:
        host = marker(host_hits[0]) if host_hits else host
        findings = [
            replace(item, message=secrets.scanner.mask(item.message.replace(url.host, host))) for item in findings
        ]
        resource = secrets.scanner.mask(resource.replace(url.host, host, 1))

    try:
        header_plain, header_presented = field_hits(request.headers, secrets)
    except ContentError as error:
        return Outcome((unscannable(error, "headers"),)), resource, host
    plain, presented = [*host_hits, *plain, *header_plain], presented + header_presented
    if presented and request.is_aws_signed:
        presented = [hit for hit in presented if hit.protected or hit.kind not in _AWS_SIGNER_KINDS]
    findings += secrets.findings(plain, ruleset, url.host, url.port)
    findings += secrets.findings(presented, ruleset, url.host, url.port, as_credential=True)
    if credentials := secrets.credentials_for(url.host, url.port):
        findings += [replace(item, where=secrets.label(item.where)) for item in _of_lending(request, credentials)]
    return Outcome(tuple(findings), outcome.rule), resource, host


def _of_lending(request: Request, credentials: list[Credential]) -> list[Finding]:
    if refusals := aws.unsignable(request, credentials):
        return refusals
    headers = request.headers
    if aws.signer_for(request, credentials):  # its signature is replaced, so it can't be another account's
        headers = [field for field in headers if field[0].lower() != b"authorization"]
    url = request.url
    return foreign_credentials(headers, url.query, credentials) + unswapped_placeholders(url, credentials)


def judge_trailers(trailers: Fields, request: Request, ruleset: Ruleset, secrets: Secrets) -> list[Finding]:
    try:
        plain, presented = field_hits(trailers, secrets)
    except ContentError as error:
        return [unscannable(error, "trailers")]
    hits = [replace(hit, where="trailers") for hit in plain + presented]
    return secrets.findings(hits, ruleset, request.url.host, request.url.port)


def field_hits(fields: Fields, secrets: Secrets) -> tuple[list[Hit], list[Hit]]:
    """Secrets in header fields: those out of place, and those presented as a credential."""
    scanner = secrets.scanner
    plain = list(scanner.scan(b"\n".join([name for name, _ in fields]), "header names"))
    presented: list[Hit] = []
    for raw_name, value in fields:
        name = raw_name.decode("latin-1")
        if hits := scanner.scan_header(name, value):
            (presented if CREDENTIAL_NAME.search(name) else plain).extend(hits)
    return plain, presented


def _target_hits(request: Request, secrets: Secrets) -> tuple[list[Hit], list[Hit]]:
    def scan(query: str) -> list[Hit]:
        line = f"{request.method} {request.url.path}?{query}"
        return secrets.scanner.scan(line.encode(errors="surrogateescape"), "URL")

    hits = scan(request.url.query)
    if not hits:
        return [], []
    others = [part for part in request.url.query.split("&") if not CREDENTIAL_NAME.search(part.partition("=")[0])]
    plain = scan("&".join(others))
    return plain, [hit for hit in hits if hit not in plain]
