"""Store access for CLI commands, whether or not a service is running."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from clickhouse_connect.driver.exceptions import DatabaseError

from ingest.formats.catalog import TABLES
from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.runtime.data_folder import FolderLocked, lock_folder
from tracejury.store.connection import NeedsMigration, Store, engine_message
from tracejury.store.server import server_store
from tracejury.store.sharing import SharedStore


def has_store(config: Config, folder: Path) -> bool:
    return bool(config.store.url) or (folder / "clickhouse").is_dir()


@contextlib.contextmanager
def open_store(config: Config, folder: Path, allow_older: bool = False) -> Iterator[Store]:
    """Open the store as it is. A migration cannot be undone, so an older format raises `NeedsMigration`."""
    if not has_store(config, folder):
        raise UserError(f"There is no store in {folder}. Pass the service's --data folder.")
    with contextlib.ExitStack() as stack:
        store = server_store(config.store, hasher=None, migrate=False) if config.store.url else _embedded(folder, stack)
        stack.callback(store.close)
        try:
            if (reached := store.stored_format()) < TABLES.version and not allow_older:
                raise NeedsMigration(reached)
            yield store
        except DatabaseError as error:
            raise UserError(f"The store answered: {engine_message(error)}") from None


def _embedded(folder: Path, stack: contextlib.ExitStack) -> Store:
    try:
        stack.callback(lock_folder(folder).release)
    except FolderLocked:
        return SharedStore(folder)
    return Store.embedded(folder / "clickhouse", migrate=False)
