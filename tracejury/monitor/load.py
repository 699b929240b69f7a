"""One deployment's counts by minute, and the samples that the tests take from them."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, urlencode

import numpy as np

from alerts.config import MonitorConfig
from alerts.stats.baseline import is_quiet
from alerts.stats.counts import NO_COUNTS, Counts, Stratum
from alerts.stats.validity import CONVERSATION, Matching, SessionTopic, lost_dimensions, match_strata, topic_of
from tracejury.monitor.metrics import Metric
from tracejury.store.behaviour import Behaviour
from tracejury.store.connection import Store
from tracejury.store.counts import CountCache, Counted, CountedDeployment, Series, bin_of, read_deltas
from tracejury.store.examples import failures_received_since
from tracejury.store.exposures import RepeatUsers, repeat_users
from tracejury.store.filters import DeploymentKey, Minutes
from tracejury.store.objects import UnitOfWork
from tracejury.store.releases import Change
from tracejury.store.topics import Topics, read_topics

DAY = 1440  # The monitor counts time in minutes since the epoch.
WEEK = 7 * DAY
NO_END = 2**31
MOST_COMPARED = 250  # Limit on versions. The busiest of the last hour come first, and then the latest.
_ENOUGH_FOR_A_PERCENTILE = 50
_NOTABLY_MORE = 1.1  # Growth in sessions after which repeat users are counted again.


@dataclass(slots=True, frozen=True)
class Arm:
    """One side of a comparison: the sessions of some versions within a range of minutes."""

    versions: tuple[str, ...]
    first: int = 0
    last: int = NO_END

    def within(self, first: int, last: int) -> "Arm":
        return Arm(self.versions, max(first, self.first), min(last, self.last))


class Sample(NamedTuple):
    arm: Arm
    counts: Counts


@dataclass(slots=True, frozen=True)
class EvaluationTime:
    now: float
    flushed_at: float  # Sessions up to this time are complete, whatever `delay` is.
    lag: float | None  # Consumer lag in seconds; None while unknown.
    in_depth: bool  # True for the hourly evaluation, which includes old releases.


def window_of(config: MonitorConfig) -> int:
    """Return how many minutes of counts an evaluation needs."""
    return max(2 * int(config.reference // 60), WEEK) + DAY


def console_link(url: str, key: DeploymentKey, /, *path: str, **query: str) -> str:
    quoted = "/".join(quote(part, safe="") for part in path)
    return f"{url}/{quoted}?{urlencode(query | {'environment': key.environment})}"


class Deployment:
    """One service in one environment, with its counts as of one evaluation."""

    def __init__(
        self,
        store: Store,
        unit_of_work: UnitOfWork,
        counted: CountedDeployment,
        cache: CountCache,
        config: MonitorConfig,
        url: str,
        time: EvaluationTime,
    ) -> None:
        self.store = store
        self.unit_of_work = unit_of_work
        self.config = config
        self.now = time.now
        self.in_depth = time.in_depth
        self.service = counted.service
        self.environment = counted.environment
        self.key = counted.key
        self.closed_at = counted.closed_at
        self.reference_minutes = int(config.reference // 60)
        self.last = counted.last
        self.first = self.last - window_of(config)
        self._url = url
        self._flushed_at = time.flushed_at
        self._cache = cache
        self._counted = counted
        self._time = time
        self._by_topic: Deployment | None = None
        self.first_seen = cache.first_seen
        self.lag = time.lag
        self.strata = list(cache.strata)
        self._kinds = [dict(stratum).get(CONVERSATION, "") for stratum in self.strata]
        self._matchings: dict[Hashable, Matching] = {}
        self._tallies: dict[Hashable, Counts] = {}
        self._bins: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for series in cache.series:
            if series.counted == Counted.HISTOGRAM:
                self._bins[series.version, series.metric].append(series)
        self.traffic = self._sessions_by_version()
        self._all_traffic = Counts.join([NO_COUNTS, *self.traffic.values()]).pooled()
        self.compared = sorted(self.traffic, key=self._claim_to_be_compared, reverse=True)[:MOST_COMPARED]
        self.every_version = Arm(tuple(self.traffic))
        self.behaviours: dict[tuple[Arm, Arm], Behaviour | None] = {}  # Cache, shared by all metrics.

    def minutes(self, first: int, last: int) -> Minutes:
        return Minutes(self.service, self.environment, first, last)

    def link(self, *path: str, **query: str) -> str:
        """Return the URL of a console page for this environment."""
        return console_link(self._url, self.key, *path, **query)

    @cached_property
    def topics(self) -> Topics:
        return read_topics(self.store, self.service)

    def topics_of(self, strata: Sequence[Stratum]) -> list[SessionTopic]:
        """Return each stratum's topic, after people's merges."""
        return [topic._replace(id=self.topics.shown(topic.id)) for topic in map(topic_of, strata)]

    def by_topic(self, first: int) -> "Deployment":
        """Return the deployment with the topic as a further dimension of its strata, from a minute on."""
        known_from, cache = self._cache.by_topic or (NO_END, CountCache())
        if first < known_from:
            known_from, cache = self._cache.by_topic = first, CountCache()
        elif self._by_topic:
            return self._by_topic
        window = self.last - max(known_from, self.first)
        cache.add(read_deltas(self.store, {self._counted: cache.read_until}, lambda _: window, by_topic=True)[self.key])
        self._by_topic = Deployment(
            self.store, self.unit_of_work, self._counted, cache, self.config, self._url, self._time
        )
        return self._by_topic

    def declared_changes(self) -> list[Change]:
        """Return the changes posted to `/api/changes` within the window of counts, oldest first."""
        changes = self.unit_of_work.every(Change, *self.key)
        return sorted((change for change in changes if change.at // 60 > self.first), key=lambda change: change.at)

    def is_quiet(self, version: str) -> bool:
        """Return whether a version has stopped sending sessions while others go on."""
        is_behind = version in self.traffic and self.traffic[version].last < self._all_traffic.last
        return is_behind and is_quiet(self.traffic[version], self.others(version))

    def others(self, version: str) -> Counts:
        """Return the session counts of all other versions."""
        candidate = self.traffic[version]
        rest = Counts.join([self._all_traffic, replace(candidate, units=-candidate.units)]).pooled()
        return rest.where(rest.units > 0)

    def judge_versions(self, criterion: str) -> set[str]:
        judged = [series for series in self._cache.series if series.counted == Counted.JUDGE_VERDICTS]
        return {series.scorer_version for series in judged if series.metric == criterion}

    def tally(self, counted: Counted, arm: Arm, metric: Metric | None = None, everyone: bool = False) -> Counts:
        """Return an arm's counts. Unless `everyone`, sessions past a user's daily cap are left out."""
        return self._tally(
            counted, arm, metric.name if metric else "", metric.scorer_version if metric else "", everyone
        )

    def _tally(self, counted: Counted, arm: Arm, name: str, scorer_version: str = "", everyone: bool = False) -> Counts:
        key = arm.versions, counted, name, scorer_version, everyone
        if key not in self._tallies:
            admissions = (True, False) if everyone else (True,)
            wanted = itertools.product(arm.versions, admissions)
            found = (
                self._cache.series.get(Series(version, counted, name, scorer_version, admitted))
                for version, admitted in wanted
            )
            self._tallies[key] = Counts.join([counts for counts in found if counts is not None] or [NO_COUNTS])
        return self._tallies[key].between(arm.first, arm.last)

    def sessions(self, arm: Arm, kinds: Collection[str] = ()) -> Counts:
        """Return the arm's exposures, or only those of the given `Exposure.kind`s."""
        sessions = self.tally(Counted.SESSIONS, arm)
        if not kinds:
            return sessions
        return sessions.where(np.array([kind in kinds for kind in self._kinds], dtype=bool)[sessions.stratum])

    def visits(self, arm: Arm) -> Counts:
        """Return the exposures that begin a visit. Only those can have a posted signal."""
        return self.sessions(arm, kinds=("", "resumed"))

    def matching(self, candidate: Arm, baseline: Arm, ignored: Collection[str] = ()) -> Matching:
        key = candidate, baseline, frozenset(ignored)
        if key not in self._matchings:
            unanswered = (self._tally(Counted.SIGNAL_VALUES, arm, "unanswered") for arm in (candidate, baseline))
            ignored = {*ignored, *lost_dimensions(self.strata, *unanswered)}
            self._matchings[key] = match_strata(self.strata, self.sessions(candidate), self.sessions(baseline), ignored)
        return self._matchings[key]

    def failures(self, metric: Metric, arm: Arm) -> Counts:
        """Return a criterion's failures, with no cap on users. Those that a later turn can undo wait for `delay`."""
        if not metric.is_final:
            arm = self._settled(metric, arm)
        if metric.family == "rule":
            return self.tally(Counted.FAILED_TURNS, arm, metric, everyone=True)
        verdicts = self.tally(Counted.JUDGE_VERDICTS, arm, metric, everyone=True)
        return verdicts.where(verdicts.failed > 0)

    def failures_after_override(self, metric: Metric, arm: Arm, overridden_at: float) -> Counts:
        """Return a criterion's failures that arrived after a manual override. `arm` begins after the override."""
        failures = self.failures(metric, arm)
        if failures.total or not (overridden_at and metric.family == "rule"):
            return failures
        # Failures count at the first minute of their exposure, which may have begun before the override.
        earlier = self.failures(metric, Arm(arm.versions, arm.first - DAY, arm.first - 1))
        if not earlier.total:
            return failures
        span = self.minutes(earlier.first, earlier.last)
        return Counts.of(failures_received_since(self.store, span, arm.versions, metric.name, overridden_at), 1, 1)

    def counts(self, metric: Metric, candidate: Arm, reference: Arm, by_turn: bool = False) -> tuple[Counts, Counts]:
        """Return both arms' counts of a metric, leaving out the minutes within its `delay`."""
        candidate = self._settled(metric, candidate)
        reference = self._settled(metric, reference)
        if metric.is_measured:
            return self._above_the_usual(metric, candidate, reference)
        return self._counts(metric, candidate, by_turn), self._counts(metric, reference, by_turn)

    def of_all_sessions(self, metric: Metric, arm: Arm) -> tuple[Counts, Counts]:
        """Count a signal among all sessions: first with a bad value as the failure, and then with no good value."""
        arm = self._settled(metric, arm)
        values = self.tally(metric.counted, arm, metric).without("units", "picked")
        both = Counts.join([self.visits(arm).without("passed"), values]).merged()
        return replace(both, passed=both.units - both.failed), replace(both, failed=both.units - both.passed)

    def cluster_size(self, candidate: Arm, baseline: Arm) -> float:
        """Return how many sessions on its own version a session's user has, beyond what random routing would give.

        It is 1 with random routing. It is the factor by which the variance of a difference would grow, if each user's
        sessions all ended alike.
        """
        candidate_total, baseline_total = (self.tally(Counted.SESSIONS, arm).total for arm in (candidate, baseline))
        if not (candidate_total and baseline_total):
            return 1.0
        key = candidate.versions, baseline.versions, candidate.first
        read_at, users = self._cache.repeat_users.get(key, (0, RepeatUsers()))
        if candidate_total > _NOTABLY_MORE * read_at:
            span = self.minutes(candidate.first, min(candidate.last, self.last))
            users = repeat_users(self.store, span, candidate.versions, baseline.versions)
            read_at = candidate_total
            self._cache.repeat_users[key] = read_at, users
        ratio = candidate_total / baseline_total
        excess = users.own_squares - users.own_total - 2 * ratio * users.products
        excess += ratio**2 * (users.baseline_squares - users.baseline_total)
        return max(1.0, 1 + excess / (read_at * (1 + ratio)))

    def settled_until(self, delay: float) -> int:
        """Return the last minute that is `delay` seconds old, or that a flush has completed."""
        return int(max(self.now - delay, self._flushed_at) // 60)

    def settled_sessions(self, metric: Metric, arm: Arm) -> int:
        """Count the arm's sessions that are past the metric's `delay`."""
        arm = self._settled(metric, arm)
        return (self.visits(arm) if metric.signal else self.sessions(arm)).total

    def _sessions_by_version(self) -> dict[str, Counts]:
        traffic = {}
        for version in dict.fromkeys(series.version for series in self._cache.series):
            sessions = self.tally(Counted.SESSIONS, Arm((version,)), everyone=True)
            if sessions.total:
                traffic[version] = sessions
        return traffic

    def _claim_to_be_compared(self, version: str) -> tuple[int, int]:
        sessions = self.traffic[version]
        return sessions.total_between(self.last - 60, NO_END), sessions.last

    def _settled(self, metric: Metric, arm: Arm) -> Arm:
        return arm.within(0, self.settled_until(metric.delay))

    def _counts(self, metric: Metric, arm: Arm, by_turn: bool) -> Counts:
        if metric.family == "judge":
            return self._judged(metric, arm)
        if by_turn and metric.by_turn:
            return self._by_turn(metric, arm)
        return self.tally(metric.counted, arm, metric)

    def _by_turn(self, metric: Metric, arm: Arm) -> Counts:
        """Count a rule with turns as the unit, over the period in which this version of the rule ran."""
        gaps = self.tally(metric.counted, arm, metric).without("units", "picked", "failed", "passed")
        ran = self.tally(metric.counted, self.every_version, metric)
        arm = arm.within(ran.first, ran.last) if ran.total else Arm(())
        failures = self.tally(Counted.FAILED_TURNS, arm, metric).without("units", "picked")
        turns = Counts.join([self.tally(Counted.TURNS, arm), failures, gaps]).merged()
        return replace(turns, passed=turns.units - turns.failed)

    def _judged(self, metric: Metric, arm: Arm) -> Counts:
        """Count a judge's verdicts up to the last minute that it has reached. Picks with none are unresolved."""
        reached = self.tally(Counted.JUDGE_VERDICTS, self.every_version, metric)
        if not reached.total:
            return NO_COUNTS
        arm = arm.within(reached.first, reached.last)
        picked = self.tally(Counted.PICKED_SESSIONS, arm)
        owed = replace(picked, unresolved=picked.units).without("units")
        verdicts = self.tally(Counted.JUDGE_VERDICTS, arm, metric)
        paid = replace(verdicts, unresolved=verdicts.unresolved - verdicts.units).without("units", "picked")
        return Counts.join([self.tally(Counted.STARTED_SESSIONS, arm).without("picked"), owed, paid]).merged()

    def _above_the_usual(self, metric: Metric, candidate: Arm, reference: Arm) -> tuple[Counts, Counts]:
        """Dichotomize latency or tokens: a session fails if it is above the limit of `_usual_bin`."""
        limit = self._usual_bin(metric, candidate, reference) if self.tally(Counted.SESSIONS, candidate).total else None
        if limit is None:
            return NO_COUNTS, NO_COUNTS

        def above(arm: Arm) -> Counts:
            histogram = self._histogram(metric, arm, everyone=False)
            parts = [
                replace(counts, failed=counts.units) if number > limit else replace(counts, passed=counts.units)
                for number, counts in histogram
            ]
            return Counts.join([NO_COUNTS, *parts]).merged()

        return above(candidate), above(reference.within(0, candidate.last))

    def _usual_bin(self, metric: Metric, candidate: Arm, reference: Arm) -> int | None:
        """Return the histogram bin of the configured threshold, or else of the baseline's earlier 90th percentile."""
        if metric.signal and metric.signal.threshold:
            return bin_of(abs(metric.signal.threshold))
        day_before = Arm(reference.versions, candidate.first - DAY, candidate.first - 1)
        histogram = self._histogram(metric, day_before, everyone=True)
        if sum(counts.total for _, counts in histogram) < _ENOUGH_FOR_A_PERCENTILE:
            # A limit that is taken from both arms alike favours neither.
            both = Arm(
                tuple(dict.fromkeys(candidate.versions + reference.versions)),
                candidate.first - 60,
                candidate.first + 60,
            )
            histogram = self._histogram(metric, both, everyone=True)
        sessions = [counts.total for _, counts in histogram]
        if not any(sessions):
            return None
        return int(np.quantile([number for number, _ in histogram], 0.9, weights=sessions, method="inverted_cdf"))

    def _histogram(self, metric: Metric, arm: Arm, everyone: bool) -> list[tuple[int, Counts]]:
        """Return each bin of latency or tokens, with the arm's sessions in it."""
        return [
            (series.bin, self._cache.series[series].between(arm.first, arm.last))
            for version in arm.versions
            for series in self._bins[version, metric.name]
            if series.admitted or everyone
        ]
