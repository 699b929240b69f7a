"""Processing of closed sessions: load stored rows, merge in new turns, score, sample, mask, and write."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent import futures
from dataclasses import dataclass, replace
from enum import Enum, auto

from ingest.model import LANGUAGE_NOTICE, SessionKey
from ingest.sessions.assembler import Work
from ingest.sessions.open_session import OpenSession
from samplers.deidentify.budget import MaskingBudget, TooSlow
from samplers.transcript import SESSION_BUDGET, Transcript
from tracejury.common.encoders import Encoders
from tracejury.profiles import Profile
from tracejury.store.connection import Store
from tracejury.store.coverage import WITHHELD_GAP
from tracejury.store.erasure import delete_marked, mark_sessions
from tracejury.store.sessions import SessionRow
from tracejury.worker.batch import Batch, is_stored_twice, load_batch, write_batch
from tracejury.worker.crash_markers import CrashMarkers
from tracejury.worker.isolation import Isolation, is_outage
from tracejury.worker.join import JoinedSession, absorb_orphans, emptied, find_base, join, split_overflow
from tracejury.worker.mask import MaskingJob, MaskingQueue, comments_masked_again, transcript_row
from tracejury.worker.pick import Picker
from tracejury.worker.score import SessionScorer
from tracejury.worker.settings import Settings
from tracejury.worker.topics import TopicAssigner

BATCH_SESSIONS = 1000
# A session over either limit is masked in the background.
_INLINE_SECONDS = 1.0
_INLINE_CHARACTERS = 200_000
# The masking queue is full at the first limit, or at both of the others: one huge session must not fill it.
_QUEUE_SESSIONS = 250
_QUEUE_LARGE_SESSIONS = 20
_QUEUE_CHARACTERS = 50_000_000
_WITHHOLD_ALL = MaskingBudget(rules=0, model=0)


class State(Enum):
    """A closed session's progress. Most are masked inline, and go straight from CLOSED to MASKED."""

    CLOSED = auto()  # Taken from its assembler.
    PICKED = auto()  # Joined, scored and picked. Its `draft` waits for the masking queue.
    MASKED = auto()  # Its rows, with masked text or none, are built and wait to be written.
    STORED = auto()  # Final. Also the end of a session that was erased, or had no new span.
    QUARANTINED = auto()  # Final. Counted, and not stored.


@dataclass(slots=True, frozen=True)
class _Draft:
    """A scored and picked row, kept while its text is masked in the background."""

    base_version: Hashable  # `Base.version` of the stored rows that it was joined to.
    profile: Profile
    joined: JoinedSession
    row: SessionRow
    characters: int
    masked: futures.Future[Transcript]


@dataclass(slots=True, eq=False)
class PendingSession:
    """A closed session that is not yet stored. No offset past `session.position` is committed meanwhile."""

    session: OpenSession
    state: State = State.CLOSED
    draft: _Draft | None = None
    batch: Batch | None = None  # The batch that has its rows, kept for a retry of the write.
    blocks_flush: bool = False  # True if it closed at or before a flush marker, so that the flush waits.

    @property
    def is_finished(self) -> bool:
        return self.state in (State.STORED, State.QUARANTINED)

    @property
    def is_being_masked(self) -> bool:
        return self.draft is not None and not self.draft.masked.done()


