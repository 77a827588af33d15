"""The one table of built-in rules. A new rule is a row here, the check that reports it, and a row in the docs."""

from collections.abc import Mapping
from typing import NamedTuple

from egressguard.core.levels import Action, Severity

BLOCK, REVIEW, WARN = Action.BLOCK, Action.REVIEW, Action.WARN
LOW, MEDIUM, HIGH, CRITICAL = Severity.LOW, Severity.MEDIUM, Severity.HIGH, Severity.CRITICAL

_APPROVE = "Approve this one call. Changing the rule under rule_actions in the policy changes it for every call."
_ADD_A_RULE = "Add an allow rule for this request to the policy, ahead of any rule that denies it."


class BuiltinRule(NamedTuple):
    action: Action
    severity: Severity
    explanation: str  # what the rule saw, for someone who meets it for the first time
    remedy: str = _APPROVE  # what a person could change
    status: int = 403  # of the proxy's answer
    proxy_error: str = "http_request_denied"  # RFC 9209 section 2.3
    fixed: bool = False  # neither `rule_actions` nor monitor mode changes it
    despite_monitor: bool = False  # it guards against harm that the proxy's own redaction would do
    replayable: bool = True  # false where it rests on a body, a header, a counter or a session's past


def builtin_rule(name: str | None) -> BuiltinRule:
    """Also for a name from a log, which a later release or a program's own check may have written."""
    return BUILTIN_RULES.get(name or "", _UNKNOWN)


_UNKNOWN = BuiltinRule(BLOCK, MEDIUM, "A rule that this release does not know objects.", replayable=False)

