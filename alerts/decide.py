"""This is the whole release policy: evidence goes in, a ruling comes out, and nothing is touched.

In order: it rolls back where users are worse off, holds where a person must look, promotes what is cleared, and else
waits, or lets a deadline decide. `standards.py` says how much proof each of these takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from alerts.evidence import CAN_HOLD, GATING, Comparison, Decision, HoldGround, P0Failures, ReleaseEvidence

# A baseline with no failure in this many sessions very likely fails in under 1.5% of them, by the rule of three.
CLEAN_RECORD = 200
_ENOUGH_TO_SPEAK = 30  # With fewer values than this, an outcome says little of a release unless most sessions have one.
# With fewer values than this, one look misses a real lead of 10 points more often than it finds one.
_STILL_YOUNG = 70
_PROMISING_LEAD = 0.05
_WITHDRAWABLE_FOR = 86400
_BESIDE_UNTIL_THE_DEADLINE = 120  # The last sessions of a baseline that still serves can be this many seconds old.


class Ground(Enum):
    """This says why a ruling is what it is. `tracejury/monitor/explain.py` puts each into words."""

    NEW_P0_FAILURE = "new_p0_failure"
    PROVEN_WORSE = "proven_worse"
    HELD = "held"
    ALL_CLEARED = "all_cleared"
    NOTHING_NEW = "nothing_new"
    NO_BASELINE = "no_baseline"
    GONE_QUIET = "gone_quiet"
    NOTHING_GATES = "nothing_gates"
    NOT_YET_CLEARED = "not_yet_cleared"


@dataclass(slots=True, frozen=True)
class Ruling:
    decision: Decision
    ground: Ground
    metrics: Sequence[Comparison] = ()  # These are the comparisons that the ground is about.
    p0: P0Failures | None = None
    hold: HoldGround | None = None
    by_deadline: bool = False  # The ground alone would have meant waiting.


def decide(evidence: ReleaseEvidence) -> Ruling:
    ruling = _rollback(evidence) or _hold(evidence) or _promote_or_wait(evidence)
    if ruling.decision == "wait" and ruling.ground != Ground.NOTHING_NEW:
        ruling = _at_the_deadline(ruling, evidence)
    if ruling.decision == "promote" and ruling.ground != Ground.NOTHING_NEW and evidence.baseline_was_rolled_back:
        return _held("baseline_rolled_back")  # To be no worse than a bad version is not to be good.
    return ruling


def is_withdrawn(proven_at: float, latest_session_at: float, failures_now: int) -> bool:
    """Says whether a rollback for a P0 failure falls, since a late turn has shown that the failure never happened."""
    return not failures_now and proven_at > latest_session_at - _WITHDRAWABLE_FOR


def better_outcomes(comparisons: Sequence[Comparison]) -> list[Comparison]:
    return [item for item in comparisons if item.is_outcome and item.better]


def _rollback(evidence: ReleaseEvidence) -> Ruling | None:
    for p0 in evidence.p0_failures:
        if not p0.baseline_failures and p0.baseline_checked >= CLEAN_RECORD:
            return Ruling("rollback", Ground.NEW_P0_FAILURE, p0=p0)
    comparisons = evidence.comparisons or ()
    worse = [item for item in comparisons if item.gates and item.worse and item.metric not in evidence.accepted]
    decisive = [item for item in worse if _is_decisive(item, comparisons)]
    decisive.sort(key=lambda item: GATING.index(item.role))
    return Ruling("rollback", Ground.PROVEN_WORSE, decisive) if decisive else None


def _is_decisive(worse: Comparison, comparisons: Sequence[Comparison]) -> bool:
    """Says whether a gating metric that is proven worse shows that users are worse off."""
    if worse.is_p0 or (worse.role == "outcome" and worse.is_signal):
        return True
    if worse.role == "breakage":
        return worse.is_large
    if worse.role == "symptom":
        return worse.is_large and not _an_outcome_holds_up(worse, comparisons)
    # One judge does not excuse another: an agent that says less is better grounded, and helps nobody.
    excuses = [item for item in comparisons if item.is_outcome and (item.is_signal or worse.family != "judge")]
    return not any(map(_may_prove_better, excuses))


def _may_prove_better(outcome: Comparison) -> bool:
    """A rule is proven long before an outcome can be, and a rollback is final. So a promising outcome gets time."""
    if outcome.better or outcome.leans == "better" or _is_awaited(outcome):
        return True
    is_young = 0 < outcome.own.scored < _STILL_YOUNG and outcome.baseline.scored > 0
    return is_young and outcome.baseline.rate - outcome.own.rate >= _PROMISING_LEAD


def _is_awaited(outcome: Comparison) -> bool:
    """Says whether it is a signal whose `delay` has not yet passed for any session."""
    return outcome.role == "outcome" and outcome.is_signal and outcome.coverage == "pending"


def _an_outcome_holds_up(symptoms: Comparison, comparisons: Sequence[Comparison]) -> bool:
    """Symptoms are proven long before an outcome can be. While the outcomes look sound, they get the time for that."""
    enough = min(_ENOUGH_TO_SPEAK, symptoms.own.scored / 2)
    known = [item for item in comparisons if item.is_outcome and min(item.own.scored, item.baseline.scored) >= enough]
    if not known:
        return any(map(_is_awaited, comparisons))
    return not any(item.worse or item.leans == "worse" for item in known)


def _hold(evidence: ReleaseEvidence) -> Ruling | None:
    if evidence.promoted_by_hand:  # A person has already looked.
        return None
    for p0 in evidence.p0_failures:
        if not p0.baseline_failures:
            return replace(_held("unproven_p0"), p0=p0)
    worse = [item for item in _counted(evidence) if item.worse]
    if not worse:
        return None
    worse.sort(key=lambda item: CAN_HOLD.index(item.role))
    if worse[0].role == "advisory":
        return _held("advisory", worse)
    return _held("mechanics" if worse[0].role in ("breakage", "symptom") else "trade_off", worse)


def _promote_or_wait(evidence: ReleaseEvidence) -> Ruling:
    if evidence.standing != "wait":
        return Ruling(evidence.standing, Ground.NOTHING_NEW)
    if not evidence.has_baseline:
        return Ruling("wait", Ground.NO_BASELINE)
    if evidence.comparisons is None:
        return Ruling("wait", Ground.NOTHING_NEW, hold=evidence.standing_hold)
    if evidence.is_quiet:
        return Ruling("wait", Ground.GONE_QUIET)
    counted = _counted(evidence)
    gating = [item for item in counted if item.gates]
    if not gating:
        return Ruling("wait", Ground.NOTHING_GATES)
    open_questions = [item for item in counted if item.leans == "worse" or (item.gates and not item.cleared)]
    if open_questions:
        return Ruling("wait", Ground.NOT_YET_CLEARED, open_questions)
    return Ruling("promote", Ground.ALL_CLEARED, gating)


def _at_the_deadline(waiting: Ruling, evidence: ReleaseEvidence) -> Ruling:
    deadline = evidence.deadline
    if deadline is None or evidence.now < deadline.due:
        return waiting
    if deadline.outcome == "rollback":
        # A default deadline must not roll back what has long been the only version.
        alone_since = evidence.alone_since
        is_alone = alone_since is not None and alone_since < deadline.due - _BESIDE_UNTIL_THE_DEADLINE
        if is_alone and not deadline.is_declared:
            return waiting
        return replace(waiting, decision="rollback", hold=None, by_deadline=True)
    if waiting.hold:
        return waiting

    counted = _counted(evidence)
    leaning = [item for item in counted if item.leans == "worse"]
    # The deadline has one look. If later ones could end the hold, chance would promote every release in the end.
    if leaning or evidence.standing_hold == "leans_worse":
        return _held("leans_worse", leaning or waiting.metrics)
    if evidence.is_quiet:
        return waiting
    if gaps := [item for item in counted if item.coverage == "gap"]:
        return _held("gap", gaps)
    return replace(waiting, decision="promote", by_deadline=True)


def _counted(evidence: ReleaseEvidence) -> list[Comparison]:
    """Returns the comparisons that can stand in the way of a promotion."""
    comparisons = evidence.comparisons or ()
    counted = [item for item in comparisons if item.role in CAN_HOLD and item.coverage != "not_applicable"]
    if better_outcomes(comparisons):  # Symptoms are only a guess at the outcome, which is now known.
        return [item for item in counted if item.role != "symptom"]
    return counted


def _held(ground: HoldGround, metrics: Sequence[Comparison] = ()) -> Ruling:
    return Ruling("wait", Ground.HELD, metrics, hold=ground)
