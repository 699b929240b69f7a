"""Raises the alerts that a release's decision and comparisons give rise to."""

import functools
from dataclasses import dataclass
from typing import Any

from alerts.evidence import Comparison
from alerts.notify.alert import Alert, AlertKind, Severity, time_text
from alerts.stats.baseline import is_quiet, last_return, others
from alerts.stats.counts import Counts
from tracejury.monitor.alert.incidents import IncidentTracker
from tracejury.monitor.examples import example_links
from tracejury.monitor.explain import describe_rates, times_text
from tracejury.monitor.load import DAY, Arm, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.monitor.offline_scores import offline_totals
from tracejury.store.releases import Release

ADVICE_BY_CAUSE = {
    "judge": "Leave the agent alone. Pin the judge's model, and calibrate it again.",
    "traffic": "Leave the release alone. See whether the agent needs work for that segment.",
    "agent": "Read the examples, and look at what the agent depends on: its model, its tools and their data.",
}


def release_alert(deployment: Deployment, release: Release, kind: AlertKind, summary: str, **facts: Any) -> Alert:
    return Alert(
        kind=kind,
        summary=summary,
        service=release.service,
        environment=release.environment,
        version=release.version,
        baseline=release.baseline,
        link=deployment.link("releases", release.service, release.version),
        **facts,
    )


