"""Weighted failure rates and their intervals."""

import math
from dataclasses import dataclass

from scipy.special import betaincinv

from alerts.stats.counts import Counts


@dataclass(slots=True, frozen=True)
class Sums:
    """Over scored sessions, with w = 1/probability and y = 1 for a failure. A user's own sums are W and Y."""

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
    """The 95% Korn–Graubard interval, clustered by user."""
    p = min(1.0, sums.wy / sums.w)
    size = sums.w**2 / sums.ww
    spread = sums.user_yy - 2 * p * sums.user_wy + p * p * sums.user_ww
    if sums.users > 1 and spread > 1e-9 * sums.user_ww and 0 < p < 1:
        size = min(size, p * (1 - p) / (sums.users / (sums.users - 1) * spread / sums.w**2))
    return interval(p, size)


def interval(p: float, size: float) -> Rate:
    """Clopper–Pearson at an effective sample size."""
    low = float(betaincinv(size * p, size - size * p + 1, 0.025)) if p > 0 else 0.0
    high = float(betaincinv(size * p + 1, size - size * p, 0.975)) if p < 1 else 1.0
    return Rate(p, low, high)


def risk_ratio(exposed: Counts, unexposed: Counts) -> Rate:
    """How many times as often the first group fails, with a 95% interval. Half a case keeps an empty cell finite."""
    logs, variance = [], 0.0
    for group in (exposed, unexposed):
        size = group.effective_size
        cases = group.rate * size + 0.5
        logs.append(math.log(cases / (size + 0.5)))
        variance += 1 / cases - 1 / (size + 0.5)
    centre, spread = logs[0] - logs[1], 1.96 * math.sqrt(max(variance, 0))
    return Rate(math.exp(centre), math.exp(centre - spread), math.exp(centre + spread))


def difference_z(first: float, first_size: float, second: float, second_size: float) -> float:
    """The first share less the second, in standard errors."""
    pooled = (first * first_size + second * second_size) / (first_size + second_size)
    variance = pooled * (1 - pooled) * (1 / first_size + 1 / second_size)
    return (first - second) / math.sqrt(variance) if variance > 0 else 0.0


def wilson(successes: float, total: float) -> Rate:
    z = 1.959963984540054
    centre = successes + z * z / 2
    spread = z * math.sqrt(successes * (total - successes) / total + z * z / 4)
    low, high = (centre - spread) / (total + z * z), (centre + spread) / (total + z * z)
    return Rate(successes / total, max(0.0, low), min(1.0, high))


def corrected_rate(judged: Rate, among_fails: Rate, among_passes: Rate) -> Rate:
    """A judge's failure rate, corrected by the labelled failure rates of random draws from its fails and its passes."""
    g, a, b = judged.rate, among_fails.rate, among_passes.rate
    p = g * a + (1 - g) * b
    down = math.hypot(g * (a - among_fails.low), (1 - g) * (b - among_passes.low), (a - b) * (g - judged.low))
    up = math.hypot(g * (among_fails.high - a), (1 - g) * (among_passes.high - b), (a - b) * (judged.high - g))
    return Rate(p, max(0.0, p - down), min(1.0, p + up))