class Closer:
    """The buffer of closed sessions, and the steps that store them. A conversation's parts are stored in order."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        encoders: Encoders,
        isolation: Isolation,
        markers: CrashMarkers,
        tally: Counter[str],
    ) -> None:
        self._settings = settings
        self._store = store
        self._hasher = settings.profiles.hasher
        self._isolation = isolation
        self._markers = markers
        self._tally = tally
        self._masking_queue = MaskingQueue(markers)
        self.picker = Picker(settings, store)
        self.topics = TopicAssigner(settings, store, encoders)
        self.pending: list[PendingSession] = []

    @property
    def has_finished_masking(self) -> bool:
        return any(draft.masked.done() for draft in self._drafts())

    @property
    def is_queue_full(self) -> bool:
        """Whether the pipeline must stop reading. Sessions that have already closed are still queued."""
        sizes = [draft.characters for draft in self._drafts()]
        return len(sizes) >= (_QUEUE_LARGE_SESSIONS if sum(sizes) >= _QUEUE_CHARACTERS else _QUEUE_SESSIONS)

    def wait_for_masking(self, seconds: float) -> None:
        """Block until a queued session is masked, if there is any. Safe to call without the pipeline's lock."""
        futures.wait([draft.masked for draft in self._drafts()], seconds, futures.FIRST_COMPLETED)

    def oldest_position(self, partition: Hashable) -> int | None:
        return min(
            (item.session.position for item in self.pending if item.session.partition == partition), default=None
        )

    def add(self, closed: list[OpenSession], partition: Hashable) -> None:
        for session in closed:
            session.partition = partition
            self.pending.append(PendingSession(session))

    def keep_only(self, is_kept: Callable[[OpenSession], bool]) -> None:
        """Drop the other sessions, and cancel their masking."""
        for item in self.pending:
            if item.draft and not is_kept(item.session):
                item.draft.masked.cancel()
        self.pending = [item for item in self.pending if is_kept(item.session)]

    def store_ready(self) -> None:
        """Store every session that is not waiting for the masking queue.

        Raises during an outage. The next call then writes the same rows, so that no session is picked twice.
        """
        while items := self._next_batch():
            try:
                self._store_batch(items)
            except Exception as error:
                if is_outage(error):
                    raise
                self._store_one_by_one(items)

    def _drafts(self) -> list[_Draft]:
        return [draft for item in self.pending if (draft := item.draft)]

    def _next_batch(self) -> list[PendingSession]:
        self.pending = [item for item in self.pending if not item.is_finished]
        if unwritten := [item for item in self.pending if item.batch]:
            return unwritten
        ready = []
        blocked: set[SessionKey] = set()
        for item in self.pending:
            if item.is_being_masked or _must_wait(item.session, blocked):
                blocked |= _names_of(item.session)
            else:
                ready.append(item)
        return ready[:BATCH_SESSIONS]

    def _store_batch(self, items: list[PendingSession]) -> None:
        batch = items[0].batch or self._build(items)
        self._write(batch)
        # Another worker may just have stored a part of one of these traces. Whichever checks last sees both parts.
        written = [item for item in items if item.batch]
        if written and self._settings.profiles.config.log.kafka and is_stored_twice(self._store, batch):
            self._write(self._build(written))
        # A subject may have been erased since the batch was loaded, or before signals about it were stored.
        now = batch.closed[-1].closed
        marks = mark_sessions(self._store, self._hasher, batch.erased, now)
        delete_marked(self._store, self._hasher, batch.subjects | marks, now)
        for item in written:
            if item.batch:  # A rebuild above may have sent it back to the masking queue.
                item.state = State.STORED

    def _store_one_by_one(self, items: list[PendingSession]) -> None:
        """Quarantine the session that failed its batch, as with a value that fits no column, and store the others."""
        for item in items:
            item.batch = None
        blocked: set[SessionKey] = set()
        for item in items:
            if item.is_finished or _must_wait(item.session, blocked):
                continue
            # These failures have their own streak: building the rows succeeds, and would reset the service's.
            work = _work_of(item.session)._replace(service="")
            if not self._isolation.attempt(item.session.partition, work, functools.partial(self._store_batch, [item])):
                item.state = State.QUARANTINED
            elif item.state is State.PICKED:
                blocked |= _names_of(item.session)

    def _write(self, batch: Batch) -> None:
        write_batch(self._store, batch)
        self._tally.update(batch.tally)
        batch.tally.clear()  # A retry writes the batch again.

    def _build(self, items: list[PendingSession]) -> Batch:
        """Build a batch of rows. Each session ends MASKED, PICKED or QUARANTINED, or waits behind a PICKED revision."""
        for item in items:
            item.batch = None
        batch = load_batch(self._store, self._hasher, [item.session for item in items])
        self.picker.prepare(batch)
        self.topics.prepare()
        masked = []
        blocked: set[SessionKey] = set()
        for item in items:
            session = item.session
            if _must_wait(session, blocked):
                continue
            add_rows = functools.partial(self._add_rows, item, batch)
            if not self._isolation.attempt(session.partition, _work_of(session), add_rows):
                item.state = State.QUARANTINED
            elif item.state is State.PICKED:
                blocked |= _names_of(session)
            else:
                masked.append(item)
        for item in masked:  # Only now, so that an outage above leaves no half-built batch to retry.
            item.batch = batch
        return batch

    def _add_rows(self, item: PendingSession, batch: Batch) -> None:
        """Add the session's rows to the batch, or leave it PICKED if some of its text has yet to be masked."""
        is_complete = all(self._add_part(item, part, batch) for part in split_overflow(item.session, batch))
        item.state = State.MASKED if is_complete else State.PICKED

    def _add_part(self, item: PendingSession, part: OpenSession, batch: Batch) -> bool:
        """Add the rows of a session, or of one of its overflow traces. Return False if it waits for masking."""
        base = find_base(part, batch)
        if base is None:
            return True
        # Optimistic concurrency: a draft is used only if the stored rows that it builds on have not changed.
        if (draft := item.draft) and draft.base_version == base.version:
            if not draft.masked.done():
                return False
            if draft.masked.exception():
                item.draft = replace(draft, base_version=object())  # A retry masks it again.
            self._add_revision(draft.joined, draft.row, draft.masked.result(), draft.profile, batch)
            return True

        joined = join(part, base, batch)
        if joined is None:
            return True
        profile = self._settings.for_session(part)
        row, verdicts = SessionScorer(profile).score(joined)
        first_pick = draft.row if draft and draft.row.key == row.key else None
        topic = None if joined.earlier else self.topics.assign(row, joined.session)
        self.picker.pick(row, joined, verdicts, topic, profile, batch, joined.earlier or first_pick)
        masked = None
        if row.has_text:
            job = MaskingJob(row, joined, verdicts, batch.transcripts.get(row.key), profile)
            masked = self._mask_inline(job)
            if masked is None:
                fails_a_p0 = any(
                    rule.status == "fail" and profile.priorities[rule.criterion] == "P0" for rule in row.rules
                )
                future = self._masking_queue.submit(job, is_urgent=fails_a_p0)
                item.draft = _Draft(base.version, profile, joined, row, job.size, future)
                return False
        self._add_revision(joined, row, masked, profile, batch)
        return True

    def _mask_inline(self, job: MaskingJob) -> Transcript | None:
        """Return the masked transcript, or None if the session is too large or too slow for this thread."""
        if self._markers.has_crashed_twice(job.marker):
            return job.run(_WITHHOLD_ALL)
        if job.size <= _INLINE_CHARACTERS:
            with contextlib.suppress(TooSlow), self._markers.working_on("pipeline", job.marker):
                return job.run(SESSION_BUDGET, deadline=time.monotonic() + _INLINE_SECONDS)
        return None

    def _add_revision(
        self, joined: JoinedSession, row: SessionRow, masked: Transcript | None, profile: Profile, batch: Batch
    ) -> None:
        absorb_orphans(joined, batch)
        earlier = batch.transcripts.get(row.key)
        transcript = transcript_row(row, joined, masked, earlier, profile) if masked else None
        if transcript:
            withheld = {f"{WITHHELD_GAP}{language}" for language in LANGUAGE_NOTICE.findall(transcript.steps)}
            row = replace(row, gaps=row.gaps + sorted(withheld))
        has_lost_its_text = joined.earlier and joined.earlier.has_text and not row.has_text
        batch.add(row, emptied(earlier) if earlier and has_lost_its_text and not joined.orphans else transcript)
        if masked and masked.values and earlier:
            signals = batch.signals.get(row.id, [])
            batch.comments += comments_masked_again(signals, row.key, masked.values, profile.masker.get())
        batch.tally.update(partly_withheld=bool(masked and masked.is_partly_withheld))
        if not joined.earlier:
            batch.tally.update(sessions=1, sessions_picked=int(row.picked))


def _names_of(session: OpenSession) -> set[SessionKey]:
    """Return the keys by which another closed session could join this one: its id, its traces and its span link."""
    return {
        session.key._replace(id=name) for name in (session.key.id, session.linked_trace, *session.trace_ids) if name
    }


def _must_wait(session: OpenSession, blocked: set[SessionKey]) -> bool:
    return bool(blocked) and not blocked.isdisjoint(_names_of(session))


def _work_of(session: OpenSession) -> Work:
    return Work("session", session.key.service, min(session.trace_ids), session.position)
