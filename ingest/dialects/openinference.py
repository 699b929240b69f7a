"""Arize's OpenInference.

It spends several attributes on each message, so a long conversation passes the SDK's limit of 128 and loses some.
The raw request and response in `input.value` and `output.value` then stand in.
"""

import sys
from typing import Any

import jmespath

from ingest.common.values import as_count, as_text, first, parse
from ingest.dialects.base import Dialect, fill_from_function, indexed
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader, content_text, read_messages, read_output, read_request

_KINDS: dict[str, OperationKind] = {"LLM": "model", "TOOL": "tool", "RETRIEVER": "retrieval", "AGENT": "agent"}
# In turn: OpenAI's two APIs, LangChain's models, and the two forms of a LangGraph step.
_ANSWER = jmespath.compile(
    "choices[0].message || output || generations[0][0].message"
    " || (([0].update.messages || messages)[?type == 'ai'] | [-1])"
)
_FINISH_REASON = jmespath.compile("choices[0].finish_reason || generations[0][0].generation_info.finish_reason")


def _kind(span: Span) -> OperationKind | None:
    if declared := span.attributes.get("openinference.span.kind"):
        return _KINDS.get(str(declared), "agent" if declared == "CHAIN" and span.is_root else None)
    if span.lost_attributes:
        if any(key.startswith(("llm.input_messages.", "llm.output_messages.")) for key in span.attributes):
            return "model"
        if any(key.startswith("retrieval.documents.") for key in span.attributes):
            return "retrieval"
    return None


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    given, returned = attributes.get("input.value"), attributes.get("output.value")
    if operation.kind == "model":
        _fill_input(operation, span, history)
        _fill_output(operation, span)
        return
    operation.name = str(attributes.get("tool.name") or span.name)
    fill_from_function(operation, given, returned)
    if operation.kind == "agent" and not operation.input:
        read_request(operation, given, history)
    elif operation.kind == "retrieval" and (documents := indexed(attributes, "retrieval.documents.")):
        operation.result = content_text(
            [{key.removeprefix("document."): value for key, value in item.items()} for item in documents.values()]
        )
    elif operation.kind == "tool" and (operation.result or "").startswith('{"graph"'):
        operation.result = None  # a LangGraph handoff returns the graph's whole state; the history has the result
    elif operation.kind == "tool" and (operation.result or "").startswith('{"type": "tool", "data"'):
        for message in read_messages(parse(operation.result)[0]):  # LangChain's tools return a message
            operation.result, operation.call_id = message.text, message.call_id
            operation.error = operation.error or ("error" if message.is_error else "")


def _raw(span: Span, key: str) -> Any:
    """A raw payload. One that the limit dropped may still be on the step of a graph that made the call."""
    value = span.attributes.get(key)
    if value is None and span.wrapper and '"messages"' in str(outer := span.wrapper.attributes.get(key)):
        return outer
    return value


def _fill_input(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    items = indexed(attributes, "llm.input_messages.")
    if span.lost_attributes or not items:
        read_request(operation, _raw(span, "input.value"), history)
    if items and (not operation.input or operation.input_cut):
        operation.input = history.share(
            read_messages([_message(item) for item in items.values() if "message.role" in item])
        )
        # The newest message is lost if writing stopped before the output, or began with the newest.
        keys = [key for key in attributes if key.startswith(("llm.input_messages.", "llm.output_messages."))]
        inputs = [key for key in keys if key.startswith("llm.input")]
        newest_first = len(items) > 1 and inputs[0].startswith(f"llm.input_messages.{max(items)}.")
        operation.input_cut = span.lost_attributes and (newest_first or keys == inputs)
    if tools := indexed(attributes, "llm.tools."):
        operation.tool_definitions = sys.intern(
            as_text([tool.get("tool.json_schema") for tool in tools.values()]) or ""
        )


def _fill_output(operation: Operation, span: Span) -> None:
    attributes = span.attributes
    items = [_message(item) for item in indexed(attributes, "llm.output_messages.").values()]
    response: Any = {}
    if span.lost_attributes or not items or "llm.token_count.prompt" not in attributes:
        response, operation.output_cut = parse(_raw(span, "output.value"))
    answer = _ANSWER.search(response)
    if answer and not (items and operation.output_cut):
        operation.output = read_output(answer)[0]
    else:
        operation.output, operation.output_cut = read_output(items)[0], False
    usage = first(response, "usage") or first(first(answer, "data", "kwargs"), "usage_metadata")
    operation.input_tokens = as_count(
        attributes.get("llm.token_count.prompt") or first(usage, "prompt_tokens", "input_tokens")
    )
    operation.output_tokens = as_count(
        attributes.get("llm.token_count.completion") or first(usage, "completion_tokens", "output_tokens")
    )
    operation.name = str(attributes.get("llm.model_name") or first(response, "model") or "")
    operation.finish_reason = str(attributes.get("llm.finish_reason") or _FINISH_REASON.search(response) or "")


def _message(item: dict[str, Any]) -> dict[str, Any]:
    parts = [
        {"type": part.get("message_content.type", "text"), "text": part.get("message_content.text")}
        for part in indexed(item, "message.contents.").values()
        if part.get("message_content.type") != "tool_use"  # repeated under `tool_calls`
    ]
    calls = [
        {name: first(call, f"tool_call.{name}", f"tool_call.function.{name}") for name in ("id", "name", "arguments")}
        for call in indexed(item, "message.tool_calls.").values()
    ]
    return {
        "role": item.get("message.role", "assistant"),
        "content": item.get("message.content", parts or None),
        "tool_call_id": item.get("message.tool_call_id"),
        "tool_calls": calls,
    }


def _agent_name(span: Span, kind: OperationKind) -> Any:
    attributes = span.attributes
    if name := attributes.get("agent.name") or first(parse(attributes.get("metadata"))[0], "lc_agent_name"):
        return name
    return attributes.get("openinference.span.kind") == "AGENT" and span.name


DIALECT = Dialect(_kind, _fill, _agent_name)
