"""Removal of erased sessions from the topics' examples, and of their words from the topics' names."""

from ingest.model import SessionKey
from samplers.topics.clustering import MIN_USERS
from samplers.topics.naming import MIN_SHARING, count_words_of
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.erasure import erased_until, mark_of
from tracejury.store.filters import DeploymentKey
from tracejury.store.topics import Topic, TopicSet, openings_of
from tracejury.topics.learning import name_of


def remove_erased(store: Store) -> None:
    """Rewrite each topic that has an erased session among its examples. Needs no model, and is safe to repeat."""
    for learnt in objects.every(store, TopicSet):
        key = DeploymentKey(learnt.service, learnt.environment)
        marks = {mark_of(SessionKey(*key, name)): name for topic in learnt.topics for name in topic.examples}
        if erased := {marks[mark] for mark in erased_until(store, marks)}:
            topics = [_without(topic, erased, store, key) for topic in learnt.topics]
            changed = learnt.model_copy(update={"topics": topics})
            changed.number += len(changed.active) != len(learnt.active)
            for before, after in zip(learnt.topics, topics, strict=True):
                if before.name != after.name:  # Alerts and release reports quote it.
                    objects.replace_text(store, key.service, f"“{before.name}”", f"“{after.name}”")
            objects.put(store, changed, key.service)
            objects.delete_earlier_versions(store, TopicSet, key.service)


def _without(topic: Topic, erased: set[str], store: Store, key: DeploymentKey) -> Topic:
    examples = [name for name in topic.examples if name not in erased]
    if examples == topic.examples:
        return topic
    if len(examples) < MIN_USERS:
        return Topic(id=topic.id, name=topic.id)
    counts = count_words_of(item.text for item in openings_of(store, key, examples))
    words = [word for word in topic.keywords if counts[word] >= MIN_SHARING]
    name = topic.name if words == topic.keywords else name_of(topic.id, words)
    return topic.model_copy(update={"examples": examples, "keywords": words, "name": name})
