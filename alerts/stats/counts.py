"""What the statistics take: one metric of one version, counted by minute."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TALLIES = ("sessions", "failed", "passed", "unknown", "unresolved")


@dataclass(slots=True, frozen=True)
class Counts:
    """Parallel arrays. A minute may have many rows: one for each segment and probability of being scored."""

    minute: Array  # minutes since the epoch
    sessions: Array  # all that the row stands for, scored or not
    failed: Array
    passed: Array
    unknown: Array  # the evidence was missing
    unresolved: Array  # still waiting for a verdict, or the scorer broke
    probability: Array
    base_rate: Array
    segment: Array  # a small number that stands for the segment's name

    @classmethod
    def of(cls, minute: Any, sessions: Any, failed: Any, **others: Any) -> Self:
        """Left out: every session was scored, and passed if it did not fail."""
        minute = np.asarray(minute, dtype=np.int64)
        given = {"sessions": sessions, "failed": failed, "passed": np.subtract(sessions, failed)}
        given |= {"unknown": 0, "unresolved": 0, "probability": 1, "base_rate": 1} | others
        segment = np.broadcast_to(given.pop("segment", 0), minute.shape)
        arrays = {name: np.broadcast_to(np.asarray(value, dtype=float), minute.shape) for name, value in given.items()}
        return cls(minute=minute, segment=segment, **arrays)

    @staticmethod
    def join(parts: "Sequence[Counts]") -> "Counts":
        if len(parts) == 1:
            return parts[0]
        return Counts(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Counts)))

    def where(self, keep: Array) -> "Counts":
        keep = np.flatnonzero(keep) if keep.dtype == bool else keep  # once, and not for every array
        return Counts(*(getattr(self, field.name)[keep] for field in fields(self)))

    def between(self, first: float, last: float) -> "Counts":
        keep = (self.minute >= first) & (self.minute <= last)
        return self if keep.all() else self.where(keep)

    def without(self, *names: str) -> "Counts":
        return replace(self, **{name: np.zeros(len(self.minute)) for name in names})

    def merged(self) -> "Counts":
        """One row for each minute, segment and probability."""
        if not len(self.minute):
            return self
        ordered = self.where(np.lexsort((self.probability, self.segment, self.minute)))
        keys = np.stack([ordered.minute, ordered.segment, ordered.probability])
        starts = np.flatnonzero(np.r_[True, np.diff(keys).any(axis=0)])
        sums = {name: np.add.reduceat(getattr(ordered, name), starts) for name in TALLIES}
        return replace(ordered.where(starts), base_rate=np.minimum.reduceat(ordered.base_rate, starts), **sums)

    @property
    def total(self) -> int:
        return int(self.sessions.sum())

    @property
    def first(self) -> int:
        return int(self.minute.min())

    @property
    def last(self) -> int:
        return int(self.minute.max())

    @property
    def effective_size(self) -> float:
        """The number of unweighted verdicts that would tell as much."""
        weights = (self.failed + self.passed) / self.probability
        return float(weights.sum() ** 2 / (weights / self.probability).sum()) if weights.any() else 0.0

    @property
    def scored(self) -> int:
        return int((self.failed + self.passed).sum())

    @property
    def rate(self) -> float:
        """The failure rate, each verdict weighted by the inverse of its odds."""
        total = ((self.failed + self.passed) / self.probability).sum()
        return float((self.failed / self.probability).sum() / total) if total else 0.0


NO_COUNTS = Counts.of([], [], [])
