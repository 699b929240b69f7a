"""Bounds the work of masking one session. What is over the budget is withheld."""

from collections.abc import Collection
from dataclasses import dataclass

OVER_BUDGET = "WITHHELD"  # This is the type of a sentence that the model had no time for.


@dataclass(slots=True, frozen=True)
class MaskingBudget:
    """Both are in characters, and not in seconds, so that a replay withholds the same text."""

    rules: int
    model: int


class TooSlow(Exception):
    """The masking was given up at its deadline. The caches keep what it had found."""


def longest_affordable(lengths: Collection[int], budget: int) -> int:
    """Returns the length to cut texts to, so that they fit in the budget together and short ones stay whole."""
    left = budget
    for place, length in enumerate(sorted(lengths)):
        share = left // (len(lengths) - place)
        if length > share:
            return share
        left -= length
    return budget


def beginning(text: str, length: int) -> str:
    """Returns at most so much of a text. It ends with a line or a clause, since half a value would not be known."""
    if len(text) <= length:
        return text
    head = text[:length]
    for mark in ("\n", "\\n", '", ', '",', "。", ". ", "},", ", "):
        if (end := head.rfind(mark)) >= length // 2:
            return head[: end + len(mark)]
    return head[: max(0, head.rfind(" ", 0, max(0, length - 100)))]
