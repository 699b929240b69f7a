"""A release's promotion checklist, and the caveats to its figures."""

import numpy as np

from alerts.decide import CLEAN_RECORD, counted, stops_promotion
from alerts.evidence import CAN_HOLD, NEEDS_NON_INFERIORITY, Check, Comparison, P0Failures, ReleaseEvidence
from alerts.notify.wording import first_few, listed, span_text, times_text
from alerts.stats.counts import Counts
from alerts.stats.validity import SESSIONS_A_USER, mix_difference, segments_of
from tracejury.monitor.load import Deployment
from tracejury.monitor.pairing import Pairing
from tracejury.monitor.report import describe_difference, describe_segments
from tracejury.monitor.validity import share_without_baseline
from tracejury.store.counts import Counted
from tracejury.store.exposures import ADMITTED_A_DAY
from tracejury.store.releases import ChecklistItem, Release

_FEW_ADMITTED = 0.8
_CHECK_NAMES = {
    "baseline_rolled_back": "sound baseline",
    "behind": "all sessions read",
    "sample_ratio": "sample ratio",
    "comparable": "like for like",
    "outage": "no outage",
}


def checklist(evidence: ReleaseEvidence, baseline: str | None) -> list[ChecklistItem]:
    """Return an item for each validity check, and for each metric that can block a promotion."""
    items = [_of_check(check) for check in evidence.checks]
    if not any(check.name == "sample_ratio" for check in evidence.checks):
        finding = "No share of the traffic is declared, so sessions that send nothing go unnoticed."
        items.append(ChecklistItem(name="sample ratio", kind="validity", state="not_applicable", finding=finding))
    items += [_of_p0(p0) for p0 in evidence.p0_failures if not p0.baseline_failures]
    comparisons = [item for item in evidence.comparisons or () if item.role in CAN_HOLD]
    that_count = counted(evidence.comparisons or ())
    comparisons.sort(key=lambda item: (CAN_HOLD.index(item.role), item.metric))
    return items + [_of_metric(item, item in that_count, baseline) for item in comparisons]


def _of_check(check: Check) -> ChecklistItem:
    return ChecklistItem(
        name=_CHECK_NAMES[check.name],
        kind="validity",
        state="passed" if check.state == "ok" else "failed" if check.state == "failed" else "pending",
        finding=f"{check.finding[0].upper()}{check.finding[1:]}.",
        needs=check.remedy,
    )


def _of_p0(p0: P0Failures) -> ChecklistItem:
    finding = f"It failed {times_text(p0.failures)}, and never in {p0.baseline_checked:,} sessions of the baseline."
    needs = "" if p0.baseline_checked >= CLEAN_RECORD else f"At {CLEAN_RECORD} of those, it is rolled back."
    return ChecklistItem(name=f"{p0.criterion} (P0)", kind="metric", state="failed", finding=finding, needs=needs)


def _of_metric(item: Comparison, counts: bool, baseline: str | None) -> ChecklistItem:
    has_figures = item.own.scored and item.baseline.scored
    finding = describe_difference(item, baseline) if has_figures else "Nothing is compared yet."
    entry = ChecklistItem(
        name=item.metric, kind="metric", state="passed", finding=" ".join([finding, *describe_segments(item, baseline)])
    )
    if not counts:
        entry.state = "not_applicable"
    elif item.worse:
        entry.state = "failed"
        entry.needs = "It is proven worse."
    elif stops_promotion(item):
        entry.state = "pending"
        entry.needs = _needs(item, baseline)
    elif item.role not in NEEDS_NON_INFERIORITY:
        entry.needs = "It need only not be proven worse."
    return entry


def _needs(item: Comparison, baseline: str | None) -> str:
    if item.note or item.coverage != "compared":
        return what_is_missing(item, baseline)
    if item.leans == "worse":
        return "It trends worse, which stops a promotion, and holds at a deadline."
    wait = f"about {span_text(item.minutes_left)} more" if item.minutes_left else "more sessions"
    by_deadline = "A deadline would not promote it yet." if item.may_be_gross else "A deadline would promote it."
    return f"To be shown non-inferior, it needs {wait}. {by_deadline}"


