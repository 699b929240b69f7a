"""The session and user that own each open session and trace, so that a user can be erased from memory and the log."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ingest import dialects
from ingest.model import SessionKey
from ingest.sessions.open_session import OpenSession
from ingest.sessions.open_trace import OpenTrace
from ingest.sessions.session_pool import SessionPool
from ingest.sessions.span_tree import find_attribute, find_lineage_values, find_session_id, lineage
from ingest.sessions.splitting import ConversationSpans, split_by_conversation

_KeysOf = Callable[[str], Mapping[str, None]]  # A service's session id attributes.


class OpenPart(NamedTuple):
    """An open session, or one conversation's spans in an open trace."""

    key: SessionKey
    user_ids: tuple[str, ...]
    trace_ids: tuple[str, ...]
    lacks_root: bool = False  # No root span yet, so the session id may be only a guardrail's or a sub-agent's.
    awaits_its_id: bool = False  # No root span yet, and only some model calls have the id.
    linked_traces: tuple[str, ...] = ()  # Span link targets, whose session this part would join for lack of an id.

    @property
    def trace_key(self) -> SessionKey:
        """The key with the first trace id in place of the session id, since other users may share a session id."""
        return self.key._replace(id=self.trace_ids[0])


def part_of_session(session: OpenSession) -> OpenPart:
    user_ids = session.user_ids + session.span_user_ids
    return OpenPart(session.key, user_ids, tuple(session.trace_ids), linked_traces=(session.linked_trace,))


def list_open_parts(sessions: SessionPool, traces: Iterable[OpenTrace], keys_of: _KeysOf) -> list[OpenPart]:
    """Return all open and undrained sessions, and the parts that each open trace would yield if it were read now."""
    parts = [part_of_session(session) for session in (*sessions.open.values(), *sessions.closed)]
    return parts + [part for trace in traces for part in _parts_of_trace(trace, keys_of)]


def _parts_of_trace(trace: OpenTrace, keys_of: _KeysOf) -> list[OpenPart]:
    key = trace.session or SessionKey(trace.service(), "", trace.id)
    links = () if trace.session else tuple(link for span in trace.spans.values() for link in span.linked_traces)
    whole = OpenPart(key, (trace.user_id(),), (trace.id,), lacks_root=not trace.has_root, linked_traces=links)

    def part_of(service: str, environment: str, conversation: ConversationSpans) -> OpenPart:
        calls = [item.span for item in conversation.classified.values() if item.kind == "model"]
        is_on_every_call = all(find_session_id(lineage(call, trace.spans), keys_of(service)) for call in calls)
        return whole._replace(
            key=SessionKey(service, environment, conversation.session_id or key.id),
            user_ids=(
                find_attribute(list(conversation.spans.values()), dialects.USER_KEYS),
                *find_lineage_values(conversation.classified, conversation.spans, dialects.USER_KEYS),
            ),
            awaits_its_id=whole.lacks_root and not is_on_every_call,
        )

    parts = []
    with contextlib.suppress(Exception):  # A trace that cannot be read must not stop an erasure.
        for deployment, classified in trace.classify_by_service().items():
            parts += [
                part_of(*deployment, conversation)
                for conversation in split_by_conversation(classified, trace, keys_of(deployment[0]))
            ]
    return parts or [whole]
