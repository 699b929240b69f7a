"""The topic step of closing: match a session's raw opening against its service's topics. Only the id is kept."""

from ingest.model import Session
from samplers.risk import TopicRisk
from samplers.topics.clustering import NO_CLUSTER, Clusters
from samplers.topics.openings import opening_of
from tracejury.common.encoders import Encoders
from tracejury.store.connection import Store
from tracejury.store.sessions import SessionRow
from tracejury.store.topics import TopicSet, clusters_of, topic_sets_written_after
from tracejury.worker.settings import Settings

_LOAD_WAIT = 5.0  # Enough for a model that is on disk, so that the backlog after a restart gets its topics.


class TopicAssigner:
    def __init__(self, settings: Settings, store: Store, encoders: Encoders) -> None:
        self._settings = settings
        self._store = store
        self._encoders = encoders
        self._sets: dict[str, TopicSet] = {}
        self._clusters: dict[str, Clusters] = {}
        self._written: dict[str, int] = {}

    def prepare(self, wait: float = _LOAD_WAIT) -> None:
        """Read the sets that have changed, and load their models, waiting up to `wait` seconds from the start."""
        if not self._settings.profiles.config.has_topics:
            return
        for written, learnt in topic_sets_written_after(self._store, self._written):
            self._sets[learnt.service] = learnt
            self._clusters[learnt.service] = clusters_of(learnt.active)
            self._written[learnt.service] = written
        for learnt in filter(self._is_usable, list(self._sets.values())):
            self._encoders.get(learnt.model, wait)

    def assign(self, row: SessionRow, session: Session) -> TopicRisk | None:
        """Set the topic of a session's first revision, and return the reason to pick it that this gives, if any."""
        if not self._settings.profiles.config.has_topics:
            return None
        learnt = self._sets.get(row.service)
        unavailable = self._encoders.unavailable
        if unavailable and (
            not learnt or learnt.model in unavailable or self._settings.profiles.config.topics.model in unavailable
        ):
            row.gaps.append("topic_model")
        if not (learnt and self._is_usable(learnt)):
            return None
        encoder = self._encoders.get(learnt.model)
        opening = opening_of(
            (step.kind == "user", step.text or "")
            for step in session.steps
            if not step.internal and (step.kind == "user" or (step.kind == "assistant" and not step.inherited))
        )
        if not (encoder and opening.text):
            return None
        cluster, row.topic_is_unprompted = self._clusters[row.service].assign(opening, encoder.encode)
        row.topic = "" if cluster == NO_CLUSTER else learnt.active[cluster].id
        row.topic_set = learnt.number
        if row.topic in learnt.growing:
            return "growing_topic"
        return None if row.topic else "no_topic"

    def _is_usable(self, learnt: TopicSet) -> bool:
        return self._settings.profiles.config.topics.model in ("auto", learnt.model) and bool(learnt.active)
