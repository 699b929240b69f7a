"""`tracejury backup`: copy the embedded store and its key into a new data folder."""

import os
import tempfile
from pathlib import Path

from ingest.log.embedded import replace_file
from tracejury.common.errors import UserError
from tracejury.common.terminal import stdout
from tracejury.config import Config
from tracejury.runtime.stored import open_store
from tracejury.store.snapshot import write_snapshot


def back_up(config: Config, folder: Path, target: Path) -> None:
    """Write a data folder without the log, which has raw text. It appears whole or not at all."""
    if config.store.url:
        raise UserError("The store is on a server (store.url). Use ClickHouse's own BACKUP: see docs/backup.md.")
    if target.exists():
        raise UserError(f"{target} exists. Name a new folder.")
    key = folder / "key"
    try:
        with open_store(config, folder, allow_older=True) as store:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=f"{target.name}.partial-", dir=target.parent) as scratch:
                draft = Path(scratch) / "data"
                draft.mkdir(mode=0o700)
                write_snapshot(store, folder / "clickhouse", draft / "clickhouse")
                if key.exists():
                    replace_file(draft / "key", key.read_bytes())
                os.sync()
                draft.rename(target)
    except OSError as error:
        # `copytree` gathers its errors as (source, target, cause), and has no `strerror`.
        raise UserError(f"No backup was made: {error.strerror or error.args[0][0][2]}.") from None
    stdout.print(f"Backed up to {target}. Keep it private; `forget` and retention do not reach it.")
    if config.deidentify.key or not key.exists():
        stdout.print("It lacks deidentify.key, which a restored service needs. Keep that with your secrets.")
