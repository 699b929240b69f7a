"""What a dialect is, and the readers that several share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ingest.common.values import first, parse
from ingest.model import Message, Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader, content_text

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
    kind: Callable[[Span], OperationKind | None]
    fill: Callable[[Operation, Span, HistoryReader], None]
    agent_name: Callable[[Span, OperationKind], Any] = lambda span, kind: None
    session_keys: tuple[str, ...] = ()
    user_keys: tuple[str, ...] = ()


def indexed(attributes: dict[str, Any], prefix: str) -> dict[int, dict[str, Any]]:
    """`prefix.N.rest` attributes as `{N: {rest: value}}`, in order of N."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            number, _, rest = key[len(prefix) :].partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[rest] = value
    return dict(sorted(items.items()))


def call_arguments(value: Any) -> str | None:
    """The arguments of a decorated function, which are recorded as `{"args": [], "kwargs": {}}`."""
    call, cut = parse(value)
    if cut or not isinstance(call, dict) or call.keys() != {"args", "kwargs"}:
        return content_text(value)
    if not call["args"]:
        return content_text(call["kwargs"])
    return content_text([*call["args"], *call["kwargs"].values()])


def unquoted(value: Any) -> str | None:
    """A return value. Decorators write a string as JSON, in quotes."""
    is_quoted = isinstance(value, str) and value.startswith('"')
    return content_text(parse(value)[0] if is_quoted else value)


def fill_from_function(operation: Operation, given: Any, returned: Any) -> None:
    """What a decorator recorded of a tool, a retriever, or an agent that takes a question and gives an answer."""
    if operation.kind != "agent":
        operation.arguments, operation.result = call_arguments(given), unquoted(returned)
        return
    question = parse(given)[0]
    question = first(question, "args") or first(question, "kwargs") or question
    if isinstance(question, list | dict) and len(question) == 1:
        question = question[0] if isinstance(question, list) else first(question, *question)
    if isinstance(question, str):
        operation.input = (Message("user", question),)
    answer = unquoted(returned)
    if answer is not None and not isinstance(parse(answer)[0], dict | list):
        operation.output = Message("assistant", answer)
