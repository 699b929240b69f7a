"""Has one file for each way of writing GenAI spans. Each says what a span is, and where its facts are."""

from ingest.dialects import adk, events, genai, langfuse, openinference, openllmetry, vercel
from ingest.dialects.base import Dialect
from ingest.model import Message, Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader

# The standard comes last: most libraries set some of its attributes beside their own.
_DIALECTS = tuple(module.DIALECT for module in (openinference, openllmetry, vercel, langfuse, adk, genai))

SESSION_KEYS = dict.fromkeys(key for dialect in reversed(_DIALECTS) for key in dialect.session_keys)
USER_KEYS = dict.fromkeys(key for dialect in reversed(_DIALECTS) for key in dialect.user_keys)


def classify(span: Span) -> tuple[OperationKind, Dialect] | None:
    """Returns what a span is and the first dialect that knows it, or None if it is no GenAI span."""
    for dialect in _DIALECTS:
        if kind := dialect.kind(span):
            return kind, dialect
    return None


def read(span: Span, kind: OperationKind, dialect: Dialect, history: HistoryReader) -> Operation:
    """Reads a span by its dialect, and fills what is left from the standard's attributes and the span's events."""
    operation = Operation(kind, span.id, start=span.start, end=max(span.start, span.end), error=span.error)
    if span.events:
        events.lift_details(span)
    dialect.fill(operation, span, history)
    if dialect is not genai.DIALECT:
        genai.DIALECT.fill(operation, span, history)
    if span.events:
        events.fill(operation, span, history)
    # Where the question is withheld, a blank answer is withheld too, and not an empty reply.
    answer = operation.output
    if answer and answer.text == "" and operation.input and not any(map(_has_content, operation.input)):
        operation.output = answer._replace(text=None)
        operation.input = tuple(message._replace(text=None) for message in operation.input)
    return operation


def _has_content(message: Message) -> bool:
    return bool(message.text) or any(request.arguments for request in message.requests)


def agent_name(span: Span, kind: OperationKind, dialect: Dialect) -> str:
    return str(span.attributes.get("gen_ai.agent.name") or dialect.agent_name(span, kind) or "")
