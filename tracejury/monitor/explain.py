"""A ruling in sentences: a headline that a person can act on, and then the reasons."""

from collections.abc import Sequence
from typing import NamedTuple

from alerts.config import MonitorConfig
from alerts.decide import CLEAN_RECORD, Ground, Ruling, better_outcomes
from alerts.evidence import CAN_HOLD, Comparison, P0Failures, ReleaseEvidence, RunningDeadline
from alerts.notify.wording import GOOD_SHARE, first_few, listed, span_text, time_text, times_text
from alerts.standards import MOST_TOLERATED_RISE
from tracejury.monitor.checklist import what_is_missing
from tracejury.monitor.load import Deployment
from tracejury.monitor.report import describe_difference, describe_segments, leading_member
from tracejury.store.releases import Assessment, Release

_MOST_NAMED = 3
_HELD = "It is held for a person to decide: "


class Explanation(NamedTuple):
    assessment: Assessment
    headline: str
    reasons: list[str]


def explain(ruling: Ruling, evidence: ReleaseEvidence, release: Release, deployment: Deployment) -> Explanation:
    deadline = evidence.deadline
    if ruling.hold:
        held = _held(ruling, release)
        if deadline and deadline.outcome == "rollback":
            held.reasons.append(f"Unless it is decided by {time_text(deadline.due)}, its deadline rolls it back.")
        return held
    if ruling.ground == Ground.NEW_P0_FAILURE and ruling.p0:
        headline = f"It is worse than {_other(release)}: {_p0_record(ruling.p0, release)}."
        return Explanation("worse", headline, ["This is policy, and no statistical test."])
    if ruling.ground == Ground.PROVEN_WORSE:
        return _proven_worse(ruling.metrics, release)
    if ruling.ground == Ground.ALL_NON_INFERIOR:
        return _non_inferior(ruling.metrics, release, deployment.config)

    if deadline and ruling.by_deadline:
        return _by_deadline(ruling, deadline, release, deployment)
    undecided = _undecided(ruling, release, deployment)
    if deadline and evidence.now < deadline.due:
        unless = "decided or held" if deadline.outcome == "promote" else "decided"
        undecided.reasons.append(
            f"Unless it is {unless} by {time_text(deadline.due)}, the outcome is {deadline.outcome}."
        )
    return undecided


def _by_deadline(ruling: Ruling, deadline: RunningDeadline, release: Release, deployment: Deployment) -> Explanation:
    done = "promoted" if deadline.outcome == "promote" else "rolled back"
    ending = f"its deadline of {span_text(deadline.length / 60)} has {done} it"
    if ruling.ground != Ground.HELD:
        undecided = _undecided(ruling, release, deployment)
        return Explanation(undecided.assessment, f"{undecided.headline.removesuffix('.')}, so {ending}.", [])
    better = better_outcomes(release.metrics)
    names = _names(ruling.metrics) or release.metric
    if ruling.check:
        return Explanation("held", f"It was held since {ruling.check.finding}, and nobody decided, so {ending}.", [])
    headline = f"It was held as worse than {_other(release)} on {names}, and nobody decided, so {ending}."
    return Explanation("worse", headline, _with_members([*ruling.metrics, *better], release))


def improvements(release: Release) -> str:
    """Return a sentence naming the metrics that are proven better, or "" if there are none."""
    better = _proven_better(release)
    return f"It is better than {_other(release)} on {_names(better)}." if better else ""


def _other(release: Release) -> str:
    return release.baseline or "before"


def _names(items: Sequence[Comparison]) -> str:
    return listed(first_few([_name(item) for item in items], _MOST_NAMED))


def _name(item: Comparison) -> str:
    """Name a metric, and its segments if only they are worse."""
    if item.metric.endswith(GOOD_SHARE):
        return f"the share of sessions with a good {item.metric.removesuffix(GOOD_SHARE)}"
    return f"{item.metric} in {_segments(item)}" if item.only_in_segments and not item.better else item.metric


def _segments(item: Comparison) -> str:
    return listed(first_few([segment.name for segment in item.segments if segment.proven == item.worse], _MOST_NAMED))


def _p0_record(p0: P0Failures, release: Release) -> str:
    whose = f"of {release.baseline}" if release.baseline else "before the change"
    return (
        f"the P0 rule {p0.criterion} failed {times_text(p0.failures)}, while all {p0.baseline_checked:,}"
        f" checked sessions {whose} in the last 7 days kept it"
    )


def _proven_worse(worse: Sequence[Comparison], release: Release) -> Explanation:
    headline = f"It is worse than {_other(release)} on {_names(worse)}."
    reasons = _with_members(worse, release)
    if all(item.method == "before_after" for item in worse):
        reasons.append("This is policy: it compares before with after, and the rise began with the release.")
    return Explanation("worse", headline, reasons)


def _with_members(items: Sequence[Comparison], release: Release) -> list[str]:
    """Describe each comparison, and for a group of rules also the rule that rose most."""
    sentences = []
    for item in items:
        sentences += [*describe_segments(item, release.baseline), describe_difference(item, release.baseline)]
        if member := leading_member(item, release.metrics):
            sentences.append(describe_difference(member, release.baseline))
    return sentences


