"""Secrets and injection text in a call's arguments and in a tool's result."""

import re
from dataclasses import replace
from urllib.parse import unquote

from egressguard.content.secrets.scanner import Hit, has_marker
from egressguard.content.text.injection import find_injection
from egressguard.core.decision import Action, Finding, finding
from egressguard.tools.arguments.capabilities import Tool
from egressguard.tools.arguments.flatten import Arguments
from egressguard.tools.check import ToolCheck
from egressguard.tools.engine import TAINTED, UNTRUSTED, Engine

_KNOWS_SECRETS = "knows secrets"
_WORD = re.compile(r"[A-Za-z0-9_+-]{8,}")


def _scan(engine: Engine, texts: list[str], where: str) -> list[Hit]:
    return engine.secrets.scanner.scan("\n".join(texts).encode(errors="replace"), where) if texts else []


def _with_names(arguments: Arguments) -> list[str]:
    return [item.with_name if item.is_short else item.text for item in arguments.fields] + arguments.keys


def judge_contents(check: ToolCheck, tool: Tool, arguments: Arguments, judged: list[str]) -> None:
    """`judged` are the URLs that went through the proxy's checks, together with the headers."""
    findings = check.findings
    hits = _scan(check.engine, _with_names(arguments), "arguments")
    if tool.is_remote and not check.engine.memory.is_empty:
        findings += _secrets_from_results(check.engine, check.session, hits, arguments)
    if hits and judged:
        rest = [item.text for item in arguments.fields if item.parent != "headers" and item.text not in judged]
        hits = _scan(check.engine, rest + arguments.keys, "arguments")
    if hits:
        findings += _leaks(check, tool, hits)
    if not tool.acts or tool.searches:
        return
    texts = [item.text for item in arguments.fields if item.text not in judged]
    if found := find_injection("\n".join(texts)):
        check.report("prompt_injection", f"the arguments hold injection text ({found[0].kind})", "arguments")
    if "write" in tool.capabilities and any(map(has_marker, texts)):
        message = "the arguments hold a redaction marker, which would be written in place of the real value"
        check.report("redaction_marker", message, "arguments")


def _secrets_from_results(engine: Engine, session: str | None, hits: list[Hit], arguments: Arguments) -> list[Finding]:
    findings = [
        finding(
            "secret_from_result",
            f"a secret of the kind {hit.kind} (fingerprint {hit.fingerprint}) came from a tool's result",
            "arguments",
            kind=hit.kind,
            fingerprint=hit.fingerprint,
        )
        for hit in hits
        if engine.memory.has(session, hit.fingerprint)
    ]
    if not findings and _repeats_a_secret(engine, session, arguments):
        return [finding("secret_from_result", "a secret from a tool's result is in the arguments", "arguments")]
    return findings


def _repeats_a_secret(engine: Engine, session: str | None, arguments: Arguments) -> bool:
    """A password looks like a secret only beside its name, so it is also looked for by value."""
    if not engine.memory.has(session, _KNOWS_SECRETS):
        return False
    text = "\n".join([*(item.text for item in arguments.fields), *arguments.keys])
    return any(engine.memory.has(session, f"={word}") for word in {*_WORD.findall(text), *_WORD.findall(unquote(text))})


def _leaks(check: ToolCheck, tool: Tool, hits: list[Hit]) -> list[Finding]:
    secrets, ruleset, findings = check.engine.secrets, check.engine.ruleset, []
    for host, port in dict.fromkeys(check.hosts or [("", None)]):
        findings += secrets.findings(hits, ruleset, host, port)
    if not tool.is_remote:
        # Nothing leaves the machine, so `rule_actions` can silence this and can't make it stricter.
        for item in ruleset.adjust(findings):
            if item.rule != "protected_value":
                check.notices.append(replace(item, action=Action.WARN))
        return [item for item in findings if item.rule == "protected_value"]
    return findings


def judge_taint(check: ToolCheck) -> None:
    if check.engine.memory.has(check.session, TAINTED):
        message = "this session has read injection text, and the call can write, execute or reach the network"
        check.report("session_tainted", message, "session")


def judge_result(check: ToolCheck, tool: Tool, result: object) -> None:
    """Remembers what the result holds. If this raises, the session is left tainted."""
    memory, session = check.engine.memory, check.session
    if tool.is_remote:
        memory.add(session, UNTRUSTED)
    try:
        values = Arguments(result)
        found = find_injection("\n".join([*(item.text for item in values.fields), *values.keys]))
        text = "\n".join(_with_names(values)).encode(errors="replace").decode()
        hits = [hit for hit in _scan(check.engine, [text], "result") if not hit.public]
        spans = [span for span in check.engine.secrets.scanner.spans(text) if not span[2].public] if hits else []
    except Exception:
        memory.add(session, TAINTED)
        raise
    if found:
        if tool.is_remote:
            memory.add(session, TAINTED)
        message = f"the result holds injection text ({found[0].kind})"
        check.notices.append(finding("prompt_injection", message, "result", action=Action.WARN))
    for start, end, hit in spans:
        if hit.by_value:  # it is found anywhere as it is, and a word of it may be an ordinary one
            continue
        if word := max(_WORD.findall(text[start:end]), key=len, default=None):
            memory.add(session, _KNOWS_SECRETS)
            memory.add(session, f"={word}")
    for hit in hits:
        memory.add(session, hit.fingerprint)
        message = f"the result holds a secret of the kind {hit.kind} (fingerprint {hit.fingerprint})"
        check.notices.append(
            finding(
                "secret_from_result", message, "result", action=Action.WARN, kind=hit.kind, fingerprint=hit.fingerprint
            )
        )
