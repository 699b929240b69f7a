"""Splits a text into the plain pieces that it holds, each with the way back to its place in the original.

Libraries nest JSON in JSON, print Python reprs, cut both short and put them inside prose. No parser gives positions
for all that, so this reads tokens and stops wherever they stop making sense.
"""

import html
import re
from collections.abc import Sequence
from dataclasses import replace

from samplers.deidentify.neighbours import Container, label_by_neighbours
from samplers.deidentify.piece import Piece

_MAX_DEPTH = 8
_GAP = "\ufffc"  # This stands in the prose for JSON that was taken out of it.
_OPENING = re.compile(r"""^\s*\[(?=\s*(?:["'{\[]|-?\d+\s*[,\]]))|\{(?=\s*["'])""")
_TOKEN = re.compile(
    r"""\s*+(?:
        (?:[,:]\s*+)?"(?P<plain>[ !#$'-Z\]-z|}~]*+)"(?P<colon>\s*:)?  # Most strings have nothing to decode.
        | (?P<string>"(?:[^"\\]++|\\.?)*+"?|'(?:[^'\\]++|\\.?)*+'?)
        | (?P<number>-?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?(?=\s*(?:[,\]}]|$)))
        | (?P<open>[{\[]) | (?P<close>[}\]]) | [,:] | (?P<constant>true|false|null|True|False|None|NaN)\b
    )""",
    re.VERBOSE | re.DOTALL,
)
_COLON = re.compile(r"\s*:")
_UNICODE = r"u[dD][89abAB][0-9a-fA-F]{2}\\{1,8}u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}"
_IN_STRING = re.compile(rf"\\(?:{_UNICODE}|x[0-9a-fA-F]{{2}}|.)", re.DOTALL)
# Prose has escapes that nobody decoded, URL encoding, entities, and the invisible characters of pasted text.
_IN_PROSE = re.compile(
    rf"""\\{{1,8}}(?:{_UNICODE}|[nrt"])|%(?:40|2[027bBcCfF]|3[aA])|[\u200b-\u200d\u2060\ufeff\xad]"""
    r"|&(?:amp;){0,3}(?:[A-Za-z]{2,8}|#\d{2,5}|#[xX][0-9A-Fa-f]{2,4});"
)
_ENTITY = re.compile(r"&(?:[A-Za-z]{2,8}|#\d{2,5}|#[xX][0-9A-Fa-f]{2,4});")
_ESCAPED_OPENING = re.compile(r"[{\[]\s*&(?:amp;)*(?:quot|apos|#3[49]|#x2[27]);")
_SIMPLE = {"n": "\n", "r": "\r", "t": "\t", "b": " ", "f": " "}
_UNUSUAL = re.compile("[\uff01-\uff5e\u3000\xa0\u202f\u2010-\u2013\u2019]")
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u3000\xa0\u202f\u2010\u2011\u2012\u2013\u2019", "   ----'"
)


def pieces(text: str) -> list[Piece]:
    whole = Piece(text, positions=range(len(text) + 1))
    return _split(whole, quote='"', depth=0)


def _split(whole: Piece, quote: str, depth: int) -> list[Piece]:
    """Returns the pieces of each JSON value in a text, and then the rest of the text as one piece."""
    text = whole.text
    found: list[Piece] = []
    between = []
    at = 0
    while depth < _MAX_DEPTH and (opening := _OPENING.search(text, at)):
        between.append((at, opening.start()))
        at = _read_json(whole, opening.start(), found, quote, depth)
    between.append((at, len(text)))
    if depth < _MAX_DEPTH and any(_ESCAPED_OPENING.search(text, *extent) for extent in between):
        unescaped = _decoded(whole, between, _ENTITY)  # Markup holds this JSON.
        return found + _split(unescaped, "&quot;", depth + 1)
    return found + _prose(whole, between)


def _read_json(whole: Piece, at: int, found: list[Piece], quote: str, depth: int) -> int:
    """Adds the pieces of the JSON value that begins at `at`, and returns where it ends or stops making sense."""
    containers: list[Container] = []
    stack: list[Container] = []
    while token := _TOKEN.match(whole.text, at):
        at = token.end()
        if token["open"]:
            outer = stack[-1] if stack else Container(whole.parent_key, whole.key)
            # The items of a list have the list's own key.
            is_list = token["open"] == "["
            stack.append(Container(outer.parent_key, outer.key, is_list) if is_list else Container(outer.key, ""))
            containers.append(stack[-1])
        elif token["close"]:
            closed = stack.pop()
            if not stack:
                break
            # A small object or list may be a wrapper around one value.
            stack[-1].items.append([item[0] for item in closed.items if item] if len(closed.items) <= 3 else [])
        elif token.lastgroup:
            found += _scalar(whole, token, stack[-1], quote, depth)
    label_by_neighbours(containers)
    return at


def _scalar(whole: Piece, token: re.Match[str], inside: Container, quote: str, depth: int) -> list[Piece]:
    group = "plain" if token["plain"] is not None else token.lastgroup or 0
    start, end = token.span(group)
    text = whole.text
    is_key = bool(token["colon"])
    if group == "string":
        is_key = _COLON.match(text, end) is not None
        has_closing_quote = end - start > 1 and text[end - 1] == text[start]
        if has_closing_quote:
            end -= 1
        content, positions = _unescape(text[start + 1 : end], whole.positions[start + 1 : end + 1], _IN_STRING)
    else:
        content, positions = text[start:end], whole.positions[start : end + 1]
    if is_key:
        inside.key = content
        inside.keys.append(content)
        key = Piece(content, positions, is_key=True)
        return _prose(key, [(0, len(content))]) if group == "string" else [key]

    value = Piece(content, positions, inside.key, inside.parent_key, inside.keys)
    found = [value] if content.strip() and group != "constant" else []
    if group == "number":
        value.quote = quote
    elif group == "string":
        if text[start] == '"':
            backslash_count = 2 ** (depth + 1) - 1  # Each level of JSON escapes the escapes of the one inside it.
            quote = "\\" * backslash_count + '"'
        found = _split(value, quote, depth + 1)
    inside.items.append(found)
    return found


def _prose(whole: Piece, extents: list[tuple[int, int]]) -> list[Piece]:
    if not any(whole.text[start:end].strip() for start, end in extents):
        return []
    piece = _decoded(whole, extents, _IN_PROSE)
    if not piece.text.isascii() and _UNUSUAL.search(piece.text):
        piece.text = piece.text.translate(_PLAIN)
    return [piece]


def _decoded(whole: Piece, extents: list[tuple[int, int]], escapes: re.Pattern[str]) -> Piece:
    """Returns some stretches of a text as one piece, so that a table is still read whole around the JSON in a cell."""
    text = _GAP.join(whole.text[start:end] for start, end in extents)
    positions = whole.positions
    if len(extents) > 1:
        positions = [position for start, end in extents for position in whole.positions[start : end + 1]]
    text, positions = _unescape(text, positions, escapes)
    return replace(whole, text=text, positions=positions)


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
    """Returns the character that an escape stands for, or nothing for an invisible character."""
    if escape[0] == "%":
        return chr(int(escape[1:], 16))
    if escape[0] == "&":
        return html.unescape(re.sub("(amp;)+(?=.)", "", escape))
    if escape[0] != "\\":
        return ""
    code = escape.lstrip("\\") or "\\"
    if len(code) == 1:
        return _SIMPLE.get(code, code)
    digits = re.sub(r"[\\ux]", "", code).zfill(4)
    return bytes.fromhex(digits).decode("utf-16-be", "replace")
