"""Audit records as OpenTelemetry's log records, sent by its own exporters."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExportResult
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from egressguard.core import VERSION
from egressguard.core.recent import Recent

_MAX_OPEN_REQUESTS = 10_000
_ENVELOPE = ("v", "ts", "event")
_CONVENTIONS = {
    "session": "session.id",
    "agent": "gen_ai.agent.name",
    "client": "client.address",
    "host": "server.address",
    "node": "host.name",
    "tool_call": "gen_ai.tool.call.id",
    "status": "http.response.status_code",
    "bytes_sent": "http.request.body.size",
    "bytes_received": "http.response.body.size",
    "address": "network.peer.address",
    "model": "gen_ai.response.model",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "rule": "security_rule.name",
}
_WARNINGS = ("warn", "redact", "review", "block")
_FAULTS = ("policy_rejected", "worker_exited", "log_resumed")


class Exporter:
    def __init__(self, transport: str) -> None:
        """`transport` is http or grpc. The exporter reads the rest of the OTEL_ variables itself."""
        self._exporter = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.log_exporter").OTLPLogExporter()
        named = OTELResourceDetector().detect().attributes.get("service.name") or "egressguard"
        self._resource = Resource.create({"service.name": named, "service.version": VERSION})
        self._scope = InstrumentationScope("egressguard.audit", VERSION)
        self._traces: dict[str, str] = Recent(_MAX_OPEN_REQUESTS)  # by decision, for the records that follow it

    def send(self, records: Iterable[Mapping[str, Any]]) -> bool:
        batch = [ReadableLogRecord(self._converted(record), self._resource, self._scope) for record in records]
        return not batch or self._exporter.export(batch) is LogRecordExportResult.SUCCESS

    def _converted(self, record: Mapping[str, Any]) -> LogRecord:
        id, event = str(record.get("id")), record.get("event")
        if trace := record.get("traceparent"):
            self._traces[id] = str(trace)
        is_warning = record.get("action") in _WARNINGS or record.get("would_be") or record.get("error")
        severity = (
            SeverityNumber.ERROR if event in _FAULTS else SeverityNumber.WARN if is_warning else SeverityNumber.INFO
        )
        timestamp = None
        with suppress(ValueError):
            timestamp = round(datetime.fromisoformat(str(record.get("ts"))).timestamp() * 1000) * 1_000_000
            timestamp = timestamp if 0 < timestamp < 2**64 else None
        return LogRecord(
            timestamp=timestamp,
            context=TraceContextTextMapPropagator().extract({"traceparent": self._traces.get(id, "")}),
            severity_text=severity.name,
            severity_number=severity,
            body=json.dumps(record, separators=(",", ":")),
            attributes=attributes_of(record),
            event_name=_encodable(f"egressguard.{event}"),
        )


def attributes_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """A field has its name from the semantic conventions where they have one, and otherwise ours."""
    attributes: dict[str, Any] = {
        _CONVENTIONS.get(name, f"egressguard.{name}"): _encodable(value) if isinstance(value, str) else value
        for name, value in record.items()
        if isinstance(value, str | int | float) and name not in _ENVELOPE
    }
    if record.get("event") != "completed" and "status" in record:  # a command's exit status
        attributes["process.exit.code"] = attributes.pop(_CONVENTIONS["status"], 0)
    attributes["log.record.uid"] = f"{record.get('chain')}-{record.get('seq')}"
    if "rule" in record:
        with suppress(AttributeError, TypeError):  # a damaged record must not hold up those behind it
            attributes["egressguard.findings"] = [str(item.get("rule")) for item in record.get("findings") or ()]
    tool, resource = (_encodable(str(record.get(name))) for name in ("tool", "resource"))
    if record.get("source") == "proxy" and tool.startswith("http."):
        attributes |= {"http.request.method": tool[5:].upper(), "url.full": resource}
        with suppress(ValueError):
            attributes["server.port"] = urlsplit(resource).port or (443 if resource.startswith("https") else 80)
    elif "source" in record:
        attributes["gen_ai.tool.name"] = tool
    return attributes


def _encodable(text: str) -> str:
    """A file's name need not be UTF-8, and the exporter would drop the attribute."""
    return text.encode(errors="backslashreplace").decode()
