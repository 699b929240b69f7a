"""Reads messages in the shapes that libraries pass through: GenAI, OpenAI, Anthropic, Gemini, Bedrock, Vercel,
LangChain.
"""

import re
import sys
from collections.abc import Iterable
from typing import Any

import orjson

from ingest.common.values import as_text, first, parse
from ingest.model import Message, Operation, ToolRequest

_ROLES = {"developer": "system", "human": "user", "model": "assistant", "ai": "assistant", "function": "tool"}
_TEXT_PARTS = {"text", "input_text", "output_text", "refusal", "compaction"}
_CALL_PARTS = {"tool_call", "tool-call", "tool_use", "function_call", "function", "server_tool_call"}
_RESULT_PARTS = {
    *("tool_call_response", "tool-result", "tool_result", "function_call_output", "server_tool_call_response")
}
_HIDDEN_PARTS = {"reasoning", "thinking", "redacted_thinking", "reasoningContent"}
_MEDIA_PARTS = {"blob", "file", "uri", "image", "image_url", "input_image", "input_audio", "input_file", "document"}
# Gemini and Bedrock name a part by its only key.
_KEYED_PARTS = {
    "text": "text",
    "content": "text",
    "function_call": "tool_call",
    "functionCall": "tool_call",
    "toolUse": "tool_call",
    "function_response": "tool_call_response",
    "functionResponse": "tool_call_response",
    "toolResult": "tool_call_response",
    "reasoningContent": "reasoning",
}
# Libraries put these in place of content that they were told to hide.
_WITHHELD = {"__REDACTED__", "<elided>"}
_BLOB = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,[A-Za-z0-9+/=]+|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1024,}=*")


def content_text(value: Any) -> str | None:
    """Returns any content as text, with a note in place of each blob."""
    text = value if type(value) is str else as_text(value)
    if text is None or (len(text) < 16 and text in _WITHHELD):
        return None
    if len(text) < 512 and ";base64," not in text:
        return text
    if ";base64," in text or _may_hold_bare_base64(text):
        return _BLOB.sub(lambda match: f"[{match[1] or 'binary'}]", text)
    return text


def _may_hold_bare_base64(text: str) -> bool:
    """Looks for a stretch with no space and no quote, which is cheap and spares nearly all text the search."""
    for start in range(0, len(text) - 511, 512):
        stretch = text[start : start + 512]
        if " " not in stretch and '"' not in stretch:
            return True
    return False


def result_text(value: Any) -> str | None:
    """Returns a tool's result, without the wrapping that frameworks add."""
    if isinstance(value, dict) and value.keys() == {"type", "value"}:
        value = value["value"]
    if isinstance(value, list) and value and all(_is_wrapper(item) for item in value):
        return "\n".join(content_text(first(item, "text", "json")) or "" for item in value)
    return content_text(value)


