"""The input of the release policy. `decide.py` reads nothing else."""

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
    "outcome",  # How things went for the user: a signal that the config names, or a calibrated judge.
    "criterion",  # A team's own P0 or P1 rule, or its limit on latency, tokens or errors.
    "breakage",  # Guardrail metric: the rules whose failures users see.
    "symptom",  # Proxy metric: the rules that fail when the agent struggles.
    "advisory",  # An uncalibrated judge, or an outcome that the config does not name. Can only hold.
    "complaint",  # Complaints, repeated questions and requests for a person. Can only hold.
    "transfer",  # Handoffs to a person, which are often right. Only a gross rise holds.
    "missing",  # Sessions with no answer or no good outcome. Can only hold.
    "member",  # A rule whose group decides for it.
    "watched",  # Can only notify.
]
GATING: tuple[MetricRole, ...] = ("outcome", "criterion", "breakage", "symptom")
CAN_HOLD: tuple[MetricRole, ...] = (*GATING, "advisory", "missing", "complaint", "transfer")
# Roles that must be shown non-inferior for a promotion.
NEEDS_NON_INFERIORITY: tuple[MetricRole, ...] = (*GATING, "missing")
# Proxies for the outcome, which stop counting once an outcome is proven better.
PROXIES: tuple[MetricRole, ...] = ("symptom", "complaint", "transfer")

Coverage = Literal[
    "compared",
    "pending",  # Too early for any verdict or value.
    "not_applicable",
    "not_captured",  # The traces of both versions lack what it needs.
    "gap",  # The candidate lacks verdicts or values that it should have.
]
CheckName = Literal["baseline_rolled_back", "sample_ratio", "comparable", "outage", "behind"]
HoldGround = (
    Literal[
        "unproven_p0",
        "prompted_topic",
        "trade_off",
        "mechanics",
        "advisory",
        "missing",
        "complaints",
        "leans_worse",
        "gap",
        "too_few",
    ]
    | CheckName
)


class Side(BaseModel):
    """One arm's failure rate, with its 95% confidence interval."""

    rate: float = 0
    low: float = 0
    high: float = 1
    scored: int = 0


class Difference(BaseModel):
    """The candidate's failure rate minus the baseline's, in percentage points, with anytime-valid 95% bounds."""

    points: float
    low: float
    high: float


class SegmentResult(BaseModel):
    """A segment in which a metric is proven worse, or trends worse."""

    name: str
    own: Side
    baseline: Side
    proven: bool
    topic: str = ""  # Its id, if the segment is a topic.
    # False if the release may have moved sessions into the topic: their share differs, or the agent spoke first.
    is_causal: bool = True


class Comparison(BaseModel):
    """One metric compared between the candidate (`own`) and its baseline. Stored with the release."""

    metric: str
    family: MetricFamily
    role: MetricRole
    gates: bool
    method: Method
    is_p0: bool = False
    members: list[str] = []  # The rules of a group.
    coverage: Coverage = "compared"
    own: Side = Side()
    baseline: Side = Side()
    difference: Difference | None = None
    by_turn: bool = False
    worse: bool = False  # Proven worse, overall or in a segment.
    only_in_segments: bool = False  # Worse in a segment, while overall neither proven nor trending worse.
    segments: list[SegmentResult] = []
    may_be_gross: bool = False  # Too few sessions to rule out a gross regression.
    is_large: bool = False  # Proven to have risen by the role's minimum effect size.
    better: bool = False
    leans: Literal["worse", "better"] | None = None  # The trend by a fixed-sample test, which is no proof.
    since: float | None = None
    proven_at: float | None = None
    diagnosis: Diagnosis | None = None
    evidence: float | None = None  # Highest e-value so far that the candidate is worse.
    threshold: float | None = None  # The e-value that proves it worse.
    path: list[tuple[float, float]] = []  # Pairs of Unix time and log10 e-value.
    cleared: bool = False  # Shown to be non-inferior. Like `own` and `leans`, the name is a JSON field.
    minutes_left: float | None = None
    note: str = ""

    @property
    def only_in_prompted_topics(self) -> bool:
        """Whether all the proof that it is worse may come from the release moving sessions between topics."""
        return (
            self.worse and self.only_in_segments and not any(item.proven and item.is_causal for item in self.segments)
        )

    @property
    def is_signal(self) -> bool:
        return self.family in ("experience", "business")

    @property
    def is_outcome(self) -> bool:
        return is_outcome(self.role, self.family)


def is_outcome(role: MetricRole, family: MetricFamily) -> bool:
    """Return whether a metric measures the outcome. An unnamed posted one does; an uncalibrated judge does not."""
    return role == "outcome" or (role == "advisory" and family != "judge")


@dataclass(slots=True, frozen=True)
class P0Failures:
    """A candidate's failures of a P0 rule, and its baseline's record on that rule in the last week."""

    criterion: str
    scorer_version: str
    failures: int
    first_failed_at: float
    baseline_checked: int
    baseline_failures: int


@dataclass(slots=True, frozen=True)
class Check:
    """A validity check of the comparison. Any state but `ok` blocks a promotion, and `failed` holds the release."""

    name: CheckName
    state: Literal["ok", "in_doubt", "failed"]
    finding: str  # A clause for the reasons.
    remedy: str = ""


@dataclass(slots=True, frozen=True)
class RunningDeadline:
    outcome: Literal["promote", "rollback"]
    length: float
    due: float
    is_declared: bool  # Set for this release, rather than by the config.


@dataclass(slots=True, frozen=True)
class ReleaseEvidence:
    now: float
    standing: Decision = "wait"  # The decision before this evaluation.
    standing_hold: HoldGround | None = None
    promoted_by_hand: bool = False
    accepted: Sequence[str] = ()  # Metrics whose rise a person accepted by promoting it.
    has_baseline: bool = True
    comparisons: Sequence[Comparison] | None = None  # None if this evaluation skipped the comparison.
    p0_failures: Sequence[P0Failures] = ()
    is_quiet: bool = False  # Stopped sending sessions while other versions go on.
    checks: Sequence[Check] = ()
    alone_since: float | None = None  # When the baseline stopped serving beside it.
    deadline: RunningDeadline | None = None
