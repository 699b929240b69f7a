"""Defines a piece of plain text, with the label that its structure gives it."""

from collections.abc import Sequence
from dataclasses import dataclass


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
