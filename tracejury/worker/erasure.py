"""Erasure inside the worker: find a subject's open sessions and traces, and scrub them from the log's records.

A conversation id alone is no proof of ownership, since the guardrail calls of all conversations may share one.
"""

from collections.abc import Iterable
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from ingest.log import RecordKind
from ingest.model import SessionKey
from ingest.otlp.evaluations import EVALUATION
from ingest.otlp.requests import REQUEST_TYPES, item_lists
from ingest.otlp.spans import service_of
from ingest.sessions.open_parts import OpenPart
from samplers.keys import Hasher
from tracejury.store.erasure import ErasedSessions

_LONGEST_ID = 1000


def parts_of(subject_id: str, stored: ErasedSessions, parts: list[OpenPart], hasher: Hasher) -> list[OpenPart]:
    """Return the subject's open sessions and traces, each with the key for its erasure mark."""
    users = [{hasher.user_id(user) for user in part.user_ids if user} for part in parts]
    naming_the_user = [part for part, own in zip(parts, users, strict=True) if subject_id in own]
    keys_of_others = {part.key for part, own in zip(parts, users, strict=True) if own and subject_id not in own}

    def is_known_as_theirs(key: SessionKey) -> bool:
        stored_key = key._replace(id=hasher.session_id(key.id))
        return stored_key in stored or stored_key.id == subject_id

    def may_only_share_the_id(part: OpenPart) -> bool:
        """Return whether ownership is in doubt. If such a part is the subject's after all, it is erased on close."""
        is_the_id_asked_for = hasher.session_id(part.key.id) == subject_id
        is_in_doubt = part.awaits_its_id or (part.lacks_root and part.key in keys_of_others)
        return is_in_doubt and not is_the_id_asked_for

    # 1. Their sessions are those that were asked for or stored, and those of a part that names the user.
    their_keys = {part.key for part in parts if is_known_as_theirs(part.key)}
    their_keys.update(part.key for part in naming_the_user if not may_only_share_the_id(part))
    theirs = [part for part in parts if part.key in their_keys and not may_only_share_the_id(part)]

    # 2. A part that names the user and lacks its root span is also marked by trace id, whatever the root says.
    theirs += [part._replace(key=part.trace_key) for part in naming_the_user if part.lacks_root]

    # 3. A part with a span link goes with the session that it would have joined.
    owners = {trace_id: part.key for part in theirs for trace_id in part.trace_ids}
    their_traces = set(owners).union(*stored.values())
    for part in parts:
        for link in their_traces.intersection(part.linked_traces):
            theirs.append(part._replace(key=owners.get(link, part.trace_key)))
    return theirs


def has_other_conversations(erased: ErasedSessions, parts: list[OpenPart], hasher: Hasher) -> bool:
    """Return whether a trace of the erased sessions has an open part of another conversation, with its root."""
    traces = set().union(*erased.values())
    independent = (part for part in parts if not part.lacks_root and traces.isdisjoint(part.linked_traces))
    sharing = (part for part in independent if not traces.isdisjoint(part.trace_ids))
    return any(part.key._replace(id=hasher.session_id(part.key.id)) not in erased for part in sharing)


class Scrubber:
    """A filter that removes an erased subject's spans, OTLP log records and signals from the log's payloads."""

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
        """Return whether a span or log record is the subject's. In another's span, clear the subject's events."""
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