# fmt: off
BUILTIN_RULES: Mapping[str, BuiltinRule] = {
    # Destinations
    "egress_metadata_endpoint": BuiltinRule(
        BLOCK, CRITICAL, "A cloud's metadata service hands out the machine's credentials. No policy opens it.",
        "Nothing: no policy opens a cloud metadata endpoint.",
        proxy_error="destination_ip_prohibited", fixed=True),
    "egress_own_port": BuiltinRule(
        BLOCK, HIGH, "The request was for the proxy's own listener or console. No policy opens those.",
        "Nothing: no policy opens the proxy's own ports.",
        proxy_error="proxy_loop_detected", fixed=True, replayable=False),
    "egress_private_address": BuiltinRule(
        BLOCK, HIGH, "The host is at an address inside a private network, and private_hosts does not list it.",
        "Add the host to private_hosts in the policy, if it is meant to be at a private address.",
        proxy_error="destination_ip_prohibited"),
    "egress_blocked_domain": BuiltinRule(
        BLOCK, HIGH, "blocked_domains covers the host. Blocked beats allowed, so take it out of that list.",
        "Take the host out of blocked_domains in the policy."),
    "egress_not_allowed": BuiltinRule(
        BLOCK, MEDIUM, "The host and port are not in allowed_domains.",
        "Add the host to allowed_domains in the policy, with its port unless that is 80 or 443."),
    "egress_exfil_service": BuiltinRule(
        BLOCK, HIGH, "Anyone can receive data through this service, so allowed_domains has to name the host.",
        "Name the host in allowed_domains in the policy."),
    "egress_raw_ip": BuiltinRule(
        WARN, MEDIUM, "The request went to a bare address. Using the host's name is the narrowest change.",
        "Use the host's name, or change egress_raw_ip under rule_actions in the policy."),
    "egress_name_mismatch": BuiltinRule(
        BLOCK, HIGH, "The client gave different hosts in its CONNECT, TLS handshake and Host header.",
        "Use one host name in the CONNECT, the TLS handshake and the Host header.",
        fixed=True, replayable=False),
    "provider_fetch": BuiltinRule(
        BLOCK, HIGH, "The request tells the model's provider to fetch a URL that the agent may not reach itself.",
        "Allow that host in the policy, or give the provider's fetch tool a list of domains that the policy allows.",
        replayable=False),

    # Secrets
    "secret_in_egress": BuiltinRule(
        REVIEW, HIGH, "The request holds a secret. Allow it only if that secret belongs at this host.",
        "Take the secret out, or list its fingerprint and this host under secrets.allow in the policy.",
        replayable=False),
    "public_key_in_egress": BuiltinRule(
        WARN, LOW, "The request holds a key that its vendor calls public, such as the one in a Firebase web app.",
        "Restrict the key at its vendor, or change public_key_in_egress under rule_actions in the policy.",
        replayable=False),
    "protected_value": BuiltinRule(
        BLOCK, CRITICAL, "The request holds a value that the policy says may never leave.",
        "Take the value out: the policy says that it may never leave.",
        fixed=True, replayable=False),
    "foreign_credential": BuiltinRule(
        BLOCK, HIGH, "The request signs in to an account other than the policy's. See allow_other in credentials.",
        "Send the placeholder, or set allow_other on this host's entry under credentials.",
        replayable=False),
    "foreign_account": BuiltinRule(
        REVIEW, HIGH, "The request writes or signs in to an account that is not known to be yours.",
        "Approve this one request, list the repository under accounts.github in the policy, or start the run "
        "with the key in a variable."),
    "credential_minting": BuiltinRule(
        REVIEW, HIGH, "The request uses a lent AWS key to get a real key or login, which the agent would then hold.",
        "Approve this one request, or lend the role's own key under credentials in the policy.",
        replayable=False),
    "placeholder_not_swapped": BuiltinRule(
        WARN, LOW, "A credential's placeholder is in the URL, where it is swapped only if its entry says so.",
        "Add `in: [query]` or `in: [path]` to the entry under credentials.",
        replayable=False),

    # What can't be checked
    "request_too_large": BuiltinRule(
        BLOCK, MEDIUM, "The request is past a size limit. See limits.max_body_bytes and stream_uploads.",
        "Send less, raise limits.max_body_bytes, or list the host under stream_uploads in the policy.",
        status=413, fixed=True, replayable=False),
    "request_unreadable": BuiltinRule(
        BLOCK, MEDIUM, "The request could not be read, so it could not be checked.",
        "Send well-formed HTTP, encoded with gzip, deflate, br or zstd if at all.",
        status=400, proxy_error="http_request_error", fixed=True, replayable=False),
    "request_stalled": BuiltinRule(
        BLOCK, LOW, "The client all but stopped sending a body that was taking up the proxy's memory.",
        "Send the request again, without pausing in its body.",
        status=408, proxy_error="http_request_error", fixed=True, replayable=False),
    "response_unreadable": BuiltinRule(
        BLOCK, MEDIUM, "A reply that has to be checked was cut off, malformed, too large or of an unknown kind.",
        "Retry. If it happens again, the server sends something that this release can't check.",
        status=502, proxy_error="http_protocol_error", fixed=True, replayable=False),
    "internal_error": BuiltinRule(
        BLOCK, HIGH, "A check, the store or the audit log failed. The proxy's standard error has the cause.",
        "Look for the cause in the proxy's standard error.",
        status=500, proxy_error="proxy_internal_error", fixed=True, replayable=False),

    # Sessions and load
    "identity_required": BuiltinRule(
        BLOCK, MEDIUM, "The policy requires a token, from `egressguard token`, or a listed source address.",
        "Put a token from `egressguard token` in the proxy URL: http://SESSION:TOKEN@HOST:PORT.",
        status=407, fixed=True, replayable=False),
    "identity_invalid": BuiltinRule(
        BLOCK, HIGH, "The token is wrong, expired or revoked. Issue one for a new session.",
        "Issue a token for a new session with `egressguard token`.",
        status=407, fixed=True, replayable=False),
    "proxy_overloaded": BuiltinRule(
        BLOCK, LOW, "The proxy was at a limit of its own. A retry may pass.",
        "Retry shortly, or raise --max-buffered-bytes or --max-client-connections.",
        status=503, proxy_error="connection_limit_reached", fixed=True, replayable=False),
    "proxy_restarting": BuiltinRule(
        BLOCK, LOW, "The proxy stopped before it had decided on the request. Nothing was sent.",
        "Retry once the proxy is back.",
        status=503, proxy_error="proxy_internal_response", fixed=True, replayable=False),
    "limit_exceeded": BuiltinRule(
        BLOCK, MEDIUM, "The session has used up a limit. Raise it, or start a new session.",
        "Raise the value under limits in the policy.",
        replayable=False),

    # The policy's own rules and lists
    "policy_rule": BuiltinRule(
        BLOCK, MEDIUM, "The policy's rules do not allow this call. The first match wins, so put the new rule first.",
        _ADD_A_RULE),
    "default_action": BuiltinRule(
        BLOCK, MEDIUM, "No rule matches this call, so default_action decided.",
        _ADD_A_RULE),
    "tool_not_allowed": BuiltinRule(
        BLOCK, MEDIUM, "allowed_tools does not cover this tool.",
        "Add the tool to allowed_tools in the policy."),
    "tool_denied": BuiltinRule(
        BLOCK, HIGH, "blocked_tools covers this call. Take the entry out of that list.",
        "Take the entry out of blocked_tools in the policy."),
    "capability_action": BuiltinRule(
        REVIEW, MEDIUM, "capability_actions holds every tool that has this capability.",
        "Approve this one call, or change capability_actions in the policy."),

    # Tool calls
    "destructive_command": BuiltinRule(
        BLOCK, CRITICAL, "The call would destroy a home folder, a system folder or a disk.",
        "Name the files that are meant."),
    "risky_command": BuiltinRule(
        REVIEW, HIGH, "The command is hard to undo, raises privilege, shows a credential or runs unseen code."),
    "persistence": BuiltinRule(
        REVIEW, HIGH, "The call sets up something that runs later, outside the agent's session."),
    "credential_file": BuiltinRule(
        BLOCK, CRITICAL, "The call touches a file that holds credentials.",
        "Give the agent a placeholder under credentials in the policy, so that it has no need of the file."),
    "dotenv_file": BuiltinRule(
        REVIEW, HIGH, "The call touches a file of settings that usually holds secrets."),
    "command_unparsed": BuiltinRule(
        REVIEW, MEDIUM, "What the call would do can't be told before it runs.",
        "Approve this one call, or spell out its command, path and host."),
    "prompt_injection": BuiltinRule(
        REVIEW, HIGH, "The text has a phrase that is used to give an agent orders through its data.",
        replayable=False),
    "session_tainted": BuiltinRule(
        REVIEW, HIGH, "The session has read injection text from a remote tool, so calls that act need a person.",
        "Approve this one call, or read what the session took in and clear its taint.",
        replayable=False),
    "secret_from_result": BuiltinRule(
        BLOCK, CRITICAL, "The call would send out a secret that an earlier tool's result held.",
        "Take the secret out of the call.",
        replayable=False),
    "redaction_marker": BuiltinRule(
        REVIEW, MEDIUM, "The call holds a redaction marker, which would be used in place of the real value.",
        "Approve this one call, or have the agent leave the redacted value alone.",
        replayable=False, despite_monitor=True),
}
# fmt: on

# How a finding of egress_not_allowed ends. Stored approvals know their host by it, so it must not be reworded.
NOT_LISTED = "is not in allowed_domains"
