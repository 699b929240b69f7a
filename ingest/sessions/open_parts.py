"""Says whose each open session and trace is, so that someone can be erased from memory and from the log."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from ingest.config import SessionsConfig
from ingest.model import SessionKey
from ingest.sessions.naming import conversation_id, is_only_a_side_call
from ingest.sessions.open_session import OpenSession
from ingest.sessions.open_trace import OpenTrace


class OpenPart(NamedTuple):
    key: SessionKey
    user_ids: tuple[str, ...]
    trace_ids: tuple[str, ...]
    has_passing_id: bool = False  # Only a side call names it so far, perhaps by an id that all conversations share.


def part_of_session(session: OpenSession) -> OpenPart:
    return OpenPart(session.key, session.user_ids, tuple(session.trace_ids))


def parts_of_trace(trace: OpenTrace, keys: Mapping[str, None], config: SessionsConfig) -> list[OpenPart]:
    """Names a trace's sessions as they would be named if it were read now. Its first id may be a guardrail's."""
    users = (trace.user_id(),)
    parts = []
    if trace.session and (not trace.has_root or trace.has_several_ids):
        with contextlib.suppress(Exception):  # A trace that cannot be read must not stop an erasure.
            for (service, environment), classified in trace.classify_by_service().items():
                session_id = conversation_id(classified, trace, keys, config) or trace.id
                is_passing = not trace.has_root and is_only_a_side_call(classified, trace, config)
                key = SessionKey(service, environment, session_id)
                parts.append(OpenPart(key, users, (trace.id,), is_passing))
    return parts or [OpenPart(trace.session or SessionKey(trace.service(), "", trace.id), users, (trace.id,))]
