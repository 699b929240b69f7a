"""The review queue: the order in which verdicts are shown to a reviewer."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ingest.model import SessionKey
from scorers.config import Criterion
from tracejury.config import Config
from tracejury.review.labels import ReviewedItems, person
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.filters import Period
from tracejury.store.labels import LabelledItem
from tracejury.store.releases import Release
from tracejury.store.review_queue import SOURCES, ReviewCandidate, review_candidates

AUDITED = {"fail": 50, "pass": 100}  # Audit sample size for each criterion and version, by verdict.


@dataclass(slots=True, frozen=True)
class QueueItem:
    session_id: str
    criterion: str
    source: str


def queued_items(
    store: Store,
    config: Config,
    scorer_versions: Mapping[str, str],
    period: Period,
    now: float,
    sources: Sequence[str] = SOURCES,
) -> list[ReviewCandidate]:
    """Return the queue, round-robin over its sources. The audit has first claim on an item, so that it stays random."""
    releases = objects.every(store, Release, *period.deployment)
    first_seen = [release.first_seen for release in releases if release.first_seen]
    candidates = review_candidates(
        store,
        period,
        scorer_versions,
        text_kept_since=now - config.retention.text,
        overlaps=_overlaps(config.rubric),
        change_times=[time for time in first_seen if time >= period.since],
        sources=sources,
    )
    by_source: dict[str, list[ReviewCandidate]] = {source: [] for source in SOURCES}
    for candidate in candidates:
        by_source[candidate.source].append(candidate)
    by_source["audit"] = _audit_in_order(by_source["audit"])

    claimed = set()
    lines: dict[str, list[ReviewCandidate]] = {source: [] for source in SOURCES}
    for candidate in itertools.chain.from_iterable(by_source.values()):
        verdict = candidate.session_id, candidate.criterion
        if verdict not in claimed:
            claimed.add(verdict)
            lines[candidate.source].append(candidate)
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*lines.values()))
    return [item for item in in_turns if item]


def unlabelled(items: list[ReviewCandidate], reviewed: ReviewedItems, period: Period) -> list[ReviewCandidate]:
    """Return the items with no current label. A new wording or a new revision brings an item back.

    The audit asks again about an item that was labelled for another reason. Skipping it would leave the audit with the
    sessions that nobody had thought worth a look.
    """

    def is_labelled(item: ReviewCandidate) -> bool:
        found = reviewed.get(LabelledItem(SessionKey(*period.deployment, item.session_id), item.criterion))
        return found is not None and not found.is_outgrown and (item.source != "audit" or found.drawn is not None)

    return [item for item in items if not is_labelled(item)]


def awaiting_second_opinion(names: list[str], reviewed: ReviewedItems, period: Period) -> list[QueueItem]:
    """Return the items that exactly one other reviewer has labelled, the latest first."""
    own_names = set(map(person, names))
    waiting = []
    for found in reversed(reviewed.values()):
        first = found.first
        is_as_it_was_read = found.text_revision == first.revision
        is_anothers = len(found.labels) == 1 and person(first.reviewer) not in own_names
        if is_as_it_was_read and is_anothers and first.started_at >= period.since:
            waiting.append(QueueItem(first.session_id, first.criterion, first.source))
    return waiting


def _overlaps(criteria: Sequence[Criterion]) -> list[tuple[str, str]]:
    """Pair each judge with the rules that it should agree with: those in its `overlaps`, or else all P0 rules."""
    p0_rules = [criterion.name for criterion in criteria if criterion.rule and criterion.priority == "P0"]
    pairs = []
    for criterion in criteria:
        if criterion.judge:
            pairs += [(criterion.name, rule) for rule in criterion.overlaps or p0_rules]
    return pairs


def _audit_in_order(candidates: list[ReviewCandidate]) -> list[ReviewCandidate]:
    """Interleave two of a judge's passes with each of its fails, so that every prefix of the audit has both."""
    drawn: Counter[tuple[str, str, str]] = Counter()
    rounds = {}
    for candidate in candidates:
        stratum = candidate.criterion, candidate.version, candidate.status
        place = drawn[stratum]
        drawn[stratum] += 1
        if place < AUDITED[candidate.status]:
            rounds[candidate] = place // 2 if candidate.status == "pass" else place
    return sorted(rounds, key=lambda candidate: (rounds[candidate], candidate.session_id))
