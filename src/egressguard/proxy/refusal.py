"""The proxy's own answers: what was refused, why, and what a person could change."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from mitmproxy.http import Response

from egressguard.audit.display import printable
from egressguard.content.decoding.git import refusal_report
from egressguard.core.decision import Decision
from egressguard.core.rules import builtin_rule
from egressguard.protocols.providers import error_fields, provider_of
from egressguard.proxy.call import Call

_GRPC_STATUSES = {400: 13, 413: 8, 429: 8, 500: 13, 502: 14, 503: 14, 504: 14}
_GRPC_PERMISSION_DENIED = 7


def json_response(status: int, content: Mapping[str, Any]) -> Response:
    return Response.make(status, json.dumps(content) + "\n", {"Content-Type": "application/json"})


def summary(decision: Decision) -> str:
    """One line, for protocols that have no room for more."""
    approval = f"; approval {decision.approval} is pending" if decision.needs_review and decision.approval else ""
    return printable(f"egressguard {decision.rule_id}: {decision.reason}{approval}")


def refusal(call: Call, *, tunnelled: bool) -> Response:
    decision = call.decision or call.verdict()
    rule = decision.rule_id or "internal_error"
    status = builtin_rule(rule).status
    headers = {
        "X-Egressguard-Rule": rule,
        "X-Egressguard-Decision": decision.id,
        "Proxy-Status": f"egressguard; error={builtin_rule(rule).proxy_error}",
    }
    if rule == "limit_exceeded" and any(item.where.endswith("requests_per_minute") for item in decision.findings):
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
            remedy = f"Run `egressguard approvals approve {decision.approval}`, then retry. Or: {remedy}"
    if call.push is not None and call.push.refs:
        # git shows no body of a failed push, only a report in its own protocol, and that needs a 200.
        headers["Content-Type"] = "application/x-git-receive-pack-result"
        return Response.make(200, refusal_report(call.push, summary(decision)), headers)
    what = f"{call.tool.removeprefix('http.').upper()} {call.resource.partition('?')[0]}" if call.request else ""
    lines = [
        f"egressguard refused {what or 'this request'}",
        f"Rule: {rule}",
        f"Why: {decision.reason}",
        *(f"Also: {item.message}" for item in decision.findings[:20] if item.message != decision.reason),
        f"What a person could change: {remedy}",
        f"Decision: {decision.id}",
    ]
    fields = {**decision.to_dict(), "request": what, "remedy": remedy, "approval": decision.approval}
    return _answer(call, status, headers, lines, {"error": summary(decision), **fields})


def unreachable(call: Call, cause: str, error_type: str) -> Response:
    """For a request that was allowed, and that the origin did not answer."""
    status = 504 if "timed out" in cause else 502
    headers = {"X-Egressguard-Decision": call.id, "Proxy-Status": f"egressguard; error={error_type}"}
    line = f"egressguard allowed this request, but got no answer from {call.host}: {cause}"
    return _answer(call, status, headers, [line], {"error": line, "id": call.id})


def grpc_status(status: int, message: str) -> dict[str, str]:
    code = _GRPC_STATUSES.get(status, _GRPC_PERMISSION_DENIED)
    return {"grpc-status": str(code), "grpc-message": quote(message[:1000], safe=" :;,()/")}


def _answer(call: Call, status: int, headers: dict[str, str], lines: list[str], fields: dict[str, Any]) -> Response:
    values = call.request.values if call.request else {}
    if call.request and call.request.is_grpc:
        response = Response.make(status, b"", {"Content-Type": "application/grpc"})
        headers |= grpc_status(status, fields["error"])
    elif call.request and (provider := provider_of(call.request.url.host, call.request.url.path, values)):
        message = ". ".join(filter(None, (fields["error"], fields.get("remedy"))))
        response = json_response(status, fields | error_fields(provider, status, fields.get("rule", ""), message))
    elif "json" in values.get("accept", "").lower():
        response = json_response(status, fields)
    else:
        text = "".join(f"{printable(line)}\n" for line in lines)
        response = Response.make(status, text.encode(errors="replace"), {"Content-Type": "text/plain; charset=utf-8"})
    response.headers.update({**headers, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"})
    response.reason = HTTPStatus(status).phrase
    return response
