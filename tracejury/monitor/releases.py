"""Evaluation of each release in a deployment: compare, decide, explain and store."""

import math
from dataclasses import replace
from typing import NamedTuple

from alerts.decide import Ground, Ruling, decide, is_withdrawn
from alerts.evidence import Check, Decision, ReleaseEvidence, RunningDeadline
from alerts.stats.baseline import choose_baseline, release_order
from tracejury.monitor.behaviour import compare_behaviours
from tracejury.monitor.checklist import caveats, checklist
from tracejury.monitor.compare import Comparer
from tracejury.monitor.diagnosis import Diagnoser
from tracejury.monitor.examples import last_day
from tracejury.monitor.explain import explain, improvements
from tracejury.monitor.load import DAY, MOST_COMPARED, NO_END, Arm, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.monitor.offline_scores import compare_offline, passes_offline
from tracejury.monitor.pairing import Pairing, arm_of_change, pair
from tracejury.monitor.report import describe_difference, has_a_rate, report_lines
from tracejury.monitor.state import Evaluated, Withdrawn, advance, describe_override, with_override
from tracejury.monitor.validity import validity_checks
from tracejury.store.counts import Counted
from tracejury.store.releases import Change, Declaration, Override, Release
from tracejury.store.signals import OfflineScoreRow

_SETTLED = 6 * 60  # Minutes after a cut-over from which a release is compared only hourly.


_ENOUGH_TO_DESCRIBE = 100
_NOTABLY_MORE = 1.1  # Growth in sessions after which behaviour is compared again.


class ReviewedRelease(NamedTuple):
    release: Release
    arm: Arm  # The sessions that count for it.


