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
from egressguard.proxy.call import Call

_STATUSES = {
    "request_unreadable": 400,
    "identity_required": 407,
    "identity_invalid": 407,
    "request_too_large": 413,
    "internal_error": 500,
    "proxy_overloaded": 503,
}
# RFC 9209 section 2.3
_PROXY_ERRORS = {
    "egress_metadata_endpoint": "destination_ip_prohibited",
    "egress_private_address": "destination_ip_prohibited",
    "egress_own_port": "proxy_loop_detected",
    "request_unreadable": "http_request_error",
    "internal_error": "proxy_internal_error",
    "proxy_overloaded": "connection_limit_reached",
}
_REMEDIES = {
    "egress_metadata_endpoint": "Nothing: no policy opens a cloud metadata endpoint.",
    "egress_own_port": "Nothing: no policy opens the proxy's own ports.",
    "egress_private_address": "Add the host to private_hosts in the policy, if it is meant to be at a private address.",
    "egress_blocked_domain": "Take the host out of blocked_domains in the policy.",
    "egress_not_allowed": "Add the host to allowed_domains in the policy, with its port unless that is 80 or 443.",
    "egress_exfil_service": "Name the host in allowed_domains in the policy.",
    "egress_raw_ip": "Use the host's name, or change egress_raw_ip under rule_actions in the policy.",
    "egress_name_mismatch": "Use one host name in the CONNECT, the TLS handshake and the Host header.",
    "secret_in_egress": "Take the secret out, or list its fingerprint and this host under secrets.allow in the policy.",
    "protected_value": "Take the value out: the policy says that it may never leave.",
    "foreign_credential": "Send the placeholder, or set allow_other on this host's entry under credentials.",
    "request_too_large": "Send less, raise limits.max_body_bytes, or list the host under stream_uploads in the policy.",
    "request_unreadable": "Send well-formed HTTP, encoded with gzip, deflate, br or zstd if at all.",
    "identity_required": "Put a token from `egressguard token` in the proxy URL: http://SESSION:TOKEN@HOST:PORT.",
    "identity_invalid": "Issue a token for a new session with `egressguard token`.",
    "limit_exceeded": "Raise the value under limits in the policy.",
    "proxy_overloaded": "Retry shortly, or raise --max-buffered-bytes or --max-client-connections.",
    "internal_error": "Look for the cause in the proxy's standard error.",
}
_RULE_REMEDY = "Add an allow rule for this request to the policy, ahead of any rule that denies it."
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
    status = _STATUSES.get(rule, 403)
    headers = {
        "X-Egressguard-Rule": rule,
        "X-Egressguard-Decision": decision.id,
        "Proxy-Status": f"egressguard; error={_PROXY_ERRORS.get(rule, 'http_request_denied')}",
    }
    if rule == "limit_exceeded" and any(item.where.endswith("requests_per_minute") for item in decision.findings):
        status, headers["Retry-After"] = 429, "60"
    elif status == 503:
        headers["Retry-After"] = "1"
    elif status == 407 and tunnelled:
        status = 403  # inside a tunnel the client would take a 407 for the origin's
    elif status == 407:
        headers["Proxy-Authenticate"] = 'Basic realm="egressguard"'
    remedy = _REMEDIES.get(rule, _RULE_REMEDY)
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
    elif "json" in values.get("accept", "").lower():
        response = json_response(status, fields)
    else:
        text = "".join(f"{printable(line)}\n" for line in lines)
        response = Response.make(status, text.encode(errors="replace"), {"Content-Type": "text/plain; charset=utf-8"})
    response.headers.update({**headers, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"})
    response.reason = HTTPStatus(status).phrase
    return response
