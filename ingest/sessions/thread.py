"""Finds what is new in a model call's input.

Every call resends history, which may be windowed, summarised or edited. What is new is therefore found by position,
after the model's own last message, and never by comparing texts: a user may say "yes" thrice.
"""

from dataclasses import dataclass, field

from ingest.model import Message, Operation
from ingest.sessions.histories import gist, last_answer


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
