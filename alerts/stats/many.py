"""Finds what stands out among many comparisons, allowing for how many there are."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

from scipy.special import betainc

Name = TypeVar("Name", bound=Hashable)


def beyond_chance(p_values: Mapping[Name, float], alpha: float = 0.05) -> set[Name]:
    """This is Holm's method: the chance that any of those returned is there by luck is at most `alpha`."""
    found: set[Name] = set()
    for name in sorted(p_values, key=p_values.__getitem__):
        if p_values[name] > alpha / (len(p_values) - len(found)):
            break
        found.add(name)
    return found


def excess_p(rate: float, size: float, other_rate: float, other_size: float) -> float:
    """Returns the one-sided p-value of a group's failing more often than the others.

    If they fail alike, each failure falls in the group with the group's share of the sessions. That errs on the safe
    side, also where failures are few, and takes effective sizes that are not whole.
    """
    cases = rate * size
    if not cases:
        return 1.0
    return float(betainc(cases, other_rate * other_size + 1, size / (size + other_size)))
