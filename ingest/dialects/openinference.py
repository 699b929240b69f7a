"""Reads Arize's OpenInference.

It spends several attributes on each message, so a long conversation passes the SDK's limit of 128 and loses some.
The raw request and response in `input.value` and `output.value` then stand in.
"""

import sys
from typing import Any

import jmespath

from ingest.common.values import as_text, first, parse
from ingest.dialects.base import Dialect, fill_from_function, indexed
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader, content_text, read_messages, read_output, read_request
from ingest.providers.usage import fill_usage, fill_usage_from_attributes

_KINDS: dict[str, OperationKind] = {"LLM": "model", "TOOL": "tool", "RETRIEVER": "retrieval", "AGENT": "agent"}
_MESSAGE_PREFIXES = ("llm.input_messages.", "llm.output_messages.")
# This tries, in turn, OpenAI's two APIs, LangChain's models, and the two forms of a LangGraph step.
_ANSWER = jmespath.compile(
    "choices[0].message || output || generations[0][0].message"
    " || (([0].update.messages || messages)[?type == 'ai'] | [-1])"
)
_FINISH_REASON = jmespath.compile("choices[0].finish_reason || generations[0][0].generation_info.finish_reason")


def _kind(span: Span) -> OperationKind | None:
    if declared := span.attributes.get("openinference.span.kind"):
        if declared == "CHAIN" and span.is_root:
            return "agent"
        return _KINDS.get(str(declared))
    if span.lost_attributes:
        if any(key.startswith(_MESSAGE_PREFIXES) for key in span.attributes):
            return "model"
        if any(key.startswith("retrieval.documents.") for key in span.attributes):
            return "retrieval"
    return None


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    if operation.kind == "model":
        _fill_input(operation, span, history)
        _fill_output(operation, span)
        return
    attributes = span.attributes
    given = attributes.get("input.value")
    operation.name = str(attributes.get("tool.name") or span.name)
    fill_from_function(operation, given, returned=attributes.get("output.value"))
    if operation.kind == "agent" and not operation.input:
        read_request(operation, given, history)
    elif operation.kind == "retrieval" and (documents := indexed(attributes, "retrieval.documents.")):
        operation.result = content_text([_document(item) for item in documents.values()])
    elif operation.kind == "tool":
        _unwrap_result(operation)


def _document(item: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix("document."): value for key, value in item.items()}


def _unwrap_result(operation: Operation) -> None:
    result = operation.result or ""
    if result.startswith('{"graph"'):
        operation.result = None  # A LangGraph handoff returns the graph's whole state; the history has the result.
    elif result.startswith('{"type": "tool", "data"'):  # LangChain's tools return a message.
        serialized, _ = parse(result)
        for message in read_messages(serialized):
            operation.result = message.text
            operation.call_id = message.call_id
            if message.is_error and not operation.error:
                operation.error = "error"


def _raw(span: Span, key: str) -> Any:
    """Returns a raw payload. One that the limit dropped may still be on the step of a graph that made the call."""
    value = span.attributes.get(key)
    if value is None and span.wrapper:
        outer = span.wrapper.attributes.get(key)
        if '"messages"' in str(outer):
            return outer
    return value


def _fill_input(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    items = indexed(attributes, "llm.input_messages.")
    if span.lost_attributes or not items:
        read_request(operation, _raw(span, "input.value"), history)
    if items and (not operation.input or operation.input_cut):
        messages = [_message(item) for item in items.values() if "message.role" in item]
        operation.input = history.share(read_messages(messages))
        operation.input_cut = span.lost_attributes and _lost_newest_message(attributes, items)
    if tools := indexed(attributes, "llm.tools."):
        schemas = [tool.get("tool.json_schema") for tool in tools.values()]
        operation.tool_definitions = sys.intern(as_text(schemas) or "")


def _lost_newest_message(attributes: dict[str, Any], inputs: dict[int, dict[str, Any]]) -> bool:
    """Says whether the limit took the newest input: writing began with it, or stopped before the output."""
    message_keys = [key for key in attributes if key.startswith(_MESSAGE_PREFIXES)]
    input_keys = [key for key in message_keys if key.startswith("llm.input")]
    newest_first = len(inputs) > 1 and input_keys[0].startswith(f"llm.input_messages.{max(inputs)}.")
    return newest_first or message_keys == input_keys


def _fill_output(operation: Operation, span: Span) -> None:
    attributes = span.attributes
    items = [_message(item) for item in indexed(attributes, "llm.output_messages.").values()]
    response: Any = {}
    if span.lost_attributes or not items or "llm.token_count.prompt" not in attributes:
        response, operation.output_cut = parse(_raw(span, "output.value"))
    answer = _ANSWER.search(response)
    if answer and not (items and operation.output_cut):
        operation.output, _ = read_output(answer)
    else:
        operation.output, _ = read_output(items)
        operation.output_cut = False
    usage = first(response, "usage") or first(first(answer, "data", "kwargs"), "usage_metadata")
    fill_usage_from_attributes(operation, attributes, "llm.token_count.")
    fill_usage(operation, usage)
    operation.name = str(attributes.get("llm.model_name") or first(response, "model") or "")
    operation.finish_reason = str(attributes.get("llm.finish_reason") or _FINISH_REASON.search(response) or "")


def _message(item: dict[str, Any]) -> dict[str, Any]:
    """Returns the attributes of one message as a message in OpenAI's chat format."""
    parts = []
    for part in indexed(item, "message.contents.").values():
        part_type = part.get("message_content.type", "text")
        if part_type != "tool_use":  # Such a part is repeated under `tool_calls`.
            parts.append({"type": part_type, "text": part.get("message_content.text")})
    calls = [_tool_call(call) for call in indexed(item, "message.tool_calls.").values()]
    return {
        "role": item.get("message.role", "assistant"),
        "content": item.get("message.content", parts or None),
        "tool_call_id": item.get("message.tool_call_id"),
        "tool_calls": calls,
    }


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    return {key: first(call, f"tool_call.{key}", f"tool_call.function.{key}") for key in ("id", "name", "arguments")}


def _agent_name(span: Span, kind: OperationKind) -> Any:
    attributes = span.attributes
    if name := attributes.get("agent.name"):
        return name
    metadata, _ = parse(attributes.get("metadata"))
    if name := first(metadata, "lc_agent_name"):
        return name
    return span.name if attributes.get("openinference.span.kind") == "AGENT" else None


DIALECT = Dialect(kind=_kind, fill=_fill, agent_name=_agent_name)
