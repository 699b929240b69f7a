"""Arize's OpenInference.

Each message takes several attributes, so a long conversation exceeds the SDK's limit of 128 and some are dropped. The
raw request and response in `input.value` and `output.value` are then used instead.
"""

import re
import sys
from typing import Any

import jmespath

from ingest.common.values import as_text, dig, first, parse
from ingest.dialects.base import Dialect, indexed
from ingest.dialects.functions import fill_from_function
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.messages import read_messages
from ingest.providers.openai import SERVED_CALLS
from ingest.providers.parts import content_text
from ingest.providers.payloads import fill_request, fill_response, is_messages, is_whole_response, read_answer
from ingest.providers.usage import fill_usage, fill_usage_from_attributes

_KINDS: dict[str, OperationKind] = {"LLM": "model", "TOOL": "tool", "RETRIEVER": "retrieval", "AGENT": "agent"}
_MESSAGE_PREFIXES = ("llm.input_messages.", "llm.output_messages.")
# A step of LangGraph returns its messages in one of these two forms.
_STEP_ANSWER = jmespath.compile("([0].update.messages || messages)[?type == 'ai'] | [-1]")
_HANDOFF = "handoff to "


def _kind(span: Span) -> OperationKind | None:
    if declared := span.attributes.get("openinference.span.kind"):
        if declared == "CHAIN" and span.is_root:
            return "agent"
        if declared == "LLM" and span.scope.endswith("llama_index") and not _calls_a_model(span):
            return None
        return _KINDS.get(str(declared))
    if span.lost_attributes:
        if any(key.startswith(_MESSAGE_PREFIXES) for key in span.attributes):
            return "model"
        if any(key.startswith("retrieval.documents.") for key in span.attributes):
            return "retrieval"
    return None


def _calls_a_model(span: Span) -> bool:
    """Return whether a span has messages or tokens. LlamaIndex gives the kind LLM to every method of a model class."""
    return any(key.startswith((*_MESSAGE_PREFIXES, "llm.prompts", "llm.token_count.")) for key in span.attributes)


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    if operation.kind == "model":
        _fill_input(operation, span, history)
        _fill_output(operation, span)
        if span.scope.endswith("llama_index"):
            _parse_react(operation)
        return
    attributes = span.attributes
    operation.name = str(attributes.get("tool.name") or span.name)
    if operation.kind == "tool" and operation.name.startswith(_HANDOFF):
        # OpenAI's Agents SDK names the tool call after the target agent. The span's input and output are only agent
        # names.
        operation.name = "transfer_to_" + re.sub(r"\W", "_", operation.name.removeprefix(_HANDOFF)).lower()
        return
    fill_from_function(operation, attributes.get("input.value"), returned=attributes.get("output.value"))
    if operation.kind != "tool" and (documents := indexed(attributes, "retrieval.documents.")):
        operation.result = content_text([_document(item) for item in documents.values()])


def _parse_react(call: Operation) -> None:
    """Reduce ReAct output to the text after `Answer:`, which is all that LlamaIndex's ReActAgent shows the user.

    The agent's own span is no help: it has a truncated Python repr.
    """
    if call.output and (text := call.output.text or "").startswith("Thought:"):
        _, has_answer, answer = text.partition("\nAnswer:")
        call.is_scratchpad = "\nAction:" in text
        if has_answer and not call.is_scratchpad:
            call.output = call.output._replace(text=answer.strip())


def _document(item: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix("document."): value for key, value in item.items()}


def _raw(span: Span, key: str) -> Any:
    """Return a raw payload attribute, falling back to the parent graph step's if the attribute limit dropped it."""
    value = span.attributes.get(key)
    if value is None and span.wrapper:
        outer = span.wrapper.attributes.get(key)
        if '"messages"' in str(outer):
            return outer
    return value


