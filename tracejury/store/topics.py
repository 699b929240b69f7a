"""Each service's topics, people's edits to them, and the openings that topics are learnt from."""

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from alerts.stats.counts import Array
from ingest.formats.catalog import TOPIC_EDIT, TOPIC_SET
from ingest.formats.stored_object import StoredObject
from samplers.topics.clustering import Clusters
from samplers.topics.openings import MAX_CHARACTERS, MAX_MESSAGES, opening_of
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.filters import IN_DEPLOYMENT, DeploymentKey

NO_TOPIC = "none"  # In a filter: the sessions that are near no topic.

_OPENINGS_A_USER = 10
_WITH_TEXT = f"{IN_DEPLOYMENT} AND has_text AND opening_length > 0 AND created_at > {{since:Int64}}"
# A user id that nearly all sessions share, such as "anonymous", is treated as no user id. Of any other user a few
# openings are read, and stand for the rest.
_OPENINGS = f"""
    WITH (SELECT if(max(total) >= 0.95 * sum(total), argMax(user_id, total), '') FROM (
            SELECT user_id, count() AS total FROM session_rows WHERE {_WITH_TEXT} GROUP BY user_id)) AS nobody,
        chosen AS (
            SELECT id, started_at, if(user_id IN ('', nobody), id, user_id) AS user, topic,
                greatest(1, count() OVER (PARTITION BY user) / {{each:UInt32}}) / probability AS weight
            FROM session_rows FINAL WHERE {_WITH_TEXT} AND NOT removed AND [CONDITION]
            ORDER BY [ORDER] LIMIT {{each:UInt32}} BY user LIMIT {{limit:UInt32}})
    SELECT id, user, weight, topic, messages FROM chosen JOIN (
        SELECT session_id AS id, arrayMap(step -> left(step.text, {MAX_CHARACTERS}), arraySlice(
            arrayFilter(step -> step.kind = 'user' AND NOT step.internal,
                JSONExtract(steps, 'Array(Tuple(kind String, text String, internal Bool))')),
            1, {MAX_MESSAGES})) AS messages
        FROM transcript_rows FINAL
        WHERE {IN_DEPLOYMENT} AND (started_at, session_id) IN (SELECT started_at, id FROM chosen)) AS texts USING (id)
    ORDER BY started_at DESC, id"""

# Sessions of the current set come first, and each part is newest first.
_BLOCKS = f"""
    SELECT intDiv(rowNumberInAllBlocks(), {{size:UInt32}}) AS block, topic, count() AS sessions,
        min(topic_set = {{set:UInt32}}) AS is_current, min(started_at) AS first_at
    FROM (SELECT topic, topic_set, started_at FROM session_rows FINAL
        WHERE {IN_DEPLOYMENT} AND started_at >= {{since:Int64}} AND topic_set != 0 AND NOT removed
        ORDER BY topic_set DESC, started_at DESC)
    GROUP BY block, topic"""


class Topic(BaseModel):
    id: str
    name: str  # The judge's, or else the first keywords.
    keywords: list[str] = []
    examples: list[str] = []  # Sessions of different users, the most typical first. The keywords come from these.
    share: float = 0  # Of the openings that the set was learnt from.
    centroid: str = ""  # Float16 in base64. Empty once the topic is retired, and only names earlier sessions.
    typical: float = 0  # Median similarity of a member to the centroid.


class TopicSet(StoredObject):
    """A service's topics, keyed by the service. Its `number` changes whenever a session could get another topic."""

    stored_as = TOPIC_SET

    service: str
    environment: str  # Whose openings it was learnt from.
    number: int
    model: str
    learnt_at: float
    openings: int  # How many there were to learn from.
    effective_size: float  # Of the weighted sample.
    topics: list[Topic]
    last_id: int
    growing: list[str] = []  # Topics whose sessions are high-risk, so that there is text to learn from.

    @property
    def active(self) -> list[Topic]:
        return [topic for topic in self.topics if topic.centroid]


def clusters_of(topics: Sequence[Topic]) -> Clusters:
    centroids = [np.frombuffer(base64.b64decode(topic.centroid), "<f2") for topic in topics]
    return Clusters(np.array(centroids, np.float32), np.array([topic.typical for topic in topics]))


def packed(centroid: Array) -> str:
    return base64.b64encode(centroid.astype("<f2").tobytes()).decode()


class TopicEdit(StoredObject):
    """A person's change to a topic, keyed by service and id. It is applied on reading, so it can be undone."""

    stored_as = TOPIC_EDIT

    id: str
    name: str = ""
    merged_into: str = ""  # Never a topic that is itself merged.


