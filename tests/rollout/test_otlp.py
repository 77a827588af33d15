"""Shipping records to a collector that is a process of its own, and decodes with the official protocol package."""

import hashlib
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import pytest

from egressguard.audit import retention
from egressguard.audit.read.cursor import Log, rotated_files
from egressguard.audit.read.records import read_records
from egressguard.audit.shipping import Shipper, retention_for, wanted_collector
from egressguard.audit.writer import AuditLog
from egressguard.core.errors import UsageError
from tests.proxy.test_serve import ADDON, MITMDUMP
from tests.support.origin import eventually
from tests.support.proxy import EGRESSGUARD, Proxy, clean_environment

KEY = bytes(32)
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Collector:
    def __init__(self, folder, protocol="http/protobuf"):
        self._file, self._protocol = folder / "received.jsonl", protocol
        self._file.touch()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=platform",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "2",
            "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=ci",
        }

    @contextmanager
    def running(self):
        command = [sys.executable, "-m", "tests.rollout.collector", self._protocol, str(self._port), self._file]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                yield process
            finally:
                process.kill()

    def received(self, event=None):
        records = [json.loads(line) for line in self._file.read_text().split("\n")[:-1]]
        return [item for item in records if event in (None, item["event_name"])]

    def has_all_of(self, *logs):
        written = {line for log in logs for line in log.read_text().splitlines()}
        return {json.dumps(json.loads(line)) for line in written} == {
            json.dumps(json.loads(item["body"])) for item in self.received()
        }


@pytest.mark.parametrize("protocol", ["http/protobuf", pytest.param("grpc", marks=pytest.mark.slow)])
def test_records_have_conventional_names_and_the_request_s_trace(start_proxy, origin, tmp_path, protocol):
    collector = Collector(tmp_path, protocol)
    with collector.running():
        proxy = start_proxy(env=collector.environment)
        with proxy.client("work:") as client:
            client.get(origin.url("/a?q=1"), headers={"traceparent": f"00-{TRACE}-{SPAN}-01"})
            client.get(origin.url(host="other.test"))
        eventually(lambda: collector.has_all_of(proxy.audit_file))
    (allowed, refused), [completed] = (collector.received(f"egressguard.{name}") for name in ("decision", "completed"))
    expected = {"http.request.method": "GET", "url.full": origin.url("/a?q=*"), "server.port": origin.port}
    assert allowed["attributes"].items() >= {**expected, "server.address": "origin.test", "session.id": "work"}.items()
    assert [item["trace"] for item in (allowed, completed, refused)] == [TRACE + SPAN, TRACE + SPAN, ""]
    assert completed["attributes"]["http.response.status_code"] == 200
    assert (refused["severity"], refused["attributes"]["security_rule.name"]) == ("WARN", "egress_not_allowed")
    assert allowed["resource"].items() >= {"service.name": "egressguard", "deployment.environment.name": "ci"}.items()
    assert allowed["team"] == "platform"


@pytest.mark.slow
def test_nothing_is_lost_when_the_collector_stalls_and_dies_and_the_proxy_restarts(start_proxy, origin, tmp_path):
    collector = Collector(tmp_path)
    options = ["--audit-max-bytes", "8000", "--workers", "2"]
    proxy = start_proxy(env=collector.environment, options=options)

    def work():
        with proxy.client() as client:
            assert {client.get(origin.url()).status_code for _ in range(20)} == {200}

    with collector.running() as process:
        work()
        eventually(collector.received)
        process.send_signal(signal.SIGSTOP)
        work()
    work()
    eventually(lambda: "are not being shipped" in proxy.stderr)
    proxy.process.terminate()
    proxy.process.wait(20)
    with type(proxy)(proxy.policy_file.parent, options=options, env=collector.environment), collector.running():
        eventually(lambda: collector.has_all_of(*proxy.state.glob("audit.jsonl*")))
    assert len({item["attributes"]["log.record.uid"] for item in collector.received()}) == 120
    assert len(collector.received()) < 200  # it resumed, and did not start again


