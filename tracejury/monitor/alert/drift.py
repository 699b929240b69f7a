"""Drift alerts: a serving version's failure rate has risen against its own past, with no release."""

import functools
from dataclasses import dataclass

from alerts.notify.alert import Alert
from alerts.notify.wording import event_text
from alerts.stats.drift import LEAST_REFERENCE, episodes, reference_end
from tracejury.monitor.alert.incidents import IncidentTracker
from tracejury.monitor.alert.releases import ADVICE_BY_CAUSE, release_alert
from tracejury.monitor.diagnosis import Diagnoser
from tracejury.monitor.examples import example_links
from tracejury.monitor.load import Arm, Deployment, Sample
from tracejury.monitor.metrics import Metric
from tracejury.store.releases import Change, Release

_SAME_CAUSE = 3600  # Seconds within which two onsets are taken to have one cause.


@dataclass(slots=True)
class DriftAlerts:
    deployment: Deployment
    metrics: list[Metric]
    changes: list[Change]
    diagnoser: Diagnoser
    incidents: IncidentTracker

    def check(self, release: Release) -> None:
        version = release.version
        is_serving = version in self.deployment.traffic and not self.deployment.is_quiet(version)
        if not is_serving or self.deployment.traffic[version].total < LEAST_REFERENCE or release.decision == "rollback":
            return
        change_times = [change.at for change in self.changes if change.version in (None, version)]
        unchanged_since = int(max([release.first_seen or 0, *change_times]) // 60)
        for metric in self.metrics:
            # Latency and tokens follow the load of the hour, so they are watched for drift only if the config asks.
            if metric.family != "group" and (metric.gates or not metric.is_measured):
                self._check_metric(release, metric, unchanged_since)

    def _check_metric(self, release: Release, metric: Metric, unchanged_since: int) -> None:
        deployment = self.deployment
        subject = "drift", release.version, metric.name
        incident = self.incidents.last(*subject)
        if incident and incident.is_open and incident.latest > unchanged_since:
            split = int(incident.latest)  # The reference is frozen, or the drift would become the norm.
        else:
            split = reference_end(
                unchanged_since, deployment.traffic[release.version].last, deployment.reference_minutes
            )
        before = Arm((release.version,), max(unchanged_since, split - deployment.reference_minutes), split - 1)
        after = Arm((release.version,), split)

        watched, reference = deployment.counts(metric, after, before)
        if reference.total < LEAST_REFERENCE or not reference.scored:
            return
        for episode in episodes(reference, watched, metric.ratio):
            if not episode.ended:
                now = Sample(after.within(episode.onset, after.last), watched.between(episode.onset, after.last))
                make_alert = functools.partial(self._alert, release, metric, now, Sample(before, reference))
                self.incidents.report(subject, make_alert, latest=split)

    def _alert(self, release: Release, metric: Metric, now: Sample, before: Sample) -> Alert | None:
        onset = now.arm.first * 60
        if self._has_alert(metric, onset):
            return None
        diagnosis = self.diagnoser.diagnose(self.deployment, metric, now, before)
        if diagnosis is None:
            return None
        summary = (
            f"{release.service} {release.version}: {event_text(metric.name, metric.family)} in {now.counts.rate:.1%} of"
            f" {now.counts.scored:,} sessions, up from {before.counts.rate:.1%}."
            " No release or declared change came with it."
        )
        return release_alert(
            self.deployment,
            release,
            "drift",
            summary,
            severity=metric.severity,
            metric=metric.name,
            rate=now.counts.rate,
            baseline_rate=before.counts.rate,
            since=onset,
            diagnosis=diagnosis,
            advice=ADVICE_BY_CAUSE[diagnosis.cause],
            examples=example_links(self.deployment, metric, now.arm),
        )

    def _has_alert(self, metric: Metric, onset: float) -> bool:
        """Return whether an open alert has about the same onset. One cause moves many metrics and every version."""
        for alert in self.incidents.open_alerts():
            is_a_rise = alert.kind in ("drift", "watched_regression")
            is_as_loud = alert.severity in ("warning", metric.severity)
            if is_a_rise and is_as_loud and abs((alert.since or 0) - onset) <= _SAME_CAUSE:
                return True
        return False
