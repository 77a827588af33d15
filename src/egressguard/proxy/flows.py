"""Shows each finished exchange to mitmproxy's other addons and its flow list, as a masked copy that changes nothing."""

import asyncio
import time
from typing import Any

from mitmproxy import connection, http
from mitmproxy.master import Master

from egressguard.audit.masking import without_query_values
from egressguard.core.decision import Decision
from egressguard.gate.answers import refusal_answer, summary
from egressguard.gate.calls import Progress, Refusal
from egressguard.traffic.evidence import shown_headers
from egressguard.traffic.pipeline import RequestCheck

_MAX_WAITING = 1000  # past this, a slow addon misses exchanges, and the audit log still has them


class FlowViewer:
    def __init__(self, master: Master) -> None:
        self._master = master
        self._showing: set[asyncio.Task[None]] = set()

    def __call__(
        self, fields: dict[str, Any], decision: Decision, check: RequestCheck, progress: Progress | None
    ) -> None:
        if len(self._showing) < _MAX_WAITING:
            task = asyncio.create_task(self._show(fields, decision, check, progress))
            self._showing.add(task)
            task.add_done_callback(self._showing.discard)

    async def _show(
        self, fields: dict[str, Any], decision: Decision, check: RequestCheck, progress: Progress | None
    ) -> None:
        await asyncio.sleep(0)  # mitmproxy starts tasks at once, and no addon may run inside the gate
        url, mask, now = check.request.url, check.secrets.scanner.mask, time.time()
        started = now - (time.monotonic() - progress.started if progress else 0)
        client = connection.Client(peername=(fields["client"], 0), sockname=("", 0), timestamp_start=started)
        flow = http.HTTPFlow(client, connection.Server(address=(check.host, url.port)))
        path = "/" + "".join(without_query_values(check.resource).split("/", 3)[3:])
        headers = http.Headers(
            (mask(name).encode(), mask(value).encode()) for name, value in shown_headers(check.request)
        )
        if "host" in headers:
            headers["host"] = check.host
        method = fields["tool"].removeprefix("http.").upper().encode()
        parts = (method, url.scheme.encode(), b"", path.encode(errors="replace"), b"HTTP/1.1")
        flow.request = http.Request(check.host, url.port, *parts, headers, None, None, started, started)
        if progress is None:
            head, body = refusal_answer(Refusal(decision, None, ""), tunnelled=False)
            flow.response, flow.marked = http.Response.make(head.status, body, head.fields), ":no_entry:"
        else:
            flow.response = http.Response(
                b"HTTP/1.1", progress.status or 502, b"", http.Headers(), None, None, now, now
            )
        flow.comment = summary(decision)
        flow.metadata["egressguard"] = {
            **fields,
            "resource": without_query_values(check.resource),
            **decision.to_dict(),
        }
        await self._master.load_flow(flow)
