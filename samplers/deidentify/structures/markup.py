"""A reader of XML and HTML. A value's label is its tag, an attribute of that tag, the text before it, or its column."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from samplers.deidentify.labels import KEEP, type_of_label
from samplers.deidentify.spans import Piece, piece_of
from samplers.deidentify.structures.tables import Row, is_header, is_label, labelled_cells

_TAG = re.compile(
    r"<(?P<closes>/)?(?:[\w.-]{1,40}:)?(?P<name>[^\W\d][\w.-]{0,79})(?P<attributes>[\s/][^<>]{0,1000})?>|<!\[CDATA\[|\]\]>"
)
_ATTRIBUTE = re.compile(r"""(?<![\w-])(?P<name>[\w:.-]{1,60})\s?=\s?(?P<quote>["'])(?P<value>[^<>]*?)(?P=quote)""")
_LABEL_KEYS = (
    "name",
    "key",
    "field",
    "label",
    "data-label",
    "data-field",
    "itemprop",
    "autocomplete",
    "id",
    "class",
    "type",
)
_VALUE_KEYS = ("value", "content", "v")
_INLINE = {"a", "b", "i", "em", "strong", "span", "p", "div", "li", "code", "string", "item", "value", "AttributeValue"}
_VOID = {"input", "br", "hr", "img", "meta", "link"}
_NOT_LABELS = {"html", "head", "title", "label", "button", "option", "th", "dt", "key", "col", "time"}


def read_markup(text: str) -> Iterator[Piece]:
    if "<" not in text:
        return
    reader = _MarkupReader(text)
    closed = {tag["name"] for tag in _TAG.finditer(text) if tag["closes"]}
    at = 0
    for tag in _TAG.finditer(text):
        reader.add_text(at, tag)
        if tag["closes"]:
            reader.close(tag["name"])
        elif tag["name"]:
            reader.open(tag)
        if tag["name"] and (tag["closes"] or tag["name"] in closed):  # A tag's name is no person's.
            yield replace(piece_of(text, *tag.span("name")), is_key=True)
        at = tag.end()
    reader.add_text(at, None)
    yield from reader.pieces
    yield from reader.cells()


class _MarkupReader:
    def __init__(self, text: str) -> None:
        self.pieces: list[Piece] = []
        self._rows: list[Row] = []
        self._table_starts: list[int] = []  # Index of each table's first row.
        self._text = text
        self._open: list[tuple[str, str]] = []  # Name and label of each open element.
        self._labels: list[str] = []
        self._caption = ""  # The last text node, if it reads as a label.
        self._is_in_cell = False

    def open(self, tag: re.Match[str]) -> None:
        name = tag["name"]
        found = _ATTRIBUTE.finditer(self._text, tag.start(), tag.end()) if tag["attributes"] else ()
        attributes = {attribute["name"].lower(): attribute for attribute in found}
        offered = [attributes[key]["value"] for key in _LABEL_KEYS if key in attributes]
        named = next((label for label in offered if type_of_label(label) not in (None, KEEP)), "")
        label = "" if name.lower() in _NOT_LABELS else named or name
        self._labels += [label, *attributes]
        for key, attribute in attributes.items():
            caption = "" if "hidden" in offered else self._caption
            own = (named or caption or name) if key in _VALUE_KEYS else attribute["name"]
            is_a_fields_name = key == "name" and (attribute["value"][:1].islower() and " " not in attribute["value"])
            if not (key in _LABEL_KEYS and named) and not is_a_fields_name:
                self._add(piece_of(self._text, *attribute.span("value"), own, name))
        if name.lower() in ("input", "select"):
            self._caption = ""
        if name.lower() == "table":
            self._table_starts.append(len(self._rows))
        elif name.lower() == "tr":
            self._end_row()  # HTML lets the closing tags of rows and cells be left out.
            self._rows.append([])
        elif name.lower() in ("td", "th") and self._rows:
            self._rows[-1].append(Piece("", range(1)))
            self._is_in_cell = True
        if name.lower() not in _VOID and not tag[0].endswith("/>"):
            self._open.append((name, label))

    def close(self, name: str) -> None:
        if name.lower() in ("td", "th", "table"):
            self._is_in_cell = False
        if name.lower() == "tr":
            self._end_row()
        if self._open:
            self._open.pop()

    def add_text(self, start: int, next_tag: re.Match[str] | None) -> None:
        piece = piece_of(self._text, start, next_tag.start() if next_tag else len(self._text))
        if not piece.text.strip(":"):
            return
        if self._is_in_cell and not self._rows[-1][-1].text:
            self._rows[-1][-1] = piece
        *_, parent, label = ["", "", *(label for _, label in self._open[-2:])]
        if not self._open and next_tag and next_tag["closes"]:  # The opening tag was cut off.
            label = next_tag["name"]
        is_caption = is_label(piece.text)
        if is_caption:
            self._labels.append(piece.text)
        elif self._caption:
            after_colon = piece.positions[0] + piece.text.startswith(":")
            self._add(piece_of(self._text, after_colon, piece.positions[-1], self._caption))
        if not is_caption or piece.text.istitle():
            key = label if type_of_label(label, parent) or label not in _INLINE else parent
            self._add(replace(piece, key=key, parent_key=parent))
        self._caption = piece.text if is_caption else ""

    def cells(self) -> Iterator[Piece]:
        """Yield the labelled table cells. A table as wide as the one before it inherits that one's header."""
        rows = self._rows
        starts = [at for at in self._table_starts if 0 < at < len(rows) and len(rows[at]) != len(rows[at - 1])]
        for start, end in pairwise([0, *starts, len(rows)]):
            yield from labelled_cells(rows[start:end])

    def _end_row(self) -> None:
        self._is_in_cell = False
        if self._rows and is_header(self._rows[-1]):
            self._caption = ""

    def _add(self, piece: Piece) -> None:
        piece.siblings = self._labels
        self.pieces.append(piece)
