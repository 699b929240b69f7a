"""Content blocks of Bedrock's Converse API, which are identified by their key rather than a `type`."""

from typing import Any

from ingest.common.values import first
from ingest.providers.parts import (
    Part,
    Provider,
    call,
    content_text,
    context,
    note,
    result,
    result_text,
    served_call,
    text,
    unseen,
)

_STOPPED = ("guardrail_intervened", "content_filtered", "malformed_model_output", "malformed_tool_use")


def _tool_use(use: dict[str, Any]) -> list[Part]:
    return served_call(use) if use.get("type") == "server_tool_use" else call(use)


def _guarded(content: dict[str, Any]) -> list[Part]:
    return text(content["text"]) if "text" in content else ["[image]"]


def _document(document: dict[str, Any]) -> list[Part]:
    return context(first(document.get("source"), "text", "content")) or ["[document]"]


PROVIDER = Provider(
    keyed_parts={
        "text": text,
        "json": lambda value: [content_text(value)],
        "toolUse": _tool_use,
        "toolResult": result,
        "guardContent": _guarded,
        "citationsContent": lambda cited: [result_text(cited.get("content") or "")],
        "searchResult": context,
        "document": _document,
        **{modality: note(modality) for modality in ("image", "video", "audio")},
        **dict.fromkeys(("reasoningContent", "cachePoint", "toolAddition", "toolRemoval"), unseen),
    },
    finish_kinds=dict.fromkeys(_STOPPED, "stopped"),
    answer_paths=(("output", "message"),),
    finish_paths=(("stopReason",),),
)
