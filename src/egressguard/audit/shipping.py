"""Ships the audit log to an OpenTelemetry collector, from a bookmark that moves only once a batch is accepted."""

import fcntl
import hashlib
import json
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from egressguard.audit.tail import Block, Position, Tail
from egressguard.core import log
from egressguard.core.errors import UsageError

if TYPE_CHECKING:
    from egressguard.audit.otlp import Exporter

POLL_SECONDS = 0.5
FAREWELL_SECONDS = 3
_UNREACHABLE = re.compile("refused|resolve|resolution|unreachable|no route", re.IGNORECASE)
_TRANSPORTS = {"http/protobuf": "http", "grpc": "grpc"}


class Collector(NamedTuple):
    endpoint: str
    transport: str


def _setting(name: str) -> str:
    variables = (f"OTEL_EXPORTER_OTLP_LOGS_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), "")


def wanted_collector(path: str | Path) -> Collector | None:
    """What the standard variables ask for. Raises UsageError if that can't be done."""
    exporters = os.environ.get("OTEL_LOGS_EXPORTER", "").lower().replace(",", " ").split()
    is_wanted = "otlp" in exporters if exporters else bool(_setting("ENDPOINT"))
    if not is_wanted or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    protocol = _setting("PROTOCOL").lower() or "http/protobuf"
    if protocol not in _TRANSPORTS:
        raise UsageError(f"the OTLP protocol {protocol} is not one of {' and '.join(_TRANSPORTS)}")
    if str(path) == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise UsageError("records are shipped from the audit log's file, so --audit-log must name one")
    with suppress(ImportError):
        if find_spec(f"opentelemetry.exporter.otlp.proto.{_TRANSPORTS[protocol]}"):
            return Collector(_setting("ENDPOINT"), _TRANSPORTS[protocol])
    raise UsageError("that needs `pip install 'egressguard[otel]'`")


class _Complaints(logging.Handler):
    """An exporter says why an attempt failed only to its logger, and then goes on trying."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.first: str | None = None
        self.is_unreachable = False
        logger = logging.getLogger("opentelemetry")
        logger.addHandler(self)
        logger.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        # Others' messages may quote a header.
        if record.name.startswith("opentelemetry.exporter") and str(record.msg).startswith(("Transient", "Failed")):
            message = re.sub(r", retrying in [\d.]+s|(?<=//)[^/@\s]*@", "", record.getMessage())
            self.first = self.first or " ".join(message.split())[:300]
            self.is_unreachable |= bool(_UNREACHABLE.search(message))


class Shipper:
    """Several may follow one log, as beside `serve` each `run` does. They take turns by a lock on the bookmark."""

    def __init__(self, path: Path, state_dir: Path, collector: Collector) -> None:
        self._tail, self._collector, self._complaints = Tail(path), collector, _Complaints()
        name = hashlib.sha256(os.fsencode(f"{path.resolve()} {collector.endpoint}")).hexdigest()[:16]
        self._bookmark = state_dir / "shipped" / name
        self._failure: str | None = None

    @cached_property
    def _exporter(self) -> "Exporter":
        """Made on first use, so that a bad setting is reported as any other failure is."""
        from egressguard.audit.otlp import Exporter

        try:
            return Exporter(self._collector.transport)
        except Exception as error:
            raise UsageError(f"an OTEL_ variable can't be used ({error})") from None

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set, and then for as long as a last batch may take."""

        def follow() -> None:
            while not stop.wait(POLL_SECONDS):
                self._catch_up()
            self._catch_up()

        thread = threading.Thread(target=follow, daemon=True)  # an exporter can't be interrupted
        thread.start()
        stop.wait()
        deadline = time.monotonic() + FAREWELL_SECONDS
        # A busy collector is worth the wait. One that isn't there would only slow every run of a CI fleet.
        while thread.is_alive() and time.monotonic() < deadline and not self._complaints.is_unreachable:
            thread.join(0.02)
        if thread.is_alive():
            self._report(f"the collector has not taken the last ones ({self._complaints.first or 'no answer'})")

    def _catch_up(self) -> None:
        try:
            self._bookmark.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(self._bookmark, os.O_RDWR | os.O_CREAT, 0o640), "r+b", buffering=0) as bookmark:
                fcntl.flock(bookmark, fcntl.LOCK_EX)
                for block in self._unshipped(bookmark.read(64).decode(errors="replace").strip()):
                    self._complaints.first, self._complaints.is_unreachable = None, False
                    if not self._exporter.send(_records(block)):
                        self._report(f"the collector can't be reached, or refuses them ({self._complaints.first})")
                        return
                    os.pwrite(bookmark.fileno(), str(block.end).encode().ljust(64), 0)
        except Exception as error:  # one failure must not end shipping for good
            self._report(str(error) if isinstance(error, OSError | UsageError) else type(error).__name__)
        else:
            self._report(None)

    def _unshipped(self, bookmark: str) -> Iterator[Block]:
        position = None
        with suppress(UsageError):
            position = Position.parse(bookmark)
        if position is None or not self._tail.has(position):
            position = self._tail.start()
            if bookmark and position:
                log.warning("the audit file that shipping had reached is gone; going on from the oldest that is left")
        return self._tail.blocks_forwards(position) if position else iter(())

    def _report(self, failure: str | None) -> None:
        if failure and not self._failure:
            log.warning(f"audit records are not being shipped: {failure}; they stay in the log, and will be sent later")
        elif self._failure and not failure:
            log.info("audit records are being shipped again")
        self._failure = failure


def collector_or_warning(path: str | Path) -> Collector | None:
    """The variables may be meant for other programs, so what is lacking does not stop the proxy."""
    try:
        return wanted_collector(path)
    except UsageError as error:
        log.warning(f"OTEL_ variables are set, and no audit record is shipped: {error}")
        return None


def ship_the_rest(path: Path, state_dir: Path) -> None:
    """For the end of a `run`, which may be the end of its machine."""
    with suppress(UsageError):  # its proxy has said so
        if collector := wanted_collector(path):
            stop = threading.Event()
            stop.set()
            Shipper(path, state_dir, collector).run(stop)


def _records(block: Block) -> Iterator[dict[str, Any]]:
    for line in block.data.splitlines():
        with suppress(ValueError, RecursionError):  # `verify` is what reports a damaged line
            if isinstance(record := json.loads(line), dict):
                yield record
