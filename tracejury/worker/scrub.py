"""Takes an erased subject's spans, log records and signals out of the records of the log."""

from collections.abc import Iterable
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from ingest.log import RecordKind
from ingest.otlp.evaluations import EVALUATION
from ingest.otlp.requests import REQUEST_TYPES, item_lists
from ingest.otlp.spans import service_of
from samplers.keys import Hasher
from tracejury.store.erasure import ErasedSessions

_LONGEST_ID = 1000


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
