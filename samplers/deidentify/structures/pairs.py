"""A reader of label and value pairs: forms, YAML, Markdown, logs, query strings, code and SQL conditions."""

import re
from collections.abc import Iterator

from samplers.deidentify.labels import KEEP, ROLE, type_of_label
from samplers.deidentify.names.cues import STOP_WORDS
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import Piece, piece_of
from samplers.deidentify.words import plain_words

_LONGEST_VALUE = 200
_SEPARATOR = re.compile(
    r"(?=[-:!<>=\t ._*,(])"  # A lookahead for speed only.
    r"(?::(?!//|:|\d\d\b(?<=\d:\d\d))=?|[!<>=]?=+>?|->|<-| [-—]+ |\t| {2}|\.{3,}|__+|\*\*(?= [^\s:-])"
    r"| (?i:i?like) (?=['\"])|(?<=['\"]), ?(?=['\"])|(?<=[a-z])\((?=['\"]))"
    r"[ \t*_.]*"
)
# Matched against reversed text, since searching for a suffix would try every start.
_LABEL_BACKWARDS = re.compile(r"""\n?(?P<label>(?:\)[^()\n]{0,30}\(|\][^\[\]\n]{0,20}\[|[\w#/.'-]|(?<! ) )*+)""")
_LABEL_LINE = re.compile(r"^[ \t#*_>-]{0,12}(?P<label>[^\W\d][\w'#./() -]{1,38}?)[ \t*_]*\r?$", re.MULTILINE)
_QUOTED = re.compile(
    r"""(?:[NuEfrb]?(?P<quote>""(?=\w)|["'`])%?)(?P<value>(?:''|(?<=\w)'(?=[A-Za-z])|[^\n])*?)%?(?:(?P=quote)|$)""",
    re.MULTILINE,
)
_END_OF_VALUE = re.compile(
    r"[\n|\t\ufffc]|__(?!\w)|; |;\s*$|</|<br| {2}|&\w+=|' -|(?<=\S)[,; ] ?[\w.-]+ ?=|,? (?:\*\*|[^\W\d][\w'#.-]*:)"
)
_NEXT_LINE = re.compile(r"\r?\n[ \t\r\n]{0,40}(?:[-*>|] +)?")
_CODE = Prefilter(re.compile(r"(?<=[ #/])(?:[A-Z]{1,4}-?|(?!ID|NO)[A-Z]{1,2} |\+)?\d(?=(?:[A-Za-z ./()-]{0,3}\d){3})"))
_LINKS = re.compile(r"(?:[ ,#/]|\b(?:is|was|are|were|being|of|as|reads|now|seen|to)\b)+$")
_TOO_COMMON_IN_PROSE = ("social", "national", "transit", "portable", "handy", "sin", "tin", "ein", "cell", "RFC", "HP")
_IN_PROSE = {"PHONE", "BANK", "ID"}
_IN_A_TAG = re.compile(r"<\w[^<>]*\sname$")
_WORD_AND_MORE = re.compile(r"([a-z]+)[,.?!]? {1,2}[A-Za-z*#]{2}")
_OWN_LABEL = re.compile(r"[^\n:]{1,40}:(?!\d)")


def read_pairs(text: str) -> Iterator[Piece]:
    labels: list[str] = []
    heading = ""
    heading_indent = 0
    for separator in _SEPARATOR.finditer(text):
        if separator[0] == "  " and _goes_on_as_prose(text, separator.end()):
            continue
        before = text[max(0, separator.start() - 60) : separator.start()].rstrip(" \"'*`]")
        label = _label_ending(before)
        if not label:
            continue
        labels.append(label)
        start = separator.end()
        if separator[0] == "=" and _IN_A_TAG.search(before):  # In markup, `name="x"` names a field and no person.
            continue
        if next_line := _NEXT_LINE.match(text, start):
            start = next_line.end()
            if _OWN_LABEL.match(text, start):  # As in YAML, the label stands over further pairs.
                heading = label
                heading_indent = _indent_at(text, separator.start())
                continue
        # A personal heading applies to all that follows; a non-personal one only to lines indented under it.
        is_under_it = type_of_label(heading) != KEEP or _indent_at(text, start) > heading_indent
        heading = heading if is_under_it else ""
        if type_of_label(label, heading):
            yield _value(text, start, label, heading, labels)
    if "\n" in text:
        yield from _under_headings(text, labels)
    yield from _before_codes(text)


def _goes_on_as_prose(text: str, at: int) -> bool:
    """Return whether two spaces are inside a sentence, and not between a form's label and its value."""
    word = _WORD_AND_MORE.match(text, at)
    return word is not None and (word[1] in plain_words() or word[1] in STOP_WORDS)


def _indent_at(text: str, at: int) -> int:
    line = text[max(0, at - 200) : at].rpartition("\n")[2]
    return len(line) - len(line.lstrip(" \t-"))


def _label_ending(before: str) -> str:
    """Return the last few words of a text, back to a mark that no label has."""
    match = _LABEL_BACKWARDS.match(before[::-1])
    label = match["label"][::-1] if match else ""
    last_sentence = label.rpartition(". ")[2]
    words = last_sentence if len(last_sentence) > 3 else label  # "No." is no sentence.
    return " ".join(words.split()[-7:]).lstrip("-#0123456789.) ")


def _value(text: str, start: int, label: str, parent: str, labels: list[str]) -> Piece:
    rest = text[start : start + _LONGEST_VALUE]
    if quoted := _QUOTED.match(rest):
        piece = piece_of(text, start + quoted.start("value"), start + quoted.end("value"), label, parent)
        piece.is_whole = quoted.end() > quoted.end("value")
    else:
        ending = _END_OF_VALUE.search(rest)
        piece = piece_of(text, start, start + (ending.start() if ending else len(rest)), label, parent)
    piece.siblings = labels
    return piece


def _under_headings(text: str, labels: list[str]) -> Iterator[Piece]:
    """Yield the line that follows a line which is only a label."""
    for line in _LABEL_LINE.finditer(text):
        label = line["label"]
        next_line = _NEXT_LINE.match(text, line.end())
        if not next_line or len(label.split()) > 4 or not (kind := type_of_label(label)):
            continue
        labels.append(label)
        piece = _value(text, next_line.end(), label, "", labels)
        is_another_label = _OWN_LABEL.match(text, next_line.end()) or type_of_label(piece.text) not in (None, ROLE)
        if kind != KEEP and not is_another_label:
            yield piece


def _before_codes(text: str) -> Iterator[Piece]:
    """Yield each number that directly follows its label in a sentence, as in "her NIE is Y4418207F"."""
    for code in _CODE.finditer(text):
        before = text[max(0, code.start() - 50) : code.start()]
        label = _label_ending(_LINKS.sub("", before))
        kind = "ID" if label.endswith(("my ID", "her ID", "his ID")) else type_of_label(label)
        is_whole_word = bool(label) and not label[-1].isdigit() and not label.endswith(_TOO_COMMON_IN_PROSE)
        if kind in _IN_PROSE and is_whole_word:
            yield piece_of(text, code.start(), code.start() + 60, label if type_of_label(label) == kind else "identity")
