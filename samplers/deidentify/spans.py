"""The types that the detectors share: a piece of text goes in, and entity spans come out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Extent = tuple[int, int]  # Start and end offsets.

WITHHELD = "WITHHELD"  # Entity type of text that is withheld unread.
NUMBERED = ("PHONE", "CARD", "BANK", "ID")  # Entity types whose values have digits.


class EntitySpan(NamedTuple):
    """A detected personal value: its offsets in a piece of text, and its entity type, such as EMAIL."""

    start: int
    end: int
    type: str
    # Where else in the session the value is masked. A city or a short code is too common to mask in prose.
    # `always` is for a value that is certainly personal, and so is masked even if it is short or an ordinary word.
    propagation: Literal["always", "anywhere", "whole_value"] = "anywhere"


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


def identifiers_among(labels: Iterable[str]) -> set[str]:
    """Return the labels that are identifiers. One with spaces, such as a span's name, may be a sentence."""
    return {label for label in labels if " " not in label}


def matches(pattern: re.Pattern[str], text: str, kind: str) -> Iterator[EntitySpan]:
    """Yield the group `value` of each match, or the whole match if there is no such group."""
    group: int | str = "value" if "value" in pattern.groupindex else 0
    return (EntitySpan(*match.span(group), kind) for match in pattern.finditer(text))


def merge(found: Iterable[EntitySpan]) -> list[EntitySpan]:
    """Sort spans and merge those that overlap. The earliest, and then the longest, gives the type."""
    merged: list[EntitySpan] = []
    for item in sorted(found, key=lambda item: (item.start, -item.end)):
        if merged and item.start < merged[-1].end:
            if item.end > merged[-1].end:
                merged[-1] = merged[-1]._replace(end=item.end)
        elif item.start < item.end:
            merged.append(item)
    return merged


def coverage(found: Iterable[EntitySpan], length: int) -> bytearray:
    """Return a mask with a byte for each character: 1 inside a span, and 0 elsewhere."""
    covered = bytearray(length)
    for item in found:
        covered[item.start : item.end] = b"\1" * (item.end - item.start)
    return covered


@dataclass(slots=True)
class Piece:
    """Decoded plain text, such as a JSON value, a table cell or prose, with the label that its structure gives it."""

    text: str
    positions: Sequence[int]  # Offset in the original text of each character, and of the end.
    key: str = ""
    parent_key: str = ""
    siblings: Sequence[str] = ()
    is_key: bool = False
    quote: str = ""  # Quote to put around a number's placeholder, to keep the JSON valid.
    is_whole: bool = False  # True if quoted, so that all of the text is the value.


def piece_of(text: str, start: int, end: int, key: str = "", parent_key: str = "") -> Piece:
    """Return `text[start:end]` as a piece, stripped of whitespace and Markdown emphasis."""
    part = text[start:end]
    start += len(part) - len(part.lstrip(" \t\r\n*`"))
    part = part.strip(" \t\r\n*`")
    return Piece(part, range(start, start + len(part) + 1), key, parent_key)
