"""Parsing of a model call's input and output, from a message list or a provider's whole request or response."""

import functools
import sys
from collections.abc import Iterable
from typing import Any

from ingest.common.values import as_text, dig, first, parse
from ingest.model import Message, Operation, ServedCall
from ingest.providers import PARTS, PROVIDERS, gemini, langchain
from ingest.providers.history import HistoryReader
from ingest.providers.messages import joined_answer, read_messages, with_served_results
from ingest.providers.parts import KeyPath, content_text
from ingest.providers.usage import fill_usage

# Bedrock's `output.message` is nested in the Responses API's `output`, so longer paths are tried first.
_ANSWER_PATHS = sorted((path for item in PROVIDERS for path in item.answer_paths), key=len, reverse=True)
_FINISH_PATHS = [*(path for item in PROVIDERS for path in item.finish_paths), ("finish_reason",), (0, "finish_reason")]
_USAGE_PATHS = [path for item in PROVIDERS for path in item.usage_paths]


def read_prompt(value: Any) -> list[Message]:
    """Parse system instructions that are sent apart from the history, as text, parts or whole messages."""
    if not value:
        return []
    is_message = first(dig(value, 0) or value, "parts", "role") is not None
    messages = read_messages(value if is_message else {"role": "system", "content": value}, "system")
    return [message._replace(role="system") for message in messages]


def prompt_in(request: Any) -> Any:
    keys = ("system", "instructions", "system_instruction", "systemInstruction")
    return first(request, *keys) or first(first(request, "config"), *keys)


def fill_request(operation: Operation, value: Any, history: HistoryReader) -> None:
    """Set the operation's input messages and tool definitions."""
    if not (isinstance(value, str) and value.startswith("{")):
        operation.input, operation.input_cut = history.read(value)
        return
    request, operation.input_cut = parse(value)
    items = first(request, "messages", "input", "contents", "prompt", "prompts")
    if operation.input_cut and isinstance(items, list):
        # The truncation may be in a later key, such as the tools, leaving the messages complete.
        operation.input_cut = next(reversed(request.values())) is items
        if items and isinstance(items[0], list):  # LangChain sends a batch of one conversation.
            items = items[0]
        if operation.input_cut:
            items = items[:-1]
    operation.input = history.share(read_prompt(prompt_in(request)) + read_messages(items))
    if tools := first(request, "tools") or first(first(request, "config", "toolConfig"), "tools"):
        operation.tool_definitions = sys.intern(as_text(tools) or "")


def fill_response(operation: Operation, value: Any) -> None:
    """Set the operation's output, and its finish reason, model, response id and usage where those are still empty."""
    if value is None:
        return
    response, cut = parse(value)
    operation.output_cut = cut
    if not cut and _is_genai_answer(response):
        operation.output = read_answer(response)
        operation.finish_reason = operation.finish_reason or str(response[0].get("finish_reason") or "")
        return
    if isinstance(response, list) and first(dig(response, 0), "message") and first(response[0], "index") is not None:
        response = {"choices": response}  # Laminar records OpenAI's choices without the response around them.
    if is_whole_response(response):
        operation.output = read_answer(_first_at(response, _ANSWER_PATHS), cut)
    elif cut or is_messages(response):
        operation.output = read_answer(response, cut)
    else:  # The model answered in plain text, or with JSON of its own.
        operation.output = Message("assistant", content_text(value))
        return
    if operation.output is None and not cut and _first_at(response, gemini.PROVIDER.finish_paths):
        operation.output = Message("assistant", "")  # Gemini leaves out the content of an answer that it blocked.
    if sources := _first_at(response, gemini.GROUNDING_PATHS):
        search = ServedCall("google_search", result=content_text(sources))
        operation.output = operation.output and operation.output._replace(served=(*operation.output.served, search))
    operation.finish_reason = operation.finish_reason or str(_first_at(response, _FINISH_PATHS) or "")
    if usage := _first_at(response, _USAGE_PATHS):
        fill_usage(operation, usage)
        operation.response_id = operation.response_id or str(first(response, "id", "responseId") or "")
        operation.name = operation.name or str(first(response, "model", "model_version", "modelVersion") or "")


def _is_genai_answer(value: Any) -> bool:
    """Return whether a value is one assistant message of the GenAI conventions, so no provider path need be tried."""
    message = value[0] if isinstance(value, list) and len(value) == 1 else None
    if not isinstance(message, dict) or not message.keys() <= {"role", "parts", "finish_reason"}:
        return False
    return message.get("role") == "assistant" and isinstance(message.get("parts"), list)


def is_whole_response(value: Any) -> bool:
    """Return whether a value is a provider's complete response object rather than just its messages."""
    if isinstance(first(value, "choices", "candidates", "generations"), list):
        return all(isinstance(item, dict | list) for item in first(value, "choices", "candidates", "generations"))
    output = first(value, "output")
    is_refusal = first(value, "promptFeedback", "prompt_feedback") or (first(value, "error") and len(value) == 1)
    if is_refusal or (
        isinstance(output, list) and first(dig(output, 0), "type") and first(value, "status", "object", "usage")
    ):
        return True
    return is_messages(first(output, "message") or output)


def _first_at(value: Any, paths: Iterable[KeyPath]) -> Any:
    return next((found for path in paths if (found := dig(value, *path)) is not None), None)


def is_messages(value: Any) -> bool:
    is_list_of_items = isinstance(value, list) and str(first(dig(value, 0), "type")).endswith("_call")
    return value == [] or is_list_of_items or any(map(_is_message, value if isinstance(value, list) else [value]))


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    is_part = str(item.get("type")) in PARTS and not item.keys().isdisjoint(
        ("id", "call_id", "text", "content", "name")
    )
    if is_part or langchain.as_chat_message(item):
        return True
    if "content" in item and item.keys() <= {"content", "finish_reason", "index"}:
        return True
    has_content = not item.keys().isdisjoint(("content", "refusal", "function_call"))
    return "parts" in item or "tool_calls" in item or ("role" in item and (has_content or len(item) == 1))


def read_answer(items: Any, cut: bool = False) -> Message | None:
    """Return the model's answer: the first of several choices, or the items of one response joined."""
    items = items if isinstance(items, list) else [items]
    # What a model says on the way to its final answer is marked as commentary.
    if len(items) > 1 and any(first(item, "phase") == "final_answer" for item in items):
        items = [item for item in items if first(item, "phase") != "commentary"]
    messages = read_messages(items, "assistant")
    if len(messages) == 1 and messages[0].role == "assistant" and not cut:
        return messages[0]
    said = [_as_answer(message) for message in messages if _may_be_answer(message)]
    if not said:
        only_reasoned = bool(items) and not messages and not cut and items != [None]
        return Message("assistant", "") if only_reasoned else None
    is_one_response = any(first(item, "type") or first(item, "role") == "tool" for item in items)
    answer = functools.reduce(joined_answer, said) if is_one_response else said[0]
    if cut and not answer.text and not answer.requests:
        return None
    return with_served_results(answer, [message for message in messages if message.role == "tool"])


def _may_be_answer(message: Message) -> bool:
    return message.role not in ("tool", "context") or bool(message.unknown)


def _as_answer(message: Message) -> Message:
    if message.role == "context":  # An unrecognised role must not be taken for a reply.
        return Message("assistant", None, unknown=message.unknown)
    return message if message.role == "assistant" else message._replace(role="assistant")
