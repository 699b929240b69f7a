"""A priority queue of deadlines, shared by the trace pool and the session pool."""

import heapq
import itertools
import math
from typing import Generic, TypeVar

Key = TypeVar("Key")


class Deadlines(Generic[Key]):
    """A min-heap with lazy deletion: entries are never updated, so the caller checks whether a popped one is stale."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Key]] = []
        self._sequence = itertools.count()  # Breaks ties in insertion order.

    @property
    def earliest(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def add(self, key: Key, deadline: float) -> None:
        heapq.heappush(self._heap, (deadline, next(self._sequence), key))

    def pop(self) -> tuple[Key, float]:
        deadline, _, key = heapq.heappop(self._heap)
        return key, deadline

    def clear(self) -> None:
        self._heap.clear()
