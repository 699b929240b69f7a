"""Construction of a topic set from openings, keeping the ids of the set before it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from alerts.stats.counts import Array
from samplers.topics.clustering import MIN_USERS, NO_CLUSTER, Sample, cluster, summarize
from samplers.topics.naming import count_words_of, keywords
from tracejury.store.topics import StoredOpening, Topic, Topics, clusters_of, packed

_EXAMPLES = 30
_KEYWORDS_IN_A_NAME = 3
_MAX_RETIRED = 100


@dataclass(slots=True, frozen=True)
class Learnt:
    topics: list[Topic]
    last_id: int


def sample_of(openings: Sequence[StoredOpening], vectors: Array) -> Sample:
    return Sample(vectors, np.array([item.weight for item in openings]), np.array([item.user for item in openings]))


def name_of(topic_id: str, words: Sequence[str]) -> str:
    return ", ".join(words[:_KEYWORDS_IN_A_NAME]) or topic_id


def learn(openings: Sequence[StoredOpening], sample: Sample, earlier: Topics, is_same_model: bool) -> Learnt:
    """Cluster the openings afresh. A topic that a person has renamed or merged keeps its sessions."""
    known = _earlier_ids(openings, sample, earlier, is_same_model)
    edited = {
        name for edit in earlier.edits.values() if edit.name or edit.merged_into for name in (edit.id, edit.merged_into)
    }
    kept = [name for name in sorted(edited - {""}) if sample.count_users(known == name) >= MIN_USERS]
    labels = np.where(np.isin(known, kept), NO_CLUSTER, cluster(sample))
    remaining = [number for number in range(labels.max() + 1) if sample.count_users(labels == number) >= MIN_USERS]
    labels = np.where(np.isin(labels, remaining), np.searchsorted(remaining, labels), NO_CLUSTER)
    ids = _inherited_ids(labels, known, sample.weights)
    for name in kept:
        labels[known == name] = len(ids)
        ids[len(ids)] = name
    return _build(openings, sample, labels, ids, earlier)


def with_new_topic(openings: Sequence[StoredOpening], sample: Sample, members: Array, earlier: Topics) -> Learnt:
    """Add a topic for the openings in the mask `members`. The other topics keep their centroids."""
    assert earlier.learnt
    added = _build(openings, sample, np.where(members, 0, NO_CLUSTER), {0: ""}, earlier)
    topics = [*earlier.learnt.active, added.topics[0]]
    shares = _shares(clusters_of(topics).nearest(sample.vectors), sample.weights, len(topics))
    topics = [topic.model_copy(update={"share": share}) for topic, share in zip(topics, shares, strict=True)]
    return Learnt(topics + [topic for topic in earlier.learnt.topics if not topic.centroid], added.last_id)


def _earlier_ids(openings: Sequence[StoredOpening], sample: Sample, earlier: Topics, is_same_model: bool) -> Array:
    """Return each opening's topic so far: the one that it is an example of, else the stored one, else the nearest."""
    topics = earlier.learnt.topics if earlier.learnt else []
    example_of = {session_id: topic.id for topic in topics for session_id in topic.examples}
    nearest = [""] * len(openings)
    if is_same_model and earlier.learnt and (active := earlier.learnt.active):
        nearest = ["" if at == NO_CLUSTER else active[at].id for at in clusters_of(active).nearest(sample.vectors)]
    return np.array([example_of.get(item.id, item.topic) or near for item, near in zip(openings, nearest, strict=True)])


def _inherited_ids(labels: Array, known: Array, weights: Array) -> dict[int, str]:
    """Return each cluster's earlier id, or "". The largest overlap wins, if it is most of the cluster or the topic."""
    overlaps: dict[tuple[int, str], float] = defaultdict(float)
    for number, name, weight in zip(labels.tolist(), known.tolist(), weights, strict=True):
        if name and number != NO_CLUSTER:
            overlaps[number, name] += weight
    ids = dict.fromkeys(range(labels.max() + 1), "")
    for number, name in sorted(overlaps, key=overlaps.__getitem__, reverse=True):
        smaller = min(weights[(labels == number) & (known != "")].sum(), weights[known == name].sum())
        if not ids[number] and name not in ids.values() and 2 * overlaps[number, name] > smaller:
            ids[number] = name
    return ids


def _build(
    openings: Sequence[StoredOpening], sample: Sample, labels: Array, ids: Mapping[int, str], earlier: Topics
) -> Learnt:
    before = {topic.id: topic for topic in earlier.learnt.topics} if earlier.learnt else {}
    last_id = earlier.learnt.last_id if earlier.learnt else 0
    topics = []
    if ids:
        clusters, assigned = summarize(sample, labels)
        shares = _shares(assigned, sample.weights, len(ids))
        overall = count_words_of(item.text for item in openings)
    for number in sorted(ids, key=lambda number: -shares[number]):
        last_id += not ids[number]
        topic_id = ids[number] or f"topic-{last_id}"
        members = np.flatnonzero(labels == number)
        by_user: dict[str, StoredOpening] = {}
        for index in members[np.argsort(-sample.vectors[members] @ clusters.centroids[number], kind="stable")]:
            by_user.setdefault(openings[index].user, openings[index])
        examples = list(by_user.values())[:_EXAMPLES]
        words = keywords([item.text for item in examples], overall, len(openings))
        # A name is kept for as long as its keywords are shared, so that people can go on using it.
        old = before.pop(topic_id, None)
        keeps_name = old is not None and bool(old.keywords) and set(old.keywords[:_KEYWORDS_IN_A_NAME]) <= set(words)
        topic = Topic(
            id=topic_id,
            name=old.name if old and keeps_name else name_of(topic_id, words),
            keywords=list(dict.fromkeys([*old.keywords[:_KEYWORDS_IN_A_NAME], *words]))
            if old and keeps_name
            else words,
            examples=[item.id for item in examples],
            share=shares[number],
            centroid=packed(clusters.centroids[number]),
            typical=clusters.typical[number],
        )
        topics.append(topic)
    retired = [topic.model_copy(update={"centroid": "", "share": 0}) for topic in before.values()]
    return Learnt(topics + retired[:_MAX_RETIRED], last_id)


def _shares(labels: Array, weights: Array, clusters: int) -> list[float]:
    shares: list[float] = (np.bincount(labels + 1, weights, clusters + 1)[1:] / weights.sum()).tolist()
    return shares
