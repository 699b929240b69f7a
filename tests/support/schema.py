"""Prints tracejury/store/schema.sql: the tables and views as the migrations leave them. `make reference` runs it."""

import re
import tempfile
from pathlib import Path

from tests.support import ROOT
from tracejury.store.connection import Store

MIGRATIONS = """CREATE TABLE IF NOT EXISTS migrations (number UInt32)
    ENGINE = ReplacingMergeTree ORDER BY number SETTINGS fsync_after_insert = 1"""
HEAD = "-- A new store, in its final shape. Generated from migrations/, which has the comments, by `make reference`.\n"


def apply_each_migration(store):
    store.command(MIGRATIONS)
    for file in sorted((ROOT / "tracejury/store/migrations").iterdir()):
        for statement in filter(str.strip, file.read_text().split(";\n")):
            store.command(statement)


def schema_of(store):
    """Tables come first, and then the views, each after those that it reads."""
    database = store.value("SELECT currentDatabase()")
    sql = """SELECT name, engine LIKE '%View' AS is_view, formatQuerySingleLine(create_table_query) AS query
        FROM system.tables WHERE database = currentDatabase() ORDER BY is_view, name"""
    waiting = {row["name"]: row["query"] for row in store.rows(sql)}
    statements = []
    while waiting:
        name = next(
            name
            for name, query in waiting.items()
            if not any(re.search(rf"{database}\.{other}\b", query) for other in waiting if other != name)
        )
        query = re.sub(rf"\b{database}\.", "", waiting.pop(name))
        query = re.sub(r"^CREATE VIEW (\w+) \(`.*?\) (?=AS |DEFINER )", r"CREATE VIEW \1 ", query)
        query = re.sub(r"DEFINER = \w+", "DEFINER = CURRENT_USER", query)
        statements.append(re.sub(r"^CREATE (TABLE|VIEW)", r"CREATE \1 IF NOT EXISTS", query))
    return HEAD + "".join(f"\n{statement};\n" for statement in statements)


def migrated_schema(folder, database="migrated"):
    keeper = Store.embedded(folder, "default", migrate=False)
    keeper.command(f"CREATE DATABASE {database}")
    store = Store.embedded(folder, database, migrate=False)
    apply_each_migration(store)
    schema = schema_of(store)
    store.close()
    keeper.command(f"DROP DATABASE {database} SYNC")
    keeper.close()
    return schema


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(migrated_schema(Path(scratch)), end="")
