"""The log on Kafka. This file writes and watches it; kafka_reader.py reads."""

import os
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager

from kafka import KafkaAdminClient, KafkaProducer, OffsetSpec, TopicPartition
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    KafkaError,
    MessageSizeTooLargeError,
    NotCoordinatorError,
)

from ingest.config import KafkaConfig
from ingest.formats.turns import AddressedTurn, dump_turns
from ingest.log import LogFull, Record, RecordKind
from ingest.log.kafka_connection import admin_client, client_options, create_topics, own_topics
from ingest.log.kafka_reader import PART, Lane, NeverJoined, Reader, ReadMark
from ingest.otlp.requests import REQUEST_TYPES, split_by_trace

_LARGEST_PART, _SMALLEST_PART = 900_000, 8000
_FLUSH_PATIENCE = 120.0  # without any progress


class KafkaLog:
    """It connects when it is first used, so a sidecar can start while Kafka is down."""

    def __init__(self, config: KafkaConfig, clock: Callable[[], float]) -> None:
        self._config, self._clock = config, clock
        self._spans, self._turns = own_topics(config)
        self._collected = [*config.collector_topics.traces, *config.collector_topics.logs]
        self._lock = threading.Lock()
        self._clients: tuple[KafkaProducer, KafkaAdminClient] | None = None
        self._reader: Reader | None = None
        self._part_size = _LARGEST_PART
        self._calm_at = clock()

    @contextmanager
    def _connected(self) -> Iterator[tuple[KafkaProducer, KafkaAdminClient]]:
        try:
            if not self._lock.acquire(timeout=5):
                raise LogFull("Kafka cannot be reached")
            try:
                self._clients = self._clients or self._connect()
            finally:
                self._lock.release()
            yield self._clients
        except KafkaError as error:
            raise LogFull(f"Kafka cannot be used ({type(error).__name__})") from None

    def _connect(self) -> tuple[KafkaProducer, KafkaAdminClient]:
        admin = admin_client(self._config)
        try:
            create_topics(admin, self._config)
            # An exporter gives up after 10 s, and must have its 503 before that.
            patience = {"max_block_ms": 4000, "request_timeout_ms": 4000, "delivery_timeout_ms": 8000}
            # Duplicates do no harm here, and an idempotent producer never recovers from a refused batch.
            options = client_options(self._config) | patience | {"enable_idempotence": False}
            return KafkaProducer(**options, acks="all", compression_type="lz4", allow_auto_create_topics=False), admin
        except BaseException:
            admin.close()
            raise

    def check(self) -> None:
        with self._connected():
            pass

    def append(self, kind: RecordKind, payload: bytes) -> None:
        with self._connected() as (producer, _):
            count = len(producer.partitions_for(self._spans))
            if kind in REQUEST_TYPES:
                shares = split_by_trace(kind, payload, lambda trace_id: zlib.crc32(trace_id) % count)
            else:
                shares = {zlib.crc32(payload) % count: payload}
            self._send(producer, self._spans, kind, shares)

    def forward(self, pieces: list[AddressedTurn]) -> None:
        """Passes turns on to whichever worker has their session."""
        with self._connected() as (producer, _):
            count, shares = len(producer.partitions_for(self._turns)), defaultdict(list)
            for piece in pieces:
                name = piece.session_id or piece.turn.trace_id
                shares[zlib.crc32(f"{piece.service} {name}".encode()) % count].append(piece)
            self._send(
                producer, self._turns, RecordKind.TURNS, {number: dump_turns(own) for number, own in shares.items()}
            )

    def _send(
        self, producer: KafkaProducer, topic: str, kind: RecordKind, shares: Mapping[int, bytes]
    ) -> dict[TopicPartition, int]:
        """Returns each partition's offset. What is too large for the broker goes in parts, which the reader joins."""
        size, sent = self._part_size, []
        for partition, payload in shares.items():
            starts, name = range(0, len(payload) or 1, size), os.urandom(8)
            for number, start in enumerate(starts):
                headers = [("kind", bytes([kind]))]
                headers += [("part", PART.pack(name, number, len(starts)))] * (len(starts) > 1)
                sent.append(producer.send(topic, payload[start : start + size], headers=headers, partition=partition))
        try:
            return {
                TopicPartition(topic, where.partition): where.offset for where in (future.get(15) for future in sent)
            }
        except MessageSizeTooLargeError:
            if size <= _SMALLEST_PART:
                raise
            self._part_size = size // 2
            return self._send(producer, topic, kind, shares)

    def read(self) -> list[Record]:
        with self._connected():
            self._reader = self._reader or Reader(self._config, self._clock)
            try:
                return self._reader.read()
            except NeverJoined:
                self.stop_reading()
                raise

    def lanes(self) -> Collection[Hashable]:
        return self._reader.lanes() if self._reader else ()

    def holds_spans(self, lane: Hashable) -> bool:
        return getattr(lane, "topic", "") == self._spans

    @property
    def lost(self) -> int:
        return self._reader.lost if self._reader else 0

    def release(self, oldest_needed: Mapping[Hashable, int | None]) -> None:
        if self._reader:
            self._reader.release(oldest_needed)

    def flush(self, meanwhile: Callable[[], object]) -> None:
        with self._connected() as (producer, admin):
            self._wait_for(admin, self._ends(admin, self._collected), meanwhile)
            for topic in (self._spans, self._turns):
                marks = self._send(
                    producer, topic, RecordKind.FLUSH, dict.fromkeys(producer.partitions_for(topic), b"")
                )
                self._wait_for(admin, {partition: offset + 1 for partition, offset in marks.items()}, meanwhile)

    def _wait_for(
        self, admin: KafkaAdminClient, ends: dict[TopicPartition, int], meanwhile: Callable[[], object]
    ) -> None:
        least, moved = float("inf"), time.monotonic()
        while True:
            progress = self._progress(admin)
            left = sum(max(0, end - (progress[key].read if key in progress else 0)) for key, end in ends.items())
            if not left:
                return
            if left < least:
                least, moved = left, time.monotonic()
            elif time.monotonic() - moved > _FLUSH_PATIENCE:
                raise LogFull("no worker is reading the log")
            meanwhile()

    def _progress(self, admin: KafkaAdminClient) -> dict[TopicPartition, ReadMark]:
        try:
            committed = admin.list_group_offsets(self._config.prefix)[self._config.prefix]
        except (CoordinatorNotAvailableError, CoordinatorLoadInProgressError, NotCoordinatorError):
            return {}  # a new cluster, or one whose brokers are changing places
        return {partition: ReadMark.of(commit) for partition, commit in committed.items()}

    def _ends(self, admin: KafkaAdminClient, topics: list[str]) -> dict[TopicPartition, int]:
        described = admin.describe_topics(topics) if topics else []
        wanted = {
            TopicPartition(t["name"], p["partition_index"]): OffsetSpec.LATEST
            for t in described
            for p in t["partitions"]
        }
        return {key: found.offset for key, found in admin.list_partition_offsets(wanted).items()} if wanted else {}

    def lag(self) -> float:
        try:
            with self._connected() as (_, admin):
                progress, ends = self._progress(admin), self._ends(admin, [self._spans, self._turns, *self._collected])
        except LogFull:
            return self._clock() - self._calm_at
        unread = [key for key, end in ends.items() if end > (progress[key].read if key in progress else 0)]
        if all(key in progress for key in unread):
            self._calm_at = self._clock()
        return max(
            (self._clock() - (progress[key].time if key in progress else self._calm_at) for key in unread), default=0.0
        )

    def stop_reading(self) -> None:
        reader = self._reader
        self._reader = None
        if reader:
            reader.close()

    def describe_position(self, record: Record) -> str:
        lane = record.lane
        assert isinstance(lane, Lane)
        return f"topic {lane.topic}, partition {lane.partition}, offset {record.position}"

    def close(self) -> None:
        self.stop_reading()
        if self._clients:
            self._clients[0].close(timeout=5)
            self._clients[1].close()
