"""Creation of a store's tables, and their migration from earlier formats.

A new store is created in its final shape, from `schema.sql`. An older one gets each missing file of `migrations/`.
Every statement is idempotent, so an interrupted run is simply made again, and several processes may run at once.
"""

from __future__ import annotations

import re
from importlib import resources
from typing import TYPE_CHECKING

import tenacity
from clickhouse_connect.driver.exceptions import DatabaseError

from ingest.formats.catalog import TABLES

if TYPE_CHECKING:
    from tracejury.store.connection import Store

# Another ALTER of the table, from this process or another, is still being applied.
_BUSY = ("CANNOT_ASSIGN_ALTER", "UNFINISHED", "DEADLOCK_AVOIDED", "TABLE_IS_DROPPED", "TABLE_IS_BEING_RESTARTED")
_PATIENCE = 120.0


def as_replicated(statement: str) -> str:
    """Return the DDL with Replicated table engines, which take their path and replica name from the database."""
    return re.sub(r"ENGINE = (\w*MergeTree)", r"ENGINE = Replicated\1", statement)


def migrate(store: Store, replicated: bool = False) -> None:
    """Bring the store to the current format. One that has it gets no statement, which a cluster would wait for."""
    reached = store.stored_format()
    files = resources.files(__package__)
    steps = {int(file.name[:4]): file for file in (files / "migrations").iterdir()} if reached else {}
    steps = steps or {TABLES.version: files / "schema.sql"}
    for number in sorted(number for number in steps if number > reached):
        for statement in filter(str.strip, steps[number].read_text(encoding="utf-8").split(";\n")):
            _run(store, as_replicated(statement) if replicated else statement)
        store.command("INSERT INTO migrations SELECT {number:UInt32}", number=number)


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, DatabaseError) and error.name in _BUSY


# The statement is retried, and not its file: the file's first ALTER would make the second fail again.
@tenacity.retry(
    retry=tenacity.retry_if_exception(_is_busy),
    stop=tenacity.stop_after_delay(_PATIENCE),
    wait=tenacity.wait_random_exponential(0.1, max=5),
    reraise=True,
)
def _run(store: Store, statement: str) -> None:
    try:
        store.command(statement)
    except DatabaseError as error:
        is_done_by_another = "REMOVE TTL" in statement and error.name == "BAD_ARGUMENTS"
        if not is_done_by_another:
            raise
