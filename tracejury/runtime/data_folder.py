"""The data folder: private to its owner, locked by one process, and the default home of the hashing key."""

import secrets
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ingest.log.embedded import replace_file
from samplers.config import DeidentifyConfig
from samplers.keys import Hasher
from tracejury.common.errors import UserError


class FolderLocked(UserError):
    """Another process has locked the data folder."""


def lock_folder(folder: Path) -> BaseFileLock:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        lock = FileLock(folder / "lock", thread_local=False)
        lock.acquire(blocking=False)
    except Timeout:
        raise FolderLocked(
            f"The data folder {folder} is locked: another tracejury is using it. Stop that, or pass --data."
        ) from None
    except OSError as error:
        raise UserError(f"The data folder {folder} cannot be used: {error.strerror}.") from None
    return lock


def stored_hasher(config: DeidentifyConfig, folder: Path) -> Hasher:
    return Hasher((config.key.get_secret_value() if config.key else _read_or_make_key(folder)).encode())


def _read_or_make_key(folder: Path) -> str:
    path = folder / "key"
    if not path.exists():
        if (folder / "clickhouse").exists():
            raise UserError(
                f"{path} is missing, and the stored sessions cannot be continued or erased without their hashing key."
                " Restore that file, or set deidentify.key as it was."
            )
        replace_file(path, secrets.token_hex(32).encode())
    return path.read_text().strip()
