"""The join step of closing: merge a session's new turns with its stored ones, so that no span is counted twice."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, replace

from ingest.common.failures import describe_failure
from ingest.formats.dedup_index import dump_dedup_index, load_dedup_index
from ingest.formats.transcript import dump_steps
from ingest.model import Session, SessionKey, Turn
from ingest.sessions.conversation import build_session
from ingest.sessions.gaps import has_whole_content
from ingest.sessions.open_session import MAX_TURNS, OpenSession, add_turn, may_follow_link
from scorers.verdict import Verdict
from tracejury.store.erasure import mark_of, trace_mark
from tracejury.store.sessions import SessionRow, TranscriptRow
from tracejury.worker.batch import Batch, start_of

logger = logging.getLogger(__name__)


@dataclass(slots=True, frozen=True)
class Base:
    """The stored rows that a closed session is joined to."""

    closed_key: SessionKey  # With the agent's own id.
    owner: SessionKey | None  # The stored conversation that it belongs to, if it came without a session id.
    earlier: SessionRow | None  # The latest stored revision.
    orphans: list[SessionRow]

    @property
    def version(self) -> Hashable:
        """A value that changes whenever a join would have another result."""
        rows = filter(None, [self.earlier, *self.orphans])
        return self.closed_key, self.owner, *((row.key, row.revision, row.ledger) for row in rows)


@dataclass(slots=True, frozen=True)
class JoinedSession:
    key: SessionKey  # With the stored id.
    session: Session  # New turns have raw text, and stored ones none.
    closed_at: float
    earlier: SessionRow | None
    earlier_verdicts: list[Verdict]
    orphans: list[SessionRow]  # Traces that were stored as sessions of their own, before their session id came.
    overflow_of: str
    linked_trace: str  # Stored id of a linked trace that no stored session contains.
    arrived: set[str]  # Span ids of the turns that are new or changed.
    new_turns_are_complete: bool


def find_base(closed: OpenSession, batch: Batch) -> Base | None:
    """Return the stored rows that the session extends. If its subject was erased, note that and return None."""
    if _is_erased(closed, batch):
        batch.erased[batch.stored_key(closed.key)] = set(closed.turns)
        return None
    owner = None if closed.named else _owner_of(closed, batch)
    key = owner or batch.stored_key(closed.key)
    earlier = batch.sessions.get(key)
    return Base(closed.key, owner, earlier, _orphans_of(closed, key, earlier, batch))


def join(closed: OpenSession, base: Base, batch: Batch) -> JoinedSession | None:
    """Return the session's stored and new turns together, or None if every span is already stored."""
    earlier, orphans = base.earlier, base.orphans
    turns = {turn.trace_id: turn for turn in load_dedup_index(earlier.ledger)} if earlier else {}
    joining = [turn for row in orphans for turn in load_dedup_index(row.ledger)]
    known = turns.keys() | {turn.trace_id for turn in joining}
    joining += [turn for turn in closed.turns.values() if not turn.is_remainder or turn.trace_id in known]
    changed_turns = [turn for turn in joining if add_turn(turns, replace(turn))]
    if not changed_turns and not orphans:
        return None

    stored_rows = [earlier, *orphans] if earlier else orphans
    return JoinedSession(
        key=base.owner or batch.stored_key(closed.key),
        session=assemble(base.owner or closed.key, list(turns.values())),
        closed_at=closed.closed,
        earlier=earlier,
        earlier_verdicts=[rule.as_verdict() for row in stored_rows for rule in row.rules],
        orphans=orphans,
        overflow_of=closed.overflow_of,
        linked_trace=batch.stored_ids[closed.linked_trace] if closed.linked_trace and not base.owner else "",
        arrived={operation.span_id for turn in changed_turns for operation in turn.operations},
        new_turns_are_complete=all(map(has_whole_content, closed.turns.values())),
    )


def assemble(key: SessionKey, turns: list[Turn]) -> Session:
    """Build the conversation. If its content cannot be assembled, build it without text, to keep its counts."""
    try:
        return build_session(key, turns)
    except Exception as error:  # One session's content must not block the log.
        logger.error("The content of trace %s cannot be assembled: %s", turns[0].trace_id, describe_failure(error))
        without_text = load_dedup_index(dump_dedup_index(turns, clean_name=str))
        return build_session(key, without_text)


