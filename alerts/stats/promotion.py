"""The non-inferiority test that a promotion needs, and a forecast of when it will pass."""

from dataclasses import dataclass

import numpy as np

from alerts.stats.canary import EValues, evidence_below, evidence_worse
from alerts.stats.counts import Counts

ENOUGH = 20  # The e-value for non-inferiority. Every metric must pass, so no multiplicity correction is needed.
_HORIZONS = np.geomspace(5, 60 * 1440, 40)  # Minutes ahead at which the forecast is computed.


@dataclass(slots=True, frozen=True)
class Tolerance:
    """The non-inferiority margin: how much worse than its baseline a promoted release may be."""

    ratio: float
    slack: float  # Absolute rise allowed on top of the ratio.
    most: float  # Cap on the absolute rise.
    margin: float  # Failure rate that is allowed whatever the baseline's.

    def limit(self, baseline_rate: float) -> float:
        return max(self.margin, min(self.ratio * baseline_rate + self.slack, baseline_rate + self.most))


@dataclass(slots=True, frozen=True)
class NonInferiority:
    is_shown: bool
    minutes: float | None = None  # Forecast time to pass, if the versions are alike and traffic keeps its pace.


def not_worse(candidate: Counts, baseline: Counts, ratio: float, shift: float = 0.0) -> EValues:
    """Return the e-process showing that the candidate's rate is under `ratio` times the baseline's, plus `shift`."""
    return evidence_worse(baseline, candidate, 1 / ratio, -shift / ratio)


def non_inferiority_side_by_side(candidate: Counts, baseline: Counts, tolerance: Tolerance) -> NonInferiority:
    """Test a canary for non-inferiority. The arms must come from `side_by_side`."""
    if not candidate.scored or not baseline.total:
        return NonInferiority(False)
    if _non_inferior_at(candidate, baseline, tolerance) is not None:
        return NonInferiority(True)
    both = Counts.join([candidate, baseline])
    rate = float((both.failed / both.probability).sum() / both.total)
    passes_at = _non_inferior_at(_projected(candidate, rate), _projected(baseline, rate), tolerance)
    return NonInferiority(False, minutes=passes_at - candidate.last if passes_at else None)


def non_inferiority_over_time(candidate: Counts, usual: float, tolerance: Tolerance) -> NonInferiority:
    """Test a version with no concurrent baseline for non-inferiority to the `usual` failure rate."""
    if not candidate.scored:
        return NonInferiority(False)
    limit = tolerance.limit(usual)
    if evidence_below(candidate, limit).peak >= ENOUGH:
        return NonInferiority(True)
    passes_at = evidence_below(_projected(candidate, usual), limit).first_reached(ENOUGH)
    return NonInferiority(False, minutes=passes_at - candidate.last if passes_at else None)


def _non_inferior_at(candidate: Counts, baseline: Counts, tolerance: Tolerance) -> int | None:
    by_ratio = not_worse(candidate, baseline, tolerance.ratio, tolerance.slack).first_reached(ENOUGH)
    by_points = not_worse(candidate, baseline, 1, tolerance.most).first_reached(ENOUGH)
    by_both = None if by_ratio is None or by_points is None else max(by_ratio, by_points)
    # A metric that almost never fails cannot pass a test of its ratio.
    by_margin = evidence_below(candidate, tolerance.margin).first_reached(ENOUGH)
    return min((minute for minute in (by_both, by_margin) if minute is not None), default=None)


def _projected(arm: Counts, rate: float) -> Counts:
    """Extend the arm into the future, with its last hour's traffic and the given failure rate."""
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