def what_is_missing(item: Comparison, baseline: str | None) -> str:
    """Return a sentence on why a metric is not yet shown to be non-inferior."""
    wanted = "value" if item.is_signal else "verdict"
    if item.note:
        return f"{item.metric}: {item.note}."
    if item.coverage == "gap" and item.is_signal and not (item.own.scored or item.baseline.scored):
        return f"{item.metric}: the sessions of this version that are past their `delay` have no value of it."
    if item.coverage == "gap":
        return f"{item.metric} lacks most of the {wanted}s that it should have, so it cannot be shown non-inferior."
    if item.coverage == "not_captured":
        return f"{item.metric} cannot be checked, since the traces lack the content that it needs."
    if not (item.own.scored and item.baseline.scored):
        return f"{item.metric}: no {wanted} can be compared yet. Sessions count once their `delay` has passed."
    if item.diagnosis:
        return f"{describe_difference(item, baseline)} {item.diagnosis.text}"
    if not (item.own.rate or item.baseline.rate):
        return f"{item.metric} has no failure so far, but {item.own.scored:,} sessions are too few to be sure."
    return " ".join([*describe_segments(item, baseline), describe_difference(item, baseline)])


def caveats(release: Release, deployment: Deployment, pairing: Pairing) -> list[str]:
    """Return sentences on the limits of the comparison, such as missing outcomes or sticky routing."""
    found = []
    outcomes = [item for item in release.metrics if item.is_outcome or item.family == "judge"]
    if outcomes and not any(item.own.scored for item in outcomes):
        names = listed(first_few([item.metric for item in outcomes], 3))
        found.append(f"Only the mechanics were seen so far: it has no verdict or value of {names}.")
    elif not outcomes:
        found.append(
            "Only the mechanics were seen, and not whether users got what they came for. Post an outcome to"
            " /api/signals and name it under `signals`, or set a `judge`."
        )
    if release.mixed_share:
        mixed = f"{release.mixed_share:.1%} of its sessions have turns on several versions."
        found.append(f"{mixed} Rules are counted by turn, for the turn's own version." if pairing.by_turn else mixed)
    admitted = deployment.tally(Counted.SESSIONS, pairing.candidate).total
    everyone = deployment.tally(Counted.SESSIONS, pairing.candidate, everyone=True).total
    if admitted < _FEW_ADMITTED * everyone:
        left_out = 1 - admitted / everyone
        found.append(f"{left_out:.0%} of its sessions are not counted: only a user's first {ADMITTED_A_DAY} a day are.")
    if pairing.cutover > pairing.candidate.first:
        found += _caveats_of_routing(deployment, pairing)
    return found


def _caveats_of_routing(deployment: Deployment, pairing: Pairing) -> list[str]:
    found = []
    arms = pairing.arms_in_view()
    matching = deployment.matching(*arms)
    candidate, baseline = (Counts.join(matching.split(deployment.visits(arm))) for arm in arms)
    segments = segments_of(matching.strata, np.concatenate([candidate.stratum, baseline.stratum]))
    if difference := mix_difference(candidate, baseline, segments):
        segment, here, there = difference
        found.append(
            f"The mix of traffic differs: {here:.0%} of its sessions are in {segment.name}, against {there:.0%} of the"
            " baseline's. The versions are compared within each segment, and the baseline's rates are for this mix."
        )
    if (left_out := share_without_baseline(deployment, *arms)) >= 0.005:
        found.append(f"{left_out:.0%} of its sessions are in segments that the baseline does not serve alike.")
    if (size := deployment.cluster_size(*arms)) > SESSIONS_A_USER:
        found.append(
            f"Routing is sticky, and a user has about {size:.0f} sessions on one version. Together they count as"
            f" {SESSIONS_A_USER}, so only more users bring more evidence."
        )
    return found
