"""Traceloop's OpenLLMetry: its decorators, and the indexed messages of its older releases."""

import sys
from typing import Any

from ingest.common.values import as_text, parse
from ingest.dialects.base import SESSION_NAMES, USER_NAMES, Dialect, fill_from_function, indexed
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader, content_text, read_messages, read_output

_KINDS: dict[str, OperationKind] = {"tool": "tool", "workflow": "agent", "agent": "agent"}
_PROPERTY = "traceloop.association.properties."


def _kind(span: Span) -> OperationKind | None:
    attributes = span.attributes
    if attributes.get("llm.request.type") in ("chat", "completion") or "gen_ai.completion.0.role" in attributes:
        return "model"
    if span.events and span.events[0].name == "db.query.result":
        return "retrieval"
    return _KINDS.get(str(attributes.get("traceloop.span.kind")))


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    if operation.kind == "retrieval":  # a vector store, with an event for each hit
        hits = [{key.rpartition(".")[2]: value for key, value in event.attributes.items()} for event in span.events]
        operation.name, operation.result = span.name, content_text(hits)
        return
    if operation.kind != "model":
        operation.name = str(attributes.get("traceloop.entity.name") or "")
        fill_from_function(
            operation, attributes.get("traceloop.entity.input"), attributes.get("traceloop.entity.output")
        )
        return
    # The attribute limit drops the oldest attributes, and may leave half a message.
    prompts = [_message(item) for item in indexed(attributes, "gen_ai.prompt.").values() if "role" in item]
    operation.input = history.share(read_messages(prompts))
    for choice in list(indexed(attributes, "gen_ai.completion.").values())[:1]:
        operation.finish_reason = str(choice.get("finish_reason") or "")
        if operation.input or "content" in choice:
            operation.output = read_output(_message(choice) | {"role": "assistant"})[0]
    if functions := indexed(attributes, "llm.request.functions."):
        operation.tool_definitions = sys.intern(as_text(list(functions.values())) or "")


def _message(item: dict[str, Any]) -> dict[str, Any]:
    content = item.get("content")
    if isinstance(content, str) and content.startswith('[{"type"'):
        content = parse(content)[0]
    return item | {"content": content, "tool_calls": list(indexed(item, "tool_calls.").values())}


DIALECT = Dialect(
    _kind,
    _fill,
    lambda span, kind: (
        span.attributes.get("traceloop.span.kind") == "agent" and span.attributes.get("traceloop.entity.name")
    ),
    session_keys=tuple(_PROPERTY + name for name in SESSION_NAMES),
    user_keys=tuple(_PROPERTY + name for name in USER_NAMES),
)
