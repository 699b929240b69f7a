"""Says where commands print. Names and paths are the user's text, so nothing printed is read as markup."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


Item = TypeVar("Item")


def with_progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Shows a progress bar while the items are gone through, if a person is there to see it."""
    return track(items, description, total, console=stderr, disable=not stderr.is_terminal)
