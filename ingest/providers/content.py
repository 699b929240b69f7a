"""Turns content of any shape into text."""

import re
from typing import Any

from ingest.common.values import as_text, first

# Libraries put these in place of content that they were told to hide.
_WITHHELD = {"__REDACTED__", "<elided>", "<REDACTED>", "redacted-by-litellm"}
_BLOB = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,[A-Za-z0-9+/=]+|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1024,}=*")
_TEXT_BLOCK_KEYS = {"type", "text", "json", "cache_control", "citations", "annotations", "meta", "_meta", "id"}


def content_text(value: Any) -> str | None:
    """Returns any content as text, with a note in place of each blob."""
    text = value if type(value) is str else as_text(value)
    if text is None or (len(text) < 20 and text in _WITHHELD):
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
    if isinstance(value, list) and value and all(_is_text_block(item) for item in value):
        return "\n".join(content_text(first(item, "text", "json")) or "" for item in value)
    return content_text(value)


def _is_text_block(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if item.get("type") == "text":
        return "text" in item and item.keys() <= _TEXT_BLOCK_KEYS
    return item.keys() - {"type"} in ({"text"}, {"json"})
