"""Implements the connection to ClickHouse, and the migrations that it runs when it is opened."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import clickhouse_connect
from clickhouse_connect.driver import Client, options
from clickhouse_connect.driver.exceptions import OperationalError
from clickhouse_connect.driver.external import ExternalData

from ingest.formats.catalog import TABLES
from tracejury.common.errors import UserError

# The driver would import pandas only to ask whether our lists are data frames. That takes a third of a second.
options.pd = None

Row = TypeVar("Row")
Result = TypeVar("Result")

IN_FLIGHT = 30  # An insert may be stamped this many seconds before it is visible.
_READ_BY_STAMP = ("session_rows", "transcript_rows", "judgement_rows", "signal_rows")
_SLOW_INSERT_TRIES = 2
DEFAULT_DATABASE = "tracejury"
_TIMES_AS_NUMBERS = {"DateTime64": "int"}
_CREATE_MIGRATIONS = """CREATE TABLE IF NOT EXISTS migrations (number UInt32)
    ENGINE = ReplacingMergeTree ORDER BY number SETTINGS fsync_after_insert = 1"""


def engine_message(error: Exception) -> str:
    """Returns the engine's own message in one line. It may quote the query, so it is only for whoever wrote that."""
    return " ".join(str(error).rpartition("DB::Exception: ")[2].split())[:500]


def as_replicated(statement: str) -> str:
    """In a Replicated database, a replicated table takes its path and its replica's name from the database."""
    return re.sub(r"ENGINE = (\w*MergeTree)", r"ENGINE = Replicated\1", statement)


class Unlogged(str):
    """This is a `String` parameter that may be personal. A server logs a query with its parameters filled in."""


