"""Erases a user or a session, in a way that a replay cannot undo."""

from collections.abc import Collection
from dataclasses import dataclass

from samplers.keys import Hasher
from tracejury.store.conditions import batches
from tracejury.store.connection import Store

FOREVER = 4_000_000_000.0
CANNOT_REACH = (
    "what a judge's provider kept of its requests",
    "files made with `export`, and backups of the store",
    "raw records in Kafka, which leave with their topic's retention",
    "counts by minute, which name nobody",
)
_SESSIONS_OF = """SELECT id, groupUniqArrayArray(trace_ids) AS traces FROM session_rows
    WHERE id IN {sessions:Array(String)} OR user_id IN {users:Array(String)}
        OR hasAny(other_user_ids, {users:Array(String)})
    GROUP BY id"""
_BY_SESSION = {
    "transcript_rows": "session_id",
    "judgement_rows": "session_id",
    "label_rows": "session_id",
    "case_rows": "session_id",
    "signal_rows": "session_id",
    "place_rows": "id",
    "session_rows": "id",  # It is last, so that an interrupted erasure can still find the rest
}


@dataclass(slots=True)
class _ErasedRow:
    key: str
    until_at: float  # A session that began before this is never stored again.


def erased_until(store: Store, keys: Collection[str]) -> dict[str, float]:
    """Returns the stored ids, of users or sessions, that were erased. What began before the time stays erased."""
    sql = "SELECT key, max(until_at) AS until_at FROM erased_rows WHERE key IN {keys:Array(String)} GROUP BY key"
    marks = []
    for batch in batches(keys):
        marks += store.rows_as(_ErasedRow, sql, keys=batch)
    return {mark.key: mark.until_at for mark in marks}


def erase(store: Store, hasher: Hasher, now: float, user: str | None, session: str | None) -> int:
    """Erases by the agent's own id or by the stored one, in every service. Returns the number of sessions erased."""
    user_ids = [user, hasher.user_id(user)] if user else []
    session_ids = [session, hasher.session_id(session)] if session else []
    found = store.rows(_SESSIONS_OF, sessions=session_ids, users=user_ids)

    ids = {hasher.session_id(session)} if session else set()
    for row in found:
        ids.add(row["id"])
        # A part of a trace may come again without any id, and is then known by its trace.
        ids.update(hasher.session_id(trace_id) for trace_id in row["traces"])
    marks = [_ErasedRow(key, FOREVER) for key in ids]
    if user:
        is_stored_id = store.value("SELECT count() FROM session_rows WHERE user_id = {user:String}", user=user)
        marks.append(_ErasedRow(user if is_stored_id else hasher.user_id(user), now))
    store.insert("erased_rows", marks)

    for table, column in _BY_SESSION.items():
        # A mutation rewrites the files, where a lightweight DELETE would only hide the rows.
        sql = f"ALTER TABLE {table} DELETE WHERE {column} IN {{ids:Array(String)}} SETTINGS mutations_sync = 2"
        for batch in batches(ids):
            store.command(sql, ids=batch)
    return len(found)
