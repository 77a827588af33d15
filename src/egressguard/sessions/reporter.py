"""The library's side of the report endpoint."""

import base64
import json
import os
import time
from collections.abc import Iterator
from contextlib import closing
from hashlib import sha256
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from egressguard.core.decision import Decision
from egressguard.core.errors import UsageError

REPORT_HOST = "egressguard.internal"  # the proxy answers for this name itself, and never looks it up
DECISIONS_PATH = "/v1/decisions"
REVIEWS_PATH = "/v1/reviews"
MAX_REPORT_BYTES = 64 * 1024

_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY")
_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.5
_MAX_FINDINGS = 20


class ReportError(UsageError):
    """The proxy can't be reached, or did not take the report."""


class Reporter:
    def __init__(self, proxy_url: str | None = None) -> None:
        """By default the proxy is the one in the environment, with its session and token."""
        text = proxy_url or next(filter(None, map(os.environ.get, _PROXY_VARIABLES)), None)
        if not text:
            raise ReportError("reporting needs a proxy: set HTTP_PROXY, as `egressguard env` does")
        try:
            url = urlsplit(text if "://" in text else f"http://{text}")
            self._address = url.hostname or "", url.port or 80
        except ValueError:
            raise ReportError("the proxy's URL is not valid") from None
        self._headers = {"Content-Type": "application/json", "Accept": "application/json"}
        if url.username is not None:
            pair = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
            self._headers["Proxy-Authorization"] = f"Basic {base64.b64encode(pair).decode()}"

    def report(
        self,
        decision: Decision,
        *,
        tool: str,
        resource: str,
        host: str | None = None,
        agent: str | None = None,
        policy: str | None = None,
    ) -> None:
        self._post(DECISIONS_PATH, decision, agent, tool=tool, resource=resource, host=host, policy=policy)

    def review(
        self,
        decision: Decision,
        *,
        tool: str,
        resource: str,
        host: str | None = None,
        evidence: str = "",
        content: str = "",
        agent: str | None = None,
        hold_seconds: float = 0,
    ) -> Decision:
        """Queue the decision, and wait up to `hold_seconds`. Unanswered, it stays a review with the approval's id."""
        deadline = time.monotonic() + hold_seconds
        call = {"tool": tool, "resource": resource, "host": host, "evidence": evidence, "content": content}
        while True:
            left = max(0, deadline - time.monotonic())
            answer = self._post(REVIEWS_PATH, decision, agent, hold_seconds=left, **call)
            decision = decision.answered(str(answer.get("state")), answer.get("approval"))
            if not (decision.needs_review and left):
                return decision
            time.sleep(min(left, _POLL_SECONDS))

    def _post(self, path: str, decision: Decision, agent: str | None, **call: Any) -> dict[str, Any]:
        labels = {"X-Agent-Session": decision.session, "X-Agent-Name": agent}
        headers = self._headers | {name: quote(text, "", errors="replace") for name, text in labels.items() if text}
        report = {**decision.to_dict(), "approval": decision.approval, **call}
        report["findings"] = report["findings"][:_MAX_FINDINGS]
        body = next(body for body in _bodies(report) if len(body) <= MAX_REPORT_BYTES)
        try:
            with closing(HTTPConnection(*self._address, timeout=_TIMEOUT_SECONDS)) as connection:
                connection.request("POST", f"http://{REPORT_HOST}{path}", body, headers)
                response = connection.getresponse()
                answer = json.loads(response.read(MAX_REPORT_BYTES))
        except (OSError, HTTPException) as error:
            raise ReportError(f"the proxy can't be reached: {error}") from None
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise ReportError("the proxy's answer is not egressguard's")
        if response.status != 200:
            raise ReportError(f"the proxy did not take the report: {answer.get('error')}")
        return answer


def _bodies(report: dict[str, Any]) -> Iterator[bytes]:
    """Ever shorter. The evidence gets most of the room, since a reviewer reads it."""
    for length, of_evidence in ((4096, MAX_REPORT_BYTES), (4096, 32768), (4096, 4096), (1024, 1024), (64, 64)):
        fields = _shortened(report, length)
        if "evidence" in report:
            fields["evidence"] = _shortened(report["evidence"], of_evidence)
        yield json.dumps(fields, ensure_ascii=False).encode()


def _shortened(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {name: _shortened(item, length) for name, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, length) for item in value]
    if not isinstance(value, str):
        return value
    if len(value) > length:
        # The digest keeps two long calls apart, so that one's approval is not the other's.
        value = (
            f"{value[:length]}… ({len(value)} characters, {sha256(value.encode(errors='replace')).hexdigest()[:16]})"
        )
    return value.encode(errors="backslashreplace").decode()
