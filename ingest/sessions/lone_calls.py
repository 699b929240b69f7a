"""Finds the conversation of a side call that ran in a trace of its own, under a passing id or none.

Such a call is a session by itself at first. It is known by its verdict on words that were said, at the same time and
in the same service, in a conversation with another prompt. It joins that when either closes, unless it has gone on.
"""

from collections import deque
from collections.abc import Container, Iterable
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
    """Remembers the latest turns of both kinds, since either may be read first."""

    def __init__(self) -> None:
        self._lone: deque[_Sighting] = deque(maxlen=_REMEMBERED)
        self._exchanges: deque[_Sighting] = deque(maxlen=_REMEMBERED)
        self._pairs_of: dict[SessionKey, list[tuple[SessionKey, SessionKey]]] = {}

    def note(self, session: SessionKey, turn: Turn, is_lone: bool) -> None:
        seen = _sighting(session, turn, is_lone)
        if seen is None:
            return
        if not is_lone:
            self._exchanges.append(seen)
            for lone in [lone for lone in self._lone if _is_about(lone, seen)]:
                self._lone.remove(lone)
                self._pair(lone, seen)
        elif hosts := [exchange for exchange in self._exchanges if _is_about(seen, exchange)]:
            self._pair(seen, min(hosts, key=lambda host: abs(host.start - seen.start)))
        else:
            self._lone.append(seen)

    def take_pairs(self, closing: SessionKey) -> list[tuple[SessionKey, SessionKey]]:
        """Returns each pair of a lone call's session and its conversation, where either is the one that closes."""
        pairs = self._pairs_of.pop(closing, [])
        for key in {key for pair in pairs for key in pair}:
            if left := [pair for pair in self._pairs_of.pop(key, ()) if closing not in pair]:
                self._pairs_of[key] = left
        return pairs

    def drop_oldest(self, open_sessions: Container[SessionKey]) -> None:
        """Lets go of words that have outlived their session, which a quiet service would otherwise hold for days."""
        for sightings in (self._lone, self._exchanges):
            while sightings and sightings[0].session not in open_sessions:
                sightings.popleft()

    def keep_only(self, sessions: Container[SessionKey]) -> None:
        """Lets go of the words of all other sessions."""
        self._lone = deque((seen for seen in self._lone if seen.session in sessions), _REMEMBERED)
        self._exchanges = deque((seen for seen in self._exchanges if seen.session in sessions), _REMEMBERED)

    def _pair(self, lone: _Sighting, host: _Sighting) -> None:
        for key in (lone.session, host.session):
            self._pairs_of.setdefault(key, []).append((lone.session, host.session))


def is_about_any(session: SessionKey, lone: Turn, talk: Iterable[tuple[SessionKey, Turn]]) -> bool:
    """Says whether a lone call is about one of these turns, each of which comes with its session."""
    seen = _sighting(session, lone, is_lone=True)
    exchanges = (_sighting(key, turn, is_lone=False) for key, turn in talk)
    return any(seen and exchange and _is_about(seen, exchange) for exchange in exchanges)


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
    if lone.session[:2] != exchange.session[:2] or lone.session == exchange.session:
        return False
    if lone.version != exchange.version or lone.user_id not in ("", exchange.user_id):
        return False
    if any(own and own == theirs for own, theirs in zip(lone.prompt_ends, exchange.prompt_ends, strict=True)):
        return False
    return any(words and _has_words(lone.question, words) for words in (exchange.question, exchange.answer))


def _has_words(text: str, words: str) -> bool:
    """A short message, such as "no", is found inside any text, so it must be the end of this one."""
    return words in text if len(words) >= 12 else text.rstrip("\"'` \n").endswith(words)
