"""Defines the log: what is acknowledged is in it, and leaves it only once it is stored."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol


class RecordKind(IntEnum):
    """These numbers are stored, so they never change."""

    UNKNOWN = -1  # A later release wrote a number that is not here. The worker stops at such a record.
    TICK = 0  # This is never written. It says that the reader has caught up, and no later record has an earlier time.
    TRACES = 1
    LOGS = 2
    SIGNALS = 3
    OFFLINE_SCORES = 4
    FLUSH = 5
    TURNS = 6
    COLLECTED_TRACES = 7  # These come from a Collector's topic, and have not been through the receiver.
    COLLECTED_LOGS = 8
    COMPRESSED = 9  # In a file of the embedded log, this wraps a record of another kind. No reader is given it.

    @classmethod
    def _missing_(cls, value: object) -> "RecordKind":
        return cls.UNKNOWN


@dataclass(slots=True, frozen=True)
class Record:
    kind: RecordKind
    payload: bytes
    time: float
    position: int
    partition: Hashable = 0  # Records are in order within their lane, and each lane has its own time.


class LogFull(Exception):
    """The record was not kept. The sender should try again."""


class Log(Protocol):
    """Carries records from the receivers to the workers, and keeps each until a worker releases it.

    Any thread may call `append`, `flush` and `lag`. Only the worker calls `read`, `partitions`, `commit` and
    `stop_reading`, and from one thread at a time.
    """

    @property
    def lost(self) -> int:
        """Counts the records that could not be read back, because they were damaged or had expired."""

    def append(self, kind: RecordKind, payload: bytes) -> object:
        """Blocks until the record is durable. A receiver calls it before it acknowledges a request.

        It raises LogFull if the log has no room, or cannot be written or reached.
        """

    def read(self) -> list[Record]:
        """Returns the next records, in order within each lane. The worker calls it in a loop.

        It does not wait long for records: a lane with no more gives a TICK, and the list may be empty. On Kafka it
        blocks while the workers share out the partitions, and raises LogFull if the brokers cannot be used.
        """

    def partitions(self) -> Collection[Hashable]:
        """Returns the lanes that this reader has now, without blocking. Any `read` may change them."""

    def commit(self, oldest_needed: Mapping[Hashable, int | None]) -> None:
        """Lets go of all that has been read, but for each lane's records from the position that it still needs.

        The worker calls it only after it has stored its results, since what is released is not read again after a
        restart. It blocks while files are deleted or offsets are committed. A commit that fails raises nothing, and
        is made by a later call.
        """

    def flush(self, meanwhile: Callable[[], object]) -> None:
        """Sends a mark through, and blocks until all before it has been read and released.

        It calls `meanwhile` again and again as it waits, and that should either do the worker's work or sleep. It
        raises LogFull if the mark cannot be written or, on Kafka, if the workers stop making progress.
        """

    def lag(self) -> float:
        """Returns how many seconds the readers are behind, for the metrics, the monitor and the console.

        On Kafka it blocks to ask the brokers. If they cannot be reached, it counts that time as lag and does not raise.
        """

    def stop_reading(self) -> None:
        """Gives up this reader's lanes and releases nothing more, so that another worker can take them over."""

    def describe_position(self, record: Record) -> str:
        """Says where the record is in the log, in words that an operator can follow."""

    def close(self) -> None:
        """Closes files and connections when the service stops. What was not released is read at the next start."""
