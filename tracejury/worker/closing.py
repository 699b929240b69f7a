"""Leads from closed sessions to rows: load, join, score, pick, mask, write. Each of these steps has a file here."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ingest.sessions.assembler import Work
from ingest.sessions.open_session import OpenSession
from samplers.deidentify.budget import MaskingBudget, TooSlow
from samplers.transcript import SESSION_BUDGET, Transcript
from tracejury.common.masking import LateMasker
from tracejury.config import Config
from tracejury.store.connection import Store
from tracejury.store.erasure import delete_marked, mark_sessions
from tracejury.store.sessions import SessionRow
from tracejury.worker.isolation import Isolation, is_an_outage
from tracejury.worker.join import absorb_strays, emptied, join, within_the_limit
from tracejury.worker.journal import Journal, name_of
from tracejury.worker.load import Batch, load_batch
from tracejury.worker.mask import MaskingJob, comments_masked_again, transcript_row
from tracejury.worker.masking_lane import Deferred, MaskingLane
from tracejury.worker.pick import Picker, pick_of
from tracejury.worker.score import SessionScorer
from tracejury.worker.write import is_stored_twice, write_batch

_QUICK_SECONDS = 1.0  # A session that takes longer to mask goes to the masking lane.
_QUICK_CHARACTERS = 200_000
_WHILE_THE_LANE_IS_FULL = MaskingBudget(rules=100_000, model=5000)
_NOTHING = MaskingBudget(rules=0, model=0)


class _Unwritten(NamedTuple):
    """These rows have been made, and their write has not yet succeeded."""

    sessions: list[OpenSession]
    batch: Batch


class Closer:
    """Holds closed sessions until they are stored."""

    def __init__(
        self, config: Config, store: Store, masker: LateMasker, isolation: Isolation, journal: Journal
    ) -> None:
        self._config = config
        self._store = store
        self._hasher = masker.hasher
        self._masker = masker
        self._isolation = isolation
        self._journal = journal
        self._scorer = SessionScorer(config, masker.hasher, masker)
        self.picker = Picker(config, store, masker.hasher)
        self.masking_lane = MaskingLane(journal)
        self.waiting: list[OpenSession] = []
        self._unwritten: _Unwritten | None = None

    def still_waiting(self, sessions: list[OpenSession]) -> list[OpenSession]:
        waiting = set(map(id, self.waiting))
        return [session for session in sessions if id(session) in waiting]

    def take(self, closed: list[OpenSession], lane: Hashable) -> None:
        for session in closed:
            session.partition = lane
        self.waiting += closed

    def oldest_position(self, lane: Hashable) -> int | None:
        return min((session.position for session in self.waiting if session.partition == lane), default=None)

    def store_ready(self, most: int, tally: Counter[str]) -> bool:
        """Stores so many of the waiting sessions, and returns whether there were any that did not wait for masking.

        If it raises, call it again. It keeps their rows, so that none is picked twice.
        """
        ready = self._unwritten.sessions if self._unwritten else self._not_being_masked()[:most]
        if not ready:
            return False
        try:
            self._unwritten = self._unwritten or _Unwritten(ready, self._make_rows(ready))
            batch = self._unwritten.batch
            self._write(ready, batch)
        except Exception as error:
            if is_an_outage(error):
                raise
            batch = self._write_one_by_one(ready)
        self._unwritten = None
        tally.update(batch.tally)
        finished = {id(session) for session in ready if not batch.leaves_waiting(session)}
        self.keep_only(lambda session: id(session) not in finished)
        return True

    def keep_only(self, is_kept: Callable[[OpenSession], bool]) -> None:
        self.waiting = list(filter(is_kept, self.waiting))
        self.masking_lane.keep_only(is_kept)

    def _not_being_masked(self) -> list[OpenSession]:
        return [session for session in self.waiting if not self.masking_lane.is_busy_with(session.key)]

    def _write(self, closed: list[OpenSession], batch: Batch) -> None:
        write_batch(self._store, batch)
        # Another worker may just have stored a part of one of these traces. Whoever looks last sees both.
        if self._config.log.kafka and is_stored_twice(self._store, batch, closed):
            again = self._make_rows([session for session in closed if not batch.leaves_waiting(session)])
            write_batch(self._store, again)
            batch.left_waiting += again.left_waiting
        # Someone may have been forgotten since the batch was loaded, or before signals about them were stored.
        marks = mark_sessions(self._store, self._hasher, batch.erased, closed[-1].closed)
        delete_marked(self._store, self._hasher, batch.subjects | marks, closed[-1].closed)

    def _write_one_by_one(self, closed: list[OpenSession]) -> Batch:
        """Finds the session that spoils a batch, as by a value that no column can hold, and stores the others."""
        together = Batch({}, {}, set(), {})

        def store_alone(session: OpenSession) -> None:
            batch = self._make_rows([session])
            self._write([session], batch)
            together.tally += batch.tally
            together.left_waiting += batch.left_waiting

        for session in closed:
            # These failures are counted apart from the service's, or making its rows would end each run of them.
            work = _work_of(session)._replace(service="")
            self._isolation.attempt(session.partition, work, functools.partial(store_alone, session))
        return together

    def _make_rows(self, closed: list[OpenSession]) -> Batch:
        batch = load_batch(self._store, self._hasher, closed)
        self.picker.prepare(closed, batch)
        for session in closed:
            deferred = self.masking_lane.of(session.key)
            is_behind_one = deferred and deferred.closed is not session and batch.leaves_waiting(deferred.closed)
            if is_behind_one:  # A session's revisions are stored in order.
                batch.left_waiting.append(session)
            else:
                self._isolation.attempt(
                    session.partition, _work_of(session), functools.partial(self._add, session, batch)
                )
        return batch

    def _add(self, closed: OpenSession, batch: Batch) -> None:
        for part in within_the_limit(closed, batch):
            if not self._add_part(closed, part, batch):
                batch.left_waiting.append(closed)
                return

    def _add_part(self, closed: OpenSession, part: OpenSession, batch: Batch) -> bool:
        """Adds its rows to the batch. Returns False if it has gone to the masking lane instead."""
        joined = join(part, batch)
        if joined is None:
            return True
        row, verdicts = self._scorer.score(joined)
        deferred = self.masking_lane.of(closed.key)
        if deferred and deferred.name != _masking_name(row):
            deferred = None
        self.picker.pick(row, joined, verdicts, batch, deferred.pick if deferred else None)
        masked = deferred.masked if deferred else None
        if row.has_text and masked is None:
            job = MaskingJob(row.id, joined, verdicts, batch.transcripts.get(row.key), self._masker.get(), self._config)
            masked = self._mask_or_defer(job, closed, row)
            if masked is None:
                return False
        absorb_strays(joined, batch)
        earlier = batch.transcripts.get(row.key)
        transcript = transcript_row(row, joined, masked, earlier, self._masker.get(), self._config) if masked else None
        has_lost_its_text = earlier and joined.earlier and joined.earlier.has_text and not row.has_text
        batch.add(row, emptied(earlier) if earlier and has_lost_its_text and not joined.strays else transcript)
        if transcript and earlier:
            batch.comments += comments_masked_again(batch.signals.get(row.id, []), transcript, self._masker.get())
        batch.tally.update(partly_withheld=bool(masked and masked.is_partly_withheld))
        if not joined.earlier:
            batch.tally.update(sessions=1, sessions_picked=int(row.picked))
        return True

    def _mask_or_defer(self, job: MaskingJob, closed: OpenSession, row: SessionRow) -> Transcript | None:
        name = _masking_name(row)
        if self._journal.has_killed_twice(name):
            return job.run(_NOTHING)
        if job.size <= _QUICK_CHARACTERS:
            with contextlib.suppress(TooSlow), self._journal.holding("pipeline", name):
                return job.run(SESSION_BUDGET, deadline=time.monotonic() + _QUICK_SECONDS)
        if self.masking_lane.is_full:
            return job.run(_WHILE_THE_LANE_IS_FULL)
        deferred = Deferred(closed, pick_of(row), name, functools.partial(job.run, SESSION_BUDGET))
        failed = {rule.criterion for rule in row.rules if rule.status == "fail"}
        is_urgent = any(item.priority == "P0" and item.name in failed for item in self._config.criteria)
        self.masking_lane.start(deferred, is_urgent)
        return None


def _work_of(session: OpenSession) -> Work:
    return Work("session", session.key.service, min(session.trace_ids), session.position)


def _masking_name(row: SessionRow) -> bytes:
    """If another process has stored a revision meanwhile, the name differs, and the session is masked again."""
    return name_of("masking", row.key, row.revision, row.ledger)
