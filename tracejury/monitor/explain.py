"""Puts a ruling into sentences."""

from collections.abc import Sequence

from alerts.decide import Ground, Ruling
from alerts.evidence import Comparison, MetricFamily, P0Failures, ReleaseEvidence
from alerts.notify.alert import span_text, time_text
from tracejury.monitor.load import Deployment
from tracejury.monitor.pairing import Pairing
from tracejury.store.counts import Counted
from tracejury.store.releases import Release
from tracejury.store.rollup import ADMITTED_A_DAY

_FEW_ADMITTED = 0.8


def explain(
    ruling: Ruling, evidence: ReleaseEvidence, release: Release, deployment: Deployment, pairing: Pairing | None
) -> list[str]:
    if ruling.p0:
        return _new_p0_failure(ruling.p0, release.baseline)
    if ruling.ground == Ground.PROVEN_WORSE:
        return _proven_worse(ruling.metrics, release.baseline)

    reasons = _why_no_rollback(ruling, release, deployment)
    if pairing:
        reasons += _caveats(release, deployment, pairing)
    deadline = evidence.deadline
    if deadline and ruling.by_deadline:
        length = span_text(deadline.length / 60)
        return [f"Its deadline of {length} passed undecided, and the stated outcome is {deadline.outcome}.", *reasons]
    if deadline and ruling.decision == "wait" and evidence.now < deadline.due:
        reasons.append(f"Unless it is decided by {time_text(deadline.due)}, the outcome is {deadline.outcome}.")
    return reasons


def describe_rates(item: Comparison, baseline: str | None) -> str:
    unit = "turns" if item.by_turn else "sessions"
    against = f"on {baseline}"
    if item.method == "before_after":
        against = f"{against} before" if baseline else "before"
    return (
        f"{item.metric} {verb_for(item.family)} in {item.own.rate:.1%} of {item.own.scored:,} {unit},"
        f" against {item.baseline.rate:.1%} of {item.baseline.scored:,} {against}."
    )


def verb_for(family: MetricFamily) -> str:
    return "fails" if family in ("rule", "judge") else "goes badly"


def times_text(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _new_p0_failure(p0: P0Failures, baseline: str | None) -> list[str]:
    whose = f"of {baseline}" if baseline else "before the change"
    return [
        f"The P0 rule {p0.criterion} failed {times_text(p0.failures)}, and in none of the {p0.baseline_checked:,}"
        f" sessions {whose} in the last 7 days.",
        "This is policy, and no statistical test.",
    ]


def _proven_worse(worse: Sequence[Comparison], baseline: str | None) -> list[str]:
    reasons = [describe_rates(item, baseline) for item in worse]
    if all(item.method == "before_after" for item in worse):
        reasons.append("This is policy: it compares before with after, and the rise began with the release.")
    return reasons


def _why_no_rollback(ruling: Ruling, release: Release, deployment: Deployment) -> list[str]:
    config = deployment.config
    match ruling.ground:
        case Ground.NO_BASELINE:
            return [_why_no_baseline(release, deployment)]
        case Ground.GONE_QUIET:
            return [f"It has had no session since {time_text(release.last_seen or 0)}, while others have."]
        case Ground.BASELINE_ROLLED_BACK:
            return [f"It cannot be promoted against {release.baseline}, which was itself rolled back."]
        case Ground.NOTHING_GATES:
            return ["Nothing gates a release: the config has no P0 or P1 rule, calibrated judge or signal."]
        case Ground.NOT_YET_CLEARED:
            return _not_yet_cleared(ruling.metrics, release.baseline)
    return [
        f"Each of its {len(ruling.metrics)} gating metrics is shown to be less than {config.tolerance:g} times worse,"
        f" or to fail in under {config.margin:.1%} of sessions. Watching goes on."
    ]


def _why_no_baseline(release: Release, deployment: Deployment) -> str:
    if release.baseline is not None:
        return f"No session of its baseline, {release.baseline}, has been seen lately."
    if len(deployment.traffic) > 1:
        return "It is the oldest version that was not rolled back, so it has no baseline."
    return (
        "There is no second version to compare it with. Traces need a service.version that changes with each release."
    )


def _not_yet_cleared(not_cleared: Sequence[Comparison], baseline: str | None) -> list[str]:
    reasons = ["No gating metric is proven worse, and not all are cleared for promotion."]
    reasons += [_what_is_missing(item, baseline) for item in not_cleared]
    waits = [item.minutes_left for item in not_cleared if item.minutes_left]
    if len(waits) == len(not_cleared):
        return [*reasons, f"At this pace, promotion needs about {span_text(max(waits))} more."]
    return [*reasons, "At this pace, promotion is not in sight. A deadline can decide instead."]


def _what_is_missing(item: Comparison, baseline: str | None) -> str:
    is_signal = item.family in ("experience", "business")
    if item.note:
        return f"{item.metric}: {item.note}."
    if item.diagnosis:
        return f"{describe_rates(item, baseline)} {item.diagnosis.text}"
    if not (item.own.scored and item.baseline.scored) and not item.minutes_left:
        wanted = "value" if is_signal else "verdict"
        return f"{item.metric}: no {wanted} can be compared yet. The latest minutes are held back (monitor.delay)."
    if is_signal and item.own.rate == 1 and item.baseline.rate == 1:
        return f"{item.metric} is bad wherever it is known. Send its good values too, or set its threshold."
    ruled_out = []
    if item.ruled_out_ratio:
        ruled_out.append(f"{item.ruled_out_ratio:g} times worse")
    if item.ruled_out_rate:
        ruled_out.append(f"a rate of {item.ruled_out_rate:.0%}")
    return f"{describe_rates(item, baseline)} Ruled out: {' and '.join(ruled_out) or 'nothing yet'}."


def _caveats(release: Release, deployment: Deployment, pairing: Pairing) -> list[str]:
    caveats = []
    for item in release.metrics:
        if item.worse:
            caveats.append(f"{describe_rates(item, release.baseline)} That is proven worse, but does not gate.")
    if release.mixed_share:
        mixed = f"{release.mixed_share:.1%} of its sessions have turns on several versions."
        caveats.append(f"{mixed} Rules of a turn are counted for the turn's own version." if pairing.by_turn else mixed)
    admitted = deployment.tally(Counted.SESSIONS, pairing.own).total
    everyone = deployment.tally(Counted.SESSIONS, pairing.own, everyone=True).total
    if admitted < _FEW_ADMITTED * everyone:
        caveats.append(
            f"{1 - admitted / everyone:.0%} of its sessions are not counted:"
            f" only a user's first {ADMITTED_A_DAY} a day are."
        )
    return caveats
