"""Finds what is new in a model call's input.

Every call resends history, which may be windowed, summarised or edited. What is new is therefore found by position,
after the model's own last message, and never by comparing texts: a user may say "yes" thrice.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from ingest.model import Message, Operation
from ingest.sessions.histories import gist, last_answer

_PIECE = re.compile(r"[^\n]+?(?:[.!?] |。|$)", re.MULTILINE)


@dataclass(slots=True)
class Thread:
    """This is one line of conversation: the user's, or that of an agent inside a tool."""

    answer: Message | None = None
    answer_was_scratchpad: bool = False
    started: bool = False
    fresh: int = 0  # The model's last message ended at this index of the previous input.
    pending: tuple[Message, ...] = ()  # These messages followed it.
    this_turn: dict[Message, int] = field(default_factory=dict)  # This counts each message's steps in the turn.

    def locate_new(self, call: Operation) -> tuple[int, int]:
        """Returns two indexes of a call's input: that of history which no span produced, and that of new messages."""
        messages = call.input
        fresh = last_answer(messages) + 1
        if self.answer is not None:
            known = gist(self.answer)
            for index in reversed(range(fresh)):
                if messages[index].role != "assistant":
                    continue
                if gist(messages[index]) == known:
                    return index + 1, fresh
                if _begins(self.answer, messages[index]):
                    return index + 1, index + 1
        if not self.started:
            return 0, fresh
        if call.input_cut:  # All that came through is old.
            return len(messages), len(messages)
        return fresh, fresh

    def count_repeated(self, fresh: int, pending: tuple[Message, ...]) -> int:
        """Returns how many of the pending messages the last call was given too.

        That happens where the history leaves the model's messages out, and so only grows at its end.
        """
        known = len(self.pending)
        has_grown = fresh == self.fresh and len(pending) > known
        if has_grown and pending[:known] == self.pending:
            return known
        return 0


def _begins(answer: Message, resent: Message) -> bool:
    """Says whether the history has the answer's parallel calls one by one, and this is the first of them."""
    return len(answer.requests) > 1 and resent.requests == answer.requests[:1] and bool(resent.requests[0].call_id)


class Prompts:
    def __init__(self) -> None:
        self._texts: dict[tuple[bool, str], set[str]] = defaultdict(set)
        self._pieces: dict[tuple[bool, str], set[str]] = {}

    def is_first(self, speaker: tuple[bool, str]) -> bool:
        """`speaker` says whether the call is internal, and has its agent's name."""
        return not self._texts[speaker]

    def remember(self, speaker: tuple[bool, str], text: str) -> None:
        self._texts[speaker].add(text)

    def news_in(self, speaker: tuple[bool, str], text: str) -> str:
        """Returns the sentences of a text that the speaker has not been given before."""
        if text in self._texts[speaker]:
            return ""
        if speaker not in self._pieces:  # Most prompts never change, and are never split.
            self._pieces[speaker] = {piece for known in self._texts[speaker] for piece in _pieces(known)}
        self.remember(speaker, text)
        new = [piece for piece in _pieces(text) if piece not in self._pieces[speaker]]
        self._pieces[speaker].update(new)
        return "\n".join(new)


def _pieces(text: str) -> list[str]:
    return [piece.strip() for piece in _PIECE.findall(text)]
