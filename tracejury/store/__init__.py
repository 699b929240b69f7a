"""The ClickHouse store: all of tracejury's SQL, in one module per subject. Queries return typed rows.

Start with `connection.py` for the client, `migrations/` for the tables, and `sessions.py` for the main rows.
`filters.py` has shared WHERE clauses, and `objects.py` a key-value table for the monitor's and the console's state.
"""
