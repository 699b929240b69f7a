"""Loads one deployment's counts, and cuts from them what each test takes."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, urlencode

import numpy as np

from alerts.config import MonitorConfig
from alerts.stats.baseline import is_quiet
from alerts.stats.counts import NO_COUNTS, Array, Counts
from tracejury.monitor.metrics import Metric
from tracejury.store.behaviour import Behaviour
from tracejury.store.conditions import Minutes
from tracejury.store.connection import Store
from tracejury.store.counts import CountCache, Counted, CountedDeployment, Series, bin_of
from tracejury.store.examples import failures_received_since
from tracejury.store.exposures import CONVERSATION, RepeatUsers, repeat_users
from tracejury.store.objects import UnitOfWork
from tracejury.store.releases import Change

DAY = 1440  # The monitor counts time in minutes since the epoch.
WEEK = 7 * DAY
NO_END = 2**31
MOST_COMPARED = 250  # With more versions than this, the busiest of the last hour are compared, and then the latest.
_ENOUGH_FOR_A_PERCENTILE = 50
_NOTABLY_MORE = 1.1  # Users are counted again once there are this many times as many sessions.


@dataclass(slots=True, frozen=True)
class Arm:
    """This is one side of a comparison: the sessions of some versions, from one minute to another."""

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
    flushed_at: float  # Sessions up to this time are complete, however recent.
    lag: float | None  # The worker is so many seconds behind its log. It is None while that is not yet known.
    in_depth: bool  # Such a look, once an hour, also goes back to old releases.


def window_of(config: MonitorConfig) -> int:
    """Returns how many minutes of counts a look needs, back from the latest."""
    return max(2 * int(config.reference // 60), WEEK) + DAY


class Deployment:
    """This is one service in one environment, as one look sees it."""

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
        self.first_seen = cache.first_seen
        self.lag = time.lag
        self.strata = list(cache.strata)
        self._tallies: dict[Hashable, Counts] = {}
        self.traffic = self._sessions_by_version()
        self._all_traffic = Counts.join([NO_COUNTS, *self.traffic.values()]).pooled()
        self.compared = sorted(self.traffic, key=self._claim_to_be_compared, reverse=True)[:MOST_COMPARED]
        self.every_version = Arm(tuple(self.traffic))
        self.behaviours: dict[tuple[Arm, Arm], Behaviour | None] = {}  # Many metrics may ask about the same two arms.

    def minutes(self, first: int, last: int) -> Minutes:
        return Minutes(self.service, self.environment, first, last)

    def link(self, *path: str, **query: str) -> str:
        """Returns the address of a page of the console."""
        quoted = "/".join(quote(part, safe="") for part in path)
        return f"{self._url}/{quoted}?{urlencode(query | {'environment': self.environment})}"

    def declared_changes(self) -> list[Change]:
        """Returns the changes that fall within the counts, oldest first."""
        changes = self.unit_of_work.every(Change, *self.key)
        return sorted((change for change in changes if change.at // 60 > self.first), key=lambda change: change.at)

    def is_quiet(self, version: str) -> bool:
        """Says whether a version has stopped sending sessions while others go on."""
        is_behind = version in self.traffic and self.traffic[version].last < self._all_traffic.last
        return is_behind and is_quiet(self.traffic[version], self.others(version))

    def others(self, version: str) -> Counts:
        """Returns the sessions of all versions but this one."""
        own = self.traffic[version]
        rest = Counts.join([self._all_traffic, replace(own, units=-own.units)]).pooled()
        return rest.where(rest.units > 0)

    def judge_versions(self, criterion: str) -> set[str]:
        judged = [series for series in self._cache.series if series.counted == Counted.JUDGE_VERDICTS]
        return {series.scorer_version for series in judged if series.metric == criterion}

    def tally(self, counted: Counted, arm: Arm, metric: Metric | None = None, everyone: bool = False) -> Counts:
        """Returns an arm's counts. Without `everyone`, they are only of the sessions that are admitted to the tests."""
        name = metric.name if metric else ""
        scorer_version = metric.scorer_version if metric else ""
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

    def failures(self, metric: Metric, arm: Arm) -> Counts:
        """Returns every user's failures of a criterion. One that a later turn can undo is given the time for that."""
        if not metric.is_final:
            arm = self._settled(metric, arm)
        if metric.family == "rule":
            return self.tally(Counted.FAILED_TURNS, arm, metric, everyone=True)
        verdicts = self.tally(Counted.JUDGE_VERDICTS, arm, metric, everyone=True)
        return verdicts.where(verdicts.failed > 0)

    def failures_after_override(self, metric: Metric, arm: Arm, overridden_at: float) -> Counts:
        """Return the failures of a criterion that the person cannot have seen. `arm` begins after the override."""
        failures = self.failures(metric, arm)
        if failures.total or not (overridden_at and metric.family == "rule"):
            return failures
        # A visit that began before the override counts at that minute, though it may fail later.
        earlier = self.failures(metric, Arm(arm.versions, arm.first - DAY, arm.first - 1))
        if not earlier.total:
            return failures
        span = self.minutes(earlier.first, earlier.last)
        return Counts.of(failures_received_since(self.store, span, arm.versions, metric.name, overridden_at), 1, 1)

    def counts(self, metric: Metric, own: Arm, reference: Arm, by_turn: bool = False) -> tuple[Counts, Counts]:
        """Returns what the tests take of both arms, up to the minute that is settled for this metric."""
        own = self._settled(metric, own)
        reference = self._settled(metric, reference)
        if metric.is_measured:
            return self._above_the_usual(metric, own, reference)
        return self._counts(metric, own, by_turn), self._counts(metric, reference, by_turn)

    def of_all_sessions(self, metric: Metric, arm: Arm) -> tuple[Counts, Counts]:
        """Count a signal among all sessions: first with a bad value as the failure, and then with no good value."""
        arm = self._settled(metric, arm)
        values = self.tally(metric.counted, arm, metric).without("units", "picked")
        both = Counts.join([self.tally(Counted.SESSIONS, arm).without("passed"), values]).merged()
        return replace(both, passed=both.units - both.failed), replace(both, failed=both.units - both.passed)

    def cluster_size(self, own: Arm, baseline: Arm) -> float:
        """Return how many sessions on its own version a session's user has, beyond what random routing would give.

        It is 1 with random routing. It is the factor by which the variance of a difference would grow, if each user's
        sessions all ended alike.
        """
        own_total, baseline_total = (self.tally(Counted.SESSIONS, arm).total for arm in (own, baseline))
        if not (own_total and baseline_total):
            return 1.0
        key = own.versions, baseline.versions, own.first
        read_at, users = self._cache.repeat_users.get(key, (0, RepeatUsers()))
        if own_total > _NOTABLY_MORE * read_at:
            span = self.minutes(own.first, min(own.last, self.last))
            users = repeat_users(self.store, span, own.versions, baseline.versions)
            read_at = own_total
            self._cache.repeat_users[key] = read_at, users
        ratio = own_total / baseline_total
        excess = users.own_squares - users.own_total - 2 * ratio * users.products
        excess += ratio**2 * (users.baseline_squares - users.baseline_total)
        return max(1.0, 1 + excess / (read_at * (1 + ratio)))

    def settled_until(self) -> int:
        """Return the last minute whose sessions have had the time to close."""
        return int(max(self.now - self.config.delay, self._flushed_at) // 60)

    def settled_sessions(self, metric: Metric, arm: Arm) -> int:
        """Counts the arm's sessions that are old enough to have the metric's verdict or value."""
        return self.tally(Counted.SESSIONS, self._settled(metric, arm)).total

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
        return arm.within(0, int(max(self.now - metric.delay, self._flushed_at) // 60))

    def _counts(self, metric: Metric, arm: Arm, by_turn: bool) -> Counts:
        if metric.family == "judge":
            return self._judged(metric, arm)
        if by_turn and metric.by_turn:
            return self._by_turn(metric, arm)
        return self.tally(metric.counted, arm, metric)

    def _by_turn(self, metric: Metric, arm: Arm) -> Counts:
        """Counts a rule by turns, each for its own version, in the time in which the rule ran."""
        gaps = self.tally(metric.counted, arm, metric).without("units", "picked", "failed", "passed")
        ran = self.tally(metric.counted, self.every_version, metric)
        arm = arm.within(ran.first, ran.last) if ran.total else Arm(())
        failures = self.tally(Counted.FAILED_TURNS, arm, metric).without("units", "picked")
        turns = Counts.join([self.tally(Counted.TURNS, arm), failures, gaps])
        # Each turn is routed afresh, so its place in the conversation is no stratum.
        turns = replace(turns, stratum=self._strata_of_new_conversations[turns.stratum]).merged()
        return replace(turns, passed=turns.units - turns.failed)

    @cached_property
    def _strata_of_new_conversations(self) -> Array:
        """For each stratum, the number of the one that has its segments and no kind of conversation."""
        keys = [tuple(item for item in stratum if item[0] != CONVERSATION) for stratum in self.strata]
        numbers = {key: number for number, key in enumerate(keys)} | self._cache.strata
        return np.array([numbers[key] for key in keys])

    def _judged(self, metric: Metric, arm: Arm) -> Counts:
        """Waits for minutes that the judge has not reached. Among the rest, a pick with no verdict is unresolved."""
        reached = self.tally(Counted.JUDGE_VERDICTS, self.every_version, metric)
        if not reached.total:
            return NO_COUNTS
        arm = arm.within(reached.first, reached.last)
        picked = self.tally(Counted.PICKED_SESSIONS, arm)
        owed = replace(picked, unresolved=picked.units).without("units")
        verdicts = self.tally(Counted.JUDGE_VERDICTS, arm, metric)
        paid = replace(verdicts, unresolved=verdicts.unresolved - verdicts.units).without("units", "picked")
        return Counts.join([self.tally(Counted.STARTED_SESSIONS, arm).without("picked"), owed, paid]).merged()

    def _above_the_usual(self, metric: Metric, own: Arm, reference: Arm) -> tuple[Counts, Counts]:
        """Makes latency or tokens a yes or no: a session fails if it is above the usual."""
        limit = self._usual_bin(metric, own, reference) if self.tally(Counted.SESSIONS, own).total else None
        if limit is None:
            return NO_COUNTS, NO_COUNTS

        def above(arm: Arm) -> Counts:
            histogram = self.tally(Counted.HISTOGRAM, arm, metric)
            failed = histogram.units * (histogram.failed > limit)
            return replace(histogram, failed=failed, passed=histogram.units - failed).merged()

        return above(own), above(reference.within(0, own.last))

    def _usual_bin(self, metric: Metric, own: Arm, reference: Arm) -> int | None:
        """Returns the bin of the 90th percentile, unless the config has a limit."""
        if metric.signal and metric.signal.threshold:
            return bin_of(abs(metric.signal.threshold))
        day_before = Arm(reference.versions, own.first - DAY, own.first - 1)
        histogram = self.tally(Counted.HISTOGRAM, day_before, metric, everyone=True)
        if histogram.total < _ENOUGH_FOR_A_PERCENTILE:
            # A limit that is taken from both arms alike favours neither.
            both = Arm(tuple(dict.fromkeys(own.versions + reference.versions)), own.first - 60, own.first + 60)
            histogram = self.tally(Counted.HISTOGRAM, both, metric, everyone=True)
        if not histogram.total:
            return None
        return int(np.quantile(histogram.failed, 0.9, weights=histogram.units, method="inverted_cdf"))
