"""Fixed-sample statistics for offline runs. Trials of one task are correlated, so the task is the sampling unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from alerts.stats.counts import Array
from alerts.stats.paired import paired_test
from alerts.stats.rates import Rate, wilson

_RESAMPLES = 4000
_MIN_TASKS_TO_RESAMPLE = 20
_SMALLEST_CHANGE = 0.005
_Z = float(ndtri(0.975))
_Z_WITH_POWER = float(ndtri(0.975) + ndtri(0.8))

Tally = tuple[int, int]  # One task's (passed, total) trials.


def pass_at(k: int, tasks: Sequence[Tally]) -> float:
    """Return pass@k: the probability that at least one of k trials passes, averaged over tasks."""
    return float(np.mean([1 - math.comb(total - passed, k) / math.comb(total, k) for passed, total in tasks]))


def pass_hat(k: int, tasks: Sequence[Tally]) -> float:
    """Return pass^k: the probability that all of k trials pass, averaged over tasks."""
    return float(np.mean([math.comb(passed, k) / math.comb(total, k) for passed, total in tasks]))


def _task_rates(tasks: Sequence[Tally]) -> Array:
    return np.array([passed / total for passed, total in tasks])


def pass_rate(tasks: Sequence[Tally]) -> Rate:
    """Return the mean of the tasks' pass rates, with a 95% bootstrap or Wilson interval."""
    rates = _task_rates(tasks)
    # The bootstrap undercovers with few tasks, or with tasks that all have the same rate.
    if len(rates) < _MIN_TASKS_TO_RESAMPLE or set(rates) <= {0, 1} or not np.ptp(rates):
        return wilson(float(rates.sum()), len(rates))
    distinct, counts = np.unique(rates, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(rates), counts / len(rates), _RESAMPLES)
    low, high = np.percentile(draws @ distinct / len(rates), [2.5, 97.5])
    return Rate(float(rates.mean()), float(low), float(high))


@dataclass(slots=True, frozen=True)
class Paired:
    change: float
    p: float
    method: str
    tasks_needed: int  # For 80% power at the observed change, or at the minimum change if that is larger.


def paired(candidate: Sequence[Tally], baseline: Sequence[Tally], min_change: float) -> Paired:
    """Compare two versions' pass rates, paired by task. Both must list the same tasks in the same order."""
    changes = _task_rates(candidate) - _task_rates(baseline)
    test = paired_test(changes)
    mean_change = float(changes.mean())
    effect = max(abs(mean_change), min_change, _SMALLEST_CHANGE)
    variance = float(changes.var()) or effect
    needed = math.ceil(_Z_WITH_POWER**2 * variance / effect**2)
    return Paired(mean_change, test.p, test.method, max(needed, len(changes) + 1))


def cases_for_margin(rate: float, margin: float) -> int:
    """Return the sample size at which a rate's 95% interval is ±`margin`."""
    return math.ceil(_Z**2 * rate * (1 - rate) / margin**2)


def cases_for_each_arm(first: float, second: float) -> int:
    """Return the sample size per arm at which an unpaired test tells two rates apart with 80% power."""
    pooled = (first + second) / 2
    return math.ceil(2 * _Z_WITH_POWER**2 * pooled * (1 - pooled) / (first - second) ** 2)
