"""Readers that extract labelled values from forms (`pairs`), `tables`, `markup` and `sql`.

Start with `read_structures`. The input is often truncated and mixed with prose, and masking needs each value's offsets.
No parser gives those for a fragment, so each reader works on tokens and skips what is malformed.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from samplers.deidentify import scanning
from samplers.deidentify.code import is_source_code
from samplers.deidentify.fields import field_type, label_type, value_in
from samplers.deidentify.labels import KEEP, ROLE, is_business_number, is_thing
from samplers.deidentify.names.cues import is_label
from samplers.deidentify.numbers import is_personal_whatever_its_label
from samplers.deidentify.spans import NUMBERED, EntitySpan, Piece
from samplers.deidentify.structures.markup import read_markup
from samplers.deidentify.structures.pairs import read_pairs
from samplers.deidentify.structures.sql import read_sql
from samplers.deidentify.structures.tables import read_tables

_MAY_HAVE_STRUCTURE = re.compile(r"[:=<|\n\t(]|\d{3}|', ?'|\*\*| [ -]|\.\.\.|(?i: like )")
_ONE_TOKEN = re.compile(r"#?\w+(?:\.\d+)?")
_PLAIN_CODE = re.compile(r"[#$€£¥]?[A-Z-]{0,6}\d[A-Z\d.,/-]{2,40}(?<![.,])(?![\w@]| \d)")
_PLAIN_NAME = re.compile(r"(?:\d{4} )?[A-Z][^\W\d]*(?:[ '&.-]+[A-Z][^\W\d]*){0,4}(?=$|,| \d)")
_NEXT_IN_A_LIST = re.compile(r"\)?(?: \([^()]{1,20}\))? ?(?:[,;/]|and|or) (?:and )?")


class Structured(NamedTuple):
    found: list[EntitySpan]
    exempt: list[tuple[int, int]]  # Headers, order numbers and companies, hidden from the other detectors.


def read_structures(text: str) -> Structured:
    if len(text) < 6 or _ONE_TOKEN.fullmatch(text) or not _MAY_HAVE_STRUCTURE.search(text):
        return Structured([], [])
    found: list[EntitySpan] = []
    exempt = []
    for piece in (*read_pairs(text), *read_tables(text), *read_markup(text), *read_sql(text)):
        start = piece.positions[0]
        if piece.is_key:
            exempt.append((start, start + len(piece.text)))
        elif (kind := label_type(piece)) and kind != KEEP:
            found += _personal_values(piece, kind)
        elif kind and (code := _business_number(piece)):
            exempt.append((start, start + code.end()))
        elif kind and (name := _name_of_a_thing(piece)):
            exempt.append((start, start + name.end()))
    return Structured(found, exempt)


def _business_number(piece: Piece) -> re.Match[str] | None:
    """Match an order or product number, unless the label ends a sentence: "Call me about my order: 415-555-0172"."""
    code = _PLAIN_CODE.match(piece.text)
    if not code or not is_business_number(piece.key) or piece.key.count(" ") > 1:
        return None
    return None if is_personal_whatever_its_label(code[0]) else code


def _name_of_a_thing(piece: Piece) -> re.Match[str] | None:
    """Match a company's or a product's name, unless the label ends a sentence: "the driver of the car: Ann Lee"."""
    name = _PLAIN_NAME.match(piece.text)
    if not name or "'s " in name[0] or not (is_thing(piece.key) or is_thing(piece.parent_key)):
        return None
    return name if piece.key.count(" ") < 2 else None


def _personal_values(piece: Piece, kind: str) -> Iterator[EntitySpan]:
    if piece.is_whole and kind == "SECRET" and " " in piece.text and field_type(piece):
        yield EntitySpan(piece.positions[0], piece.positions[-1], kind)
    if kind == "SECRET" and not piece.is_whole and is_source_code(piece.text.partition(" ")[0]):
        return
    at = 0
    while extent := value_in(piece.text[at:], kind):
        start, end = (at + place for place in extent)
        value = piece.text[start:end]
        is_the_next_label = kind in ("NAME", ROLE) and is_label(value)  # As in a row of headers.
        if is_the_next_label or not (sure_kind := field_type(replace(piece, text=value))):
            return
        offset = piece.positions[start]
        for item in scanning.whole_field(value, sure_kind):
            # In source code, what follows `token =` may be a variable, which is no secret elsewhere.
            propagation = "anywhere" if kind == "SECRET" and not piece.is_whole else item.propagation
            yield EntitySpan(offset + item.start, offset + item.end, item.type, propagation)
        separator = _NEXT_IN_A_LIST.match(piece.text, end)
        if kind not in NUMBERED or not separator:
            return
        at = separator.end()
        if not piece.text[at : at + 1].isdigit() and not re.match(r"[+(]|[A-Z]{1,3}\d", piece.text[at:]):
            return


def blanked(text: str, exempt: list[tuple[int, int]]) -> str:
    """Return the text with dots over the exempt extents, so that offsets are unchanged."""
    if not exempt:
        return text
    characters = list(text)
    for start, end in exempt:
        characters[start:end] = "." * (end - start)
    return "".join(characters)
