"""Keeps deadlines in order, so that finding the next one takes no search."""

import heapq
import itertools
import math
from typing import Generic, TypeVar

Key = TypeVar("Key")


class Deadlines(Generic[Key]):
    """An entry is never changed or removed. Whoever pops one checks whether it still holds."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Key]] = []
        self._sequence = itertools.count()  # Of two equal deadlines, the one that was set first comes first.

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
