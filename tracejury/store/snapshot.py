"""A snapshot of the embedded store, from frozen parts. ClickHouse's BACKUP is switched off in the embedded engine."""

import shutil
from pathlib import Path

from tracejury.store.connection import DEFAULT_DATABASE, Store

# Tables are frozen one at a time while writers go on, so each comes before those that it refers to: watermarks first,
# a session before its transcript and its place, and last the erasure marks, which delete their rows again.
_TABLES = """SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'
    ORDER BY name != 'record_rows', indexOf(['session_rows', 'transcript_rows', 'place_rows', 'erased_rows'], name)"""


def write_snapshot(store: Store, source: Path, target: Path) -> None:
    """Copy the store whose engine runs in `source` to a new engine folder. Only one call may run at a time."""
    shadow = source / "shadow"  # FREEZE puts hard links here, which would keep erased rows on the disk.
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
