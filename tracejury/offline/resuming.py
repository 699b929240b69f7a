"""Does jobs in parallel and writes each one's row as soon as it is done, so that a run can be taken up again."""

from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import orjson

from ingest.common.values import first
from ingest.files.reading import read_values
from tracejury.common.terminal import with_progress

Row = dict[str, Any]  # Its `key` names the job, and all that its result depends on.


def finished_rows(output: Path, wanted: Collection[str], error_field: str) -> list[Row]:
    """Returns the rows of an earlier run that are still wanted, and met no error of ours."""
    if not output.exists():
        return []
    rows = [row for _, row in read_values(output) if first(row, "key") in wanted]
    return list({row["key"]: row for row in rows if not row.get(error_field)}.values())


def do_and_write(jobs: Mapping[str, Callable[[], Row]], kept: Iterable[Row], output: Path, parallel: int) -> list[Row]:
    """Replaces the output with the rows that are kept, adds one for each job, and returns those new ones."""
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
