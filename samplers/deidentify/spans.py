"""Defines a piece of personal data, and where it is."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

NUMBERED = ("PHONE", "CARD", "BANK", "ID")  # A value of one of these types has digits.


class EntitySpan(NamedTuple):
    start: int
    end: int
    type: str
    # This says where else in the session the value is masked. A city or a short code is too common to chase in prose.
    propagation: Literal["anywhere", "whole_value"] = "anywhere"


class Replacement(NamedTuple):
    start: int
    end: int
    type: str
    placeholder: str


def apply(text: str, replacements: Iterable[Replacement]) -> str:
    parts: list[str] = []
    at = 0
    for item in replacements:
        parts += text[at : item.start], item.placeholder
        at = item.end
    return "".join(parts) + text[at:]


def matches(pattern: re.Pattern[str], text: str, kind: str) -> Iterator[EntitySpan]:
    """Yields the group `value` of each match, or the whole match if there is no such group."""
    group: int | str = "value" if "value" in pattern.groupindex else 0
    return (EntitySpan(*match.span(group), kind) for match in pattern.finditer(text))


def merge(found: Iterable[EntitySpan]) -> list[EntitySpan]:
    """Sorts findings and joins those that overlap. The one that starts first, and then the longer, gives the type."""
    merged: list[EntitySpan] = []
    for item in sorted(found, key=lambda item: (item.start, -item.end)):
        if merged and item.start < merged[-1].end:
            if item.end > merged[-1].end:
                merged[-1] = merged[-1]._replace(end=item.end)
        elif item.start < item.end:
            merged.append(item)
    return merged


def coverage(found: Iterable[EntitySpan], length: int) -> bytearray:
    """Returns a byte for each character, which is 1 inside something found and 0 elsewhere."""
    covered = bytearray(length)
    for item in found:
        covered[item.start : item.end] = b"\1" * (item.end - item.start)
    return covered


@dataclass(slots=True)
class Piece:
    text: str
    positions: Sequence[int]  # These say where each character, and the end, is in the original.
    key: str = ""
    parent_key: str = ""
    siblings: Sequence[str] = ()
    is_key: bool = False
    quote: str = ""  # This must go around a number's placeholder, to keep the JSON valid.
    is_whole: bool = False  # It stood in quotes, so all of it is the value.


def piece_of(text: str, start: int, end: int, key: str = "", parent_key: str = "") -> Piece:
    """Returns a part of a text, without the spaces and the marks of emphasis around it."""
    part = text[start:end]
    start += len(part) - len(part.lstrip(" \t\r\n*`"))
    part = part.strip(" \t\r\n*`")
    return Piece(part, range(start, start + len(part) + 1), key, parent_key)
