"""One worker's share of the partitions. Each is a lane, with its own time and its own commits."""

import logging
import struct
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from ingest.config import KafkaConfig
from ingest.log import Record, RecordKind
from ingest.log.kafka_connection import client_options, own_topics

logger = logging.getLogger(__name__)

PART = struct.Struct("<8sII")  # the whole's name, this part's number, and how many there are
_PARTS_WAIT = 300.0  # the rest was dealt with before a replay, or never sent and so never acknowledged
_JOIN_PATIENCE = 30.0
_TICK_EVERY = 0.5
_COMMIT_AT_LEAST_EVERY = 30.0


class NeverJoined(KafkaError):  # type: ignore[misc]
    """The reader is of no more use."""


class ReadMark(NamedTuple):
    """A commit's offset is the oldest that is still needed. Its metadata says how far the reader has got."""

    read: int
    time: float

    @classmethod
    def of(cls, commit: OffsetAndMetadata) -> "ReadMark":
        read, _, reached = (commit.metadata or "").partition(" ")
        return cls(int(read), float(reached)) if read.isdecimal() and reached else cls(commit.offset, time.time())


@dataclass(slots=True, eq=False)  # a partition that is lost and comes back is a new lane
class Lane:
    topic: str
    partition: int
    next: int
    time: float = 0.0
    committed: tuple[int, int, float] = (-1, -1, 0.0)
    parts: dict[bytes, tuple[int, float, dict[int, bytes]]] = field(default_factory=dict)


class Reader(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, config: KafkaConfig, clock: Callable[[], float]) -> None:
        self._clock, self._own = clock, own_topics(config)
        self._kinds = dict.fromkeys(config.collector_topics.traces, RecordKind.COLLECTED_TRACES)
        self._kinds |= dict.fromkeys(config.collector_topics.logs, RecordKind.COLLECTED_LOGS)
        self._lanes: dict[TopicPartition, Lane] = {}
        self._assigned: list[Collection[TopicPartition]] = []
        self._joining = True
        self._ticked = 0.0
        self.lost = 0
        self._consumer = KafkaConsumer(
            **client_options(config),
            group_id=config.prefix,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=30_000,
            fetch_max_wait_ms=100,
            fetch_max_bytes=2 * 2**20,  # compressed, and resent history shrinks tenfold
            max_partition_fetch_bytes=2**19,
        )
        self._consumer.subscribe([*self._own, *self._kinds], listener=self)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """There is nothing to save: the next owner reads again from the last commit."""
        self._joining = True

    def on_partitions_lost(self, lost: Collection[TopicPartition]) -> None:
        self._assigned.append(())
        self._joining = True

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._assigned.append(self._consumer.assignment())  # this is another thread, so `read` acts on it
        self._joining = False

    def lanes(self) -> Collection[Hashable]:
        return list(self._lanes.values())

    def read(self) -> list[Record]:
        fetched, began = self._consumer.poll(100, max_records=50), time.monotonic()
        # kafka-python 3.0 drops the result of a join that ends between two polls, and may then wait for ever.
        while self._joining:
            if time.monotonic() - began > _JOIN_PATIENCE:
                raise NeverJoined
            self._consumer.poll(500, max_records=1)  # `_take_over` seeks back to before what this may give
        if self._assigned:
            self._take_over()
            return []
        records: list[Record] = []
        for partition, messages in fetched.items():
            lane = self._lanes[partition]
            records += filter(None, (self._record(lane, message) for message in messages))
        try:
            return records + self._ticks()
        except KafkaError:  # the records are taken, and must not be lost with it
            return records

    def _take_over(self) -> None:
        """A partition that stays with us keeps its open sessions, and goes on where it was."""
        seen = len(self._assigned)
        kept = set(self._lanes).intersection(*self._assigned[:seen])
        self._lanes = {partition: self._lanes[partition] for partition in kept}
        for partition in self._consumer.assignment():
            if partition not in kept:
                start = self._consumer.committed(partition, timeout_ms=10_000)
                start = self._consumer.beginning_offsets([partition], 10_000)[partition] if start is None else start
                self._lanes[partition] = Lane(partition.topic, partition.partition, start)
            self._consumer.seek(partition, self._lanes[partition].next)
        del self._assigned[:seen]

    def _record(self, lane: Lane, message: Any) -> Record | None:
        if message.offset < lane.next:
            return None
        if message.offset > lane.next and lane.topic in self._own:
            self.lost += message.offset - lane.next
            logger.error("%d records left %s unread: raise its retention", message.offset - lane.next, lane.topic)
        lane.next, lane.time = message.offset + 1, max(lane.time, message.timestamp / 1000)
        headers, position, payload = dict(message.headers), message.offset, message.value or b""
        if lane.topic in self._kinds:
            return Record(self._kinds[lane.topic], payload, lane.time, position, lane)
        if len(headers.get("part") or b"") == PART.size:
            name, number, count = PART.unpack(headers["part"])
            position, _, parts = lane.parts.setdefault(name, (position, lane.time, {}))
            parts[number] = payload
            if len(parts) < count:
                return None
            payload = b"".join(part for _, part in sorted(lane.parts.pop(name)[2].items()))
        # A record without our header was written by a Collector.
        kind = RecordKind(int.from_bytes(headers["kind"])) if headers.get("kind") else RecordKind.COLLECTED_TRACES
        return Record(kind, payload, lane.time, position, lane)

    def _ticks(self) -> list[Record]:
        """The wall clock moves a lane on only when the broker has just said that there is no more in it."""
        now = self._clock()
        if abs(now - self._ticked) < _TICK_EVERY or not self._lanes:
            return []
        self._ticked, ticks = now, []
        for partition, end in self._consumer.end_offsets(list(self._lanes), 5000).items():
            lane = self._lanes[partition]
            if lane.topic in self._kinds and not self._assigned:  # a transaction's markers take offsets too
                lane.next = max(lane.next, self._consumer.position(partition, 1000) or 0)
            if lane.next >= end:
                lane.time = max(lane.time, now)
                ticks.append(Record(RecordKind.TICK, b"", lane.time, lane.next, lane))
        return ticks

    def release(self, oldest_needed: Mapping[Hashable, int | None]) -> None:
        due = {}
        for partition, lane in self._lanes.items():
            lane.parts = {name: held for name, held in lane.parts.items() if lane.time - held[1] < _PARTS_WAIT}
            needed = [lane.next, oldest_needed.get(lane), *(held[0] for held in lane.parts.values())]
            state = min(position for position in needed if position is not None), lane.next, lane.time
            if lane.time and (
                state[:2] != lane.committed[:2] or lane.time - lane.committed[2] > _COMMIT_AT_LEAST_EVERY
            ):
                due[partition] = state
        if not due or self._assigned:
            return
        try:
            self._consumer.commit({key: OffsetAndMetadata(s[0], f"{s[1]} {s[2]:.3f}") for key, s in due.items()}, 5000)
        except KafkaError as error:  # all is stored, so the worst that follows is reading it again
            logger.info("A commit was put off (%s)", type(error).__name__)
            return
        for partition, state in due.items():
            self._lanes[partition].committed = state

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=5000)
