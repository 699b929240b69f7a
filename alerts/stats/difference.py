"""Says how large the difference between two failure rates is, and whether it leans one way."""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np
from scipy.special import betaln, ndtr, rel_entr, xlogy

from alerts.stats.canary import Bet, failures_at_worst
from alerts.stats.counts import Counts
from alerts.stats.rates import Rate, interval

_ENOUGH = 20  # At this e-value, a bound is wrong at most once in twenty, however often it is looked at.
_STEPS = 1000  # Bounds are found to a tenth of a point.
_MOST_BUCKETS = 240  # A longer comparison is put into wider buckets, since each bound takes ten passes over it.


def difference_side_by_side(own: Counts, baseline: Counts) -> Rate:
    """Returns own rate less the baseline's, with the bounds beyond which the canary test rules every value out."""
    width = math.ceil((own.last - own.first + 1) / _MOST_BUCKETS)
    own_scored = _among_scored(own, width)
    baseline_scored = _among_scored(baseline, width)
    change = own.rate - baseline.weighted_like(own).rate
    low = _lower_bound(Bet(own_scored, baseline_scored), change)
    high = -_lower_bound(Bet(baseline_scored, own_scored), -change)
    return Rate(change, low, high)


def difference_over_time(own: Counts, before: Counts) -> Rate:
    """Returns the same for a rate against its past. The bounds allow for repeated looks, but not for trends."""
    now = _running_interval(own.rate, own.effective_size)
    then = interval(before.rate, before.effective_size)
    change = now.rate - then.rate
    down = math.hypot(now.rate - now.low, then.high - then.rate)
    up = math.hypot(now.high - now.rate, then.rate - then.low)
    return Rate(change, change - down, change + up)


def largest_rise(own: Counts, baseline: Counts) -> float:
    """Return the largest rise that one fixed-sample test leaves possible, as a share of all that was put to the scorer.

    A session that a rule does not apply to cannot have failed it, but one without a verdict may have.
    """
    sides = []
    for arm in (own, baseline.weighted_like(own)):
        arm = replace(arm, passed=np.maximum(arm.passed, arm.picked - arm.failed - arm.unknown - arm.unresolved))
        if not arm.scored:
            return 1.0
        sides.append(interval(arm.rate, arm.effective_size))
    now, then = sides
    return now.rate - then.rate + math.hypot(now.high - now.rate, then.rate - then.low)


def p_of_worse(suspect: Counts, reference: Counts, ratio: float = 1.0) -> float:
    """Returns the one-sided p-value of a single, fixed look at whether the suspect fails over `ratio` times as often.

    It is a likelihood-ratio test, with half a failure taken off so that one or two rare failures prove nothing.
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
    """Returns the arm as if its passes and failures were all that it had, in buckets of `width` minutes."""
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
    """Returns the rates that a beta-binomial mixture, which may be looked at as often as one likes, leaves possible."""
    failed = rate * size
    passed = size - failed
    candidates = np.linspace(0, 1, _STEPS + 1)
    log_mixture = betaln(failed + 1, passed + 1)
    log_e = log_mixture - xlogy(failed, candidates) - xlogy(passed, 1 - candidates)
    possible = np.r_[rate, candidates[log_e < math.log(_ENOUGH)]]
    return Rate(rate, float(possible.min()), float(possible.max()))
