"""The loop that learns each service's topics when they are due, and alerts on a new or fast-growing one."""

import contextlib
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from clickhouse_connect.driver.exceptions import OperationalError

from alerts.notify.alert import Alert
from alerts.notify.routing import production
from alerts.stats.drift import Growth, find_growth
from ingest.common.failures import describe_failure
from ingest.common.outbound import Unavailable
from ingest.formats.catalog import NewerFormat
from samplers.topics.clustering import Sample, find_new_cluster
from samplers.topics.encoder import ENGLISH_MODEL, model_for
from tracejury.common.encoders import FLUSH_WAIT, Encoders
from tracejury.config import Config
from tracejury.monitor.alert.incidents import TOPICS_SCOPE, IncidentTracker
from tracejury.monitor.load import console_link
from tracejury.profiles import CurrentProfiles
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.filters import DeploymentKey
from tracejury.store.objects import UnitOfWork
from tracejury.store.topics import (
    StoredOpening,
    Topics,
    TopicSet,
    clusters_of,
    count_openings,
    latest_openings,
    read_topics,
    sampled_openings,
    sessions_with_topics,
    topic_blocks,
)
from tracejury.topics.learning import Learnt, learn, name_of, sample_of, with_new_topic

logger = logging.getLogger(__name__)

ENOUGH_OPENINGS = 200
_MAX_OPENINGS = 2000
_MAX_RECENT = 400
_LONGEST_LIFE = 14 * 86400
_BLOCK = 50  # Sessions, at least.
_MAX_BLOCKS = 1000
_RESOLVE_AFTER = 6 * 3600
_EXAMPLES = 3


class _Grown(NamedTuple):
    growth: Growth
    since: float


