"""`tracejury export`: print cases, labels, training examples or preference pairs."""

import contextlib
import sys
import time
from pathlib import Path

from tracejury.common.terminal import stderr
from tracejury.config import Config
from tracejury.offline import preferences
from tracejury.review.export import COLUMNS, ExportFormat, ExportKind, exported, write_export
from tracejury.runtime.stored import has_store, open_store
from tracejury.store.audit import AuditRow, write_audit


def run_export(kind: ExportKind, config: Config, folder: Path, service: str, output: ExportFormat) -> None:
    with open_store(config, folder) as store:
        rows = exported(store, config, kind, service, time.time())
        write_audit(store, AuditRow(time.time(), "command", f"export_{kind}", service))
    write_export(sys.stdout, COLUMNS[kind], rows, output)
    if not rows:
        stderr.print("There is nothing to export yet. Cases and labels are made in the console.")


def export_preferences(files: list[Path], config: Config, folder: Path, service: str, output: ExportFormat) -> None:
    with open_store(config, folder) if has_store(config, folder) else contextlib.nullcontext() as store:
        rows = preferences.preferences(files, config, store, folder, service)
        if store:
            write_audit(store, AuditRow(time.time(), "command", "export_preferences", service))
    write_export(sys.stdout, preferences.COLUMNS, rows, output)
    if not rows:
        stderr.print(
            "There are no pairs. They come from `shadow --pairwise`, from `gate --pairwise --pairs pairs.jsonl`, and"
            " from runs of `simulate` in which another --version passes a case of the store in --data."
        )
