"""Audit records as OpenTelemetry's log records, sent by its own exporters."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from egressguard.core import VERSION, log
from egressguard.core.recent import Recent

_MAX_OPEN_REQUESTS = 10_000
_ENVELOPE = ("v", "ts", "event")
_CONVENTIONS = {
    "session": "session.id",
    "user": "user.name",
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
_BAD_DATA = ("400", "413", "INVALID_ARGUMENT")  # any other error is about the collector, or our right to use it
_WARNINGS = ("warn", "redact", "review", "block")
_FAULTS = ("policy_rejected", "worker_exited", "log_resumed", "records_lost")


class Rejection(NamedTuple):
    """Records that the collector will never take. OTLP forbids sending them again."""

    among: Sequence[Mapping[str, Any]]
    rejected: int
    cause: str


class _Answer(NamedTuple):
    """The collector's last answer, of which OpenTelemetry's exporters tell only whether it was an error."""

    status: str = ""
    body: Any = None  # an ExportLogsServiceResponse, if it was a success


class Exporter:
    def __init__(self, transport: str) -> None:
        """`transport` is http or grpc. The exporter reads the rest of the OTEL_ variables itself."""
        self._exporter = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.log_exporter").OTLPLogExporter()
        self.answer = _Answer()
        if transport == "grpc":
            self._overhear_grpc()
        else:
            self._overhear_http()
        named = OTELResourceDetector().detect().attributes.get("service.name") or "egressguard"
        self._resource = Resource.create({"service.name": named, "service.version": VERSION})
        self._scope = InstrumentationScope("egressguard.audit", VERSION)
        self._traces: dict[str, str] = Recent(_MAX_OPEN_REQUESTS)  # by decision, for the records that follow it

    def send(self, records: Sequence[Mapping[str, Any]]) -> list[Rejection] | None:
        """None if they should be sent again later."""
        if not records:
            return []
        status, body = self._export(records)
        if body is not None:
            count, message = body.partial_success.rejected_log_records, body.partial_success.error_message[:300]
            if count:
                return [Rejection(records, count, f"it rejected them ({message})")]
            if message:
                log.warning(f"the collector warns: {message}")
            return []
        # An endpoint that also refuses an empty batch is set up wrongly, and no record is to blame.
        if status not in _BAD_DATA or self._export([]).body is None:
            return None
        if len(records) == 1:
            return [Rejection(records, 1, f"it answered {status}")]
        rejections = []
        middle = len(records) // 2
        for half in (records[:middle], records[middle:]):  # so that only the record at fault is lost
            rejected = self.send(half)
            if rejected is None:
                return None
            rejections += rejected
        return rejections

    def _export(self, records: Sequence[Mapping[str, Any]]) -> _Answer:
        self.answer = _Answer()
        self._exporter.export(
            [ReadableLogRecord(self._converted(item), self._resource, self._scope) for item in records]
        )
        return self.answer

    def _overhear_http(self) -> None:
        submit = self._exporter._client._submit

        def submit_and_keep(*arguments: Any) -> Any:
            result, body = submit(*arguments), None
            if 200 <= (result.status_code or 0) < 300:
                body = ExportLogsServiceResponse()
                with suppress(DecodeError):  # some answer in JSON
                    body.ParseFromString(result.content())
            self.answer = _Answer(str(result.status_code), body)
            return result

        self._exporter._client._submit = submit_and_keep

    def _overhear_grpc(self) -> None:
        make_stub = self._exporter._stub

        def call(export: Callable[..., Any], **arguments: Any) -> None:
            try:
                self.answer = _Answer("OK", export(**arguments))
            except import_module("grpc").RpcError as error:
                self.answer = _Answer(error.code().name)
                raise

        def make_overheard_stub(channel: Any) -> Any:
            stub = make_stub(channel)
            stub.Export = partial(call, stub.Export)
            return stub

        self._exporter._stub = make_overheard_stub  # it makes a new one whenever it reconnects
        self._exporter._client = make_overheard_stub(self._exporter._channel)

    def _converted(self, record: Mapping[str, Any]) -> LogRecord:
        id, event = str(record.get("id")), record.get("event")
        if trace := record.get("traceparent"):
            self._traces[id] = str(trace)
        severity = SeverityNumber.INFO
        if event in _FAULTS:
            severity = SeverityNumber.ERROR
        elif record.get("action") in _WARNINGS or record.get("would_be") or record.get("error"):
            severity = SeverityNumber.WARN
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
