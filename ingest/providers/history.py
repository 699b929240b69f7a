"""Incremental parsing of the message history that each model call resends."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from ingest.common.values import parse
from ingest.model import Message
from ingest.providers.messages import read_messages


class CallInput(NamedTuple):
    messages: tuple[Message, ...]
    is_cut: bool  # Truncated: the newest messages are missing.


class HistoryReader:
    """A parser for one session's model inputs, which parses only what an input appends to the previous one."""

    __slots__ = ("_digest", "_length", "_messages", "_shared", "_text")

    def __init__(self) -> None:
        self._text = ""  # The previous input, without its closing bracket.
        self._length = 0
        self._digest = 0
        self._messages: tuple[Message, ...] = ()
        self._shared: dict[Message, Message] = {}

    def end_turn(self) -> None:
        """Replace the previous input's text with its hash: the text is too large to keep for every open session."""
        if self._text:
            self._digest = hash(self._text)
            self._text = ""

    def read(self, value: Any) -> CallInput:
        """Parse a model input. One that is already parsed, a `CallInput`, is returned unchanged."""
        if isinstance(value, CallInput):
            return value
        if not isinstance(value, str):
            return CallInput(self.share(read_messages(value)), False)
        if self._extends_last_input(value):
            try:
                added = orjson.loads("[" + value[self._length + 1 :])
            except orjson.JSONDecodeError:
                pass
            else:
                messages = self._messages + self.share(read_messages(added))
                self._remember(value, messages)
                return CallInput(messages, False)
        items, cut = parse(value)
        if cut and isinstance(items, list):
            # Keep the truncated message only if some of its text survived.
            last = [message for message in read_messages(items[-1:]) if message.text and message.role != "assistant"]
            return CallInput(self.share(read_messages(items[:-1]) + last), True)
        messages = self.share(read_messages(items))
        if isinstance(items, list) and items:
            self._remember(value, messages)
        return CallInput(messages, cut)

    def share(self, messages: Iterable[Message]) -> tuple[Message, ...]:
        """Intern messages, so that the session keeps one copy of each however often it is resent."""
        return tuple([self._shared.setdefault(message, message) for message in messages])

    def _extends_last_input(self, text: str) -> bool:
        known = self._length
        if not known or text[known : known + 1] != ",":
            return False
        if self._text:
            return text.startswith(self._text)
        return hash(text[:known]) == self._digest

    def _remember(self, text: str, messages: tuple[Message, ...]) -> None:
        self._length = len(text) - 1
        self._text = text[:-1]
        self._messages = messages
