"""The first and last steps of closing: load what is stored of a batch of sessions, and write their new rows."""

from collections import Counter
from dataclasses import dataclass, field

from ingest.model import SessionKey, Turn
from ingest.otlp.evaluations import response_key
from ingest.sessions.open_session import OpenSession
from samplers.keys import Hasher
from tracejury.store.connection import Store
from tracejury.store.erasure import ErasedSessions, erased_until, mark_of, marked_since, trace_mark
from tracejury.store.sessions import (
    SessionRow,
    TranscriptRow,
    find_sessions,
    find_transcripts,
    ids_containing,
    write_sessions,
)
from tracejury.store.signals import SignalRow, find_signals, write_signals

_LONGEST_TURN = 3600  # Seconds within which the rest of a half-erased trace is expected.


@dataclass(slots=True)
class Batch:
    """A unit of work: the stored rows of some closed sessions, changed in memory and then written back."""

    closed: list[OpenSession]
    stored_ids: dict[str, str]  # Keyed hashes, by raw session id or trace id.
    stored_user_ids: dict[str, str]
    subjects: set[str]  # Stored ids of the sessions and their users.
    erased_until: dict[str, float]
    recent_marks: set[str] = field(default_factory=set)  # Includes traces that were erased while open.
    erased: ErasedSessions = field(default_factory=dict)  # Sessions dropped because their subject was erased.
    sessions: dict[SessionKey, SessionRow] = field(default_factory=dict)
    transcripts: dict[SessionKey, TranscriptRow] = field(default_factory=dict)
    signals: dict[str, list[SignalRow]] = field(default_factory=dict)  # By stored session id, or trace id.
    owner_of_trace: dict[SessionKey, SessionKey] = field(default_factory=dict)
    linked_to: dict[SessionKey, set[SessionKey]] = field(default_factory=dict)  # By the linked trace's stored id.
    changed: dict[SessionKey, None] = field(default_factory=dict)
    comments: list[SignalRow] = field(default_factory=list)  # Comments masked again for a late turn's values.
    tally: Counter[str] = field(default_factory=Counter)

    def stored_key(self, key: SessionKey) -> SessionKey:
        return key._replace(id=self.stored_ids[key.id])

    def remember(self, row: SessionRow) -> None:
        self.sessions[row.key] = row
        if row.removed:
            return
        if row.linked_trace:
            self.linked_to.setdefault(row.key._replace(id=row.linked_trace), set()).add(row.key)
        for trace_id in row.trace_ids:
            trace = SessionKey(row.service, row.environment, trace_id)
            # A trace that is stored both by itself and in a conversation belongs to the conversation.
            is_by_itself = row.id == self.stored_ids.get(trace_id)
            if trace not in self.owner_of_trace or not is_by_itself:
                self.owner_of_trace[trace] = row.key

    def add(self, row: SessionRow, transcript: TranscriptRow | None) -> None:
        """Add a new revision of a session, to be written."""
        self.remember(row)
        self.changed[row.key] = None
        if transcript:
            self.transcripts[row.key] = transcript
        else:
            self.transcripts.pop(row.key, None)


def load_batch(store: Store, hasher: Hasher, closed: list[OpenSession]) -> Batch:
    for session in closed:  # One batch at a time, so that a flush of many sessions stays within memory.
        session.unpack()
    session_ids = {session.key.id for session in closed}
    trace_ids = {trace_id for session in closed for trace_id in session.turns}
    user_ids = {user for session in closed for user in ("", *session.user_ids, *session.span_user_ids)}
    links = {session.linked_trace for session in closed if session.linked_trace}
    stored_ids = {name: hasher.session_id(name) for name in session_ids | trace_ids | links}
    stored_user_ids = {name: hasher.user_id(name) for name in user_ids}
    own_ids = {stored_ids[name] for name in session_ids}
    subjects = own_ids.union(stored_user_ids.values(), map(stored_ids.__getitem__, links))
    subjects.update(mark_of(session.key._replace(id=stored_ids[session.key.id])) for session in closed)
    marks = erased_until(store, subjects.union(trace_mark(stored_ids[name]) for name in trace_ids))
    followed = (stored_ids[name] for name in trace_ids if marks and trace_mark(stored_ids[name]) in marks)
    services = {session.key.service for session in closed}
    marks |= erased_until(store, {trace_mark(trace, service) for trace in followed for service in services})
    batch = Batch(closed, stored_ids, stored_user_ids, subjects, marks)
    batch.recent_marks = marked_since(store, min(session.opened for session in closed) - _LONGEST_TURN)

    owners = ids_containing(store, unnamed_trace_starts(closed))
    for row in find_sessions(store, owners.union(stored_ids.values()), with_linked=True):
        batch.remember(row)

    now = max(session.closed for session in closed)
    batch.transcripts = find_transcripts(store, [row.id for row in batch.sessions.values() if row.has_text], now)

    operations = [op for session in closed for turn in session.turns.values() for op in turn.operations]
    responses = {response_key(operation.response_id) for operation in operations if operation.response_id}
    by_trace = find_signals(store, [""], trace_ids | responses)
    by_session = find_signals(store, {session.key.service for session in closed}, own_ids)
    for signal in by_trace + by_session:
        batch.signals.setdefault(signal.session_id, []).append(signal)
    return batch


def unnamed_trace_starts(closed: list[OpenSession]) -> dict[str, float]:
    """Return the start time of each trace that has no session id, and so may belong to a stored conversation."""
    turns = [turn for session in closed if not session.named for turn in session.turns.values()]
    return {name: start_of(turn) for turn in turns for name in (turn.trace_id, turn.linked_trace) if name}


def start_of(turn: Turn) -> float:
    """Return the turn's start, capped at its ingestion time in case the sender's clock is ahead."""
    return min(turn.start, turn.received)


def write_batch(store: Store, batch: Batch) -> None:
    sessions = [batch.sessions[key] for key in batch.changed]
    transcripts = [batch.transcripts[key] for key in batch.changed if key in batch.transcripts]
    write_signals(store, batch.comments, [])
    write_sessions(store, sessions, transcripts)


def is_stored_twice(store: Store, batch: Batch) -> bool:
    """Return whether a trace of the batch is now stored both as an orphan trace and in a conversation."""
    closed = batch.closed
    in_conversations = [trace_id for session in closed if session.named for trace_id in session.turns]
    also_by_themselves = find_sessions(
        store, [batch.stored_ids[trace_id] for trace_id in in_conversations], with_linked=True
    )

    by_themselves = unnamed_trace_starts(closed)
    own_ids = {batch.stored_ids[session.key.id] for session in closed if not session.named}
    also_in_conversations = find_sessions(store, ids_containing(store, by_themselves) - own_ids)
    return any(not row.removed for row in also_by_themselves + also_in_conversations)
