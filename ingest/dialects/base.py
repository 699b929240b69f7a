"""The `Dialect` interface, and attribute helpers that several dialects share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader

# Usual last parts of a session id's attribute key, in libraries that let the application choose the key.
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
    """One instrumentation library's convention for GenAI spans. None of its functions may block.

    - `kind` returns a span's operation kind, or None to defer to the next dialect. It runs on spans of every library,
      on arrival and again when the trace is read, so it must be cheap and must not raise.
    - `fill` copies the attributes of a span that `kind` accepted into its operation. If it raises, the span is counted
      as unreadable and the operation keeps only its kind and times.
    - `agent_name` returns the agent name that a span declares, or a false value to inherit the parent's. It must not
      raise.
    - `marks` is a prefilter: attributes of which `kind` needs at least one. A span with no dialect's mark is offered
      only to dialects that list none, unless it has events or dropped attributes.
    - `session_keys` and `user_keys` are the attributes that may contain those ids, on any span.
    """

    kind: Callable[[Span], OperationKind | None]
    fill: Callable[[Operation, Span, HistoryReader], None]
    agent_name: Callable[[Span, OperationKind], Any] = lambda span, kind: None
    marks: tuple[str, ...] = ()
    session_keys: tuple[str, ...] = ()
    user_keys: tuple[str, ...] = ()


def indexed(attributes: dict[str, Any], prefix: str) -> dict[int, dict[str, Any]]:
    """Return the flattened `prefix.N.rest` attributes as `{N: {rest: value}}`, sorted by N."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            number, _, rest = key[len(prefix) :].partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[rest] = value
    return dict(sorted(items.items()))
