"""Splitting of a text into plain pieces (JSON keys, JSON values and prose), with offsets into the original.

Libraries nest JSON in JSON, print Python reprs, truncate both and embed them in prose. No parser gives offsets for all
that, so a tolerant tokenizer reads as far as the input is well-formed.
"""

import html
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from samplers.deidentify.labels import KEEP, type_of_label
from samplers.deidentify.spans import Piece
from samplers.deidentify.speech import may_be_spoken, written_forms
from samplers.deidentify.structures.tables import is_header, is_label

_MAX_DEPTH = 8
_GAP = "\ufffc"  # Marks where JSON was cut out of the prose.
_OPENS_A_LIST = re.compile(r"""\s*\[(?=\s*(?:["'{\[]|-?\d+\s*[,\]]))""")  # Only at a text's start.
_OPENS_AN_OBJECT = re.compile(r"""\{(?=\s*["'])""")
_TOKEN = re.compile(
    r"""\s*+(?:
        (?:[,:]\s*+)?"(?:(?P<key>[ !#$'-Z\]-z|}~]*+)"\s*:|(?P<plain>[ !#$'-Z\]-z|}~]*+)")  # Fast path: no escapes.
        | (?P<string>"(?:[^"\\]++|\\.?)*+"?|'(?:[^'\\]++|\\.?)*+'?)
        | (?P<number>-?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?(?=\s*(?:[,\]}]|$)))
        | (?P<open>[{\[]) | (?P<close>[}\]]) | [,:] | (?P<constant>true|false|null|True|False|None|NaN)\b
    )""",
    re.VERBOSE | re.DOTALL,
)
_COLON = re.compile(r"\s*:")
_UNICODE = r"u[dD][89abAB][0-9a-fA-F]{2}\\{1,8}u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}"
_PERCENT_UTF8 = r"(?:[CDcd][0-9A-Fa-f]|[Ee][0-9A-Fa-f]%[89ABab][0-9A-Fa-f])%[89ABab][0-9A-Fa-f]"
_IN_STRING = re.compile(rf"\\(?:{_UNICODE}|x[0-9a-fA-F]{{2}}|.)", re.DOTALL)
# Prose has escapes that nobody decoded, URL encoding, entities, and the invisible characters of pasted text.
# Where each alternative begins with one fixed character, `re` skips quickly to the next of them.
_IN_PROSE = re.compile(
    rf"""\\\\{{0,7}}(?:{_UNICODE}|x[2-7][0-9a-fA-F]|[nrt"])|%(?:40|2[027bBcCfF]|3[aA]|{_PERCENT_UTF8})"""
    r"""|\u200b|\u200c|\u200d|\u2060|\ufeff|\xad"""
    r"|&(?:amp;){0,3}(?:[A-Za-z]{2,8}|#\d{2,5}|#[xX][0-9A-Fa-f]{2,4});"
)
_ENTITY = re.compile(r"&(?:[A-Za-z]{2,8}|#\d{2,5}|#[xX][0-9A-Fa-f]{2,4});")
_ESCAPED_OPENING = re.compile(r"[{\[]\s*&(?:amp;)*(?:quot|apos|#3[49]|#x2[27]);")
_SIMPLE = {"n": "\n", "r": "\r", "t": "\t", "b": " ", "f": " "}
_OTHER_DIGIT = r"[^\D0-9]"
_UNUSUAL = re.compile(f"[\uff01-\uff5e\u3000\xa0\u202f\u2010-\u2013\u2019]|{_OTHER_DIGIT}")
# In a URL, "+" between words is a space. In an email address or a secret it is itself.
_FORM_WORD = r"(?:[A-Z]?[^\W\d_A-Z]++|[A-Z]++|\d++[A-Za-z]{0,2}+)[.,]?+"
_FORM_ENCODED = re.compile(
    rf"(?<=[=/])(?<!word=|oken=|cret=)(?<!pwd=|key=){_FORM_WORD}(?:\+{_FORM_WORD}){{1,30}}+(?![\w@+])"
)
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u3000\xa0\u202f\u2010\u2011\u2012\u2013\u2019", "   ----'"
)

_LABEL_KEYS = {
    "name",
    "key",
    "field",
    "fieldname",
    "field_name",
    "label",
    "attribute",
    "column",
    "question",
    "type",
    "id",
}
_LABEL_KEYS |= {"system", "title", "kind", "path", "property", "k", "n"}
_VALUE_KEYS = {"value", "values", "val", "answer", "data", "number", "new", "old", "from", "to", "v", "stringvalue"}


