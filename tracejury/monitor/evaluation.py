"""The monitor's evaluation loop. Each pass recomputes from the stored counts, so late data needs no special case."""

import functools
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, wait
from typing import NamedTuple

from clickhouse_connect.driver.exceptions import OperationalError

from ingest.common.failures import describe_failure
from ingest.formats.catalog import NewerFormat
from tracejury.common.background import in_background
from tracejury.monitor.alert.drift import DriftAlerts
from tracejury.monitor.alert.groups import Condition, report_conditions
from tracejury.monitor.alert.health import check_evidence, check_traffic
from tracejury.monitor.alert.incidents import EVALUATION_SCOPE, STUDY_SCOPE, IncidentTracker
from tracejury.monitor.alert.notices import check_inputs, check_judges, check_predictions
from tracejury.monitor.alert.releases import ReleaseAlerts
from tracejury.monitor.diagnosis import Diagnoser
from tracejury.monitor.load import Deployment, EvaluationTime, window_of
from tracejury.monitor.metrics import Metric, calibrated_judges, metrics_of
from tracejury.monitor.prediction import study
from tracejury.monitor.releases import ReleaseReview, ReviewedRelease
from tracejury.monitor.validity import MOST_LAG
from tracejury.profiles import CurrentProfiles, Profiles
from tracejury.store.connection import IN_FLIGHT, Store
from tracejury.store.counts import CountCache, CountedDeployment, CountsDelta, counted_deployments, read_deltas
from tracejury.store.examples import rule_failures_just_stored
from tracejury.store.filters import DeploymentKey
from tracejury.store.objects import UnitOfWork, last_written
from tracejury.store.releases import Change, Declaration, Override, overrides_just_stored
from tracejury.store.rollup import Counting, roll_up, roll_up_the_latest
from tracejury.store.signals import OfflineScoreRow, SignalMeanings, offline_scores, signal_meanings
from tracejury.store.topics import TopicEdit, TopicSet

logger = logging.getLogger(__name__)

_IN_DEPTH_EVERY = 3600
_FLUSH_TIMEOUT = 30.0
_READ_AT_ONCE = 50
_STORED_WITHIN = 30.0
_UNCHANGED_EVERY = 300.0  # A deployment with no new input is evaluated this often, for its deadlines.
_RETIRED = 3 * 86400  # Seconds without a session after which a deployment is evaluated only hourly.


class _SharedReads(NamedTuple):
    """Store reads that all deployments share within one evaluation."""

    profiles: Profiles
    meanings: SignalMeanings
    calibrated: set[tuple[str, str]]
    offline_scores: dict[str, list[OfflineScoreRow]]
    edited_at: float  # When a release was last overridden or declared, a change posted, or topics learnt or edited.

    def counting(self, service: str) -> Counting:
        profile = self.profiles.of(service)
        return Counting(self.meanings(service), profile.groups, profile.config.retention.numbers)


