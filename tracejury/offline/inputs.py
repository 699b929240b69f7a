"""Reading of a command's input files, with a progress display and a report of each bad line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ingest.files.chat import Conversation
from ingest.files.reading import BadInput, Export, expand, read_file
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr


class Inputs:
    def __init__(self, paths: Iterable[Path], **overrides: str | None) -> None:
        self._files = list(expand(paths))
        self._overrides = {name: value for name, value in overrides.items() if value is not None}
        self.problems = 0

    def __iter__(self) -> Iterator[tuple[str, Export | Conversation]]:
        """Yield each valid item with its location (file and line)."""
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        bar = Progress(*columns, console=stderr, transient=True, redirect_stdout=False, disable=not stderr.is_terminal)
        with bar:
            task = bar.add_task("", total=None)
            for number, path in enumerate(self._files, 1):
                for item in read_file(path, self._overrides):
                    bar.update(task, description=f"File {number} of {len(self._files)}: {item.where}")
                    if isinstance(item.content, BadInput):
                        self.report(item.where, item.content.cause)
                    else:
                        yield item.where, item.content

    def report(self, where: str, cause: str) -> None:
        self.problems += 1
        stderr.print(f"{where}: {cause}")

    def raise_if_bad(self) -> None:
        if self.problems:
            raise UserError(f"{self.problems} of the inputs could not be used; the rest were.")
