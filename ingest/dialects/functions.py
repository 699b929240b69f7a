"""Parsing of the arguments and return values that decorators and callbacks record for tools, retrievers and agents."""

import re
from typing import Any

from ingest.common.values import dig, first, parse
from ingest.model import Message, Operation
from ingest.providers import langchain
from ingest.providers.history import HistoryReader
from ingest.providers.messages import read_messages
from ingest.providers.parts import content_text, result_text
from ingest.providers.payloads import fill_request, is_messages

_QUESTION_KEYS = ("input", "question", "query", "user_input", "message")
_ANSWER_KEYS = ("output", "answer", "final_answer", "final_output", "response", "reply")
_CONTEXT_KEYS = (
    *("context", "contexts", "documents", "docs", "sources", "passages", "chunks"),
    *("source_documents", "input_documents", "retrieved_documents", "retrieved_docs", "retrieved_context"),
)
_PYTHON_REPR = re.compile(r"""\w+\(\w+=|\w+=['"\[{]|<[\w.]+ object|[\[{(]+'|None$""")
_BLOCK_LIST_STARTS = ('[{"text"', '[{"type"', '[{"json"')


def fill_from_function(operation: Operation, given: Any, returned: Any) -> None:
    if operation.kind == "agent":
        fill_question(operation, given)
        fill_shown_answer(operation, returned)
    else:
        operation.arguments = call_arguments(given)
        fill_result(operation, returned)


def call_arguments(value: Any) -> str | None:
    """Return a call's arguments as text, without the wrapping that decorators and callbacks add."""
    call, cut = parse(value)
    if cut or not isinstance(call, dict):
        return content_text(value)
    if "input_str" in call and "kwargs" in call:  # OpenLLMetry's record of a LangChain tool.
        return content_text(first(call, "inputs", "input_str"))
    if call.keys() not in ({"args", "kwargs"}, {"kwargs"}):
        return content_text(value)
    if not call.get("args"):
        return content_text(call["kwargs"])
    return content_text([*call["args"], *call["kwargs"].values()])


def fill_result(operation: Operation, returned: Any) -> None:
    """Set a tool's result from a return value, which may be quoted text, content blocks or a LangChain message."""
    content = content_text(returned)
    text = content or ""
    if text.startswith(('{"graph"', '{"output":{"graph"', '{"output": {"graph"')):
        return  # A LangGraph handoff returns the graph's whole state. The history has the result.
    is_wrapped = text.startswith(('"', *_BLOCK_LIST_STARTS)) or "tool_call_id" in text or '"kwargs"' in text
    if isinstance(returned, str) and not is_wrapped:
        operation.result = content
        return
    value, cut = parse(returned) if is_wrapped else (returned, False)
    if isinstance(value, dict) and value.keys() == {"output", "kwargs"}:
        value = returned = value["output"]
    if first(value, "tool_name") and "raw_output" in value:  # LlamaIndex's ToolOutput.
        operation.result = result_text(first(value, "blocks", "content", "raw_output"))
        operation.error = operation.error or ("error" if value.get("is_error") else "")
    elif message := _tool_message(value) or _tool_message(first(value, "output")):
        operation.result = message.text
        operation.call_id = operation.call_id or message.call_id
        operation.error = operation.error or ("error" if message.is_error else "")
    elif isinstance(value, str) or (isinstance(value, list) and not cut):
        operation.result = result_text(value)
    else:
        operation.result = result_text(returned)


def _tool_message(value: Any) -> Message | None:
    if not isinstance(value, dict):
        return None
    is_message = langchain.as_chat_message(value) or "tool_call_id" in value
    messages = read_messages(value, "tool") if is_message else []
    return next((message for message in messages if message.role == "tool"), None)


def fill_question(operation: Operation, given: Any) -> None:
    """Set an agent run's input, and any context that was passed with it."""
    inputs, cut = parse(given)
    inputs = first(inputs, "inputs") or inputs
    _fill_context(operation, first(inputs, "kwargs") or inputs)
    question = first(inputs, "args") or first(inputs, "kwargs") or inputs
    if isinstance(question, list) and len(question) == 1 and not is_messages(question):
        (question,) = question
    if isinstance(question, dict):
        only_value = next(iter(question.values())) if len(question) == 1 else None
        question = first(question, *_QUESTION_KEYS) or only_value
    if isinstance(question, str):
        operation.input = (Message("user", content_text(question)),)
        operation.input_cut = cut
    elif is_messages(inputs) or first(inputs, "messages"):
        fill_request(operation, given if cut else content_text(inputs), HistoryReader())


def fill_shown_answer(operation: Operation, returned: Any) -> None:
    """Set an agent run's output from its return value. A structure that is not a message goes in `arguments`."""
    outputs, operation.output_cut = parse(returned)
    outputs = first(outputs, "outputs") or outputs
    if first(outputs, "sources") is None:  # `sources` may be the model's own citations rather than retrieved context.
        _fill_context(operation, outputs)
    # CrewAI has the answer in `raw`, and its scratchpad in `messages`.
    keys = ("raw",) if isinstance(first(outputs, "raw"), str) else ("structured_response", "messages", *_ANSWER_KEYS)
    answer = first(outputs, *keys) or outputs
    if not isinstance(answer, dict | list):
        text = answer if isinstance(answer, str) else content_text(returned)
        # Quoted text that failed to parse was truncated.
        operation.output_cut |= text is returned and str(text).startswith('"')
        if text is not None and not _PYTHON_REPR.match(text):
            operation.output = Message("assistant", content_text(text))
    elif not is_messages(answer):
        operation.arguments = content_text(answer)
    elif not (operation.output_cut and len(answer) > 1 and isinstance(answer, list)):
        last = dig(read_messages(dig(answer, -1) or answer, "assistant"), -1)
        if last and last.role == "assistant" and not last.requests:
            operation.output = Message("assistant", last.text)


def _fill_context(operation: Operation, values: Any) -> None:
    if context := first(values, *_CONTEXT_KEYS):
        operation.result = content_text(context)
