"""Crash markers and the watchdog, which together find the input that kills or hangs the worker.

Each thread writes a marker for the input that it is working on. A marker found at start-up counts as a crash on that
input, and an input with two crashes is quarantined. The watchdog turns a hang into such a crash.
"""

import contextlib
import faulthandler
import hashlib
import itertools
import logging
import mmap
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import orjson
from filelock import FileLock, Timeout

from ingest.log.embedded import replace_file

logger = logging.getLogger(__name__)

WATCHDOG_INTERVAL = 1.0
_TIMEOUTS = {"pipeline": 120, "masking": 900}  # By thread, in watchdog steps, so that a suspend is not a hang.
_EXIT_CODE = 70
_MARKER_BYTES = 16
_EMPTY = bytes(_MARKER_BYTES)
_SLOTS = {"pipeline": slice(0, _MARKER_BYTES), "masking": slice(_MARKER_BYTES, 2 * _MARKER_BYTES)}
_MAX_CRASHES = 2  # One may be chance, since a process can be killed at any moment.
_CRASH_TTL = 7 * 86400


def marker_of(*parts: object) -> bytes:
    """Return a hash that identifies a piece of work across restarts, and contains none of its text."""
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=_MARKER_BYTES).digest()


class CrashMarkers:
    """One marker per thread, in a memory-mapped file: a write needs no system call, and survives `kill -9`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock, path = _lock_free_file(folder)
        with path.open("a+b") as file:
            file.truncate(len(_SLOTS) * _MARKER_BYTES)
            self._mapped = mmap.mmap(file.fileno(), 0)
        self._is_closed = False
        self.writes = dict.fromkeys(_SLOTS, 0)  # Marker changes by thread: the watchdog's measure of progress.
        self._crashes = self._load_crashes(path.with_suffix(".strikes"))

    def has_crashed_twice(self, marker: bytes) -> bool:
        return len(self._crashes.get(marker.hex(), ())) >= _MAX_CRASHES

    def is_busy(self, thread: str) -> bool:
        return self._mapped[_SLOTS[thread]] != _EMPTY

    @contextlib.contextmanager
    def working_on(self, thread: str, marker: bytes) -> Iterator[None]:
        """Set the thread's marker for the block. Blocks may nest, and a crash counts against the innermost."""
        outer = self._mapped[_SLOTS[thread]]
        self._write(thread, marker)
        try:
            yield
        finally:
            self._write(thread, outer)

    def close(self) -> None:
        """Clear the markers, so that a clean shutdown is no crash even if a thread is still at work."""
        for thread in _SLOTS:
            self._write(thread, _EMPTY)
        self._is_closed = True
        self._lock.release()

    def _write(self, thread: str, marker: bytes) -> None:
        if not self._is_closed:
            self._mapped[_SLOTS[thread]] = marker
            self.writes[thread] += 1

    def _load_crashes(self, path: Path) -> dict[str, list[float]]:
        """Return the crash times by marker, after adding the markers that the previous process left."""
        now = time.time()
        stored = orjson.loads(path.read_bytes()) if path.exists() else {}
        crashes = {marker: times for marker, times in stored.items() if now - times[-1] < _CRASH_TTL}
        for thread in filter(self.is_busy, _SLOTS):
            crashes.setdefault(self._mapped[_SLOTS[thread]].hex(), []).append(now)
            self._write(thread, _EMPTY)
        if crashes != stored:
            replace_file(path, orjson.dumps(crashes))
        return crashes


def _lock_free_file(folder: Path) -> tuple[FileLock, Path]:
    """Lock the first marker file that is not in use: workers may share a host, and a restart takes the dead one's."""
    for number in itertools.count():
        lock = FileLock(folder / f"{number}.lock", thread_local=False)
        with contextlib.suppress(Timeout):
            lock.acquire(blocking=False)
            return lock, folder / f"{number}.notes"
    raise AssertionError


class Watchdog:
    """A timer that exits the process when a thread stays on one input too long, since a thread cannot be killed."""

    def __init__(self, markers: CrashMarkers, end_process: Callable[[int], object] = os._exit) -> None:
        self._markers = markers
        self._end_process = end_process
        self._writes_seen = dict(markers.writes)
        self._stalled_steps: Counter[str] = Counter()

    def step(self) -> None:
        for thread, writes in self._markers.writes.items():
            is_stalled = self._markers.is_busy(thread) and writes == self._writes_seen[thread]
            self._stalled_steps[thread] = self._stalled_steps[thread] + 1 if is_stalled else 0
            self._writes_seen[thread] = writes
            if self._stalled_steps[thread] >= _TIMEOUTS[thread]:
                logger.critical("One input has blocked the %s thread for %d s. Exiting.", thread, _TIMEOUTS[thread])
                self._end_process(_EXIT_CODE)

    def step_and_arm(self) -> None:
        """Step, and restart a native timer that fires if C code hangs with the GIL and so stops this thread too."""
        self.step()
        faulthandler.dump_traceback_later(_TIMEOUTS["pipeline"], exit=True, file=2)

    def disarm(self) -> None:
        faulthandler.cancel_dump_traceback_later()
