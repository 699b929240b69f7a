"""Prometheus metrics on the agents' quality. Only the monitor role has them, so that no series comes twice."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily

from tracejury.monitor.state import as_answered
from tracejury.profiles import CurrentProfiles
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.incidents import stored_alerts
from tracejury.store.quality import latest_hour
from tracejury.store.releases import Override, Release, ReleaseKey

# Senders choose services, environments and versions, so each is bounded. Metrics are bounded by the config.
_VERSIONS_A_DEPLOYMENT = 5
_MAX_VERSIONS = 500
_ACTIVE_WITHIN = 3600
_CACHED_FOR = 30
_LABELS = ["service", "environment", "version"]
_DECISIONS = ("rollback", "promote", "wait", "held")


class QualityMetrics:
    def __init__(self, store: Store, current: CurrentProfiles, clock: Callable[[], float]) -> None:
        self._store = store
        self._current = current
        self._clock = clock
        self._cached: tuple[tuple[float, float], list[GaugeMetricFamily]] | None = None

    def collect(self, evaluations: int) -> list[GaugeMetricFamily]:
        """Return the metrics, which are read again after each evaluation and every half minute."""
        stamp = evaluations, self._clock() // _CACHED_FOR
        if self._cached is None or self._cached[0] != stamp:
            self._cached = stamp, list(self._read())
        return self._cached[1]

    def _read(self) -> Iterator[GaugeMetricFamily]:
        profiles = self._current()
        traffic, rates = latest_hour(self._store, self._clock() - _ACTIVE_WITHIN)
        sessions = _family("release_sessions", "Sessions in the service's latest hour")
        cost = _family("release_cost_dollars", "What the agent's model calls cost in that hour")
        shown: dict[ReleaseKey, None] = {}
        versions: Counter[tuple[str, str]] = Counter()
        for row in traffic:
            versions[row.service, row.environment] += 1
            if versions[row.service, row.environment] <= _VERSIONS_A_DEPLOYMENT and len(shown) < _MAX_VERSIONS:
                key = ReleaseKey(row.service, row.environment, row.version)
                shown[key] = None
                sessions.add_metric(key, row.sessions)
                if row.cost is not None:
                    cost.add_metric(key, row.cost)

        failing = _family("failure_rate", "The weighted share of that hour's sessions that fail a metric", "metric")
        scored = _family("failure_rate_sample_size", "The sessions that the failure rate rests on", "metric")
        for rate in rates:
            profile = profiles.of(rate.service)
            current = profile.versions | {group.name: group.version(profile.versions) for group in profile.groups}
            key = ReleaseKey(rate.service, rate.environment, rate.version)
            if key in shown and rate.scorer_version == current.get(rate.metric, ""):
                failing.add_metric([*key, rate.metric], rate.rate)
                scored.add_metric([*key, rate.metric], rate.scored)

        decisions = _family("release_decision", "1 for the release's decision, and 0 for the others", "decision")
        overrides = objects.by_key(self._store, Override)
        for release in objects.every(self._store, Release):
            if release.key in shown and not release.is_uncompared:
                answer = as_answered(release, overrides.get(release.key), profiles.of(release.service).config.monitor)
                for decision in _DECISIONS:
                    decisions.add_metric(
                        [*release.key, decision], decision == ("held" if answer.held else answer.decision)
                    )

        alerts = _family("open_alerts", "Alerts that are open", "kind", "severity")
        is_open = stored_alerts(self._store, resolved_after=self._clock() + 1)
        counts = Counter((item.service, item.environment, item.version, item.kind, item.severity) for item in is_open)
        for labels, count in counts.most_common(_MAX_VERSIONS):
            alerts.add_metric(labels, count)
        yield from (sessions, cost, failing, scored, decisions, alerts)


def _family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"tracejury_{name}", meaning, labels=[*_LABELS, *labels])
