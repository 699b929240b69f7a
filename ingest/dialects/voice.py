"""The voice frameworks LiveKit and Pipecat, where they extend or predate the GenAI conventions."""

import sys
from typing import Any

from ingest.common.values import as_text, first
from ingest.dialects.base import Dialect
from ingest.model import Message, Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.parts import content_text

_LIVEKIT_KINDS: dict[str, OperationKind] = {"function_tool": "tool", "agent_turn": "agent", "llm_request": "model"}


def _livekit_value(span: Span, key: str) -> Any:
    return first(span.attributes, f"lk.pii.{key}", f"lk.{key}")


def _livekit_kind(span: Span) -> OperationKind | None:
    kind = _LIVEKIT_KINDS.get(span.name)
    return kind if kind and any(key.startswith("lk.") for key in span.attributes) else None


def _fill_livekit(operation: Operation, span: Span, history: HistoryReader) -> None:
    if operation.kind == "tool":
        operation.name = str(_livekit_value(span, "function_tool.name") or "")
        operation.call_id = str(_livekit_value(span, "function_tool.id") or "")
        operation.arguments = content_text(_livekit_value(span, "function_tool.arguments"))
        operation.result = content_text(_livekit_value(span, "function_tool.output"))
        if str(_livekit_value(span, "function_tool.is_error")).lower() == "true":
            operation.error = operation.error or "error"
    elif operation.kind == "agent":
        if question := _livekit_value(span, "user_input"):
            operation.input = (Message("user", content_text(question)),)
        if spoken := _livekit_value(span, "response.text"):
            operation.output = Message("assistant", content_text(spoken))


def _pipecat_kind(span: Span) -> OperationKind | None:
    attributes = span.attributes
    return "model" if "input" in attributes and attributes.get("gen_ai.operation.name") == "chat" else None


def _fill_pipecat(operation: Operation, span: Span, history: HistoryReader) -> None:
    """Fill a Pipecat model call. Its output has only spoken text, so tool calls are recovered from the next input."""
    attributes = span.attributes
    operation.input, operation.input_cut = history.read(attributes["input"])
    if "output" in attributes:
        operation.output = Message("assistant", content_text(attributes["output"]))
    operation.tool_definitions = sys.intern(as_text(attributes.get("tools")) or "")


LIVEKIT = Dialect(kind=_livekit_kind, fill=_fill_livekit)
PIPECAT = Dialect(kind=_pipecat_kind, fill=_fill_pipecat, marks=("input",), session_keys=("conversation.id",))
