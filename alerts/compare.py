"""Comparison of one metric between a candidate and its baseline, at the thresholds of its `Standard`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alerts.evidence import GATING, NEEDS_NON_INFERIORITY, Comparison, Coverage, Difference, SegmentResult, Side
from alerts.standards import GROSS_RISE, SEGMENTS_SHARE, Standard
from alerts.stats.canary import Bet, EValues, evidence_worse
from alerts.stats.counts import Array, Counts
from alerts.stats.difference import difference_over_time, difference_side_by_side, largest_rise, p_of_worse
from alerts.stats.promotion import NonInferiority, non_inferiority_over_time, non_inferiority_side_by_side
from alerts.stats.rates import Rate, interval
from alerts.stats.validity import Segment

_NAMING_LEVEL = 0.05
_LEAST_SEGMENT_E_VALUE = 2  # Below this e-value, a segment's fixed-sample test is never significant, and is skipped.
_PATH_POINTS = 80
_SURELY_MISSED = 5  # Expected number of verdicts or values from which having none counts as a gap.
_SURELY_POSTED = 20  # Sessions after which a signal with no values counts as never posted.
_MOSTLY = 0.5
_FEW_CORRECTIONS = 0.05


class Subgroups(NamedTuple):
    """Two concurrent arms, and the segments of their strata that are tested one by one."""

    candidate: Counts
    baseline: Counts
    segments: Sequence[Segment]


def compare_side_by_side(
    blank: Comparison,
    candidate: Counts,
    baseline: Counts,
    standard: Standard,
    tests_non_inferiority: bool,
    segments: Sequence[Segment] = (),
    weight: float = 1.0,
    topics: Subgroups | None = None,
) -> Comparison:
    """Complete the comparison `blank` for two concurrent arms, as `side_by_side` returns them.

    Each of the `segments` is tested too, and each of the `topics`, which have strata of their own because the overall
    test must not adjust for them. `weight` is the inverse design effect: under 1 where users repeat.
    """
    counted = candidate.scored, baseline.scored
    candidate, baseline = candidate.scaled(weight), baseline.scaled(weight)
    result = _with_rates(blank, candidate, baseline.weighted_like(candidate), standard)
    result.own.scored, result.baseline.scored = counted
    against = Bet(candidate, baseline)
    tests = [(against, Subgroups(candidate, baseline, segments))]
    if topics:
        topics = Subgroups(topics.candidate.scaled(weight), topics.baseline.scaled(weight), topics.segments)
        tests.append((Bet(topics.candidate, topics.baseline), topics))
    has_segments = standard.tests_segments and candidate.failed.any() and any(item.segments for _, item in tests)
    evidence = against.evidence(standard.ratio)
    result.evidence = evidence.peak
    result.threshold = standard.threshold / (1 - SEGMENTS_SHARE) if has_segments else standard.threshold
    result.path = _path(evidence)
    _add_proof(result, against, standard, result.threshold)
    if not result.worse and baseline.failed.any():
        result.better = evidence_worse(baseline, candidate, standard.ratio).peak >= standard.threshold
    if has_segments:
        _test_segments(result, tests, standard, weight)
    if result.role in NEEDS_NON_INFERIORITY and tests_non_inferiority and not result.worse:
        _add_non_inferiority(result, non_inferiority_side_by_side(candidate, baseline, standard.tolerance))
        result.may_be_gross = not result.cleared and largest_rise(candidate, baseline) >= GROSS_RISE
    return result


def _add_proof(
    result: Comparison, against: Bet, standard: Standard, threshold: float, strata: Array | None = None
) -> bool:
    """Mark the result as worse if the e-value in these strata has reached the threshold, and return whether it has."""
    evidence = against.evidence(standard.ratio, strata=strata)
    proven = evidence.first_reached(threshold)
    if proven is None:
        return False
    if not result.worse:
        result.worse = True
        result.proven_at = proven * 60.0
        result.since = _onset(evidence, proven) * 60.0
    result.is_large |= against.evidence(standard.ratio, standard.large_rise, strata).peak >= threshold
    return True


def _test_segments(
    result: Comparison, tests: Sequence[tuple[Bet, Subgroups]], standard: Standard, weight: float
) -> None:
    """Test each segment with a Bonferroni correction, and add those that are proven or trend worse to the result."""
    is_worse_overall = result.worse
    segments = [(against, arms, segment) for against, arms in tests for segment in arms.segments]
    threshold = standard.threshold * len(segments) / SEGMENTS_SHARE
    for against, arms, segment in segments:
        is_proven = _add_proof(result, against, standard, threshold, segment.strata)
        peak = against.evidence(standard.ratio, strata=segment.strata).peak
        if not is_proven and (peak < _LEAST_SEGMENT_E_VALUE or not (is_worse_overall or result.role in GATING)):
            continue
        candidate = arms.candidate.in_strata(segment.strata)
        baseline = arms.baseline.in_strata(segment.strata).weighted_like(candidate)
        # Once the whole is proven worse, naming a segment decides nothing, and needs only its own error rate.
        level = (_NAMING_LEVEL if is_worse_overall else standard.trend_level) / len(segments)
        if (
            candidate.scored
            and baseline.scored
            and (is_proven or p_of_worse(candidate, baseline, standard.ratio) < level)
        ):
            is_proven |= is_worse_overall
            sides = [
                _side(arm).model_copy(update={"scored": round(arm.scored / weight)}) for arm in (candidate, baseline)
            ]
            found = SegmentResult(
                name=segment.name, own=sides[0], baseline=sides[1], proven=is_proven, topic=segment.topic
            )
            if segment.unprompted is not None:
                found.is_causal = against.evidence(standard.ratio, strata=segment.unprompted).peak >= threshold
            result.segments.append(found)
    result.segments.sort(key=lambda item: (not item.proven, item.baseline.rate - item.own.rate))
    result.only_in_segments = (
        bool(result.segments) and not is_worse_overall and (result.worse or result.leans != "worse")
    )
    if result.segments and not (result.worse and result.leans == "better"):
        result.leans = "worse"


def with_unmatched(result: Comparison, unmatched: Counts, baseline: Counts, standard: Standard) -> Comparison:
    """Test the candidate's sessions that have no baseline in their stratum against the whole baseline.

    Their segments may just be harder, so they can only make the result trend worse.
    """
    if result.worse or not (unmatched.scored and baseline.scored):
        return result
    if p_of_worse(unmatched, baseline, standard.ratio) < standard.trend_level * SEGMENTS_SHARE:
        name = "segments with no like baseline"
        result.segments.append(SegmentResult(name=name, own=_side(unmatched), baseline=_side(baseline), proven=False))
        result.leans = "worse"
    return result


def has_only_failures(*arms: Counts) -> bool:
    """Return whether only a signal's bad values are posted, apart from a few corrections."""
    return bool(sum(arm.passed.sum() for arm in arms) <= _FEW_CORRECTIONS * sum(arm.failed.sum() for arm in arms))


