"""The log on Kafka: producing, flushing and measuring lag. The consumer is in `kafka_reader`."""

import contextlib
import os
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from kafka import KafkaAdminClient, KafkaProducer, OffsetSpec, TopicPartition
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    KafkaError,
    MessageSizeTooLargeError,
)

from ingest.config import KafkaConfig
from ingest.formats.turns import AddressedTurn, dump_turns
from ingest.log import LogFull, Record, RecordKind
from ingest.log.kafka_connection import admin_client, client_options, create_topics, own_topics
from ingest.log.kafka_reader import PART, ConsumerStuck, Partition, Reader, ReadProgress
from ingest.otlp.requests import REQUEST_TYPES, split_by_trace

_MAX_PART_BYTES = 900_000
_MIN_PART_BYTES = 8000
_CALLS_END_WITHIN = 30.0  # Seconds for which other threads may still be using a client that was replaced.
_FLUSH_TIMEOUT = 120.0  # Seconds without consumer progress after which a flush fails.


class _Clients(NamedTuple):
    producer: KafkaProducer
    admin: KafkaAdminClient

    def close(self) -> None:
        self.producer.close(timeout=5)
        self.admin.close()


class KafkaLog:
    """A `Log` on Kafka. Connects on first use, so that a sidecar can start while Kafka is down."""

    def __init__(self, config: KafkaConfig, clock: Callable[[], float]) -> None:
        self._config = config
        self._clock = clock
        self._spans_topic, self._turns_topic = own_topics(config)
        self._collector_topics = [*config.collector_topics.traces, *config.collector_topics.logs]
        self._lock = threading.Lock()
        self._clients: _Clients | None = None
        self._reader: Reader | None = None
        self._part_size = _MAX_PART_BYTES
        self._lost_earlier = 0
        self._lag_known_at = clock()  # The last time that every partition with unread records had a commit.

    @contextlib.contextmanager
    def _connected(self) -> Iterator[_Clients]:
        """Yield the clients, connecting first if needed. Any `KafkaError` is reraised as `LogFull`.

        Clients that fail are replaced. They never go back to the bootstrap servers, and so may know only dead brokers;
        and the admin client keeps a group's coordinator after that has moved.
        """
        clients = None
        try:
            if not self._lock.acquire(timeout=5):
                raise LogFull("Kafka cannot be reached")
            try:
                clients = self._clients = self._clients or self._connect()
            finally:
                self._lock.release()
            yield clients
        except KafkaError as error:
            if clients and self._clients is clients:
                self._clients = None
                closing = threading.Timer(_CALLS_END_WITHIN, clients.close)
                closing.daemon = True
                closing.start()
            raise LogFull(f"Kafka cannot be used ({type(error).__name__})") from None

    def _connect(self) -> _Clients:
        admin = admin_client(self._config)
        try:
            create_topics(admin, self._config)
            # An OTLP exporter times out after 10 s, and must get its 503 before that.
            timeouts = {"max_block_ms": 4000, "request_timeout_ms": 4000, "delivery_timeout_ms": 8000}
            # Duplicates do no harm here, and an idempotent producer never recovers from a refused batch.
            options = client_options(self._config) | timeouts | {"enable_idempotence": False}
            codec = None if self._config.compression == "none" else self._config.compression
            producer = KafkaProducer(**options, acks="all", compression_type=codec, allow_auto_create_topics=False)
            return _Clients(producer, admin)
        except BaseException:
            admin.close()
            raise

    def check(self) -> None:
        """Connect if not yet connected. Raises `LogFull` on failure."""
        with self._connected():
            pass

    def append(self, kind: RecordKind, payload: bytes) -> None:
        with self._connected() as (producer, _):
            count = len(producer.partitions_for(self._spans_topic))
            if kind in REQUEST_TYPES:
                payloads = split_by_trace(kind, payload, lambda trace_id: zlib.crc32(trace_id) % count)
            else:
                payloads = {zlib.crc32(payload) % count: payload}
            self._send(producer, self._spans_topic, kind, payloads)

    def forward(self, pieces: list[AddressedTurn]) -> None:
        """Produce turns to the turns topic, partitioned by session. Blocks until acknowledged; raises `LogFull`."""
        with self._connected() as (producer, _):
            count = len(producer.partitions_for(self._turns_topic))
            by_partition = defaultdict(list)
            for piece in pieces:
                session_id = piece.session_id or piece.turn.trace_id
                partition = zlib.crc32(f"{piece.service} {session_id}".encode()) % count
                by_partition[partition].append(piece)
            payloads = {partition: dump_turns(turns) for partition, turns in by_partition.items()}
            self._send(producer, self._turns_topic, RecordKind.TURNS, payloads)

    def _send(
        self, producer: KafkaProducer, topic: str, kind: RecordKind, payloads: Mapping[int, bytes]
    ) -> dict[TopicPartition, int]:
        """Produce each partition's payload, wait for the acks, and return the last offset written to each.

        A large payload is split into parts, which the reader reassembles. If the broker rejects a part as too large,
        the part size is halved and everything is sent again.
        """
        size = self._part_size
        futures = []
        for partition, payload in payloads.items():
            starts = range(0, len(payload) or 1, size)  # An empty payload is still one message.
            name = os.urandom(8)
            for number, start in enumerate(starts):
                headers = [("kind", bytes([kind]))]
                if len(starts) > 1:
                    headers.append(("part", PART.pack(name, number, len(starts))))
                part = payload[start : start + size]
                futures.append(producer.send(topic, part, headers=headers, partition=partition))
        try:
            receipts = [future.get(15) for future in futures]
        except MessageSizeTooLargeError:
            if size <= _MIN_PART_BYTES:
                raise
            self._part_size = size // 2
            return self._send(producer, topic, kind, payloads)
        return {TopicPartition(topic, receipt.partition): receipt.offset for receipt in receipts}

    def read(self, is_paused: bool = False) -> list[Record]:
        with self._connected():
            self._reader = self._reader or Reader(self._config, self._clock)
            try:
                return self._reader.read(is_paused)
            except ConsumerStuck:
                self.stop_reading()
                raise

    def partitions(self) -> Collection[Hashable]:
        return self._reader.partitions() if self._reader else ()

    def is_spans_partition(self, partition: Hashable) -> bool:
        return getattr(partition, "topic", "") == self._spans_topic

    @property
    def one_in(self) -> float:
        """The inverse of this worker's share of the sessions: 3 if it has a third of the turns topic's partitions."""
        return self._reader.one_in if self._reader else 1

    @property
    def lost(self) -> int:
        return self._lost_earlier + (self._reader.lost if self._reader else 0)

    def commit(self, oldest_needed: Mapping[Hashable, int | None]) -> None:
        if self._reader:
            self._reader.commit(oldest_needed)

    def flush(self, meanwhile: Callable[[], object]) -> None:
        with self._connected() as (_, admin):
            ends = self._ends(admin, self._collector_topics)
        self._wait_for(ends, meanwhile)
        for topic in (self._spans_topic, self._turns_topic):
            with self._connected() as (producer, _):
                empty_payloads = dict.fromkeys(producer.partitions_for(topic), b"")
                markers = self._send(producer, topic, RecordKind.FLUSH, empty_payloads)
            self._wait_for({partition: offset + 1 for partition, offset in markers.items()}, meanwhile)

    def _wait_for(self, ends: dict[TopicPartition, int], meanwhile: Callable[[], object]) -> None:
        """Block until the consumer group has read up to `ends`. Raises `LogFull` if it stops making progress."""
        least_left = float("inf")
        moved_at = time.monotonic()
        while left := sum(_count_unread(ends, self._progress()).values()):
            if left < least_left:
                least_left = left
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > _FLUSH_TIMEOUT:
                raise LogFull("no worker is reading the log")
            meanwhile()

    def _progress(self) -> dict[TopicPartition, ReadProgress]:
        """Return the group's commits. After a failure, as when its coordinator has moved, a new client asks again."""
        with contextlib.suppress(LogFull):
            return self._read_commits()
        return self._read_commits()

    def _read_commits(self) -> dict[TopicPartition, ReadProgress]:
        with self._connected() as (_, admin):
            try:
                committed = admin.list_group_offsets(self._config.prefix)[self._config.prefix]
            except (CoordinatorNotAvailableError, CoordinatorLoadInProgressError):
                return {}  # The cluster is new, or the group has no coordinator yet.
        return {partition: ReadProgress.of(commit) for partition, commit in committed.items()}

    def _ends(self, admin: KafkaAdminClient, topics: list[str]) -> dict[TopicPartition, int]:
        described = admin.describe_topics(topics) if topics else []
        wanted = {}
        for topic in described:
            for partition in topic["partitions"]:
                wanted[TopicPartition(topic["name"], partition["partition_index"])] = OffsetSpec.LATEST
        if not wanted:
            return {}
        return {partition: found.offset for partition, found in admin.list_partition_offsets(wanted).items()}

    def lag(self) -> float:
        try:
            progress = self._progress()
            with self._connected() as (_, admin):
                ends = self._ends(admin, [self._spans_topic, self._turns_topic, *self._collector_topics])
        except LogFull:
            return self._clock() - self._lag_known_at
        behind = _count_unread(ends, progress)
        if all(partition in progress for partition in behind):
            self._lag_known_at = self._clock()
        reached = [progress[partition].time if partition in progress else self._lag_known_at for partition in behind]
        return max(0.0, self._clock() - min(reached)) if reached else 0.0

    def stop_reading(self) -> None:
        reader = self._reader
        self._reader = None
        if reader:
            self._lost_earlier += reader.lost
            reader.close()

    def describe_position(self, record: Record) -> str:
        partition = record.partition
        assert isinstance(partition, Partition)
        return f"topic {partition.topic}, partition {partition.number}, offset {record.position}"

    def close(self) -> None:
        self.stop_reading()
        if self._clients:
            self._clients.close()


def _count_unread(
    ends: dict[TopicPartition, int], progress: dict[TopicPartition, ReadProgress]
) -> dict[TopicPartition, int]:
    """Return the number of unread messages before `ends`, for each partition that has any."""
    unread = {}
    for partition, end in ends.items():
        read = progress[partition].read if partition in progress else 0
        if end > read:
            unread[partition] = end - read
    return unread
