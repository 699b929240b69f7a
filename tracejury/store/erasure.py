"""Erasure of a user or a session from the store, such that no replay or concurrent writer can undo it.

An erasure stores its marks (tombstones) and then deletes. A writer inserts and then checks for marks. Whichever of the
two comes last sees the other's work, and deletes.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ingest.model import SessionKey
from samplers.keys import Hasher
from tracejury.common.errors import UserError
from tracejury.store.connection import Store
from tracejury.store.filters import IDS, batches, json_batches

FOREVER = 4_000_000_000.0
CANNOT_REACH = (
    "what a judge's provider kept of its requests",
    "exported verdicts, files made with `export` or `shadow`, and backups of the store",
    "raw records in Kafka, which leave with their topic's retention",
    "a turn that has not yet named its user or its session, which is erased when it does",
    "a sub-agent's session under another id, in a trace that served several users",
    "counts by minute, which name nobody",
)
_FILES_TIMEOUT = 45.0
# A case may have outlived its session's row.
_SESSIONS_OF = """
    SELECT service, environment, id, groupUniqArrayArray(trace_ids) AS traces,
        groupUniqArrayArray(arrayConcat(other_user_ids, span_user_ids)) AS users,
        groupUniqArrayArray([user_id, linked_trace]) AS first_users, min(least(started_at, created_at)) AS began_at
    FROM session_rows
    WHERE id IN {keys:Array(String)} OR user_id IN {keys:Array(String)} OR hasAny(other_user_ids, {keys:Array(String)})
        OR hasAny(span_user_ids, {keys:Array(String)}) OR linked_trace IN {keys:Array(String)}
    GROUP BY service, environment, id
    UNION ALL
    SELECT service, environment, session_id, [], user_ids, [],
        toDateTime64(JSONExtractFloat(body, 'source', 'started_at'), 3, 'UTC')
    FROM case_rows WHERE hasAny(user_ids, {keys:Array(String)})"""
_IN_TRACES = """
    SELECT service, environment, id, trace_ids,
        arrayFilter(x -> x != '', arrayPushBack(other_user_ids, user_id)) AS users
    FROM session_rows FINAL WHERE hasAny(trace_ids, {traces:Array(String)}) AND NOT removed"""
_BY_SESSION = {
    "transcript_rows": "session_id",
    "judgement_rows": "session_id",
    "label_rows": "session_id",
    "case_rows": "session_id",
    "signal_rows": "session_id",
    "place_rows": "id",
    "session_rows": "id",  # Last, so that an interrupted erasure can still find the rest.
}
_REPLACED_FILES = """SELECT table, name FROM system.parts
    WHERE database = currentDatabase() AND NOT active AND table IN {tables:Array(String)}"""

# Trace ids, by session key with the stored id.
ErasedSessions = dict[SessionKey, set[str]]


class ErasableRow(Protocol):
    @property
    def service(self) -> str: ...

    @property
    def environment(self) -> str: ...

    @property
    def session_id(self) -> str: ...


@dataclass(slots=True)
class _ErasedRow:
    key: str
    until_at: float  # A session that began before this is never stored again.
    marked_at: float


def mark_of(key: SessionKey) -> str:
    """Return the erasure mark for one deployment's session. A bare id would mark that id in every service."""
    return f"{key.id}/{key.service}/{key.environment}"


def erased_until(store: Store, keys: Collection[str]) -> dict[str, float]:
    """Return those of the stored ids that were erased, each with the time before which its sessions stay erased."""
    sql = f"SELECT key, max(until_at) AS until_at FROM erased_rows WHERE key IN {IDS} GROUP BY key"
    return {row["key"]: row["until_at"] for batch in json_batches(keys) for row in store.rows(sql, ids=batch)}


def marked_since(store: Store, since: float) -> set[str]:
    return set(store.column("SELECT key FROM erased_rows WHERE marked_at > {since:Int64}", since=int(since)))


def mark(store: Store, keys: Collection[str], until: float, now: float) -> None:
    store.insert("erased_rows", [_ErasedRow(key, until, now) for key in keys])


def mark_sessions(store: Store, hasher: Hasher, sessions: ErasedSessions, now: float) -> set[str]:
    """Store permanent erasure marks for the sessions and their traces, and return the marks."""
    marks: set[str] = set()
    for key, trace_ids in sessions.items():
        # A signal may name no environment. A part of a trace may come without any id, and is then known by its trace.
        marks.update([mark_of(key), mark_of(key._replace(environment=""))], map(hasher.session_id, trace_ids))
    mark(store, marks - erased_until(store, marks).keys(), FOREVER, now)
    return marks


