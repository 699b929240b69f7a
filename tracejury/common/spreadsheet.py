"""CSV output that Excel opens without loss, and that is safe from formula injection."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import orjson

_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")  # Prefixes that a spreadsheet would evaluate.
_LONGEST_CELL = 16_000  # Excel's limit is 32,767 UTF-16 units, and a character can take two.


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(file).writerows([_cell(_as_one_value(value)) for value in row] for row in rows)


def write_for_excel(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write CSV with a BOM. A text that is too long for one cell continues in further columns, such as `messages_2`."""
    split_rows = [[_pieces(_as_one_value(value)) for value in row] for row in rows]
    widths = [max((len(row[column]) for row in split_rows), default=1) for column in range(len(header))]
    names = [
        [name, *(f"{name}_{number}" for number in range(2, width + 1))]
        for name, width in zip(header, widths, strict=True)
    ]
    file.write("\ufeff")  # Without this mark, Excel does not read the file as UTF-8.
    write_csv(file, (_side_by_side(row, widths) for row in [names, *split_rows]))


def _side_by_side(row: list[list[Any]], widths: list[int]) -> list[Any]:
    cells = []
    for pieces, width in zip(row, widths, strict=True):
        cells += pieces + [""] * (width - len(pieces))
    return cells


def _pieces(value: Any) -> list[Any]:
    if not isinstance(value, str) or not value:
        return [value]
    pieces = []
    start = 0
    while start < len(value):
        # A piece that began like a formula would be escaped, and the pieces would no longer join up.
        ends = range(start + _LONGEST_CELL, start + _LONGEST_CELL // 2, -1)
        end = next((end for end in ends if not _FORMULA.match(value, end, end + _LONGEST_CELL)), ends[0])
        pieces.append(value[start:end])
        start = end
    return pieces


def _as_one_value(value: Any) -> Any:
    return orjson.dumps(value).decode() if isinstance(value, list | dict) else value


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
