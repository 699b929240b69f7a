"""Erasure of a user or a session from memory, the embedded log and the store."""

from dataclasses import dataclass
from typing import Literal

from samplers.keys import Hasher
from tracejury.store.connection import Store
from tracejury.store.erasure import (
    FOREVER,
    delete_sessions,
    follow_traces,
    mark,
    mark_sessions,
    marked_sessions,
    wait_for_replaced_files,
)
from tracejury.topics.erasure import remove_erased
from tracejury.worker.pipeline import Pipeline


@dataclass(slots=True, frozen=True)
class Subject:
    kind: Literal["user", "session"]
    stored_id: str


def forget(subject: Subject, store: Store, hasher: Hasher, pipeline: Pipeline | None, now: float) -> int:
    """Erase the subject, and return the number of sessions once they are gone. Safe to retry if it raises."""
    # 1. Read all that has been acknowledged, so that each of the subject's sessions is either stored or open.
    if pipeline:
        pipeline.catch_up()

    # 2. Store erasure marks. No process stores the subject from here on, and a retry finds its work by them.
    mark(store, [subject.stored_id], FOREVER if subject.kind == "session" else now, now)
    sessions = marked_sessions(store, [subject.stored_id])
    marks = {subject.stored_id} | mark_sessions(store, hasher, sessions, now)

    # 3. Scrub the log while the store can still say which traces are the subject's.
    if pipeline:
        sessions |= pipeline.drop(subject.stored_id, sessions)

    # 4. Follow their traces into other services. A part that comes later finds its trace's mark.
    sessions |= follow_traces(store, hasher, sessions, subject.stored_id if subject.kind == "user" else "", now)
    marks |= mark_sessions(store, hasher, sessions, now)

    marks |= mark_sessions(store, hasher, marked_sessions(store, marks), now)  # Sessions linked to their traces.
    delete_sessions(store, marks, on_every_replica=True)
    remove_erased(store)
    wait_for_replaced_files(store)
    # An open trace may be marked both by its conversation and by itself.
    return len({(key.service, frozenset(traces) or key.id) for key, traces in sessions.items()})
