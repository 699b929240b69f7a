"""Compares one release against its baseline, metric by metric: side by side while both serve, and then before against
after.
"""

from dataclasses import dataclass

import numpy as np

from alerts.evidence import Comparison, Method, P0Failures, Side
from alerts.stats.canary import EValues, evidence_worse, side_by_side
from alerts.stats.counts import Counts
from alerts.stats.drift import LEAST_REFERENCE, episodes
from alerts.stats.promotion import Clearance, clear_alone, clear_canary
from alerts.stats.rates import interval
from tracejury.monitor.diagnosis import Diagnoser, of_the_agent
from tracejury.monitor.load import NO_END, WEEK, Arm, Deployment, Sample
from tracejury.monitor.metrics import Metric
from tracejury.monitor.pairing import Pairing
from tracejury.store.counts import Counted

_PATH_POINTS = 80
_NOTICES_ARE_RARER = (
    5  # A notice needs this many times the evidence of a rollback, so that together they stay near alpha.
)


@dataclass(slots=True, frozen=True)
class Comparer:
    deployment: Deployment
    diagnoser: Diagnoser
    pairing: Pairing
    seeks_clearance: bool  # A release that is already promoted need not be cleared again.

    def compare_all(self, metrics: list[Metric]) -> list[Comparison]:
        alpha = self.deployment.config.alpha
        gating = sum(metric.gates for metric in metrics)
        to_roll_back = gating / alpha
        to_notify = _NOTICES_ARE_RARER * (len(metrics) - gating) / alpha
        return [self._compare(metric, to_roll_back if metric.gates else to_notify) for metric in metrics]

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

    def _compare(self, metric: Metric, threshold: float) -> Comparison:
        """Returns the more telling comparison, where a release was first a canary and then served alone."""
        pairing = self.pairing
        found = []
        if pairing.cutover > pairing.own.first:
            found.append(self._side_by_side(metric, threshold))
        alone = pairing.own.within(pairing.cutover, self.deployment.last)
        if not found or self.deployment.tally(Counted.SESSIONS, alone).total:
            found.append(self._before_and_after(metric))
        return max(found, key=lambda item: (item.worse, item.diagnosis is not None, item.cleared, item.own.scored))

    def _side_by_side(self, metric: Metric, threshold: float) -> Comparison:
        pairing = self.pairing
        config = self.deployment.config
        own_arm = pairing.own.within(pairing.own.first, pairing.cutover - 1)
        baseline_arm = pairing.baseline.within(pairing.own.first, pairing.cutover - 1)
        own, baseline = side_by_side(*self.deployment.counts(metric, own_arm, baseline_arm, pairing.by_turn))
        evidence = evidence_worse(own, baseline, metric.ratio)

        result = _rates(metric, "canary", own, baseline)
        result.by_turn = pairing.by_turn and metric.by_turn
        result.evidence = evidence.peak
        result.threshold = threshold
        result.path = _path(evidence)
        proven = evidence.first_reached(threshold)
        if proven is not None:
            result.worse = True
            result.proven_at = proven * 60.0
            result.since = _onset(evidence, proven) * 60.0
            result.diagnosis = of_the_agent(self.deployment, Sample(own_arm, own), Sample(baseline_arm, baseline))
        elif metric.gates and self.seeks_clearance:
            _add_clearance(result, clear_canary(own, baseline, config.tolerance, config.margin))
        return result

    def _before_and_after(self, metric: Metric) -> Comparison:
        pairing = self.pairing
        config = self.deployment.config
        length = self.deployment.reference_minutes
        start = max(pairing.cutover, pairing.own.first)
        after = pairing.own.within(start, start + length)
        before = pairing.history.within(pairing.cutover - length, pairing.cutover - 1)
        own, reference = self.deployment.counts(metric, after, before)

        result = _rates(metric, "before_after", own, reference)
        if reference.total < LEAST_REFERENCE:
            result.note = (
                f"the time before it has {reference.total} of the {LEAST_REFERENCE} sessions that a comparison needs"
            )
            return result
        episode = next(episodes(reference, own, metric.ratio), None) if reference.scored else None
        if episode and episode.from_start:
            after = after.within(start, episode.ended or after.last)
            own = own.between(after.first, after.last)
            diagnosis = self.diagnoser.diagnose(self.deployment, metric, Sample(after, own), Sample(before, reference))
            if diagnosis:
                result = _rates(metric, "before_after", own, reference)
                result.diagnosis = diagnosis
                result.worse = diagnosis.cause == "agent"
                result.since = own.first * 60.0
                result.proven_at = episode.alarm * 60.0
        elif metric.gates and self.seeks_clearance:
            usual = float((reference.failed / reference.probability).sum() / reference.total)
            _add_clearance(result, clear_alone(own, max(config.margin, config.tolerance * usual), usual))
        return result


def _rates(metric: Metric, method: Method, own: Counts, baseline: Counts) -> Comparison:
    return Comparison(
        metric=metric.name,
        family=metric.family,
        gates=metric.gates,
        method=method,
        own=_side(own),
        baseline=_side(baseline),
    )


def _side(counts: Counts) -> Side:
    if not counts.scored:
        return Side()
    rate = interval(counts.rate, counts.effective_size)
    return Side(rate=rate.rate, low=rate.low, high=rate.high, scored=counts.scored)


def _path(evidence: EValues) -> list[tuple[float, float]]:
    """Returns enough points of the evidence for a chart, its peak among them."""
    if not len(evidence.minutes):
        return []
    evenly_spaced = np.linspace(0, len(evidence.minutes) - 1, _PATH_POINTS).astype(int)
    shown = np.union1d(evenly_spaced, [evidence.log_e.argmax()])
    powers_of_ten = evidence.log_e / np.log(10)
    return [(float(evidence.minutes[at] * 60), round(float(powers_of_ten[at]), 2)) for at in shown]


def _onset(evidence: EValues, proven: int) -> float:
    """Returns the minute that the trouble began in: where the evidence turned, if it was first for the release."""
    lowest = evidence.log_e[evidence.minutes <= proven].argmin()
    had_been_for_it = evidence.log_e[lowest] < -1
    return float(evidence.minutes[lowest if had_been_for_it else 0])


def _add_clearance(comparison: Comparison, clearance: Clearance) -> None:
    comparison.cleared = clearance.cleared
    comparison.minutes_left = clearance.minutes
    comparison.ruled_out_ratio = clearance.ratio
    comparison.ruled_out_rate = clearance.bound