class TopicUpkeep:
    """Topics are learnt from 200 openings, again whenever those have doubled, and every two weeks."""

    def __init__(
        self,
        current: CurrentProfiles,
        store: Store,
        encoders: Encoders,
        ask_for_a_name: Callable[[str, Sequence[str]], str],
        url: str,
        clock: Callable[[], float],
    ) -> None:
        self._current = current
        self._store = store
        self._encoders = encoders
        self._ask_for_a_name = ask_for_a_name
        self._url = url
        self._clock = clock
        self._lock = threading.Lock()
        self._too_few_at: dict[str, int] = {}  # Transcripts at the last attempt that found too few openings.
        self._sessions_tested: dict[str, int] = {}  # At the last test for growth.
        self._is_flush = False

    @property
    def _config(self) -> Config:
        return self._current().config

    def start_loading(self) -> None:
        """Start to load the likeliest model, so that a failure shows before there is anything to learn."""
        if self._config.has_topics:
            self._encoders.get(ENGLISH_MODEL if self._config.topics.model == "auto" else self._config.topics.model)

    def step(self, is_flush: bool = False) -> None:
        """Bring every service's topics up to date. A flush waits while a model loads."""
        if not self._config.has_topics:
            return
        with self._lock:
            self._is_flush = is_flush
            available: dict[str, dict[str, int]] = defaultdict(dict)
            for key, count in count_openings(self._store, self._clock()).items():
                available[key.service][key.environment] = count
            matched = sessions_with_topics(self._store, self._clock() - self._config.monitor.reference)
            learnt = {item.service: item for item in objects.every(self._store, TopicSet)}
            for service, counts in available.items():
                key = DeploymentKey(service, max(production(set(counts)) or counts, key=counts.__getitem__))
                try:
                    if service in learnt:
                        self._watch(learnt[service], matched.get(key, 0))
                    if self._is_due(learnt.get(service), key, counts[key.environment]):
                        self._learn(key, counts[key.environment])
                except (OperationalError, NewerFormat):
                    raise
                except Exception as error:  # One service's failure must not stop the others.
                    logger.error("The evaluation of the topics of %r failed: %s", service, describe_failure(error))

    def _is_due(self, learnt: TopicSet | None, key: DeploymentKey, available: int) -> bool:
        if available < max(ENOUGH_OPENINGS, 1.1 * self._too_few_at.get(key.service, 0)):
            return False
        if learnt is None or learnt.environment != key.environment:
            return True
        # The examples' text must not expire, since an erasure checks the keywords against it.
        is_old = self._clock() - learnt.learnt_at > min(_LONGEST_LIFE, self._retention(key) / 2)
        has_doubled = learnt.openings < _MAX_OPENINGS and available >= 2 * learnt.openings
        return is_old or has_doubled or self._config.topics.model not in ("auto", learnt.model)

    def _retention(self, key: DeploymentKey) -> float:
        return self._current().of(key.service).config.retention.text

    def _model_for(self, openings: Sequence[StoredOpening]) -> str:
        model = self._config.topics.model
        return model_for([item.text for item in openings]) if model == "auto" else model

    def _embedded(self, openings: Sequence[StoredOpening], model: str) -> Sample | None:
        encoder = self._encoders.get(model, FLUSH_WAIT * self._is_flush) if openings else None
        return sample_of(openings, encoder.encode([item.text for item in openings])) if encoder else None

    def _sampled(self, key: DeploymentKey) -> list[StoredOpening]:
        return sampled_openings(self._store, key, self._clock() - self._retention(key), _MAX_OPENINGS)

    def _learn(self, key: DeploymentKey, available: int, model: str = "") -> bool:
        """Learn a service's topics afresh, and return whether that was possible."""
        openings = self._sampled(key)
        if len(openings) < ENOUGH_OPENINGS / 2:  # Some have no words, and of each user only ten are read.
            self._too_few_at[key.service] = available
            return False
        self._too_few_at.pop(key.service, None)
        model = model or self._model_for(openings)
        if sample := self._embedded(openings, model):
            earlier = read_topics(self._store, key.service)
            facts = {"environment": key.environment, "model": model, "learnt_at": self._clock(), "openings": available}
            is_same_model = bool(earlier.learnt and earlier.learnt.model == model)
            self._publish(key.service, learn(openings, sample, earlier, is_same_model), sample, earlier, facts)
        return sample is not None

    def _publish(self, service: str, learnt: Learnt, sample: Sample, earlier: Topics, facts: dict[str, object]) -> None:
        with contextlib.suppress(Unavailable):  # The keywords then stay the names.
            for topic in learnt.topics:
                if topic.centroid and topic.keywords and topic.name == name_of(topic.id, topic.keywords):
                    topic.name = self._ask_for_a_name(service, topic.keywords) or topic.name
        fields = (dict(earlier.learnt) if earlier.learnt else {}) | facts
        fields |= {
            "service": service,
            "number": max(int(self._clock()), earlier.learnt.number + 1 if earlier.learnt else 0),
            "effective_size": sample.weights.sum() ** 2 / (sample.weights**2).sum(),
            "topics": learnt.topics,
            "last_id": learnt.last_id,
        }
        objects.put(self._store, TopicSet.model_validate(fields), service)

    def _watch(self, learnt: TopicSet, sessions: int) -> None:
        """Alert on each topic whose share has grown. Add a topic first, if the new sessions make one."""
        key = DeploymentKey(learnt.service, learnt.environment)
        unit_of_work = UnitOfWork(self._store, (TOPICS_SCOPE, learnt.service))
        incidents = IncidentTracker(unit_of_work, self._clock(), TOPICS_SCOPE, learnt.service)
        block = max(_BLOCK, sessions // _MAX_BLOCKS)
        has_new_sessions = abs(sessions - self._sessions_tested.get(key.service, 0)) >= (1 if self._is_flush else block)
        if has_new_sessions and learnt.active:
            self._sessions_tested[key.service] = sessions
            grown = self._grown(learnt, block)
            if grown or learnt.growing:
                self._explain(learnt, grown, incidents)
        incidents.settle()
        unit_of_work.save()

    def _grown(self, learnt: TopicSet, block: int) -> dict[str, _Grown]:
        rows = topic_blocks(self._store, learnt, self._clock() - self._config.monitor.reference, block)
        topics = read_topics(self._store, learnt.service)
        priors: dict[str, float] = defaultdict(float)
        for active in learnt.active:
            priors[topics.shown(active.id)] += active.share
        priors[""] = max(0.0, 1 - sum(priors.values()))
        length = max((row.block for row in rows), default=0) + 1
        cases: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(length))
        for row in rows:
            cases[topics.shown(row.topic)][row.block] += row.sessions
        totals = sum(cases.values(), np.zeros(length))
        comparable = min((row.block for row in rows if not row.is_current), default=length)
        grown = {}
        for topic, prior in priors.items():
            if growth := find_growth(cases[topic], totals, comparable, (prior, learnt.effective_size), len(priors)):
                grown[topic] = _Grown(growth, min(row.first_at for row in rows if row.block < growth.blocks))
        return grown

    def _explain(self, learnt: TopicSet, grown: dict[str, _Grown], incidents: IncidentTracker) -> None:
        key = DeploymentKey(learnt.service, learnt.environment)
        since = min(
            [item.since for item in grown.values()] + [alert.since or 0 for alert in incidents.open_alerts()],
            default=self._clock(),
        )
        recent = latest_openings(self._store, key, 2 * since - self._clock(), _MAX_RECENT)  # It may have begun earlier.
        topics = read_topics(self._store, key.service)
        stored_ids = [name for topic in grown for name in topics.stored(topic)]
        if self._add_topic(learnt, recent, set(stored_ids or learnt.growing)):
            self._announce(learnt, {item.id for item in recent}, since, incidents)
            return
        for topic, (growth, began) in grown.items():
            name = f"about “{topics.names[topics.shown(topic)]}”" if topic else "near no topic"
            summary = (
                f"{growth.share:.0%} of the last {growth.sessions:,} sessions of {key.service} are {name},"
                f" up from {growth.usual:.0%}."
            )
            examples = [item.id for item in recent if topics.shown(item.topic) == topic]
            alert = self._notice(key, summary, examples, began)
            incidents.report(("topic", topics.shown(topic)), alert.model_copy, _RESOLVE_AFTER)
        growing = [
            name
            for name in dict.fromkeys([*learnt.growing, *stored_ids])
            if incidents.is_open(("topic", topics.shown(name)))
        ]
        if growing != learnt.growing:
            objects.put(self._store, learnt.model_copy(update={"growing": growing}), key.service)

    def _add_topic(self, learnt: TopicSet, recent: list[StoredOpening], grown: set[str]) -> bool:
        """Publish a new set, and return True, if the latest openings have a cluster that accounts for the growth."""
        key = DeploymentKey(learnt.service, learnt.environment)
        if learnt.model == ENGLISH_MODEL and (model := self._model_for(recent)) != learnt.model:
            return self._learn(key, learnt.openings, model)  # Users have begun to write in another language.
        latest = self._embedded(recent, learnt.model)
        members = find_new_cluster(latest, clusters_of(learnt.active)) if latest else None
        if latest is None or members is None:
            return False
        new = [item for item, is_member in zip(recent, members, strict=True) if is_member]
        sources = Counter(item.topic for item in new)
        if 3 * sum(sources[topic] for topic in grown) < len(new):
            return False
        new_ids = {item.id for item in new}
        openings = [replace(item, weight=1.0) for item in new]
        openings += [item for item in self._sampled(key) if item.id not in new_ids]
        sample = self._embedded(openings, learnt.model)
        assert sample
        earlier = read_topics(self._store, key.service)
        added = with_new_topic(openings, sample, np.arange(len(openings)) < len(new), earlier)
        self._publish(key.service, added, sample, earlier, {"growing": []})
        return True

    def _announce(self, earlier: TopicSet, recent: set[str], since: float, incidents: IncidentTracker) -> None:
        """Alert on each topic that is new since the earlier set, and that consists of recent sessions."""
        key = DeploymentKey(earlier.service, earlier.environment)
        known = {topic.id for topic in earlier.topics}
        for topic in (objects.get(self._store, TopicSet, key.service) or earlier).active:
            if topic.id not in known and recent.issuperset(topic.examples):
                alert = self._notice(key, f"{key.service} has a new topic: “{topic.name}”.", topic.examples, since)
                incidents.report(("topic", topic.id), alert.model_copy, _RESOLVE_AFTER)

    def _notice(self, key: DeploymentKey, summary: str, examples: list[str], since: float) -> Alert:
        return Alert(
            kind="input_drift",
            severity="info",
            summary=summary,
            **key._asdict(),
            since=since,
            examples=[
                console_link(self._url, key, "sessions", name, service=key.service) for name in examples[:_EXAMPLES]
            ],
            advice="Read the examples, and see whether the agent and the offline cases cover these requests.",
            link=console_link(self._url, key, "topics", service=key.service),
        )