def marked_sessions(store: Store, keys: Collection[str]) -> ErasedSessions:
    """Return the stored sessions that the erasure marks of these users and sessions cover."""
    marks = erased_until(store, keys)
    found: ErasedSessions = {}
    for batch in batches(marks):
        for row in store.rows(_SESSIONS_OF, keys=batch):
            until = max(marks.get(key, 0) for key in (row["id"], *row["users"], *row["first_users"]))
            if row["began_at"] <= until:
                key = SessionKey(row["service"], row["environment"], row["id"])
                found.setdefault(key, set()).update(row["traces"])
    return found


def trace_mark(stored_trace_id: str, except_in: str = "") -> str:
    """Return the erasure mark for a trace's later parts in any service, or the one that exempts a service from it."""
    return f"{stored_trace_id}/*{except_in}"


def follow_traces(store: Store, hasher: Hasher, sessions: ErasedSessions, user: str, now: float) -> ErasedSessions:
    """Return other services' stored sessions in the traces of `sessions`, and mark those traces for later parts.

    A batch job's trace is not followed: one with a second conversation in one service, or several other users.
    Nor are the traces of a session that the erased `user` shares with others.
    """
    traces = set().union(*sessions.values())
    members: dict[str, dict[SessionKey, dict[str, Any]]] = {trace: {} for trace in traces}
    for batch in batches(traces):
        for row in store.rows(_IN_TRACES, traces=batch):
            for trace in traces.intersection(row["trace_ids"]):
                members[trace][SessionKey(row["service"], row["environment"], row["id"])] = row
    found: ErasedSessions = {}
    marks: set[str] = set()
    for trace, rows in members.items():
        theirs = {key: set(rows[key]["users"]) if key in rows else set() for key in sessions if trace in sessions[key]}
        others = {key: row for key, row in rows.items() if key not in sessions}
        services = {key.service for key in theirs}
        is_theirs = any(not user or users <= {user} for users in theirs.values())
        other_users = set().union(*(row["users"] for row in others.values())).difference(*theirs.values())
        if is_theirs and len(other_users) < 2 and not any(key.service in services for key in others):
            found |= {key: set(row["trace_ids"]) for key, row in others.items()}
            marks.update(trace_mark(hasher.session_id(trace), service) for service in ("", *services))
    mark(store, marks, FOREVER, now)
    return found


def delete_sessions(store: Store, marks: Collection[str], on_every_replica: bool = False) -> None:
    """Delete the marked sessions' rows. By default wait for this replica alone, since another may be down."""
    waits = f"SETTINGS mutations_sync = {2 if on_every_replica else 1}"
    for table, column in _BY_SESSION.items():
        theirs = f"""WHERE {column} IN {{ids:Array(String)}}
            AND hasAny({{marks:Array(String)}}, [{column}, concat({column}, '/', service, '/', environment)])"""
        for batch in batches(marks):
            given = {"marks": batch, "ids": [mark.partition("/")[0] for mark in batch]}
            if store.value(f"SELECT count() FROM {table} {theirs}", **given):
                # A mutation rewrites the files, where a lightweight DELETE would only hide the rows.
                store.command(f"ALTER TABLE {table} DELETE {theirs} {waits}", **given)


def delete_marked(store: Store, hasher: Hasher, keys: Collection[str], now: float) -> None:
    """Delete the stored rows of those users and sessions among `keys` that have an erasure mark."""
    marks = erased_until(store, keys)
    if marks:
        of_sessions = mark_sessions(store, hasher, marked_sessions(store, marks), now)
        delete_sessions(store, {*of_sessions, *(key for key, until in marks.items() if until == FOREVER)})


def finish_recent_erasures(store: Store, hasher: Hasher, now: float) -> None:
    """Delete the rows left by a process that died during an erasure, or between its insert and its check for marks."""
    delete_marked(store, hasher, marked_since(store, now - 86400), now)


def insert_unless_erased(store: Store, table: str, rows: Sequence[ErasableRow]) -> None:
    marks = [{row.session_id, mark_of(SessionKey(row.service, row.environment, row.session_id))} for row in rows]
    possible = set().union(*marks)
    erased = erased_until(store, possible).keys()
    store.insert(table, [row for row, own in zip(rows, marks, strict=True) if erased.isdisjoint(own)])
    delete_sessions(store, erased_until(store, possible - erased))


def wait_for_replaced_files(store: Store) -> None:
    """Block until ClickHouse removes the inactive parts that still have deleted rows. Raises UserError on timeout."""
    deadline = time.monotonic() + _FILES_TIMEOUT
    left = _replaced_files(store)
    while left:
        if time.monotonic() > deadline:
            raise UserError("The rows are deleted, but ClickHouse has not yet removed their old files. Ask again.")
        for table in {table for table, _ in left}:
            store.command(f"SYSTEM START CLEANUP {table}")  # By itself, it may not run for five minutes.
        time.sleep(0.25)
        left &= _replaced_files(store)


def _replaced_files(store: Store) -> set[tuple[str, str]]:
    return {(row["table"], row["name"]) for row in store.rows(_REPLACED_FILES, tables=[*_BY_SESSION, "record_rows"])}
