"""Compares two arms at the same points, where points have weights and those of one session are alike."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alerts.stats.counts import Array

_RESAMPLES = 2000
_SIGN_FLIPS = 20_000
_ROUNDING_ERROR = 1e-9


class Pair(NamedTuple):
    cluster: str
    weight: float
    own: bool
    other: bool


@dataclass(slots=True, frozen=True)
class Contrast:
    rate: float
    other_rate: float
    low: float  # These two bound the difference of the rates, at 95%.
    high: float
    p: float  # It is two-sided.
    points: int
    clusters_differing: int

    @property
    def change(self) -> float:
        return self.rate - self.other_rate


def contrast(pairs: Iterable[Pair]) -> Contrast | None:
    """Returns how much more often something holds for one arm than for the other, or None if there are no pairs."""
    by_cluster: dict[str, Array] = defaultdict(lambda: np.zeros(3))
    points = 0
    for pair in pairs:
        by_cluster[pair.cluster] += pair.weight * np.array([1, pair.own, pair.other])
        points += 1
    if not points:
        return None
    weights, own, other = np.array([by_cluster[name] for name in sorted(by_cluster)]).T
    changes = own - other
    chance = np.random.default_rng(0)
    draws = chance.multinomial(len(weights), np.ones(len(weights)) / len(weights), _RESAMPLES)
    low, high = np.percentile(draws @ changes / (draws @ weights), [2.5, 97.5])
    differing = changes[np.abs(changes) > _ROUNDING_ERROR]
    rate, other_rate = (float(arm.sum() / weights.sum()) for arm in (own, other))
    return Contrast(rate, other_rate, float(low), float(high), _sign_flip_p(differing, chance), points, len(differing))


def _sign_flip_p(changes: Array, chance: np.random.Generator) -> float:
    """If the arms are alike, each cluster's change is as likely to have the other sign. That holds for few, too."""
    signs = 2 * chance.integers(0, 2, (_SIGN_FLIPS, len(changes)), dtype=np.int8) - 1
    as_large = np.abs(signs @ changes) >= abs(changes.sum()) - _ROUNDING_ERROR
    return float(1 + as_large.sum()) / (1 + _SIGN_FLIPS)
