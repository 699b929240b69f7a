"""Tests whether a failure has stopped happening."""

import itertools
from collections.abc import Sequence

_LATEST_CASES = 10  # Only so many set the rate, so that an early burst does not hide a trickle that goes on.
_CHANCE = 0.001  # Every problem is tested at every view of the page, so the bar is high.
_TIMES_THE_LONGEST_PAUSE = 3


def is_resolved(cases: Sequence[int], sessions: Sequence[int]) -> bool:
    """Takes, for each stretch of time in order, its cases and the sessions in which one could have been seen.

    At a steady rate cases fall evenly among the sessions, so the chance that n of them all miss the last share q is
    (1 - q)^n. But cases also come in bursts, so the quiet must be several times as long as any earlier pause, too.
    """
    places = [place for place, count in enumerate(cases) if count]
    if not places:
        return False
    quiet = sum(sessions[places[-1] + 1 :])
    pauses = [sum(sessions[before + 1 : after]) for before, after in itertools.pairwise(places)]
    if quiet <= _TIMES_THE_LONGEST_PAUSE * max(pauses, default=0):
        return False
    begin = 0
    count = 0
    for place in reversed(places):
        count += cases[place]
        if count > _LATEST_CASES:
            begin = place
            count -= 1  # This case only marks the beginning.
            break
    return (1 - quiet / sum(sessions[begin:])) ** count < _CHANCE
