"""Finds an erased subject's raw data: its open sessions, and its spans, log records and signals in the log."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from ingest.log import RecordKind
from ingest.otlp.evaluations import EVALUATION
from ingest.otlp.requests import REQUEST_TYPES, item_lists
from ingest.sessions.assembler import OpenPart
from samplers.keys import Hasher


def parts_of(subject_id: str, session_ids: Collection[str], parts: list[OpenPart], hasher: Hasher) -> list[OpenPart]:
    """Returns every part of the subject's sessions, of which one part may name the user, or the store."""
    theirs = set()
    for part in parts:
        is_known = hasher.session_id(part.session_id) in session_ids
        if is_known or subject_id in map(hasher.user_id, part.user_ids):
            theirs.add(part.session_id)
    return [part for part in parts if part.session_id in theirs]


@dataclass(slots=True, frozen=True)
class Scrubber:
    session_ids: Collection[str]  # These are stored ids.
    trace_ids: Collection[bytes]
    hasher: Hasher

    def scrub(self, kind: RecordKind, payload: bytes) -> bytes:
        if kind == RecordKind.SIGNALS:
            signals = orjson.loads(payload)
            kept = [signal for signal in signals if not self._is_erased(signal["session_id"])]
            return payload if len(kept) == len(signals) else orjson.dumps(kept)
        # An evaluation may be in the evaluator's own trace, and name the session.
        marks = (EVALUATION.encode(), *self.trace_ids)
        if kind in REQUEST_TYPES and any(mark in payload for mark in marks):
            return self._without_their_items(kind, payload)
        return payload

    def _without_their_items(self, kind: RecordKind, payload: bytes) -> bytes:
        request = REQUEST_TYPES[kind].FromString(payload)
        for items in item_lists(kind, request):
            for place in reversed(range(len(items))):
                item = items[place]
                if item.trace_id in self.trace_ids or (kind == RecordKind.LOGS and self._names_a_session(item)):
                    del items[place]
                elif kind == RecordKind.TRACES:
                    for event in filter(self._names_a_session, item.events):
                        event.Clear()
        return request.SerializeToString()

    def _names_a_session(self, event: Any) -> bool:
        body = event.body.kvlist_value.values if hasattr(event, "body") else ()
        return any(map(self._is_erased, _short_texts([*event.attributes, *body])))

    def _is_erased(self, session_id: str) -> bool:
        return self.hasher.session_id(session_id) in self.session_ids


def _short_texts(attributes: Iterable[Any]) -> Iterator[str]:
    return (item.value.string_value for item in attributes if 0 < len(item.value.string_value) <= 1000)
