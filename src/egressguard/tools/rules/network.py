"""Where a call would connect, judged by the proxy's own rules."""

import re
from dataclasses import replace

from egressguard.content.secrets.scanner import marker
from egressguard.core.decision import Action, Finding, finding
from egressguard.destinations import BadDestination, Url, parse_url
from egressguard.shell import UNKNOWN
from egressguard.shell.destinations import Destination
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.arguments.flatten import Arguments
from egressguard.tools.check import ToolCheck, request_risk
from egressguard.tools.engine import Engine
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request

_AUTHORITY = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*://|//)?(?:([^/?#]*)@)?([^/?#:]*)")
_UNKNOWN_PORT = re.compile(rf":[0-9]*{UNKNOWN}[0-9{UNKNOWN}]*(?=[/?#]|$)")
_MAX_CLEAN_HOSTS = 1024
_WEB_SCHEMES = ("http", "https", "ws", "wss")
_LISTS = ("egress_not_allowed", "egress_blocked_domain")


def typed_host(text: str) -> str:
    return _AUTHORITY.match(text.strip())[2]  # type: ignore[index]


def judge_destination(check: ToolCheck, destination: Destination) -> None:
    """For a host that a command names. Host lists can refuse it, and never allow the command."""
    text, is_partly_unknown = destination.text, False
    if UNKNOWN in text:
        text = _UNKNOWN_PORT.sub("", text)
        is_partly_unknown = UNKNOWN in typed_host(text)
    try:
        url = parse_url(text.replace(UNKNOWN, "x"), destination.scheme)
    except BadDestination as error:
        if destination.is_certain and not is_partly_unknown:
            check.report("command_unparsed", f"a destination can't be read: {error}", "host")
        elif destination.is_certain or "://" in text:
            _doubt_host(check)
        return
    port = None if text != destination.text else url.port or None
    findings = judge_host(check, url.host, port, text)
    if url.scheme not in _WEB_SCHEMES:  # no answer at the terminal would let the connection through
        findings = [
            replace(item, action=Action.BLOCK) if item.rule == "egress_not_allowed" else item for item in findings
        ]
    if is_partly_unknown:
        findings = [item for item in findings if item.rule not in _LISTS]
        check.hosts[-1] = ("", None)
        _doubt_host(check)
    check.findings += findings


def _lists_hosts(engine: Engine) -> bool:
    """Whether a host that nobody named is refused."""
    unnamed = "unknown.invalid"
    refused = any(item.rule in _LISTS for item in engine.ruleset.judge_destination(unnamed))
    return refused or not (engine.tool_policy is None or engine.tool_policy.allows_host(unnamed, None))


def _doubt_host(check: ToolCheck) -> None:
    if _lists_hosts(check.engine):
        message = "a destination is known only when the command runs, and hosts are limited to a list"
        check.report("command_unparsed", message, "host")


def judge_host(check: ToolCheck, host: str, port: int | None, typed: str) -> list[Finding]:
    _note_host(check, host, port, typed)
    findings = _with_tool_policy(check.engine, check.engine.ruleset.judge_destination(host, port), host, port)
    if not findings and check.trace is not None:
        check.note(f"{host} passes the host lists")
    return findings


def _note_host(check: ToolCheck, host: str, port: int | None, typed: str) -> None:
    check.hosts.append((host, port))
    name = typed_host(typed)
    if name in check.engine.clean_hosts:
        return
    if hits := check.engine.secrets.scanner.scan_host(name):
        check.secret_hosts[host] = marker(hits[0])
        check.findings += check.engine.secrets.findings(hits, check.engine.ruleset, None, None)
    elif name == host and len(check.engine.clean_hosts) < _MAX_CLEAN_HOSTS:
        check.engine.clean_hosts.add(name)


def _with_tool_policy(engine: Engine, findings: list[Finding], host: str, port: int | None) -> list[Finding]:
    if (lists := engine.tool_policy) is None:
        return findings
    if lists.names_service(host):
        findings = [item for item in findings if item.rule != "egress_exfil_service"]
    if not lists.allows_host(host, port):
        position = sum(item.rule.startswith("egress_") and item.rule != "egress_raw_ip" for item in findings)
        findings.insert(position, finding("egress_not_allowed", f"{host} is not in egress_allowlist", "host"))
    return findings


def judge_url(check: ToolCheck, tool: Tool, text: str, arguments: Arguments) -> Url | None:
    """For a URL that is the call's resource."""
    try:
        url = parse_url(text, "https")
    except BadDestination as error:
        limits_hosts = _lists_hosts(check.engine) or check.engine.ruleset.policy.blocked_domains
        if tool.http_method or limits_hosts or re.search(r"(?i)//|^\W*https?:", text):
            check.report("request_unreadable", str(error), "URL")
        check.subjects.append((tool.name, text))
        return None
    methods = [method.upper() for method in arguments.named({"method", "http_method"}) if method.isalpha()][:4]
    if tool.http_method:
        if tool.name.lower().startswith("http.") or not methods:
            methods.insert(0, tool.http_method)
        for method in dict.fromkeys(methods):
            _judge_request(check, tool, _request(method, url, text, arguments))
        check.urls.append(url)
        return url
    check.subjects.append((tool.name, url))
    if tool.is_remote:
        check.findings += judge_host(check, url.host, url.port or None, text)
    if tool.takes_url:
        check.side_effects += [(f"http.{method.lower()}", url) for method in methods or ["GET"]]
    return url


def _request(method: str, url: Url, text: str, arguments: Arguments) -> Request:
    headers = [(item.key.replace("_", "-"), item.text) for item in arguments.fields if item.parent == "headers"]
    if userinfo := _AUTHORITY.match(text.strip())[1]:  # type: ignore[index]
        headers.append(("authorization", userinfo))  # which is how a client sends it
    fields = [(name.encode(), value.encode(errors="replace")) for name, value in headers]
    return Request(method, url, fields, typed_host=typed_host(text) or None)


def _judge_request(check: ToolCheck, tool: Tool, request: Request) -> None:
    ruleset, url = check.engine.ruleset, request.url
    request_check = RequestCheck(request, ruleset, check.engine.secrets).head(tool.name, check.trace)
    if request.method != tool.http_method:
        check.findings += [f for f in ruleset.judge_tool_lists(tool.name, [url]) if f.rule == "tool_denied"]
    if request_check.host != url.host:
        check.secret_hosts[url.host] = request_check.host
    check.hosts.append((url.host, url.port))
    check.findings += _with_tool_policy(check.engine, request_check.seen, url.host, url.port)
    check.rule = check.rule or request_check.rule
    check.raise_risk(request_risk(request.method))
