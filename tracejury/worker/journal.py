"""Notes what the worker has in hand, so that after a crash it is known what may have caused it."""

import contextlib
import hashlib
import itertools
import mmap
import time
from collections.abc import Iterator
from pathlib import Path

import orjson
from filelock import FileLock, Timeout

from ingest.log.embedded import replace_file

HANDS = ("pipeline", "masking")  # Each is a thread that works on one thing at a time.
_NAME_BYTES = 16
_EMPTY = bytes(_NAME_BYTES)
_PLACE_OF = {hand: slice(number * _NAME_BYTES, (number + 1) * _NAME_BYTES) for number, hand in enumerate(HANDS)}
_FATAL_STRIKES = 2  # Once may be chance, since a process can be killed at any moment.
_STRIKES_LAST = 7 * 86400


def name_of(*parts: object) -> bytes:
    """Returns a name for a piece of work, which is the same after a restart and has none of its text."""
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=_NAME_BYTES).digest()


class Journal:
    """The notes are in mapped memory, which costs no call and outlives the process."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock, path = _first_free(folder)
        self._strikes_path = path.with_suffix(".strikes")
        with path.open("a+b") as file:
            file.truncate(len(HANDS) * _NAME_BYTES)
            self._notes = mmap.mmap(file.fileno(), 0)
        self._is_closed = False
        self.moves = dict.fromkeys(HANDS, 0)  # These count how often each hand has taken or put down something.
        self._strikes = self._strikes_so_far()

    def has_killed_twice(self, name: bytes) -> bool:
        return bool(self._strikes) and len(self._strikes.get(name.hex(), ())) >= _FATAL_STRIKES

    def is_busy(self, hand: str) -> bool:
        return self._notes[_PLACE_OF[hand]] != _EMPTY

    @contextlib.contextmanager
    def holding(self, hand: str, name: bytes) -> Iterator[None]:
        outer = self._notes[_PLACE_OF[hand]]
        self._note(hand, name)
        try:
            yield
        finally:
            self._note(hand, outer)

    def close(self) -> None:
        """A stop that was asked for is nobody's fault, even if a thread is still at work."""
        for hand in HANDS:
            self._note(hand, _EMPTY)
        self._is_closed = True
        self._lock.release()

    def _note(self, hand: str, name: bytes) -> None:
        if not self._is_closed:
            self._notes[_PLACE_OF[hand]] = name
            self.moves[hand] += 1

    def _strikes_so_far(self) -> dict[str, list[float]]:
        """Returns the times at which the process has died with each thing in hand, counting the last time."""
        now = time.time()
        stored = orjson.loads(self._strikes_path.read_bytes()) if self._strikes_path.exists() else {}
        strikes = {name: times for name, times in stored.items() if now - times[-1] < _STRIKES_LAST}
        for hand in filter(self.is_busy, HANDS):
            strikes.setdefault(self._notes[_PLACE_OF[hand]].hex(), []).append(now)
            self._note(hand, _EMPTY)
        if strikes != stored:
            replace_file(self._strikes_path, orjson.dumps(strikes))
        return strikes


def _first_free(folder: Path) -> tuple[FileLock, Path]:
    """Several workers may share a machine, and one that starts again takes the journal that the dead one left."""
    for number in itertools.count():
        lock = FileLock(folder / f"{number}.lock", thread_local=False)
        with contextlib.suppress(Timeout):
            lock.acquire(blocking=False)
            return lock, folder / f"{number}.notes"
    raise AssertionError
