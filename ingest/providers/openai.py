"""OpenAI's Chat Completions API, which most providers and gateways also speak, and its Responses API.

In the Responses API, each tool call and each result is a separate item with no role.
"""

from typing import Any

from ingest.common.values import first, parse
from ingest.model import NOT_SHOWN, Message, ServedCall, ToolRequest
from ingest.providers.parts import (
    Part,
    Provider,
    call,
    call_id,
    content_text,
    context,
    media,
    request,
    result,
    result_text,
    summary,
    text,
    unseen,
)

# Server-side tools of the Responses API: one item has both the call and its result.
SERVED_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")
# Client-side tools of the Responses API: the result is a later item whose type ends in `_output`.
_BUILT_IN_CALLS = (
    *("computer_call", "local_shell_call", "shell_call", "apply_patch_call", "clock_call", "program"),
    *("video_metadata_call", "video_read_call"),
)
_UNSEEN = (
    *("reasoning", "reasoning_deadline", "additional_tools", "configuration_update"),
    *("compaction_trigger", "item_reference"),
)


def requests_beside_content(message: dict[str, Any]) -> list[ToolRequest]:
    calls = message.get("tool_calls") or []
    if older_form := message.get("function_call"):
        calls = [*calls, older_form]
    # Span event attributes cannot be nested, so there each call is JSON text.
    return [request(parse(item)[0]) for item in calls]


def said_beside_content(message: dict[str, Any]) -> Any:
    return message.get("refusal") or first(message.get("audio"), "transcript")


CHAT_COMPLETIONS = Provider(
    parts={
        **dict.fromkeys(("text", "refusal"), text),
        **dict.fromkeys(("image_url", "input_audio", "file"), media),
        **dict.fromkeys(("function", "custom"), call),
    },
    roles={"developer": "system", "function": "tool"},
    finish_kinds={"tool_calls": "tools", "function_call": "tools"},
    answer_paths=(("choices", 0, "message"), ("choices", 0, "text")),
    finish_paths=(("choices", 0, "finish_reason"),),
    usage_paths=(("usage",),),
)


def _name(item: dict[str, Any]) -> str:
    return str(item.get("name") or item["type"].removesuffix("_call"))


def _arguments(item: dict[str, Any]) -> str | None:
    return content_text(first(item, "arguments", "action", "actions", "operation", "queries", "code"))


def _served(item: dict[str, Any]) -> list[Part]:
    failed = bool(item.get("error")) or item.get("status") == "failed"
    outcome = result_text(first(item, "error", "output", "outputs", "results", "result"))
    if outcome is None and item.get("status") == "completed":
        outcome = NOT_SHOWN
    # An approved call takes the id of its approval request.
    known_as = item.get("approval_request_id") or call_id(item)
    served = ServedCall(_name(item), known_as, _arguments(item), outcome, failed)
    shows_an_image = item["type"] == "image_generation_call" and item.get("result")
    return [served, "[image]"] if shows_an_image else [served]


def _built_in_call(item: dict[str, Any]) -> list[Part]:
    return [ToolRequest(_name(item), call_id(item), _arguments(item))]


def _approval(item: dict[str, Any]) -> list[Part]:
    if item.get("approve"):
        return []
    return [Message("tool", "The user did not approve the call.", call_id=str(item.get("approval_request_id")))]


RESPONSES = Provider(
    parts={
        **dict.fromkeys(("input_text", "output_text"), text),
        **dict.fromkeys(("input_image", "input_file"), media),
        **dict.fromkeys(("function_call", "custom_tool_call", "mcp_approval_request"), call),
        **dict.fromkeys(("function_call_output", "custom_tool_call_output"), result),
        **dict.fromkeys(SERVED_CALLS, _served),
        **dict.fromkeys(_BUILT_IN_CALLS, _built_in_call),
        **dict.fromkeys((f"{kind}_output" for kind in _BUILT_IN_CALLS), result),
        **dict.fromkeys(_UNSEEN, unseen),
        "mcp_list_tools": lambda item: _served(item) if item.get("error") else [],
        "tool_search_call": _built_in_call,
        "tool_search_output": lambda item: result(item | {"output": item.get("tools")}),
        "mcp_approval_response": _approval,
        "current_time_reminder": lambda item: context(item.get("current_time")),
        "compaction": summary,
    },
    finish_kinds={
        "completed": "complete",
        "max_output_tokens": "limit",
        **dict.fromkeys(("failed", "cancelled", "max_messages", "steered", "reasoning_deadline_exceeded"), "stopped"),
    },
    answer_paths=(("output",),),
    finish_paths=(("incomplete_details", "reason"), ("status",)),
)
