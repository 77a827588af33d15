"""Ships the audit log to an OpenTelemetry collector, from a bookmark that moves only once a batch is accepted."""

import fcntl
import hashlib
import json
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from egressguard.audit.tail import Block, Position, Tail
from egressguard.core.errors import UsageError

POLL_SECONDS = 0.5
FAREWELL_SECONDS = 3
_TRANSPORTS = {"http/protobuf": "http", "grpc": "grpc"}


class Collector(NamedTuple):
    endpoint: str
    transport: str


def _setting(name: str) -> str:
    variables = (f"OTEL_EXPORTER_OTLP_LOGS_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), "")


def wanted_collector(log: str | Path) -> Collector | None:
    """What the standard variables ask for. Raises UsageError if that can't be done."""
    exporters = os.environ.get("OTEL_LOGS_EXPORTER", "").lower().replace(",", " ").split()
    is_wanted = "otlp" in exporters if exporters else bool(_setting("ENDPOINT"))
    if not is_wanted or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    protocol = _setting("PROTOCOL").lower() or "http/protobuf"
    if protocol not in _TRANSPORTS:
        raise UsageError(f"the OTLP protocol {protocol} is not one of {' and '.join(_TRANSPORTS)}")
    if str(log) == "-" or (os.path.exists(log) and not os.path.isfile(log)):
        raise UsageError("records are shipped from the audit log's file, so --audit-log must name one")
    with suppress(ImportError):
        if find_spec(f"opentelemetry.exporter.otlp.proto.{_TRANSPORTS[protocol]}"):
            return Collector(_setting("ENDPOINT"), _TRANSPORTS[protocol])
    raise UsageError("that needs `pip install 'egressguard[otel]'`")


class Shipper:
    """Several may follow one log, as beside `serve` each `run` does. They take turns by a lock on the bookmark."""

    def __init__(self, log: Path, state_dir: Path, collector: Collector) -> None:
        from egressguard.audit.otlp import Exporter

        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)  # it would report every attempt
        self._tail, self._exporter = Tail(log), Exporter(collector.transport)
        name = hashlib.sha256(os.fsencode(f"{log.resolve()} {collector.endpoint}")).hexdigest()[:16]
        self._bookmark = state_dir / "shipped" / name
        self._failure: str | None = None

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set, and then for as long as a last batch may take."""

        def follow() -> None:
            while not stop.wait(POLL_SECONDS):
                self._catch_up()
            self._catch_up()

        thread = threading.Thread(target=follow, daemon=True)  # an exporter can't be interrupted
        thread.start()
        stop.wait()
        thread.join(FAREWELL_SECONDS)
        if thread.is_alive():
            self._report("the collector has not taken the last ones")

    def _catch_up(self) -> None:
        try:
            self._bookmark.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(self._bookmark, os.O_RDWR | os.O_CREAT, 0o640), "r+b", buffering=0) as bookmark:
                fcntl.flock(bookmark, fcntl.LOCK_EX)
                for block in self._unshipped(bookmark.read(64).decode(errors="replace").strip()):
                    if not self._exporter.send(_records(block)):
                        self._report("the collector can't be reached, or refuses them")
                        return
                    os.pwrite(bookmark.fileno(), str(block.end).encode().ljust(64), 0)
        except Exception as error:  # one failure must not end shipping for good
            self._report(str(error) if isinstance(error, OSError) else type(error).__name__)
        else:
            self._report(None)

    def _unshipped(self, bookmark: str) -> Iterator[Block]:
        position = None
        with suppress(UsageError):
            position = Position.parse(bookmark)
        if position is None or not self._tail.has(position):
            position = self._tail.start()
            if bookmark and position:
                _say("the audit file that shipping had reached is gone, so it goes on from the oldest that is left")
        return self._tail.blocks_forwards(position) if position else iter(())

    def _report(self, failure: str | None) -> None:
        if failure and not self._failure:
            _say(f"audit records are not being shipped: {failure}; they stay in the log, and will be sent later")
        elif self._failure and not failure:
            _say("audit records are being shipped again")
        self._failure = failure


def collector_or_warning(log: str | Path) -> Collector | None:
    """The variables may be meant for other programs, so what is lacking does not stop the proxy."""
    try:
        return wanted_collector(log)
    except UsageError as error:
        _say(f"OTEL_ variables are set, and no audit record is shipped: {error}")
        return None


def ship_the_rest(log: Path, state_dir: Path) -> None:
    """For the end of a `run`, which may be the end of its machine."""
    with suppress(UsageError):  # its proxy has said so
        if collector := wanted_collector(log):
            stop = threading.Event()
            stop.set()
            Shipper(log, state_dir, collector).run(stop)


def _records(block: Block) -> Iterator[dict[str, Any]]:
    for line in block.data.splitlines():
        with suppress(ValueError, RecursionError):  # `verify` is what reports a damaged line
            if isinstance(record := json.loads(line), dict):
                yield record


def _say(message: str) -> None:
    with suppress(OSError):
        print(f"egressguard: {message}", file=sys.stderr, flush=True)