@dataclass(slots=True)
class Container:
    """A JSON object or list. Each item is the pieces of one value, and is empty for a null."""

    parent_key: str
    key: str
    is_list: bool = False
    keys: list[str] = field(default_factory=list)
    items: list[list[Piece]] = field(default_factory=list)

    def name_next(self, key: str) -> None:
        self.key = key
        self.keys.append(key)


def label_by_neighbours(containers: list[Container]) -> None:
    """Set the key of each value whose label is a neighbour: `{"field": "ssn", "value": ...}`, or a header row."""
    lists_by_length = defaultdict(list)
    for container in containers:
        if container.is_list:
            lists_by_length[len(container.items)].append(container)
        elif len(container.keys) <= 6 and not _LABEL_KEYS.isdisjoint(map(str.lower, container.keys)):
            _label_value(container)
    for length, lists in lists_by_length.items():
        if length > 1:
            _label_rows(lists)


def _label_value(record: Container) -> None:
    inside = [piece for item in record.items for piece in item]
    pieces = [piece for piece in inside if piece.key in record.keys or piece.parent_key in record.keys]
    values = [piece for piece in pieces if _VALUE_KEYS & {piece.key.lower(), piece.parent_key.lower()}]
    if not values:
        return
    names = [piece.text for piece in pieces if piece.key.lower() in _LABEL_KEYS and piece.key in record.keys]
    labels = sorted(filter(type_of_label, names), key=lambda name: type_of_label(name) == KEEP)
    if label := next(iter(labels), None):
        for piece in values:
            piece.key = label


def _label_rows(lists: list[Container]) -> None:
    rows = [[item[0] if item else Piece("", range(1)) for item in container.items] for container in lists]
    header = next((row for row in rows if is_header(row)), None)
    labels = [cell.text for cell in header or ()]
    for container, row in zip(lists, rows, strict=True):
        if header and row is not header:
            own = labels
        elif len(row) == 2 and not header and is_label(row[0].text):
            own = ["", row[0].text]
        else:
            continue
        for label, item in zip(own, container.items, strict=True):
            # The items of a list of objects have keys of their own.
            for piece in item:
                if label and (piece.key == container.key or piece.key.lower() in _VALUE_KEYS):
                    piece.key = label
                    piece.siblings = own


def pieces(text: str) -> list[Piece]:
    if not text:
        return []
    whole = Piece(text, positions=range(len(text) + 1))
    found = _split(whole, quote='"', depth=0)
    if "\\" in text or may_be_spoken(text):
        for piece in found:
            _write_out_speech(piece)
    return found


