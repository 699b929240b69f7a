"""Detection of what is new in a model call's input.

Every call resends history, which may be windowed, summarised or edited. New messages are therefore found by position,
after the last assistant message, and never by comparing text: a user may say "yes" three times. System prompts are
compared sentence by sentence.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from ingest.model import Message, Operation
from ingest.sessions.histories import answer_key, last_answer

_PIECE = re.compile(r"[^\n]+?(?:[.!?] |。|$)", re.MULTILINE)


@dataclass(slots=True)
class ThreadState:
    """The last seen state of one message history: the user's conversation, or that of an agent inside a tool."""

    answer: Message | None = None
    answer_was_scratchpad: bool = False
    started: bool = False
    fresh: int = 0  # Index just after the last assistant message of the previous input.
    pending: tuple[Message, ...] = ()  # The previous input from `fresh` on.
    # Number of steps already made for each message in this turn.
    this_turn: dict[Message, int] = field(default_factory=dict)

    def locate_new(self, call: Operation) -> tuple[int, int]:
        """Return two indexes into a call's input: where its unrecorded history starts, and where new messages start.

        The messages between the two are earlier exchanges for which no span arrived.
        """
        messages = call.input
        fresh = last_answer(messages) + 1
        if self.answer is not None:
            known = answer_key(self.answer)
            for index in reversed(range(fresh)):
                if messages[index].role != "assistant":
                    continue
                if answer_key(messages[index]) == known:
                    return index + 1, fresh
                if _begins(self.answer, messages[index]):
                    return index + 1, index + 1
        if not self.started:
            return 0, fresh
        if call.input_cut:  # Whatever survived truncation is old.
            return len(messages), len(messages)
        return fresh, fresh

    def count_repeated(self, fresh: int, pending: tuple[Message, ...]) -> int:
        """Return how many leading messages of `pending`, the input from index `fresh` on, the previous call also had.

        Nonzero only for an agent that omits its own answers from the history, which then only grows at its end.
        """
        known = len(self.pending)
        has_grown = fresh == self.fresh and len(pending) > known
        if has_grown and pending[:known] == self.pending:
            return known
        return 0


def _begins(answer: Message, resent: Message) -> bool:
    """Return whether `resent` is the first of an answer's parallel tool calls, resent as one message each."""
    return len(answer.requests) > 1 and resent.requests == answer.requests[:1] and bool(resent.requests[0].call_id)


class Prompts:
    """The prompt text that each speaker has received. A speaker is (whether the call is internal, agent name)."""

    def __init__(self) -> None:
        self._texts: dict[tuple[bool, str], set[str]] = defaultdict(set)
        self._pieces: dict[tuple[bool, str], set[str]] = {}

    def is_first(self, speaker: tuple[bool, str]) -> bool:
        return not self._texts[speaker]

    def remember(self, speaker: tuple[bool, str], text: str) -> None:
        self._texts[speaker].add(text)

    def new_sentences(self, speaker: tuple[bool, str], text: str) -> str:
        """Return the sentences of `text` that the speaker has not received before, and remember them."""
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
