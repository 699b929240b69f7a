"""The Kafka consumer: tracks ingestion time and commits offsets for each partition assigned to this worker."""

import contextlib
import logging
import struct
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from ingest.common.clock import SteadyTime
from ingest.config import KafkaConfig
from ingest.log import Record, RecordKind
from ingest.log.kafka_connection import client_options, own_topics

logger = logging.getLogger(__name__)

PART = struct.Struct("<8sII")  # Header of a split record: record id, part number, part count.
# Seconds after which a split record is abandoned. Its missing parts either precede the committed offset, and so were
# processed before a replay, or were never sent, and so never acknowledged.
_PARTS_TIMEOUT = 300.0
_STUCK_AFTER = 30.0
_TICK_EVERY = 0.5
_COMMIT_AT_LEAST_EVERY = 30.0


class ConsumerStuck(KafkaError):  # type: ignore[misc]
    """The consumer cannot join its group, or knows no live broker. A new one starts from the bootstrap servers."""


class ReadProgress(NamedTuple):
    """A consumer's next offset to read and the ingestion time that it has reached.

    Stored in the commit's metadata, because the committed offset is the oldest one still needed and so lags behind.
    """

    read: int
    time: float

    @classmethod
    def of(cls, commit: OffsetAndMetadata) -> "ReadProgress":
        read, _, reached = (commit.metadata or "").partition(" ")
        if read.isdecimal() and reached:
            return cls(int(read), float(reached))
        return cls(commit.offset, time.time())


class _Commit(NamedTuple):
    oldest_needed: int
    read: int
    time: float

    def for_kafka(self) -> OffsetAndMetadata:
        return OffsetAndMetadata(self.oldest_needed, f"{self.read} {self.time:.3f}")


_NEVER_COMMITTED = _Commit(oldest_needed=-1, read=-1, time=0.0)


class _PartialRecord(NamedTuple):
    """The parts of a split record received so far, with the offset and ingestion time of the first."""

    position: int
    time: float
    parts: dict[int, bytes]


@dataclass(slots=True, eq=False)  # Compared by identity: a partition that is revoked and assigned again starts afresh.
class Partition:
    """The consumer's state for one assigned partition. `next` is the next offset to read."""

    topic: str
    number: int
    next: int
    time: float = 0.0
    steady: SteadyTime = field(default_factory=SteadyTime)
    committed: _Commit = _NEVER_COMMITTED
    partial_records: dict[bytes, _PartialRecord] = field(default_factory=dict)

    def drop_stale_parts(self) -> None:
        self.partial_records = {
            name: partial for name, partial in self.partial_records.items() if self.time - partial.time < _PARTS_TIMEOUT
        }

    def due_commit(self, oldest_needed: int | None) -> _Commit | None:
        """Return the offsets to commit, or None if they are unchanged and the last commit is recent."""
        if not self.time:
            return None
        needed = [self.next, *(partial.position for partial in self.partial_records.values())]
        if oldest_needed is not None:
            needed.append(oldest_needed)
        commit = _Commit(oldest_needed=min(needed), read=self.next, time=self.time)
        has_moved = commit.oldest_needed != self.committed.oldest_needed or commit.read != self.committed.read
        is_overdue = commit.time - self.committed.time > _COMMIT_AT_LEAST_EVERY
        return commit if has_moved or is_overdue else None


def _ensure_rejoin(consumer: KafkaConsumer) -> None:
    """Request a group join unless one is pending.

    kafka-python 3.0 drops the result of a join that outlasts a poll, and may never request another. No public API can,
    so this uses the private `_coordinator`; pyproject.toml bounds the version for that reason.
    """
    coordinator = consumer._coordinator
    if not coordinator.need_rejoin():
        coordinator.request_rejoin()