def _write_out_speech(piece: Piece) -> None:
    """Rewrite a piece's spoken values in their written form."""
    parts: list[str] = []
    positions: list[int] = []
    at = 0
    for start, end, written in written_forms(piece.text):
        parts += piece.text[at:start], written
        positions += piece.positions[at:start]
        positions += (piece.positions[start + (end - start) * place // len(written)] for place in range(len(written)))
        at = end
    if parts:
        piece.text = "".join(parts) + piece.text[at:]
        piece.positions = [*positions, *piece.positions[at:]]


def _split(whole: Piece, quote: str, depth: int) -> list[Piece]:
    """Return the pieces of each JSON value in a text, and then the rest of the text as one piece."""
    text = whole.text
    found: list[Piece] = []
    between = []
    at = 0
    opening = _OPENS_A_LIST.match(text) or _OPENS_AN_OBJECT.search(text)
    while opening and depth < _MAX_DEPTH:
        between.append((at, opening.start()))
        at = _read_json(whole, opening.start(), found, quote, depth)
        opening = _OPENS_AN_OBJECT.search(text, at)
    between.append((at, len(text)))
    if depth < _MAX_DEPTH and "&" in text and any(_ESCAPED_OPENING.search(text, *extent) for extent in between):
        unescaped = _decoded(whole, between, _ENTITY)  # JSON escaped inside markup.
        return found + _split(unescaped, "&quot;", depth + 1)
    return found + _prose(whole, between)


def _read_json(whole: Piece, at: int, found: list[Piece], quote: str, depth: int) -> int:
    """Append to `found` the pieces of the JSON value at `at`, and return the offset where it ends or is malformed."""
    containers: list[Container] = []
    stack: list[Container] = []
    while token := _TOKEN.match(whole.text, at):
        at = token.end()
        kind = token.lastgroup
        if kind == "key":
            key = Piece(token[kind], _positions(whole, token), is_key=True)
            stack[-1].name_next(key.text)
            found.append(key)
        elif kind == "string" and _COLON.match(whole.text, at):
            key = Piece(*_content(whole, token), is_key=True)
            stack[-1].name_next(key.text)
            found += _prose(key, [(0, len(key.text))])
        elif kind == "open":
            outer = stack[-1] if stack else Container(whole.parent_key, whole.key)
            # The items of a list have the list's own key.
            is_list = token[kind] == "["
            stack.append(Container(outer.parent_key, outer.key, is_list) if is_list else Container(outer.key, ""))
            containers.append(stack[-1])
        elif kind == "close":
            closed = stack.pop()
            if not stack:
                break
            # A small object or list may be a wrapper around one value.
            stack[-1].items.append([item[0] for item in closed.items if item] if len(closed.items) <= 3 else [])
        elif kind:
            value = _value(whole, token, kind, stack[-1], quote, depth)
            stack[-1].items.append(value)
            found += value
    label_by_neighbours(containers)
    return at


def _value(whole: Piece, token: re.Match[str], kind: str, inside: Container, quote: str, depth: int) -> list[Piece]:
    text = token[kind]
    if kind == "string":
        if text[0] == '"':
            backslash_count = 2 ** (depth + 1) - 1  # Each level of JSON escapes the escapes of the one inside it.
            quote = "\\" * backslash_count + '"'
        return _split(Piece(*_content(whole, token), inside.key, inside.parent_key, inside.keys), quote, depth + 1)
    if kind == "constant" or not text.strip():
        return []
    value = Piece(text, _positions(whole, token), inside.key, inside.parent_key, inside.keys)
    if kind == "plain" and "+" in text:
        return _prose(value, [(0, len(text))])
    if kind == "number":
        value.quote = quote
    return [value]


def _positions(whole: Piece, token: re.Match[str]) -> Sequence[int]:
    start, end = token.span(token.lastindex or 0)
    return whole.positions[start : end + 1]


def _content(whole: Piece, string: re.Match[str]) -> tuple[str, Sequence[int]]:
    """Return a string literal's decoded text and offsets. The closing quote may be missing."""
    start, end = string.span("string")
    if end - start > 1 and whole.text[end - 1] == whole.text[start]:
        end -= 1
    return _unescape(whole.text[start + 1 : end], whole.positions[start + 1 : end + 1], _IN_STRING)


def _prose(whole: Piece, extents: list[tuple[int, int]]) -> list[Piece]:
    if not any(whole.text[start:end].strip() for start, end in extents):
        return []
    piece = _decoded(whole, extents, _IN_PROSE)
    if not piece.text.isascii() and _UNUSUAL.search(piece.text):
        piece.text = re.sub(_OTHER_DIGIT, lambda digit: str(int(digit[0])), piece.text.translate(_PLAIN))
    if "+" in piece.text:
        piece.text = _FORM_ENCODED.sub(lambda words: words[0].replace("+", " "), piece.text)
    return [piece]


def _decoded(whole: Piece, extents: list[tuple[int, int]], escapes: re.Pattern[str]) -> Piece:
    """Join and unescape some extents of a text as one piece, so that a table with JSON in a cell stays whole."""
    text = _GAP.join(whole.text[start:end] for start, end in extents)
    positions = whole.positions
    if len(extents) > 1:
        positions = [position for start, end in extents for position in whole.positions[start : end + 1]]
    text, positions = _unescape(text, positions, escapes)
    return Piece(text, positions, whole.key, whole.parent_key, whole.siblings, whole.is_key)


def _unescape(text: str, positions: Sequence[int], escapes: re.Pattern[str]) -> tuple[str, Sequence[int]]:
    parts: list[str] = []
    mapped: list[int] = []
    at = 0
    for escape in escapes.finditer(text):
        character = _character(escape[0])
        parts += text[at : escape.start()], character
        mapped += positions[at : escape.start() + len(character)]
        at = escape.end()
    if not parts:
        return text, positions
    return "".join(parts) + text[at:], [*mapped, *positions[at:]]


def _character(escape: str) -> str:
    """Return the character that an escape stands for, or nothing for an invisible character."""
    if escape[0] == "%":
        return unquote(escape)[0]
    if escape[0] == "&":
        return html.unescape(re.sub("(amp;)+(?=.)", "", escape))
    if escape[0] != "\\":
        return ""
    code = escape.lstrip("\\") or "\\"
    if len(code) == 1:
        return _SIMPLE.get(code, code)
    digits = re.sub(r"[\\ux]", "", code).zfill(4)
    return bytes.fromhex(digits).decode("utf-16-be", "replace")
