"""The Vercel AI SDK up to version 6. From version 7 it follows the GenAI conventions, except for the session id."""

import sys

from ingest.common.values import as_text, first, parse
from ingest.dialects.base import SESSION_NAMES, USER_NAMES, Dialect
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.parts import content_text
from ingest.providers.payloads import fill_request, read_answer
from ingest.providers.usage import fill_usage_from_attributes

_CALLS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_KINDS: dict[str, OperationKind] = {
    "ai.toolCall": "tool",
    **dict.fromkeys(_CALLS, "agent"),
    **{f"{call}.{step}": "model" for call in _CALLS for step in ("doGenerate", "doStream")},
}
_METADATA = ("ai.telemetry.metadata.", "ai.settings.context.")


def _kind(span: Span) -> OperationKind | None:
    return _KINDS.get(str(span.attributes.get("ai.operationId")))


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    if operation.kind == "tool":
        operation.name = str(attributes.get("ai.toolCall.name") or "")
        operation.call_id = str(attributes.get("ai.toolCall.id") or "")
        operation.arguments = content_text(first(attributes, "ai.toolCall.args", "ai.toolCall.input"))
        operation.result = content_text(first(attributes, "ai.toolCall.result", "ai.toolCall.output"))
        return
    operation.name = str(first(attributes, "ai.response.model", "ai.model.id") or "")
    operation.response_id = str(attributes.get("ai.response.id") or "")
    operation.finish_reason = str(attributes.get("ai.response.finishReason") or "")
    fill_usage_from_attributes(operation, attributes, "ai.usage.")
    operation.tool_definitions = sys.intern(as_text(attributes.get("ai.prompt.tools")) or "")
    fill_request(operation, first(attributes, "ai.prompt.messages", "ai.prompt"), history)
    text = first(attributes, "ai.response.text", "ai.response.object")
    calls, operation.output_cut = parse(attributes.get("ai.response.toolCalls"))
    if text is not None or calls:
        parts = [{"type": "tool-call"} | call for call in calls or ()]
        operation.output = read_answer({"role": "assistant", "content": [text or "", *parts]})


DIALECT = Dialect(
    kind=_kind,
    fill=_fill,
    agent_name=lambda span, kind: span.attributes.get("ai.telemetry.functionId"),
    marks=("ai.operationId",),
    session_keys=tuple(prefix + name for prefix in _METADATA for name in SESSION_NAMES),
    user_keys=tuple(prefix + name for prefix in _METADATA for name in USER_NAMES),
)
