"""Decides whether a metric is shown to be not much worse, how large a regression is ruled out, and how long proof will
take.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alerts.stats.canary import EValues, evidence_below, evidence_worse
from alerts.stats.counts import Counts

ENOUGH = 20  # This e-value clears a metric. Every metric must pass, so the error rates do not add up.
_RATIOS = (2, 3, 5, 10)
_BOUNDS = (0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5)
_HORIZONS = np.geomspace(5, 60 * 1440, 40)  # A projection looks this many minutes ahead.


@dataclass(slots=True, frozen=True)
class Clearance:
    cleared: bool
    ratio: float | None = None  # Being this many times worse is ruled out.
    bound: float | None = None  # A failure rate this high is ruled out.
    minutes: float | None = None  # Clearing takes this much longer, if the versions are alike and traffic keeps pace.


def not_worse(own: Counts, baseline: Counts, ratio: float) -> EValues:
    """Returns the evidence that a version fails less than `ratio` times as often as its baseline."""
    return evidence_worse(baseline, own, 1 / ratio)


def clear_canary(own: Counts, baseline: Counts, tolerance: float, margin: float) -> Clearance:
    """Tests whether a canary is within `tolerance` times its baseline's failure rate, or else under `margin`.

    The arms must be those that `side_by_side` returns.
    """
    if not own.total or not baseline.total:
        return Clearance(False)
    if not_worse(own, baseline, tolerance).peak >= ENOUGH:
        return Clearance(True, ratio=tolerance)
    both = Counts.join([own, baseline])
    rate = float((both.failed / both.probability).sum() / both.total)
    absolute = clear_alone(own, margin, rate)
    if absolute.cleared:
        return absolute
    cleared_at = not_worse(_projected(own, rate), _projected(baseline, rate), tolerance).first_reached(ENOUGH)
    relative_wait = cleared_at - own.last if cleared_at else None
    waits = [wait for wait in (absolute.minutes, relative_wait) if wait]
    ratio = _least_ruled_out(_RATIOS, lambda claim: not_worse(own, baseline, claim))
    return Clearance(False, ratio=ratio, bound=absolute.bound, minutes=min(waits, default=None))


def clear_alone(own: Counts, bound: float, expected: float) -> Clearance:
    """Tests whether the failure rate is under `bound`. The wait is estimated for a rate of `expected`.

    A metric that almost never fails cannot pass a ratio test, and one with no arm beside it has none to pass.
    """
    if not own.total:
        return Clearance(False)
    if evidence_below(own, bound).peak >= ENOUGH:
        return Clearance(True, bound=bound)
    cleared_at = evidence_below(_projected(own, expected), bound).first_reached(ENOUGH)
    wait = cleared_at - own.last if cleared_at else None
    ruled_out = _least_ruled_out(_BOUNDS, lambda claim: evidence_below(own, claim))
    return Clearance(False, bound=ruled_out, minutes=wait)


def _least_ruled_out(claims: tuple[float, ...], test: Callable[[float], EValues]) -> float | None:
    """Returns the smallest of the ascending claims that the test rules out, or None if it rules out none."""
    found = bisect_left(claims, True, key=lambda claim: test(claim).peak >= ENOUGH)
    return claims[found] if found < len(claims) else None


def _projected(arm: Counts, rate: float) -> Counts:
    """Returns the arm followed by a future that has the traffic of its last hour and fails at the given rate."""
    last_hour_start = max(arm.first, arm.last - 59)
    recent = arm.between(last_hour_start, arm.last)
    sessions_a_minute = recent.total / (arm.last - last_hour_start + 1)
    sessions = sessions_a_minute * np.diff(_HORIZONS, prepend=0)
    base_rate = float(recent.base_rate.min())
    picked = sessions * base_rate
    recent_sessions = max(1, recent.total)
    future = Counts.of(
        arm.last + _HORIZONS,
        sessions,
        failed=picked * rate,
        unknown=picked * (recent.unknown / recent.probability).sum() / recent_sessions,
        unresolved=picked * (recent.unresolved / recent.probability).sum() / recent_sessions,
        probability=base_rate,
        base_rate=base_rate,
    )
    return Counts.join([arm, future])
