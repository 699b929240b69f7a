"""Says whose each open session and trace is, so that someone can be erased from memory and from the log."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ingest.config import SessionsConfig
from ingest.model import SessionKey, Turn
from ingest.sessions.ancestry import ClassifiedSpans
from ingest.sessions.lone_calls import is_lone_call
from ingest.sessions.naming import conversation_id, ids_of_calls, trial_turn
from ingest.sessions.open_session import OpenSession
from ingest.sessions.open_trace import OpenTrace


class OpenPart(NamedTuple):
    key: SessionKey
    user_ids: tuple[str, ...]
    trace_ids: tuple[str, ...]
    turns: Callable[[], Iterable[Turn]] = tuple  # It is a call, so that only the sessions asked for are unpacked.
    lacks_root: bool = False
    is_lone_call: bool = False
    awaits_its_id: bool = False  # It lacks its root, and so far only a side call seems to name it.

    @property
    def is_a_conversation(self) -> bool:
        """Otherwise its id may be a guardrail's, which the traces of all conversations can share."""
        return not (self.lacks_root or self.is_lone_call)


def part_of_session(session: OpenSession) -> OpenPart:
    trace_ids = tuple(session.trace_ids)
    return OpenPart(
        session.key, session.user_ids, trace_ids, lambda: session.turns.values(), is_lone_call=session.is_lone_call
    )


def parts_of_trace(trace: OpenTrace, keys: Mapping[str, None], config: SessionsConfig) -> list[OpenPart]:
    """Names a trace's sessions as they would be named if it were read now."""
    key = trace.session or SessionKey(trace.service(), "", trace.id)
    unread = OpenPart(key, (trace.user_id(),), (trace.id,), lacks_root=not trace.has_root)
    trial = trace.copy()

    def read(service: str, environment: str, classified: ClassifiedSpans) -> OpenPart:
        session_id = conversation_id(classified, trial, keys, config) or key.id
        turn = trial_turn(classified, trial, config)
        is_lone = is_lone_call(turn)
        is_on_every_call = all(ids_of_calls(classified, trial, keys).values())
        return unread._replace(
            key=SessionKey(service, environment, session_id),
            turns=lambda: [turn],
            is_lone_call=is_lone,
            awaits_its_id=unread.lacks_root and (is_lone or not is_on_every_call),
        )

    parts = []
    with contextlib.suppress(Exception):  # A trace that cannot be read must not stop an erasure.
        trial.attach_events()
        parts = [read(*deployment, classified) for deployment, classified in trial.classify_by_service().items()]
    return parts or [unread]
