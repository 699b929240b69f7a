"""Defines all that is known of a release when it is decided.

The monitor gathers it, and `decide.py` reads nothing else.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from alerts.notify.alert import Diagnosis

Decision = Literal["rollback", "promote", "wait"]
VerdictFamily = Literal["rule", "judge", "signal"]
MetricFamily = Literal["rule", "judge", "experience", "business"]
Method = Literal["canary", "before_after"]


class Side(BaseModel):
    """This is one arm's failure rate, with its 95% interval."""

    rate: float = 0
    low: float = 0
    high: float = 1
    scored: int = 0


class Comparison(BaseModel):
    """This is one metric in a release and in its baseline. It is stored with the release."""

    metric: str
    family: MetricFamily
    gates: bool
    method: Method
    own: Side
    baseline: Side
    by_turn: bool = False
    worse: bool = False
    since: float | None = None
    proven_at: float | None = None
    diagnosis: Diagnosis | None = None
    evidence: float | None = None  # This is the highest e-value so far for "it is worse".
    threshold: float | None = None  # It is proven worse when the evidence reaches this.
    path: list[tuple[float, float]] = []  # Each point is a time, and log10 of the evidence then.
    cleared: bool = False
    ruled_out_ratio: float | None = None
    ruled_out_rate: float | None = None
    minutes_left: float | None = None
    note: str = ""


@dataclass(slots=True, frozen=True)
class P0Failures:
    """These are a release's failures of a P0 rule, and its baseline's record on that rule in the last week."""

    criterion: str
    scorer_version: str
    failures: int
    first_failed_at: float
    baseline_checked: int
    baseline_failures: int


@dataclass(slots=True, frozen=True)
class RunningDeadline:
    outcome: Literal["promote", "rollback"]
    length: float
    due: float
    is_declared: bool  # It was set for this release, and is not the config's default.


@dataclass(slots=True, frozen=True)
class ReleaseEvidence:
    now: float
    standing: Decision = "wait"  # This is the decision before this look.
    has_baseline: bool = True
    comparisons: Sequence[Comparison] | None = None  # It is None if this look did not compare the release.
    p0_failures: Sequence[P0Failures] = ()
    is_quiet: bool = False  # It has stopped sending sessions, while other versions go on.
    baseline_was_rolled_back: bool = False
    alone_since: float | None = None  # From this time on, its baseline no longer served beside it.
    deadline: RunningDeadline | None = None