def _fill_input(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    items = indexed(attributes, "llm.input_messages.")
    # Anthropic and Bedrock put several tool results in one user message, and the attributes keep only the last.
    may_lack_results = any(_is_result_as_user(item) for item in items.values())
    has_no_content = not any(key.startswith("message.content") for item in items.values() for key in item)
    raw = _raw(span, "input.value")
    if (span.lost_attributes or may_lack_results or has_no_content) and "ChatMessage(role=" not in str(raw)[:100]:
        fill_request(operation, raw, history)
    if not items and not operation.input:  # A text completion.
        prompts = attributes.get("llm.prompts") or attributes.get("llm.prompts.0.prompt.text")
        operation.input = history.share(read_messages(prompts))
    if items and (not operation.input or operation.input_cut):
        messages = [_message(item) for item in items.values() if "message.role" in item]
        operation.input = history.share(read_messages(messages))
        operation.input_cut = span.lost_attributes and _lost_newest_message(attributes, items)
    if not span.lost_attributes and (tools := indexed(attributes, "llm.tools.")):
        schemas = [tool.get("tool.json_schema") for tool in tools.values()]
        operation.tool_definitions = sys.intern(as_text(schemas) or "")


def _is_result_as_user(item: dict[str, Any]) -> bool:
    return item.get("message.role") == "user" and "message.tool_call_id" in item


def _lost_newest_message(attributes: dict[str, Any], inputs: dict[int, dict[str, Any]]) -> bool:
    """Return whether the attribute limit may have dropped the newest input message.

    That is assumed if the messages were written newest first, or if no output message survived.
    """
    message_keys = [key for key in attributes if key.startswith(_MESSAGE_PREFIXES)]
    input_keys = [key for key in message_keys if key.startswith("llm.input")]
    newest_first = len(inputs) > 1 and input_keys[0].startswith(f"llm.input_messages.{max(inputs)}.")
    return newest_first or message_keys == input_keys


def _fill_output(operation: Operation, span: Span) -> None:
    attributes = span.attributes
    operation.name = str(attributes.get("llm.model_name") or "")
    operation.finish_reason = str(attributes.get("llm.finish_reason") or "")
    if not operation.finish_reason:  # Bedrock's instrumentor has it among the request's parameters.
        parameters, _ = parse(attributes.get("llm.invocation_parameters"))
        operation.finish_reason = str(first(parameters, "stop_reason") or "")
    fill_usage_from_attributes(operation, attributes, "llm.token_count.")
    items = [_message(item) for item in indexed(attributes, "llm.output_messages.").values()]
    raw = _raw(span, "output.value")
    response, cut = parse(raw)
    if step_answer := span.wrapper and _STEP_ANSWER.search(response):
        fill_usage(operation, dig(step_answer, "data", "usage_metadata"))
        operation.output = read_answer(step_answer, cut)
        operation.output_cut = cut
    elif is_whole_response(response) or is_messages(response) or not (items or cut or span.wrapper):
        fill_response(operation, raw)
    else:
        operation.output_cut = cut
    # Flattened messages lack server-side tool calls, so use them only if the raw response is missing or truncated.
    if items and (operation.output is None or operation.output_cut):
        operation.output = read_answer(items)
        operation.output_cut = False


def _message(item: dict[str, Any]) -> dict[str, Any]:
    """Return one message's flattened attributes in OpenAI's chat format."""
    parts = []
    for part in indexed(item, "message.contents.").values():
        part_type = part.get("message_content.type", "text")
        if part_type != "tool_use":  # Such a part is repeated under `tool_calls`.
            parts.append({"type": part_type, "text": part.get("message_content.text")})
    calls = [_tool_call(call) for call in indexed(item, "message.tool_calls.").values()]
    parts += [call | {"type": call["name"], "name": None} for call in calls if call["name"] in SERVED_CALLS]
    return {
        "role": item.get("message.role", "assistant"),
        "content": item.get("message.content") or parts or item.get("message.content"),
        "tool_call_id": item.get("message.tool_call_id"),
        "tool_calls": [call for call in calls if call["name"] not in SERVED_CALLS],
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


DIALECT = Dialect(kind=_kind, fill=_fill, agent_name=_agent_name, marks=("openinference.span.kind",))
