"""Allocation of alpha among a release's metrics, and the minimum effect size for each role."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from alerts.config import MonitorConfig
from alerts.evidence import CAN_HOLD, GATING, MetricRole
from alerts.stats.promotion import Tolerance

# Weights for splitting alpha among the roles that are present. Outcomes get more than the rest together, since they
# alone say whether users are worse off. A team's own criteria get as much as the two built-in groups together.
_WEIGHTS: dict[MetricRole, int] = {"outcome": 6, "criterion": 2, "breakage": 1, "symptom": 1}
_CAN_TREND: tuple[MetricRole, ...] = (*GATING, "advisory", "missing")

# A better agent may try more, and so fail more proxy metrics. A rise of 20 points is too large to be explained so.
GROSS_RISE = 0.2
# Absolute non-inferiority margin. A ratio alone would let a failure rate of 50% become 75%.
MOST_TOLERATED_RISE = GROSS_RISE / 2
# Notices cover many metrics and decide nothing, so together they get a fifth of alpha.
_NOTICES_ARE_RARER = 5
# The part of a metric's alpha that its segments share, if it has any.
SEGMENTS_SHARE = 0.25


class MetricKind(NamedTuple):
    """The properties of a metric that determine its `Standard`."""

    role: MetricRole
    is_outcome: bool
    ratio: float = 1.0


@dataclass(slots=True, frozen=True)
class Standard:
    threshold: float  # The e-value that proves a difference.
    ratio: float  # Ratio of failure rates that the null hypothesis allows.
    # Minimum effect size, as a difference of rates, for a rollback or, in a role that cannot roll back, a hold.
    large_rise: float
    trend_level: float  # Significance level of the fixed-sample test for a trend.
    tolerance: Tolerance
    tests_segments: bool = False


def standards_of(metrics: Sequence[MetricKind], config: MonitorConfig) -> list[Standard]:
    """Return the test thresholds for each of a release's metrics, in their order."""
    large_rises = dict.fromkeys(("breakage", "complaint"), config.margin) | dict.fromkeys(
        ("symptom", "transfer"), GROSS_RISE
    )
    return [
        Standard(
            threshold=1 / _error_rate(metric.role, metrics, config.alpha),
            ratio=metric.ratio,
            large_rise=large_rises.get(metric.role, 0.0),
            trend_level=_trend_level(metric, metrics, config.alpha),
            tolerance=Tolerance(config.tolerance, _slack(metric.role, config), MOST_TOLERATED_RISE, config.margin),
            tests_segments=metric.role in CAN_HOLD,
        )
        for metric in metrics
    ]


def _error_rate(role: MetricRole, metrics: Sequence[MetricKind], alpha: float) -> float:
    present = Counter(metric.role for metric in metrics)
    if role in _WEIGHTS:
        share = _WEIGHTS[role] / sum(_WEIGHTS.get(name, 0) for name in present)
        return alpha * share / present[role]
    if role in CAN_HOLD:  # Roles that can only hold share a further half of alpha.
        return alpha / 2 / sum(present[name] for name in CAN_HOLD if name not in GATING)
    return alpha / _NOTICES_ARE_RARER / (present["watched"] + present["member"])


def _trend_level(metric: MetricKind, metrics: Sequence[MetricKind], alpha: float) -> float:
    """Return a metric's level for the trend test: the outcomes share alpha, and the other metrics half of it."""
    if metric.role not in _CAN_TREND:
        return 0.0
    peers = sum(other.role in _CAN_TREND and other.is_outcome == metric.is_outcome for other in metrics)
    return (alpha if metric.is_outcome else alpha / 2) / peers


def _slack(role: MetricRole, config: MonitorConfig) -> float:
    """Return the rise that non-inferiority allows on top of the ratio.

    A guardrail metric rolls back above `margin` and is non-inferior below twice that. Without this overlap, a rate near
    the limit would never be decided.
    """
    return {"breakage": 2 * config.margin, "missing": 5 * config.margin, "symptom": MOST_TOLERATED_RISE}.get(role, 0.0)
