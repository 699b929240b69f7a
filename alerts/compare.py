"""Turns one metric's counts in a release and in its baseline into a comparison, by that metric's standard."""

import numpy as np

from alerts.evidence import Comparison, Coverage, Difference, Side
from alerts.standards import Standard
from alerts.stats.canary import Bet, EValues, evidence_worse
from alerts.stats.counts import Counts
from alerts.stats.difference import difference_over_time, difference_side_by_side, p_of_worse
from alerts.stats.promotion import Clearance, clear_alone, clear_canary
from alerts.stats.rates import Rate, interval

_PATH_POINTS = 80
_SURELY_MISSED = 5  # Where this many verdicts or values were to be expected, none at all is no accident.
_SURELY_POSTED = 20  # If neither version has a value after this many sessions, nobody is posting it.
_MOSTLY = 0.5


def compare_side_by_side(
    blank: Comparison, own: Counts, baseline: Counts, standard: Standard, seeks_clearance: bool
) -> Comparison:
    """Fills in a comparison from two arms that served at the same time, as `side_by_side` returns them."""
    own = own.pooled()
    baseline = baseline.pooled()
    result = _with_rates(blank, own, baseline, standard)
    against = Bet(own, baseline)
    evidence = against.evidence(standard.ratio)
    result.evidence = evidence.peak
    result.threshold = standard.threshold
    result.path = _path(evidence)
    proven = evidence.first_reached(standard.threshold)
    if proven is not None:
        result.worse = True
        result.proven_at = proven * 60.0
        result.since = _onset(evidence, proven) * 60.0
        result.is_large = against.evidence(standard.ratio, standard.large_rise).peak >= standard.threshold
    else:
        result.better = evidence_worse(baseline, own, standard.ratio).peak >= standard.threshold
    if result.gates and seeks_clearance and not result.worse:
        _add_clearance(result, clear_canary(own, baseline, standard.tolerance))
    return result


def compare_over_time(
    blank: Comparison, own: Counts, before: Counts, standard: Standard, seeks_clearance: bool
) -> Comparison:
    """Fills in a comparison of a release with the time before it. Whether it is worse is for a diagnosis to say."""
    result = _with_rates(blank, own, before, standard)
    if own.scored and before.scored:
        result.difference = _as_difference(difference_over_time(own, before))
        result.is_large = not standard.large_rise or result.difference.low > 100 * standard.large_rise
        result.better = result.difference.high < 0
    if result.gates and seeks_clearance and before.total:
        usual = float((before.failed / before.probability).sum() / before.total)
        _add_clearance(result, clear_alone(own, usual, standard.tolerance))
    return result


def with_difference(comparison: Comparison, own: Counts, baseline: Counts) -> Comparison:
    """Adds the size of a side-by-side difference. It is for the report, and no decision depends on it."""
    if not (own.scored and baseline.scored and (own.rate or baseline.rate)):
        return comparison
    difference = _as_difference(difference_side_by_side(own.pooled(), baseline.pooled()))
    # The bounds go by the latest evidence, while a proof stands once it has been reached.
    if comparison.worse and difference.points > 0:
        difference.low = max(0.0, difference.low)
    if comparison.better and difference.points < 0:
        difference.high = min(0.0, difference.high)
    comparison.difference = difference
    return comparison


def coverage_of_signal(own: Counts, baseline: Counts, own_sessions: int, baseline_sessions: int) -> Coverage:
    """Says whether a signal has values on the release, and if not, why. The counts are of whole arms."""
    expected = baseline.scored * own_sessions / max(1, baseline_sessions)
    # A release may really get half as much feedback, but hardly a quarter.
    if expected - 4 * own.scored >= _SURELY_MISSED:
        return "gap"
    if own.scored:
        return "compared"
    is_never_posted = not baseline.scored and own_sessions >= _SURELY_POSTED
    return "gap" if is_never_posted else "pending"


def coverage_of_criterion(own: Counts, baseline: Counts, own_sessions: int) -> Coverage:
    """Says whether a criterion has verdicts on the release, and if not, why. The counts are of whole arms."""
    if not own_sessions:
        return "pending"
    picked = own.picked.sum()
    missing = (own.unknown.sum() + own.unresolved.sum()) / picked if picked else 1.0
    always_missing = baseline.unknown.sum() / max(1, baseline.picked.sum())
    if missing - always_missing >= _MOSTLY:
        return "gap"
    if own.scored:
        return "compared"
    if missing:
        return "not_captured"
    # Every verdict so far says that it does not apply. That may be chance, if it seldom applies on the baseline.
    expected = baseline.scored * picked / max(1, baseline.picked.sum())
    return "not_applicable" if not baseline.scored or expected >= _SURELY_MISSED else "pending"


def _with_rates(blank: Comparison, own: Counts, baseline: Counts, standard: Standard) -> Comparison:
    result = blank.model_copy(update={"own": _side(own), "baseline": _side(baseline)})
    if own.scored and baseline.scored:
        if p_of_worse(own, baseline, standard.ratio) < standard.lean_level:
            result.leans = "worse"
        elif p_of_worse(baseline, own, standard.ratio) < standard.lean_level:
            result.leans = "better"
    return result


def _side(counts: Counts) -> Side:
    if not counts.scored:
        return Side()
    rate = interval(counts.rate, counts.effective_size)
    return Side(rate=rate.rate, low=rate.low, high=rate.high, scored=counts.scored)


def _as_difference(change: Rate) -> Difference:
    return Difference(points=100 * change.rate, low=100 * change.low, high=100 * change.high)


def _path(evidence: EValues) -> list[tuple[float, float]]:
    """Returns enough points of the evidence for a chart, its peak among them."""
    if not len(evidence.minutes):
        return []
    evenly_spaced = np.linspace(0, len(evidence.minutes) - 1, _PATH_POINTS).astype(int)
    shown = np.union1d(evenly_spaced, [evidence.log_e.argmax()])
    times = evidence.minutes[shown] * 60.0
    powers_of_ten = np.round(evidence.log_e[shown] / np.log(10), 2)
    return list(zip(times.tolist(), powers_of_ten.tolist(), strict=True))


def _onset(evidence: EValues, proven: int) -> float:
    """Returns the minute that the trouble began in: where the evidence turned, if it was first for the release."""
    lowest = evidence.log_e[evidence.minutes <= proven].argmin()
    had_been_for_it = evidence.log_e[lowest] < -1
    return float(evidence.minutes[lowest if had_been_for_it else 0])


def _add_clearance(comparison: Comparison, clearance: Clearance) -> None:
    comparison.cleared = clearance.cleared
    comparison.minutes_left = clearance.minutes
