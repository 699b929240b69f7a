"""Splits a text into the plain pieces that it holds, each with the way back to its place in the original.

Libraries nest JSON in JSON, print Python reprs, cut both short and put them inside prose. No parser gives positions
for all that, so this reads tokens and stops wherever they stop making sense.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_MAX_DEPTH = 8
_OPENING = re.compile(r"""^\s*\[(?=\s*(?:["'{\[]|-?\d+\s*[,\]]))|\{(?=\s*["'])""")
_TOKEN = re.compile(
    r"""\s*+(?:
        (?:[,:]\s*+)?"(?P<plain>[ !#$&-Z\]-z|}~]*+)"(?P<colon>\s*:)?  # Most strings have nothing to decode.
        | (?P<string>"(?:[^"\\]++|\\.?)*+"?|'(?:[^'\\]++|\\.?)*+'?)
        | (?P<number>-?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?(?=\s*(?:[,\]}]|$)))
        | (?P<open>[{\[]) | (?P<close>[}\]]) | [,:] | (?:true|false|null|True|False|None|NaN)\b
    )""",
    re.VERBOSE | re.DOTALL,
)
_COLON = re.compile(r"\s*:")
_UNICODE = r"u[dD][89abAB][0-9a-fA-F]{2}\\{1,8}u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}"
_IN_STRING = re.compile(rf"\\(?:{_UNICODE}|x[0-9a-fA-F]{{2}}|.)", re.DOTALL)
# Prose has escapes that nobody decoded, URL encoding, and the invisible characters that text picks up when pasted.
_IN_PROSE = re.compile(rf"""\\{{1,8}}(?:{_UNICODE}|[nrt"])|%(?:40|20|2[bB]|2[cC])|[\u200b-\u200d\u2060\ufeff\xad]""")
_SIMPLE = {"n": "\n", "r": "\r", "t": "\t", "b": " ", "f": " "}
_UNUSUAL = re.compile("[\uff01-\uff5e\u3000\xa0\u202f\u2010-\u2013\u2019]")
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u3000\xa0\u202f\u2010\u2011\u2012\u2013\u2019", "   ----'"
)


@dataclass(slots=True)
class Piece:
    text: str
    positions: Sequence[int]  # These say where each character, and the end, is in the original.
    key: str = ""
    parent_key: str = ""
    siblings: Sequence[str] = ()
    is_key: bool = False
    quote: str = ""  # This must go around a number's placeholder, to keep the JSON valid.


@dataclass(slots=True)
class _Container:
    parent_key: str
    key: str
    keys: list[str] = field(default_factory=list)

    def value(self, text: str, positions: Sequence[int], quote: str = "") -> Piece:
        """Returns a piece for a value under the container's current key."""
        return Piece(text, positions, key=self.key, parent_key=self.parent_key, siblings=self.keys, quote=quote)


def pieces(text: str) -> list[Piece]:
    whole = Piece(text, positions=range(len(text) + 1))
    return list(_split(whole, quote='"', depth=0))


def _split(whole: Piece, quote: str, depth: int) -> Iterator[Piece]:
    text = whole.text
    at = 0
    while depth < _MAX_DEPTH and (opening := _OPENING.search(text, at)):
        yield from _prose(whole, at, opening.start())
        at = opening.start()
        stack: list[_Container] = []
        while token := _TOKEN.match(text, at):
            at = token.end()
            if (plain := token["plain"]) is not None:
                inside = stack[-1]
                positions = whole.positions[token.start("plain") : token.end("plain") + 1]
                if token["colon"]:
                    inside.key = plain
                    inside.keys.append(plain)
                    yield Piece(plain, positions, is_key=True)
                elif plain.strip():
                    yield inside.value(plain, positions)
            elif token["open"]:
                outer = stack[-1] if stack else _Container(whole.parent_key, whole.key)
                if token["open"] == "{":
                    stack.append(_Container(parent_key=outer.key, key=""))
                else:  # The items of a list have the list's own key.
                    stack.append(_Container(outer.parent_key, outer.key))
            elif token["close"]:
                stack.pop()
                if not stack:
                    break
            elif token.lastgroup:
                yield from _scalar(whole, token, stack[-1], quote, depth)
    yield from _prose(whole, at, len(text))


def _scalar(whole: Piece, token: re.Match[str], inside: _Container, quote: str, depth: int) -> Iterator[Piece]:
    start, end = token.span(token.lastgroup or 0)
    text = whole.text
    if token["number"]:
        yield inside.value(text[start:end], whole.positions[start : end + 1], quote)
        return
    is_key = _COLON.match(text, end) is not None
    has_closing_quote = end - start > 1 and text[end - 1] == text[start]
    if has_closing_quote:
        end -= 1
    content, positions = _unescape(text[start + 1 : end], whole.positions[start + 1 : end + 1], _IN_STRING)
    if is_key:
        inside.key = content
        inside.keys.append(content)
        yield from _prose(Piece(content, positions, is_key=True), 0, len(content))
    else:
        if text[start] == '"':
            backslash_count = 2 ** (depth + 1) - 1  # Each level of JSON escapes the escapes of the one inside it.
            quote = "\\" * backslash_count + '"'
        yield from _split(inside.value(content, positions), quote, depth + 1)


def _prose(whole: Piece, start: int, end: int) -> Iterator[Piece]:
    text, positions = _unescape(whole.text[start:end], whole.positions[start : end + 1], _IN_PROSE)
    if not text.isascii() and _UNUSUAL.search(text):
        text = text.translate(_PLAIN)
    if text.strip():
        yield Piece(
            text, positions, key=whole.key, parent_key=whole.parent_key, siblings=whole.siblings, is_key=whole.is_key
        )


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
    if escape[0] != "\\":
        return ""
    code = escape.lstrip("\\") or "\\"
    if len(code) == 1:
        return _SIMPLE.get(code, code)
    digits = re.sub(r"[\\ux]", "", code).zfill(4)
    return bytes.fromhex(digits).decode("utf-16-be", "replace")
