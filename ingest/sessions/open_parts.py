"""Says whose each open session and trace is, so that someone can be erased from memory and from the log."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ingest import dialects
from ingest.model import SessionKey
from ingest.sessions.open_session import OpenSession
from ingest.sessions.open_trace import OpenTrace
from ingest.sessions.session_pool import SessionPool
from ingest.sessions.span_tree import find_attribute, find_session_id, lineage
from ingest.sessions.splitting import Share, divide


class OpenPart(NamedTuple):
    """An open session, or one conversation's share of an open trace."""

    key: SessionKey
    user_ids: tuple[str, ...]
    trace_ids: tuple[str, ...]
    lacks_root: bool = False  # Its id may yet turn out to be a guardrail's or a sub-agent's.
    awaits_its_id: bool = False  # It lacks its root, and only some of its model calls have the id.
    linked_traces: tuple[str, ...] = ()  # It has no id, and would join the session of one of these.

    @property
    def trace_key(self) -> SessionKey:
        """The key by its trace, which nobody else has."""
        return self.key._replace(id=self.trace_ids[0])


def part_of_session(session: OpenSession) -> OpenPart:
    return OpenPart(session.key, session.user_ids, tuple(session.trace_ids), linked_traces=(session.linked_trace,))


def list_open_parts(sessions: SessionPool, traces: Iterable[OpenTrace], keys: Mapping[str, None]) -> list[OpenPart]:
    """Return the parts as they would be if each trace were read now."""
    parts = [part_of_session(session) for session in (*sessions.open.values(), *sessions.closed)]
    return parts + [part for trace in traces for part in _parts_of_trace(trace, keys)]


def _parts_of_trace(trace: OpenTrace, keys: Mapping[str, None]) -> list[OpenPart]:
    key = trace.session or SessionKey(trace.service(), "", trace.id)
    links = () if trace.session else tuple(link for span in trace.spans.values() for link in span.linked_traces)
    whole = OpenPart(key, (trace.user_id(),), (trace.id,), lacks_root=not trace.has_root, linked_traces=links)

    def part_of(service: str, environment: str, share: Share) -> OpenPart:
        calls = [item.span for item in share.classified.values() if item.kind == "model"]
        is_on_every_call = all(find_session_id(lineage(call, trace.spans), keys) for call in calls)
        return whole._replace(
            key=SessionKey(service, environment, share.session_id or key.id),
            user_ids=(find_attribute(list(share.spans.values()), dialects.USER_KEYS),),
            awaits_its_id=whole.lacks_root and not is_on_every_call,
        )

    parts = []
    with contextlib.suppress(Exception):  # A trace that cannot be read must not stop an erasure.
        for deployment, classified in trace.classify_by_service().items():
            parts += [part_of(*deployment, share) for share in divide(classified, trace, keys)]
    return parts or [whole]
