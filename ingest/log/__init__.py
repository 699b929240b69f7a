"""The log: what is acknowledged is in it, and leaves it only once it is stored."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol


class RecordKind(IntEnum):
    """These numbers are stored, so they never change."""

    UNKNOWN = -1  # A later release wrote a number that is not here. The worker stops at such a record.
    TICK = 0  # never written: the reader has caught up, and no later record will have an earlier time
    TRACES = 1
    LOGS = 2
    SIGNALS = 3
    OFFLINE_SCORES = 4
    FLUSH = 5
    TURNS = 6
    COLLECTED_TRACES = 7  # from a Collector's topic, and not yet through the receiver
    COLLECTED_LOGS = 8

    @classmethod
    def _missing_(cls, value: object) -> "RecordKind":
        return cls.UNKNOWN


@dataclass(slots=True, frozen=True)
class Record:
    kind: RecordKind
    payload: bytes
    time: float
    position: int
    lane: Hashable = 0  # records are in order within their lane, and each lane has its own time


class LogFull(Exception):
    """The record was not kept. The sender should try again."""


class Log(Protocol):
    """Any thread may append or flush; one reads and releases."""

    @property
    def lost(self) -> int:
        """How many records could not be read back."""

    def append(self, kind: RecordKind, payload: bytes) -> object:
        """Returns once the record is durable."""

    def read(self) -> list[Record]: ...

    def lanes(self) -> Collection[Hashable]:
        """Those that this reader has now."""

    def release(self, oldest_needed: Mapping[Hashable, int | None]) -> None:
        """Lets go of all that has been read, but for what each lane still needs."""

    def flush(self, meanwhile: Callable[[], object]) -> None:
        """Sends a mark through, and returns once all before it has been read and released."""

    def lag(self) -> float:
        """How many seconds the readers are behind."""

    def stop_reading(self) -> None:
        """Gives up this reader's lanes and releases nothing more, so that another worker can take them over."""

    def describe_position(self, record: Record) -> str:
        """Says where the record is in the log, in words that an operator can follow."""

    def close(self) -> None: ...
