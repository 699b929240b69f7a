"""Finds the conversation of a side call that ran in a trace of its own, under a passing id or none.

Such a call is a session by itself at first. It is known by its verdict on words that were said, at the same time and
in the same service, in a conversation with another voice.
"""

from collections import deque
from typing import NamedTuple

from ingest.model import Operation, SessionKey, Turn
from ingest.sessions.histories import answer_of, question_of
from ingest.sessions.lines import Line, Voice, voice_of

_REMEMBERED = 2000
_NEAR_SECONDS = 30.0


class _Sighting(NamedTuple):
    session: SessionKey
    start: float
    end: float
    version: str
    user_id: str
    voice: Voice
    texts: tuple[str, str]  # These are the question and the answer.


def is_lone_call(turn: Turn) -> bool:
    """Says whether a trace is one model call, with no tools, that looks as if it were about a conversation."""
    work = [operation for operation in turn.operations if operation.kind != "agent"]
    if len(work) != 1 or work[0].kind != "model":
        return False
    (call,) = work
    line = Line(0, voice_of(call), None, [call])
    if call.aside or call.guarded:
        return True
    return line.is_verdict or (line.has_side_task and not call.tool_definitions)


class LoneCalls:
    """Remembers the latest turns of both kinds, since either may be read first."""

    def __init__(self) -> None:
        self._lone: deque[_Sighting] = deque(maxlen=_REMEMBERED)
        self._exchanges: deque[_Sighting] = deque(maxlen=_REMEMBERED)

    def pair(self, session: SessionKey, turn: Turn, is_lone: bool) -> list[tuple[SessionKey, SessionKey]]:
        """Notes a new turn. Returns each lone call's session that it matches, with the conversation that is its own."""
        calls = [call for call in turn.operations if call.kind == "model" and not call.inside_tool]
        if not calls:
            return []
        seen = _sighting(session, turn, calls[-1], is_lone)
        if is_lone:
            hosts = [exchange for exchange in self._exchanges if _is_about(seen, exchange)]
            if hosts:
                return [(session, min(hosts, key=lambda host: abs(host.start - seen.start)).session)]
            self._lone.append(seen)
            return []
        self._exchanges.append(seen)
        matched = [lone for lone in self._lone if _is_about(lone, seen)]
        for lone in matched:
            self._lone.remove(lone)
        return [(lone.session, session) for lone in matched]


def _sighting(session: SessionKey, turn: Turn, call: Operation, is_lone: bool) -> _Sighting:
    question = question_of(call)
    if is_lone:  # It may have been given the words in any role.
        question = "\n".join(message.text or "" for message in call.input[-3:])
    texts = (question[:20_000], "") if is_lone else (question[:200], answer_of(call)[:200])
    return _Sighting(session, turn.start, turn.end, turn.version, turn.user_id, voice_of(call), texts)


def _is_about(lone: _Sighting, exchange: _Sighting) -> bool:
    if lone.start > exchange.end + _NEAR_SECONDS or exchange.start > lone.end + _NEAR_SECONDS:
        return False
    if lone.voice == exchange.voice or lone.session[:2] != exchange.session[:2] or lone.session == exchange.session:
        return False
    if lone.version != exchange.version or lone.user_id not in ("", exchange.user_id):
        return False
    return any(text and _has_words(lone.texts[0], text) for text in exchange.texts)


def _has_words(text: str, words: str) -> bool:
    """A short message, such as "no", is found inside any text, so it must be the end of this one."""
    return words in text if len(words) >= 12 else text.rstrip("\"'` \n").endswith(words)
