"""`tracejury sql`: run a read-only query, and print it as a table, CSV or JSON Lines."""

import sys
from pathlib import Path

import orjson

from tracejury.common.spreadsheet import write_csv
from tracejury.config import Config
from tracejury.runtime.stored import open_store

_FORMATS = {"table": "PrettyCompactNoEscapes", "json": "JSONEachRow", "csv": "JSONCompactEachRowWithNames"}


def run_query(query: str, config: Config, folder: Path, output: str) -> None:
    statement = query.removeprefix("\ufeff").strip().rstrip(";")
    with open_store(config, folder) as store:
        text = store.read_only(statement, _FORMATS[output]).decode(errors="replace")
    if output == "csv":
        write_csv(sys.stdout, (orjson.loads(line) for line in text.split("\n") if line))
    else:
        sys.stdout.write(text)