def _held(ruling: Ruling, release: Release) -> Explanation:
    names = _names(ruling.metrics)
    other = _other(release)
    better = better_outcomes(release.metrics)
    figures = _with_members(ruling.metrics, release)
    step = "Read the examples, and then promote it or roll it back with an override."
    match ruling.hold:
        case "unproven_p0" if ruling.p0:
            why = _p0_record(ruling.p0, release)
            figures = [f"Those are too few to blame the release. After {CLEAN_RECORD} clean ones, it is rolled back."]
        case _ if ruling.check:
            return Explanation("held", f"{_HELD}{ruling.check.finding}.", list(filter(None, [ruling.check.remedy])))
        case "trade_off" if (first := ruling.metrics[0]).only_in_segments and (first.better or first.leans == "better"):
            overall = "is" if first.better else "may be"
            why = f"it {overall} better than {other} on {first.metric} overall, but is worse in {_segments(first)}"
        case "prompted_topic":
            why = (
                f"it is worse than {other} on {names}, but it may just have moved hard sessions there: the topic's"
                " share differs, or those users named it only after the agent had spoken"
            )
        case "missing":
            why = f"it is worse than {other} on {names}, so results are missing that might count against it"
            step = "See whether it crashes, works longer, or no longer posts its outcomes."
        case "complaints":
            why = f"it is worse than {other} on {names}, and no outcome is proven better"
        case "too_few":
            why = f"its deadline has passed, and it has too few results to rule out a gross regression on {names}"
            figures = [what_is_missing(item, release.baseline) for item in ruling.metrics[:_MOST_NAMED]]
            step = "It is promoted once it has enough, or a person can decide now."
        case "trade_off" | "mechanics" if better:
            why = f"it is better than {other} on {_names(better)}, but worse on {names}"
            figures += _with_members(better, release)
        case "trade_off":
            why = f"it is worse than {other} on {names}, while an outcome may yet prove better"
        case "mechanics" if trending := [item for item in release.metrics if item.is_outcome and item.leans == "worse"]:
            why = f"it is worse than {other} on {names}, and is trending worse on {_names(trending)}"
        case "mechanics":
            why = f"it is worse than {other} on {names}, but users are not shown to be worse off"
        case "advisory":
            why = f"it is worse than {other} on {names}, which cannot roll a release back"
            step += " A judge can once it is calibrated, and a signal once the config names it."
        case "leans_worse":
            why = f"it was trending worse than {other} at its deadline, and is not shown non-inferior on {names}"
            figures += [f"{item.metric}: {item.note}." for item in ruling.metrics if item.note]
        case _:
            why = f"its deadline has passed, and it has too few verdicts or values for {names}"
            figures = [what_is_missing(item, release.baseline) for item in ruling.metrics]
    return Explanation("held", f"{_HELD}{why}.", [*figures, step])


def _non_inferior(gating: Sequence[Comparison], release: Release, config: MonitorConfig) -> Explanation:
    limits = f"less than {config.tolerance:g} times and {100 * MOST_TOLERATED_RISE:g} points worse"
    reasons = [f"Each gating metric is shown to be {limits}, or its rise too small to matter. Watching goes on."]
    if better := improvements(release):
        return Explanation("better", better, reasons)
    return Explanation("no_worse", f"It is not much worse than {_other(release)} on {_names(gating)}.", reasons)


def _proven_better(release: Release) -> list[Comparison]:
    return [item for item in release.metrics if item.better and item.role in CAN_HOLD]


def _undecided(ruling: Ruling, release: Release, deployment: Deployment) -> Explanation:
    match ruling.ground:
        case Ground.NO_BASELINE:
            return Explanation("too_early", _why_no_baseline(release, deployment), [])
        case Ground.GONE_QUIET:
            since = time_text(release.last_seen or 0)
            return Explanation("too_early", f"It has had no session since {since}, while others have.", [])
        case Ground.IN_DOUBT if ruling.check:
            headline = f"It is non-inferior on every metric, but {ruling.check.finding}."
            return Explanation("too_early", headline, list(filter(None, [ruling.check.remedy])))
        case Ground.NOTHING_GATES:
            headline = "Nothing gates this release: no P0 or P1 rule, calibrated judge or named signal applies to it."
            return Explanation("too_early", headline, [])

    open_questions = ruling.metrics
    reasons = [what_is_missing(item, release.baseline) for item in open_questions]
    waits = [item.minutes_left for item in open_questions if item.minutes_left and item.leans != "worse"]
    if waits and len(waits) == len(open_questions):
        reasons.append(f"At this pace, promotion needs about {span_text(max(waits))} more.")
    elif not any(item.leans == "worse" for item in open_questions):
        reasons.append("At this pace, promotion is not in sight. A deadline can decide instead.")
    return _so_far(release, open_questions)._replace(reasons=reasons)


def _so_far(release: Release, open_questions: Sequence[Comparison]) -> Explanation:
    other = _other(release)
    if trending := [item for item in open_questions if item.leans == "worse"]:
        return Explanation(
            "too_early", f"It is too early to be sure, but it is trending worse than {other} on {_names(trending)}.", []
        )
    if better := _proven_better(release):
        headline = f"It is better than {other} on {_names(better)}, and inconclusive on {_names(open_questions)}."
        return Explanation("better", headline, [])
    if trending := [item for item in release.metrics if item.leans == "better"]:
        return Explanation(
            "too_early",
            f"It is too early to be sure, but it is trending better than {other} on {_names(trending)}.",
            [],
        )
    return Explanation("too_early", f"It is too early to tell it from {other} on {_names(open_questions)}.", [])


def _why_no_baseline(release: Release, deployment: Deployment) -> str:
    if release.baseline is not None:
        return f"No session of its baseline, {release.baseline}, has been seen lately."
    if len(deployment.traffic) > 1:
        return "It is the oldest version that was not rolled back, so it has no baseline."
    return (
        "There is no second version to compare it with. Traces need a service.version that changes with each release."
    )
