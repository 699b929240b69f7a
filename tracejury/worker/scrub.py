"""Finds an erased subject's raw data: its open sessions, and its spans, log records and signals in the log."""

from collections.abc import Iterable
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from ingest.log import RecordKind
from ingest.otlp.evaluations import EVALUATION
from ingest.otlp.requests import REQUEST_TYPES, item_lists
from ingest.otlp.spans import service_of
from ingest.sessions.open_parts import OpenPart
from samplers.keys import Hasher
from tracejury.store.erasure import ErasedSessions

_LONGEST_ID = 1000


def parts_of(subject_id: str, stored: ErasedSessions, parts: list[OpenPart], hasher: Hasher) -> list[OpenPart]:
    """Returns every part of the subject's sessions, of which one part may name the user, or the store."""
    users = [{hasher.user_id(user) for user in part.user_ids if user} for part in parts]
    # A side call's id is to be trusted if a conversation has it too, in which nobody else is named.
    trusted = {
        part.key for part, own in zip(parts, users, strict=True) if not part.has_passing_id and own <= {subject_id}
    }
    theirs = set()
    single_traces = []
    for part, own in zip(parts, users, strict=True):
        key = part.key._replace(id=hasher.session_id(part.key.id))
        names_the_user = subject_id in own
        has_its_sessions_id = not part.has_passing_id or part.key in trusted
        if key in stored or subject_id == key.id or (names_the_user and has_its_sessions_id):
            theirs.add(part.key)
        elif names_the_user:  # Other people's traces may have the same id, so this one goes by its own.
            single_traces.append(part._replace(key=part.key._replace(id=part.trace_ids[0])))
    return [part for part in parts if part.key in theirs] + single_traces


class Scrubber:
    def __init__(self, subject_id: str, sessions: ErasedSessions, hasher: Hasher) -> None:
        self._subject_id = subject_id
        self._sessions = {(key.service, key.id) for key in sessions}
        self._hasher = hasher
        self.trace_ids: set[str] = set().union(*sessions.values())
        self._raw_trace_ids = set(map(bytes.fromhex, self.trace_ids))

    def covers(self, service: str, session_id: str) -> bool:
        stored_id = self._hasher.session_id(session_id)
        return stored_id == self._subject_id or (service, stored_id) in self._sessions

    def scrub(self, kind: RecordKind, payload: bytes) -> bytes:
        if kind == RecordKind.SIGNALS:
            signals = orjson.loads(payload)
            kept = [signal for signal in signals if not self.covers(signal["service"], signal["session_id"])]
            return payload if len(kept) == len(signals) else orjson.dumps(kept)
        # An evaluation may be in the evaluator's own trace, and name the session.
        signs = (EVALUATION.encode(), *self._raw_trace_ids)
        if kind in REQUEST_TYPES and any(sign in payload for sign in signs):
            return self._without_their_items(kind, payload)
        return payload

    def _without_their_items(self, kind: RecordKind, payload: bytes) -> bytes:
        request = REQUEST_TYPES[kind].FromString(payload)
        for group, lists in item_lists(kind, request):
            service = service_of(group)
            for items in lists:
                for place in reversed(range(len(items))):
                    if self._is_theirs(service, items[place]):
                        del items[place]
            if not any(lists):
                group.Clear()  # Its resource may name the user.
        return request.SerializeToString()

    def _is_theirs(self, service: str, item: Any) -> bool:
        """Says it of a span or a log record. Of another's span, it empties the events that are theirs."""
        if item.trace_id in self._raw_trace_ids:
            return True
        if isinstance(item, LogRecord):
            return self._names_a_session(service, [*item.attributes, *item.body.kvlist_value.values])
        for event in item.events:
            if self._names_a_session(service, event.attributes):
                event.Clear()
        return False

    def _names_a_session(self, service: str, attributes: Iterable[KeyValue]) -> bool:
        texts = (item.value.string_value for item in attributes)
        return any(self.covers(service, text) for text in texts if 0 < len(text) <= _LONGEST_ID)