@dataclass(slots=True, frozen=True)
class Topics:
    """A service's topics as people see them: renamed and merged."""

    learnt: TopicSet | None
    edits: dict[str, TopicEdit]

    @property
    def names(self) -> dict[str, str]:
        """The name of each topic that is not merged into another, by id."""
        topics = [topic for topic in (self.learnt.topics if self.learnt else ()) if self.shown(topic.id) == topic.id]
        return {topic.id: self.edits.get(topic.id, topic).name or topic.name for topic in topics}

    def shown(self, stored_id: str) -> str:
        """Return the id under which sessions that were stored with `stored_id` are shown."""
        edit = self.edits.get(stored_id)
        return edit.merged_into if edit and edit.merged_into else stored_id

    def stored(self, shown_id: str) -> list[str]:
        """Return the ids with which the sessions of a topic, or of NO_TOPIC, are stored."""
        shown_id = self.shown(shown_id)
        merged = (key for key in self.edits if key != shown_id and self.shown(key) == shown_id)
        return [""] if shown_id == NO_TOPIC else [shown_id, *merged]

    def parameters(self) -> dict[str, Any]:
        """Return the parameters of `SHOWN_TOPIC`."""
        return {"stored_topics": ["", *self.edits], "shown_topics": [NO_TOPIC, *map(self.shown, self.edits)]}


# A session that was matched against no set gets "".
SHOWN_TOPIC = """if(topic_set = 0, '',
    transform(toString(topic), {stored_topics:Array(String)}, {shown_topics:Array(String)}, toString(topic)))"""


def read_topics(store: Store, service: str) -> Topics:
    learnt = objects.get(store, TopicSet, service)
    return Topics(learnt, {edit.id: edit for edit in objects.every(store, TopicEdit, service)} if learnt else {})


def topic_sets_written_after(store: Store, known: dict[str, int]) -> list[tuple[int, TopicSet]]:
    """Return, with the time of its writing, each service's set that is newer than the time in `known`."""
    sql = """SELECT toUnixTimestamp64Micro(written_at) AS written, body FROM record_rows FINAL
        WHERE kind = {kind:String} AND (key[1], written) NOT IN {known:Array(Tuple(String, Int64))}"""
    rows = store.rows(sql, kind=TOPIC_SET.name, known=list(known.items()))
    return [(row["written"], TopicSet.from_stored(row["body"])) for row in rows]


@dataclass(slots=True, frozen=True)
class StoredOpening:
    id: str
    user: str  # The session's id if it names no user.
    weight: float
    topic: str
    text: str


def count_openings(store: Store, now: float) -> dict[DeploymentKey, int]:
    """Count each deployment's picked transcripts that have not expired."""
    sql = """SELECT service, environment, count() AS total FROM transcript_rows
        WHERE picked AND expires_at > {now:Int64} GROUP BY ALL"""
    rows = store.rows(sql, now=int(now))
    return {DeploymentKey(row["service"], row["environment"]): row["total"] for row in rows}


def sessions_with_topics(store: Store, since: float) -> dict[DeploymentKey, int]:
    """Count each deployment's sessions that began after a time, and were matched against a set."""
    sql = """SELECT service, environment, count() AS total FROM session_rows
        WHERE started_at >= {since:Int64} AND topic_set != 0 GROUP BY ALL"""
    rows = store.rows(sql, since=int(since))
    return {DeploymentKey(row["service"], row["environment"]): row["total"] for row in rows}


def sampled_openings(store: Store, key: DeploymentKey, since: float, limit: int) -> list[StoredOpening]:
    """Return a random sample of the masked openings that were stored after a time."""
    return _openings(store, key, "picked", "cityHash64(id)", since=int(since), limit=limit)


def latest_openings(store: Store, key: DeploymentKey, started_from: float, limit: int) -> list[StoredOpening]:
    condition = "picked AND started_at >= {first:Int64}"
    return _openings(store, key, condition, "started_at DESC", since=0, first=int(started_from), limit=limit)


def openings_of(store: Store, key: DeploymentKey, ids: Collection[str]) -> list[StoredOpening]:
    return _openings(
        store, key, "id IN {ids:Array(String)}", "id", since=0, ids=list(ids), limit=len(ids), each=len(ids)
    )


def _openings(
    store: Store, key: DeploymentKey, condition: str, order: str, each: int = _OPENINGS_A_USER, **parameters: Any
) -> list[StoredOpening]:
    sql = _OPENINGS.replace("[CONDITION]", condition).replace("[ORDER]", order)
    found = []
    for row in store.rows(sql, **key._asdict(), each=each, **parameters):
        if text := opening_of((True, message) for message in row.pop("messages")).text:
            found.append(StoredOpening(**row, text=text))
    return found


@dataclass(slots=True, frozen=True)
class TopicBlock:
    """The sessions of one topic within a block of consecutive sessions. Block 0 is the latest."""

    block: int
    topic: str
    sessions: int
    is_current: bool  # All were matched against the current set.
    first_at: float


def topic_blocks(store: Store, learnt: TopicSet, since: float, size: int) -> list[TopicBlock]:
    key = DeploymentKey(learnt.service, learnt.environment)
    return store.rows_as(TopicBlock, _BLOCKS, **key._asdict(), since=int(since), set=learnt.number, size=size)