def _is_wrapper(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() - {"type"} in ({"text"}, {"json"})


def read_messages(items: Any, default_role: str = "user") -> list[Message]:
    """Reads a list of messages, one message, or plain text."""
    if not isinstance(items, list):
        items = [items]
    messages: list[Message] = []
    for item in items:
        if isinstance(item, dict):
            _read_message(item, default_role, messages)
        elif isinstance(item, list):
            messages += read_messages(item, default_role)
        elif item is not None:
            messages.append(Message(default_role, content_text(item)))
    return messages


def read_output(value: Any) -> tuple[Message | None, bool]:
    """Returns a model's answer, and whether it was cut short. Of several choices, agents use the first."""
    items, cut = parse(value)
    answer = next((message for message in read_messages(items, "assistant") if message.role != "tool"), None)
    if answer is None or (cut and not answer.text and not answer.requests):
        return None, cut
    if answer.role != "assistant":
        answer = answer._replace(role="assistant")
    return answer, cut


def _read_message(item: dict[str, Any], default_role: str, messages: list[Message]) -> None:
    match item:  # The first two cases are the commonest shapes, which need none of the general reader's work.
        case {"role": "user", "parts": [{"type": "text", "content": str(said)}]} if len(item) == 2:
            messages.append(Message("user", content_text(said)))
        case {"role": "assistant", "parts": [{"type": "text", "content": str(said)}]} if "tool_calls" not in item:
            _add_answer(Message("assistant", content_text(said)), messages)
        case _:
            _read_any_message(item, default_role, messages)


def _read_any_message(item: dict[str, Any], default_role: str, messages: list[Message]) -> None:
    kind = item.get("type")
    if "role" not in item:
        if kind == "constructor" or isinstance(item.get("data"), dict):  # LangChain serializes in these two ways.
            item = {"type": kind} | (first(item, "kwargs", "data") or {})
            kind = item["type"]
        elif kind in _CALL_PARTS or kind in _RESULT_PARTS or kind in _HIDDEN_PARTS:  # The Responses API has bare parts.
            item = {"role": "assistant", "parts": [item]}
    role: Any = item.get("role")
    if not role:
        kind_is_role = kind in _ROLES or kind in ("system", "tool")
        role = kind if kind_is_role else default_role
    role = _ROLES.get(role, role)
    content = first(item, "parts", "content", "refusal")
    texts: list[str | None] = []
    requests = [_request(call) for call in item.get("tool_calls") or ()]
    if legacy_call := item.get("function_call"):
        requests.append(_request(legacy_call))
    results: list[Message] = []
    if isinstance(content, list):
        for part in content:
            _read_part(part, texts, requests, results)
    elif content is not None:
        texts.append(content_text(content))
    text = "\n".join(filter(None, texts)) if None not in texts else None
    if role == "tool" and not results:
        call_id = str(first(item, "tool_call_id", "id") or "")
        if isinstance(content, list) and "parts" not in item:
            text = result_text(content)
        results.append(Message("tool", text, call_id=call_id, is_error=item.get("status") == "error"))
    elif role == "assistant":
        # Anthropic-style parts and `tool_calls` can name the same call; LangChain sends both.
        unique = {request.call_id or index: request for index, request in enumerate(requests)}
        if len(unique) < len(requests) and item.get("tool_calls") and isinstance(content, list):
            requests = list(unique.values())
        if text or requests or (not results and kind not in _HIDDEN_PARTS):
            _add_answer(Message(role, text, tuple(requests)), messages)
    elif role == "system":
        messages.append(Message(role, text and sys.intern(text)))  # Thousands of open sessions share one prompt.
    elif role != "tool" and (text or not results):
        results.append(Message("user", text))
    messages += results


def _add_answer(answer: Message, messages: list[Message]) -> None:
    """Adds an answer, or joins it to the last: the Responses API has an item for the text and one for each call."""
    before = messages[-1] if messages else None
    if before and before.role == "assistant" and _continues_answer(before, answer):
        messages[-1] = Message("assistant", before.text or answer.text, before.requests + answer.requests)
    else:
        messages.append(answer)


def _continues_answer(before: Message, item: Message) -> bool:
    """Says whether an item belongs to the answer before it. Text that follows text or a call begins a new answer."""
    return not item.text or not (before.text or before.requests)


def _read_part(part: Any, texts: list[str | None], requests: list[ToolRequest], results: list[Message]) -> None:
    if not isinstance(part, dict):
        texts.append(content_text(part))
        return
    kind = part.get("type")
    if kind is None:
        key = next((key for key in _KEYED_PARTS if part.get(key) is not None), None)
        if not part or part.get("thought"):
            kind = "reasoning"
        elif key:
            kind = _KEYED_PARTS[key]
        else:
            kind = "blob"
        if key and isinstance(part[key], dict):
            part = part[key]
    if kind in _TEXT_PARTS:
        texts.append(content_text(first(part, "content", "text", "refusal") or ""))
    elif kind in _CALL_PARTS:
        requests.append(_request(part))
    elif kind in _RESULT_PARTS:
        result = first(part, "response", "result", "output", "content", "server_tool_call_response")
        failed = bool(part.get("is_error")) or part.get("status") == "error"
        results.append(Message("tool", result_text(result), call_id=_call_id(part), is_error=failed))
    elif kind in _MEDIA_PARTS:
        modality = part.get("modality") or kind.removesuffix("_url")
        texts.append(f"[{modality}]")
    elif kind not in _HIDDEN_PARTS:
        texts.append("[attachment]")


def _call_id(part: dict[str, Any]) -> str:
    return str(first(part, "call_id", "toolCallId", "toolUseId", "tool_use_id", "id") or "")


def _request(call: dict[str, Any]) -> ToolRequest:
    function = call.get("function") or call
    arguments = first(function, "arguments", "input", "args", "server_tool_call")
    name = str(first(function, "name", "toolName") or "")
    return ToolRequest(name, _call_id(call), content_text(arguments))


class HistoryReader:
    """Reads the inputs of one session's model calls. Most of each is the one before, and is not parsed again."""

    __slots__ = ("_digest", "_length", "_messages", "_shared", "_text")

    def __init__(self) -> None:
        self._text = ""  # This is the last input, without its closing bracket.
        self._length = 0
        self._digest = 0
        self._messages: tuple[Message, ...] = ()
        self._shared: dict[Message, Message] = {}

    def end_turn(self) -> None:
        """Keeps only a hash of the last input, which is too large to keep for every open session."""
        if self._text:
            self._digest = hash(self._text)
            self._text = ""

    def read(self, value: Any) -> tuple[tuple[Message, ...], bool]:
        """Returns the messages of an input, and whether the newest were cut off."""
        if not isinstance(value, str):
            return self.share(read_messages(value)), False
        if self._extends_last_input(value):
            try:
                added = orjson.loads("[" + value[self._length + 1 :])
            except orjson.JSONDecodeError:
                pass
            else:
                messages = self._messages + self.share(read_messages(added))
                self._remember(value, messages)
                return messages, False
        items, cut = parse(value)
        if cut and isinstance(items, list):
            # The message in which the cut fell is kept only if some of its text came through.
            last = [message for message in read_messages(items[-1:]) if message.text and message.role != "assistant"]
            return self.share(read_messages(items[:-1]) + last), True
        messages = self.share(read_messages(items))
        if isinstance(items, list) and items:
            self._remember(value, messages)
        return messages, cut

    def share(self, messages: Iterable[Message]) -> tuple[Message, ...]:
        """Returns the session's one copy of each message, however often it is resent."""
        return tuple([self._shared.setdefault(message, message) for message in messages])

    def _extends_last_input(self, text: str) -> bool:
        known = self._length
        if not known or text[known : known + 1] != ",":
            return False
        if self._text:
            return text.startswith(self._text)
        return hash(text[:known]) == self._digest

    def _remember(self, text: str, messages: tuple[Message, ...]) -> None:
        self._length = len(text) - 1
        self._text = text[:-1]
        self._messages = messages


def read_request(operation: Operation, value: Any, history: HistoryReader) -> None:
    """Fills in the input of a call, from a list of messages or from the whole request to the provider."""
    if not (isinstance(value, str) and value.startswith("{")):
        operation.input, operation.input_cut = history.read(value)
        return
    request, operation.input_cut = parse(value)
    prompt = first(request, "system", "instructions")
    messages = read_messages({"role": "system", "content": prompt}) if prompt else []
    items = first(request, "messages", "input", "contents", "prompt")
    if operation.input_cut and isinstance(items, list):
        # The cut may have fallen in a later key, such as the tools, and left the messages whole.
        operation.input_cut = next(reversed(request.values())) is items
        if items and isinstance(items[0], list):  # LangChain sends a batch of one conversation.
            items = items[0]
        if operation.input_cut:
            items = items[:-1]
    operation.input = history.share(messages + read_messages(items))
    if tools := first(request, "tools"):
        operation.tool_definitions = sys.intern(as_text(tools) or "")