@pytest.mark.slow
def test_a_run_ships_its_last_record_before_it_ends(tmp_path):
    collector = Collector(tmp_path)
    command = [*EGRESSGUARD, "run", "--env-only", "--state-dir", tmp_path / "state", "--", "true"]
    with collector.running():
        subprocess.run(command, env=clean_environment(**collector.environment), check=True, timeout=60)
    assert len(collector.received()) >= 2 and collector.has_all_of(tmp_path / "state/audit.jsonl")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "compression", "cause"),
    [("http/protobuf", "gzip", "Connection refused"), ("grpc", "gzip", "Connection refused"), ("grpc", "zip", '"zip"')],
)
def test_a_run_that_can_t_ship_says_why_and_keeps_its_status(tmp_path, protocol, compression, cause):
    environment = clean_environment(**Collector(tmp_path, protocol).environment)
    environment |= {"OTEL_EXPORTER_OTLP_COMPRESSION": compression}
    command = [*EGRESSGUARD, "run", "--env-only", "--state-dir", tmp_path / "state", "--", "true"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=60)
    assert cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_odd_records_are_shipped_whole_from_mitmdump(tmp_path):
    odd = {"event": "odd", "rule": "x", "findings": ["a"], "ts": "0001-01-02T00:00:00Z", "agent": "a\udcff"}
    collector = Collector(tmp_path)
    command = [MITMDUMP, "-s", ADDON, "--listen-host", "127.0.0.1", "-p", "0", "--set", f"confdir={tmp_path}"]
    environment = {**collector.environment, "EGRESSGUARD_STATE_DIR": str(tmp_path / "state"), "PYTHONUNBUFFERED": "1"}
    with collector.running(), Proxy(tmp_path, command=command, env=environment) as proxy:
        eventually((proxy.state / "proxy.json").exists)
        assert httpx.get(f"{proxy.url}/healthz", trust_env=False, timeout=30).is_success  # so the log has been opened
        with proxy.audit_file.open("a") as log:
            log.write(json.dumps(odd) + "\n")
        [record] = eventually(lambda: collector.received("egressguard.odd"))
    assert record["attributes"]["gen_ai.agent.name"] == "a\\udcff"


class Shipped:
    """A log in this process that keeps two rotated files, and a shipper that is run by hand."""

    def __init__(self, folder, collector, monkeypatch):
        for name, value in collector.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        self.path = folder / "audit.jsonl"
        self._log = AuditLog(self.path, KEY, max_bytes=1024, retention=retention_for(str(self.path), folder, 2))
        self._shipper = Shipper(self.path, folder, wanted_collector(self.path), KEY, 2)

    def write(self, *words):
        for word in words:
            self._log.event("test", word=word)

    def ship(self):
        stop = threading.Event()
        stop.set()
        self._shipper.run(stop)

    def losses(self):
        return [record for record in read_records(Log(self.path)) if record["event"] == "records_lost"]


def words_in(collector):
    return [item["attributes"]["egressguard.word"] for item in collector.received("egressguard.test")]


def test_retention_waits_for_a_collector_that_is_down_from_the_start(tmp_path, monkeypatch):
    collector = Collector(tmp_path)
    log = Shipped(tmp_path, collector, monkeypatch)
    log.write(*range(100))
    with collector.running():
        log.ship()
    assert (words_in(collector), log.losses()) == (list(range(100)), [])
    assert len(rotated_files(log.path)) == 2


@pytest.mark.parametrize(("cap", "value"), [("MAX_WAITING_FILES", 3), ("MAX_WAITING_BYTES", 4000)])
def test_past_the_cap_the_loss_is_a_record_with_its_count(tmp_path, monkeypatch, cap, value):
    monkeypatch.setattr(retention, cap, value)
    collector = Collector(tmp_path)
    log = Shipped(tmp_path, collector, monkeypatch)
    with collector.running():
        log.write(0)
        log.ship()
        log.write(*range(1, 100))
        assert len(rotated_files(log.path)) == 5
        log.ship()
    [loss] = collector.received("egressguard.records_lost")
    assert words_in(collector) == [0, *range(1 + loss["attributes"]["egressguard.count"], 100)]


