"""A test of whether a recurring failure is resolved."""

import itertools
from collections.abc import Sequence

_LATEST_CASES = 10  # Cases that estimate the rate. More would let an early burst hide a continuing trickle.
_CHANCE = 0.001  # Significance level. Strict, since every problem is tested at every page view.
_TIMES_THE_LONGEST_PAUSE = 3


def is_resolved(cases: Sequence[int], sessions: Sequence[int]) -> bool:
    """Return whether a failure has stopped, given its cases and the scored sessions in each consecutive time bucket.

    At a steady rate, the probability that n cases all miss the last share q of sessions is (1 - q)^n. Cases also come
    in bursts, so the current gap must be several times as long as any earlier one, too.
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
            count -= 1  # This case only marks the start of the window.
            break
    return (1 - quiet / sum(sessions[begin:])) ** count < _CHANCE
