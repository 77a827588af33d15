"""The probes and the metrics, with two workers."""

from contextlib import ExitStack, contextmanager

import psutil
from cryptography import x509
from starlette.testclient import TestClient

from egressguard.console.server import application
from egressguard.console.sources import Sources
from egressguard.console.worker_stats import WorkerStats
from egressguard.proxy.settings import Settings
from egressguard.state.folder import Keys
from tests.support.origin import eventually


@contextmanager
def suspended(process):
    process.suspend()
    try:
        eventually(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()


def test_counts_add_up_across_workers_and_outlive_one(console, origin):
    def counts():
        return [
            console.metric("decisions_total", action="allow"),
            console.metric("decisions_total", action="block", rule="egress_not_allowed"),
            console.metric("request_duration_seconds_count"),
            console.metric("scan_duration_seconds_bucket", le="+Inf"),
        ]

    def expect(rounds, connections):
        wanted = [start + rounds * step for start, step in zip(before, (2, 1, 2, 3), strict=True)]
        eventually(lambda: counts() == wanted and console.metric("connections") == connections)

    def send_round(avoiding):
        with suspended(avoiding):
            client = open_clients.enter_context(console.client())
            hosts = ("other.test", "origin.test", "origin.test")
            assert [client.head(origin.url(host=host)).status_code for host in hosts] == [403, 200, 200]

    eventually(lambda: console.metric("connections") == 0)
    before = counts()
    doomed, survivor = console.children(workers=True)
    with ExitStack() as open_clients:
        send_round(avoiding=doomed)
        each = console.metric("connections")
        send_round(avoiding=survivor)
        expect(rounds=2, connections=2 * each)
        assert each > 0

        doomed.kill()
        expect(rounds=2, connections=each)
        assert console.stranger.get("/readyz").status_code == 200
        eventually(lambda: not doomed.is_running() and console.metric("workers") == 2)
        send_round(avoiding=survivor)
        expect(rounds=3, connections=2 * each)
    expect(rounds=3, connections=0)


def test_traffic_flows_while_the_console_is_frozen_or_dead_and_it_comes_back(console, origin):
    [process] = console.children(workers=False)
    before = console.metric("decisions_total")
    with console.client() as client:
        with suspended(process):
            assert client.get(origin.url()).status_code == 200
        process.kill()
        assert client.get(origin.url(host="other.test")).status_code == 403
    eventually(lambda: not process.is_running())
    assert console.metric("decisions_total") == before + 2


def test_no_label_comes_from_an_agent(console, origin, session):
    with console.client(f"{session}:") as client:
        client.get(origin.url(f"/{session}", f"{session}.test"))
    assert session not in console.stranger.get("/metrics").text
    assert {name for sample in console.samples() for name in sample.labels} == {
        "action",
        "rule",
        "le",
        "outcome",
        "direction",
    }


def test_the_ca_expiry_is_the_certificates(console):
    certificate = x509.load_pem_x509_certificate(console.ca_file.read_bytes())
    assert console.metric("ca_expiry_timestamp_seconds") == certificate.not_valid_after_utc.timestamp()


def test_readiness_names_what_is_missing_and_recovers(tmp_path):
    state, logs, stats = tmp_path / "state", tmp_path / "logs", WorkerStats(1)
    state.write_text("a file where the store's folder should be")
    client = TestClient(application(Sources(Settings(state), Keys.load(tmp_path), logs / "audit.jsonl", stats), None))
    response = client.get("/readyz")
    assert (response.status_code, set(response.json()["checks"].values())) == (503, {False})
    assert client.get("/healthz").status_code == client.get("/metrics").status_code == 200
    assert client.get("/api/v1/approvals").status_code == 503

    state.unlink()
    state.mkdir()
    logs.mkdir()
    observer = stats.observer()
    observer.policy("", "hash", None)
    assert client.get("/readyz").json() == {
        "ready": True,
        "checks": {"workers": True, "store": True, "audit_log": True},
    }
    observer.decided("block", "a rule of some add-on", 0)
    assert stats.totals().decisions == {("block", "other"): 1}
    stats.close()
