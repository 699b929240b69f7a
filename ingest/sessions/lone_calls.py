"""Finds the conversation of a side call that ran in a trace of its own, under a passing id or none.

Such a call is a session by itself at first. It is known by its verdict on words that were said, at the same time and
in the same service, in a conversation with another prompt. It joins that when either closes, unless it has gone on.
"""

from collections import deque
from collections.abc import Container
from typing import NamedTuple

from ingest.model import SessionKey, Turn
from ingest.sessions.histories import answer_of, prompt_of, question_of
from ingest.sessions.signs import has_side_task, is_asked_about_the_talk, is_verdict

_REMEMBERED = 2000
_NEAR_SECONDS = 30.0
_ENDS = 60  # Two prompts that begin or end alike for so many characters are one prompt, filled in differently.


class _Sighting(NamedTuple):
    session: SessionKey
    start: float
    end: float
    version: str
    user_id: str
    prompt_ends: tuple[str, str]
    question: str
    answer: str


class _Host(NamedTuple):
    session: SessionKey
    fit: tuple[int, float]  # Of two hosts, that with the greater fit is the likelier.


def is_lone_call(turn: Turn) -> bool:
    """Says whether a trace is one model call, with no tools, that looks as if it were about a conversation."""
    work = [operation for operation in turn.operations if operation.kind != "agent"]
    if len(work) != 1 or work[0].kind != "model":
        return False
    (call,) = work
    if call.aside or call.guarded or is_verdict(call):
        return True
    return not call.tool_definitions and (has_side_task(call) or is_asked_about_the_talk(call))


class LoneCalls:
    """Remembers the latest turns of both kinds, since either may be read first.

    A lone call's host is the conversation that it will join. That is the one of which it has most words, and
    of those the nearest in time.
    """

    def __init__(self) -> None:
        self._lone: deque[_Sighting] = deque(maxlen=_REMEMBERED)
        self._exchanges: deque[_Sighting] = deque(maxlen=_REMEMBERED)
        self._hosts: dict[SessionKey, _Host] = {}
        self._guests: dict[SessionKey, tuple[SessionKey, ...]] = {}  # It has the lone calls of each host.

    def copy(self) -> "LoneCalls":
        twin = LoneCalls()
        twin._lone = self._lone.copy()
        twin._exchanges = self._exchanges.copy()
        twin._hosts = self._hosts.copy()
        twin._guests = self._guests.copy()
        return twin

    def note(self, session: SessionKey, turn: Turn, is_lone: bool) -> None:
        seen = _sighting(session, turn, is_lone)
        if seen is None:
            return
        if is_lone:
            self._lone.append(seen)
            pairs = [(seen, exchange) for exchange in self._exchanges if _is_about(seen, exchange)]
        else:
            self._exchanges.append(seen)
            pairs = [(lone, seen) for lone in self._lone if _is_about(lone, seen)]
        for lone, exchange in pairs:
            self._pair_if_likelier(lone, exchange)

    def host_of(self, lone: SessionKey) -> SessionKey | None:
        host = self._hosts.get(lone)
        return host.session if host else None

    def take_pairs(self, closing: SessionKey) -> list[tuple[SessionKey, SessionKey]]:
        """Returns each pair of a lone call's session and its host, where either is the one that closes."""
        lones = [*self._guests.get(closing, ()), closing]
        return [(lone, self._unpair(lone)) for lone in lones if lone in self._hosts]

    def drop_oldest(self, open_sessions: Container[SessionKey]) -> None:
        """Lets go of words that have outlived their session, which a quiet service would otherwise hold for days."""
        for sightings in (self._lone, self._exchanges):
            while sightings and sightings[0].session not in open_sessions:
                sightings.popleft()

    def keep_only(self, sessions: Container[SessionKey]) -> None:
        """Lets go of the words of all other sessions."""
        self._lone = deque((seen for seen in self._lone if seen.session in sessions), _REMEMBERED)
        self._exchanges = deque((seen for seen in self._exchanges if seen.session in sessions), _REMEMBERED)

    def _pair_if_likelier(self, lone: _Sighting, exchange: _Sighting) -> None:
        # A check of the question runs near a turn's start, and a check of the answer near its end.
        gap = min(abs(lone.start - exchange.start), abs(lone.start - exchange.end))
        fit = _characters_given(lone, exchange), -gap
        if earlier := self._hosts.get(lone.session):
            if earlier.fit >= fit:
                return
            self._unpair(lone.session)
        self._hosts[lone.session] = _Host(exchange.session, fit)
        self._guests[exchange.session] = (*self._guests.get(exchange.session, ()), lone.session)

    def _unpair(self, lone: SessionKey) -> SessionKey:
        """Returns the host that it had."""
        host = self._hosts.pop(lone).session
        if others := tuple(guest for guest in self._guests.pop(host) if guest != lone):
            self._guests[host] = others
        return host


def _sighting(session: SessionKey, turn: Turn, is_lone: bool) -> _Sighting | None:
    calls = [call for call in turn.operations if call.kind == "model" and not call.inside_tool]
    if not calls:
        return None
    call = calls[-1]
    prompt = prompt_of(call)
    # A lone call may have been given the words in any role. Of an exchange, the opening words are enough to seek.
    given = "\n".join(message.text or "" for message in call.input[-3:])[:20_000] if is_lone else ""
    return _Sighting(
        session=session,
        start=turn.start,
        end=turn.end,
        version=turn.version,
        user_id=turn.user_id,
        prompt_ends=(prompt[:_ENDS], prompt[-_ENDS // 2 :]),
        question=given or question_of(call)[:200],
        answer=answer_of(call)[:200],
    )


def _is_about(lone: _Sighting, exchange: _Sighting) -> bool:
    if lone.start > exchange.end + _NEAR_SECONDS or exchange.start > lone.end + _NEAR_SECONDS:
        return False
    if not _characters_given(lone, exchange):
        return False
    if lone.session[:2] != exchange.session[:2] or lone.session == exchange.session:
        return False
    if lone.version != exchange.version or lone.user_id not in ("", exchange.user_id):
        return False
    return not any(own and own == theirs for own, theirs in zip(lone.prompt_ends, exchange.prompt_ends, strict=True))


def _characters_given(lone: _Sighting, exchange: _Sighting) -> int:
    """Returns how much of an exchange the lone call was given."""
    return _length_in(lone.question, exchange.question) + _length_in(lone.question, exchange.answer)


def _length_in(text: str, words: str) -> int:
    """A short message, such as "no", is found inside any text, so it counts only at the end of this one."""
    is_given = words in text and (len(words) >= 12 or text.rstrip("\"'` \n").endswith(words))
    return len(words) if is_given else 0
