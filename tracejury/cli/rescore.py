"""`tracejury rescore` runs the service's own judging, with another config or further back."""

import time
from pathlib import Path

from rich.progress import Progress

from tracejury.common.errors import UserError
from tracejury.common.masking import LateMasker
from tracejury.common.terminal import stderr, stdout
from tracejury.config import Config
from tracejury.judging.backlog import Judging
from tracejury.runtime.data_folder import stored_hasher
from tracejury.runtime.stored import open_store
from tracejury.store.judgements import compare_judge_versions

_PATIENCE = 60


def rescore(config: Config, folder: Path, since: float, criterion: str | None) -> None:
    chosen = tuple(item for item in config.rubric if criterion in (None, item.name))
    config = Config(**dict(config) | {"criteria": chosen})
    with open_store(config, folder) as store, Progress(console=stderr, disable=not stderr.is_terminal) as progress:
        masker = LateMasker(config.deidentify, stored_hasher(config.deidentify, folder), quiet=True)
        judging = Judging(config, store, masker, time.time, backfill=since)
        if not judging.versions:
            raise UserError("The config has no such judged criterion. Rules need raw text, so they cannot be rescored.")
        total = judging.count_pending()
        task = progress.add_task("Judging", total=total)
        progressed = time.monotonic()
        while pending := judging.count_pending():
            progress.update(task, completed=total - pending)
            if judging.step():
                progressed = time.monotonic()
            elif judging.is_over_budget() or time.monotonic() - progressed > _PATIENCE:
                raise UserError(f"{pending} verdicts are still pending: {judging.problem}. Run this again to go on.")
            else:
                time.sleep(1)
        stdout.print(f"{total} new verdicts. Those of other judge versions are kept.")
        for name, version in judging.versions.items():
            for other in compare_judge_versions(store, name, version):
                stdout.print(
                    f"{name}: on the same {other.sessions} sessions, {version} fails {other.rate:.1%} and"
                    f" {other.other_version} fails {other.other_rate:.1%};"
                    f" they differ on {other.stricter + other.milder}."
                )
