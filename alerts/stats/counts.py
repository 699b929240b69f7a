"""The input of the statistical tests: one metric of one version, counted by minute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Stratum = tuple[tuple[str, str], ...]  # A (dimension, value) pair for each dimension, such as segment and region.
TALLIES = ("units", "picked", "failed", "passed", "unknown", "unresolved")


@dataclass(frozen=True)
class Counts:
    """Counts as parallel arrays, with a row for each minute, stratum and inclusion probability."""

    minute: Array  # Since the epoch.
    units: Array  # All sessions or turns, sampled or not.
    picked: Array  # Those sent to the scorer.
    failed: Array
    passed: Array
    unknown: Array  # Verdicts that lacked evidence. In a group of rules, these may also count as passed.
    unresolved: Array  # Verdicts that are pending, or whose scorer failed.
    probability: Array  # Inclusion probability.
    base_rate: Array  # The version's lowest inclusion probability in that minute.
    stratum: Array  # Index of a `Stratum`.

    @classmethod
    def of(cls, minute: Any, units: Any, failed: Any, **others: Any) -> Self:
        """Build counts from arrays or scalars. By default, every unit is sampled and either passes or fails."""
        minute = np.asarray(minute, dtype=np.int64)
        given = {"units": units, "picked": units, "failed": failed}
        given |= {"unknown": 0, "unresolved": 0, "probability": 1, "base_rate": 1} | others
        given.setdefault("passed", np.subtract(given["picked"], failed))
        stratum = np.full(minute.shape, given.pop("stratum", 0))
        arrays = {name: np.full(minute.shape, value, dtype=float) for name, value in given.items()}
        return cls(minute=minute, stratum=stratum, **arrays)

    @staticmethod
    def join(parts: "Sequence[Counts]") -> "Counts":
        if len(parts) == 1:
            return parts[0]
        return Counts(*map(np.concatenate, zip(*map(_columns, parts), strict=True)))

    def where(self, keep: Array) -> "Counts":
        """Return the rows that a mask or an array of indices selects."""
        if keep.dtype == bool:
            keep = keep.nonzero()[0]  # Otherwise the mask would be searched again for every array.
            if len(keep) == len(self.minute):
                return self
        return Counts(*[column[keep] for column in _columns(self)])

    def between(self, first: float, last: float) -> "Counts":
        """Return the rows from minute `first` to minute `last`, inclusive."""
        if not len(self.minute) or (first <= self.first and self.last <= last):
            return self
        return self.where((self.minute >= first) & (self.minute <= last))

    def total_between(self, first: float, last: float) -> int:
        if not len(self.minute) or (first <= self.first and self.last <= last):
            return self.total
        return int(self.units[(self.minute >= first) & (self.minute <= last)].sum())

    def without(self, *names: str) -> "Counts":
        """Return the counts with the named tallies set to zero."""
        return replace(self, **{name: np.zeros(len(self.minute)) for name in names})

    def merged(self) -> "Counts":
        """Sum the rows that share a minute, a stratum and an inclusion probability."""
        if not len(self.minute):
            return self
        ordered = self.where(np.lexsort((self.probability, self.stratum, self.minute)))
        keys = np.stack([ordered.minute, ordered.stratum, ordered.probability])
        starts = np.flatnonzero(np.r_[True, np.diff(keys).any(axis=0)])
        sums = {name: np.add.reduceat(getattr(ordered, name), starts) for name in TALLIES}
        return replace(ordered.where(starts), base_rate=np.minimum.reduceat(ordered.base_rate, starts), **sums)

    def pooled(self) -> "Counts":
        """Merge all strata into one."""
        return replace(self, stratum=np.zeros_like(self.stratum)).merged()

    def in_strata(self, numbers: Array) -> "Counts":
        return self.where(np.isin(self.stratum, numbers))

    def scaled(self, factor: float) -> "Counts":
        """Multiply every tally by `factor`, to allow for a design effect."""
        return self if factor == 1 else replace(self, **{name: getattr(self, name) * factor for name in TALLIES})

    def weighted_like(self, other: "Counts") -> "Counts":
        """Post-stratify: reweight the rows so that `rate` is for the other arm's mix of strata."""
        length = int(max(self.stratum.max(initial=0), other.stratum.max(initial=0))) + 1
        own, wanted = (np.bincount(arm.stratum, arm.units, length) for arm in (self, other))
        if np.count_nonzero(own) < 2 or not wanted.any():
            return self
        kept = self.where((wanted[self.stratum] > 0) & (own[self.stratum] > 0))
        weight = wanted[kept.stratum] / wanted.sum() / (own[kept.stratum] / own.sum())
        return replace(kept, probability=kept.probability / weight, units=kept.units * weight)

    @cached_property
    def total(self) -> int:
        return round(float(self.units.sum()))

    @cached_property
    def first(self) -> int:
        return int(self.minute.min())

    @cached_property
    def last(self) -> int:
        return int(self.minute.max())

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size of the weighted verdicts."""
        weights = (self.failed + self.passed) / self.probability
        return float(weights.sum() ** 2 / (weights / self.probability).sum()) if weights.any() else 0.0

    @cached_property
    def scored(self) -> int:
        return math.ceil(float((self.failed + self.passed).sum()))

    @cached_property
    def rate(self) -> float:
        """The failure rate, with each verdict weighted by its inverse inclusion probability."""
        total = ((self.failed + self.passed) / self.probability).sum()
        return float((self.failed / self.probability).sum() / total) if total else 0.0


_columns = attrgetter(*(field.name for field in fields(Counts)))
NO_COUNTS = Counts.of([], [], [])


def is_among(minutes: Array, sorted_minutes: Array) -> Array:
    """Return `np.isin(minutes, sorted_minutes)`, faster for short arrays. The second must be sorted and not empty."""
    found: Array = sorted_minutes.take(sorted_minutes.searchsorted(minutes), mode="clip") == minutes
    return found