class Monitor:
    """Evaluator of all deployments. One full evaluation runs at a time, and each deployment has its own lock."""

    def __init__(
        self, current: CurrentProfiles, store: Store, url: str, clock: Callable[[], float], lag: Callable[[], float]
    ) -> None:
        self._current = current
        self._store = store
        self._url = url
        self._clock = clock
        self._diagnoser = Diagnoser(lambda service: current().of(service), clock)
        self._lock = threading.Lock()
        self._caches: dict[DeploymentKey, CountCache] = {}
        self._deployment_locks: dict[DeploymentKey, threading.Lock] = defaultdict(threading.Lock)
        self._urgent_evaluations: dict[DeploymentKey, Future[None]] = {}
        self._triggers_seen: dict[DeploymentKey, set[Hashable]] = {}
        self._last_inputs: dict[DeploymentKey, tuple[float, object]] = {}  # With the time of their evaluation.
        self.evaluations = 0
        self._evaluated_at = 0.0
        self._evaluated_in_depth_at = 0.0
        self._flushed_at = 0.0
        self._read_lag = lag
        self._lag: float | None = None
        self._caught_up_at = math.inf

    def step(self) -> None:
        if not 0 <= self._clock() - self._evaluated_at < self._current().config.monitor.every:  # It may be set back.
            self.evaluate()

    def evaluate_urgent(self) -> None:
        """Start a background evaluation of each deployment with a new P0 failure or override.

        Each has its own thread, so it waits for no other deployment. Raise the error of any that has failed since the
        last call.
        """
        failed = [
            key for key, evaluation in self._urgent_evaluations.items() if evaluation.done() and evaluation.exception()
        ]
        for key in failed:
            self._triggers_seen.pop(key, None)
        evaluations = {
            key: self._urgent_evaluations.pop(key)
            for key, evaluation in list(self._urgent_evaluations.items())
            if evaluation.done()
        }

        triggers: dict[DeploymentKey, set[Hashable]] = defaultdict(set)
        profiles = self._current()
        p0s = {name for profile in profiles.all for name in profile.rules.versions if profile.priorities[name] == "P0"}
        for failure in rule_failures_just_stored(self._store, list(p0s)):
            if profiles.of(failure.service).priorities.get(failure.criterion) == "P0":
                triggers[DeploymentKey(failure.service, failure.environment)].add(failure)
        for override in overrides_just_stored(self._store):
            triggers[DeploymentKey(override["service"], override["environment"])].add(override["written"])
        self._triggers_seen = {
            key: seen & triggers[key] for key, seen in self._triggers_seen.items() if key in triggers
        }
        for key, found in triggers.items():
            if found - self._triggers_seen.get(key, set()) and key not in self._urgent_evaluations:
                self._triggers_seen[key] = found
                self._urgent_evaluations[key] = in_background(functools.partial(self.evaluate_deployment, key))
        for evaluation in evaluations.values():
            evaluation.result()  # Raises, so that the caller's loop reports the failure.

    def evaluate_deployment(self, key: DeploymentKey) -> None:
        """Update one deployment's counts, decisions and alerts. Blocks while another thread evaluates it."""
        shared = self._shared_reads()
        roll_up_the_latest(self._store, key, shared.counting(key.service))
        own = [counted for counted in counted_deployments(self._store, key.service) if counted.key == key]
        for delta in self._deltas_of(own, afresh=False):
            self._evaluate(delta, shared, EvaluationTime(self._clock(), self._flushed_at, self._lag, in_depth=False))

    def evaluate(self, flush: bool = False) -> None:
        """Evaluate every deployment. With `flush`, all sessions so far count as complete, so `delay` is waived."""
        earlier_rechecks = self._diagnoser.rechecks()
        self._evaluate_all(flush)
        if flush and (rechecks := self._diagnoser.rechecks() - earlier_rechecks):
            wait(rechecks, _FLUSH_TIMEOUT)
            self._evaluate_all(flush)

    def _evaluate_all(self, flush: bool) -> None:
        with self._lock:
            now = self._clock()
            if flush:
                self._flushed_at = now
            elif self._flushed_at > now:
                self._flushed_at = 0.0
            in_depth = flush or abs(now - self._evaluated_in_depth_at) >= _IN_DEPTH_EVERY
            self._note_lag(now, flush)
            shared = self._shared_reads()
            began = time.monotonic()
            roll_up(self._store, shared.counting)
            # An urgent evaluation may have read past these counts' timestamps.
            if time.monotonic() - began > IN_FLIGHT:
                self._caches.clear()

            counted = counted_deployments(self._store)
            active = [item for item in counted if in_depth or now - item.closed_at <= _RETIRED]
            for key in self._caches.keys() - {item.key for item in active}:
                self._caches.pop(key, None)
                self._last_inputs.pop(key, None)
            inputs = {item.key: self._inputs_of(item, shared, now) for item in active}
            due = [item for item in active if in_depth or not self._is_unchanged(item.key, inputs[item.key], now)]
            # Reading afresh also drops the minutes that have grown too old.
            for delta in self._deltas_of(due, afresh=in_depth):
                try:
                    self._evaluate(delta, shared, EvaluationTime(now, self._flushed_at, self._lag, in_depth))
                    self._last_inputs[delta.counted.key] = now, inputs[delta.counted.key]
                except (OperationalError, NewerFormat):
                    raise
                except Exception as error:  # One deployment's failure must not stop the others.
                    logger.error("The evaluation of %r in %r failed: %s", *delta.counted.key, describe_failure(error))
            self.evaluations += 1
            self._evaluated_at = now
            if in_depth:
                self._evaluated_in_depth_at = now

    def _inputs_of(self, counted: CountedDeployment, shared: _SharedReads, now: float) -> object:
        """Return a value that changes with any input of the deployment's evaluation, except the time to a deadline."""
        signals = shared.meanings(counted.service)
        config = shared.profiles.of(counted.service).config.monitor
        longest_delay = max(config.delay, *(signal.delay or 0 for signal in signals.values()))
        return (
            counted,
            min(now, (counted.last + 1) * 60 + longest_delay),  # Sessions enter the tests as their `delay` passes.
            (signals, shared.offline_scores.get(counted.service)),
            (shared.profiles, shared.calibrated, shared.edited_at),
            self._lag is None or self._lag > MOST_LAG,
            sum(recheck.done() for recheck in self._diagnoser.rechecks()),
        )

    def _is_unchanged(self, key: DeploymentKey, inputs: object, now: float) -> bool:
        evaluated_at, earlier = self._last_inputs.get(key, (0.0, None))
        return inputs == earlier and 0 <= now - evaluated_at < _UNCHANGED_EVERY

    def _note_lag(self, now: float, flush: bool) -> None:
        """Record the consumer lag, or None for a while after a start or a backlog, until what was read is stored."""
        lag = 0.0 if flush else self._read_lag()
        if lag > MOST_LAG:
            self._caught_up_at = math.inf
        else:
            self._caught_up_at = min(self._caught_up_at, now - _STORED_WITHIN if flush else now)
        self._lag = lag if lag > MOST_LAG or now - self._caught_up_at >= _STORED_WITHIN else None

    def _shared_reads(self) -> _SharedReads:
        profiles = self._current()
        meanings = signal_meanings(self._store, lambda service: profiles.of(service).config.all_signals)
        edited_at = last_written(self._store, Override, Declaration, Change, TopicEdit, TopicSet)
        return _SharedReads(profiles, meanings, calibrated_judges(self._store), offline_scores(self._store), edited_at)

    def _deltas_of(self, counted: list[CountedDeployment], afresh: bool) -> Iterator[CountsDelta]:
        for at in range(0, len(counted), _READ_AT_ONCE):
            caches = {item: None if afresh else self._caches.get(item.key) for item in counted[at : at + _READ_AT_ONCE]}
            sinces = {item: cache.read_until if cache else 0 for item, cache in caches.items()}
            yield from read_deltas(
                self._store, sinces, lambda service: window_of(self._current().of(service).config.monitor)
            ).values()

    def _updated_cache(self, delta: CountsDelta) -> tuple[CountedDeployment, CountCache]:
        """Apply a delta to its deployment's cache, reading it again if another thread has updated the cache since."""
        key = delta.counted.key
        cache = self._caches.get(key)
        if (cache and cache.added_at > delta.read_at) or (delta.since and not cache):
            counted = [item for item in counted_deployments(self._store, key.service) if item.key == key]
            (delta,) = self._deltas_of(counted or [delta.counted], afresh=not delta.since)
        if not cache or not delta.since:
            cache = CountCache()
        cache.add(delta)
        if cache.pools_a_large_segment():
            cache = CountCache()
            cache.add(*self._deltas_of([delta.counted], afresh=True))
        self._caches[key] = cache
        return delta.counted, cache

    def _evaluate(self, delta: CountsDelta, shared: _SharedReads, when: EvaluationTime) -> None:
        key = delta.counted.key
        with self._deployment_locks[key]:
            counted, cache = self._updated_cache(delta)
            unit_of_work = UnitOfWork(self._store, key, (EVALUATION_SCOPE, *key), (STUDY_SCOPE, *key))
            profile = shared.profiles.of(key.service)
            deployment = Deployment(self._store, unit_of_work, counted, cache, profile.config.monitor, self._url, when)
            metrics = metrics_of(profile.config, profile.versions, shared.meanings(key.service), shared.calibrated)
            changes = deployment.declared_changes()
            offline = shared.offline_scores.get(key.service, [])
            try:
                reviewed = ReleaseReview(deployment, metrics, changes, self._diagnoser, offline).review_all()
                self._alert(deployment, metrics, changes, reviewed, profile.assembly.idle)
                if when.in_depth and deployment.traffic:
                    self._study(deployment, metrics)
            finally:
                unit_of_work.save()

    def _alert(
        self,
        deployment: Deployment,
        metrics: list[Metric],
        changes: list[Change],
        reviewed: list[ReviewedRelease],
        idle: float,
    ) -> None:
        incidents = IncidentTracker(deployment.unit_of_work, deployment.now, EVALUATION_SCOPE, *deployment.key)
        conditions: list[Condition] = []
        for release, arm in reviewed:
            conditions += ReleaseAlerts(deployment, metrics, incidents, release, arm).conditions()
        report_conditions(conditions, {release.version for release, _ in reviewed if release.is_by_hand}, incidents)
        drift = DriftAlerts(deployment, metrics, changes, self._diagnoser, incidents)
        for release, _ in reviewed:
            drift.check(release)
        check_evidence(deployment, metrics, incidents)
        check_traffic(deployment, idle, incidents)
        incidents.settle()

    def _study(self, deployment: Deployment, metrics: list[Metric]) -> None:
        predictions = study(deployment, metrics)
        deployment.unit_of_work.put(predictions, *deployment.key)
        incidents = IncidentTracker(deployment.unit_of_work, deployment.now, STUDY_SCOPE, *deployment.key)
        check_predictions(deployment, predictions, incidents)
        check_inputs(deployment, incidents)
        check_judges(deployment, metrics, incidents)
        incidents.settle()
