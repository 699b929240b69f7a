"""Sets each metric's standard of proof by its role: its share of the error rate, and how large a rise matters."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from alerts.config import MonitorConfig
from alerts.evidence import CAN_HOLD, GATING, MetricRole
from alerts.stats.promotion import Tolerance

# A rollback may be wrong with the chance alpha, which the roles that are present share by these weights. Outcomes get
# more than all the rest together, since they alone say whether users are worse off. A team's own criteria say what it
# cares about, and so get as much as our two guesses together.
_WEIGHTS: dict[MetricRole, int] = {"outcome": 6, "criterion": 2, "breakage": 1, "symptom": 1}
_CAN_TREND: tuple[MetricRole, ...] = (*GATING, "advisory", "missing")

# A better agent may well try more, and so have more symptoms. Only one more session in five is past explaining so.
GROSS_RISE = 0.2
# Half of that is the most that a promotion leaves possible. A ratio alone would let 50% of failures become 75%.
MOST_TOLERATED_RISE = GROSS_RISE / 2
# Notices can be about many metrics and decide nothing, so together they get a fifth of alpha.
_NOTICES_ARE_RARER = 5
# Where there are segments, they share this part of a metric's error rate, and the test of all traffic has the rest.
SEGMENTS_SHARE = 0.25


class Contender(NamedTuple):
    """This is as much of a metric as its standard depends on."""

    role: MetricRole
    is_outcome: bool
    ratio: float = 1.0


@dataclass(slots=True, frozen=True)
class Standard:
    threshold: float  # A difference is proven when its e-value reaches this.
    ratio: float  # It must be this many times worse to count at all.
    large_rise: float  # It must be proven to have risen by this much to roll back or, if it cannot, to hold.
    trend_level: float  # It leans one way when a single look has a p-value under this.
    tolerance: Tolerance
    tests_segments: bool = False


def standards_of(metrics: Sequence[Contender], config: MonitorConfig) -> list[Standard]:
    """Returns a standard for each of the metrics that one release is compared on."""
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


def _error_rate(role: MetricRole, metrics: Sequence[Contender], alpha: float) -> float:
    present = Counter(metric.role for metric in metrics)
    if role in _WEIGHTS:
        share = _WEIGHTS[role] / sum(_WEIGHTS.get(name, 0) for name in present)
        return alpha * share / present[role]
    if role in CAN_HOLD:  # These can only hold, and share half of the chance that a rollback has of being wrong.
        return alpha / 2 / sum(present[name] for name in CAN_HOLD if name not in GATING)
    return alpha / _NOTICES_ARE_RARER / (present["watched"] + present["member"])


def _trend_level(metric: Contender, metrics: Sequence[Contender], alpha: float) -> float:
    """At a deadline, the outcomes together lean by chance in alpha of all releases, and the rest in half as many."""
    if metric.role not in _CAN_TREND:
        return 0.0
    peers = sum(other.role in _CAN_TREND and other.is_outcome == metric.is_outcome for other in metrics)
    return (alpha if metric.is_outcome else alpha / 2) / peers


def _slack(role: MetricRole, config: MonitorConfig) -> float:
    """A rollback needs breakage to be surely over `margin`, and promotion surely under twice that.

    Without the room in between, a rate near the limit would never be decided.
    """
    return {"breakage": 2 * config.margin, "missing": 5 * config.margin, "symptom": MOST_TOLERATED_RISE}.get(role, 0.0)