class Reader(ConsumerRebalanceListener):  # type: ignore[misc]
    """The consumer side of `KafkaLog`. kafka-python calls the `on_partitions_*` methods from another thread."""

    def __init__(self, config: KafkaConfig, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._own_topics = own_topics(config)
        self._collector_kinds = dict.fromkeys(config.collector_topics.traces, RecordKind.COLLECTED_TRACES)
        self._collector_kinds |= dict.fromkeys(config.collector_topics.logs, RecordKind.COLLECTED_LOGS)
        self._partitions: dict[TopicPartition, Partition] = {}
        self._assigned: list[Collection[TopicPartition]] = []
        self._joining = True
        self._ticked = 0.0
        self._failing_since = 0.0
        self.lost = 0
        self.one_in = 1.0
        self._consumer = KafkaConsumer(
            **client_options(config),
            group_id=config.prefix,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            fetch_max_wait_ms=100,
            fetch_max_bytes=2 * 2**20,  # Compressed bytes; resent history expands tenfold.
            max_partition_fetch_bytes=2**19,
        )
        self._consumer.subscribe([*self._own_topics, *self._collector_kinds], listener=self)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """Pause reading until the next assignment. Nothing is committed: the next owner starts at the last commit."""
        self._joining = True

    def on_partitions_lost(self, lost: Collection[TopicPartition]) -> None:
        self._assigned.append(())
        self._joining = True

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._assigned.append(self._consumer.assignment())  # Runs on another thread, so `read` applies it.
        self._joining = False

    def partitions(self) -> Collection[Hashable]:
        return list(self._partitions.values())

    def read(self, is_paused: bool) -> list[Record]:
        if is_paused:
            self._consumer.pause(*self._consumer.assignment())
        elif paused := self._consumer.paused():
            self._consumer.resume(*paused)
        fetched = self._consumer.poll(100, max_records=50)
        began = time.monotonic()
        while self._joining:
            if time.monotonic() - began > _STUCK_AFTER:
                raise ConsumerStuck
            _ensure_rejoin(self._consumer)
            self._consumer.poll(500, max_records=1)  # `_apply_assignment` seeks back over any record that this returns.
        if self._assigned:
            self._apply_assignment()
            return []
        records: list[Record] = []
        for tp, messages in fetched.items():
            partition = self._partitions[tp]
            for message in messages:
                if record := self._record(partition, message):
                    records.append(record)
        try:
            return records + self._ticks()
        except KafkaError:  # The records are already consumed, and must not be lost with the error.
            self._failing_since = self._failing_since or time.monotonic()
            if not records and time.monotonic() - self._failing_since > _STUCK_AFTER:
                raise ConsumerStuck from None
            return records

    def _apply_assignment(self) -> None:
        """Update the partitions after a rebalance.

        Retained ones keep their state; new ones start at the last commit.
        """
        seen = len(self._assigned)
        kept = set(self._partitions).intersection(*self._assigned[:seen])
        self._partitions = {tp: self._partitions[tp] for tp in kept}
        for tp in self._consumer.assignment():
            if tp not in kept:
                start = self._consumer.committed(tp, timeout_ms=10_000)
                if start is None:
                    start = self._consumer.beginning_offsets([tp], 10_000)[tp]
                self._partitions[tp] = Partition(tp.topic, tp.partition, start)
            self._consumer.seek(tp, self._partitions[tp].next)
        _, turns_topic = self._own_topics
        if owned := sum(tp.topic == turns_topic for tp in self._partitions):
            self.one_in = max(1.0, len(self._consumer.partitions_for_topic(turns_topic)) / owned)
        del self._assigned[:seen]

    def _record(self, partition: Partition, message: Any) -> Record | None:
        """Advance the partition past a message, and return the record that it completes, if any."""
        if message.offset < partition.next:
            return None
        self._count_what_expired(partition, message.offset)
        partition.next = message.offset + 1
        partition.time = max(partition.time, message.timestamp / 1000)
        headers = dict(message.headers)
        position = message.offset
        payload = message.value or b""
        if partition.topic in self._collector_kinds:
            return Record(self._collector_kinds[partition.topic], payload, partition.time, position, partition)
        if len(headers.get("part") or b"") == PART.size:
            name, number, count = PART.unpack(headers["part"])
            partial = partition.partial_records.setdefault(name, _PartialRecord(position, partition.time, parts={}))
            partial.parts[number] = payload
            if len(partial.parts) < count:
                return None
            del partition.partial_records[name]
            position = partial.position
            payload = b"".join(part for _, part in sorted(partial.parts.items()))
        # A record without our header was written by a Collector.
        kind = RecordKind(int.from_bytes(headers["kind"])) if headers.get("kind") else RecordKind.COLLECTED_TRACES
        return Record(kind, payload, partition.time, position, partition)

    def _count_what_expired(self, partition: Partition, reached: int) -> None:
        """Count skipped offsets as lost to retention.

        Transaction markers also take offsets in a Collector's topic, so there only a gap before the log start counts.
        """
        if reached > partition.next and partition.topic in self._collector_kinds:
            tp = TopicPartition(partition.topic, partition.number)
            with contextlib.suppress(KafkaError):
                reached = min(reached, self._consumer.beginning_offsets([tp], 5000)[tp])
        if reached > partition.next:
            self.lost += reached - partition.next
            logger.error("%d records left %s unread: raise its retention", reached - partition.next, partition.topic)

    def _ticks(self) -> list[Record]:
        """Advance each caught-up partition's ingestion time to the wall clock, and return a TICK (watermark) for it."""
        now = self._clock()
        if abs(now - self._ticked) < _TICK_EVERY or not self._partitions:
            return []
        self._ticked = now
        ticks = []
        ends = self._consumer.end_offsets(list(self._partitions), 5000)
        self._failing_since = 0.0
        for tp, end in ends.items():
            partition = self._partitions[tp]
            # The remaining offsets may have no records: they have expired, or are transaction markers.
            position = 0 if self._assigned or partition.next >= end else self._consumer.position(tp, 1000) or 0
            self._count_what_expired(partition, position)
            partition.next = max(partition.next, position)
            if partition.next >= end:
                partition.time = partition.steady.at(now, partition.time)  # The broker's clock may be ahead of ours.
                ticks.append(Record(RecordKind.TICK, b"", partition.time, partition.next, partition))
        return ticks

    def commit(self, oldest_needed: Mapping[Hashable, int | None]) -> None:
        due = {}
        for tp, partition in self._partitions.items():
            partition.drop_stale_parts()
            if commit := partition.due_commit(oldest_needed.get(partition)):
                due[tp] = commit
        if not due or self._assigned:
            return
        offsets = {tp: commit.for_kafka() for tp, commit in due.items()}
        try:
            self._consumer.commit(offsets, 5000)
        except KafkaError as error:  # Everything is stored, so the worst outcome is a replay.
            logger.info("An offset commit failed and will be retried (%s)", type(error).__name__)
            return
        for tp, commit in due.items():
            self._partitions[tp].committed = commit

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=5000)
