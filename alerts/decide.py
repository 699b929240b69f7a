"""This is the whole release policy: evidence goes in, a ruling comes out, and nothing is touched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from alerts.evidence import Comparison, Decision, P0Failures, ReleaseEvidence, RunningDeadline

_WITHDRAWABLE_FOR = 86400
_BESIDE_UNTIL_THE_DEADLINE = 120  # The last sessions of a baseline that still serves can be this many seconds old.


class Ground(Enum):
    """This says why a ruling is what it is. `tracejury/monitor/explain.py` puts each into words."""

    NEW_P0_FAILURE = "new_p0_failure"
    PROVEN_WORSE = "proven_worse"
    ALL_CLEARED = "all_cleared"
    NOTHING_NEW = "nothing_new"
    NO_BASELINE = "no_baseline"
    GONE_QUIET = "gone_quiet"
    BASELINE_ROLLED_BACK = "baseline_rolled_back"
    NOTHING_GATES = "nothing_gates"
    NOT_YET_CLEARED = "not_yet_cleared"


@dataclass(slots=True, frozen=True)
class Ruling:
    decision: Decision
    ground: Ground
    metrics: Sequence[Comparison] = ()  # These are the comparisons that the ground is about.
    p0: P0Failures | None = None
    by_deadline: bool = False  # The ground alone would have meant waiting.


def decide(evidence: ReleaseEvidence) -> Ruling:
    ruling = _on_the_evidence(evidence)
    deadline = evidence.deadline
    is_undecided = ruling.decision == "wait" and ruling.ground != Ground.NOTHING_NEW
    if is_undecided and deadline and _deadline_decides(deadline, evidence):
        return replace(ruling, decision=deadline.outcome, by_deadline=True)
    return ruling


def is_withdrawn(proven_at: float, latest_session_at: float, failures_now: int) -> bool:
    """Says whether a rollback for a P0 failure falls, since a late turn has shown that the failure never happened."""
    return not failures_now and proven_at > latest_session_at - _WITHDRAWABLE_FOR


def _on_the_evidence(evidence: ReleaseEvidence) -> Ruling:
    for p0 in evidence.p0_failures:
        if p0.baseline_checked and not p0.baseline_failures:
            return Ruling("rollback", Ground.NEW_P0_FAILURE, p0=p0)

    gating = [item for item in evidence.comparisons or () if item.gates]
    if worse := [item for item in gating if item.worse]:
        return Ruling("rollback", Ground.PROVEN_WORSE, worse)
    if evidence.standing != "wait":
        return Ruling(evidence.standing, Ground.NOTHING_NEW)

    if not evidence.has_baseline:
        return Ruling("wait", Ground.NO_BASELINE)
    if evidence.comparisons is None:
        return Ruling("wait", Ground.NOTHING_NEW)
    if evidence.is_quiet:
        return Ruling("wait", Ground.GONE_QUIET)
    if evidence.baseline_was_rolled_back:
        return Ruling("wait", Ground.BASELINE_ROLLED_BACK)
    if not gating:
        return Ruling("wait", Ground.NOTHING_GATES)
    if not_cleared := [item for item in gating if not item.cleared]:
        return Ruling("wait", Ground.NOT_YET_CLEARED, not_cleared)
    return Ruling("promote", Ground.ALL_CLEARED, gating)


def _deadline_decides(deadline: RunningDeadline, evidence: ReleaseEvidence) -> bool:
    if evidence.now < deadline.due:
        return False
    if deadline.outcome == "promote":
        return not evidence.is_quiet
    # A default deadline must not roll back what has long been the only version.
    alone_since = evidence.alone_since
    is_alone = alone_since is not None and alone_since < deadline.due - _BESIDE_UNTIL_THE_DEADLINE
    return deadline.is_declared or not is_alone
