"""`tracejury export` prints cases, labels or training examples."""

import sys
import time
from pathlib import Path

from tracejury.common.terminal import stderr
from tracejury.config import Config
from tracejury.review.export import ExportFormat, ExportKind, exported, write_export
from tracejury.runtime.stored import open_store
from tracejury.store.audit import AuditRow, write_audit


def run_export(kind: ExportKind, config: Config, folder: Path, service: str, output: ExportFormat) -> None:
    with open_store(config, folder) as store:
        rows = exported(store, config, kind, service, time.time())
        write_audit(store, AuditRow(time.time(), "command", f"export_{kind}", service))
    write_export(sys.stdout, kind, rows, output)
    if not rows:
        stderr.print("There is nothing to export yet. Cases and labels are made in the console.")
