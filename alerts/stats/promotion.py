"""Decides whether a metric is shown to be not much worse, and says how long that proof will take."""

from dataclasses import dataclass

import numpy as np

from alerts.stats.canary import EValues, evidence_below, evidence_worse
from alerts.stats.counts import Counts

ENOUGH = 20  # This e-value clears a metric. Every metric must pass, so the error rates do not add up.
_HORIZONS = np.geomspace(5, 60 * 1440, 40)  # A projection looks this many minutes ahead.


@dataclass(slots=True, frozen=True)
class Tolerance:
    """This says how much worse than its baseline a promoted release may turn out to be."""

    ratio: float
    slack: float  # This much of a rise is tolerated on top of the ratio.
    most: float  # No larger rise is tolerated, however common the failure was.
    margin: float  # A failure rate under this is tolerated, whatever the baseline's.

    def limit(self, baseline_rate: float) -> float:
        return max(self.margin, min(self.ratio * baseline_rate + self.slack, baseline_rate + self.most))


@dataclass(slots=True, frozen=True)
class NonInferiority:
    cleared: bool
    minutes: float | None = None  # Clearing takes this much longer, if the versions are alike and traffic keeps pace.


def not_worse(own: Counts, baseline: Counts, ratio: float, shift: float = 0.0) -> EValues:
    """Returns the evidence that a version's failure rate is under `ratio` times its baseline's, plus `shift`."""
    return evidence_worse(baseline, own, 1 / ratio, -shift / ratio)


def non_inferiority_side_by_side(own: Counts, baseline: Counts, tolerance: Tolerance) -> NonInferiority:
    """Tests whether a canary is within the tolerance. The arms must be those that `side_by_side` returns."""
    if not own.scored or not baseline.total:
        return NonInferiority(False)
    if _cleared_at(own, baseline, tolerance) is not None:
        return NonInferiority(True)
    both = Counts.join([own, baseline])
    rate = float((both.failed / both.probability).sum() / both.total)
    cleared_at = _cleared_at(_projected(own, rate), _projected(baseline, rate), tolerance)
    return NonInferiority(False, minutes=cleared_at - own.last if cleared_at else None)


def non_inferiority_over_time(own: Counts, usual: float, tolerance: Tolerance) -> NonInferiority:
    """Tests whether a version with no arm beside it is within the tolerance of the `usual` failure rate."""
    if not own.scored:
        return NonInferiority(False)
    limit = tolerance.limit(usual)
    if evidence_below(own, limit).peak >= ENOUGH:
        return NonInferiority(True)
    cleared_at = evidence_below(_projected(own, usual), limit).first_reached(ENOUGH)
    return NonInferiority(False, minutes=cleared_at - own.last if cleared_at else None)


def _cleared_at(own: Counts, baseline: Counts, tolerance: Tolerance) -> int | None:
    by_ratio = not_worse(own, baseline, tolerance.ratio, tolerance.slack).first_reached(ENOUGH)
    by_points = not_worse(own, baseline, 1, tolerance.most).first_reached(ENOUGH)
    by_both = None if by_ratio is None or by_points is None else max(by_ratio, by_points)
    # A metric that almost never fails cannot pass a test of its ratio.
    by_margin = evidence_below(own, tolerance.margin).first_reached(ENOUGH)
    return min((minute for minute in (by_both, by_margin) if minute is not None), default=None)


def _projected(arm: Counts, rate: float) -> Counts:
    """Returns the arm followed by a future that has the traffic of its last hour and fails at the given rate."""
    last_hour_start = max(arm.first, arm.last - 59)
    recent = arm.between(last_hour_start, arm.last)
    units_a_minute = recent.total / (arm.last - last_hour_start + 1)
    units = units_a_minute * np.diff(_HORIZONS, prepend=0)
    base_rate = float(arm.between(arm.last, arm.last).base_rate.min())
    picked = units * base_rate
    recent_units = max(1, recent.total)
    future = Counts.of(
        arm.last + _HORIZONS,
        units,
        failed=picked * rate,
        picked=picked,
        unknown=picked * (recent.unknown / recent.probability).sum() / recent_units,
        unresolved=picked * (recent.unresolved / recent.probability).sum() / recent_units,
        probability=base_rate,
        base_rate=base_rate,
    )
    return Counts.join([arm, future])
