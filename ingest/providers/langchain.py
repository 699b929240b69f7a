"""LangChain's messages and content blocks, as its Python and JavaScript libraries serialize them."""

from typing import Any

from ingest.common.values import first
from ingest.model import Role
from ingest.providers.parts import KeyPath, Provider, call, context, media, result, served_call, text, unseen

_ROLES: dict[str, Role] = {"human": "user", "ai": "assistant"}
_MESSAGE_TYPES = {"human", "ai", "system", "tool", "function", "chat", "generic", "developer"}
_GENERATION: KeyPath = ("generations", 0, 0)
_METADATA: KeyPath = (*_GENERATION, "message", "kwargs", "response_metadata")


def as_chat_message(item: dict[str, Any]) -> dict[str, Any] | None:
    """Return a LangChain message in OpenAI's chat format, or None if the item is not one."""
    fields = item
    kind = item.get("type")
    if kind == "constructor":
        fields = item.get("kwargs") or {}
        kind = item["id"][-1]  # JavaScript gives the type only as the name of the class.
    elif isinstance(item.get("data"), dict):
        fields = item["data"]
    kind = str(kind).removesuffix("Chunk").removesuffix("Message").lower()
    if kind not in _MESSAGE_TYPES or "content" not in fields:
        return None
    return {"role": kind} | fields


def with_provider_fields(message: dict[str, Any]) -> dict[str, Any]:
    """Return the message with `invalid_tool_calls` added to `tool_calls`.

    If it has neither, any calls or refusal under `additional_kwargs` are copied to the top level.
    """
    extra = message.get("additional_kwargs") or {}
    calls = [*(message.get("tool_calls") or ()), *(message.get("invalid_tool_calls") or ())]
    if calls:
        return message | {"tool_calls": calls}
    return message | {key: extra[key] for key in ("tool_calls", "function_call", "refusal") if extra.get(key)}


PROVIDER = Provider(
    parts={
        **dict.fromkeys(("text", "refusal"), text),
        **dict.fromkeys(("image", "video", "audio", "file"), media),
        **dict.fromkeys(("tool_call", "tool_call_chunk", "invalid_tool_call"), call),
        **dict.fromkeys(("server_tool_call", "server_tool_call_chunk"), served_call),
        **dict.fromkeys(("server_tool_result", "server_tool_call_result"), result),
        **dict.fromkeys(("reasoning", "input_json_delta"), unseen),
        "text-plain": lambda block: context(first(block, "text")) or ["[file]"],
    },
    roles=_ROLES,
    answer_paths=((*_GENERATION, "message"), (*_GENERATION, "text")),
    finish_paths=(
        (*_GENERATION, "generation_info", "finish_reason"),
        (*_GENERATION, "generationInfo", "finish_reason"),
        (*_METADATA, "incomplete_details", "reason"),
        *((*_METADATA, key) for key in ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")),
        *(("response_metadata", key) for key in ("finish_reason", "stop_reason")),
    ),
    usage_paths=((*_GENERATION, "message", "kwargs", "usage_metadata"), ("llm_output", "token_usage")),
)