class Store:
    """Runs queries from any thread. Every method blocks, and raises a `ClickHouseError` while the store is down.

    A column whose name ends in `_at` is a DateTime64(3) in the tables, and seconds since the epoch in Python.
    """

    def __init__(self, connect: Callable[[], Client], is_a_server: bool = False) -> None:
        self._connect = connect
        self._is_a_server = is_a_server
        self._idle: list[Client] = []
        self._lock = threading.Lock()
        self._insert_types: dict[tuple[str, tuple[str, ...]], Any] = {}

    @classmethod
    def embedded(cls, folder: Path, database: str = DEFAULT_DATABASE) -> "Store":
        def connect(database: str | None = database) -> Client:
            return clickhouse_connect.get_client(interface="chdb", path=str(folder.resolve()), database=database)

        first = connect(None)
        first.command("CREATE DATABASE IF NOT EXISTS {name:Identifier}", parameters={"name": database})
        store = cls(connect)
        store.migrate()
        first.close()
        return store

    def use(self, action: Callable[[Client], Result]) -> Result:
        """Lends a client to the action. A client serves one thread at a time."""
        with self._lock:
            client = self._idle.pop() if self._idle else None
        client = client or self._connect()
        try:
            return action(client)
        finally:
            with self._lock:
                self._idle.append(client)

    def ping(self) -> None:
        self.value("SELECT 1")

    def command(self, sql: str, **parameters: Any) -> None:
        self.use(lambda client: client.command(sql, parameters=parameters))

    def columns(self, sql: str, **parameters: Any) -> dict[str, Sequence[Any]]:
        beside = None
        if self._is_a_server:  # The embedded engine keeps no log of queries, and takes no data beside them.
            sql, parameters, beside = _with_unlogged_as_data(sql, parameters)

        def query(client: Client) -> dict[str, Sequence[Any]]:
            result = client.query(
                sql, parameters, query_formats=_TIMES_AS_NUMBERS, column_oriented=True, external_data=beside
            )
            return dict(zip(result.column_names, result.result_columns, strict=False))

        return {name: _from_column(name, values) for name, values in self.use(query).items()}

    def column(self, sql: str, **parameters: Any) -> list[Any]:
        """Returns the values of the query's first column."""
        columns = self.columns(sql, **parameters)
        return list(next(iter(columns.values()), ()))

    def value(self, sql: str, **parameters: Any) -> Any:
        """Returns the first value of the query's first column, or None if it gives no row."""
        return next(iter(self.column(sql, **parameters)), None)

    def rows(self, sql: str, **parameters: Any) -> list[dict[str, Any]]:
        columns = self.columns(sql, **parameters)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def rows_as(self, row_type: Callable[..., Row], sql: str, **parameters: Any) -> list[Row]:
        """Returns each row as a `row_type`, whose fields are named as the query's columns are."""
        return [row_type(**row) for row in self.rows(sql, **parameters)]

    def select(self, row_type: type[Row], source: str, **parameters: Any) -> list[Row]:
        """Selects the columns that are the fields of a dataclass. `source` is all that follows FROM."""
        names = ", ".join(field.name for field in fields(row_type))  # type: ignore[arg-type]
        return self.rows_as(row_type, f"SELECT {names} FROM {source}", **parameters)

    def formatted(self, sql: str, output_format: str, **parameters: Any) -> bytes:
        return self.use(lambda client: client.raw_query(sql, parameters, fmt=output_format))

    def read_only(self, sql: str, output_format: str) -> bytes:
        """Runs a user's own query. The embedded engine cannot take the setting back, so it gets a new client."""
        with self._connect() as client:
            return client.raw_query(sql, settings={"readonly": 1}, fmt=output_format)

    def settled_time(self) -> int:
        """Returns a time, by the store's own clock, up to which every insert is visible."""
        return int(self.value("SELECT toUnixTimestamp(now())")) - IN_FLIGHT

    def insert(self, table: str, rows: Sequence[Any]) -> None:
        """Inserts dataclasses whose fields are the table's columns, and returns once they are on disk."""
        if not rows:
            return
        names = tuple(field.name for field in fields(rows[0]))
        data = [_to_column(name, rows) for name in names]

        def insert(client: Client) -> None:
            if (table, names) not in self._insert_types:
                self._insert_types[table, names] = client.create_insert_context(table, names).column_types
            client.insert(table, data, names, column_types=self._insert_types[table, names], column_oriented=True)

        for _ in range(_SLOW_INSERT_TRIES):
            began = time.monotonic()
            self.use(insert)
            # Readers may have passed its stamp by now. Inserted again, it has a new one, and replaces itself.
            if table not in _READ_BY_STAMP or time.monotonic() - began < IN_FLIGHT:
                return
        raise OperationalError(f"inserts into {table} take over {IN_FLIGHT} s")

    def migrate(self, replicated: bool = False) -> None:
        """Brings the tables up to date. Every statement can run twice, so an interrupted migration is run again."""

        def run(statement: str) -> None:
            self.command(as_replicated(statement) if replicated else statement)

        if not self.value("EXISTS TABLE migrations"):  # A cluster would wait for every replica, even to do nothing.
            run(_CREATE_MIGRATIONS)
        reached = self.value("SELECT max(number) FROM migrations")
        if reached > TABLES.version:
            raise UserError(
                f"The store has format {reached}, and this tracejury reads up to {TABLES.version}. Upgrade it."
            )
        files = {int(file.name[:4]): file for file in (resources.files(__package__) / "migrations").iterdir()}
        for number in range(reached + 1, TABLES.version + 1):
            statements = files[number].read_text(encoding="utf-8").split(";\n")
            for statement in filter(str.strip, statements):
                run(statement)
            self.command("INSERT INTO migrations SELECT {number:UInt32}", number=number)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()


def _from_column(name: str, values: Sequence[Any]) -> Sequence[Any]:
    if not name.endswith("_at"):
        return values
    return [milliseconds and milliseconds / 1000 for milliseconds in values]


def _to_column(name: str, rows: Sequence[Any]) -> list[Any]:
    values = [getattr(row, name) for row in rows]
    if not name.endswith("_at"):
        return values
    return [round(seconds * 1000) for seconds in values]


def _with_unlogged_as_data(sql: str, parameters: dict[str, Any]) -> tuple[str, dict[str, Any], ExternalData | None]:
    """Sends each such parameter as a table of one value, which is no part of the query's text."""
    unlogged = {name: value for name, value in parameters.items() if isinstance(value, Unlogged)}
    beside = ExternalData()
    for name, value in unlogged.items():
        if f"{{{name}:String}}" in sql:
            sql = sql.replace(f"{{{name}:String}}", f"assumeNotNull((SELECT value FROM given_{name}))")
            beside.add_file(file_name=f"given_{name}", data=value.encode(), fmt="RawBLOB", structure="value String")
    logged = {name: value for name, value in parameters.items() if name not in unlogged}
    return sql, logged, beside if beside.files else None
