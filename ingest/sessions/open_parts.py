"""Says whose each open session and trace is, so that someone can be erased from memory and from the log."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ingest.config import SessionsConfig
from ingest.model import SessionKey, Turn
from ingest.sessions.ancestry import ClassifiedSpans
from ingest.sessions.lone_calls import is_lone_call
from ingest.sessions.naming import conversation_id, ids_of_calls, trial_turn
from ingest.sessions.open_session import OpenSession
from ingest.sessions.open_trace import OpenTrace
from ingest.sessions.session_pool import SessionPool


class OpenPart(NamedTuple):
    """This is an open session, or one service's share of an open trace."""

    key: SessionKey
    user_ids: tuple[str, ...]
    trace_ids: tuple[str, ...]
    lacks_root: bool = False
    is_lone_call: bool = False
    awaits_its_id: bool = False  # It lacks its root, and so far only a side call seems to name it.
    host: SessionKey | None = None  # It is a lone call, and would join the part that has this `key` or `trace_key`.

    @property
    def trace_key(self) -> SessionKey:
        """Names it by its trace, which nobody else has."""
        return self.key._replace(id=self.trace_ids[0])

    @property
    def is_a_conversation(self) -> bool:
        """Otherwise its id may be a guardrail's, which the traces of all conversations can share."""
        return not (self.lacks_root or self.is_lone_call)


def part_of_session(session: OpenSession) -> OpenPart:
    return OpenPart(session.key, session.user_ids, tuple(session.trace_ids), is_lone_call=session.is_lone_call)


def list_open_parts(
    sessions: SessionPool, traces: Iterable[OpenTrace], keys: Mapping[str, None], config: SessionsConfig
) -> list[OpenPart]:
    """Returns the parts as they would be if each trace were read now. It changes none of them."""
    # Each part is listed with the name by which `lone_calls` knows it.
    named = [(session.key, part_of_session(session)) for session in (*sessions.open.values(), *sessions.closed)]
    lone_calls = sessions.lone_calls.copy()
    for trace in traces:
        for part, turn in _read_on_trial(trace, keys, config):
            named.append((part.trace_key, part))
            # Until its root comes, a lone call may be the beginning of anybody's turn.
            if turn and not (part.is_lone_call and part.lacks_root):
                lone_calls.note(part.trace_key, turn, part.is_lone_call)
    return [part._replace(host=lone_calls.host_of(name)) if part.is_lone_call else part for name, part in named]


def _read_on_trial(
    trace: OpenTrace, keys: Mapping[str, None], config: SessionsConfig
) -> list[tuple[OpenPart, Turn | None]]:
    key = trace.session or SessionKey(trace.service(), "", trace.id)
    unread = OpenPart(key, (trace.user_id(),), (trace.id,), lacks_root=not trace.has_root)
    trial = trace.copy()

    def read(service: str, environment: str, classified: ClassifiedSpans) -> tuple[OpenPart, Turn | None]:
        session_id = conversation_id(classified, trial, keys, config) or key.id
        turn = trial_turn(classified, trial, config)
        is_lone = is_lone_call(turn)
        is_on_every_call = all(ids_of_calls(classified, trial, keys).values())
        part = unread._replace(
            key=SessionKey(service, environment, session_id),
            is_lone_call=is_lone,
            awaits_its_id=unread.lacks_root and (is_lone or not is_on_every_call),
        )
        return part, turn

    parts = []
    with contextlib.suppress(Exception):  # A trace that cannot be read must not stop an erasure.
        trial.attach_events()
        parts = [read(*deployment, classified) for deployment, classified in trial.classify_by_service().items()]
    return parts or [(unread, None)]
