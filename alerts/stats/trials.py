"""Gives fixed-sample statistics for offline runs. Trials of one task are alike, so it is tasks that are resampled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, ndtri

from alerts.stats.counts import Array
from alerts.stats.rates import Rate, wilson

_RESAMPLES = 4000
_LEAST_TASKS_TO_RESAMPLE = 20
_SMALLEST_CHANGE = 0.005
_ROUNDING_ERROR = 1e-12
_Z = float(ndtri(0.975))
_Z_WITH_POWER = float(ndtri(0.975) + ndtri(0.8))

Tally = tuple[int, int]  # A tally says how many of a task's trials passed, and how many there were.


def pass_at(k: int, tasks: Sequence[Tally]) -> float:
    """Returns the chance that at least one of k trials passes, averaged over the tasks."""
    return float(np.mean([1 - math.comb(total - passed, k) / math.comb(total, k) for passed, total in tasks]))


def pass_hat(k: int, tasks: Sequence[Tally]) -> float:
    """Returns the chance that all of k trials pass, averaged over the tasks."""
    return float(np.mean([math.comb(passed, k) / math.comb(total, k) for passed, total in tasks]))


def _resampled_means(values: Array) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(values), counts / len(values), _RESAMPLES)
    return draws @ distinct / len(values)  # type: ignore[no-any-return]


def _task_rates(tasks: Sequence[Tally]) -> Array:
    return np.array([passed / total for passed, total in tasks])


def pass_rate(tasks: Sequence[Tally]) -> Rate:
    """Returns the mean of the tasks' pass rates, with a 95% interval."""
    rates = _task_rates(tasks)
    # Resampling few tasks, or tasks that are all alike, would claim a certainty that they do not give.
    if len(rates) < _LEAST_TASKS_TO_RESAMPLE or set(rates) <= {0, 1} or not np.ptp(rates):
        return wilson(float(rates.sum()), len(rates))
    low, high = np.percentile(_resampled_means(rates), [2.5, 97.5])
    return Rate(float(rates.mean()), float(low), float(high))


def mcnemar(gained: int, lost: int) -> float:
    """Returns the two-sided p-value of McNemar's exact test."""
    changed = gained + lost
    if not changed:
        return 1.0
    one_tail = float(bdtr(min(gained, lost), changed, 0.5))
    return min(1.0, 2 * one_tail)


@dataclass(slots=True, frozen=True)
class Paired:
    change: float
    p: float
    method: str
    tasks_needed: int  # So many would show this change, or else the least that matters, four times in five.


def paired(own: Sequence[Tally], baseline: Sequence[Tally], least_change: float) -> Paired:
    """Compares two runs task by task. Both must list the same tasks in the same order."""
    pairs = zip(_task_rates(own), _task_rates(baseline), strict=True)
    changes = np.array([own_rate - baseline_rate for own_rate, baseline_rate in pairs])
    if set(changes) <= {-1, 0, 1}:
        method = "exact McNemar"
        p = mcnemar(gained=int((changes > 0).sum()), lost=int((changes < 0).sum()))
    else:
        method = "paired bootstrap"
        p = _bootstrap_p(changes)
    mean_change = float(changes.mean())
    change_to_show = max(abs(mean_change), least_change, _SMALLEST_CHANGE)
    variance = float(changes.var()) or change_to_show
    needed = math.ceil(_Z_WITH_POWER**2 * variance / change_to_show**2)
    return Paired(mean_change, p, method, max(needed, len(changes) + 1))


def _bootstrap_p(changes: Array) -> float:
    """Returns the two-sided p-value of the claim that the tasks' mean change is zero."""
    means = _resampled_means(changes)
    not_above_zero = (means <= _ROUNDING_ERROR).sum()
    not_below_zero = (means >= -_ROUNDING_ERROR).sum()
    one_tail = (1 + min(not_above_zero, not_below_zero)) / (1 + _RESAMPLES)
    # However they are resampled, k tasks that differ can show no more than k tosses of a coin.
    least_p = mcnemar(0, int(np.count_nonzero(changes)))
    return min(1.0, max(2 * float(one_tail), least_p))


def cases_for_margin(rate: float, margin: float) -> int:
    """Returns how many cases put the 95% interval of a rate within the margin on either side."""
    return math.ceil(_Z**2 * rate * (1 - rate) / margin**2)


def cases_for_each_arm(first: float, second: float) -> int:
    """Returns how many cases each of two unpaired arms needs, to tell these rates apart four times in five."""
    pooled = (first + second) / 2
    return math.ceil(2 * _Z_WITH_POWER**2 * pooled * (1 - pooled) / (first - second) ** 2)
