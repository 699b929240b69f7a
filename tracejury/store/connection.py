"""The ClickHouse client, embedded or remote, and its schema migrations."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import OperationalError
from clickhouse_connect.driver.external import ExternalData

from ingest.formats.catalog import TABLES
from tracejury.common.errors import UserError

Row = TypeVar("Row")
Result = TypeVar("Result")

IN_FLIGHT = 30  # Seconds by which an insert's `stored_at` may precede its becoming visible.
_READ_BY_WATERMARK = ("session_rows", "transcript_rows", "judgement_rows", "signal_rows")
_SLOW_INSERT_TRIES = 2
DEFAULT_DATABASE = "tracejury"
_TIMES_AS_NUMBERS = {"DateTime64": "int"}
_CREATE_MIGRATIONS = """CREATE TABLE IF NOT EXISTS migrations (number UInt32)
    ENGINE = ReplacingMergeTree ORDER BY number SETTINGS fsync_after_insert = 1"""


def engine_message(error: Exception) -> str:
    """Return ClickHouse's message in one line. It may quote the query, so show it only to the query's author."""
    return " ".join(str(error).rpartition("DB::Exception: ")[2].split())[:500]


def as_replicated(statement: str) -> str:
    """Return the DDL with Replicated table engines, which take their path and replica name from the database."""
    return re.sub(r"ENGINE = (\w*MergeTree)", r"ENGINE = Replicated\1", statement)


class NeedsMigration(UserError):
    """The store is missing or has an older format, and only `serve` may change that."""

    def __init__(self, reached: int) -> None:
        super().__init__(
            f"The store has format {reached}, and this tracejury needs {TABLES.version}. Nothing was changed. Use the"
            " tracejury that wrote it; or back it up and start this version's `serve`, which migrates it for good."
            if reached
            else "The store has no tables yet. Start `tracejury serve` once, which creates them."
        )


class Unlogged(str):
    """A `String` parameter that may be personal, and is sent outside the query text because a server logs that."""


class Store:
    """A thread-safe pool of ClickHouse clients. Every query blocks, and raises `ClickHouseError` during an outage.

    A column whose name ends in `_at` is a DateTime64(3) in the tables, and Unix seconds in Python.
    """

    def __init__(self, connect: Callable[[], Client], is_a_server: bool = False) -> None:
        self._connect = connect
        self._is_a_server = is_a_server
        self._idle: list[Client] = []
        self._lock = threading.Lock()
        self._insert_types: dict[tuple[str, tuple[str, ...]], Any] = {}

    @classmethod
    def embedded(cls, folder: Path, database: str = DEFAULT_DATABASE, migrate: bool = True) -> "Store":
        def connect(database: str | None = database) -> Client:
            return clickhouse_connect.get_client(interface="chdb", path=str(folder.resolve()), database=database)

        store = cls(connect)
        with connect(None) as first:
            if migrate:
                first.command("CREATE DATABASE IF NOT EXISTS {name:Identifier}", parameters={"name": database})
                store.migrate()
            elif first.command("EXISTS DATABASE {name:Identifier}", parameters={"name": database}):
                store.ping()  # The engine stops when its last client closes.
            else:
                raise NeedsMigration(0)
        return store

    def use(self, action: Callable[[Client], Result]) -> Result:
        """Run the action with a client from the pool, which no other thread uses meanwhile."""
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
        external = None
        if self._is_a_server:  # The embedded engine has no query log, and takes no external data.
            sql, parameters, external = _with_unlogged_as_data(sql, parameters)

        def query(client: Client) -> dict[str, Sequence[Any]]:
            result = client.query(
                sql, parameters, query_formats=_TIMES_AS_NUMBERS, column_oriented=True, external_data=external
            )
            return dict(zip(result.column_names, result.result_columns, strict=False))

        return {name: _from_column(name, values) for name, values in self.use(query).items()}

    def column(self, sql: str, **parameters: Any) -> list[Any]:
        """Return the values of the query's first column."""
        columns = self.columns(sql, **parameters)
        return list(next(iter(columns.values()), ()))

    def value(self, sql: str, **parameters: Any) -> Any:
        """Return the first value of the query's first column, or None if there is no row."""
        return next(iter(self.column(sql, **parameters)), None)

    def rows(self, sql: str, **parameters: Any) -> list[dict[str, Any]]:
        columns = self.columns(sql, **parameters)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def rows_as(self, row_type: Callable[..., Row], sql: str, **parameters: Any) -> list[Row]:
        """Return each row as a `row_type`, whose fields are named after the query's columns."""
        return [row_type(**row) for row in self.rows(sql, **parameters)]

    def select(self, row_type: type[Row], source: str, **parameters: Any) -> list[Row]:
        """Select the columns that are the fields of a dataclass. `source` is all that follows FROM."""
        names = ", ".join(field.name for field in fields(row_type))  # type: ignore[arg-type]
        return self.rows_as(row_type, f"SELECT {names} FROM {source}", **parameters)

    def formatted(self, sql: str, output_format: str, **parameters: Any) -> bytes:
        return self.use(lambda client: client.raw_query(sql, parameters, fmt=output_format))

    def read_only(self, sql: str, output_format: str) -> bytes:
        """Run a user's query read-only, on a new client because the embedded engine cannot unset `readonly`."""
        with self._connect() as client:
            return client.raw_query(sql, settings={"readonly": 1}, fmt=output_format)

    def settled_time(self) -> int:
        """Return a watermark, by the store's clock: every insert with an earlier `stored_at` is visible."""
        return int(self.value("SELECT toUnixTimestamp(now())")) - IN_FLIGHT

    def insert(self, table: str, rows: Sequence[Any]) -> None:
        """Insert dataclasses whose fields are the table's columns, and return once they are on disk."""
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
            # After a slow insert, readers' watermarks may be past its `stored_at`. A second insert replaces the rows
            # with a newer one.
            if table not in _READ_BY_WATERMARK or time.monotonic() - began < IN_FLIGHT:
                return
        raise OperationalError(f"inserts into {table} take over {IN_FLIGHT} s")

    def stored_format(self) -> int:
        """Return the number of the last applied migration, or 0. Raises UserError if a newer tracejury applied it."""
        reached = self.value("SELECT max(number) FROM migrations") if self.value("EXISTS TABLE migrations") else 0
        if reached > TABLES.version:
            raise UserError(
                f"The store has format {reached}, and this tracejury reads up to {TABLES.version}. Upgrade it."
            )
        return int(reached)

    def migrate(self, replicated: bool = False) -> None:
        """Apply the missing migrations. Statements are idempotent, so an interrupted migration is simply run again."""

        def run(statement: str) -> None:
            self.command(as_replicated(statement) if replicated else statement)

        reached = self.stored_format()
        if not reached:  # A cluster would wait for every replica, even to do nothing.
            run(_CREATE_MIGRATIONS)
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
    """Move each `Unlogged` parameter into an external table of one value, which is not part of the query text."""
    unlogged = {name: value for name, value in parameters.items() if isinstance(value, Unlogged)}
    external = ExternalData()
    for name, value in unlogged.items():
        if f"{{{name}:String}}" in sql:
            sql = sql.replace(f"{{{name}:String}}", f"assumeNotNull((SELECT value FROM given_{name}))")
            external.add_file(file_name=f"given_{name}", data=value.encode(), fmt="RawBLOB", structure="value String")
    logged = {name: value for name, value in parameters.items() if name not in unlogged}
    return sql, logged, external if external.files else None