@dataclass(slots=True)
class ReleaseAlerts:
    deployment: Deployment
    metrics: list[Metric]
    incidents: IncidentTracker

    def check(self, release: Release, arm: Arm) -> None:
        is_version = release.version in self.deployment.traffic
        # A declared change is gone once a later change has replaced it.
        is_gone = self.deployment.is_quiet(release.version) if is_version else arm.last < self.deployment.last
        if release.decision == "rollback":
            self._check_rollback(release, arm, is_gone)
            return
        if not is_gone:
            self._check_watched(release, arm)
        if is_version:
            self._check_p0s(release, arm)
        if is_version and is_gone:
            self._check_quiet(release)

    def _check_rollback(self, release: Release, arm: Arm, is_gone: bool) -> None:
        is_observing = self.deployment.config.mode == "observe"
        returned = None if is_observing else self._minute_of_return(release)
        subject = "rollback", release.version, release.overridden_at, release.proven_at, is_observing
        earlier = self.incidents.last(*subject)
        # A rollback is told once even if the version has already left. It is over when the version leaves.
        goes_on = earlier is not None and earlier.is_open and not is_gone and not returned
        if release.kind and (earlier is None or goes_on):
            self.incidents.report(subject, lambda: self._rollback_alert(release, arm, is_gone), hold=0)
        if returned:
            self._check_return(release, arm, returned)

    def _minute_of_return(self, release: Release) -> int | None:
        traffic = self.deployment.traffic
        if release.version not in traffic:
            return None
        proven = int((release.proven_at or 0) // 60)
        return last_return(traffic[release.version], others(traffic, release.version), proven)

    def _rollback_alert(self, release: Release, arm: Arm, is_gone: bool) -> Alert:
        assert release.kind
        name = f"{release.service} {release.version}"
        if is_gone:
            undo = "It no longer serves. Do not deploy it again."
        else:
            undo = f"Send its traffic back to {release.baseline}." if release.baseline else "Undo the change."
        alert = release_alert(
            self.deployment,
            release,
            release.kind,
            " ".join([f"Roll back {name}.", *release.reasons]),
            action="rollback",
            severity="warning" if is_gone else "critical",
            advice=f"{undo} If this is wrong, override it on the release's page.",
        )
        if self.deployment.config.mode == "observe":
            alert.summary = " ".join([f"Observe mode: {name} would be rolled back.", *release.reasons])
            alert.action = "notify"
            alert.severity = "info"
        if deciding := next((item for item in release.metrics if item.metric == release.metric), None):
            self._add_comparison(alert, deciding, arm)
        alert.since = alert.since or release.proven_at
        if totals := offline_totals(release):
            alert.offline = totals.own
            alert.baseline_offline = totals.baseline
        return alert

    def _add_comparison(self, alert: Alert, item: Comparison, arm: Arm) -> None:
        alert.metric = item.metric
        alert.rate = item.own.rate
        alert.baseline_rate = item.baseline.rate
        alert.since = item.since
        alert.diagnosis = item.diagnosis
        for metric in self.metrics:
            if (metric.name, metric.family) == (item.metric, item.family):
                alert.examples = example_links(self.deployment, metric, arm)

    def _check_return(self, release: Release, arm: Arm, returned: int) -> None:
        traffic = self.deployment.traffic
        if is_quiet(traffic[release.version].between(returned, arm.last), others(traffic, release.version)):
            return
        alert = release_alert(
            self.deployment,
            release,
            "rolled_back_version_returned",
            f"{release.service} {release.version} was rolled back, and is serving again. {release.reasons[0]}",
            action="rollback",
            severity="critical",
            metric=release.metric,
            since=returned * 60,
            advice="Take it out again. If it has been fixed under the same version, override the decision.",
        )
        self.incidents.report(("returned", release.version, returned), lambda: alert, hold=0)

    def _check_watched(self, release: Release, arm: Arm) -> None:
        """Reports the metrics that are worse and do not gate, as one alert however many moved together."""
        severities = {metric.name: metric.severity for metric in self.metrics}
        worse = [item for item in release.metrics if item.diagnosis and item.metric in severities]
        told = [item for item in worse if severities[item.metric] == "warning"] or worse
        if told:
            severity = severities[told[0].metric]
            subject = "watched", release.version, severity
            self.incidents.report(subject, lambda: self._watched_alert(release, arm, told, severity))

    def _watched_alert(self, release: Release, arm: Arm, worse: list[Comparison], severity: Severity) -> Alert:
        rates = [describe_rates(item, release.baseline) for item in worse]
        alert = release_alert(
            self.deployment,
            release,
            "watched_regression",
            " ".join([f"{release.service} {release.version}:", *rates]),
            severity=severity,
            advice="This cannot roll a release back. Read the examples, and override the decision if it should.",
        )
        self._add_comparison(alert, worse[0], arm)
        if alert.diagnosis and alert.diagnosis.cause != "agent":
            alert.kind = "drift"
            alert.advice = ADVICE_BY_CAUSE[alert.diagnosis.cause]
        return alert

    def _check_p0s(self, release: Release, arm: Arm) -> None:
        for metric in self.metrics:
            if not metric.is_p0:
                continue
            failures = self.deployment.failures(metric, arm)
            count = int(failures.failed.sum())
            earlier = self.incidents.last("p0", release.version, metric.name)
            untold = failures.between(earlier.latest + 1, arm.last) if earlier else failures
            if not untold.total and earlier and count > earlier.events:
                untold = failures  # A resumed conversation fails at its old minute, and shows only in the count.
            if untold.total:
                make_alert = functools.partial(self._p0_alert, release, arm, metric, untold)
                subject = "p0", release.version, metric.name
                self.incidents.report(subject, make_alert, hold=3600, latest=untold.last, events=count)

    def _p0_alert(self, release: Release, arm: Arm, metric: Metric, failures: Counts) -> Alert:
        if metric.family == "judge":
            why = "One verdict of a judge rolls nothing back."
        elif release.baseline:
            why = f"{release.baseline} has no clean record on it either, so the statistical test decides."
        else:
            why = "It has no baseline to go back to."
        times = times_text(int(failures.failed.sum()))
        return release_alert(
            self.deployment,
            release,
            "p0_failure",
            f"{release.service} {release.version} failed the P0 criterion {metric.name} {times}. {why}",
            severity="critical" if metric.family == "rule" else "warning",
            metric=metric.name,
            since=failures.first * 60,
            advice="Read the examples, and put right what was done to those users.",
            examples=example_links(self.deployment, metric, arm.within(failures.first, failures.last)),
        )

    def _check_quiet(self, release: Release) -> None:
        """Reports a canary that stopped sending, as a crashed one does. An old version stops at a rollout's end."""
        traffic = self.deployment.traffic
        last = int((release.last_seen or 0) // 60)
        if release.decision != "wait" or release.baseline not in traffic or self.deployment.last - last > DAY:
            return
        was_replaced = any(sessions.first > traffic[release.version].first for sessions in traffic.values())
        if was_replaced or traffic[release.baseline].last <= last:
            return
        alert = release_alert(
            self.deployment,
            release,
            "version_quiet",
            f"{release.service} {release.version} has sent no session since {time_text(last * 60)},"
            f" while {release.baseline} goes on. It is still undecided.",
            since=release.last_seen,
            advice="If it was not taken out on purpose, see whether it runs and can export its traces.",
        )
        self.incidents.report(("quiet", release.version), lambda: alert, hold=0)
