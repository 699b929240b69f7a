"""The paired test of `gate` and `shadow`: a sign-flip permutation test over clusters (tasks, or sessions)."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from alerts.stats.counts import Array

_RESAMPLES = 2000
_PERMUTATIONS = 20_000
_DECIMALS = 9  # Smaller differences are floating-point error.


def mcnemar(gained: int, lost: int) -> float:
    """Return the two-sided p-value of McNemar's exact test."""
    changed = gained + lost
    if not changed:
        return 1.0
    one_tail = float(bdtr(min(gained, lost), changed, 0.5))
    return min(1.0, 2 * one_tail)


class PairedTest(NamedTuple):
    p: float  # Two-sided.
    method: str
    clusters_differing: int


def paired_test(changes: Array) -> PairedTest:
    """Test whether the per-cluster changes between two arms sum to more than chance would give.

    Under the null hypothesis each change is as likely to have the opposite sign, so the test is valid for any number of
    clusters. If all nonzero changes have one size, it reduces to McNemar's exact test. Otherwise it is a seeded Monte
    Carlo estimate.
    """
    rounded = np.round(changes, _DECIMALS)
    differing = rounded[rounded != 0]
    sizes, counts = np.unique(np.abs(differing), return_counts=True)
    if len(sizes) <= 1:
        p = mcnemar(gained=int((differing > 0).sum()), lost=int((differing < 0).sum()))
        return PairedTest(p, "exact McNemar", len(differing))
    rng = np.random.default_rng(0)
    sums = np.zeros(_PERMUTATIONS)
    for size, count in zip(sizes, counts, strict=True):
        positive = rng.binomial(count, 0.5, _PERMUTATIONS)
        sums += size * (2 * positive - count)
    tolerance = len(differing) * 10.0**-_DECIMALS
    as_extreme = int((np.abs(sums) >= abs(differing.sum()) - tolerance).sum())
    return PairedTest((1 + as_extreme) / (1 + _PERMUTATIONS), "paired permutation", len(differing))


class Pair(NamedTuple):
    """One weighted observation of a yes/no outcome on both arms."""

    cluster: str
    weight: float
    candidate: bool
    reference: bool


@dataclass(slots=True, frozen=True)
class Contrast:
    """The weighted rates of an outcome on two arms. The field names are part of the JSON of `shadow`."""

    rate: float  # The candidate's.
    other_rate: float  # The reference's.
    low: float  # 95% cluster-bootstrap interval of `change`.
    high: float
    p: float
    points: int  # Number of pairs.
    clusters_differing: int

    @property
    def change(self) -> float:
        return self.rate - self.other_rate


def contrast(pairs: Iterable[Pair]) -> Contrast | None:
    """Compare the candidate's rate with the reference's, or return None if there are no pairs."""
    by_cluster: dict[str, Array] = defaultdict(lambda: np.zeros(3))
    count = 0
    for pair in pairs:
        by_cluster[pair.cluster] += pair.weight * np.array([1, pair.candidate, pair.reference])
        count += 1
    if not count:
        return None
    weights, candidate, reference = np.array([by_cluster[name] for name in sorted(by_cluster)]).T
    changes = candidate - reference
    draws = np.random.default_rng(0).multinomial(len(weights), np.ones(len(weights)) / len(weights), _RESAMPLES)
    low, high = np.percentile(draws @ changes / (draws @ weights), [2.5, 97.5])
    rate, other_rate = (float(arm.sum() / weights.sum()) for arm in (candidate, reference))
    test = paired_test(changes)
    return Contrast(rate, other_rate, float(low), float(high), test.p, count, test.clusters_differing)
