"""Takes each release of a deployment through compare, decide and explain, and stores the result."""

import math
from dataclasses import replace
from typing import NamedTuple

from alerts.decide import Ground, Ruling, decide, is_withdrawn
from alerts.evidence import Comparison, ReleaseEvidence, RunningDeadline
from alerts.notify.alert import AlertKind
from alerts.stats.baseline import choose_baseline, release_order
from tracejury.monitor.compare import Comparer
from tracejury.monitor.diagnosis import Diagnoser
from tracejury.monitor.explain import explain
from tracejury.monitor.load import DAY, NO_END, Arm, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.monitor.offline_scores import compare_offline, offline_holds
from tracejury.monitor.overrides import with_override
from tracejury.monitor.pairing import Pairing, arm_of_change, pair
from tracejury.store import documents
from tracejury.store.counts import Counted
from tracejury.store.releases import Change, Declaration, Release
from tracejury.store.signals import offline_scores

_SETTLED = 6 * 60  # After this many minutes alone, a fault that began with a release and has not shown is a slow one.


class ReviewedRelease(NamedTuple):
    release: Release
    arm: Arm  # These are its sessions that count.


class ReleaseReview:
    """Decides on each release of one deployment, for one look."""

    def __init__(
        self, deployment: Deployment, metrics: list[Metric], changes: list[Change], diagnoser: Diagnoser
    ) -> None:
        self._deployment = deployment
        self._store = deployment.store
        self._metrics = metrics
        self._changes = changes
        self._diagnoser = diagnoser
        self._stored = {release.version: release for release in documents.every(self._store, Release, *deployment.key)}
        self._offline_scores = offline_scores(self._store, deployment.service)
        self._sound_versions: list[str] = []  # These are the versions reviewed so far that were not rolled back.

    def review_all(self) -> list[ReviewedRelease]:
        """Reviews the versions oldest first, since each one's baseline depends on the decisions before it."""
        releases = {version: self._of_version(version) for version in self._deployment.traffic}
        first_seen = {version: release.first_seen or NO_END * 60.0 for version, release in releases.items()}
        order = release_order(self._deployment.traffic, first_seen)

        reviewed = []
        for version in order:
            release = releases[version]
            declared = self._declaration(release)
            self._withdraw_if_unfounded(release)
            if release.decision != "rollback":
                release.baseline = declared.baseline or self._inferred_baseline(release, releases, order)
            reviewed.append(self._review(release, Arm((version,)), declared))
            if release.decision != "rollback":
                self._sound_versions.append(version)
        for change in self._changes:
            release = self._current(change.name)
            release.first_seen = change.at
            arm = arm_of_change(self._deployment, change, self._changes, newest=order[-1:])
            reviewed.append(self._review(release, arm, self._declaration(release)))
        return reviewed

    def _current(self, version: str) -> Release:
        key = self._deployment.key
        release = self._stored.get(version) or Release(
            service=key.service, environment=key.environment, version=version
        )
        return with_override(self._store, release).model_copy()

    def _of_version(self, version: str) -> Release:
        release = self._current(version)
        if version in self._deployment.first_seen:
            release.first_seen = min(release.first_seen or math.inf, self._deployment.first_seen[version])
        return release

    def _declaration(self, release: Release) -> Declaration:
        return documents.get(self._store, Declaration, *release.key) or Declaration()

    def _inferred_baseline(self, release: Release, releases: dict[str, Release], order: list[str]) -> str | None:
        promoted = {name: other.decided_at or 0 for name, other in releases.items() if other.decision == "promote"}
        rolled_back = {name for name, other in releases.items() if other.decision == "rollback"}
        inferred = choose_baseline(release.version, order, self._deployment.traffic, promoted, rolled_back)
        if inferred is None and release.decision == "promote":  # Its baseline's counts have grown too old.
            return release.baseline
        return inferred

    def _withdraw_if_unfounded(self, release: Release) -> None:
        if release.kind != "p0_failure":
            return
        for metric in self._metrics:
            if (metric.name, metric.scorer_version) != (release.metric, release.scorer_version):
                continue
            failures = self._deployment.tally(Counted.FAILED_TURNS, Arm((release.version,)), metric, everyone=True)
            if is_withdrawn(release.proven_at or 0, self._deployment.last * 60, failures.total):
                release.decision = "wait"
                release.kind = None
                release.metric = ""

    def _review(self, release: Release, arm: Arm, declared: Declaration) -> ReviewedRelease:
        deployment = self._deployment
        served = deployment.tally(Counted.SESSIONS, arm, everyone=True)
        mixed = deployment.tally(Counted.MIXED_SESSIONS, arm, everyone=True)
        release.versions = list(arm.versions)
        release.last_seen = served.last * 60.0 if served.total else None
        release.mixed_share = mixed.total / max(1, served.total)
        release.offline = compare_offline(release, self._offline_scores) or release.offline
        if release.overridden_at:  # What the person has already seen cannot decide again.
            arm = arm.within(int(release.overridden_at // 60) + 1, arm.last)

        gone_for = deployment.last - served.last if served.total and release.metrics else 0
        is_worth_a_look = gone_for <= (DAY if deployment.in_depth else 60)
        if release.decision != "rollback" and is_worth_a_look:
            pairing = pair(deployment, release, arm, self._changes, self._sound_versions)
            evidence = self._gather_evidence(release, arm, pairing, declared)
            ruling = decide(evidence)
            self._record(release, ruling, evidence, pairing)

        if release != self._stored.get(release.version):
            documents.put(self._store, release, *release.key)
            self._stored[release.version] = release
        return ReviewedRelease(release, arm)

    def _gather_evidence(
        self, release: Release, arm: Arm, pairing: Pairing | None, declared: Declaration
    ) -> ReleaseEvidence:
        deployment = self._deployment
        evidence = ReleaseEvidence(
            now=deployment.now,
            standing=release.decision,
            has_baseline=pairing is not None,
            is_quiet=deployment.is_quiet(release.version),
            deadline=self._deadline(release, declared, pairing),
        )
        if pairing is None:
            return evidence
        alone_for = deployment.last - pairing.cutover
        if release.decision == "promote" and alone_for > deployment.reference_minutes:
            return evidence  # From here on, it is only watched for drift against itself.

        comparer = Comparer(deployment, self._diagnoser, pairing, seeks_clearance=release.decision == "wait")
        has_settled = bool(release.metrics) and alone_for > _SETTLED
        return replace(
            evidence,
            comparisons=None if has_settled and not deployment.in_depth else comparer.compare_all(self._metrics),
            p0_failures=comparer.p0_failures(self._metrics, arm),
            baseline_was_rolled_back=bool(release.baseline and self._current(release.baseline).decision == "rollback"),
            alone_since=pairing.cutover * 60,
        )

    def _deadline(self, release: Release, declared: Declaration, pairing: Pairing | None) -> RunningDeadline | None:
        default = self._deployment.config.deadline if pairing else None
        deadline = declared.deadline or default
        if not (deadline and release.first_seen and release.last_seen):
            return None
        due = max(release.first_seen, release.overridden_at) + deadline.after
        return RunningDeadline(deadline.then, deadline.after, due, is_declared=declared.deadline is not None)

    def _record(self, release: Release, ruling: Ruling, evidence: ReleaseEvidence, pairing: Pairing | None) -> None:
        if evidence.comparisons is not None:
            release.metrics = list(evidence.comparisons)
        if ruling.ground == Ground.NOTHING_NEW:
            return
        release.reasons = explain(ruling, evidence, release, self._deployment, pairing)
        if ruling.decision == release.decision:
            return
        release.decision = ruling.decision
        release.decided_at = evidence.now
        if ruling.by_deadline and evidence.deadline:
            release.proven_at = evidence.deadline.due
            release.kind = "deadline_passed" if ruling.decision == "rollback" else None
        elif ruling.p0:
            release.kind = "p0_failure"
            release.metric = ruling.p0.criterion
            release.scorer_version = ruling.p0.scorer_version
            release.proven_at = ruling.p0.first_failed_at
        elif ruling.decision == "rollback":
            release.kind = _kind_of_regression(release, ruling.metrics[0])
            release.metric = ruling.metrics[0].metric
            release.proven_at = ruling.metrics[0].proven_at


def _kind_of_regression(release: Release, worst: Comparison) -> AlertKind:
    if offline_holds(release):
        return "offline_online_divergence"
    return "canary_regression" if worst.method == "canary" else "before_after_regression"
