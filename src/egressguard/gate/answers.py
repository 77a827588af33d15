"""The proxy's own answers: what was refused, why, and what a person could change."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from egressguard.core.decision import Decision
from egressguard.core.log import printable
from egressguard.core.rules import builtin_rule
from egressguard.gate.calls import Call, Refusal
from egressguard.protocols.http import Answer, ResponseHead
from egressguard.protocols.providers import error_fields, provider_of
from egressguard.traffic.request import Request

_GRPC_STATUSES = {400: 13, 413: 8, 429: 8, 500: 13, 502: 14, 503: 14, 504: 14}
_GRPC_PERMISSION_DENIED = 7


def make_answer(status: int, body: bytes, headers: Mapping[str, str]) -> Answer:
    fields = [(name.encode(), value.encode()) for name, value in {**headers, "Content-Length": str(len(body))}.items()]
    return Answer(ResponseHead(b"HTTP/1.1", fields, status, HTTPStatus(status).phrase.encode(), bool(body)), body)


def json_answer(status: int, content: Mapping[str, Any], headers: Mapping[str, str] | None = None) -> Answer:
    return make_answer(
        status, f"{json.dumps(content)}\n".encode(), {"Content-Type": "application/json", **(headers or {})}
    )


def summary(decision: Decision) -> str:
    """One line, for protocols that have no room for more."""
    approval = f"; approval {decision.approval} is pending" if decision.needs_review and decision.approval else ""
    return printable(f"egressguard {decision.rule_id}: {decision.reason}{approval}")


def refusal_answer(refusal: Refusal, *, tunnelled: bool) -> Answer:
    decision, request, what = refusal
    rule = decision.rule_id or "internal_error"
    status = builtin_rule(rule).status
    headers = {
        "X-Egressguard-Rule": rule,
        "X-Egressguard-Decision": decision.id,
        "Proxy-Status": f"egressguard; error={builtin_rule(rule).proxy_error}",
    }
    if rule == "limit_exceeded" and any(item.limit == "requests_per_minute" for item in decision.findings):
        status, headers["Retry-After"] = 429, "60"
    elif status == 503:
        headers["Retry-After"] = "1"
    elif status == 407 and tunnelled:
        status = 403  # inside a tunnel the client would take a 407 for the origin's
    elif status == 407:
        headers["Proxy-Authenticate"] = 'Basic realm="egressguard"'
    remedy = builtin_rule(rule).remedy
    if decision.approval:
        headers["X-Egressguard-Approval"] = decision.approval
        if decision.needs_review:
            remedy = f"{remedy} To let it pass, run `egressguard approvals approve {decision.approval}` and retry."
        elif status == 503:
            remedy = f"{remedy} The approval {decision.approval} still waits, and will cover the retry."
    lines = [
        f"egressguard refused {what or 'this request'}",
        f"Rule: {rule}",
        f"Why: {decision.reason}",
        *(f"Also: {item.message}" for item in decision.findings[:20] if item.message != decision.reason),
        f"What a person could change: {remedy}",
        f"Decision: {decision.id}",
    ]
    fields = {**decision.to_dict(), "request": what, "remedy": remedy, "approval": decision.approval}
    return _answer(request, status, headers, lines, {"error": summary(decision), **fields})


def failure_answer(call: Call, cause: str, error_type: str) -> Answer:
    """For a request that was allowed, and that the origin did not answer."""
    status = 504 if "timed out" in cause else 502
    headers = {"X-Egressguard-Decision": call.id, "Proxy-Status": f"egressguard; error={error_type}"}
    line = f"egressguard allowed this request, but got no answer from {call.check.host}: {cause}"
    return _answer(call.request, status, headers, [line], {"error": line, "id": call.id})


def grpc_status(status: int, message: str) -> dict[str, str]:
    code = _GRPC_STATUSES.get(status, _GRPC_PERMISSION_DENIED)
    return {"grpc-status": str(code), "grpc-message": quote(message[:1000], safe=" :;,()/")}


def _answer(
    request: Request | None, status: int, headers: dict[str, str], lines: list[str], fields: dict[str, Any]
) -> Answer:
    values = request.values if request else {}
    headers |= {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    if request and request.is_grpc:
        return make_answer(
            status, b"", {"Content-Type": "application/grpc", **headers, **grpc_status(status, fields["error"])}
        )
    if request and (provider := provider_of(request.url.host, request.url.path, values)):
        message = ". ".join(filter(None, (fields["error"], fields.get("remedy"))))
        return json_answer(status, fields | error_fields(provider, status, fields.get("rule", ""), message), headers)
    if "json" in values.get("accept", "").lower():
        return json_answer(status, fields, headers)
    text = "".join(f"{printable(line)}\n" for line in lines)
    return make_answer(status, text.encode(errors="replace"), {"Content-Type": "text/plain; charset=utf-8", **headers})