def allow_for_missing(among_values: Comparison, bad_of_all: Comparison, without_good: Comparison) -> Comparison:
    """Drop those findings on an outcome that do not survive an intention-to-treat analysis.

    A release can change which sessions have a value. So `among_values` is checked against two comparisons over all
    sessions: of the share with a bad value, and of the share with no good one.
    """
    result = among_values.model_copy()
    result.worse &= bad_of_all.worse
    if without_good.own.rate >= without_good.baseline.rate:
        result.better = False
        result.leans = None if result.leans == "better" else result.leans
    return result


def compare_over_time(
    blank: Comparison, candidate: Counts, before: Counts, standard: Standard, tests_non_inferiority: bool
) -> Comparison:
    """Complete the before-and-after comparison `blank`. The caller sets `worse`, from the drift diagnosis."""
    scored = before.scored
    if (reweighted := before.weighted_like(candidate)).scored:
        before = reweighted
    result = _with_rates(blank, candidate, before, standard)
    result.baseline.scored = scored
    if candidate.scored and before.scored:
        result.difference = _as_difference(difference_over_time(candidate, before))
        result.is_large = not standard.large_rise or result.difference.low > 100 * standard.large_rise
        result.better = result.difference.high < 0
    if result.role in NEEDS_NON_INFERIORITY and tests_non_inferiority and before.total:
        usual = float((before.failed / before.probability).sum() / before.total)
        _add_non_inferiority(result, non_inferiority_over_time(candidate, usual, standard.tolerance))
    result.may_be_gross = not result.cleared and largest_rise(candidate, before) >= GROSS_RISE
    return result


