"""Prometheus metrics, collected from a process's parts at each scrape."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily
from prometheus_client.core import Metric as PrometheusMetric
from prometheus_client.registry import Collector

from ingest.log.embedded import EmbeddedLog
from tracejury.runtime.intake import Intake

if TYPE_CHECKING:
    from tracejury.runtime.service import Service

_TALLIES = {
    "spans": "Spans read from the log",
    "sessions": "Sessions stored",
    "sessions_picked": "Of those, the picked ones",
    "traces": "Closed traces with a GenAI span",
    "traces_without_genai": "Closed traces that were dropped for having no GenAI span",
    "unreadable_spans": "Spans whose content could not be read",
    "unreadable_records": "Log records that could not be read",
    "unreadable_traces": "Traces that were quarantined",
    "unreadable_sessions": "Sessions that were quarantined",
    "partly_withheld": "Transcripts with text that is withheld, for its length or its language",
    "unusable_evaluations": "Evaluation events with no name, no value, or neither a session id nor a trace",
    "oversized_traces": "Times that a trace passed the limit of spans, and was read in pieces",
    "closed_early": "Traces and sessions closed early by sessions.max_open",
}


class ProcessMetrics(Collector):
    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    def collect(self) -> Iterator[PrometheusMetric]:
        intake = self._intake
        rejects = dict.fromkeys(("400", "413", "503"), 0) | intake.rejects
        yield _labelled_counter("rejects", "OTLP requests refused", "status", rejects)
        yield _gauge("failing_loops", "Parts that are failing; /readyz names them", len(intake.loops.problems))
        yield _gauge("stuck_parts", "Parts that are stuck; /readyz names them", len(intake.stuck_parts()))
        steps = GaugeMetricFamily("tracejury_step_seconds", "How long each loop has been in its step", labels=["loop"])
        for name, seconds in intake.loops.step_seconds().items():
            steps.add_metric([name], seconds)
        yield steps
        yield _gauge("config_last_reload_successful", "0 while the config file is invalid", not intake.reloaded.error)
        yield _gauge("config_last_reload_success_timestamp_seconds", "When the config was loaded", intake.reloaded.at)
        yield _gauge("config_restart_required", "Changed keys that need a restart", len(intake.reloaded.needs_restart))
        if isinstance(intake.log, EmbeddedLog):
            yield _gauge("log_bytes", "Size of the embedded log", intake.log.size)
        if intake.roles.only_receives:
            return
        service = cast("Service", intake)
        yield InfoMetricFamily("tracejury_config", "The config in force", {"hash": service.profiles.fingerprint})
        yield _gauge("lag_seconds", "How far the workers are behind the log", service.log.lag())
        if "worker" in service.roles:
            yield from _worker_metrics(service)
        if "judge" in service.roles:
            yield from _judge_metrics(service)
        if "monitor" in service.roles:
            yield from _monitor_metrics(service)


def _worker_metrics(service: "Service") -> Iterator[PrometheusMetric]:
    tally = service.pipeline.tally
    for name, meaning in _TALLIES.items():
        yield _counter(name, meaning, tally[name])
    yield _counter("lost_records", "Records damaged on disk, or expired in Kafka unread", service.log.lost)
    yield _gauge("open_sessions", "Sessions open in memory", service.pipeline.open_sessions)
    share = tally["sessions_picked"] / max(1, tally["sessions"])
    yield _gauge("pick_rate", "The share of sessions picked since the start", share)


def _judge_metrics(service: "Service") -> Iterator[PrometheusMetric]:
    yield _counter("judge_tokens", "Tokens that the judge has used", service.judging.tokens)
    yield _counter("judge_cost", "Their cost, by judge.price", service.judging.cost)
    with contextlib.suppress(Exception):  # The other metrics matter most while the store is down.
        yield _gauge("judge_backlog", "Verdicts that are pending", service.judging.count_pending())
        yield _gauge(
            "judge_services_over_budget", "Services whose verdicts wait for budget", len(service.held_by_budget())
        )


def _monitor_metrics(service: "Service") -> Iterator[PrometheusMetric]:
    failures = Counter({} if service.outboxes else {"standard": 0})
    for outbox in service.outboxes:
        failures[outbox.webhook.format] += outbox.failures
    if service.exporter:
        yield _counter(
            "verdicts_refused", "Verdicts that the export's endpoint would not take", service.exporter.refused
        )
    yield _labelled_counter("delivery_failures", "Failed attempts to deliver an alert", "format", failures)
    with contextlib.suppress(Exception):  # As above.
        yield from service.quality.collect(service.monitor.evaluations)


def _gauge(name: str, meaning: str, value: float) -> PrometheusMetric:
    return GaugeMetricFamily(f"tracejury_{name}", meaning, value)


def _counter(name: str, meaning: str, value: float) -> PrometheusMetric:
    return CounterMetricFamily(f"tracejury_{name}", meaning, value)


def _labelled_counter(name: str, meaning: str, label: str, values: Mapping[str, int]) -> PrometheusMetric:
    family = CounterMetricFamily(f"tracejury_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
