"""This is the last step of closing: write a batch's rows."""

from ingest.sessions.open_session import OpenSession
from tracejury.store.connection import Store
from tracejury.store.sessions import find_sessions, ids_holding, write_sessions
from tracejury.store.signals import write_signals
from tracejury.worker.load import Batch, unsure_trace_starts


def write_batch(store: Store, batch: Batch) -> None:
    sessions = [batch.sessions[key] for key in batch.changed]
    transcripts = [batch.transcripts[key] for key in batch.changed if key in batch.transcripts]
    write_signals(store, batch.comments, [])
    write_sessions(store, sessions, transcripts)


def is_stored_twice(store: Store, batch: Batch, closed: list[OpenSession]) -> bool:
    """Says whether a trace of these sessions is now stored both by itself and in a conversation."""
    in_conversations = [trace_id for session in closed if session.named for trace_id in session.turns]
    also_by_themselves = find_sessions(
        store, [batch.stored_ids[trace_id] for trace_id in in_conversations], with_linked=True
    )

    by_themselves = unsure_trace_starts(closed)
    own_ids = {batch.stored_ids[session.key.id] for session in closed if not session.named}
    also_in_conversations = find_sessions(store, ids_holding(store, by_themselves) - own_ids)
    return any(not row.removed for row in also_by_themselves + also_in_conversations)
