"""The mask step of closing: de-identify a session that keeps its text. No raw text passes this step.

A large or slow session goes to `MaskingQueue`, a background thread, so that it delays no others.
"""

import itertools
import math
import queue
import threading
from concurrent.futures import Future
from dataclasses import replace

from ingest.formats.transcript import dump_steps
from ingest.model import Session, SessionKey
from ingest.sessions.revisions import restore_text
from samplers.deidentify.budget import MaskingBudget
from samplers.deidentify.masker import Masker
from samplers.deidentify.propagation import Propagator
from samplers.transcript import SESSION_BUDGET, Background, Transcript, deidentify, masked_again, texts_of
from scorers.verdict import Verdict, seen_by_criterion
from tracejury.profiles import Profile
from tracejury.store.sessions import SessionRow, TranscriptRow
from tracejury.store.signals import SignalRow
from tracejury.worker.crash_markers import CrashMarkers, marker_of
from tracejury.worker.join import JoinedSession


class MaskingJob:
    """The de-identification of a session's new text. Any thread can run it, since it reads no store."""

    def __init__(
        self,
        row: SessionRow,
        joined: JoinedSession,
        verdicts: list[Verdict],
        earlier: TranscriptRow | None,
        profile: Profile,
    ) -> None:
        known = earlier.fingerprints if earlier else []
        history = _resent_history(joined.session) if joined.earlier and not known else []
        self._session_id = row.id
        self._session = joined.session
        self._seen = seen_by_criterion(verdicts)
        self._masker = profile.masker.get()
        self._background = Background(profile.own_names, known, history)
        self.size = sum(map(len, {*texts_of(joined.session), *history}))  # Distinct characters.
        stored = earlier.read_steps() if earlier else []
        self._spent = sum(map(len, {text for step in stored for text in (step.text, step.arguments) if text}))
        self.marker = marker_of("masking", row.key, row.revision, row.ledger)

    def run(self, budget: MaskingBudget, deadline: float = math.inf) -> Transcript:
        """Mask the new text within what the stored revisions have left of `budget`."""
        left = budget.after(self._spent)
        return deidentify(self._masker, self._session_id, self._session, self._seen, self._background, left, deadline)


def transcript_row(
    row: SessionRow,
    joined: JoinedSession,
    masked: Transcript,
    earlier: TranscriptRow | None,
    profile: Profile,
) -> TranscriptRow:
    """Merge newly masked text with the stored transcript. The row expires `retention.text` after its first revision."""
    steps = masked.steps
    if earlier:
        stored_steps = earlier.read_steps()
        if masked.values and not set(earlier.fingerprints).issuperset(masked.fingerprints):
            stored_steps = masked_again(profile.masker.get(), row.id, stored_steps, masked.values)
        steps = restore_text(steps, stored_steps, joined.arrived)
    created_at = earlier.created_at if earlier else joined.closed_at
    return TranscriptRow(
        *row.key,
        revision=row.revision,
        picked=row.picked and not joined.session.has_only_side_calls,
        started_at=row.started_at,
        created_at=created_at,
        expires_at=created_at + profile.config.retention.text,
        steps=dump_steps(steps),
        seen=earlier.seen | masked.seen if earlier else masked.seen,
        attributes=masked.attributes | earlier.attributes if earlier else masked.attributes,
        fingerprints=masked.fingerprints,
    )


def comments_masked_again(
    signals: list[SignalRow], key: SessionKey, values: Propagator, masker: Masker
) -> list[SignalRow]:
    """Return, masked again, the stored signals whose comment has a value that a late turn showed to be personal."""
    own = [row for row in signals if row.comment and row.service == key.service]
    texts = masker.mask_values(key.id, [row.comment for row in own], values)
    return [replace(row, comment=text) for row, text in zip(own, texts, strict=True) if text != row.comment]


def _resent_history(session: Session) -> list[str]:
    """Return the history that late turns resent. It stands in for the fingerprints of turns stored without text."""
    messages = {id(message): message for call in session.operations("model") for message in call.input}
    texts = []
    for message in messages.values():
        texts += [message.text, *(request.arguments for request in message.requests)]
    return list(dict.fromkeys(filter(None, texts)))


class MaskingQueue:
    def __init__(self, markers: CrashMarkers) -> None:
        self._markers = markers
        self._queue: queue.PriorityQueue[tuple[bool, int, MaskingJob, Future[Transcript]]] = queue.PriorityQueue()
        self._sequence = itertools.count()
        self._thread: threading.Thread | None = None

    def submit(self, job: MaskingJob, is_urgent: bool) -> Future[Transcript]:
        """Queue a job without blocking. Urgent jobs run first, because a P0 alert waits until its session is stored."""
        future: Future[Transcript] = Future()
        self._queue.put((not is_urgent, next(self._sequence), job, future))
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="masking queue", daemon=True)
            self._thread.start()
        return future

    def _work(self) -> None:
        while True:
            self._run(*self._queue.get()[2:])

    def _run(self, job: MaskingJob, future: Future[Transcript]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            with self._markers.working_on("masking", job.marker):
                future.set_result(job.run(SESSION_BUDGET))
        except Exception as error:
            future.set_exception(error)
