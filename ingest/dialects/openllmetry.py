"""Traceloop's OpenLLMetry: its decorators, and the indexed message attributes of its older versions."""

import sys
from typing import Any

from ingest.common.values import as_text, parse
from ingest.dialects.base import SESSION_NAMES, USER_NAMES, Dialect, indexed
from ingest.dialects.functions import fill_from_function
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Event, Span
from ingest.providers.history import HistoryReader
from ingest.providers.messages import read_messages
from ingest.providers.parts import content_text
from ingest.providers.payloads import read_answer

_KINDS: dict[str, OperationKind] = {"tool": "tool", "workflow": "agent", "agent": "agent"}
_PROPERTY = "traceloop.association.properties."


def _kind(span: Span) -> OperationKind | None:
    attributes = span.attributes
    if attributes.get("llm.request.type") == "chat" or "gen_ai.completion.0.role" in attributes:
        return "model"
    if "gen_ai.prompt.0.role" in attributes and attributes.get("gen_ai.operation.name") == "chat":
        return "model"
    if span.events and span.events[0].name == "db.query.result":
        return "retrieval"
    return _KINDS.get(str(attributes.get("traceloop.span.kind")))


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    if operation.kind == "model":
        _fill_model_call(operation, attributes, history)
    elif operation.kind == "retrieval":  # A vector store's span has an event for each hit.
        operation.name = span.name
        operation.result = content_text([_hit(event) for event in span.events])
    else:
        operation.name = str(attributes.get("traceloop.entity.name") or "")
        given = attributes.get("traceloop.entity.input")
        returned = attributes.get("traceloop.entity.output")
        fill_from_function(operation, given, returned)


def _hit(event: Event) -> dict[str, Any]:
    """Return a vector search hit's attributes, keyed by the last part of each name."""
    return {key.rpartition(".")[2]: value for key, value in event.attributes.items()}


def _fill_model_call(operation: Operation, attributes: dict[str, Any], history: HistoryReader) -> None:
    # The attribute limit drops the oldest attributes, and may leave half a message.
    prompts = [_message(item) for item in indexed(attributes, "gen_ai.prompt.").values() if "role" in item]
    operation.input = history.share(read_messages(prompts))
    if choices := indexed(attributes, "gen_ai.completion."):
        choice = choices[min(choices)]
        operation.finish_reason = str(choice.get("finish_reason") or "")
        if operation.input or "content" in choice or "tool_calls.0.name" in choice:
            operation.output = read_answer(_message(choice) | {"role": "assistant"})
    if functions := indexed(attributes, "llm.request.functions."):
        operation.tool_definitions = sys.intern(as_text(list(functions.values())) or "")


def _message(item: dict[str, Any]) -> dict[str, Any]:
    content = item.get("content")
    if isinstance(content, str) and content.startswith('[{"type"'):
        content, _ = parse(content)
    # Koog writes tool calls this way, under any role.
    elif isinstance(content, str) and content.startswith('[{"function"'):
        return {"role": "assistant", "tool_calls": parse(content)[0]}
    return item | {"content": content, "tool_calls": list(indexed(item, "tool_calls.").values())}


def _agent_name(span: Span, kind: OperationKind) -> Any:
    if span.attributes.get("traceloop.span.kind") == "agent":
        return span.attributes.get("traceloop.entity.name")
    return None


DIALECT = Dialect(
    kind=_kind,
    fill=_fill,
    agent_name=_agent_name,
    marks=("llm.request.type", "gen_ai.completion.0.role", "gen_ai.prompt.0.role", "traceloop.span.kind"),
    session_keys=tuple(_PROPERTY + name for name in SESSION_NAMES),
    user_keys=tuple(_PROPERTY + name for name in USER_NAMES),
)