def with_difference(comparison: Comparison, candidate: Counts, baseline: Counts) -> Comparison:
    """Add the difference and its confidence interval to a side-by-side comparison. No decision depends on them."""
    if not (candidate.scored and baseline.scored and (candidate.rate or baseline.rate)):
        return comparison
    difference = _as_difference(difference_side_by_side(candidate, baseline))
    # The bounds use the latest e-value, while a rejection stands once the threshold has been crossed.
    if comparison.worse and not comparison.only_in_segments and difference.points > 0:
        difference.low = max(0.0, difference.low)
    if comparison.better and difference.points < 0:
        difference.high = min(0.0, difference.high)
    comparison.difference = difference
    return comparison


def coverage_of_signal(
    candidate: Counts, baseline: Counts, candidate_sessions: int, baseline_sessions: int
) -> Coverage:
    """Classify whether the candidate has the values of a signal that its baseline leads one to expect."""
    if not candidate_sessions:
        return "pending"
    expected = baseline.scored * candidate_sessions / max(1, baseline_sessions)
    # A release may really get half as much feedback, but hardly a quarter.
    if expected - 4 * candidate.scored >= _SURELY_MISSED:
        return "gap"
    if candidate.scored:
        return "compared"
    is_never_posted = not baseline.scored and candidate_sessions >= _SURELY_POSTED
    return "gap" if is_never_posted else "pending"


def coverage_of_criterion(candidate: Counts, baseline: Counts, candidate_sessions: int) -> Coverage:
    """Classify whether the candidate has the verdicts of a criterion that its baseline leads one to expect."""
    if not candidate_sessions:
        return "pending"
    picked = candidate.picked.sum()
    missing = (candidate.unknown.sum() + candidate.unresolved.sum()) / picked if picked else 1.0
    always_missing = baseline.unknown.sum() / max(1, baseline.picked.sum())
    if missing - always_missing >= _MOSTLY:
        return "gap"
    if candidate.scored:
        return "compared"
    if missing:
        return "not_captured"
    # Every verdict so far says that it does not apply. That may be chance, if it seldom applies on the baseline.
    expected = baseline.scored * picked / max(1, baseline.picked.sum())
    return "not_applicable" if not baseline.scored or expected >= _SURELY_MISSED else "pending"


def _with_rates(blank: Comparison, candidate: Counts, baseline: Counts, standard: Standard) -> Comparison:
    result = blank.model_copy(update={"own": _side(candidate), "baseline": _side(baseline), "segments": []})
    if candidate.scored and baseline.scored:
        if p_of_worse(candidate, baseline, standard.ratio) < standard.trend_level:
            result.leans = "worse"
        elif p_of_worse(baseline, candidate, standard.ratio) < standard.trend_level:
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
    """Return a downsampled series of the log10 e-value for a chart, including its peak."""
    if not len(evidence.minutes):
        return []
    evenly_spaced = np.linspace(0, len(evidence.minutes) - 1, _PATH_POINTS).astype(int)
    shown = np.union1d(evenly_spaced, [evidence.log_e.argmax()])
    times = evidence.minutes[shown] * 60.0
    powers_of_ten = np.round(evidence.log_e[shown] / np.log(10), 2)
    return list(zip(times.tolist(), powers_of_ten.tolist(), strict=True))


def _onset(evidence: EValues, proven: int) -> float:
    """Estimate the regression's first minute: the e-value's minimum if it fell at first, and else the start."""
    lowest = evidence.log_e[evidence.minutes <= proven].argmin()
    had_been_for_it = evidence.log_e[lowest] < -1
    return float(evidence.minutes[lowest if had_been_for_it else 0])


def _add_non_inferiority(comparison: Comparison, tested: NonInferiority) -> None:
    comparison.cleared = tested.is_shown
    comparison.minutes_left = tested.minutes
