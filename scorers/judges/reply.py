"""Lenient parsing of the JSON answer in a model's reply."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ValidationError, field_validator

_OBJECT_OPENING = re.compile(r'\{\s*"(?:(?P<first_key>\w+)")?')


class JudgeReply(BaseModel):
    """A judge's answer. The rationale precedes the verdict, so that the model reasons first."""

    applicable: bool = True
    rationale: str = ""
    verdict: Literal["pass", "fail", "unknown"]
    confidence: float | None = None

    @field_validator("verdict", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("confidence", mode="before")
    @classmethod
    def _share_or_nothing(cls, value: Any) -> float | None:
        return value if isinstance(value, int | float) and 0 <= value <= 1 else None


def read_reply(text: str) -> JudgeReply | None:
    """Parse a judge's answer, or return None if the reply has no valid one."""
    answer = find_answer(text, deciding_keys=("verdict", "applicable"), other_keys=("rationale",))
    if answer is None:
        return None
    if answer.get("applicable") is False:
        answer["verdict"] = "unknown"
    try:
        return JudgeReply.model_validate(answer)
    except ValidationError:
        return None


def find_answer(text: str, deciding_keys: Sequence[str], other_keys: Sequence[str] = ()) -> dict[str, Any] | None:
    """Return the last JSON object that has one of `deciding_keys`. Earlier objects are drafts or quotations.

    Returns None if an object that starts with any expected key is malformed, since that is probably the real answer.
    """
    text = _without_thinking(text)
    decoder = json.JSONDecoder(strict=False)  # Models put raw newlines in strings.
    answer = None
    read_until = 0
    for opening in _OBJECT_OPENING.finditer(text):
        if opening.start() < read_until:
            continue
        try:
            found, read_until = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            if opening["first_key"] in (*deciding_keys, *other_keys):
                return None
            continue
        if any(key in found for key in deciding_keys):
            answer = found
    return answer


def _without_thinking(text: str) -> str:
    if text.lstrip().startswith("{"):
        return text  # Any <think> tags are inside JSON strings.
    if "</think>" in text:
        return text.partition("</think>")[2]
    return text.partition("<think>")[0]
