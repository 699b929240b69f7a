"""Checks that a release's comparison is valid, before anything is promoted on it."""

from collections.abc import Iterator

import numpy as np

from alerts.evidence import Check
from alerts.notify.wording import event_text, span_text
from alerts.standards import GROSS_RISE
from alerts.stats.counts import Counts
from alerts.stats.drift import mix_or_rate
from alerts.stats.rates import interval
from alerts.stats.validity import sample_ratio
from tracejury.monitor.load import Arm, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.monitor.pairing import Pairing
from tracejury.store.counts import Counted
from tracejury.store.examples import most_failing_tool
from tracejury.store.exposures import CONVERSATION
from tracejury.store.releases import Declaration

MOST_LAG = 60.0
_NEARLY_ALL = 0.8
_CONVINCING_Z = 3.0


def validity_checks(
    deployment: Deployment, metrics: list[Metric], pairing: Pairing, declared: Declaration
) -> Iterator[Check]:
    yield _worker_keeps_up(deployment.lag)
    if declared.share:
        yield _gets_its_share(deployment, pairing.candidate, declared.share, declared.share_since)
    if pairing.cutover > pairing.candidate.first:
        candidate, baseline = pairing.arms_in_view()
        yield _is_comparable(*(deployment.tally(Counted.SESSIONS, arm) for arm in (candidate, baseline)))
        yield _has_no_outage(deployment, metrics, baseline)


def _worker_keeps_up(lag: float | None) -> Check:
    if lag is None:
        return Check("behind", "in_doubt", "the worker may not yet have stored all that its log holds")
    if lag > MOST_LAG:
        finding = f"the worker is {span_text(lag / 60)} behind its log"
        return Check("behind", "in_doubt", finding, "See /readyz and the workers' output, or add workers.")
    return Check("behind", "ok", "the worker keeps up with its log")


def _gets_its_share(deployment: Deployment, arm: Arm, share: float, since: float) -> Check:
    """Check for a sample ratio mismatch, the only sign of sessions that export nothing."""
    arm = arm.within(int(since // 60) + 1, deployment.settled_until())
    everyone = deployment.every_version.within(arm.first, arm.last)
    # A resumed conversation may stay with its old version, so only new ones are counted.
    new = np.array([number for number, stratum in enumerate(deployment.strata) if CONVERSATION not in dict(stratum)])
    candidate, total = (
        deployment.tally(Counted.SESSIONS, item, everyone=True).in_strata(new).total for item in (arm, everyone)
    )
    if not total:
        return Check("sample_ratio", "ok", f"no session has been counted since its share became {share:.0%}")
    tested = sample_ratio(candidate, total - candidate, share)
    finding = f"it has {candidate / total:.0%} of {total:,} sessions, for a declared share of {share:.0%}"
    alpha = deployment.config.alpha
    if tested.p_value >= alpha:
        return Check("sample_ratio", "ok", finding)
    remedy = "See whether it crashes before it exports its traces, or declare the share that it really gets."
    return Check("sample_ratio", "failed" if tested.e_value >= 1 / alpha else "in_doubt", finding, remedy)


def share_without_baseline(candidate: Counts, baseline: Counts) -> float:
    """Return the share of the candidate's sessions that are in strata where the baseline has none."""
    return 1 - candidate.in_strata(baseline.stratum).total / candidate.total if candidate.total else 0.0


def _is_comparable(candidate: Counts, baseline: Counts) -> Check:
    left_out = share_without_baseline(candidate, baseline)
    if left_out < GROSS_RISE:
        return Check(
            "comparable", "ok", f"{1 - left_out:.0%} of its sessions are in segments that the baseline serves too"
        )
    finding = f"{left_out:.0%} of its sessions are in segments that the baseline does not serve, and are not compared"
    return Check("comparable", "in_doubt", finding, "Leave the baseline some traffic in each segment and region.")


def _has_no_outage(deployment: Deployment, metrics: list[Metric], baseline: Arm) -> Check:
    """Check that the baseline is healthy. In an outage both versions fail alike, which hides any difference."""
    earlier = Arm(baseline.versions, baseline.first - deployment.reference_minutes, baseline.first - 1)
    for metric in metrics:
        if not metric.gates or metric.is_measured:
            continue
        now, before = deployment.counts(metric, baseline, earlier)
        if metric.is_posted_outcome and not (now.passed.any() or before.passed.any()):
            now, before = (deployment.of_all_sessions(metric, arm)[0] for arm in (baseline, earlier))
        if not _is_in_an_outage(now, before):
            continue
        usual = f", against {before.rate:.0%} before" if before.scored else ""
        event = event_text(metric.name, metric.family)
        finding = f"the baseline is failing too: {event} in {now.rate:.0%} of its sessions{usual}"
        span = deployment.minutes(baseline.first, min(baseline.last, deployment.last))
        if tool := most_failing_tool(deployment.store, span, baseline.versions):
            finding += f", and the tool {tool[0]} returns an error in {tool[1]:.0%}"
        return Check(
            "outage", "in_doubt", finding, "Once that is over, override with `wait` to start the comparison afresh."
        )
    return Check("outage", "ok", "the baseline fails no more than usual")


def _is_in_an_outage(now: Counts, before: Counts) -> bool:
    if now.rate < GROSS_RISE:
        return False
    change = mix_or_rate(before, now) if before.scored else None
    is_grossly_up = change is not None and change.rate >= GROSS_RISE and change.rate_z >= _CONVINCING_Z
    return is_grossly_up or interval(now.rate, now.effective_size).low >= _NEARLY_ALL
