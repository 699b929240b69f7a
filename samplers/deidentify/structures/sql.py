"""A reader of SQL: the rows of an INSERT and the lists after IN. `pairs` reads conditions such as `a = 'b'`."""

import re
from collections.abc import Iterator

from samplers.deidentify.spans import Piece, piece_of

_NAME = r"""[\w."`\[\]]{1,80}"""
_CREATE = re.compile(rf"create\s+table\s+(?:if not exists\s+)?(?P<table>{_NAME})\s*\((?P<body>[^;]{{1,3000}})", re.I)
_INSERT = re.compile(
    rf"(?:into\s+(?P<table>{_NAME})\s*)?(?:\((?P<columns>[^()']{{1,1500}})\)\s*)?values\s*(?=\()", re.I
)
_IN_LIST = re.compile(rf"(?<![\w.])(?P<column>{_NAME})\)?\s+(?:not\s+)?in\s*(?=\()", re.IGNORECASE)
_VALUE = re.compile(
    r"""\s*(?:N?'(?P<single>(?:[^'\\]|''|\\.)*+)'?|"(?P<double>[^"]*+)"?|(?P<bare>(?:[^,()']|\([^()]*\)|'[^']*')*+))"""
    r"(?:::\w+)?\s*(?P<then>[,)]|$)"
)
_ALIAS = re.compile(rf"'(?P<value>[^'\n]{{1,150}})' (?:as )?(?P<column>{_NAME})", re.IGNORECASE)
_NEXT_ROW = re.compile(r"\s*,?\s*(?:--[^\n]*\s*)?\(")


def read_sql(text: str) -> Iterator[Piece]:
    lowered = text.lower()
    if "' as " in lowered or "select '" in lowered:
        yield from (piece_of(text, *alias.span("value"), alias["column"]) for alias in _ALIAS.finditer(text))
    if "values" in lowered:
        yield from _inserted(text)
    if " in (" in lowered or " in(" in lowered:
        for listed in _IN_LIST.finditer(text):
            values, _ = _row(text, listed.end() + 1)
            yield from (piece_of(text, start, end, listed["column"]) for start, end in values)


def _inserted(text: str) -> Iterator[Piece]:
    declared = {table["table"]: _declared_columns(table["body"]) for table in _CREATE.finditer(text)}
    at = 0
    while insert := _INSERT.search(text, at):
        table = insert["table"] or ""
        columns = insert["columns"].split(",") if insert["columns"] else declared.get(table, [])
        columns = [column.strip(' \r\n\t"`[]') for column in columns]
        at = insert.end()
        while opening := _NEXT_ROW.match(text, at):
            values, at = _row(text, opening.end())
            for column, (start, end) in zip(columns, values, strict=False):
                piece = piece_of(text, start, end, column, table)
                piece.siblings = columns
                yield piece


def _declared_columns(body: str) -> list[str]:
    definitions = re.sub(r"\([^()]*\)", "", body).split(",")
    return [definition.split()[0] for definition in definitions if definition.strip()]


def _row(text: str, at: int) -> tuple[list[tuple[int, int]], int]:
    """Return the extent of each value in the parentheses that open before `at`, and the offset after they close."""
    values = []
    while value := _VALUE.match(text, at):
        group = next(name for name in ("single", "double", "bare") if value[name] is not None)
        values.append(value.span(group))
        at = value.end()
        if value["then"] != ",":
            break
    return values, at
