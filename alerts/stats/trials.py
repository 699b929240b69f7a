"""Fixed-sample statistics for offline runs. Trials of one task are alike, so it is tasks that are resampled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, ndtri

from alerts.stats.counts import Array
from alerts.stats.rates import Rate, wilson

_RESAMPLES = 4000
_Z, _Z_WITH_POWER = float(ndtri(0.975)), float(ndtri(0.975) + ndtri(0.8))

Tally = tuple[int, int]  # of one task: how many trials passed, and of how many


def pass_at(k: int, tasks: Sequence[Tally]) -> float:
    """The chance that at least one of k trials passes."""
    return float(np.mean([1 - math.comb(n - c, k) / math.comb(n, k) for c, n in tasks]))


def pass_hat(k: int, tasks: Sequence[Tally]) -> float:
    """The chance that all of k trials pass."""
    return float(np.mean([math.comb(c, k) / math.comb(n, k) for c, n in tasks]))


def _resampled_means(values: Array) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(values), counts / len(values), _RESAMPLES)
    return draws @ distinct / len(values)  # type: ignore[no-any-return]


def pass_rate(tasks: Sequence[Tally]) -> Rate:
    rates = np.array([c / n for c, n in tasks])
    # Resampling few tasks, or tasks that are all alike, would claim a certainty that they do not give.
    if len(rates) < 20 or set(rates) <= {0, 1} or not np.ptp(rates):
        return wilson(float(rates.sum()), len(rates))
    low, high = np.percentile(_resampled_means(rates), [2.5, 97.5])
    return Rate(float(rates.mean()), float(low), float(high))


def mcnemar(gained: int, lost: int) -> float:
    """Exact, and two-sided."""
    return min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5))) if gained + lost else 1.0


@dataclass(slots=True, frozen=True)
class Paired:
    change: float
    p: float
    method: str
    tasks_needed: int  # to tell a change of this size, or else the least that matters, four times in five


def paired(own: Sequence[Tally], baseline: Sequence[Tally], least_change: float) -> Paired:
    changes = np.array([c1 / n1 - c0 / n0 for (c1, n1), (c0, n0) in zip(own, baseline, strict=True)])
    if set(changes) <= {-1, 0, 1}:
        p, method = mcnemar(int((changes > 0).sum()), int((changes < 0).sum())), "exact McNemar"
    else:
        means = _resampled_means(changes)
        tail = (1 + min((means <= 1e-12).sum(), (means >= -1e-12).sum())) / (1 + _RESAMPLES)
        # However they are resampled, k tasks that differ can show no more than k tosses of a coin.
        p, method = min(1.0, max(2 * float(tail), mcnemar(0, int(np.count_nonzero(changes))))), "paired bootstrap"
    size = max(abs(float(changes.mean())), least_change, 0.005)
    needed = math.ceil(_Z_WITH_POWER**2 * (float(changes.var()) or size) / size**2)
    return Paired(float(changes.mean()), p, method, max(needed, len(changes) + 1))


def cases_for_margin(rate: float, margin: float) -> int:
    return math.ceil(_Z**2 * rate * (1 - rate) / margin**2)


def cases_for_each_arm(first: float, second: float) -> int:
    """Unpaired, with a power of 0.8."""
    pooled = (first + second) / 2
    return math.ceil(2 * _Z_WITH_POWER**2 * pooled * (1 - pooled) / (first - second) ** 2)
