"""A reader of tables: Markdown, CSV, and columns separated by tabs or spaces."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from samplers.deidentify.labels import ROLE, type_of_label
from samplers.deidentify.spans import NUMBERED, Piece, piece_of
from samplers.deidentify.words import WORD, is_ordinary

Row = list[Piece]

_LINE = re.compile(r"[^\n]+")
_RULE = re.compile(r"[\s|:+=-]*")
# Cell patterns by delimiter. A line uses the first delimiter that it contains.
_CELLS = {
    "|": re.compile(r"(?:^\s*\|)?(?P<cell>[^|]*)(?:\||$)"),
    "\t": re.compile(r"(?P<cell>[^\t]*)(?:\t|$)"),
    "  ": re.compile(r"(?P<cell>\S+(?: \S+)*)"),
    ";": re.compile(r' *(?:"(?P<quoted>(?:[^"]|"")*+)"|(?P<cell>[^;]*))(?:;|$)'),
    ",": re.compile(r' *(?:"(?P<quoted>(?:[^"]|"")*+)"|(?P<cell>[^,]*))(?:,|$)'),
    " / ": re.compile(r"(?P<cell>(?:(?! / ).)*)(?: / |$)"),
}
_LIKE_A_LABEL = re.compile(r"[^\W\d](?:[^\d@,:=]|\d(?!\d)){0,39}:?")
_COPY = re.compile(r"\(([^()]*)\) FROM stdin;$")
_RUN_OF_WORDS = re.compile(r" [a-z]++ {1,2}[a-z]++ {1,2}[a-z]++ ")
_LONGEST_LINE = 2000


def read_tables(text: str) -> Iterator[Piece]:
    if "\n" not in text and "|" not in text:
        return
    rows: list[Row] = []
    delimiter = ""
    for line in _LINE.finditer(text):
        content = line[0].strip()
        if _RULE.fullmatch(content):
            continue
        if copied := _COPY.search(content):  # PostgreSQL's dump names the columns of the lines that follow.
            yield from labelled_cells(rows)
            rows = [[Piece(name.strip(' "'), range(1)) for name in copied[1].split(",")]]
            delimiter = "\t"
            continue
        goes_on = delimiter and delimiter in content and rows and is_header(rows[0])
        own = delimiter if goes_on else _delimiter_of(content)
        if own != delimiter:
            yield from labelled_cells(rows)
            rows = []
            delimiter = own
        if own and len(content) <= _LONGEST_LINE:
            row = _cells(text, line, own)
            if goes_on and own == "  " and len(row) == len(rows[0]) + 1 and row[0].text.isdigit():
                row = row[1:]  # A data frame prints its index with no header.
            if _begins_a_table(row, has_header=bool(rows) and is_header(rows[0])):
                yield from labelled_cells(rows)
                rows = []
            rows.append(row)
    yield from labelled_cells(rows)


def _delimiter_of(line: str) -> str:
    """Return the delimiter of a line that is under no header, or "". A double space in a sentence does not count."""
    delimiter = next((mark for mark in _CELLS if mark in line), "")
    is_a_sentence = delimiter == "  " and line[-1] in ".?!:" and bool(_RUN_OF_WORDS.search(line))
    return "" if is_a_sentence and not is_label(line.partition("  ")[0]) else delimiter


def _cells(text: str, line: re.Match[str], delimiter: str) -> Row:
    spans = [cell.span(cell.lastgroup or 0) for cell in _CELLS[delimiter].finditer(line[0].rstrip("\r")) if cell[0]]
    return [piece_of(text, line.start() + start, line.start() + end) for start, end in spans]


def is_label(text: str) -> bool:
    return text.count(" ") < 5 and bool(_LIKE_A_LABEL.fullmatch(text)) and type_of_label(text) is not None


def is_header(row: Row) -> bool:
    """Return whether a row is a table's header, and not data or a run of label and value pairs."""
    if not all(_LIKE_A_LABEL.fullmatch(cell.text) or len(cell.text) < 2 for cell in row):
        return False
    places = [place for place, cell in enumerate(row) if is_label(cell.text)]
    are_pairs = len(row) % 2 == 0 and places == list(range(0, len(row), 2))
    if len(row) == 2 and type_of_label(row[0].text) in NUMBERED:
        are_pairs = False  # A word cannot be this label's value.
    others = [word for cell in row[1:] if not is_label(cell.text) for word in WORD.findall(cell.text) if len(word) > 1]
    if len(places) == 1 and not all(map(is_ordinary, others)):
        return False
    return bool(places) and len(row) > 1 and not (are_pairs and (len(row) == 2 or row[1].text.istitle()))


def _begins_a_table(row: Row, has_header: bool) -> bool:
    """Return whether a row is a new header.

    Under an existing header, it needs several labels other than roles, since a role such as "spouse" may be data.
    """
    if not is_header(row):
        return False
    labels = [cell for cell in row if is_label(cell.text) and type_of_label(cell.text) != ROLE]
    return not has_header or (len(labels) > 1 and 2 * len(labels) >= len(row))


def labelled_cells(rows: Sequence[Row], parent: str = "") -> Iterator[Piece]:
    """Yield each cell with the label above it or, where there is no header, with the one to its left."""
    if not any(is_label(cell.text) for row in rows for cell in row):
        return
    header: list[str] = []
    captions = [row[0].text for row in rows[:50] if row]
    for row in rows:
        if _begins_a_table(row, has_header=bool(header)):
            header = [cell.text for cell in row]
            if len(rows) > 1:
                yield from (
                    replace(cell, is_key=True) for cell in row if is_label(cell.text) and len(cell.positions) > 1
                )
            continue
        left = ""
        for place, cell in enumerate(row):
            # A caption in the first column may stand for a value in each of the others.
            if place and is_label(row[place - 1].text):
                left = row[place - 1].text
            if is_label(cell.text) and not header:
                continue
            above = header[place] if place < len(header) and len(row) >= len(header) - 1 else ""
            if cell.text and type_of_label(above, parent):
                yield replace(cell, key=above, parent_key=parent, siblings=header)
            elif cell.text and is_label(left):
                yield replace(cell, key=left, parent_key=parent, siblings=captions)
