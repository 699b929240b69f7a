"""Content blocks of Anthropic's Messages API."""

from typing import Any

from ingest.common.values import first
from ingest.providers.parts import Part, Provider, call, context, media, result, served_call, summary, text, unseen

_SERVED_TOOLS = (
    *("web_search", "web_fetch", "code_execution", "bash_code_execution", "text_editor_code_execution"),
    *("tool_search", "advisor", "mcp"),
)
_UNSEEN = ("thinking", "redacted_thinking", "tool_addition", "tool_removal", "mcp_tool_listing", "fallback")


def with_cited_text_joined(blocks: list[Any]) -> list[Any]:
    """Return the blocks with adjacent text joined, since a citation splits a sentence into several blocks."""
    joined: list[Any] = []
    for block in blocks:
        if joined and first(joined[-1], "type") == first(block, "type") == "text":
            joined[-1] = {"type": "text", "text": f"{joined[-1].get('text') or ''}{block.get('text') or ''}"}
        else:
            joined.append(block)
    return joined


def _document(block: dict[str, Any]) -> list[Part]:
    source = block.get("source")
    if first(source, "type") in ("text", "content"):
        return context(first(source, "data", "content"))
    return media(block)


PROVIDER = Provider(
    parts={
        "text": text,
        "image": media,
        "container_upload": media,
        "document": _document,
        "search_result": context,
        "compaction": summary,
        "tool_use": call,
        "tool_result": lambda block: result({"content": ""} | block),  # An empty result may omit `content`.
        **dict.fromkeys(("server_tool_use", "mcp_tool_use"), served_call),
        **dict.fromkeys((f"{tool}_tool_result" for tool in _SERVED_TOOLS), result),
        **dict.fromkeys(_UNSEEN, unseen),
    },
    finish_kinds={
        **dict.fromkeys(("end_turn", "stop_sequence"), "complete"),
        **dict.fromkeys(("tool_use", "pause_turn", "compaction"), "tools"),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "limit"),
        **dict.fromkeys(("refusal", "server_timeout", "schema_enforcement_failed"), "stopped"),
    },
    finish_paths=(("stop_reason",),),
)
