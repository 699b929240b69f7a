"""Store access for CLI commands, whether or not a service is running."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from clickhouse_connect.driver.exceptions import DatabaseError

from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.runtime.data_folder import FolderLocked, lock_folder
from tracejury.store.connection import Store, engine_message
from tracejury.store.server import server_store
from tracejury.store.sharing import SharedStore


def has_store(config: Config, folder: Path) -> bool:
    return bool(config.store.url) or (folder / "clickhouse").is_dir()


@contextlib.contextmanager
def open_store(config: Config, folder: Path) -> Iterator[Store]:
    if not has_store(config, folder):
        raise UserError(f"There is no store in {folder}. Pass the service's --data folder.")
    with contextlib.ExitStack() as stack:
        store = server_store(config.store, hasher=None) if config.store.url else _embedded(folder, stack)
        try:
            yield stack.enter_context(contextlib.closing(store))
        except DatabaseError as error:
            raise UserError(f"The store answered: {engine_message(error)}") from None


def _embedded(folder: Path, stack: contextlib.ExitStack) -> Store:
    try:
        stack.callback(lock_folder(folder).release)
    except FolderLocked:
        return SharedStore(folder)
    return Store.embedded(folder / "clickhouse")
