"""Explains a recorded refusal, and gives the narrowest policy lines that would allow it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from egressguard.analysis.yaml_text import host_entry, is_literal, is_literal_path, origin_of, quoted, rule_line
from egressguard.core.rules import BUILTIN_RULES
from egressguard.destinations import BadDestination, Url, parse_url

_EXPLANATIONS = {
    "egress_metadata_endpoint": "A cloud's metadata service hands out the machine's credentials. No policy opens it.",
    "egress_own_port": "The request was for the proxy's own listener or console. No policy opens those.",
    "egress_private_address": "The host is at an address inside a private network, and private_hosts does not list it.",
    "egress_blocked_domain": "blocked_domains covers the host. Blocked beats allowed, so take it out of that list.",
    "egress_not_allowed": "The host and port are not in allowed_domains. The rule keeps the host to this one request.",
    "egress_exfil_service": "Anyone can receive data through this service, so allowed_domains has to name the host.",
    "egress_raw_ip": "The request went to a bare address. Using the host's name is the narrowest change.",
    "egress_name_mismatch": "The client gave different hosts in its CONNECT, TLS handshake and Host header.",
    "secret_in_egress": "The request holds a secret. Allow it only if that secret belongs at this host.",
    "protected_value": "The request holds a value that the policy says may never leave.",
    "foreign_credential": "The request signs in to an account other than the policy's. See allow_other in credentials.",
    "request_too_large": "The request is past a size limit. See limits.max_body_bytes and stream_uploads.",
    "request_unreadable": "The request could not be read, so it could not be checked.",
    "internal_error": "A check, the store or the audit log failed. The proxy's standard error has the cause.",
    "identity_required": "The policy requires a token, from `egressguard token`, or a listed source address.",
    "identity_invalid": "The token is wrong, expired or revoked. Issue one for a new session.",
    "proxy_overloaded": "The proxy was at a limit of its own. A retry may pass.",
    "limit_exceeded": "The session has used up a limit. Raise it, or start a new session.",
    "policy_rule": "The policy's rules do not allow this call. The first match wins, so put the new rule first.",
    "default_action": "No rule matches this call, so default_action decided.",
    "tool_not_allowed": "allowed_tools does not cover this tool.",
    "tool_denied": "blocked_tools covers this call. Take the entry out of that list.",
    "capability_action": "capability_actions holds every tool that has this capability.",
}
_BUILTIN = "A built-in rule objects. rule_actions changes it for every call, so approving this one is narrower."
_HOST_RULES = ("egress_not_allowed", "egress_exfil_service")


class Suggestion(NamedTuple):
    explanation: str
    lines: str | None  # YAML to merge into the policy, or None if no added line would allow the call


def suggest(record: Mapping[str, Any]) -> Suggestion:
    explanation = _EXPLANATIONS.get(str(record.get("rule")), _BUILTIN)
    objections = [item for item in record.get("findings") or () if item.get("action") in ("review", "block")]
    sections: dict[str, dict[str, None]] = {}
    for item in objections:
        additions = _additions(item, record)
        if not additions:
            return Suggestion(explanation, None)
        for heading, line in additions:
            sections.setdefault(heading, {})[line] = None
    text = "".join(f"{heading}\n" + "".join(f"{line}\n" for line in lines) for heading, lines in sections.items())
    return Suggestion(explanation, text or None)


def _additions(item: Mapping[str, Any], record: Mapping[str, Any]) -> list[tuple[str, str]]:
    rule, tool, resource = item.get("rule"), str(record.get("tool")), str(record.get("resource"))
    url: Url | None = None
    with suppress(BadDestination):
        url = parse_url(resource)
    with suppress(BadDestination):
        url = url or parse_url(f"[{host}]" if ":" in (host := record.get("host") or "") else host, "https")
    if rule in _HOST_RULES and url:
        narrowing = _allow_rule(tool, resource, url) if tool.startswith("http.") else []
        return [("allowed_domains:", f"  - {quoted(host_entry(url))}"), *narrowing]
    if rule == "egress_private_address" and url:
        return [("private_hosts:", f"  - {quoted(host_entry(url))}")]
    if rule == "secret_in_egress" and url and item.get("fingerprint"):
        entry = f"{{fingerprint: {quoted(item['fingerprint'])}, to: [{quoted(host_entry(url))}]}}"
        return [("secrets:\n  allow:", f"    - {entry}")]
    if rule in ("policy_rule", "default_action"):
        ref = str(item.get("where"))
        return _allow_rule("git.push", ref, None) if ref.startswith("refs/") else _allow_rule(tool, resource, url)
    if rule == "tool_not_allowed" and is_literal(tool):
        return [("allowed_tools:", f"  - {quoted(tool)}")]
    if rule in BUILTIN_RULES and rule not in _EXPLANATIONS:
        return [("rule_actions:", f"  {rule}: warn")]
    return []


def _allow_rule(tool: str, resource: str, url: Url | None) -> list[tuple[str, str]]:
    if url and "://" in resource.partition(" ")[0]:
        if not is_literal_path(url):
            return []
        resource = origin_of(url) + url.path
    elif not is_literal(resource):
        return []
    return [("rules:", f"  - {rule_line(tool, resource)}")] if is_literal(tool) and ":" not in tool else []
