"""Confidence intervals and fixed-sample tests for the difference between two failure rates."""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np
from scipy.special import betaln, ndtr, rel_entr, xlogy

from alerts.stats.canary import Bet, failures_at_worst
from alerts.stats.counts import Counts
from alerts.stats.rates import Rate, interval

_ENOUGH = 20  # The e-value that gives an anytime-valid 95% bound.
_STEPS = 1000  # Bounds are found to a tenth of a point.
_MOST_BUCKETS = 240  # A longer comparison is put into wider buckets, since each bound takes ten passes over it.


def difference_side_by_side(candidate: Counts, baseline: Counts) -> Rate:
    """Return the candidate's rate minus the baseline's, with a confidence sequence from inverting the canary test."""
    width = math.ceil((candidate.last - candidate.first + 1) / _MOST_BUCKETS)
    candidate_scored = _among_scored(candidate, width)
    baseline_scored = _among_scored(baseline, width)
    change = candidate.rate - baseline.weighted_like(candidate).rate
    low = _lower_bound(Bet(candidate_scored, baseline_scored), change)
    high = -_lower_bound(Bet(baseline_scored, candidate_scored), -change)
    return Rate(change, low, high)


def difference_over_time(candidate: Counts, before: Counts) -> Rate:
    """Return the rate minus its earlier value. The bounds allow for repeated evaluation, but not for time trends."""
    now = _running_interval(candidate.rate, candidate.effective_size)
    then = interval(before.rate, before.effective_size)
    change = now.rate - then.rate
    down = math.hypot(now.rate - now.low, then.high - then.rate)
    up = math.hypot(now.high - now.rate, then.rate - then.low)
    return Rate(change, change - down, change + up)


def largest_rise(candidate: Counts, baseline: Counts) -> float:
    """Return the fixed-sample upper confidence bound on the rise in the failure rate.

    `not_applicable` verdicts count as passes, and missing verdicts are left out. Without verdicts the bound is 1.
    """
    sides = []
    for arm in (candidate, baseline.weighted_like(candidate)):
        arm = replace(arm, passed=np.maximum(arm.passed, arm.picked - arm.failed - arm.unknown - arm.unresolved))
        if not arm.scored:
            return 1.0
        sides.append(interval(arm.rate, arm.effective_size))
    now, then = sides
    return now.rate - then.rate + math.hypot(now.high - now.rate, then.rate - then.low)


def p_of_worse(suspect: Counts, reference: Counts, ratio: float = 1.0) -> float:
    """Return the one-sided p-value that the suspect arm fails over `ratio` times as often as the reference arm.

    The test is a fixed-sample likelihood-ratio test with a continuity correction.
    """
    worst = failures_at_worst(reference, suspect)
    reference = replace(reference, failed=worst, passed=np.minimum(reference.passed, reference.picked - worst))
    sizes = np.array([suspect.effective_size, reference.effective_size])
    rates = np.array([max(0.0, suspect.rate - 0.5 / sizes[0]), min(1.0, ratio * reference.rate)])
    if rates[0] <= rates[1]:
        return 1.0
    pooled = sizes @ rates / sizes.sum()
    deviance = 2 * sizes @ (rel_entr(rates, pooled) + rel_entr(1 - rates, 1 - pooled))
    return float(ndtr(-math.sqrt(max(0.0, deviance))))


def _among_scored(arm: Counts, width: int) -> Counts:
    """Return the arm restricted to passes and failures, in buckets of `width` minutes."""
    scored = arm.failed + arm.passed
    share_scored = (scored / arm.probability).sum() / (arm.picked / arm.probability).sum()
    units = np.where(arm.probability == 1, scored, arm.units * share_scored)
    plain = replace(arm.without("unknown", "unresolved"), minute=arm.minute // width, units=units, picked=scored)
    return plain.merged()


def _lower_bound(bet: Bet, estimate: float) -> float:
    steps = range(-_STEPS + 1, math.floor(estimate * _STEPS) + 1)
    ruled_out = bisect_left(steps, True, key=lambda step: bet.evidence(shift=step / _STEPS).latest < _ENOUGH)
    return (steps.start + ruled_out - 1) / _STEPS


def _running_interval(rate: float, size: float) -> Rate:
    """Return a 95% confidence sequence for a rate, from a beta-binomial mixture."""
    failed = rate * size
    passed = size - failed
    candidates = np.linspace(0, 1, _STEPS + 1)
    log_mixture = betaln(failed + 1, passed + 1)
    log_e = log_mixture - xlogy(failed, candidates) - xlogy(passed, 1 - candidates)
    possible = np.r_[rate, candidates[log_e < math.log(_ENOUGH)]]
    return Rate(rate, float(possible.min()), float(possible.max()))
