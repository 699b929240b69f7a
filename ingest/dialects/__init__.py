"""Mapping of each instrumentation library's span attributes to an `Operation`.

One module per library defines a `Dialect` (see `base`). `classify` below picks the dialect for a span, and `read`
applies it. `genai`, the OpenTelemetry GenAI conventions, is the fallback for all. `events`, `functions` and `errors`
read what several libraries write alike. `spring.py` is a short example to copy.
"""

import re

from ingest.common.values import first
from ingest.dialects import (
    adk,
    claude_code,
    errors,
    events,
    genai,
    laminar,
    langfuse,
    langsmith,
    litellm,
    mlflow,
    openinference,
    openllmetry,
    spring,
    vercel,
    voice,
)
from ingest.dialects.base import Dialect
from ingest.model import Message, Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader

# The GenAI conventions come last: most libraries set some of those attributes beside their own.
_DIALECTS = (
    openinference.DIALECT,
    litellm.DIALECT,
    openllmetry.DIALECT,
    vercel.DIALECT,
    langfuse.DIALECT,
    adk.DIALECT,
    langsmith.DIALECT,
    mlflow.DIALECT,
    laminar.DIALECT,
    spring.DIALECT,
    claude_code.DIALECT,
    voice.LIVEKIT,
    voice.PIPECAT,
    genai.DIALECT,
)
_MARKS = {mark for dialect in _DIALECTS for mark in dialect.marks}
_WITHOUT_MARKS = tuple(dialect for dialect in _DIALECTS if not dialect.marks)

SESSION_KEYS = dict.fromkeys(key for dialect in (genai.DIALECT, *_DIALECTS) for key in dialect.session_keys)
USER_KEYS = dict.fromkeys(key for dialect in (genai.DIALECT, *_DIALECTS) for key in dialect.user_keys)

_KIND_KEYS = (
    *("openinference.span.kind", "langfuse.observation.type", "traceloop.span.kind", "langsmith.span.kind"),
    *("gen_ai.operation.name", mlflow.SPAN_TYPE),
)
_GUARDRAIL_KINDS = re.compile("guardrail|evaluator|reranker", re.IGNORECASE)
_PLANNING_KINDS = re.compile(r"plan|(?:\w+_)?memory(?:_\w+)?", re.IGNORECASE)
_MODEL_CALL_KEYS = {
    *(
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "gen_ai.output.messages",
        "gen_ai.input.messages",
    ),
    *("gen_ai.response.finish_reasons", "llm.token_count.completion", "ai.usage.completionTokens"),
}
_NO_CHAT = re.compile("embed|rerank|speech|transcri|tts|stt|image|moderation|chain|prompt", re.IGNORECASE)


def classify(span: Span) -> tuple[OperationKind, Dialect] | None:
    """Return a span's operation kind and the first dialect that recognises it, or None if it is not a GenAI span."""
    is_plain = not (span.events or span.lost_attributes) and _MARKS.isdisjoint(span.attributes)
    for dialect in _WITHOUT_MARKS if is_plain else _DIALECTS:
        if kind := dialect.kind(span):
            is_no_call = (kind == "tool" and adk.is_merged_summary(span)) or langsmith.is_template(span)
            return None if is_no_call else (kind, dialect)
    return None


def declared_kinds(span: Span) -> list[str]:
    """Return the span kinds that a span declares in its attributes, one for each convention that it follows."""
    return [str(span.attributes[key]) for key in _KIND_KEYS if key in span.attributes]


def is_guardrail(kinds: list[str]) -> bool:
    """Return whether any declared kind is a guardrail, an evaluator or a reranker."""
    return any(map(_GUARDRAIL_KINDS.search, kinds))


def is_planning(kinds: list[str]) -> bool:
    """Return whether any declared kind is planning or a memory operation, whose output no user sees."""
    return any(map(_PLANNING_KINDS.fullmatch, kinds))


def may_have_answer(span: Span) -> bool:
    """Return whether a span has attributes typical of a model call, such as output tokens."""
    return not _MODEL_CALL_KEYS.isdisjoint(span.attributes)


def unknown_operation(span: Span) -> str | None:
    """Return an unrecognised span's declared kind, else its name; None for a clear non-chat, such as an embedding."""
    declared = str(first(span.attributes, *_KIND_KEYS) or "")
    return None if is_guardrail([declared]) or _NO_CHAT.search(declared) else declared or span.name


def read(span: Span, kind: OperationKind, dialect: Dialect, history: HistoryReader) -> Operation:
    """Read a span with its dialect, then fill empty fields from the GenAI attributes and the span's events."""
    operation = Operation(kind, span.id, start=span.start, end=max(span.start, span.end), error=span.error)
    if span.events:
        events.restore_moved_content(span)
        events.lift_details(span)
    dialect.fill(operation, span, history)
    if dialect is not genai.DIALECT:
        genai.DIALECT.fill(operation, span, history)
    if span.events:
        events.fill(operation, span, history)
    if operation.error or span.events:
        operation.error_type = errors.error_type(span, operation.error)
    # If the input is redacted, a blank output is redacted too, and is not an empty reply.
    answer = operation.output
    if answer and answer.text == "" and operation.input and not any(map(_has_content, operation.input)):
        operation.output = answer._replace(text=None)
        operation.input = tuple(message._replace(text=None) for message in operation.input)
    return operation


def _has_content(message: Message) -> bool:
    return bool(message.text) or any(request.arguments for request in message.requests)


def agent_name(span: Span, kind: OperationKind, dialect: Dialect) -> str:
    return str(span.attributes.get("gen_ai.agent.name") or dialect.agent_name(span, kind) or "")
