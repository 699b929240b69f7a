"""Takes one look at every deployment. It recomputes from the stored counts, so late data needs no special case."""

import logging
import threading
from collections.abc import Callable

from clickhouse_connect.driver.exceptions import OperationalError

from ingest.common.failures import describe_failure
from ingest.formats.catalog import NewerFormat
from scorers.groups import rule_groups
from scorers.judges.judge import Judge
from scorers.rubric import Rubric
from tracejury.config import Config
from tracejury.monitor.alert.crowds import Trouble, report_troubles
from tracejury.monitor.alert.drift import DriftAlerts
from tracejury.monitor.alert.health import Backlogs, check_evidence, check_traffic
from tracejury.monitor.alert.incidents import HEALTH_SCOPE, LOOK_SCOPE, STUDY_SCOPE, IncidentTracker
from tracejury.monitor.alert.notices import check_inputs, check_judges, check_predictions
from tracejury.monitor.alert.releases import ReleaseAlerts
from tracejury.monitor.diagnosis import Diagnoser
from tracejury.monitor.load import Deployment, LookTime
from tracejury.monitor.metrics import Metric, calibrated_judges, metrics_of
from tracejury.monitor.prediction import study
from tracejury.monitor.releases import ReleaseReview, ReviewedRelease
from tracejury.store import documents
from tracejury.store.conditions import DeploymentKey
from tracejury.store.connection import Store
from tracejury.store.counts import CountCache, CountedDeployment, counted_deployments
from tracejury.store.examples import RuleFailure, rule_failures_just_stored
from tracejury.store.releases import Change, latest_override_time
from tracejury.store.rollup import roll_up
from tracejury.store.signals import SignalMeanings, signal_meanings

logger = logging.getLogger(__name__)

_IN_DEPTH_EVERY = 3600
_RETIRED = 3 * 86400  # A deployment that has had no session for this long has nothing left to decide.


class Monitor:
    """Looks at the deployments. One look runs at a time, whether the loop or a flush asks for it."""

    def __init__(self, config: Config, store: Store, url: str, clock: Callable[[], float], backlogs: Backlogs) -> None:
        judge = Judge(config.judge, config.rubric)
        self._config = config
        self._store = store
        self._url = url
        self._clock = clock
        self._backlogs = backlogs
        self._scorer_versions = Rubric(config.criteria).versions | judge.versions
        self._diagnoser = Diagnoser(judge, config.judge.concurrency if config.judge else 1, clock)
        self._p0_rules = [item.name for item in config.criteria if item.rule and item.priority == "P0"]
        self._groups = rule_groups(config.rubric)
        self._lock = threading.Lock()
        self._caches: dict[DeploymentKey, CountCache] = {}
        self._p0_failures_seen: set[RuleFailure] = set()
        self._overridden_at = 0.0
        self._looked_at = 0.0
        self._looked_in_depth_at = 0.0
        self._flushed_at = 0.0

    def step(self) -> None:
        """Looks when it is time to, and at once when a P0 rule has begun to fail or a person has overridden."""
        p0_failures = rule_failures_just_stored(self._store, self._p0_rules)
        overridden_at = latest_override_time(self._store)
        is_time = self._clock() - self._looked_at >= self._config.monitor.every
        if is_time or p0_failures - self._p0_failures_seen or overridden_at > self._overridden_at:
            self.look()
        self._p0_failures_seen = p0_failures
        self._overridden_at = overridden_at

    def look_again_at(self, key: DeploymentKey) -> None:
        """Brings one deployment's decisions and alerts up to date with an override, from the counts as they stand."""
        with self._lock:
            meanings = signal_meanings(self._store, self._config.all_signals)
            for counted in counted_deployments(self._store):
                if (counted.service, counted.environment) == key:
                    self._look_at(counted, meanings, LookTime(self._clock(), self._flushed_at, in_depth=False))

    def look(self, flush: bool = False) -> None:
        """Looks at every deployment. A flush says that all sessions so far are complete, which waives the delay."""
        with self._lock:
            now = self._clock()
            if flush:
                self._flushed_at = now
            in_depth = flush or now - self._looked_in_depth_at >= _IN_DEPTH_EVERY
            meanings = signal_meanings(self._store, self._config.all_signals)
            roll_up(self._store, meanings, self._groups, self._config.retention.numbers)

            for counted in counted_deployments(self._store):
                try:
                    self._look_at(counted, meanings, LookTime(now, self._flushed_at, in_depth))
                except (OperationalError, NewerFormat):
                    raise
                except Exception as error:  # One service's trouble must not blind us to the others.
                    where = f"{counted.service!r} in {counted.environment!r}"
                    logger.error("The look at %s failed: %s", where, describe_failure(error))

            incidents = IncidentTracker(self._store, now, HEALTH_SCOPE)
            self._backlogs.check(incidents, now)
            incidents.settle()
            self._looked_at = now
            if in_depth:
                self._looked_in_depth_at = now

    def _look_at(self, counted: CountedDeployment, meanings: SignalMeanings, time: LookTime) -> None:
        key = DeploymentKey(counted.service, counted.environment)
        if time.now - counted.closed_at > _RETIRED and not time.in_depth:
            self._caches.pop(key, None)
            return
        if time.in_depth or key not in self._caches:  # A fresh cache also drops the minutes that have grown too old.
            self._caches[key] = CountCache()

        deployment = Deployment(self._store, counted, self._caches[key], self._config.monitor, self._url, time)
        metrics = metrics_of(self._config, self._scorer_versions, meanings(key.service), calibrated_judges(self._store))
        changes = deployment.declared_changes()
        reviewed = ReleaseReview(deployment, metrics, changes, self._diagnoser).review_all()
        self._alert(deployment, metrics, changes, reviewed)
        if time.in_depth and deployment.traffic:
            self._study(deployment, metrics)

    def _alert(
        self, deployment: Deployment, metrics: list[Metric], changes: list[Change], reviewed: list[ReviewedRelease]
    ) -> None:
        incidents = IncidentTracker(self._store, deployment.now, LOOK_SCOPE, *deployment.key)
        troubles: list[Trouble] = []
        for release, arm in reviewed:
            troubles += ReleaseAlerts(deployment, metrics, incidents, release, arm).troubles()
        report_troubles(troubles, {release.version for release, _ in reviewed if release.is_by_hand}, incidents)
        drift = DriftAlerts(deployment, metrics, changes, self._diagnoser, incidents)
        for release, _ in reviewed:
            drift.check(release)
        check_evidence(deployment, metrics, incidents)
        check_traffic(deployment, self._config.sessions.idle, incidents)
        incidents.settle()

    def _study(self, deployment: Deployment, metrics: list[Metric]) -> None:
        predictions = study(deployment, metrics)
        documents.put(self._store, predictions, *deployment.key)
        incidents = IncidentTracker(self._store, deployment.now, STUDY_SCOPE, *deployment.key)
        check_predictions(deployment, predictions, incidents)
        check_inputs(deployment, incidents)
        check_judges(deployment, metrics, incidents)
        incidents.settle()
