"""Defines what the statistics take: one metric of one version, counted by minute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Stratum = tuple[tuple[str, str], ...]  # It has a value for each dimension, such as the segment and the region.
TALLIES = ("units", "picked", "failed", "passed", "unknown", "unresolved")


@dataclass(frozen=True)
class Counts:
    """The counts are parallel arrays. A minute has a row for each stratum and probability of being scored."""

    minute: Array  # Minutes are counted from the epoch.
    units: Array  # These are all the sessions or turns that the row stands for, scored or not.
    picked: Array  # These were put to the scorer, whatever it then said.
    failed: Array
    passed: Array
    unknown: Array  # The evidence for these was missing. For a group of rules, some of them may have passed.
    unresolved: Array  # These still wait for a verdict, or their scorer broke.
    probability: Array  # Each of the row's sessions had this chance of being scored.
    base_rate: Array  # No session of the version had a smaller chance.
    stratum: Array  # A small number stands for each.

    @classmethod
    def of(cls, minute: Any, units: Any, failed: Any, **others: Any) -> Self:
        """Builds counts from arrays or single numbers. By default all units were picked, and passed or failed."""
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
        """Returns the rows that a mask or an array of indices selects."""
        if keep.dtype == bool:
            keep = keep.nonzero()[0]  # Otherwise the mask would be searched again for every array.
            if len(keep) == len(self.minute):
                return self
        return Counts(*[column[keep] for column in _columns(self)])

    def between(self, first: float, last: float) -> "Counts":
        """Returns the rows from the first minute to the last, both included."""
        if not len(self.minute) or (first <= self.first and self.last <= last):
            return self
        return self.where((self.minute >= first) & (self.minute <= last))

    def total_between(self, first: float, last: float) -> int:
        if not len(self.minute) or (first <= self.first and self.last <= last):
            return self.total
        return int(self.units[(self.minute >= first) & (self.minute <= last)].sum())

    def without(self, *names: str) -> "Counts":
        """Returns the counts with the named tallies set to zero."""
        return replace(self, **{name: np.zeros(len(self.minute)) for name in names})

    def merged(self) -> "Counts":
        """Returns the counts added up into one row for each minute, stratum and probability."""
        if not len(self.minute):
            return self
        ordered = self.where(np.lexsort((self.probability, self.stratum, self.minute)))
        keys = np.stack([ordered.minute, ordered.stratum, ordered.probability])
        starts = np.flatnonzero(np.r_[True, np.diff(keys).any(axis=0)])
        sums = {name: np.add.reduceat(getattr(ordered, name), starts) for name in TALLIES}
        return replace(ordered.where(starts), base_rate=np.minimum.reduceat(ordered.base_rate, starts), **sums)

    def pooled(self) -> "Counts":
        """Returns the counts with all strata taken as one."""
        return replace(self, stratum=np.zeros_like(self.stratum)).merged()

    def in_strata(self, numbers: Array) -> "Counts":
        return self.where(np.isin(self.stratum, numbers))

    def scaled(self, factor: float) -> "Counts":
        """Return the counts as if each session were only a fraction of one."""
        return self if factor == 1 else replace(self, **{name: getattr(self, name) * factor for name in TALLIES})

    def weighted_like(self, other: "Counts") -> "Counts":
        """Return the counts with their weights changed, so that their rate is for the other's mix of strata."""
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
        """This is the number of unweighted verdicts that would tell as much as these weighted ones."""
        weights = (self.failed + self.passed) / self.probability
        return float(weights.sum() ** 2 / (weights / self.probability).sum()) if weights.any() else 0.0

    @cached_property
    def scored(self) -> int:
        return math.ceil(float((self.failed + self.passed).sum()))

    @cached_property
    def rate(self) -> float:
        """This is the failure rate, with each verdict weighted by the inverse of its probability."""
        total = ((self.failed + self.passed) / self.probability).sum()
        return float((self.failed / self.probability).sum() / total) if total else 0.0


_columns = attrgetter(*(field.name for field in fields(Counts)))
NO_COUNTS = Counts.of([], [], [])


def is_among(minutes: Array, sorted_minutes: Array) -> Array:
    """It is `np.isin` for a second array that is sorted and not empty, and many times quicker on short ones."""
    found: Array = sorted_minutes.take(sorted_minutes.searchsorted(minutes), mode="clip") == minutes
    return found
