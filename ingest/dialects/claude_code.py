"""Claude Code's spans, which are identified by name and have reply text only with detailed tracing."""

import re
from typing import Any

from ingest.common.values import first
from ingest.dialects.base import Dialect
from ingest.model import Message, Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.parts import content_text
from ingest.providers.usage import fill_usage

_KINDS: dict[str, OperationKind] = {
    "claude_code.interaction": "agent",
    "claude_code.llm_request": "model",
    "claude_code.tool": "tool",
    "claude_code.tool.execution": "tool",  # Has the outcome of its parent tool span, and is merged into it.
}
_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_creation_tokens": "cache_creation_input_tokens",
}
_HEADING = re.compile(r"^\[TOOL (?:INPUT|RESULT): [^\]]*\]\n")


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    if str(attributes.get("success")).lower() == "false":
        operation.error = operation.error or str(attributes.get("error") or "error")
    if operation.kind == "model":
        _fill_model_call(operation, attributes)
    elif operation.kind == "tool":
        _fill_tool(operation, span)
    elif "user_prompt" in attributes:
        operation.input = (Message("user", content_text(attributes["user_prompt"])),)


def _fill_model_call(operation: Operation, attributes: dict[str, Any]) -> None:
    operation.name = str(attributes.get("model") or "")
    operation.response_id = str(attributes.get("request_id") or "")
    operation.finish_reason = str(attributes.get("stop_reason") or "")
    # A request outside any interaction does housekeeping, such as naming the session.
    operation.aside = attributes.get("llm_request.context") == "standalone"
    fill_usage(operation, {name: attributes.get(key) for key, name in _USAGE.items()})
    if str(attributes.get("response.has_tool_call")).lower() == "true":
        operation.finish_reason = operation.finish_reason or "tool_use"
    if said := attributes.get("response.model_output"):
        operation.output = Message("assistant", content_text(said))


def _fill_tool(operation: Operation, span: Span) -> None:
    attributes = span.attributes
    operation.name = str(attributes.get("tool_name") or "")
    operation.call_id = str(attributes.get("tool_use_id") or "")
    output = next((event.attributes for event in span.events if event.name == "tool.output"), None)
    operation.arguments = _without_heading(attributes.get("tool_input"))
    operation.result = _without_heading(attributes.get("new_context") or first(output, "output", "content", "diff"))


def _without_heading(value: Any) -> str | None:
    text = content_text(value)
    return text and _HEADING.sub("", text)


DIALECT = Dialect(kind=lambda span: _KINDS.get(span.name), fill=_fill)
