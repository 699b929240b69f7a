"""Comparison of all of a release's metrics: side by side while both versions serve, and before-and-after later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from alerts.compare import (
    Subgroups,
    allow_for_missing,
    compare_over_time,
    compare_side_by_side,
    coverage_of_criterion,
    coverage_of_signal,
    has_only_failures,
    with_difference,
    with_unmatched,
)
from alerts.evidence import CAN_HOLD, Comparison, Coverage, Method, P0Failures
from alerts.notify.wording import GOOD_SHARE, time_text
from alerts.standards import Standard, standards_of
from alerts.stats.canary import side_by_side
from alerts.stats.counts import Counts
from alerts.stats.drift import LEAST_REFERENCE, episodes
from alerts.stats.validity import CONVERSATION, has_moved, segments_of, session_weight, topic_segments
from tracejury.monitor.diagnosis import Diagnoser, of_the_agent
from tracejury.monitor.load import NO_END, WEEK, Arm, Deployment, Sample
from tracejury.monitor.metrics import Metric, good_share_of
from tracejury.monitor.pairing import Pairing
from tracejury.store.counts import Counted

# Takes a metric's samples of the candidate and of the baseline from a deployment's counts.
_Sampler = Callable[[Deployment], Sequence[Sample]]
_Test = Callable[[Comparison, Metric, Standard, _Sampler], Comparison]


@dataclass(frozen=True)
class Comparer:
    deployment: Deployment
    diagnoser: Diagnoser
    pairing: Pairing
    tests_non_inferiority: bool  # False once the release is promoted.

    def compare_all(self, metrics: list[Metric]) -> list[Comparison]:
        """Compare every metric, and return the comparisons with the clearest changes first."""
        everyone = self.deployment.every_version
        # A known signal that nobody posts takes no share of alpha.
        present = [item for item in metrics if item.role != "advisory" or self._has_counts(item, everyone)]
        present += [good_share_of(metric) for metric in present if metric.is_posted_outcome]
        kinds = [metric.kind for metric in present]
        standards = dict(zip(present, standards_of(kinds, self.deployment.config), strict=True))
        found = [
            item
            for metric in present
            if not metric.name.endswith(GOOD_SHARE)
            for item in self._compare(metric, standards)
        ]
        return sorted(found, key=_notability)

    @cached_property
    def cluster_size(self) -> float:
        is_beside = self.pairing.cutover > self.pairing.candidate.first
        return self.deployment.cluster_size(*self.pairing.arms_in_view()) if is_beside else 1.0

    def p0_failures(self, metrics: list[Metric], candidate: Arm, overridden_at: float) -> list[P0Failures]:
        """Return each P0 rule that the candidate has failed, with the baseline's record on it."""
        found = []
        for metric in metrics:
            if not (metric.is_p0 and metric.family == "rule"):
                continue
            failures = self.deployment.failures_after_override(
                metric, candidate.within(0, self.pairing.candidate.last), overridden_at
            )
            if not failures.total:
                continue
            last_week = self.pairing.baseline.within(failures.last - WEEK, NO_END)
            verdicts = self.deployment.tally(Counted.RULE_VERDICTS, last_week, metric, everyone=True)
            failed_turns = self.deployment.tally(Counted.FAILED_TURNS, last_week, metric, everyone=True)
            found.append(
                P0Failures(
                    criterion=metric.name,
                    scorer_version=metric.scorer_version,
                    failures=failures.total,
                    first_failed_at=failures.first * 60.0,
                    baseline_checked=int(verdicts.total - verdicts.unknown.sum() - verdicts.unresolved.sum()),
                    baseline_failures=failed_turns.total,
                )
            )
        return found

    def against_the_past(self, metrics: list[Metric], earlier: Arm) -> list[Comparison]:
        """Compare the candidate with a version that no longer serves. The result is only for the report."""
        standards = standards_of([metric.kind for metric in metrics], self.deployment.config)
        found = []
        for metric, standard in zip(metrics, standards, strict=True):
            if metric.gates:
                candidate, before = self.deployment.counts(metric, self.pairing.candidate, earlier)
                blank = metric.blank_comparison("before_after")
                found.append(compare_over_time(blank, candidate, before, standard, tests_non_inferiority=False))
        return sorted(found, key=_notability)

    def _has_counts(self, metric: Metric, arm: Arm) -> bool:
        return not metric.signal or bool(self.deployment.tally(metric.counted, arm, metric).total)

    def _compare(self, metric: Metric, standards: dict[Metric, Standard]) -> list[Comparison]:
        """Compare one metric. If the release was a canary and then served alone, keep the more informative period."""
        pairing = self.pairing
        found = []
        if pairing.cutover > pairing.candidate.first:
            found.append(self._run(self._side_by_side, "canary", metric, standards, *pairing.arms_in_view()))
        alone = pairing.candidate.within(pairing.cutover, self.deployment.last)
        if not found or self.deployment.tally(Counted.SESSIONS, alone).total:
            length = self.deployment.reference_minutes
            start = max(pairing.cutover, pairing.candidate.first)
            after = pairing.candidate.within(start, start + length)
            before = pairing.history.within(pairing.cutover - length, pairing.cutover - 1)
            found.append(self._run(self._before_and_after, "before_after", metric, standards, after, before))
        names = dict.fromkeys(item.metric for items in found for item in items)
        return [
            max((item for items in found for item in items if item.metric == name), key=_informativeness)
            for name in names
        ]

    def _run(
        self,
        test: _Test,
        method: Method,
        metric: Metric,
        standards: dict[Metric, Standard],
        candidate: Arm,
        baseline: Arm,
    ) -> list[Comparison]:
        """Return a metric's comparison and, for an outcome that some sessions lack, an intention-to-treat one."""
        by_turn = self.pairing.by_turn and metric.by_turn and method == "canary"
        arms = candidate, baseline

        @cache
        def samples(deployment: Deployment) -> list[Sample]:
            return list(map(Sample, arms, deployment.counts(metric, candidate, baseline, by_turn)))

        @cache
        def bad(deployment: Deployment) -> list[Sample]:
            return [Sample(arm, deployment.of_all_sessions(metric, arm)[0]) for arm in arms]

        def not_good(deployment: Deployment) -> list[Sample]:
            return [Sample(arm, deployment.of_all_sessions(metric, arm)[1]) for arm in arms]

        values = [sample.counts for sample in samples(self.deployment)]
        blank = metric.blank_comparison(method)
        blank.by_turn = by_turn
        blank.coverage = self._coverage(metric, *samples(self.deployment))
        standard = standards[metric]
        if not metric.is_posted_outcome or all(
            counts.scored >= of_all.counts.total for counts, of_all in zip(values, bad(self.deployment), strict=True)
        ):
            return [test(blank, metric, standard, samples)]
        if has_only_failures(*values):
            return [test(blank, metric, standard, bad if any(counts.scored for counts in values) else samples)]
        share = good_share_of(metric)
        good_share = test(share.blank_comparison(method), share, standards[share], not_good)
        among_values = test(blank, metric, standard, samples)
        return [allow_for_missing(among_values, test(blank, metric, standard, bad), good_share), good_share]

    def _side_by_side(self, blank: Comparison, metric: Metric, standard: Standard, sampler: _Sampler) -> Comparison:
        candidate, baseline = sampler(self.deployment)
        # Where each turn is routed afresh, its place in the conversation is no stratum.
        ignored = {CONVERSATION} if blank.by_turn else set()
        matching = self.deployment.matching(*self.pairing.arms_in_view(), ignored)
        matched, unmatched = matching.split(candidate.counts)
        candidate_counts, baseline_counts = side_by_side(matched, matching.split(baseline.counts)[0])
        segments = segments_of(matching.strata, candidate_counts.stratum)
        sessions = self.deployment.tally(Counted.SESSIONS, candidate.arm).total
        weight = session_weight(self.cluster_size, candidate.counts.picked.sum() / max(1, sessions))
        can_be_worse = standard.tests_segments and candidate_counts.failed.any() and not metric.is_measured
        topics = self._by_topic(sampler, ignored) if can_be_worse and self.deployment.topics.learnt else None
        result = compare_side_by_side(
            blank, candidate_counts, baseline_counts, standard, self.tests_non_inferiority, segments, weight, topics
        )
        result = with_unmatched(result, unmatched.scaled(weight), baseline.counts.scaled(weight), standard)
        if result.worse:
            result.diagnosis = of_the_agent(self.deployment, candidate.arm, baseline.arm, result.segments)
        return with_difference(result, candidate_counts.scaled(weight), baseline_counts.scaled(weight))

    def _by_topic(self, sampler: _Sampler, ignored: set[str]) -> Subgroups:
        """Return both arms by topic. The set of topics is part of a stratum, so the arms are always matched by one."""
        view = self.deployment.by_topic(self.pairing.candidate.first)
        matching = view.matching(*self.pairing.arms_in_view(), ignored)
        candidate, baseline = side_by_side(*(matching.split(sample.counts)[0] for sample in sampler(view)))
        topics = self.deployment.topics_of(matching.strata)
        sessions = [Counts.join(matching.split(view.sessions(arm))) for arm in self.pairing.arms_in_view()]
        segments = [
            segment._replace(unprompted=np.zeros(0)) if has_moved(segment, topics, *sessions) else segment
            for segment in topic_segments(topics, candidate.stratum, self.deployment.topics.names)
        ]
        return Subgroups(candidate, baseline, segments)

    def _before_and_after(self, blank: Comparison, metric: Metric, standard: Standard, sampler: _Sampler) -> Comparison:
        after, before = sampler(self.deployment)
        candidate, reference = after.counts, before.counts
        if reference.total < LEAST_REFERENCE:
            result = compare_over_time(blank, candidate, reference, standard, tests_non_inferiority=False)
            result.better = False
            result.note = f"the time before it has {reference.total} of the {LEAST_REFERENCE} sessions that are needed"
            return result
        found = list(episodes(reference, candidate, metric.ratio)) if reference.scored else []
        if not (found and found[0].from_start):
            is_up = bool(found) and not found[-1].ended
            result = compare_over_time(blank, candidate, reference, standard, self.tests_non_inferiority and not is_up)
            if is_up and metric.role in CAN_HOLD:  # With no concurrent baseline, it may have an outside cause.
                result.leans = "worse"
                result.note = (
                    f"it has been up since {time_text(found[-1].onset * 60)}, which is after the release began"
                )
            return result

        episode = found[0]
        arm = after.arm.within(0, episode.ended or after.arm.last)
        candidate = candidate.between(arm.first, arm.last)
        result = compare_over_time(blank, candidate, reference, standard, tests_non_inferiority=False)
        result.diagnosis = self.diagnoser.diagnose(self.deployment, metric, Sample(arm, candidate), before)
        if result.diagnosis:
            result.worse = result.diagnosis.cause == "agent"
            # A rise caused by the judge or the traffic mix is no trend.
            result.leans = "worse" if result.diagnosis.cause in ("agent", "unclear") and standard.trend_level else None
            result.since = candidate.first * 60.0
            result.proven_at = episode.alarm * 60.0
        return result

    def _coverage(self, metric: Metric, candidate: Sample, baseline: Sample) -> Coverage:
        candidate_sessions = self.deployment.settled_sessions(metric, candidate.arm)
        if metric.signal is None:
            return coverage_of_criterion(candidate.counts, baseline.counts, candidate_sessions)
        baseline_sessions = self.deployment.settled_sessions(metric, baseline.arm)
        return coverage_of_signal(candidate.counts, baseline.counts, candidate_sessions, baseline_sessions)


def _informativeness(item: Comparison) -> tuple[bool | int, ...]:
    """Rank comparisons: proven worse, diagnosed, a late rise, non-inferior, and then by sample size."""
    is_up = item.leans == "worse" and bool(item.note)
    return item.worse and item.is_large, item.worse, item.diagnosis is not None, is_up, item.cleared, item.own.scored


def _notability(item: Comparison) -> tuple[bool, bool, bool, bool, float]:
    """Return a sort key: worse, better, trending, able to decide, and then by the size of the difference."""
    size = abs(item.own.rate - item.baseline.rate) if item.own.scored and item.baseline.scored else -1
    return not item.worse, not item.better, not item.leans, item.role not in CAN_HOLD or size <= 0, -size
