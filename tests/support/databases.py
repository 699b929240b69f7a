"""Lends each test an empty database in the one embedded engine that a process can hold."""

import itertools

from ingest.formats.catalog import TABLES

_TABLES = "SELECT name, total_rows FROM system.tables WHERE database = {database:String} AND engine LIKE '%MergeTree'"


class Databases:
    """Emptying a database is several times quicker than migrating a new one, so each is lent again."""

    def __init__(self, keeper):
        self._keeper = keeper
        self._new_names = (f"test_{number}" for number in itertools.count())
        self._emptied = []
        self._table_names = set(self._rows_by_table(keeper.value("SELECT currentDatabase()")))

    def lend(self):
        return self._emptied.pop() if self._emptied else next(self._new_names)

    def take_back(self, database):
        rows = self._rows_by_table(database)
        if rows.keys() != self._table_names or self._format_of(database) != TABLES.version:
            self._keeper.command(f"DROP DATABASE IF EXISTS {database} SYNC")
            return
        for table, count in rows.items():
            if count and table != "migrations":
                self._keeper.command(f"TRUNCATE TABLE {database}.{table}")
        self._emptied.append(database)

    def _rows_by_table(self, database):
        return {row["name"]: row["total_rows"] for row in self._keeper.rows(_TABLES, database=database)}

    def _format_of(self, database):
        return self._keeper.value(f"SELECT max(number) FROM {database}.migrations")
