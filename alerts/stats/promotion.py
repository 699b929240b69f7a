"""Whether a metric is shown to be not much worse, how large a regression is ruled out, and how long proof will take."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alerts.stats.canary import EValues, evidence_below, evidence_worse
from alerts.stats.counts import Counts

ENOUGH = 20  # every metric must pass, so the error rates do not add up
_RATIOS = (2, 3, 5, 10)
_BOUNDS = (0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5)
_HORIZONS = np.geomspace(5, 60 * 1440, 40)  # minutes


@dataclass(slots=True, frozen=True)
class Clearance:
    cleared: bool
    ratio: float | None = None  # being this many times worse is ruled out
    bound: float | None = None  # and so is a failure rate this high
    minutes: float | None = None  # until it is cleared, if the versions are alike and traffic keeps its pace


def not_worse(own: Counts, baseline: Counts, ratio: float) -> EValues:
    return evidence_worse(baseline, own, 1 / ratio)


def clear_canary(own: Counts, baseline: Counts, tolerance: float, margin: float) -> Clearance:
    """The arms are those of `side_by_side`."""
    if not own.total or not baseline.total:
        return Clearance(False)
    if not_worse(own, baseline, tolerance).peak >= ENOUGH:
        return Clearance(True, ratio=tolerance)
    both = Counts.join([own, baseline])
    rate = float((both.failed / both.probability).sum() / both.total)
    absolute = clear_alone(own, margin, rate)
    if absolute.cleared:
        return absolute
    ahead = not_worse(_projected(own, rate), _projected(baseline, rate), tolerance).first_reached(ENOUGH)
    waits = [wait for wait in (absolute.minutes, ahead and ahead - own.last) if wait]
    ratio = _least(_RATIOS, lambda ratio: not_worse(own, baseline, ratio))
    return Clearance(False, ratio, absolute.bound, min(waits, default=None))


def clear_alone(own: Counts, bound: float, expected: float) -> Clearance:
    """A metric that almost never fails cannot pass a ratio test, and one with no arm beside it has none to pass."""
    if not own.total:
        return Clearance(False)
    if evidence_below(own, bound).peak >= ENOUGH:
        return Clearance(True, bound=bound)
    ahead = evidence_below(_projected(own, expected), bound).first_reached(ENOUGH)
    least = _least(_BOUNDS, lambda bound: evidence_below(own, bound))
    return Clearance(False, None, least, ahead - own.last if ahead else None)


def _least(claims: tuple[float, ...], test: Callable[[float], EValues]) -> float | None:
    found = bisect_left(claims, True, key=lambda claim: test(claim).peak >= ENOUGH)
    return claims[found] if found < len(claims) else None


def _projected(arm: Counts, rate: float) -> Counts:
    """The arm, and after it what its last hour leads one to expect."""
    recent = arm.between(arm.last - 59, arm.last)
    pace = recent.total / (arm.last - max(arm.first, arm.last - 59) + 1)
    sessions, odds = pace * np.diff(_HORIZONS, prepend=0), float(recent.base_rate.min())
    gaps = {
        name: sessions * odds * (getattr(recent, name) / recent.probability).sum() / max(1, recent.total)
        for name in ("unknown", "unresolved")
    }
    future = Counts.of(arm.last + _HORIZONS, sessions, sessions * odds * rate, probability=odds, base_rate=odds, **gaps)
    return Counts.join([arm, future])