class ReleaseReview:
    """One evaluation of all the releases of one deployment."""

    def __init__(
        self,
        deployment: Deployment,
        metrics: list[Metric],
        changes: list[Change],
        diagnoser: Diagnoser,
        offline_scores: list[OfflineScoreRow],
    ) -> None:
        self._deployment = deployment
        self._unit_of_work = deployment.unit_of_work
        self._metrics = metrics
        self._changes = changes
        self._diagnoser = diagnoser
        self._stored = {release.version: release for release in self._unit_of_work.every(Release, *deployment.key)}
        self._offline_scores = offline_scores
        self._to_describe: dict[str, tuple[Arm, Arm]] = {}
        self._decisions: dict[str, Decision] = {}  # By version, for those evaluated so far.
        self._sound_versions: list[str] = []  # Versions evaluated so far that are not rolled back.

    def review_all(self) -> list[ReviewedRelease]:
        """Evaluate the versions oldest first, since baselines depend on earlier decisions, and then the changes."""
        releases = {version: self._of_version(version) for version in self._deployment.traffic}
        first_seen = {version: release.first_seen or NO_END * 60.0 for version, release in releases.items()}
        compared = {version: self._deployment.traffic[version] for version in self._deployment.compared}
        order = release_order(compared, first_seen)

        reviewed = [self._uncompared(release) for version, release in releases.items() if version not in compared]
        for version in order:
            release = releases[version]
            declared = self._declaration(release)
            if self._is_unfounded(release):
                release = release.with_state(advance(release, Withdrawn()))
            if release.decision != "rollback":
                baseline = declared.baseline or self._inferred_baseline(release, releases, order)
                release = release.with_report(baseline=baseline)
            reviewed.append(self._review(release, Arm((version,)), declared))
            releases[version] = reviewed[-1].release
            self._decisions[version] = releases[version].decision
            if releases[version].decision != "rollback":
                self._sound_versions.append(version)
        for change in self._changes:
            release = self._current(change.name).with_report(first_seen=change.at)
            arm = arm_of_change(self._deployment, change, self._changes, newest=order[-1:])
            reviewed.append(self._review(release, arm, self._declaration(release)))

        compare_behaviours(self._deployment, list(self._to_describe.values()))
        reviewed = [ReviewedRelease(self._described(release), arm) for release, arm in reviewed]
        for release, _ in reviewed:
            if release != self._stored.get(release.version):
                self._unit_of_work.put(release, *release.key)
        return reviewed

    def _described(self, release: Release) -> Release:
        if release.version not in self._to_describe:
            return release
        behaviour = self._deployment.behaviours[self._to_describe[release.version]]
        return release.with_report(
            behaviour=behaviour, report=report_lines(release.metrics, release.baseline, behaviour)
        )

    def _current(self, version: str) -> Release:
        key = self._deployment.key
        release = self._stored.get(version) or Release(
            service=key.service, environment=key.environment, version=version
        )
        return with_override(release, self._unit_of_work.get(Override, *release.key))

    def _decision_on(self, version: str) -> Decision:
        return self._decisions.get(version) or self._current(version).decision

    def _uncompared(self, release: Release) -> ReviewedRelease:
        last_seen = self._deployment.traffic[release.version].last * 60.0
        release = release.with_report(versions=[release.version], last_seen=last_seen)
        if release.decision == "wait" and not release.metrics and not release.is_by_hand:
            headline = f"It is not compared, since {MOST_COMPARED} other versions have served later or more."
            release = release.with_report(headline=headline, reasons=[headline])
        return ReviewedRelease(release, Arm((release.version,)))

    def _of_version(self, version: str) -> Release:
        release = self._current(version)
        return release.with_report(first_seen=min(release.first_seen or math.inf, self._deployment.first_seen[version]))

    def _declaration(self, release: Release) -> Declaration:
        return self._unit_of_work.get(Declaration, *release.key) or Declaration()

    def _inferred_baseline(self, release: Release, releases: dict[str, Release], order: list[str]) -> str | None:
        promoted = {name: other.decided_at or 0 for name, other in releases.items() if other.decision == "promote"}
        rolled_back = {name for name, other in releases.items() if other.decision == "rollback"}
        inferred = choose_baseline(release.version, order, self._deployment.traffic, promoted, rolled_back)
        if inferred is None and release.decision == "promote":  # Its baseline's counts have left the window.
            return release.baseline
        return inferred

    def _is_unfounded(self, release: Release) -> bool:
        """Return whether the release was rolled back for a P0 failure that late spans have since undone."""
        if release.kind != "p0_failure" or release.is_by_hand:
            return False
        for metric in self._metrics:
            if (metric.name, metric.scorer_version) == (release.metric, release.scorer_version):
                failures = self._deployment.tally(Counted.FAILED_TURNS, Arm((release.version,)), metric, everyone=True)
                return is_withdrawn(release.proven_at or 0, self._deployment.last * 60, failures.total)
        return False

    def _review(self, release: Release, arm: Arm, declared: Declaration) -> ReviewedRelease:
        deployment = self._deployment
        served = deployment.tally(Counted.SESSIONS, arm, everyone=True)
        mixed = deployment.tally(Counted.MIXED_SESSIONS, arm, everyone=True)
        release = release.with_report(
            versions=list(arm.versions),
            last_seen=served.last * 60.0 if served.total else None,
            mixed_share=mixed.total / max(1, served.total),
        )
        release = release.with_report(offline=compare_offline(release, self._offline_scores) or release.offline)
        if release.overridden_at:  # What the person has already seen cannot decide again.
            arm = arm.within(int(release.overridden_at // 60) + 1, arm.last)

        gone_for = deployment.last - served.last if served.total and release.metrics else 0
        needs_evaluation = gone_for <= (DAY if deployment.in_depth else 60)
        if release.decision != "rollback" and needs_evaluation:
            pairing = pair(deployment, release, arm, self._changes, self._sound_versions)
            evidence = self._gather_evidence(release, arm, pairing, declared)
            ruling = decide(evidence)
            release = release.with_state(advance(release, Evaluated(ruling, evidence, passes_offline(release))))
            release = self._reported(release, ruling, evidence, pairing)
            last = next(((item.decision, item.held) for item in release.history[-1:]), (evidence.standing, False))
            if (release.decision, release.held) != last:
                release = release.with_decision_noted(deployment.now, release.headline)
        return ReviewedRelease(release, arm)

    def _gather_evidence(
        self, release: Release, arm: Arm, pairing: Pairing | None, declared: Declaration
    ) -> ReleaseEvidence:
        deployment = self._deployment
        evidence = ReleaseEvidence(
            now=deployment.now,
            standing=release.decision,
            standing_hold=release.hold,
            promoted_by_hand=release.decision == "promote" and release.is_by_hand,
            accepted=release.accepted,
            has_baseline=pairing is not None,
            is_quiet=deployment.is_quiet(release.version),
            deadline=self._deadline(release, declared, pairing),
        )
        if pairing is None:
            return evidence
        alone_for = deployment.last - pairing.cutover
        if release.decision == "promote" and alone_for > deployment.reference_minutes:
            return evidence  # From here on, only drift is monitored.

        comparer = Comparer(deployment, self._diagnoser, pairing, tests_non_inferiority=release.decision == "wait")
        is_compared = deployment.in_depth or not (release.metrics and alone_for > _SETTLED)
        checks = list(validity_checks(deployment, self._metrics, pairing, declared)) if is_compared else []
        if release.baseline and self._decision_on(release.baseline) == "rollback":
            # Non-inferiority to a bad version proves nothing.
            finding = f"its baseline, {release.baseline}, was itself rolled back"
            checks.insert(0, Check("baseline_rolled_back", "in_doubt", finding))
        return replace(
            evidence,
            comparisons=comparer.compare_all(self._metrics) if is_compared else None,
            p0_failures=comparer.p0_failures(self._metrics, arm, release.overridden_at),
            checks=checks,
            alone_since=pairing.cutover * 60,
        )

    def _deadline(self, release: Release, declared: Declaration, pairing: Pairing | None) -> RunningDeadline | None:
        default = self._deployment.config.deadline if pairing else None
        deadline = declared.deadline or default
        if not (deadline and release.first_seen and release.last_seen):
            return None
        due = max(release.first_seen, release.overridden_at) + deadline.after
        return RunningDeadline(deadline.then, deadline.after, due, is_declared=declared.deadline is not None)

    def _reported(
        self, release: Release, ruling: Ruling, evidence: ReleaseEvidence, pairing: Pairing | None
    ) -> Release:
        """Derive the report from the new state and its evidence. Parts with no new evidence stay as they were."""
        deployment = self._deployment
        if evidence.comparisons is not None:
            release = release.with_report(metrics=list(evidence.comparisons))
        if ruling.ground != Ground.NOTHING_NEW:
            assessment, headline, reasons = explain(ruling, evidence, release, deployment)
            if release.override and release.is_by_hand:
                reasons.append(describe_override(release.override))
            if pairing and any(check.name == "baseline_rolled_back" for check in evidence.checks):
                reasons += self._against_the_last_sound_version(release, pairing)
            release = release.with_report(assessment=assessment, headline=headline, reasons=[headline, *reasons])
        elif release.decision == "promote" and not release.is_by_hand and (headline := improvements(release)):
            release = release.with_report(assessment="better", headline=headline, reasons=[headline])
        if pairing is None or evidence.comparisons is None:
            return release
        if self._behaviour_is_stale(release, pairing):
            self._to_describe[release.version] = self._arms_to_describe(pairing)
        # Non-inferiority is no longer tested once a release is promoted, so it keeps the checklist of that moment.
        keeps_checklist = evidence.standing == release.decision == "promote"
        return release.with_report(
            report=report_lines(release.metrics, release.baseline, release.behaviour),
            caveats=caveats(release, deployment, pairing),
            checklist=release.checklist if keeps_checklist else checklist(evidence, release.baseline),
        )

    def _arms_to_describe(self, pairing: Pairing) -> tuple[Arm, Arm]:
        """Return the arms for comparing behaviour. A rolling update's overlap is too short to use."""
        candidate, baseline = pairing.arms_in_view()
        is_brief = self._deployment.tally(Counted.SESSIONS, baseline, everyone=True).total < _ENOUGH_TO_DESCRIBE
        return (pairing.candidate, pairing.history) if is_brief else (candidate, baseline)

    def _behaviour_is_stale(self, release: Release, pairing: Pairing) -> bool:
        stored = self._stored.get(release.version)
        if not (stored and stored.behaviour) or self._deployment.in_depth:
            return True
        if (stored.decision, stored.held, stored.baseline) != (release.decision, release.held, release.baseline):
            return True
        candidate, _ = self._arms_to_describe(pairing)
        day = last_day(self._deployment, candidate)
        sessions = self._deployment.tally(
            Counted.STARTED_SESSIONS, candidate.within(day.first, day.last), everyone=True
        )
        return sessions.total > _NOTABLY_MORE * stored.behaviour.own.sessions

    def _against_the_last_sound_version(self, release: Release, pairing: Pairing) -> list[str]:
        """Return reasons that compare the release with the last version not rolled back, since its baseline was."""
        opening = f"Its baseline, {release.baseline}, was rolled back, so only a person can promote it."
        if not self._sound_versions:
            return [opening]
        sound = self._sound_versions[-1]
        comparer = Comparer(self._deployment, self._diagnoser, pairing, tests_non_inferiority=False)
        past = comparer.against_the_past(self._metrics, Arm((sound,)))
        figures = [describe_difference(item, sound) for item in past if has_a_rate(item)]
        step = f"For a fair test, bring {sound} back beside it. Otherwise, override the decision."
        return [f"{opening} The last sound version is {sound}.", *figures, step]
