"""Access for CLI commands to a running service's embedded store, through a Unix socket in the data folder.

Never offer this over TCP: the engine can read and write files even when read-only. Whoever can open the socket can
already read the folder.
"""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from clickhouse_connect.driver.exceptions import DatabaseError

from tracejury.store.connection import Store

_SOCKET = "sql.sock"
_LONGEST_ADDRESS = 100


@contextlib.contextmanager
def _address(folder: Path) -> Iterator[str]:
    """Yield the socket's path: through a link in a private temporary folder, if it is too long for an address."""
    path = folder.resolve() / _SOCKET
    if len(bytes(path)) < _LONGEST_ADDRESS:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        Path(scratch, "data").symlink_to(path.parent)
        yield f"{scratch}/data/{_SOCKET}"


@contextlib.contextmanager
def share(store: Store, folder: Path) -> Iterator[None]:
    def answer(connection: Connection) -> None:
        with connection, contextlib.suppress(EOFError, OSError):
            method, arguments, parameters = connection.recv()
            try:
                connection.send((getattr(store, method)(*arguments, **parameters), None))
            except Exception as error:
                connection.send((None, str(error)))

    def accept(listener: Listener) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=answer, args=(listener.accept(),), daemon=True).start()

    (folder / _SOCKET).unlink(missing_ok=True)  # Left by a crash, since we have the folder's lock.
    with _address(folder) as address, Listener(address, "AF_UNIX", backlog=16) as listener:
        threading.Thread(target=accept, args=(listener,), name="store socket", daemon=True).start()
        yield


class SharedStore(Store):
    """A proxy that sends each query to the service that has locked the data folder."""

    def __init__(self, folder: Path) -> None:
        def remote(method: str) -> Callable[..., Any]:
            def call(*arguments: Any, **parameters: Any) -> Any:
                with _address(folder) as address, Client(address, "AF_UNIX") as connection:
                    connection.send((method, arguments, parameters))
                    result, error = connection.recv()
                if error is not None:
                    raise DatabaseError(error)
                return result

            return call

        for method in ("command", "columns", "insert", "now", "read_only"):
            setattr(self, method, remote(method))

    def close(self) -> None:
        """Do nothing, since no connection stays open."""
