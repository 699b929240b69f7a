"""Gemini's content parts, identified by their key: snake case in the Python SDK, camel case in the API."""

from typing import Any

from pydantic.alias_generators import to_camel

from ingest.common.values import first
from ingest.model import Message, ServedCall
from ingest.providers.parts import Part, PartReader, Provider, call, call_id, content_text, result, text, unseen

_STOPPED = (
    *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor", "escalation"),
    *("malformed_function_call", "unexpected_tool_call", "too_many_tool_calls", "missing_thought_signature"),
    *("image_safety", "image_prohibited_content", "image_other", "no_image", "image_recitation"),
    *("malformed_response", "pup_limited_disabled"),
)
GROUNDING_PATHS = (("candidates", 0, "groundingMetadata"), ("candidates", 0, "grounding_metadata"))
_METADATA = (
    *("thought", "thought_signature", "media_resolution", "media_processing", "part_metadata", "video_metadata"),
    *("speech_metadata", "document_metadata", "spreadsheet_metadata", "audio_metadata", "image_metadata"),
)


def _media(data: dict[str, Any]) -> list[Part]:
    mime_type = str(first(data, "mime_type", "mimeType") or "blob")
    return [f"[{mime_type.partition('/')[0]}]"]


def _function_result(response: dict[str, Any]) -> list[Part]:
    name = str(response.get("name") or "")
    return [part._replace(tool_name=name) for part in result(response) if isinstance(part, Message)]


def _code(code: dict[str, Any]) -> list[Part]:
    return [ServedCall("code_execution", call_id(code), content_text(code.get("code")))]


def _code_result(ran: dict[str, Any]) -> list[Part]:
    failed = ran.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
    return [Message("tool", content_text(ran.get("output") or ""), call_id=call_id(ran), is_error=failed)]


def _served(tool: dict[str, Any]) -> list[Part]:
    name = first(tool, "tool_name", "toolName", "tool_type", "toolType")
    return [ServedCall(str(name).lower(), call_id(tool), content_text(tool.get("args")))]


# A part may have metadata beside its content, so the metadata comes last.
_BY_SNAKE_CASE: dict[str, PartReader] = {
    "text": text,
    "audio_transcription": text,
    "function_call": call,
    "function_response": _function_result,
    "executable_code": _code,
    "code_execution_result": _code_result,
    "tool_call": _served,
    "tool_response": result,
    "inline_data": _media,
    "file_data": _media,
    **dict.fromkeys(_METADATA, unseen),
}

PROVIDER = Provider(
    keyed_parts={spelling: read for key, read in _BY_SNAKE_CASE.items() for spelling in (key, to_camel(key))},
    roles={"model": "assistant"},
    # Vertex's older client gives the enum's number.
    finish_kinds={"1": "complete", "2": "limit", "continuation": "tools", **dict.fromkeys(_STOPPED, "stopped")},
    answer_paths=(("candidates", 0, "content"),),
    finish_paths=(
        ("candidates", 0, "finish_reason"),
        ("candidates", 0, "finishReason"),
        ("promptFeedback", "blockReason"),
    ),
    usage_paths=(("usage_metadata",), ("usageMetadata",)),
)
