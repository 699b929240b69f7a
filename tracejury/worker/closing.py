"""Leads from closed sessions to rows: load, join, score, pick, mask, write. Each of these steps has a file here."""

from collections import Counter

from ingest.sessions.open_session import OpenSession
from samplers.keys import Hasher
from scorers.rubric import Rubric
from tracejury.common.masking import LateMasker
from tracejury.config import Config
from tracejury.store.connection import Store
from tracejury.store.erasure import delete_marked, mark_sessions
from tracejury.worker.join import assemble, join
from tracejury.worker.load import Batch, load_batch
from tracejury.worker.mask import mask
from tracejury.worker.pick import Picker
from tracejury.worker.score import SessionScorer
from tracejury.worker.write import is_stored_twice, write_batch


class Closer:
    def __init__(
        self, config: Config, store: Store, hasher: Hasher, masker: LateMasker, shares_the_store: bool
    ) -> None:
        """`shares_the_store` says that other workers may write sessions at the same time."""
        self._config = config
        self._store = store
        self._hasher = hasher
        self._masker = masker
        self._shares_the_store = shares_the_store
        self._scorer = SessionScorer(config, hasher, masker)
        self._picker = Picker(config, store, hasher)
        self._final_p0s = Rubric([item for item in config.criteria if item.priority == "P0" and item.is_final])
        self._unwritten: Batch | None = None

    def is_urgent(self, session: OpenSession) -> bool:
        """Says whether an open session has failed a P0 rule for good, which must not wait for the session's end."""
        if not self._final_p0s.versions:
            return False
        verdicts = self._final_p0s.score(assemble(session.key, list(session.turns.values())))
        return any(verdict.finding.status == "fail" for verdict in verdicts)

    def store(self, closed: list[OpenSession]) -> Counter[str]:
        """Stores the sessions, and returns how many were new and how many of those were picked.

        If it raises, call it again with the same sessions. It keeps their rows, so that none is picked twice.
        """
        batch = self._unwritten or self._make_rows(closed)
        self._unwritten = batch
        write_batch(self._store, batch)
        # Another worker may just have stored a part of one of these traces. Whoever looks last sees both.
        if self._shares_the_store and is_stored_twice(self._store, batch, closed):
            write_batch(self._store, self._make_rows(closed))
        # Someone may have been forgotten since the batch was loaded, or before signals about them were stored.
        mark_sessions(self._store, self._hasher, batch.erased, closed[-1].closed)
        delete_marked(self._store, self._hasher, batch.subjects, closed[-1].closed)
        self._unwritten = None
        return batch.tally

    def _make_rows(self, closed: list[OpenSession]) -> Batch:
        batch = load_batch(self._store, self._hasher, closed)
        meanings = self._picker.prepare(closed, batch)
        for session in closed:
            joined = join(session, batch)
            if joined is None:
                continue
            row, verdicts = self._scorer.score(joined)
            self._picker.pick(row, joined, verdicts, batch, meanings)
            transcript = None
            if row.has_text:
                earlier = batch.transcripts.get(row.key)
                transcript = mask(row, joined, verdicts, earlier, self._masker.get(), self._config)
            batch.add(row, transcript)
            if not joined.earlier:
                batch.tally.update(sessions=1, sessions_picked=int(row.picked))
        return batch
