"""Ships the audit log to an OpenTelemetry collector, from a bookmark that moves only once a batch is accepted."""

import fcntl
import json
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from egressguard.audit.chain import read_seal
from egressguard.audit.read.cursor import Block, Log
from egressguard.audit.retention import Bookmark, Retention
from egressguard.audit.writer import AuditLog
from egressguard.core import log
from egressguard.core.errors import UsageError

if TYPE_CHECKING:
    from egressguard.audit.otlp import Exporter

POLL_SECONDS = 0.5
FAREWELL_SECONDS = 3
_MAX_PAUSE_SECONDS = 15  # between attempts that fail
_LOSS = "records_lost"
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

    def __init__(self, path: Path, state_dir: Path, collector: Collector, key: bytes, keep: int | None = None) -> None:
        self._log, self._state_dir, self._key, self._keep = Log(path), state_dir, key, keep
        self._collector, self._complaints = collector, _Complaints()
        self._bookmark = Bookmark.path(path, state_dir, collector.endpoint)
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
            pause = POLL_SECONDS
            while not stop.wait(pause):
                self._catch_up()
                pause = min(2 * pause, _MAX_PAUSE_SECONDS)
                if not self._failure:
                    pause = POLL_SECONDS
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
            with open(os.open(self._bookmark, os.O_RDWR | os.O_CREAT, 0o640), "r+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                for block in self._unshipped(file.fileno()):
                    self._ship(block)
                    Bookmark(block.end, _uid(block.lines()[-1])).write(file.fileno())
            if self._keep is not None:  # the files that waited for us
                Retention(self._keep, self._bookmark).apply(self._log.path)
        except Exception as error:  # one failure must not end shipping for good
            self._report(str(error) if isinstance(error, OSError | UsageError) else type(error).__name__)
        else:
            self._report(None)

    def _unshipped(self, descriptor: int) -> Iterator[Block]:
        position, last = Bookmark.read(self._bookmark)
        if position and self._log.file_at(position):
            return self._log.forwards(position)
        first = next(self._log.since(None), None)
        if first is None:
            return iter(())
        before = _uid(first.lines()[0], back=1)
        if position and (count := _records_between(last, before)) != 0:
            self._record_loss(count, "their file was deleted first", after=last or None)
        Bookmark(first.start, before).write(descriptor)  # now, so that a loss before the first success is seen too
        return self._log.forwards(first.start)

    def _ship(self, block: Block) -> None:
        self._complaints.first, self._complaints.is_unreachable = None, False
        records = list(_records(block))
        rejections = self._exporter.send(records)
        if rejections is None:
            cause = self._complaints.first or f"status {self._exporter.answer.status}"
            raise UsageError(f"the collector can't be reached, or refuses them ({cause})")
        for batch, count, cause in rejections:
            if any(record.get("event") != _LOSS for record in batch):  # or each loss would be the cause of another
                first, last = (f"{record.get('chain')}-{record.get('seq')}" for record in (batch[0], batch[-1]))
                self._record_loss(count, cause, first=first, last=last)

    def _record_loss(self, count: int | None, cause: str, **which: str | None) -> None:
        log.error(f"{count or 'some'} audit record(s) will not reach the collector: {cause}")
        with closing(AuditLog(self._log.path, self._key, state_dir=self._state_dir)) as audit:
            audit.event(_LOSS, count=count, cause=cause, **which)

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


def retention_for(path: str, state_dir: Path, keep: int | None) -> Retention | None:
    if keep is None:
        return None
    with suppress(UsageError):
        if collector := wanted_collector(path):
            return Retention(keep, Bookmark.path(Path(path), state_dir, collector.endpoint))
    return Retention(keep)


def ship_the_rest(path: Path, state_dir: Path, key: bytes) -> None:
    """For the end of a `run`, which may be the end of its machine."""
    with suppress(UsageError):  # its proxy has said so
        if collector := wanted_collector(path):
            stop = threading.Event()
            stop.set()
            Shipper(path, state_dir, collector, key).run(stop)


def _uid(line: bytes, back: int = 0) -> str:
    """CHAIN-SEQ of the line's record, or of one that far before it."""
    if seal := read_seal(line):
        return f"{seal.link.chain}-{seal.link.seq - back}"
    return ""


def _records_between(after: str, through: str) -> int | None:
    """None if that can't be told."""
    (chain, _, first), (other_chain, _, last) = after.partition("-"), through.partition("-")
    if chain != other_chain or not first.isdigit():
        return None
    return max(0, int(last) - int(first))


def _records(block: Block) -> Iterator[dict[str, Any]]:
    for line in block.data.splitlines():
        with suppress(ValueError, RecursionError):  # `verify` is what reports a damaged line
            if isinstance(record := json.loads(line), dict):
                yield record
