"""Reads OpenAI's Chat Completions, which most other providers and gateways also speak."""

from typing import Any

from ingest.common.values import first, parse
from ingest.model import ToolRequest
from ingest.providers.base import Provider, call, media, request, text


def requests_beside_content(message: dict[str, Any]) -> list[ToolRequest]:
    calls = message.get("tool_calls") or []
    if older_form := message.get("function_call"):
        calls = [*calls, older_form]
    # A span event cannot hold a structure, so there each call is JSON text.
    return [request(parse(item)[0]) for item in calls]


def said_beside_content(message: dict[str, Any]) -> Any:
    return message.get("refusal") or first(message.get("audio"), "transcript")


PROVIDER = Provider(
    parts={
        **dict.fromkeys(("text", "refusal"), text),
        **dict.fromkeys(("image_url", "input_audio", "file"), media),
        **dict.fromkeys(("function", "custom"), call),
    },
    roles={"developer": "system", "function": "tool"},
    endings={"tool_calls": "tools", "function_call": "tools"},
    answer_paths=(("choices", 0, "message"), ("choices", 0, "text")),
    finish_paths=(("choices", 0, "finish_reason"),),
    usage_paths=(("usage",),),
)
