"""Bounds the bytes of all the requests that are being received at once."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from ingest.log import LogFull
from ingest.otlp.requests import MAX_BODY_BYTES

_SMALL = 4 * 2**20
_FOR_LARGE_BODIES = 2 * MAX_BODY_BYTES
_FOR_ALL = 3 * MAX_BODY_BYTES  # So large bodies cannot crowd out ordinary ones.


class InFlight:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.held = 0

    @contextlib.contextmanager
    def request(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that claims more bytes until the block ends. That raises LogFull if there is no room."""
        own = 0

        def claim(size: int) -> None:
            nonlocal own
            with self._lock:
                if self.held + size > (_FOR_ALL if own + size <= _SMALL else _FOR_LARGE_BODIES):
                    raise LogFull("too many large requests are being received at once")
                self.held += size
                own += size

        try:
            yield claim
        finally:
            with self._lock:
                self.held -= own
