"""Topics with their figures, and people's edits to them."""

from collections import Counter
from dataclasses import asdict, dataclass

from fastapi import HTTPException

from alerts.stats.rates import Rate, weighted_rate
from tracejury.runtime.service import Service
from tracejury.store import objects
from tracejury.store.filters import Period
from tracejury.store.topic_figures import TopicFigures, topic_figures, topic_traffic
from tracejury.store.topics import NO_TOPIC, TopicEdit, Topics, openings_of, read_topics
from tracejury.store.verdicts import RateFilter, rate_sums

_EXAMPLES = 3
_ENOUGH_FOR_SHARES = 30


@dataclass(slots=True, frozen=True)
class OutcomeRate:
    fail_rate: float
    low: float
    high: float
    scored: int


@dataclass(slots=True, frozen=True)
class TopicExample:
    id: str
    opening: str  # Masked.


@dataclass(slots=True, frozen=True)
class ShownTopic:
    id: str
    name: str
    share: float
    earlier_share: float | None  # In the period before this one.
    trend: list[float]  # The share in each part of the period that had sessions.
    sessions: int
    failed: int  # Sessions that are known to fail a criterion or to have a bad outcome.
    fail_rate: float | None  # By rules and outcomes, which see every session.
    low: float | None
    high: float | None
    outcomes: dict[str, OutcomeRate]  # Each outcome, and each judge weighted to all sessions.
    cost: float | None
    cost_per_session: float | None
    examples: list[TopicExample]
    merged: list[str]  # Ids of the topics that were merged into it.


@dataclass(slots=True, frozen=True)
class TopicList:
    items: list[ShownTopic]
    no_topic: ShownTopic | None  # The sessions that are near no topic.
    unmatched: int  # Sessions that closed before there were topics, or that have no opening.


def read_topic_list(running: Service, actor: str, period: Period) -> TopicList:
    """Return the period's topics, those with most failed sessions first.

    Until enough sessions have closed since the topics were learnt, shares are those of the openings learnt from.
    """
    topics = read_topics(running.store, period.service)
    scorers = running.scorers(period.service)
    now = {row.group: row for row in topic_figures(running.store, period, scorers, topics)}
    unmatched = now.pop("").sessions if "" in now else 0
    if not topics.learnt:
        return TopicList([], None, unmatched)
    signals = {name: scorers.signals[name] for name in scorers.outcomes}
    sums = rate_sums(running.store, period, RateFilter(scorer="signal"), signals, by=topics)
    judged = rate_sums(running.store, period, RateFilter(scorer="judge"), {}, by=topics)
    sums += [item for item in judged if item.scorer_version == scorers.versions.get(item.criterion)]
    is_new = sum(row.sessions for row in now.values()) < min(_ENOUGH_FOR_SHARES, unmatched)
    stands_in = is_new and not period.segment and period.environment == topics.learnt.environment
    traffic = topic_traffic(running.store, period, topics)
    shares = _learnt_shares(topics) if stands_in else _shares(traffic)
    earlier_shares = _shares(topic_traffic(running.store, period.previous, topics))
    by_time: Counter[int] = sum(traffic.values(), Counter())
    examples = _examples(running, period, topics, now)
    if examples:
        running.audit(actor, "read_topic_examples", period.service)

    def shown(topic_id: str, name: str) -> ShownTopic:
        row = now.get(topic_id)
        rate = asdict(weighted_rate(row.sums)) if row else {}
        return ShownTopic(
            id=topic_id,
            name=name,
            share=shares.get(topic_id, 0.0),
            earlier_share=earlier_shares.get(topic_id, 0.0) if earlier_shares else None,
            trend=[traffic[topic_id][part] / by_time[part] for part in sorted(by_time)] if row else [],
            sessions=row.sessions if row else 0,
            failed=row.failed_seen if row else 0,
            fail_rate=rate.get("rate"),
            low=rate.get("low"),
            high=rate.get("high"),
            outcomes={
                item.criterion: _outcome(weighted_rate(item.sums), item.scored)
                for item in sums
                if item.group == topic_id
            },
            cost=row.cost if row and row.priced else None,
            cost_per_session=row.cost / row.priced if row and row.priced else None,
            examples=examples.get(topic_id, []),
            merged=topics.stored(topic_id)[1:],
        )

    active = {topics.shown(topic.id) for topic in topics.learnt.active}
    items = [shown(topic_id, name) for topic_id, name in topics.names.items() if topic_id in active or topic_id in now]
    items.sort(key=lambda item: (-item.failed, -item.share, item.id))
    return TopicList(items, shown(NO_TOPIC, "Near no topic") if NO_TOPIC in now else None, unmatched)


def _outcome(rate: Rate, scored: int) -> OutcomeRate:
    return OutcomeRate(rate.rate, rate.low, rate.high, scored)


def _shares(traffic: dict[str, Counter[int]]) -> dict[str, float]:
    total = sum(parts.total() for parts in traffic.values())
    return {group: parts.total() / total for group, parts in traffic.items()}


def _learnt_shares(topics: Topics) -> dict[str, float]:
    shares = {NO_TOPIC: 1.0}
    for topic in topics.learnt.active if topics.learnt else ():
        shares[topics.shown(topic.id)] = shares.get(topics.shown(topic.id), 0) + topic.share
        shares[NO_TOPIC] = max(0.0, shares[NO_TOPIC] - topic.share)
    return shares


def _examples(
    running: Service, period: Period, topics: Topics, figures: dict[str, TopicFigures]
) -> dict[str, list[TopicExample]]:
    """Return each topic's latest sessions with text, the failed ones first, or else those that it was learnt from."""
    assert topics.learnt
    ids = {group: list(row.examples) for group, row in figures.items()}
    if topics.learnt.environment == period.environment and not period.segment:
        for topic in topics.learnt.active:
            ids.setdefault(topics.shown(topic.id), []).extend(topic.examples[:_EXAMPLES])
    wanted = {name for names in ids.values() for name in names}
    texts = {item.id: item.text for item in openings_of(running.store, period.deployment, wanted)}
    return {
        group: [TopicExample(name, texts[name]) for name in dict.fromkeys(names) if name in texts][:_EXAMPLES]
        for group, names in ids.items()
        if wanted
    }


def edit_topic(running: Service, service: str, topic_id: str, name: str | None, merged_into: str | None) -> TopicEdit:
    """Rename a topic, or merge it into another. An empty value undoes an edit, and None leaves it as it is."""
    topics = read_topics(running.store, service)
    known = {topic.id for topic in topics.learnt.topics} if topics.learnt else set()
    if topic_id not in known or (merged_into and merged_into not in known):
        raise HTTPException(404, "no such topic")
    edit = topics.edits.get(topic_id) or TopicEdit(id=topic_id)
    if name is not None:
        edit.name = " ".join(name.split())
    if merged_into is not None:
        target = topics.shown(merged_into)
        if target == topic_id:
            raise HTTPException(400, "a topic cannot be merged into itself")
        for other in topics.edits.values():
            if target and other.merged_into == topic_id:
                objects.put(running.store, other.model_copy(update={"merged_into": target}), service, other.id)
        edit.merged_into = target
    objects.put(running.store, edit, service, topic_id)
    return edit
