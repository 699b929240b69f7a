"""Resumable parallel jobs: each result is appended to a JSON Lines file as soon as it is ready."""

from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import orjson

from ingest.common.values import first
from ingest.files.reading import read_values
from tracejury.common.terminal import with_progress

Row = dict[str, Any]  # One job's result. Its `key` is a hash of the job's inputs.


def finished_rows(output: Path, wanted: Collection[str], error_field: str) -> list[Row]:
    """Return the rows of an earlier run whose key is in `wanted` and whose `error_field` is empty."""
    if not output.exists():
        return []
    rows = [row for _, row in read_values(output) if first(row, "key") in wanted]
    return list({row["key"]: row for row in rows if not row.get(error_field)}.values())


def run_jobs(jobs: Mapping[str, Callable[[], Row]], kept: Iterable[Row], output: Path, parallel: int) -> list[Row]:
    """Rewrite `output` with the `kept` rows, run the jobs, append their rows, and return those new rows."""
    draft = output.with_name(f".{output.name}.new")
    draft.write_bytes(b"".join(map(_line, kept)))
    draft.replace(output)

    rows = []
    pool = ThreadPoolExecutor(parallel)
    try:
        keys = {pool.submit(job): key for key, job in jobs.items()}
        with output.open("ab", buffering=0) as file:
            for future in with_progress(as_completed(keys), "Playing", len(keys)):
                rows.append(future.result() | {"key": keys[future]})
                file.write(_line(rows[-1]))
    finally:
        pool.shutdown(cancel_futures=True)
    return rows


def _line(row: Row) -> bytes:
    return orjson.dumps(row, default=str, option=orjson.OPT_APPEND_NEWLINE)
