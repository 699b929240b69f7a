"""Alerts on tracejury's own health: missing verdicts, missing traffic, consumer lag and stuck threads.

Missing data is never counted against the agent, so without these alerts it would look like health.
"""

import threading
from collections.abc import Callable, Iterator

from alerts.notify.alert import Alert
from alerts.notify.wording import span_text, time_text
from alerts.stats.counts import Counts
from tracejury.monitor.alert.incidents import HEALTH_SCOPE, IncidentTracker
from tracejury.monitor.load import DAY, NO_END, WEEK, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.store.connection import Store
from tracejury.store.counts import Counted
from tracejury.store.health import present_conditions
from tracejury.store.objects import UnitOfWork

_ENOUGH_SESSIONS = 20
_TOO_MANY_UNKNOWN = 0.25
_TOO_MANY_ERRORS = 0.1
_SILENT_MINUTES = 30
_LAG = 300.0
_LASTING = 600.0  # Seconds that a backlog must last. One from a restart or a new judge drains sooner.


def check_evidence(deployment: Deployment, metrics: list[Metric], incidents: IncidentTracker) -> None:
    last_hour = deployment.every_version.within(deployment.last - 59, NO_END)
    gaps: dict[str, list[str]] = {}
    for metric in metrics:
        if not metric.is_criterion or metric.severity == "info":
            continue
        if found := _gaps(metric.name, deployment.tally(metric.counted, last_hour, metric, everyone=True)):
            gaps[metric.name] = found
    if not gaps:
        return
    listed = ", ".join(text for texts in gaps.values() for text in texts)
    alert = Alert(
        service=deployment.service,
        environment=deployment.environment,
        kind="evidence_gap",
        metric=next(iter(gaps)),
        summary=f"{deployment.service} is not fully scored. In its last hour of sessions, {listed}.",
        advice="For `unknown`, see what the traces lack on the overview. For `error`, run `tracejury check`.",
        link=deployment.link(service=deployment.service),
    )
    incidents.report(("evidence",), lambda: alert, resolve_after=3600)


def _gaps(criterion: str, verdicts: Counts) -> list[str]:
    if verdicts.total < _ENOUGH_SESSIONS:
        return []
    unknown = verdicts.unknown.sum() / verdicts.total
    errors = verdicts.unresolved.sum() / verdicts.total
    gaps = []
    if unknown >= _TOO_MANY_UNKNOWN:
        gaps.append(f"{criterion} is `unknown` in {unknown:.0%}")
    if errors >= _TOO_MANY_ERRORS:
        gaps.append(f"{criterion} is `error` in {errors:.0%}")
    return gaps


def check_traffic(deployment: Deployment, idle: float, incidents: IncidentTracker) -> None:
    """Alert if no session has arrived while many were expected. `idle` is the seconds that a session takes to close."""
    silent_minutes = int((deployment.now - deployment.closed_at - idle) // 60)
    if not _SILENT_MINUTES <= silent_minutes <= DAY:
        return
    expected = _sessions_expected(deployment, silent_minutes)
    if expected < _ENOUGH_SESSIONS:
        return
    since = deployment.last * 60
    alert = Alert(
        service=deployment.service,
        environment=deployment.environment,
        kind="no_traffic",
        since=since,
        summary=f"No session of {deployment.service} has arrived since {time_text(since)};"
        f" {expected:,.0f} or more were to be expected.",
        advice="See whether the agent runs, and whether its exporter and our receivers can be reached.",
        link=deployment.link(service=deployment.service),
    )
    incidents.report(("traffic",), lambda: alert, resolve_after=0)


def _sessions_expected(deployment: Deployment, minutes: int) -> float:
    traffic = deployment.tally(Counted.STARTED_SESSIONS, deployment.every_version, everyone=True)
    last = deployment.last
    expected = traffic.between(last - 59, last).total / 60 * minutes
    # Nights and weekends are quiet, so the same hours of yesterday and of last week cap the expectation.
    for back in (DAY, WEEK):
        if traffic.first <= last - back:
            expected = min(expected, traffic.between(last + 1 - back, last + minutes - back).total)
    return expected


def budget_notice(service: str) -> str:
    return (
        f"{service} has spent its part of the judge's budget (judge.daily_tokens) for now. Only a random part of its"
        " picked sessions is judged."
    )


class Health:
    """Alerter for stuck threads and backlogs. It has its own loop, since the monitor's may be stuck."""

    def __init__(
        self,
        store: Store,
        clock: Callable[[], float],
        lag: Callable[[], float],
        overdue_verdicts: Callable[[], int],
        over_budget: Callable[[], set[str]],
    ) -> None:
        self._store = store
        self._clock = clock
        self._lag = lag
        self._overdue_verdicts = overdue_verdicts
        self._over_budget = over_budget
        self._lock = threading.Lock()
        self._behind_since: dict[str, float] = {}

    def step(self) -> None:
        now = self._clock()
        backlogs = list(self._backlogs())
        limited = self._over_budget()
        with self._lock:
            unit_of_work = UnitOfWork(self._store, (HEALTH_SCOPE,))
            incidents = IncidentTracker(unit_of_work, now, HEALTH_SCOPE)
            self._report_lasting(backlogs, incidents, now)
            for conditions in present_conditions(self._store, now):
                for part, text in conditions.by_part.items():
                    alert = Alert(
                        kind="part_stuck",
                        summary=f"tracejury on {conditions.process}: {text}",
                        advice="See that process's output. If a step is stuck, a restart loses nothing.",
                    )
                    incidents.report(("stuck", part), alert.model_copy, resolve_after=300)
            for service in limited:
                alert = Alert(
                    kind="judge_backlog",
                    severity="info",
                    service=service,
                    summary=budget_notice(service),
                    advice="Raise judge.daily_tokens, or lower sampling.rate.",
                )
                incidents.report(("budget", service), alert.model_copy, resolve_after=86400)
            incidents.settle()
            unit_of_work.save()

    def _report_lasting(self, found: list[Alert], incidents: IncidentTracker, now: float) -> None:
        self._behind_since = {alert.kind: self._behind_since.get(alert.kind, now) for alert in found}
        open_kinds = {alert.kind for alert in incidents.open_alerts()}
        for alert in found:
            alert.since = self._behind_since[alert.kind]
            if now - alert.since >= _LASTING or alert.kind in open_kinds:
                incidents.report((alert.kind,), alert.model_copy)

    def _backlogs(self) -> Iterator[Alert]:
        if (lag := self._lag()) >= _LAG:
            yield Alert(
                kind="consumer_lag",
                summary=f"tracejury is {span_text(lag / 60)} behind its log, so its decisions are that old.",
                advice="See /readyz and the workers' output, or add workers.",
            )
        if overdue := self._overdue_verdicts():
            yield Alert(
                kind="judge_backlog",
                summary=f"{overdue:,} verdicts have waited for the judge for over half an hour."
                " Rules and signals go on.",
                advice="Run `tracejury check`, and see judge.concurrency.",
            )
