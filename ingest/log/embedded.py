"""The embedded log: numbered segment files of checksummed records, each deleted once it is committed."""

import logging
import os
import threading
from collections.abc import Callable, Hashable, Mapping
from mmap import ACCESS_READ, mmap
from pathlib import Path

from ingest.common.clock import SteadyTime
from ingest.log import LogFull, Record, RecordKind
from ingest.log.frames import Frame, compress, decompress, pack, parts_of_file

logger = logging.getLogger(__name__)

_READ_BYTES = 4 * 2**20
_SEGMENT_BYTES = 32 * 2**20
_SEGMENT_SECONDS = 60  # Raw text is deleted a segment at a time, so segments are kept short.


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically and durably, readable by its owner only."""
    draft = path.with_suffix(".new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _changed(frame: Frame, change: Callable[[RecordKind, bytes], bytes]) -> Frame:
    kind, payload = decompress(frame)
    changed = change(kind, payload)
    if changed == payload:
        return frame
    stored_kind, stored = compress(kind, changed)
    return Frame(stored_kind, frame.time, stored)


class EmbeddedLog:
    """A `Log` in a local folder, with one partition. A record's position is the number of its segment file."""

    def __init__(self, folder: Path, max_bytes: int, clock: Callable[[], float]) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        for draft in folder.glob("*.new"):  # Left by a crash, with raw text that nothing else would delete.
            draft.unlink()
        self._folder = folder
        self._max_bytes = max_bytes
        self._clock = clock
        self._lock = threading.Lock()
        self._sizes = {int(path.stem): path.stat().st_size for path in sorted(folder.glob("*.log"))}
        # Never write after a tail that a crash may have torn.
        self._writing = max(self._sizes, default=0) + 1
        self._descriptor: int | None = None
        self._opened_at = 0.0
        self._time = SteadyTime()
        self._reading = min(self._sizes, default=self._writing)
        self._offset = 0
        self._read_until = clock()
        self._first_unread_at_commit = 0  # All earlier segments had been read at the last commit.
        self.lost = 0

    @property
    def size(self) -> int:
        with self._lock:
            return sum(self._sizes.values())

    def append(self, kind: RecordKind, payload: bytes) -> int:
        """Write and fsync a record, and return its position. Raises `LogFull`."""
        stored_kind, stored = compress(kind, payload)
        with self._lock:
            # A flush is what empties a full log, so its marker is always accepted.
            if kind != RecordKind.FLUSH and sum(self._sizes.values()) + len(stored) > self._max_bytes:
                raise LogFull("the log is full (log.max_size)")
            frame = pack(Frame(stored_kind, self._now(), stored))
            position = self._writing
            try:
                self._write(frame)
            except OSError as error:
                self._roll()
                raise LogFull(f"the log cannot be written: {error.strerror}") from None
            if kind == RecordKind.FLUSH or self._sizes[position] >= _SEGMENT_BYTES:
                self._roll()
            return position

    def read(self, is_paused: bool = False) -> list[Record]:
        if is_paused:
            return []
        while True:
            with self._lock:
                if self._descriptor is not None and self._now() - self._opened_at >= _SEGMENT_SECONDS:
                    self._roll()
                size = self._sizes.get(self._reading, 0)
                if self._offset >= size:
                    if self._reading == self._writing:
                        self._read_until = self._now()
                        return [Record(RecordKind.TICK, b"", self._read_until, self._reading)]
                    later_files = [number for number in self._sizes if number > self._reading]
                    self._reading = min(later_files, default=self._writing)
                    self._offset = 0
                    continue
            if records := self._read_file(size):
                self._read_until = records[-1].time
                return records

    def partitions(self) -> tuple[int]:
        return (0,)

    def flush(self, meanwhile: Callable[[], object]) -> None:
        position = self.append(RecordKind.FLUSH, b"")
        while self._first_unread_at_commit <= position:
            meanwhile()

    def catch_up(self, meanwhile: Callable[[], object]) -> None:
        """Roll the active segment, and call `meanwhile` until all earlier segments have been read."""
        with self._lock:
            self._roll()
            first_later = self._writing
        while self._reading < first_later:
            meanwhile()

    def rewrite(self, change: Callable[[RecordKind, bytes], bytes]) -> None:
        """Apply `change` to every payload in the segments already read, to erase a user's data from them.

        Only the worker may call it, between reads. Raises `LogFull` if a segment cannot be rewritten.
        """
        with self._lock:
            numbers = [number for number in self._sizes if number < self._reading]
        for number in numbers:
            path = self._path(number)
            frames = [frame for frame, _, _ in parts_of_file(path.read_bytes()) if frame]
            changed = [_changed(frame, change) for frame in frames]
            if changed != frames:
                try:
                    replace_file(path, b"".join(map(pack, changed)))
                except OSError as error:
                    raise LogFull(f"the log cannot be rewritten: {error.strerror}") from None
                with self._lock:
                    self._sizes[number] = path.stat().st_size

    def lag(self) -> float:
        with self._lock:
            unread = self._sizes.get(self._reading, 0) > self._offset or max(self._sizes, default=0) > self._reading
            return self._now() - self._read_until if unread else 0.0

    def commit(self, oldest_needed: Mapping[Hashable, int | None]) -> None:
        with self._lock:
            read_to_end = self._reading < self._writing and self._offset >= self._sizes.get(self._reading, 0)
            first_unread = self._reading + 1 if read_to_end else self._reading
            first_kept = min(first_unread, oldest_needed.get(0) or first_unread)
            committed = [number for number in self._sizes if number < first_kept]
            for number in committed:
                self._path(number).unlink(missing_ok=True)
                del self._sizes[number]
            self._first_unread_at_commit = first_unread

    def stop_reading(self) -> None:
        """Do nothing: no other worker shares this log."""

    def describe_position(self, record: Record) -> str:
        return f"log file {self._path(record.position).name} (ingestion time {record.time:.6f})"

    def close(self) -> None:
        with self._lock:
            self._roll()

    def _now(self) -> float:
        return self._time.at(self._clock(), self._read_until)  # The clock may have been set back before a restart.

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:012d}.log"

    def _write(self, frame: bytes) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(self._path(self._writing), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            self._sizes[self._writing] = 0
            self._opened_at = self._now()
            _sync_folder(self._folder)
        rest = memoryview(frame)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]
        os.fsync(self._descriptor)
        self._sizes[self._writing] += len(frame)

    def _roll(self) -> None:
        """Close the active segment, so that the next record starts a new one."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            self._writing += 1

    def _read_file(self, size: int) -> list[Record]:
        records = []
        read_bytes = 0
        with self._path(self._reading).open("rb") as file, mmap(file.fileno(), size, access=ACCESS_READ) as content:
            for frame, end, lost in parts_of_file(content, self._offset):
                if frame:
                    kind, payload = decompress(frame)
                    records.append(Record(kind, payload, frame.time, self._reading))
                    read_bytes += len(payload)
                elif lost:
                    self.lost += lost
                    logger.error("Log file %d is damaged, and %d of its records are lost", self._reading, lost)
                else:
                    logger.warning("Log file %d ends in a record that was never completed", self._reading)
                self._offset = end
                if read_bytes >= _READ_BYTES:
                    break
        return records
