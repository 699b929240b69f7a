"""The `Provider` table, part readers that several providers share, and conversion of content to text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ingest.common.values import as_text, first
from ingest.model import Message, Role, ServedCall, ToolRequest
from ingest.providers.blobs import without_blobs

# Placeholders that libraries write in place of redacted content.
_WITHHELD = {"__REDACTED__", "<elided>", "<REDACTED>", "redacted-by-litellm"}
_TEXT_BLOCK_KEYS = {"type", "text", "json", "cache_control", "citations", "annotations", "meta", "_meta", "id"}


class Unknown(NamedTuple):
    """A content part whose type is in no provider's table."""

    kind: str


# None is redacted text. A `Message` is a tool result, or context such as a retrieved document.
Part = str | None | ToolRequest | ServedCall | Message | Unknown
PartReader = Callable[[dict[str, Any]], Sequence[Part]]

# The model finished, waits for tools, hit a token limit, or was stopped by a filter or a fault.
FinishKind = Literal["complete", "tools", "limit", "stopped"]
KeyPath = tuple[str | int, ...]


@dataclass(slots=True, frozen=True)
class Provider:
    """One provider's message format.

    - `parts`: a reader for each value of a part's `type`. Providers that share a type must share its reader.
    - `keyed_parts`: a reader for each key that identifies a part with no `type`.
    - `finish_kinds`: the meaning of each finish reason, in lower case.
    - `*_paths`: where a whole response has its answer, finish reason and token usage.
    """

    parts: Mapping[str, PartReader] = field(default_factory=dict)
    keyed_parts: Mapping[str, PartReader] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    finish_kinds: Mapping[str, FinishKind] = field(default_factory=dict)
    answer_paths: tuple[KeyPath, ...] = ()
    finish_paths: tuple[KeyPath, ...] = ()
    usage_paths: tuple[KeyPath, ...] = ()


def unseen(part: dict[str, Any]) -> list[Part]:
    """Ignore a part that the user does not see and a reply cannot cite, such as reasoning or a cache marker."""
    return []


def text(part: dict[str, Any]) -> list[Part]:
    return [content_text(first(part, "content", "text", "refusal") or "")]


def media(part: dict[str, Any]) -> list[Part]:
    if transcript := part.get("transcript"):
        return [content_text(transcript)]
    modality = part.get("modality") or str(part["type"]).removesuffix("_url")
    return [f"[{modality}]"]


def note(modality: str) -> PartReader:
    return lambda part: [f"[{modality}]"]


def context(value: Any) -> list[Part]:
    """Return a context message for model input that the user did not write."""
    return [Message("context", result_text(value))] if value else []


def summary(part: dict[str, Any]) -> list[Part]:
    return context(part.get("content"))


def call_id(part: dict[str, Any]) -> str:
    return str(first(part, "call_id", "toolCallId", "toolUseId", "tool_use_id", "tool_call_id", "id") or "")


def request(part: dict[str, Any]) -> ToolRequest:
    function = part.get("function") or part.get("custom") or part
    name = first(function, "name", "toolName", "tool_name")
    arguments = first(function, "arguments", "input", "args", "server_tool_call", "inputs")
    return ToolRequest(str(name or ""), call_id(part), content_text(arguments))


def call(part: dict[str, Any]) -> list[Part]:
    return [request(part)]


def served_call(part: dict[str, Any]) -> list[Part]:
    """Read a server-side tool call, whose result is a later part."""
    asked = request(part)
    return [ServedCall(asked.name or str(part["type"]), asked.call_id, asked.arguments)]


def result(part: dict[str, Any]) -> list[Part]:
    return [result_message(part)]


def result_message(part: dict[str, Any]) -> Message:
    value = first(part, "response", "result", "output", "outputs", "content", "server_tool_call_response", "error")
    failed = bool(first(part, "is_error", "isError", "error", "exception")) or part.get("status") in ("error", "failed")
    if isinstance(value, dict):  # Anthropic's server tools and the AI SDK signal failure in the value's type.
        value_type = str(value.get("type"))
        failed = failed or value_type.endswith("_error") or value_type.startswith("error-")
    return Message("tool", result_text(value), call_id=call_id(part), is_error=failed)


def content_text(value: Any) -> str | None:
    """Return any content as text, with a placeholder for each base64 blob. Return None if it is missing or redacted."""
    text = value if type(value) is str else as_text(value)
    if text is None or (len(text) < 20 and text in _WITHHELD):
        return None
    return without_blobs(text)


def result_text(value: Any) -> str | None:
    """Return a tool result as text, without the wrapping that frameworks add."""
    if isinstance(value, dict) and value.keys() == {"type", "value"}:
        value = value["value"]
    if isinstance(value, list) and value and all(_is_text_block(item) for item in value):
        return "\n".join(content_text(first(item, "text", "json")) or "" for item in value)
    return content_text(value)


def _is_text_block(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if item.get("type") == "text":
        return "text" in item and item.keys() <= _TEXT_BLOCK_KEYS
    return item.keys() - {"type"} in ({"text"}, {"json"})