@pytest.mark.parametrize("protocol", ["http/protobuf", pytest.param("grpc", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("word", "cause"), [("poison", "it answered"), ("unwanted", "too old")])
def test_a_record_that_is_refused_is_a_loss_and_holds_up_no_other(tmp_path, monkeypatch, protocol, word, cause):
    collector = Collector(tmp_path, protocol)
    log = Shipped(tmp_path, collector, monkeypatch)
    log.write("a", "b", word, "c", "d")
    with collector.running():
        log.ship()
        log.ship()
    [loss] = log.losses()
    assert (words_in(collector), loss["count"], cause in loss["cause"]) == (list("abcd"), 1, True)
    assert len(collector.received("egressguard.records_lost")) == 1


def test_the_first_releases_bookmark_is_taken_up(tmp_path, monkeypatch):
    collector = Collector(tmp_path)
    log = Shipped(tmp_path, collector, monkeypatch)
    log.write("shipped")
    line, endpoint = log.path.read_bytes(), collector.environment["OTEL_EXPORTER_OTLP_ENDPOINT"]
    bookmark = tmp_path / "shipped" / hashlib.sha256(f"{log.path.resolve()} {endpoint}".encode()).hexdigest()[:16]
    bookmark.parent.mkdir()
    bookmark.write_text(f"{hashlib.blake2b(line, digest_size=8).hexdigest()}-{len(line)}".ljust(64))
    log.write("new")
    with collector.running():
        log.ship()
    assert (words_in(collector), log.losses()) == (["new"], [])


def test_an_endpoint_that_refuses_everything_costs_no_record(tmp_path, monkeypatch, capsys):
    collector = Collector(tmp_path)
    with collector.running():
        log = Shipped(tmp_path, collector, monkeypatch)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=nobody")
        log.write("a", "b")
        log.ship()
        assert " 400" in capsys.readouterr().err
        Shipped(tmp_path, collector, monkeypatch).ship()
    assert (words_in(collector), log.losses()) == (["a", "b"], [])


@pytest.mark.slow
def test_a_proxy_keeps_what_it_has_not_shipped(start_proxy, origin, tmp_path):
    collector = Collector(tmp_path)
    proxy = start_proxy(env=collector.environment, options=["--audit-max-bytes", "20000", "--audit-keep", "2"])
    with proxy.client() as client:
        assert {client.get(origin.url()).status_code for _ in range(800)} == {200}
    with collector.running():
        eventually(lambda: len({item["body"] for item in collector.received()}) == 1600, 60)
        eventually(lambda: len(rotated_files(proxy.audit_file)) == 2)
    assert proxy.cli("verify").stdout.count("could be missing") == 0


def test_which_variables_turn_it_on(monkeypatch):
    def wanted(log="audit.jsonl", **variables):
        with monkeypatch.context() as patch:
            patch.setattr("os.environ", {f"OTEL_{name}": value for name, value in variables.items()})
            return wanted_collector(log) is not None

    endpoint = {"EXPORTER_OTLP_LOGS_ENDPOINT": "http://collector.test"}
    assert (wanted(), wanted(**endpoint), wanted(LOGS_EXPORTER="console, otlp")) == (False, True, True)
    assert not (wanted(**endpoint, LOGS_EXPORTER="none") or wanted(**endpoint, SDK_DISABLED="TRUE"))
    with pytest.raises(UsageError, match="--audit-log must name one"):
        wanted("-", **endpoint)
    with pytest.raises(UsageError, match="http/json is not one of"):
        wanted(**endpoint, EXPORTER_OTLP_PROTOCOL="http/json")
