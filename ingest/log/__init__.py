"""The write-ahead log between receivers and workers.

A request is acknowledged only once it is in the log, and its offset is committed only once its results are stored.
`Log` below is the contract. `embedded` implements it in local files (laid out by `frames`), and `kafka` on Kafka, with
its consumer in `kafka_reader`.
"""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol


class RecordKind(IntEnum):
    """The type of a record's payload. The numbers are stored and must never change."""

    UNKNOWN = -1  # Written by a newer tracejury version. The worker stops at such a record.
    TICK = 0  # A watermark, never written: the reader has caught up, and no later record has an earlier time.
    TRACES = 1
    LOGS = 2
    SIGNALS = 3
    OFFLINE_SCORES = 4
    FLUSH = 5
    TURNS = 6
    COLLECTED_TRACES = 7  # From a Collector's topic, so not validated by our receiver.
    COLLECTED_LOGS = 8
    COMPRESSED = 9  # Wraps a record of another kind in an embedded log file. Never returned by `read`.

    @classmethod
    def _missing_(cls, value: object) -> "RecordKind":
        return cls.UNKNOWN


@dataclass(slots=True, frozen=True)
class Record:
    kind: RecordKind
    payload: bytes
    time: float  # Ingestion time, in Unix seconds.
    position: int  # Kafka offset, or file number in the embedded log.
    partition: Hashable = 0  # Order and ingestion time are monotonic only within a partition.


class LogFull(Exception):
    """The log is full or unavailable, so the record was not written. The sender should retry."""


class Log(Protocol):
    """A durable, partitioned queue that redelivers records after a restart until their offsets are committed.

    Any thread may call `append`, `flush` and `lag`. Only the worker calls `read`, `partitions`, `commit` and
    `stop_reading`, from one thread at a time.
    """

    @property
    def lost(self) -> int:
        """The number of records that could not be read back because they were corrupt or had expired."""

    def append(self, kind: RecordKind, payload: bytes) -> object:
        """Write a record and block until it is durable. Call it before acknowledging a request.

        Raises `LogFull` if the log is full, unwritable or unreachable.
        """

    def read(self, is_paused: bool = False) -> list[Record]:
        """Poll for the next records, in order within each partition.

        The list may be empty, and a partition that has caught up gives a TICK. On Kafka, blocks during a rebalance and
        raises `LogFull` if the brokers are unavailable. With `is_paused`, fetch nothing but stay in the consumer group.
        """

    def partitions(self) -> Collection[Hashable]:
        """Return the partitions assigned to this reader, without blocking. Any `read` may change them."""

    def commit(self, oldest_needed: Mapping[Hashable, int | None]) -> None:
        """Commit each partition at its position in `oldest_needed` or, if none is given, past all that was read.

        Call it only after storing the results, since committed records are not redelivered. Blocks while files are
        deleted or Kafka commits. A failed Kafka commit does not raise; the next call retries it.
        """

    def flush(self, meanwhile: Callable[[], object]) -> None:
        """Append a FLUSH marker and block until the workers have read past it and committed.

        `meanwhile` is called repeatedly while waiting, and should either run the worker or sleep. Raises `LogFull` if
        the marker cannot be written or, on Kafka, if the workers stop making progress.
        """

    def lag(self) -> float:
        """Return the consumer lag in seconds.

        On Kafka, blocks to query the brokers. If they are unreachable, the outage counts as lag and nothing is raised.
        """

    def stop_reading(self) -> None:
        """Leave the consumer group without committing, so that another worker can take over the partitions."""

    def describe_position(self, record: Record) -> str:
        """Return the record's location in the log, for messages to operators."""

    def close(self) -> None:
        """Close files and connections. Uncommitted records are redelivered at the next start."""
