"""Prometheus metrics. Every label comes from a fixed list, so none can name a host, a session or a model."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from egressguard.console.delivery import Sender
from egressguard.console.sources import Sources
from egressguard.console.worker_stats import Histogram


class Metrics(Collector):
    def __init__(self, sources: Sources, sender: Sender | None) -> None:
        self._sources = sources
        self._sender = sender

    def collect(self) -> Iterator[Metric]:
        stats = self._sources.stats
        totals = stats.totals()
        decisions = CounterMetricFamily("egressguard_decisions", "The proxy's decisions.", labels=["action", "rule"])
        for labels, count in totals.decisions.items():
            decisions.add_metric(labels, count)
        yield decisions
        tokens = CounterMetricFamily("egressguard_model_tokens", "Tokens of model turns.", labels=["direction"])
        for direction, count in totals.tokens.items():
            tokens.add_metric([direction], count)
        yield tokens
        yield _histogram("egressguard_request_duration_seconds", "Forwarded requests, start to end.", totals.requests)
        yield _histogram("egressguard_scan_duration_seconds", "Time spent scanning, per decision.", totals.scans)

        pending = self._sources.pending()
        gauges = {
            "connections": ("Open client connections.", totals.connections),
            "workers": ("Workers that are running.", stats.workers()),
            "pending_approvals": ("Approvals that wait for an answer.", None if pending is None else len(pending)),
            "ca_expiry_timestamp_seconds": ("When the CA's certificate runs out.", self._sources.ca_expiry()),
            "policy_reload_failed": ("1 if the last reload failed.", any(note["error"] for note in stats.policies())),
        }
        for name, (description, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"egressguard_{name}", description, value)

        if self._sender:
            messages = CounterMetricFamily("egressguard_webhook_messages", "Webhook messages.", labels=["outcome"])
            for outcome, count in self._sender.outcomes.items():
                messages.add_metric([outcome], count)
            yield messages


def _histogram(name: str, description: str, histogram: Histogram) -> Metric:
    bounds = [*map(str, histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(name, description, buckets=buckets, sum_value=histogram.total)