def _is_erased(closed: OpenSession, batch: Batch) -> bool:
    if not (batch.erased_until or batch.recent_marks):
        return False
    key = batch.stored_key(closed.key)
    if batch.stored_ids.get(closed.linked_trace) in batch.erased_until:
        return True
    if key.id in batch.erased_until or mark_of(key) in batch.erased_until:
        return True
    for turn in closed.turns.values():
        users = (batch.stored_user_ids[user] for user in (turn.user_id, *turn.span_user_ids))
        user_erased_until = max(batch.erased_until.get(user, 0) for user in users)
        trace = batch.stored_ids[turn.trace_id]
        if start_of(turn) < user_erased_until or mark_of(key._replace(id=trace)) in batch.recent_marks:
            return True
        # A late sub-agent. A part in the same service, or with another user, may be a batch job's next conversation.
        is_followed = (
            trace_mark(trace) in batch.erased_until and trace_mark(trace, key.service) not in batch.erased_until
        )
        if is_followed and (user_erased_until or not turn.user_id):
            return True
    return False


def _owner_of(closed: OpenSession, batch: Batch) -> SessionKey | None:
    """Return the stored conversation of late spans, or of a side call, that came without its id."""
    users = [batch.stored_user_ids[user] for user in closed.user_ids]
    for trace_id in (closed.key.id, closed.linked_trace):
        owner = batch.owner_of_trace.get(closed.key._replace(id=trace_id))
        if owner and owner != batch.stored_key(closed.key):
            row = batch.sessions[owner]
            target = next((turn for turn in load_dedup_index(row.ledger) if turn.trace_id == trace_id), None)
            if may_follow_link(users if trace_id == closed.linked_trace else (), [row.user_id], target):
                return owner
    return None


def _orphans_of(closed: OpenSession, key: SessionKey, earlier: SessionRow | None, batch: Batch) -> list[SessionRow]:
    users = [earlier.user_id if earlier else "", *(batch.stored_user_ids[user] for user in closed.user_ids)]
    found = {}
    for trace_id, turn in closed.turns.items():
        own_key = key._replace(id=batch.stored_ids[trace_id])
        if own_key in batch.sessions and not turn.is_shared:
            found[own_key] = batch.sessions[own_key]
        linked = (batch.sessions[linked_key] for linked_key in sorted(batch.linked_to.get(own_key, ())))
        found |= {row.key: row for row in linked if may_follow_link([row.user_id], users, turn)}
    return [row for row in found.values() if not row.removed and row.key != key]


def absorb_orphans(joined: JoinedSession, batch: Batch) -> None:
    for row in joined.orphans:
        left_behind = _move_text(row.key, joined.key, batch)
        batch.add(replace(row, revision=row.revision + 1, removed=True, has_text=False), left_behind)


def split_overflow(closed: OpenSession, batch: Batch) -> list[OpenSession]:
    """Return the session cut to `MAX_TURNS` traces, and each further trace as a session of its own."""
    key = batch.stored_key(closed.key)
    stored = set(batch.sessions[key].trace_ids) if key in batch.sessions else set()
    new = [trace_id for trace_id in closed.turns if trace_id not in stored]
    overflow = set(new[max(0, MAX_TURNS - len(stored)) :])
    if not overflow or _is_erased(closed, batch):
        return [closed]
    kept = {trace_id: turn for trace_id, turn in closed.turns.items() if trace_id not in overflow}
    parts = [replace(closed, _turns=kept)] if kept else []
    for trace_id, turn in closed.turns.items():
        if trace_id in overflow:
            own_key = closed.key._replace(id=trace_id)
            parts.append(replace(closed, key=own_key, named=False, overflow_of=key.id, _turns={trace_id: turn}))
    return parts


def _move_text(orphan: SessionKey, conversation: SessionKey, batch: Batch) -> TranscriptRow | None:
    """Move an orphan trace's steps into its conversation's transcript, and return the orphan's emptied transcript."""
    moved = batch.transcripts.get(orphan)
    if moved is None:
        return None
    kept = batch.transcripts.get(conversation)
    first, *later = sorted(filter(None, (kept, moved)), key=lambda transcript: transcript.started_at)
    # The later part's inherited history repeats the earlier part's steps.
    steps = first.read_steps() + [step for part in later for step in part.read_steps() if not step.inherited]
    # The orphan's fingerprints are keyed by its own id, and would match nothing here.
    fingerprints = kept.fingerprints if kept else []
    batch.transcripts[conversation] = replace(kept or moved, steps=dump_steps(steps), fingerprints=fingerprints)
    return emptied(moved)


def emptied(transcript: TranscriptRow) -> TranscriptRow:
    """Return the revision that replaces a transcript whose text is no longer to be kept."""
    revision = transcript.revision + 1
    return replace(transcript, revision=revision, picked=False, steps=dump_steps([]), seen={}, fingerprints=[])
