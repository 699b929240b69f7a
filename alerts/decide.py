"""The whole release policy, as a pure function from evidence to a ruling.

`decide` has the steps in the order of the list in docs/monitor.md. `standards.py` says how much proof each takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from alerts.evidence import (
    CAN_HOLD,
    GATING,
    NEEDS_NON_INFERIORITY,
    PROXIES,
    Check,
    Comparison,
    Decision,
    HoldGround,
    MetricRole,
    P0Failures,
    ReleaseEvidence,
)

# A baseline with no failure in this many sessions very likely fails in under 1.5% of them, by the rule of three.
CLEAN_RECORD = 200
_ENOUGH_TO_SPEAK = 30  # Minimum values for an outcome to excuse a proxy metric, unless most sessions have one.
_PROMISING_LEAD = 0.05
_WITHDRAWABLE_FOR = 86400
_BESIDE_UNTIL_THE_DEADLINE = 120  # Seconds by which the last stored session of a serving baseline can lag.
_HOLDS: dict[MetricRole, HoldGround] = {
    **dict.fromkeys(("outcome", "criterion"), "trade_off"),
    **dict.fromkeys(("breakage", "symptom"), "mechanics"),
    **dict.fromkeys(("complaint", "transfer"), "complaints"),
    "advisory": "advisory",
    "missing": "missing",
}


class Ground(Enum):
    """The reason for a ruling. `tracejury/monitor/explain.py` puts each into words."""

    NEW_P0_FAILURE = "new_p0_failure"
    PROVEN_WORSE = "proven_worse"
    HELD = "held"
    ALL_NON_INFERIOR = "all_non_inferior"
    NOTHING_NEW = "nothing_new"
    NO_BASELINE = "no_baseline"
    GONE_QUIET = "gone_quiet"
    NOTHING_GATES = "nothing_gates"
    INCONCLUSIVE = "inconclusive"
    IN_DOUBT = "in_doubt"


@dataclass(slots=True, frozen=True)
class Ruling:
    decision: Decision
    ground: Ground
    metrics: Sequence[Comparison] = ()  # The comparisons behind the ground.
    p0: P0Failures | None = None
    hold: HoldGround | None = None
    check: Check | None = None
    by_deadline: bool = False  # True if the ground alone would have meant `wait`.


def decide(evidence: ReleaseEvidence) -> Ruling:
    ruling = _rollback(evidence) or _hold(evidence) or _promote_or_wait(evidence)
    if ruling.decision == "wait" and ruling.ground != Ground.NOTHING_NEW:
        ruling = _at_the_deadline(ruling, evidence)
    return ruling


def is_withdrawn(proven_at: float, latest_session_at: float, failures_now: int) -> bool:
    """Return whether a rollback for a P0 failure is withdrawn, because late spans have reversed the verdict."""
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
    """Return whether a gating metric that is proven worse shows that users are worse off."""
    if worse.only_in_prompted_topics:
        return False
    if worse.is_p0:
        return True
    if worse.only_in_segments and (worse.better or worse.leans == "better" or better_outcomes(comparisons)):
        return False
    if worse.role == "outcome" and worse.is_signal:
        return True
    if worse.role == "breakage":
        return worse.is_large
    if worse.role == "symptom":
        return worse.is_large and not _outcomes_excuse(worse, comparisons)
    # One judge does not excuse another: an agent that says less is better grounded, and helps nobody.
    excuses = [item for item in comparisons if item.is_outcome and (item.is_signal or worse.family != "judge")]
    return not any(map(_is_ahead, excuses))


def _is_ahead(outcome: Comparison) -> bool:
    """Return whether an outcome may yet prove better. Rules reach significance sooner, and a rollback is final."""
    leads = bool(outcome.own.scored) and outcome.baseline.rate - outcome.own.rate >= _PROMISING_LEAD
    return leads or outcome.better or outcome.leans == "better" or _is_awaited(outcome)


def _is_awaited(outcome: Comparison) -> bool:
    """Return whether a named signal has no session past its `delay` yet."""
    return outcome.role == "outcome" and outcome.is_signal and outcome.coverage == "pending"


def _outcomes_excuse(symptoms: Comparison, comparisons: Sequence[Comparison]) -> bool:
    """Return whether the outcomes are pending or not trending worse, so that a proxy metric should only hold."""
    enough = min(_ENOUGH_TO_SPEAK, symptoms.own.scored / 2)
    known = [item for item in comparisons if item.is_outcome and min(item.own.scored, item.baseline.scored) >= enough]
    if not known:
        return any(map(_is_awaited, comparisons))
    return not any(item.worse or item.leans == "worse" for item in known)


def _hold(evidence: ReleaseEvidence) -> Ruling | None:
    if evidence.promoted_by_hand:  # A person has already reviewed it.
        return None
    for p0 in evidence.p0_failures:
        if not p0.baseline_failures:
            return replace(_held("unproven_p0"), p0=p0)
    if worse := [item for item in counted(evidence.comparisons or ()) if item.worse]:
        worse.sort(key=lambda item: CAN_HOLD.index(item.role))
        if worse[0].only_in_prompted_topics:
            return _held("prompted_topic", worse)
        is_trade_off = worse[0].only_in_segments and worse[0].better
        return _held("trade_off" if is_trade_off else _HOLDS[worse[0].role], worse)
    failed = next((check for check in evidence.checks if check.state == "failed"), None)
    return _held(failed.name, check=failed) if failed else None


def _promote_or_wait(evidence: ReleaseEvidence) -> Ruling:
    if evidence.standing != "wait":
        return Ruling(evidence.standing, Ground.NOTHING_NEW)
    if not evidence.has_baseline:
        return Ruling("wait", Ground.NO_BASELINE)
    if evidence.comparisons is None:
        return Ruling("wait", Ground.NOTHING_NEW, hold=evidence.standing_hold)
    if evidence.is_quiet:
        return Ruling("wait", Ground.GONE_QUIET)
    comparisons = counted(evidence.comparisons)
    gating = [item for item in comparisons if item.gates]
    if not gating:
        return Ruling("wait", Ground.NOTHING_GATES)
    if open_questions := list(filter(stops_promotion, comparisons)):
        return Ruling("wait", Ground.INCONCLUSIVE, open_questions)
    if doubt := _first_doubt(evidence):
        # Only an override can lift this check, so waiting is pointless.
        is_lasting = doubt.name == "baseline_rolled_back"
        return _held(doubt.name, check=doubt) if is_lasting else Ruling("wait", Ground.IN_DOUBT, check=doubt)
    return Ruling("promote", Ground.ALL_NON_INFERIOR, gating)


def stops_promotion(item: Comparison) -> bool:
    return item.leans == "worse" or (item.role in NEEDS_NON_INFERIORITY and not item.cleared)


def _first_doubt(evidence: ReleaseEvidence) -> Check | None:
    return next((check for check in evidence.checks if check.state != "ok"), None)


def _at_the_deadline(waiting: Ruling, evidence: ReleaseEvidence) -> Ruling:
    deadline = evidence.deadline
    if deadline is None or evidence.now < deadline.due:
        return waiting
    if deadline.outcome == "rollback":
        # A default deadline must not roll back what has long been the only version.
        alone_since = evidence.alone_since
        is_alone = alone_since is not None and alone_since < deadline.due - _BESIDE_UNTIL_THE_DEADLINE
        is_behind = any(check.name == "behind" and check.state != "ok" for check in evidence.checks)
        if is_behind or (is_alone and not deadline.is_declared):
            return waiting
        return replace(waiting, decision="rollback", hold=None, by_deadline=True)
    if waiting.hold:
        return waiting

    comparisons = counted(evidence.comparisons or ())
    trending = [item for item in comparisons if item.leans == "worse"]
    # The deadline's test is made once. If later evaluations could end the hold, chance would promote every release.
    if trending or evidence.standing_hold == "leans_worse":
        return _held("leans_worse", trending or waiting.metrics)
    if evidence.is_quiet:
        return waiting
    if doubt := _first_doubt(evidence):
        return _held(doubt.name, check=doubt)
    if gaps := [item for item in comparisons if item.coverage == "gap" and item.role not in ("complaint", "transfer")]:
        return _held("gap", gaps)
    if too_few := [item for item in comparisons if item.role in NEEDS_NON_INFERIORITY and item.may_be_gross]:
        return _held("too_few", too_few)
    return replace(waiting, decision="promote", by_deadline=True)


def counted(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Return the comparisons that can block a promotion."""
    found = [item for item in comparisons if item.role in CAN_HOLD and item.coverage != "not_applicable"]
    if better_outcomes(comparisons):
        return [item for item in found if item.role not in PROXIES]
    has_outcome = any(item.is_outcome and item.own.scored for item in comparisons)
    found = [item for item in found if not (item.role == "complaint" and item.worse) or item.is_large]
    return [item for item in found if item.role != "transfer" or (item.is_large and not has_outcome)]


def _held(ground: HoldGround, metrics: Sequence[Comparison] = (), check: Check | None = None) -> Ruling:
    return Ruling("wait", Ground.HELD, metrics, hold=ground, check=check)
