"""Cuts each metric's counts for a release: side by side while both versions serve, and then before against after."""

from dataclasses import dataclass

from alerts.compare import (
    compare_over_time,
    compare_side_by_side,
    coverage_of_criterion,
    coverage_of_signal,
    with_difference,
)
from alerts.evidence import CAN_HOLD, Comparison, Coverage, P0Failures
from alerts.standards import Standard, standards_of
from alerts.stats.canary import side_by_side
from alerts.stats.drift import LEAST_REFERENCE, episodes
from tracejury.monitor.diagnosis import Diagnoser, of_the_agent
from tracejury.monitor.load import NO_END, WEEK, Arm, Deployment, Sample
from tracejury.monitor.metrics import Metric
from tracejury.monitor.pairing import Pairing
from tracejury.store.counts import Counted


@dataclass(slots=True, frozen=True)
class Comparer:
    deployment: Deployment
    diagnoser: Diagnoser
    pairing: Pairing
    seeks_clearance: bool  # A release that is already promoted need not be cleared again.

    def compare_all(self, metrics: list[Metric]) -> list[Comparison]:
        """Returns the comparisons that moved most clearly first."""
        everyone = self.deployment.every_version
        # A known signal that nobody posts takes no share of the error rate.
        present = [item for item in metrics if item.role != "advisory" or self._has_counts(item, everyone)]
        standards = standards_of([metric.contender for metric in present], self.deployment.config)
        found = [self._compare(metric, standard) for metric, standard in zip(present, standards, strict=True)]
        return sorted(found, key=_notability)

    def p0_failures(self, metrics: list[Metric], own: Arm) -> list[P0Failures]:
        """Returns each P0 rule that the release has failed, with the baseline's record on it."""
        found = []
        for metric in metrics:
            if not (metric.is_p0 and metric.family == "rule"):
                continue
            failures = self.deployment.failures(metric, own.within(0, self.pairing.own.last))
            if not failures.total:
                continue
            last_week = self.pairing.baseline.within(failures.last - WEEK, NO_END)
            verdicts = self.deployment.tally(Counted.RULE_VERDICTS, last_week, metric, everyone=True)
            failed_turns = self.deployment.tally(Counted.FAILED_TURNS, last_week, metric, everyone=True)
            found.append(
                P0Failures(
                    criterion=metric.name,
                    scorer_version=metric.scorer_version,
                    failures=failures.total,
                    first_failed_at=failures.first * 60.0,
                    baseline_checked=int(verdicts.total - verdicts.unknown.sum() - verdicts.unresolved.sum()),
                    baseline_failures=failed_turns.total,
                )
            )
        return found

    def against_the_past(self, metrics: list[Metric], earlier: Arm) -> list[Comparison]:
        """Sets the release against a version that no longer serves. It is for the report, and decides nothing."""
        standards = standards_of([metric.contender for metric in metrics], self.deployment.config)
        found = []
        for metric, standard in zip(metrics, standards, strict=True):
            if metric.gates:
                own, before = self.deployment.counts(metric, self.pairing.own, earlier)
                blank = metric.blank_comparison("before_after")
                found.append(compare_over_time(blank, own, before, standard, seeks_clearance=False))
        return sorted(found, key=_notability)

    def _has_counts(self, metric: Metric, arm: Arm) -> bool:
        return not metric.signal or bool(self.deployment.tally(metric.counted, arm, metric).total)

    def _compare(self, metric: Metric, standard: Standard) -> Comparison:
        """Returns the more telling comparison, where a release was first a canary and then served alone."""
        pairing = self.pairing
        found = []
        if pairing.cutover > pairing.own.first:
            found.append(self._side_by_side(metric, standard))
        alone = pairing.own.within(pairing.cutover, self.deployment.last)
        if not found or self.deployment.tally(Counted.SESSIONS, alone).total:
            found.append(self._before_and_after(metric, standard))
        return max(found, key=_how_telling)

    def _side_by_side(self, metric: Metric, standard: Standard) -> Comparison:
        pairing = self.pairing
        own_arm, baseline_arm = pairing.arms_in_view()
        all_own, all_baseline = self.deployment.counts(metric, own_arm, baseline_arm, pairing.by_turn)
        blank = metric.blank_comparison("canary")
        blank.by_turn = pairing.by_turn and metric.by_turn
        blank.coverage = self._coverage(metric, Sample(own_arm, all_own), Sample(baseline_arm, all_baseline))

        own, baseline = side_by_side(all_own, all_baseline)
        result = compare_side_by_side(blank, own, baseline, standard, self.seeks_clearance)
        if result.worse:
            result.diagnosis = of_the_agent(self.deployment, Sample(own_arm, own), Sample(baseline_arm, baseline))
        return with_difference(result, own, baseline)

    def _before_and_after(self, metric: Metric, standard: Standard) -> Comparison:
        pairing = self.pairing
        length = self.deployment.reference_minutes
        start = max(pairing.cutover, pairing.own.first)
        after = pairing.own.within(start, start + length)
        before = pairing.history.within(pairing.cutover - length, pairing.cutover - 1)
        own, reference = self.deployment.counts(metric, after, before)
        blank = metric.blank_comparison("before_after")
        blank.coverage = self._coverage(metric, Sample(after, own), Sample(before, reference))

        if reference.total < LEAST_REFERENCE:
            result = compare_over_time(blank, own, reference, standard, seeks_clearance=False)
            result.better = False
            result.note = f"the time before it has {reference.total} of the {LEAST_REFERENCE} sessions that are needed"
            return result
        episode = next(episodes(reference, own, metric.ratio), None) if reference.scored else None
        if episode and not episode.from_start:  # A fault that came later is drift, and not the release's doing.
            own = own.between(start, episode.onset - 1)
        if not (episode and episode.from_start):
            return compare_over_time(blank, own, reference, standard, self.seeks_clearance)

        after = after.within(start, episode.ended or after.last)
        own = own.between(after.first, after.last)
        result = compare_over_time(blank, own, reference, standard, seeks_clearance=False)
        result.diagnosis = self.diagnoser.diagnose(
            self.deployment, metric, Sample(after, own), Sample(before, reference)
        )
        if result.diagnosis:
            result.worse = result.diagnosis.cause == "agent"
            result.leans = "worse" if result.worse else None  # A rise that the judge or the traffic made is no lean.
            result.since = own.first * 60.0
            result.proven_at = episode.alarm * 60.0
        return result

    def _coverage(self, metric: Metric, own: Sample, baseline: Sample) -> Coverage:
        own_sessions = self.deployment.settled_sessions(metric, own.arm)
        if metric.signal is None:
            return coverage_of_criterion(own.counts, baseline.counts, own_sessions)
        baseline_sessions = self.deployment.settled_sessions(metric, baseline.arm)
        return coverage_of_signal(own.counts, baseline.counts, own_sessions, baseline_sessions)


def _how_telling(item: Comparison) -> tuple[bool, bool, bool, bool, int]:
    """Ranks a proven fault over a diagnosed change, that over a clearance, and then the larger sample first."""
    return item.worse and item.is_large, item.worse, item.diagnosis is not None, item.cleared, item.own.scored


def _notability(item: Comparison) -> tuple[bool, bool, bool, bool, float]:
    """Sorts what is worse first, then what is better, what leans, and what can decide; each by its size."""
    size = abs(item.own.rate - item.baseline.rate) if item.own.scored and item.baseline.scored else -1
    return not item.worse, not item.better, not item.leans, item.role not in CAN_HOLD or size <= 0, -size
