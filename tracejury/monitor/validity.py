"""Checks that a release's comparison is valid, before anything is promoted on it."""

import itertools
from collections.abc import Iterator

from alerts.compare import has_only_failures
from alerts.evidence import NEEDS_NON_INFERIORITY, Check
from alerts.notify.wording import event_text, span_text
from alerts.standards import GROSS_RISE
from alerts.stats.counts import Counts
from alerts.stats.drift import mix_or_rate
from alerts.stats.rates import interval
from alerts.stats.validity import sample_ratio
from tracejury.monitor.load import NO_END, Arm, Deployment
from tracejury.monitor.metrics import Metric, good_share_of
from tracejury.monitor.pairing import Pairing
from tracejury.store.examples import most_failing_tool
from tracejury.store.releases import Declaration

MOST_LAG = 60.0
_NEARLY_ALL = 0.8
_HEALTH_METRICS = ("broken_replies", "unanswered", "task_completed")  # No healthy agent nearly always fails these.
_CONVINCING_Z = 3.0


def validity_checks(
    deployment: Deployment, metrics: list[Metric], pairing: Pairing, declared: Declaration
) -> Iterator[Check]:
    yield _worker_keeps_up(deployment.lag)
    if declared.shares:
        yield _gets_its_share(deployment, pairing, declared.shares)
    if pairing.cutover > pairing.candidate.first:
        candidate, baseline = pairing.arms_in_view()
        yield _is_comparable(share_without_baseline(deployment, candidate, baseline))
    else:
        baseline = pairing.history.within(pairing.cutover - 60, pairing.cutover - 1)
    yield _has_no_outage(deployment, metrics, baseline)


def _worker_keeps_up(lag: float | None) -> Check:
    if lag is None:
        return Check("behind", "in_doubt", "the worker may not yet have stored all that is in its log")
    if lag > MOST_LAG:
        finding = f"the worker is {span_text(lag / 60)} behind its log"
        return Check("behind", "in_doubt", finding, "See /readyz and the workers' output, or add workers.")
    return Check("behind", "ok", "the worker keeps up with its log")


def _gets_its_share(deployment: Deployment, pairing: Pairing, shares: list[tuple[float, float]]) -> Check:
    """Check for a sample ratio mismatch over all steps of a ramp. Sessions that export nothing show in no other way."""
    arm = pairing.arms_in_view()[0].within(0, deployment.settled_until(deployment.config.delay))
    if (served := deployment.sessions(arm)).total:
        arm = arm.within(0, served.last)
    periods = []
    for (since, share), (until, _) in itertools.pairwise([*shares, (60.0 * NO_END, 0)]):
        step = arm.within(int(since // 60) + 1, int(until // 60) - 1)
        # A resumed conversation may stay with its old version, so only new ones are counted.
        both = step, deployment.every_version.within(step.first, step.last)
        candidate, total = (deployment.sessions(item, kinds=("",)).total for item in both)
        periods.append((candidate, total, share))
    candidate, total = sum(period[0] for period in periods), sum(period[1] for period in periods)
    if not total:
        return Check("sample_ratio", "in_doubt", "no session has been counted since its share was declared")
    declared = sum(sessions * share for _, sessions, share in periods) / total
    finding = f"it has {candidate / total:.0%} of {total:,} sessions, for a declared share of {declared:.0%}"
    tested, alpha = sample_ratio(periods), deployment.config.alpha
    if tested.p_value >= alpha:
        return Check("sample_ratio", "ok", finding)
    remedy = "See whether it crashes before it exports its traces, or correct the share and override with `wait`."
    return Check("sample_ratio", "failed" if tested.e_value >= 1 / alpha else "in_doubt", finding, remedy)


def share_without_baseline(deployment: Deployment, candidate: Arm, baseline: Arm) -> float:
    """Return the share of the candidate's sessions that are in strata with no matching baseline."""
    sessions = deployment.visits(candidate)
    _, unmatched = deployment.matching(candidate, baseline).split(sessions)
    return unmatched.total / max(1, sessions.total)


def _is_comparable(left_out: float) -> Check:
    if left_out < GROSS_RISE:
        return Check(
            "comparable", "ok", f"{1 - left_out:.0%} of its sessions are in segments that the baseline serves too"
        )
    finding = f"{left_out:.0%} of its sessions are in segments that the baseline does not serve alike"
    return Check("comparable", "in_doubt", finding, "Leave the baseline some traffic in each segment and region.")


def _has_no_outage(deployment: Deployment, metrics: list[Metric], baseline: Arm) -> Check:
    """Check that the baseline is healthy. In an outage both versions fail alike, which hides any difference."""
    earlier = Arm(baseline.versions, baseline.first - deployment.reference_minutes, baseline.first - 1)
    for metric, now, before in _baseline_health(deployment, metrics, baseline, earlier):
        if not _is_in_an_outage(metric, now, before):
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


def _baseline_health(
    deployment: Deployment, metrics: list[Metric], baseline: Arm, earlier: Arm
) -> Iterator[tuple[Metric, Counts, Counts]]:
    """Yield each metric that a promotion needs, with the baseline's counts now and earlier."""
    for metric in metrics:
        if metric.role not in NEEDS_NON_INFERIORITY or metric.is_measured:
            continue
        now, before = deployment.counts(metric, baseline, earlier)
        if not metric.is_posted_outcome:
            yield metric, now, before
            continue
        bad, not_good = zip(*(deployment.of_all_sessions(metric, arm) for arm in (baseline, earlier)), strict=True)
        if has_only_failures(now, before) and now.scored < bad[0].total:
            yield metric, bad[0], bad[1]
        else:
            yield metric, now, before
            yield good_share_of(metric), not_good[0], not_good[1]


def _is_in_an_outage(metric: Metric, now: Counts, before: Counts) -> bool:
    if now.rate < GROSS_RISE:
        return False
    change = mix_or_rate(before, now) if before.scored else None
    if change and change.rate >= GROSS_RISE and change.rate_z >= _CONVINCING_Z:
        return True
    # For a conversion, or a rule that has always failed, a high rate is normal.
    is_abnormal = metric.name in _HEALTH_METRICS or not (before.scored or metric.signal)
    return is_abnormal and interval(now.rate, now.effective_size).low >= _NEARLY_ALL
