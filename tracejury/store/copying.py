"""The copy of the embedded store's rows to a ClickHouse server."""

from collections.abc import Iterator
from dataclasses import dataclass

from clickhouse_connect.driver import Client

from tracejury.store.connection import Store

_BYTES_AT_A_TIME = 32 * 2**20
_PARTS = """SELECT table, name, rows, data_uncompressed_bytes AS size FROM system.parts
    WHERE database = currentDatabase() AND active AND rows > 0
        AND table NOT IN ('migrations', 'dropped_call_rows', 'unused_call_rows')
    ORDER BY table = 'session_rows', table, name"""


@dataclass(slots=True, frozen=True)
class Part:
    table: str
    name: str
    rows: int
    size: int


def parts_to_copy(source: Store) -> list[Part]:
    """List the source's data parts, after stopping its merges so that the list stays valid."""
    source.command("SYSTEM STOP MERGES")
    return source.rows_as(Part, _PARTS)


def copy_parts(parts: list[Part], source: Store, target: Store) -> Iterator[int]:
    """Copy the parts in chunks, and yield each chunk's row count. Safe to rerun, since copies are deduplicated."""
    audited = set(target.column("SELECT toString(sipHash64(*)) FROM audit"))  # Only this table keeps equal rows.
    for part in parts:
        step = max(1, part.rows * _BYTES_AT_A_TIME // max(part.size, _BYTES_AT_A_TIME))
        for first in range(0, part.rows, step):
            _copy_rows(part, first, step, source, target, audited)
            yield min(step, part.rows - first)


def _copy_rows(part: Part, first: int, count: int, source: Store, target: Store, audited: set[str]) -> None:
    rows = f"{part.table} WHERE _part = {{part:String}} AND _part_offset BETWEEN {first} AND {first + count - 1}"
    if part.table == "audit":
        rows += " AND toString(sipHash64(*)) NOT IN {audited:Array(String)}"
    block = source.formatted(f"SELECT * FROM {rows}", "Native", part=part.name, audited=list(audited))

    def insert(client: Client) -> None:
        client.raw_insert(part.table, insert_block=block, fmt="Native")

    if block:
        target.use(insert)
