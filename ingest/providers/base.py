"""Defines what a provider is, and the readers of the parts that several write alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ingest.common.values import first
from ingest.model import Message, Role, ServedCall, ToolRequest
from ingest.providers.content import content_text, result_text


class Unknown(NamedTuple):
    """This is a part of a type that no provider's table has."""

    kind: str


# A text is None where it was withheld. A message is a tool's result, or context such as a document.
Part = str | None | ToolRequest | ServedCall | Message | Unknown
PartReader = Callable[[dict[str, Any]], Sequence[Part]]

# The model finished, waits for tools, hit a token limit, or was stopped by a filter or a fault.
Ending = Literal["complete", "tools", "limit", "stopped"]
KeyPath = tuple[str | int, ...]


@dataclass(slots=True, frozen=True)
class Provider:
    """This is one provider's way of writing messages.

    `parts` has a reader for each value of a part's `type`. Providers that share a type must share its reader.
    `keyed_parts` has one for each key by which a part with no `type` is known.
    `endings` has the meaning of each finish reason, in lower case.
    The paths say where a whole response keeps its answer, its finish reason and its token counts.
    """

    parts: Mapping[str, PartReader] = field(default_factory=dict)
    keyed_parts: Mapping[str, PartReader] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    endings: Mapping[str, Ending] = field(default_factory=dict)
    answer_paths: tuple[KeyPath, ...] = ()
    finish_paths: tuple[KeyPath, ...] = ()
    usage_paths: tuple[KeyPath, ...] = ()


def unseen(part: dict[str, Any]) -> list[Part]:
    """Reads what neither the user sees nor a reply can cite, such as reasoning or a cache marker."""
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
    """Reads text that the model was given and the user did not write."""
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
    """Reads a call that the provider runs itself. Its result is a later part."""
    asked = request(part)
    return [ServedCall(asked.name or str(part["type"]), asked.call_id, asked.arguments)]


def result(part: dict[str, Any]) -> list[Part]:
    return [result_message(part)]


def result_message(part: dict[str, Any]) -> Message:
    value = first(part, "response", "result", "output", "outputs", "content", "server_tool_call_response", "error")
    failed = bool(first(part, "is_error", "isError", "error", "exception")) or part.get("status") in ("error", "failed")
    if isinstance(value, dict):  # Anthropic's own tools and the AI SDK tell of a failure by the type of the value.
        value_type = str(value.get("type"))
        failed = failed or value_type.endswith("_error") or value_type.startswith("error-")
    return Message("tool", result_text(value), call_id=call_id(part), is_error=failed)
