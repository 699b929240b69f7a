"""Alert conditions that follow from a release's decision and comparisons."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from alerts.decide import better_outcomes
from alerts.evidence import CAN_HOLD, PROXIES, Comparison
from alerts.notify.alert import Alert, AlertKind, Severity
from alerts.notify.wording import GOOD_SHARE, time_text, times_text
from alerts.stats.baseline import is_quiet, last_return
from alerts.stats.counts import Counts
from tracejury.monitor.alert.groups import Condition
from tracejury.monitor.alert.incidents import IncidentTracker
from tracejury.monitor.examples import example_links
from tracejury.monitor.load import DAY, Arm, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.monitor.offline_scores import offline_totals
from tracejury.monitor.report import add_report, describe_difference, leading_member
from tracejury.store.releases import Release

ADVICE_BY_CAUSE = {
    "judge": "Leave the agent alone. Pin the judge's model, and calibrate it again.",
    "traffic": "Leave the release alone. See whether the agent needs work for that segment.",
    "unclear": "Read the examples, and see whether the agent leads users to that topic.",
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
    """The alert conditions of one release in one evaluation."""

    deployment: Deployment
    metrics: list[Metric]
    incidents: IncidentTracker
    release: Release
    arm: Arm

    def conditions(self) -> Iterator[Condition]:
        release = self.release
        is_version = release.version in self.deployment.traffic
        is_gone = self._is_gone()
        for metric in self.metrics if release.overridden_at else ():  # A person has dealt with what it said.
            self.incidents.resolve(("p0", release.version, metric.name), opened_before=release.overridden_at)
        if release.decision == "rollback":
            yield from self._rollback(is_gone)
            return
        if not is_gone:
            yield from self._hold()
            yield from self._watched()
        if is_version:
            yield from self._p0s()
        if is_version and is_gone and not release.held:
            yield from self._quiet()

    def _is_gone(self) -> bool:
        if self.release.version in self.deployment.traffic:
            return self.deployment.is_quiet(self.release.version)
        return self.arm.last < self.deployment.last  # A declared change is gone once a later one has replaced it.

    def _alert(self, kind: AlertKind, summary: str, **facts: Any) -> Alert:
        return release_alert(self.deployment, self.release, kind, summary, **facts)

    @property
    def _name(self) -> str:
        return f"{self.release.service} {self.release.version}"

    @property
    def _is_observing(self) -> bool:
        return self.deployment.config.mode == "observe" and not self.release.is_by_hand

    def _rollback(self, is_gone: bool) -> Iterator[Condition]:
        release = self.release
        returned = None if self._is_observing else self._minute_of_return()
        subject = "rollback", release.version, release.overridden_at, release.proven_at, self._is_observing
        # A rollback alerts once even if the version has already stopped serving, and resolves when it stops.
        goes_on = self.incidents.is_open(subject) and not is_gone and not returned
        if release.kind and (goes_on or not self.incidents.last(*subject)):
            # A manual rollback is never grouped.
            cause = release.version if release.kind == "rollback_by_hand" else release.metric
            yield Condition(release, subject, lambda: self._rollback_alert(is_gone), cause)
        if returned:
            yield from self._return(returned)

    def _minute_of_return(self) -> int | None:
        traffic = self.deployment.traffic
        version = self.release.version
        if version not in traffic:
            return None
        return last_return(traffic[version], self.deployment.others(version), int((self.release.proven_at or 0) // 60))

    def _rollback_alert(self, is_gone: bool) -> Alert:
        release = self.release
        assert release.kind
        if is_gone:
            undo = "It no longer serves. Do not deploy it again."
        else:
            undo = f"Send its traffic back to {release.baseline}." if release.baseline else "Undo the change."
        opening = (
            f"Observe mode: {self._name} would be rolled back." if self._is_observing else f"Roll back {self._name}."
        )
        alert = self._alert(
            release.kind,
            " ".join([opening, *release.reasons]),
            action="rollback",
            severity="warning" if is_gone else "critical",
            advice=f"{undo} If this is wrong, override it on the release's page.",
        )
        if self._is_observing:
            alert.action = "notify"
            alert.severity = "info"
        self._add_figures(alert)
        alert.since = alert.since or release.proven_at
        return alert

    def _hold(self) -> Iterator[Condition]:
        if self.release.held:
            subject = "held", self.release.version, self.release.overridden_at
            yield Condition(self.release, subject, self._hold_alert, cause=self.release.metric)

    def _hold_alert(self) -> Alert:
        alert = self._alert(
            "release_held",
            f"Look at {self._name}. {self.release.headline}",
            severity="info" if self._is_observing else "warning",
            advice="Decide on the release's page. No deadline will promote it.",
        )
        self._add_figures(alert)
        return alert

    def _add_figures(self, alert: Alert) -> None:
        release = self.release
        if deciding := next((item for item in release.metrics if item.metric == release.metric), None):
            self._add_comparison(alert, deciding)
        if totals := offline_totals(release):
            alert.offline = totals.own
            alert.baseline_offline = totals.baseline
        add_report(alert, release)

    def _add_comparison(self, alert: Alert, item: Comparison) -> None:
        """Add a comparison's figures and examples to the alert. For a group of rules, name the one that rose most."""
        alert.since = item.since
        alert.diagnosis = item.diagnosis
        named = leading_member(item, self.release.metrics) or item
        alert.metric = named.metric
        alert.rate = named.own.rate
        alert.baseline_rate = named.baseline.rate
        topic = next((segment.topic for segment in item.segments[:1]), "")
        for metric in self.metrics:
            if (metric.name, metric.family) == (named.metric.removesuffix(GOOD_SHARE), named.family):
                alert.examples = example_links(self.deployment, metric, self.arm, topic)

    def _return(self, returned: int) -> Iterator[Condition]:
        release = self.release
        traffic = self.deployment.traffic
        if is_quiet(traffic[release.version].between(returned, self.arm.last), self.deployment.others(release.version)):
            return
        alert = self._alert(
            "rolled_back_version_returned",
            f"{self._name} was rolled back, and is serving again. {release.headline}",
            action="rollback",
            severity="critical",
            metric=release.metric,
            since=returned * 60,
            advice="Take it out again. If it has been fixed under the same version, override the decision.",
        )
        yield Condition(release, ("returned", release.version, returned), alert.model_copy)

    def _watched(self) -> Iterator[Condition]:
        """Yield one condition for all the proven rises that decide nothing."""
        release = self.release
        if release.held:  # The alert for the hold lists them all.
            return
        severities = {metric.name: metric.severity for metric in self.metrics}
        worse = [item for item in release.metrics if item.metric in severities and self._needs_notice(item)]
        told = [item for item in worse if severities[item.metric] == "warning"] or worse
        if told:
            severity = severities[told[0].metric]
            subject = "watched", release.version, severity
            yield Condition(
                release, subject, lambda: self._watched_alert(told, severity), told[0].metric, resolve_after=900
            )

    def _needs_notice(self, item: Comparison) -> bool:
        if not item.diagnosis or item.role == "member":
            return False
        is_excused = item.role in PROXIES and bool(better_outcomes(self.release.metrics))
        was_accepted = item.role in CAN_HOLD and self.release.is_by_hand
        return not is_excused and not was_accepted

    def _watched_alert(self, worse: list[Comparison], severity: Severity) -> Alert:
        rates = [describe_difference(item, self.release.baseline) for item in worse]
        alert = self._alert(
            "watched_regression",
            " ".join([f"{self._name}:", *rates]),
            severity=severity,
            advice="This cannot roll a release back. Read the examples, and override the decision if it should.",
        )
        self._add_comparison(alert, worse[0])
        if alert.diagnosis and alert.diagnosis.cause != "agent":
            alert.kind = "drift"
            alert.advice = ADVICE_BY_CAUSE[alert.diagnosis.cause]
        return alert

    def _p0s(self) -> Iterator[Condition]:
        for metric in self.metrics:
            if not metric.is_p0:
                continue
            # A visit that began before an override may fail after it, so the whole release is counted.
            failures = self.deployment.failures(metric, Arm(self.arm.versions))
            count = int(failures.failed.sum())
            subject = "p0", self.release.version, metric.name
            earlier = self.incidents.last(*subject)
            if not earlier:
                unreported = self.deployment.failures_after_override(metric, self.arm, self.release.overridden_at)
            elif (
                not (unreported := failures.between(earlier.latest + 1, self.arm.last)).total and count > earlier.events
            ):
                unreported = failures  # A late failure counts at an old minute, and shows only in the count.
            if unreported.total:
                make_alert = functools.partial(self._p0_alert, metric, unreported)
                yield Condition(
                    self.release,
                    subject,
                    make_alert,
                    metric.name,
                    resolve_after=3600,
                    latest=unreported.last,
                    events=count,
                )

    def _p0_alert(self, metric: Metric, failures: Counts) -> Alert:
        release = self.release
        if metric.family == "judge":
            why = "One verdict of a judge rolls nothing back."
        elif release.hold == "unproven_p0":
            why = "Too few sessions of its baseline have been checked to blame the release, so it is held."
        elif release.is_by_hand:
            why = f"A person has set it to {release.decision}."
        elif release.baseline:
            why = f"{release.baseline} has no clean record on it either, so the statistical test decides."
        else:
            why = "It has no baseline to go back to."
        return self._alert(
            "p0_failure",
            f"{self._name} failed the P0 criterion {metric.name} {times_text(int(failures.failed.sum()))}. {why}",
            severity="critical" if metric.family == "rule" else "warning",
            metric=metric.name,
            since=failures.first * 60,
            advice="Read the examples, and put right what was done to those users.",
            examples=example_links(self.deployment, metric, Arm(self.arm.versions, failures.first, failures.last)),
        )

    def _quiet(self) -> Iterator[Condition]:
        """Yield a condition if a canary stopped sending, as after a crash. An old version is free to stop."""
        release = self.release
        traffic = self.deployment.traffic
        last = int((release.last_seen or 0) // 60)
        if release.decision != "wait" or release.baseline not in traffic or self.deployment.last - last > DAY:
            return
        was_replaced = any(sessions.first > traffic[release.version].first for sessions in traffic.values())
        if was_replaced or traffic[release.baseline].last <= last:
            return
        alert = self._alert(
            "version_quiet",
            f"{self._name} has sent no session since {time_text(last * 60)}, while {release.baseline} goes on."
            " It is still undecided.",
            since=release.last_seen,
            advice="If it was not taken out on purpose, see whether it runs and can export its traces.",
        )
        yield Condition(release, ("quiet", release.version), alert.model_copy)
