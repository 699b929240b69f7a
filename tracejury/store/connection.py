"""The ClickHouse client, embedded or remote."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import clickhouse_connect
import orjson
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError, DataError, OperationalError
from clickhouse_connect.driver.external import ExternalData

from ingest.common.clock import SteadyTime
from ingest.formats.catalog import TABLES
from tracejury.common.errors import UserError
from tracejury.store import migrating

Row = TypeVar("Row")
Result = TypeVar("Result")

IN_FLIGHT = 30  # Seconds by which an insert's `stored_at` may precede its becoming visible.
_READ_BY_WATERMARK = ("session_rows", "transcript_rows", "judgement_rows", "signal_rows")
_SLOW_INSERT_TRIES = 2
DEFAULT_DATABASE = "tracejury"
_TIMES_AS_NUMBERS = {"DateTime64": "int"}
# By table, the column that readers' watermarks and row versions rest on, and its ticks per second.
_STAMPS = dict.fromkeys(_READ_BY_WATERMARK, ("stored_at", 1e3)) | {"record_rows": ("written_at", 1e6)}
_NOW = "SELECT toFloat64(now64(6)) AS reading, toFloat64(max(written_at)) AS reached FROM record_rows"
LONGEST_PARAMETER = 100_000  # Bytes. A server refuses one of over 128 KiB.
# Errors that a query's own values cause, so that no retry can help.
_REFUSALS = re.compile(r"CANNOT_PARSE_|BAD_QUERY_PARAMETER|TOO_LARGE_|TOO_BIG_AST|INCORRECT_DATA|VALUE_IS_OUT_OF_RANGE")
_TOO_LARGE = re.compile(
    "Field value too long|Max query size exceeded|Too many partitions for single|HTTP status 41[34]"
)


def is_caused_by_input(error: Exception) -> bool:
    """Return whether a store error would recur for this input alone, and so is no outage."""
    name = getattr(error, "name", None) or ""
    return isinstance(error, DataError) or bool(_REFUSALS.match(name) or _TOO_LARGE.search(str(error)))


def engine_message(error: Exception) -> str:
    """Return ClickHouse's message in one line. It may quote the query, so show it only to the query's author."""
    return " ".join(str(error).rpartition("DB::Exception: ")[2].split())[:500]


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
        self._time = SteadyTime()
        self._insert_types: dict[tuple[str, tuple[str, ...]], Any] = {}

    @classmethod
    def embedded(cls, folder: Path, database: str = DEFAULT_DATABASE, migrate: bool = True) -> "Store":
        def connect(database: str | None = database) -> Client:
            return clickhouse_connect.get_client(interface="chdb", path=str(folder.resolve()), database=database)

        store = cls(connect)
        with connect(None) as first:
            if migrate:
                first.command("CREATE DATABASE IF NOT EXISTS {name:Identifier}", parameters={"name": database})
                migrating.migrate(store)
            elif first.command("EXISTS DATABASE {name:Identifier}", parameters={"name": database}):
                store.ping()  # The engine stops when its last client closes.
            else:
                raise NeedsMigration(0)
        return store

    def use(self, action: Callable[[Client], Result]) -> Result:
        """Run the action with a client from the pool, which no other thread uses meanwhile."""
        with self._lock:
            client = self._idle.pop() if self._idle else None
        try:
            client = client or self._connect()
            return action(client)
        except DatabaseError as error:
            if re.search("HTTP status (?:407|5..)", str(error)) and not _TOO_LARGE.search(str(error)):
                raise OperationalError(*error.args) from None  # A proxy answered, and not ClickHouse.
            raise
        finally:
            with self._lock:
                self._idle += [client] if client else []

    def ping(self) -> None:
        self.value("SELECT 1")

    def command(self, sql: str, **parameters: Any) -> None:
        """Run a statement. An ALTER cannot read external data, so its caller must keep its parameters short."""
        sql, parameters, external = self._bound(sql, parameters)
        self.use(lambda client: client.command(sql, parameters=parameters, external_data=external))

    def columns(self, sql: str, **parameters: Any) -> dict[str, Sequence[Any]]:
        sql, parameters, external = self._bound(sql, parameters)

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
        sql, parameters, external = self._bound(sql, parameters)
        return self.use(lambda client: client.raw_query(sql, parameters, fmt=output_format, external_data=external))

    def read_only(self, sql: str, output_format: str) -> bytes:
        """Run a user's query read-only, on a new client because the embedded engine cannot unset `readonly`."""
        with self._connect() as client:
            return client.raw_query(sql, settings={"readonly": 1}, fmt=output_format)

    def now(self) -> float:
        """Return the time for a row's stamp: the store's clock, kept from going back for every process alike."""
        (row,) = self.rows(_NOW)
        return self._time.at(row["reading"], row["reached"] + 1e-6)  # Of two writes, the later must win.

    def settled_time(self) -> int:
        """Return a watermark: every insert with an earlier `stored_at` is visible."""
        return int(self.now()) - IN_FLIGHT

    def insert(self, table: str, rows: Sequence[Any]) -> None:
        """Insert dataclasses whose fields are the table's columns, and return once they are on disk."""
        if not rows:
            return
        columns = {field.name: _to_column(field.name, rows) for field in fields(rows[0])}

        def insert(client: Client) -> None:
            names = tuple(columns)
            if (table, names) not in self._insert_types:
                self._insert_types[table, names] = client.create_insert_context(table, names).column_types
            types = self._insert_types[table, names]
            client.insert(table, list(columns.values()), names, column_types=types, column_oriented=True)

        for _ in range(_SLOW_INSERT_TRIES):
            began = time.monotonic()
            if table in _STAMPS:
                column, ticks = _STAMPS[table]
                columns[column] = [round(self.now() * ticks)] * len(rows)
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

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _bound(self, sql: str, parameters: dict[str, Any]) -> tuple[str, dict[str, Any], ExternalData | None]:
        # The embedded engine has no query log and no limit on a parameter, and takes no external data.
        return _with_external_data(sql, parameters) if self._is_a_server else (sql, parameters, None)


def _from_column(name: str, values: Sequence[Any]) -> Sequence[Any]:
    if not name.endswith("_at"):
        return values
    return [milliseconds and milliseconds / 1000 for milliseconds in values]


def _to_column(name: str, rows: Sequence[Any]) -> list[Any]:
    values = [getattr(row, name) for row in rows]
    if not name.endswith("_at"):
        return values
    return [round(seconds * 1000) for seconds in values]


def _with_external_data(sql: str, parameters: dict[str, Any]) -> tuple[str, dict[str, Any], ExternalData | None]:
    """Move each parameter that is `Unlogged` or too long into an external table of one value, outside the query."""
    external = ExternalData()
    kept = {}
    for name, value in parameters.items():
        is_small = not isinstance(value, str | list | tuple)
        data = b"" if is_small else orjson.dumps(value, default=list)
        # A parameter is escaped once more than JSON is.
        if not isinstance(value, Unlogged) and len(data) + data.count(b"\\") + data.count(b"'") < LONGEST_PARAMETER:
            kept[name] = value
            continue
        read = rf"JSONExtract(assumeNotNull((SELECT value FROM given_{name})), '\1')"
        sql, uses = re.subn(rf"\{{{name}:([^}}]+)\}}", read, sql)
        if uses:
            external.add_file(file_name=f"given_{name}", data=data, fmt="RawBLOB", structure="value String")
    return sql, kept, external if external.files else None
