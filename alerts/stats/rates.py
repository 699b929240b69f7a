"""Weighted failure rates, their confidence intervals, and fixed-sample tests between groups and over time."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from scipy.special import betainc, betaincinv

from alerts.stats.counts import Counts

Name = TypeVar("Name", bound=Hashable)

_Z_95 = 1.959963984540054
_ROUNDING_ERROR = 1e-9


@dataclass(slots=True, frozen=True)
class Sums:
    """Sufficient statistics of a weighted rate, summed over scored sessions.

    w is the inverse inclusion probability, and y is 1 for a failure. W and Y are one user's sums of w and of w·y.
    """

    users: int
    w: float
    wy: float
    ww: float  # Σ w²
    user_ww: float  # Σ W²
    user_wy: float  # Σ W·Y
    user_yy: float  # Σ Y²


@dataclass(slots=True, frozen=True)
class Rate:
    rate: float
    low: float
    high: float


def weighted_rate(sums: Sums) -> Rate:
    """Return the weighted failure rate with its 95% Korn–Graubard interval, clustered by user."""
    rate = min(1.0, sums.wy / sums.w)
    # Kish's effective sample size.
    size = sums.w**2 / sums.ww
    # Clustering by user reduces it further, through Σ (Y - rate·W)².
    squared_residuals = sums.user_yy - 2 * rate * sums.user_wy + rate * rate * sums.user_ww
    if sums.users > 1 and squared_residuals > _ROUNDING_ERROR * sums.user_ww and 0 < rate < 1:
        variance = sums.users / (sums.users - 1) * squared_residuals / sums.w**2
        size = min(size, rate * (1 - rate) / variance)
    return interval(rate, size)


def interval(p: float, size: float) -> Rate:
    """Return the rate `p` with its 95% Clopper–Pearson interval at an effective sample size."""
    low = float(betaincinv(size * p, size - size * p + 1, 0.025)) if p > 0 else 0.0
    high = float(betaincinv(size * p + 1, size - size * p, 0.975)) if p < 1 else 1.0
    return Rate(p, low, high)


def risk_ratio(exposed: Counts, unexposed: Counts) -> Rate:
    """Return the ratio of the two groups' failure rates, with a 95% interval."""
    exposed_log, exposed_variance = _log_risk(exposed)
    unexposed_log, unexposed_variance = _log_risk(unexposed)
    centre = exposed_log - unexposed_log
    spread = 1.96 * math.sqrt(max(exposed_variance + unexposed_variance, 0))
    return Rate(math.exp(centre), math.exp(centre - spread), math.exp(centre + spread))


def _log_risk(group: Counts) -> tuple[float, float]:
    """Return the log failure rate and its variance. A continuity correction keeps both finite with no failures."""
    size = group.effective_size
    cases = group.rate * size + 0.5
    return math.log(cases / (size + 0.5)), 1 / cases - 1 / (size + 0.5)


def difference_z(first: float, first_size: float, second: float, second_size: float) -> float:
    """Return the two-proportion z-score of the first rate minus the second."""
    pooled = (first * first_size + second * second_size) / (first_size + second_size)
    variance = pooled * (1 - pooled) * (1 / first_size + 1 / second_size)
    return (first - second) / math.sqrt(variance) if variance > 0 else 0.0


def wilson(successes: float, total: float) -> Rate:
    """Return the success rate with its 95% Wilson interval."""
    z_squared = _Z_95 * _Z_95
    centre = successes + z_squared / 2
    spread = _Z_95 * math.sqrt(successes * (total - successes) / total + z_squared / 4)
    low = (centre - spread) / (total + z_squared)
    high = (centre + spread) / (total + z_squared)
    return Rate(successes / total, max(0.0, low), min(1.0, high))


def corrected_rate(judged: Rate, among_fails: Rate, among_passes: Rate) -> Rate:
    """Correct a judge's failure rate by the labelled failure rates in random samples of its fails and its passes."""
    fails_share = judged.rate
    passes_share = 1 - judged.rate
    rate = fails_share * among_fails.rate + passes_share * among_passes.rate
    # The three estimates are independent, so their errors add in quadrature.
    contrast = among_fails.rate - among_passes.rate
    down = math.hypot(
        fails_share * (among_fails.rate - among_fails.low),
        passes_share * (among_passes.rate - among_passes.low),
        contrast * (judged.rate - judged.low),
    )
    up = math.hypot(
        fails_share * (among_fails.high - among_fails.rate),
        passes_share * (among_passes.high - among_passes.rate),
        contrast * (judged.high - judged.rate),
    )
    return Rate(rate, max(0.0, rate - down), min(1.0, rate + up))


def beyond_chance(p_values: Mapping[Name, float], alpha: float = 0.05) -> set[Name]:
    """Return the keys whose p-values are significant by Holm's method, at a family-wise error rate of `alpha`."""
    found: set[Name] = set()
    for name in sorted(p_values, key=p_values.__getitem__):
        if p_values[name] > alpha / (len(p_values) - len(found)):
            break
        found.add(name)
    return found


def excess_p(rate: float, size: float, other_rate: float, other_size: float) -> float:
    """Return the one-sided p-value that a group fails more often than the others.

    The test is binomial, conditional on the total of failures. It is conservative, and takes fractional sample sizes.
    """
    cases = rate * size
    if not cases:
        return 1.0
    return float(betainc(cases, other_rate * other_size + 1, size / (size + other_size)))


_LATEST_CASES = 10  # Cases that estimate the rate. More would let an early burst hide a continuing trickle.
_CHANCE = 0.001  # Significance level. Strict, since every problem is tested at every page view.
_TIMES_THE_LONGEST_PAUSE = 3


def is_resolved(cases: Sequence[int], sessions: Sequence[int]) -> bool:
    """Return whether a failure has stopped, given its cases and the scored sessions in each consecutive time bucket.

    At a steady rate, the probability that n cases all miss the last share q of sessions is (1 - q)^n. Cases also come
    in bursts, so the current gap must be several times as long as any earlier one, too.
    """
    places = [place for place, count in enumerate(cases) if count]
    if not places:
        return False
    quiet = sum(sessions[places[-1] + 1 :])
    pauses = [sum(sessions[before + 1 : after]) for before, after in itertools.pairwise(places)]
    if quiet <= _TIMES_THE_LONGEST_PAUSE * max(pauses, default=0):
        return False
    begin = 0
    count = 0
    for place in reversed(places):
        count += cases[place]
        if count > _LATEST_CASES:
            begin = place
            count -= 1  # This case only marks the start of the window.
            break
    return (1 - quiet / sum(sessions[begin:])) ** count < _CHANCE
