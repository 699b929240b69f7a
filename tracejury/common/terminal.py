"""Terminal output, with markup off since names and paths are the user's text."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


Item = TypeVar("Item")


def with_progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Wrap the items in a progress bar, if stderr is a terminal."""
    return track(items, description, total, console=stderr, disable=not stderr.is_terminal)
