"""A snapshot of the embedded store, from frozen parts. ClickHouse's BACKUP is switched off in the embedded engine."""

import contextlib
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from tracejury.store.connection import DEFAULT_DATABASE, Store

# Tables are frozen one at a time while writers go on, so each comes before those that it refers to: watermarks first,
# a session before its transcript and its place, and last the erasure marks, which delete their rows again.
_TABLES = """SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'
    ORDER BY name != 'record_rows', indexOf(['session_rows', 'transcript_rows', 'place_rows', 'erased_rows'], name)"""
_FROZEN = "shadow"  # FREEZE puts hard links here, which keep erased and expired rows on the disk.


def write_snapshot(store: Store, source: Path, target: Path) -> None:
    """Copy the store whose engine runs in `source` to a new engine folder. Blocks while another process does so."""
    shadow = source / _FROZEN
    with _lock(source):
        shutil.rmtree(shadow, ignore_errors=True)
        try:
            for table in store.column(_TABLES):
                store.command(f"ALTER TABLE {table} FREEZE WITH NAME 'backup'")
            shutil.copytree(shadow / "backup", target)
        finally:
            shutil.rmtree(shadow, ignore_errors=True)
    shutil.copytree(source / "metadata", target / "metadata", symlinks=True)
    definitions = (source / "metadata" / DEFAULT_DATABASE).resolve()
    shutil.copytree(definitions, target / definitions.relative_to(source.resolve()))


def remove_abandoned_snapshot(source: Path) -> None:
    """Delete the frozen parts of a backup that was killed. A running backup deletes its own."""
    if (source / _FROZEN).exists():
        with contextlib.suppress(Timeout), _lock(source).acquire(blocking=False):
            shutil.rmtree(source / _FROZEN)


def _lock(source: Path) -> FileLock:
    return FileLock(source.with_name("backup.lock"))
