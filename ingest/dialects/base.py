"""Defines what a dialect is, and the readers that several share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader

# Some libraries let the application name the last part of an attribute. These are the names that people choose.
SESSION_NAMES = (
    "session_id",
    "sessionId",
    "conversation_id",
    "conversationId",
    "thread_id",
    "threadId",
    "chat_id",
    "chatId",
)
USER_NAMES = ("user_id", "userId")


@dataclass(slots=True, frozen=True)
class Dialect:
    """This is one library's way of writing GenAI spans. The assembler calls its functions, and none of them may block.

    `kind` says what a span is, or returns None to leave it to the next dialect. It is called when a span arrives and
    again when its trace is read, for spans of every library, so it must be cheap and must not raise.

    `marks` are the attributes of which `kind` needs at least one. They save time: a span with no dialect's mark is
    offered only to the dialects that list none, unless it has events or has lost attributes.

    `fill` copies the facts of a span that `kind` accepted into its operation, when the trace is read. If it raises,
    the span is counted as unreadable and its operation keeps only its kind and its times.

    `agent_name` returns the name of the agent that a span declares, or any false value if the span belongs to its
    parent's agent. It must not raise.

    `session_keys` and `user_keys` are the attributes that may hold those ids. They are sought on every span.
    """

    kind: Callable[[Span], OperationKind | None]
    fill: Callable[[Operation, Span, HistoryReader], None]
    agent_name: Callable[[Span, OperationKind], Any] = lambda span, kind: None
    marks: tuple[str, ...] = ()
    session_keys: tuple[str, ...] = ()
    user_keys: tuple[str, ...] = ()


def indexed(attributes: dict[str, Any], prefix: str) -> dict[int, dict[str, Any]]:
    """Returns the `prefix.N.rest` attributes as `{N: {rest: value}}`, in order of N."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            number, _, rest = key[len(prefix) :].partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[rest] = value
    return dict(sorted(items.items()))
