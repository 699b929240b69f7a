"""Writes CSV in which users' text stays text."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

import orjson

_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")  # A spreadsheet would run a cell that begins so.


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(file).writerows([_cell(value) for value in row] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return orjson.dumps(value).decode()
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value
