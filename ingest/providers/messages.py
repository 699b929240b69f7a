"""Parsing of message lists, in any provider's format, into `Message`."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from ingest.common.values import first
from ingest.model import Message, Role, ServedCall, ToolRequest
from ingest.providers import KEYED_PARTS, PARTS, ROLES, anthropic, langchain, openai
from ingest.providers.parts import Part, Unknown, call_id, content_text, request, result_message, result_text, unseen

_REASONING = re.compile("reason|think|thought", re.IGNORECASE)


def read_messages(items: Any, default_role: Role = "user") -> list[Message]:
    """Parse a list of messages, a single message or plain text."""
    messages: list[Message] = []
    for item in items if isinstance(items, list) else [items]:
        for message in _read_item(item, default_role):
            _append(message, messages)
    return messages


def _read_item(item: Any, default_role: Role) -> Sequence[Message]:
    if isinstance(item, dict) and (message := _read_common_form(item)):
        return [message]
    match item:
        case {"role": role} if role:
            return _read_message(item)
        case dict():
            return _read_roleless(item, default_role)
        case [str(role), str(said)] if role in ROLES:
            return _read_message({"role": role, "content": said})
        case list():
            return read_messages(item, default_role)
        case None:
            return []
        case _:
            return [Message(default_role, content_text(item))]


def _read_common_form(item: dict[str, Any]) -> Message | None:
    """Parse a single-part message of the GenAI conventions, or return None. A fast path for the commonest input."""
    parts = item.get("parts")
    if not (isinstance(parts, list) and len(parts) == 1 and isinstance(parts[0], dict)):
        return None
    (part,) = parts
    form = item.get("role"), part.get("type")
    said = part.get("content")
    if form == ("user", "text") and isinstance(said, str) and len(item) == 2:
        return Message("user", content_text(said))
    if form == ("assistant", "text") and isinstance(said, str) and "tool_calls" not in item:
        return Message("assistant", content_text(said))
    if form == ("assistant", "tool_call") and item.keys() <= {"role", "parts", "finish_reason"}:
        return Message("assistant", "", (request(part),))
    return result_message(part) if form == ("tool", "tool_call_response") else None


def _read_roleless(item: dict[str, Any], default_role: Role) -> Sequence[Message]:
    if message := langchain.as_chat_message(item):
        return _read_message(message)
    is_message = item.get("type") in (None, "message") and not item.keys().isdisjoint(
        ("content", "parts", "tool_calls")
    )
    if is_message:
        return _read_message(item | {"role": default_role})
    parts = _read_part(item)
    is_call = any(isinstance(part, ToolRequest | ServedCall) for part in parts)
    return _assemble("assistant" if is_call else default_role, parts) if parts else []


def _read_message(item: dict[str, Any]) -> Sequence[Message]:
    given_role = str(item["role"]).rpartition(".")[2].lower()
    role = ROLES.get(given_role)
    content = first(item, "parts", "content")
    if role is None:
        return [Message("context", result_text(content), unknown=(f"role:{given_role}",))]
    # OpenInference flattens Anthropic's result into a user's message that has the id of a call.
    if role == "tool" or (role == "user" and item.get("tool_call_id")):
        return _read_results(item, content)
    if role != "assistant":
        parts = _read_parts(content)
        # A message may have nothing in it but an approval.
        return _assemble(role, parts) if parts or not content else []
    if "additional_kwargs" in item or "invalid_tool_calls" in item:
        item = langchain.with_provider_fields(item)
    parts = _read_parts(content or openai.said_beside_content(item) or content)
    # LangChain lists a tool call both among the parts and in `tool_calls`.
    beside = openai.requests_beside_content(item)
    named_ids = {asked.call_id for asked in beside if asked.call_id}
    parts = [part for part in parts if not (isinstance(part, ToolRequest) and part.call_id in named_ids)]
    return _assemble(role, [*parts, *beside])


def _read_results(item: dict[str, Any], content: Any) -> Sequence[Message]:
    parts = _read_parts(content) if isinstance(content, list) else []
    results = [part for part in parts if isinstance(part, Message) and part.role == "tool"]
    if results or (content and not parts and "parts" in item):
        return results
    # A tool may return any list, so only a list that is called `parts` is read as parts.
    text = _joined(parts) if "parts" in item and parts else result_text("" if content is None else content)
    return [Message("tool", text, call_id=call_id(item), is_error=item.get("status") == "error")]


def _read_parts(content: Any) -> list[Part]:
    if isinstance(content, list):
        if any(first(item, "citations") for item in content):
            content = anthropic.with_cited_text_joined(content)
        return [part for item in content for part in _read_part(item)]
    if isinstance(content, dict) and str(content.get("type")) in PARTS:
        return list(_read_part(content))
    return [] if content is None else [content_text(content)]


def _read_part(item: Any) -> Sequence[Part]:
    if not isinstance(item, dict):
        return [content_text(item)]
    kind = item.get("type")
    if kind is None:
        return _read_keyed_part(item)
    if read := PARTS.get(str(kind)):
        return read(item)
    if kind == "non_standard":  # LangChain wraps a provider's own block.
        return _read_part(item.get("value"))
    return _unknown(str(kind))


def _read_keyed_part(item: dict[str, Any]) -> Sequence[Part]:
    if item.get("thought"):
        return []
    given = {key: value for key, value in item.items() if value is not None}
    for key, read in KEYED_PARTS.items():
        if key in given and read is not unseen:
            return read(given[key] if isinstance(given[key], dict) else item)
    return next((_unknown(key) for key in given if key not in KEYED_PARTS), [])


def _unknown(kind: str) -> list[Part]:
    return [] if _REASONING.search(kind) else [Unknown(kind)]


def _joined(parts: Sequence[Part]) -> str | None:
    if None in parts:
        return None
    return "\n".join(part for part in parts if part and isinstance(part, str))


def _assemble(role: Role, parts: Sequence[Part]) -> list[Message]:
    """Return the tool results and context found among the parts, followed by the message that the rest form."""
    text = _joined(parts)
    others = [part for part in parts if isinstance(part, Message)]
    unknown = tuple(f"part:{part.kind}" for part in parts if isinstance(part, Unknown))
    if unknown and not text:
        text = None  # Unrecognised content must not pass for an empty message.
    requests = tuple(part for part in parts if isinstance(part, ToolRequest))
    served = tuple(part for part in parts if isinstance(part, ServedCall))
    if others and not (text or unknown or requests or served):
        return others
    if role == "system":
        text = text and sys.intern(text)  # Thousands of open sessions share one prompt.
    message = Message(role, text, requests, served=served, unknown=unknown)
    if role != "assistant":
        return [*others, message]
    contexts = [other for other in others if other.role == "context"]
    return [*contexts, with_served_results(message, [other for other in others if other.role == "tool"])]


def with_served_results(answer: Message, results: Sequence[Message]) -> Message:
    """Attach tool results that came in the model's own response, and mark their calls as run by the provider."""
    if not results:
        return answer
    requests = list(answer.requests)
    served = list(answer.served)
    for result in results:
        waiting = [call for call in served if call.result is None] + requests
        call = next((call for call in waiting if call.call_id == result.call_id), None)
        # The call may have been in an earlier response.
        name, arguments = (call.name, call.arguments) if call else ("", None)
        answered = ServedCall(name, result.call_id, arguments, result.text, result.is_error)
        if isinstance(call, ServedCall):
            served[served.index(call)] = answered
        else:
            served.append(answered)
            requests = [asked for asked in requests if asked is not call]
    return answer._replace(requests=tuple(requests), served=tuple(served))


def _append(message: Message, messages: list[Message]) -> None:
    """Append a message, or merge it into the last: the Responses API has separate items for text and each call."""
    before = messages[-1] if messages else None
    if before and before.role == message.role == "assistant" and _continues_answer(before, message):
        messages[-1] = joined_answer(before, message)
    else:
        messages.append(_as_result(message, messages) if message.unknown else message)


def _as_result(message: Message, earlier: list[Message]) -> Message:
    """Convert a message to a tool result if its role is the name of a tool just called, as Langfuse writes results."""
    asker = next((other for other in reversed(earlier) if other.role != "tool"), message)
    for asked in asker.requests:
        if message.unknown == (f"role:{asked.name.rpartition('.')[2].lower()}",):
            return Message("tool", message.text, tool_name=asked.name)
    return message


def _continues_answer(before: Message, item: Message) -> bool:
    """Return whether an item continues the preceding answer. Text after text or after a call starts a new one."""
    return not item.text or not (before.text or before.requests)


def joined_answer(before: Message, after: Message) -> Message:
    return Message(
        role="assistant",
        text="\n".join(filter(None, (before.text, after.text))) or after.text,
        requests=before.requests + after.requests,
        served=before.served + after.served,
        unknown=before.unknown + after.unknown,
    )
