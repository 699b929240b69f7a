"""The worker's consumer loop: read the log into one assembler per partition, and commit when that is due."""

import functools
import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ingest.formats.catalog import NewerFormat
from ingest.formats.turns import load_turns
from ingest.log import Log, LogFull, Record, RecordKind
from ingest.log.embedded import EmbeddedLog
from ingest.model import Turn
from ingest.otlp.requests import BadRequest
from ingest.otlp.spans import read_log_events, read_spans
from ingest.sessions.assembler import Assembler, Work
from ingest.sessions.open_parts import part_of_session
from ingest.sessions.open_session import OpenSession
from ingest.sessions.side_calls import forget_prompts
from samplers.deidentify.labels import forget_labels
from tracejury.common.encoders import FLUSH_WAIT, Encoders
from tracejury.common.errors import UserError, add_position
from tracejury.profiles import CurrentProfiles
from tracejury.receive.otlp import receive
from tracejury.receive.posted import OFFLINE_SCORES, SIGNALS
from tracejury.store.connection import Store
from tracejury.store.erasure import ErasedSessions, mark_sessions
from tracejury.worker.checkpoint import Checkpoint
from tracejury.worker.closing import Closer
from tracejury.worker.crash_markers import CrashMarkers
from tracejury.worker.erasure import Scrubber, has_other_conversations, parts_of
from tracejury.worker.isolation import Isolation
from tracejury.worker.posts import PendingPosts
from tracejury.worker.score import is_urgent
from tracejury.worker.settings import Settings

if TYPE_CHECKING:
    from ingest.log.kafka import KafkaLog

logger = logging.getLogger(__name__)


