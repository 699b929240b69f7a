"""Reads why a provider refused a request, without repeating any of that request."""

import re
from collections.abc import Iterable
from typing import Any

import httpx

from ingest.common.values import first, parse

_LONGEST_REASON = 300
_QUOTE = 20  # Characters in common with the request that count as a quotation.
_LIKE_A_KEY = re.compile(r"\b(?=[\w*-]*[\d*])[\w*-]{20,}")


def reason_in(response: httpx.Response) -> str:
    """Extract the provider's error message from a response body."""
    body, _ = parse(response.text)
    return " ".join(_message_in(body).split())


def _message_in(body: Any) -> str:
    if isinstance(body, list):  # Gemini wraps its error in a list, and FastAPI lists each problem.
        return " ".join(map(_message_in, body[:3]))
    if not isinstance(body, dict):
        return "" if body is None or str(body).lstrip().startswith("<") else str(body)
    place = " ".join(map(str, first(body, "loc") or ()))
    return f"{place} {_message_in(first(body, 'error', 'message', 'detail', 'msg'))}"


def fit_to_show(reason: str, sent: Iterable[str]) -> str:
    """Truncate an error message where it starts to quote the request, and remove anything like an API key."""
    shown = reason[:_LONGEST_REASON]
    texts = [" ".join(text.split()) for text in sent]
    for start in range(len(shown) - _QUOTE + 1):
        if any(shown[start : start + _QUOTE] in text for text in texts):
            shown = shown[:start] + "…"
            break
    return _LIKE_A_KEY.sub("…", shown)
