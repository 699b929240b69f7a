"""Defines all that is known of a release when it is decided. `decide.py` reads nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from alerts.notify.alert import Diagnosis

Decision = Literal["rollback", "promote", "wait"]
VerdictFamily = Literal["rule", "judge", "signal"]
MetricFamily = Literal["rule", "judge", "experience", "business", "group"]  # A group fails if any of its rules does.
Method = Literal["canary", "before_after"]

MetricRole = Literal[
    "outcome",  # It says how things went for the user: a signal that the config names, or a trusted judge.
    "criterion",  # It is one of the team's own P0 or P1 rules, or a limit that they set on latency, tokens or errors.
    "breakage",  # It is the group of rules whose failures users see.
    "symptom",  # It is the group of rules that fail when the agent struggles.
    "advisory",  # It can hold a release, but not roll one back: a judge that is not calibrated, or an unnamed outcome.
    "complaint",  # It is what users say: a complaint, a repeated question, or a request for a person. It can hold.
    "transfer",  # It is the handoffs to a person, which are often right. A gross rise can hold.
    "missing",  # It is the share of sessions that lack an answer or a good outcome. It can hold.
    "member",  # It is a rule of a group, which decides for it.
    "watched",  # It can only notify.
]
GATING: tuple[MetricRole, ...] = ("outcome", "criterion", "breakage", "symptom")
CAN_HOLD: tuple[MetricRole, ...] = (*GATING, "advisory", "missing", "complaint", "transfer")
# A promotion needs these to be non-inferior.
NEEDS_NON_INFERIORITY: tuple[MetricRole, ...] = (*GATING, "missing")
# These only guess at the outcome, and so do not count once an outcome is proven better.
PROXIES: tuple[MetricRole, ...] = ("symptom", "complaint", "transfer")

Coverage = Literal[
    "compared",
    "pending",  # It is too early to have any verdict or value.
    "not_applicable",
    "not_captured",  # The traces of both versions lack what it needs.
    "gap",  # The release lacks verdicts or values that it should have.
]
CheckName = Literal["baseline_rolled_back", "sample_ratio", "comparable", "outage", "behind"]
HoldGround = (
    Literal[
        "unproven_p0", "trade_off", "mechanics", "advisory", "missing", "complaints", "leans_worse", "gap", "too_few"
    ]
    | CheckName
)


class Side(BaseModel):
    """This is one arm's failure rate, with its 95% interval."""

    rate: float = 0
    low: float = 0
    high: float = 1
    scored: int = 0


class Difference(BaseModel):
    """This is the release's failure rate less its baseline's, in points. Each bound holds in 95% of releases."""

    points: float
    low: float
    high: float


class SegmentResult(BaseModel):
    """A segment in which a metric is proven worse, or trends worse."""

    name: str
    own: Side
    baseline: Side
    proven: bool


class Comparison(BaseModel):
    """This is one metric in a release and in its baseline. It is stored with the release."""

    metric: str
    family: MetricFamily
    role: MetricRole
    gates: bool
    method: Method
    is_p0: bool = False
    members: list[str] = []  # These are the rules of a group.
    coverage: Coverage = "compared"
    own: Side = Side()
    baseline: Side = Side()
    difference: Difference | None = None
    by_turn: bool = False
    worse: bool = False  # It is proven worse, overall or in a segment.
    only_in_segments: bool = False  # Overall it is not proven worse, and does not trend worse.
    segments: list[SegmentResult] = []
    may_be_gross: bool = False  # Its sessions are too few to rule out a gross regression.
    is_large: bool = False  # The rise is as large as a rollback takes, for a metric of this role.
    better: bool = False
    leans: Literal["worse", "better"] | None = None  # This is what one look says, and is no proof.
    since: float | None = None
    proven_at: float | None = None
    diagnosis: Diagnosis | None = None
    evidence: float | None = None  # This is the highest e-value so far for "it is worse".
    threshold: float | None = None  # It is proven worse when the evidence reaches this.
    path: list[tuple[float, float]] = []  # Each point is a time, and log10 of the evidence then.
    cleared: bool = False
    minutes_left: float | None = None
    note: str = ""

    @property
    def is_signal(self) -> bool:
        return self.family in ("experience", "business")

    @property
    def is_outcome(self) -> bool:
        return is_outcome(self.role, self.family)


def is_outcome(role: MetricRole, family: MetricFamily) -> bool:
    """A posted outcome says how things went even if the config does not name it. An uncalibrated judge may not."""
    return role == "outcome" or (role == "advisory" and family != "judge")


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
class Check:
    """One condition for a valid comparison. One that is not `ok` stops a promotion, and one that has `failed` holds."""

    name: CheckName
    state: Literal["ok", "in_doubt", "failed"]
    finding: str  # This clause says what was found.
    remedy: str = ""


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
    standing_hold: HoldGround | None = None
    promoted_by_hand: bool = False
    accepted: Sequence[str] = ()  # A person promoted it while it was held for a rise of these metrics.
    has_baseline: bool = True
    comparisons: Sequence[Comparison] | None = None  # It is None if this look did not compare the release.
    p0_failures: Sequence[P0Failures] = ()
    is_quiet: bool = False  # It has stopped sending sessions, while other versions go on.
    checks: Sequence[Check] = ()
    alone_since: float | None = None  # From this time on, its baseline no longer served beside it.
    deadline: RunningDeadline | None = None