class Pipeline:
    """The log's consumer. No session is being written while a caller has `lock`."""

    def __init__(
        self,
        current: CurrentProfiles,
        log: Log,
        store: Store,
        encoders: Encoders,
        markers: CrashMarkers,
        clock: Callable[[], float],
    ) -> None:
        config = current().config  # Only for the keys that a reload leaves as they are.
        self.lock = threading.Lock()
        self.tally: Counter[str] = Counter()
        self.stopped_by: NewerFormat | None = None
        self.isolation = Isolation(markers, config.log.failures_in_a_row, self.tally, clock)
        self._current = current
        self._settings = Settings(current())
        self._log = log
        self._kafka = cast("KafkaLog", log) if config.log.kafka else None
        self._store = store
        self._hasher = current().hasher
        self._clock = clock
        self._closer = Closer(self._settings, store, encoders, self.isolation, markers, self.tally)
        self._posts = PendingPosts(self._settings, store, self.tally)
        self._assemblers: dict[Hashable, Assembler] = {}  # By partition.
        self._last_read: dict[Hashable, Record] = {}  # Without payloads, to locate failures.
        self._unapplied: deque[Record] = deque()  # Read from the log, and not yet given to an assembler.
        forward = self._kafka.forward if self._kafka else None
        self._checkpoint = Checkpoint(
            config, log, forward, self._assemblers, self._posts, self._closer, self.isolation, clock
        )

    @property
    def open_sessions(self) -> int:
        return sum(len(assembler.sessions.open) for assembler in list(self._assemblers.values()))

    def step(self) -> bool:
        """Poll the log once, commit if that is due, and return whether any record was read.

        If it raises, nothing is lost, and the next step retries the same work before it reads more. After NewerFormat,
        every later step raises that again.
        """
        self._current().default.masker.get()  # Raises NotReady until the masker has loaded.
        with self.lock:
            self._settings.follow(self._current(), self._clock())
            if self.stopped_by:
                raise self.stopped_by
            try:
                return self._read_and_commit()
            except NewerFormat as error:
                self.stopped_by = error
                self._log.stop_reading()
                raise

    def flush(self) -> None:
        """Close every open session, and block until all are stored.

        The flush marker goes through the log, so a replay closes sessions at the same offset. Raises UserError after
        `log.failures_in_a_row` quarantines in a row.
        """
        self._current().default.masker.get()
        self._closer.topics.prepare(FLUSH_WAIT)
        self._log.flush(self._step_and_commit)
        if self.isolation.problem:
            raise UserError(self.isolation.problem)

    def catch_up(self) -> None:
        """Read the embedded log to its end, and store the sessions that have closed. Open ones stay open."""
        if isinstance(self._log, EmbeddedLog):
            self._log.catch_up(self._step_or_wait)
            self._step_and_commit()

    def drop(self, subject_id: str, stored: ErasedSessions) -> ErasedSessions:
        """Remove an erased subject from memory and from the embedded log, and return its sessions that were open."""
        with self.lock:
            found, is_batch_job = self._mark_open_parts(subject_id, stored)
        if is_batch_job:  # Whole traces are dropped below, so the job's other conversations must be stored first.
            self.flush()
        with self.lock:
            found |= self._mark_open_parts(subject_id, stored | found)[0]
            scrubber = Scrubber(subject_id, stored | found, self._hasher)
            if isinstance(self._log, EmbeddedLog):
                self._log.rewrite(scrubber.scrub)
            for assembler in self._assemblers.values():
                assembler.discard(scrubber.trace_ids)
            self._closer.keep_only(lambda session: not scrubber.trace_ids.issuperset(session.trace_ids))
            self._posts.comments.keep_only(
                lambda comment: not scrubber.covers(comment.row.service, comment.raw_session_id)
            )
            forget_labels()
            forget_prompts()
            return found

    def drain(self) -> None:
        """Commit once more, at shutdown. Open sessions stay in the log, so that a restart does not cut them short."""
        with self.lock:
            if self._assemblers and not self._unapplied and not self.stopped_by:
                self._commit()

    def _mark_open_parts(self, subject_id: str, stored: ErasedSessions) -> tuple[ErasedSessions, bool]:
        """Store erasure marks for the subject's open sessions. Return those, and whether others share their traces."""
        parts = [part for assembler in self._assemblers.values() for part in assembler.open_parts()]
        parts += (part_of_session(item.session) for item in self._closer.pending)
        theirs = parts_of(subject_id, stored, parts, self._hasher)
        found: ErasedSessions = {}
        for part in theirs:
            key = part.key._replace(id=self._hasher.session_id(part.key.id))
            found.setdefault(key, set(stored.get(key, ()))).update(part.trace_ids)
        mark_sessions(self._store, self._hasher, found, self._clock())
        return found, has_other_conversations(stored | found, parts, self._hasher)

    def _step_and_commit(self) -> None:
        self._checkpoint.make_due()
        self._step_or_wait()

    def _step_or_wait(self) -> None:
        if not self.step():
            self._closer.wait_for_masking(seconds=0.1)

    def _read_and_commit(self) -> bool:
        # Backpressure: during an outage, or while the masking queue is full, records wait in the log.
        if not (self._unapplied or self._checkpoint.in_progress):
            self._unapplied.extend(self._log.read(is_paused=self._closer.is_queue_full))
            self._follow_partitions()
        was_busy = any(record.kind != RecordKind.TICK for record in self._unapplied)
        while self._unapplied:
            self._apply_or_skip(self._unapplied[0])
            record = self._unapplied.popleft()
            if record.kind != RecordKind.TICK:
                self._last_read[record.partition] = replace(record, payload=b"")
        if self._checkpoint.is_due():
            self._commit()
        return was_busy

    def _follow_partitions(self) -> None:
        partitions = self._log.partitions()
        if self._assemblers.keys() == set(partitions):
            return
        if self._kafka:
            self._closer.picker.one_in = self._kafka.one_in
        for partition in self._assemblers.keys() - set(partitions):
            del self._assemblers[partition]  # Its new owner reads it again from the last commit.
            self._last_read.pop(partition, None)
        self._posts.comments.keep_only(lambda comment: comment.partition in self._assemblers)
        self._closer.keep_only(lambda session: session.partition in self._assemblers)
        for partition in partitions:
            if partition not in self._assemblers:
                forwards = bool(self._kafka and self._kafka.is_spans_partition(partition))
                attempt = functools.partial(self.isolation.attempt, partition)
                self._assemblers[partition] = Assembler(
                    self._settings.profiles.default.assembly,
                    self._is_urgent,
                    forwards,
                    attempt,
                    self.tally,
                    self._settings.assembly_of,
                )
            # On Kafka, half of the partitions have spans and the other half turns.
            self._assemblers[partition].share_limits(max(1, len(partitions) // 2))

    def _is_urgent(self, session: OpenSession, turn: Turn) -> bool:
        return is_urgent(self._settings.for_session(session).final_p0s, session, turn)

    def _apply_or_skip(self, record: Record) -> None:
        assembler = self._assemblers[record.partition]
        place = self._log.describe_position(record)
        try:
            # Close what is due first, so that its failure is not blamed on this record.
            assembler.advance(record.time)
            if record.kind != RecordKind.TICK:
                work = Work("record", "", f"{place}, of {len(record.payload)} bytes", record.position)
                self.isolation.attempt(record.partition, work, functools.partial(self._apply, record, assembler))
        except (LogFull, NewerFormat) as error:
            add_position(error, place)
            raise

    def _apply(self, record: Record, assembler: Assembler) -> None:
        payload = record.payload
        match record.kind:
            case RecordKind.TRACES:
                spans = read_spans(ExportTraceServiceRequest.FromString(payload))
                assembler.add_spans(spans, record.time, record.position, len(payload))
            case RecordKind.LOGS:
                events = read_log_events(ExportLogsServiceRequest.FromString(payload))
                assembler.add_events(events, record.time, record.position, len(payload))
            case RecordKind.TURNS:
                assembler.add_forwarded(load_turns(payload), record.time, record.position)
            case RecordKind.COLLECTED_TRACES:
                self._receive_collected(RecordKind.TRACES, record)
            case RecordKind.COLLECTED_LOGS:
                self._receive_collected(RecordKind.LOGS, record)
            case RecordKind.SIGNALS:
                self._posts.add_signals(SIGNALS.load(payload), record)
            case RecordKind.OFFLINE_SCORES:
                self._posts.add_scores(OFFLINE_SCORES.load(payload), record.time)
            case RecordKind.FLUSH:
                self._checkpoint.add_flush()
                assembler.close_all(record.time)
            case RecordKind.UNKNOWN:
                raise NewerFormat("The log has a kind of record that this tracejury does not know")
        self._posts.take_from(assembler, record)

    def _receive_collected(self, kind: RecordKind, record: Record) -> None:
        try:
            receive(self._log, kind, record.payload, is_json=record.payload.startswith(b"{"))
        except BadRequest as error:  # A receiver would have refused it, so it counts towards no failure streak.
            self.tally["unreadable_records"] += 1
            logger.error("The record at %s is skipped: %s", self._log.describe_position(record), error)

    def _commit(self) -> None:
        try:
            self._checkpoint.commit()
        except Exception as error:
            add_position(error, "; ".join(map(self._log.describe_position, self._last_read.values())))
            raise
