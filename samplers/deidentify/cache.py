"""A disk cache, in the user's cache folder, for word lists and the model's graph. No session data goes there."""

import os
from collections.abc import Callable
from pathlib import Path


def cached_file(name: str, make: Callable[[], bytes]) -> Path | bytes:
    """Return a cached file's path, calling `make` if it is missing. Return the content if it cannot be written."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tracejury", name)
    if os.access(path, os.R_OK):
        return path
    content = make()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    except OSError:  # A read-only container makes it at each start.
        return content
    return path
