"""`tracejury copy-store`: migrate the embedded store to a ClickHouse server."""

import contextlib
import shutil
from pathlib import Path

from clickhouse_connect.driver.exceptions import ClickHouseError
from rich.progress import Progress

from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr, stdout
from tracejury.config import Config
from tracejury.runtime.data_folder import lock_folder, stored_hasher
from tracejury.store.connection import Store, engine_message
from tracejury.store.copying import copy_parts, parts_to_copy
from tracejury.store.server import server_store


def copy_store(config: Config, folder: Path) -> None:
    if not config.store.url:
        raise UserError("Name the server in the config: set store.url.")
    if not (folder / "clickhouse").is_dir():
        raise UserError(f"There is no store in {folder}. Pass the service's --data folder.")
    key_file = folder / "key"
    key = config.deidentify.key
    if key and key_file.exists() and key.get_secret_value() != key_file.read_text().strip():
        raise UserError(
            f"deidentify.key is not the key in {key_file}, so the copied sessions could not be found or erased by their"
            " ids. Set it to that file's content; or, if the sessions were stored with deidentify.key, remove the file."
        )
    lock = lock_folder(folder)
    try:
        total = _copy(config, folder)
        shutil.rmtree(folder / "clickhouse")  # Retention and `forget` would no longer reach this copy.
    finally:
        lock.release()
    stdout.print(f"{total:,} rows are moved. Start `serve` with this config and the same --data, which has the log.")
    if not key:
        stdout.print(f"Any other process needs the content of {key_file} as its deidentify.key.")


def _copy(config: Config, folder: Path) -> int:
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(Store.embedded(folder / "clickhouse")))
        target = stack.enter_context(
            contextlib.closing(server_store(config.store, stored_hasher(config.deidentify, folder)))
        )
        parts = parts_to_copy(source)
        total = sum(part.rows for part in parts)
        progress = stack.enter_context(Progress(console=stderr, disable=not stderr.is_terminal))
        task = progress.add_task("Copying", total=total)
        try:
            for rows in copy_parts(parts, source, target):
                progress.advance(task, rows)
        except ClickHouseError as error:
            raise UserError(f"The copy is not complete: {engine_message(error)} Run it again.") from None
    return total
