"""Sampling of the sessions and agent messages to replay, with inverse-probability weights."""

import heapq
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from alerts.notify.routing import production
from ingest.formats.dedup_index import load_dedup_index
from ingest.model import Session
from ingest.sessions.conversation import build_session
from samplers.names import with_own_names
from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.offline.inputs import Inputs
from tracejury.offline.scoring import read_sessions
from tracejury.offline.shadow.messages import replayable_indexes
from tracejury.runtime.data_folder import stored_hasher
from tracejury.runtime.stored import open_store
from tracejury.store.audit import AuditRow, write_audit
from tracejury.store.sessions import picked_transcripts


@dataclass(slots=True, frozen=True)
class SampleSpec:
    """Which traffic to sample, and how much. None leaves a choice open."""

    service: str | None
    environment: str | None
    version: str | None
    sessions: int
    messages: int | None  # Maximum per session.
    after: str  # "any", "user" or "tool": what a replayed message must follow.


@dataclass(slots=True, frozen=True)
class Recording:
    session: Session
    is_masked: bool
    indexes: list[int]  # Step indexes of the sampled messages.
    weight: float  # Sampling weight of each of its messages.


class Source(NamedTuple):
    service: str
    environment: str
    version: str


@dataclass(slots=True, frozen=True)
class Sample:
    source: Source
    recordings: list[Recording]
    available: int
    unusable: int  # Sessions with no fully captured agent message.


class _Ranked(NamedTuple):
    priority: float
    number: int
    recording: Recording


def from_files(files: list[Path], config: Config, wanted: SampleSpec) -> Sample:
    inputs = Inputs(files)
    sessions = [(session, 1.0) for session in read_sessions(inputs, config)]
    if inputs.problems:
        raise UserError(f"{inputs.problems} of the inputs cannot be read.")
    return _sample(sessions, wanted, is_masked=False)


def from_store(config: Config, folder: Path, days: float, wanted: SampleSpec) -> Sample:
    with open_store(config, folder) as store:
        hasher = stored_hasher(config.deidentify, folder)

        def weighted() -> Iterator[tuple[Session, float]]:
            for row, transcript in picked_transcripts(store, time.time(), days * 86400):
                masked = with_own_names(transcript.session(), config.of(row.service).own_names, hasher)
                counted = build_session(row.key, load_dedup_index(row.ledger))
                session = replace(counted, steps=masked.steps, attributes=masked.attributes)
                if len(set(row.turn_versions)) == 1:
                    yield session, 1 / row.probability

        sampled = _sample(weighted(), wanted, is_masked=True)
        write_audit(store, AuditRow(time.time(), "command", "shadow", sampled.source.service))
    return sampled


def _sample(sessions: Iterable[tuple[Session, float]], wanted: SampleSpec, is_masked: bool) -> Sample:
    """Sample by priority sampling, which favours sessions of high weight and so evens out the final weights."""
    heaps: dict[Source, list[_Ranked]] = defaultdict(list)
    traffic: dict[Source, float] = defaultdict(float)
    usable: Counter[Source] = Counter()
    unusable: Counter[Source] = Counter()
    for number, (session, weight) in enumerate(sessions):
        source = Source(session.key.service, session.key.environment, session.version)
        traffic[source] += weight
        indexes = replayable_indexes(session, wanted.after)
        (usable if indexes else unusable)[source] += 1
        if indexes:
            # Seeded by the session id, so that a resumed run samples the same sessions.
            priority = weight / (1 - random.Random(session.key.id).random())
            heapq.heappush(heaps[source], _Ranked(priority, number, Recording(session, is_masked, indexes, weight)))
        if len(heaps[source]) > wanted.sessions + 1:
            heapq.heappop(heaps[source])

    source = _choose_source(traffic, wanted)
    best_first = sorted(heaps[source], reverse=True)
    if not best_first:
        raise UserError(
            f"None of the {unusable[source]} sessions can be replayed: their content was not captured whole."
        )
    threshold = best_first.pop().priority if len(best_first) > wanted.sessions else 0
    recordings = [_with_sampled_messages(ranked.recording, threshold, wanted.messages) for ranked in best_first]
    # Shuffled, so that a run that the budget stops early is not biased towards high weights.
    recordings.sort(key=lambda recording: random.Random(f"order {recording.session.key.id}").random())
    return Sample(source, recordings, usable[source], unusable[source])


def _choose_source(traffic: dict[Source, float], wanted: SampleSpec) -> Source:
    asked = wanted.service, wanted.environment, wanted.version
    fitting = [source for source in traffic if all(one in (None, own) for one, own in zip(asked, source, strict=True))]
    if not fitting:
        found = ", ".join(" ".join(source) for source in sorted(traffic)[:10]) or "none; try more --days"
        raise UserError(f"There is no such traffic with text. The services, environments and versions are: {found}.")
    services = sorted({source.service for source in fitting})
    if len(services) > 1:
        raise UserError(f"Choose a --service: {', '.join(services)}.")
    in_production = production({source.environment for source in fitting})
    return max(fitting, key=lambda source: (source.environment in in_production, traffic[source], source))


def _with_sampled_messages(recording: Recording, threshold: float, most: int | None) -> Recording:
    indexes = recording.indexes
    sampled = random.Random(f"points {recording.session.key.id}").sample(
        indexes, min(len(indexes), most or len(indexes))
    )
    weight = max(recording.weight, threshold) * len(indexes) / len(sampled)
    return replace(recording, indexes=sorted(sampled), weight=weight)
