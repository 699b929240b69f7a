"""Reads the OpenTelemetry GenAI conventions. This dialect fills only what another dialect has left empty."""

import sys
from typing import Any

from ingest.common.values import as_text, first, parse
from ingest.dialects.base import Dialect
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader, content_text, read_messages, read_output, result_text
from ingest.providers.usage import fill_usage_from_attributes

_KINDS: dict[str, OperationKind] = {
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
    "execute_tool": "tool",
    "retrieval": "retrieval",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
}


def _kind(span: Span) -> OperationKind | None:
    return _KINDS.get(str(span.attributes.get("gen_ai.operation.name")))


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    operation.error = operation.error or str(attributes.get("error.type") or "")
    if operation.kind == "tool":
        _fill_tool(operation, span.name, attributes)
    elif operation.kind == "retrieval":
        operation.name = operation.name or str(attributes.get("gen_ai.data_source.id") or "retrieval")
        operation.arguments = operation.arguments or content_text(attributes.get("gen_ai.retrieval.query.text"))
        operation.result = operation.result or content_text(attributes.get("gen_ai.retrieval.documents"))
    else:
        _fill_usage(operation, attributes)
        _fill_messages(operation, attributes, history)


def _fill_tool(operation: Operation, span_name: str, attributes: dict[str, Any]) -> None:
    if not operation.name:
        operation.name = str(attributes.get("gen_ai.tool.name") or span_name.removeprefix("execute_tool "))
    operation.call_id = operation.call_id or str(attributes.get("gen_ai.tool.call.id") or "")
    if operation.arguments is None:
        operation.arguments = content_text(attributes.get("gen_ai.tool.call.arguments"))
    if operation.result is None:
        result = attributes.get("gen_ai.tool.call.result")
        if isinstance(result, str) and result.startswith(('[{"text"', '[{"type"', '[{"json"')):
            blocks, cut = parse(result)
            if not cut:
                result = blocks
        operation.result = result_text(result)


def _fill_usage(operation: Operation, attributes: dict[str, Any]) -> None:
    operation.name = operation.name or str(first(attributes, "gen_ai.response.model", "gen_ai.request.model") or "")
    fill_usage_from_attributes(operation, attributes, "gen_ai.usage.")
    reasons = attributes.get("gen_ai.response.finish_reasons")
    if reasons and not operation.finish_reason:
        operation.finish_reason = str(reasons[0] if isinstance(reasons, list) else reasons)
    if definitions := attributes.get("gen_ai.tool.definitions"):
        operation.tool_definitions = sys.intern(as_text(definitions) or "")


def _fill_messages(operation: Operation, attributes: dict[str, Any], history: HistoryReader) -> None:
    if not operation.input and (messages := attributes.get("gen_ai.input.messages")):
        operation.input, operation.input_cut = history.read(messages)
    instructions = attributes.get("gen_ai.system_instructions")
    if instructions and not (operation.input and operation.input[0].role == "system"):
        system = read_messages({"role": "system", "parts": parse(instructions)[0]})
        operation.input = history.share(system) + operation.input
    if operation.output is None and (output := attributes.get("gen_ai.output.messages")):
        operation.output, operation.output_cut = read_output(output)


DIALECT = Dialect(
    kind=_kind, fill=_fill, session_keys=("gen_ai.conversation.id", "session.id"), user_keys=("user.id", "enduser.id")
)
