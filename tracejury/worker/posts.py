"""A buffer for posted signals, evaluation events and offline scores, between the log and the store."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from ingest.common.failures import describe_failure
from ingest.log import Record
from ingest.otlp.evaluations import Evaluation, response_key
from ingest.sessions.assembler import Assembler
from ingest.sessions.gaps import DroppedCall
from samplers.transcript import mask_or_withhold
from tracejury.receive.posted import OfflineScore, Signal
from tracejury.store.connection import Store
from tracejury.store.coverage import DroppedCallRow, write_dropped_calls
from tracejury.store.signals import OfflineCauseRow, OfflineScoreRow, SignalRow, write_signals
from tracejury.worker.comments import WaitingComment, WaitingComments
from tracejury.worker.isolation import is_outage
from tracejury.worker.settings import Settings

logger = logging.getLogger(__name__)

Row = TypeVar("Row")
_TRACE_TIMEOUT = 86400  # How long past `sessions.max_age` an evaluation event with no session id waits for its trace.


class PendingPosts:
    """Rows to write at the next commit. Each is numbered by its ingestion time, so a replay gives the same rows."""

    def __init__(self, settings: Settings, store: Store, tally: Counter[str]) -> None:
        self._tally = tally
        self._settings = settings
        self._store = store
        self._signals: list[SignalRow] = []
        self.comments = WaitingComments(settings, store)
        self._scores: list[OfflineScoreRow] = []
        self._dropped: Counter[DroppedCall] = Counter()
        self._last_time = 0.0
        self._at_that_time: Counter[tuple[str, ...]] = Counter()

    def __len__(self) -> int:
        return len(self._signals)

    def add_signals(self, signals: list[Signal], record: Record) -> None:
        for signal in signals:
            self._add_signal(signal, record)

    def add_scores(self, scores: list[OfflineScore], time: float) -> None:
        for score in scores:
            row = OfflineScoreRow(
                service=score.service,
                version=score.version,
                criterion=score.criterion,
                passed=score.passed,
                total=score.total,
                causes=[OfflineCauseRow(cause.code, cause.subject, cause.count) for cause in score.causes],
                sequence=self._sequence(time, score.criterion),
            )
            if other := score.baseline:
                row.baseline_version, row.baseline_passed, row.baseline_total = other.version, other.passed, other.total
            self._scores.append(row)

    def take_from(self, assembler: Assembler, record: Record) -> None:
        """Move the evaluation events and the counts of dropped spans from the assembler into this buffer."""
        for evaluation, time in assembler.evaluations:
            if evaluation.session_id:
                self._add_signal(_as_signal(evaluation), record)
                continue
            expiry = time + self._settings.assembly_of(evaluation.service).max_age + _TRACE_TIMEOUT
            # Its trace may be the evaluator's own, so it is filed under both its trace id and its response id.
            for name in filter(None, (evaluation.trace_id, response_key(evaluation.response_id))):
                self._signals.append(_waiting_row(evaluation, name, self._sequence(time, name), expiry))
        assembler.evaluations.clear()
        self._dropped += assembler.dropped_calls
        assembler.dropped_calls.clear()

    def write(self) -> None:
        """Store the buffered rows. Raises during an outage, and keeps them for the next call."""
        self._write_or_quarantine(self._signals, lambda rows: write_signals(self._store, rows, []))
        self._write_or_quarantine(self._scores, lambda rows: write_signals(self._store, [], rows))
        self._signals = []
        self._scores = []
        rows = [
            DroppedCallRow(
                service, environment, mask_or_withhold(self._settings.of(service).masker.get(), "", operation), spans
            )
            for (service, environment, operation), spans in self._dropped.items()
        ]
        self._write_or_quarantine(rows, lambda rows: write_dropped_calls(self._store, rows))
        self._dropped.clear()

    def _write_or_quarantine(self, rows: list[Row], write: Callable[[list[Row]], None]) -> None:
        """Write the rows, bisecting to find any that the store refuses. Such a row is counted and skipped."""
        try:
            write(rows)
        except Exception as error:
            if is_outage(error):
                raise
            if len(rows) > 1:
                for half in rows[: len(rows) // 2], rows[len(rows) // 2 :]:
                    self._write_or_quarantine(half, write)
                return
            self._tally["unreadable_records"] += 1
            logger.error("A posted signal or score is quarantined: %s", describe_failure(error))

    def _sequence(self, time: float, *about: str) -> int:
        """Return the ingestion time in nanoseconds, made unique among simultaneous posts with the same key."""
        if time != self._last_time:
            self._at_that_time.clear()
            self._last_time = time
        self._at_that_time[about] += 1
        return int(time * 1e9) + self._at_that_time[about] - 1

    def _add_signal(self, signal: Signal, record: Record) -> None:
        config = self._settings.of(signal.service).config
        sequence = self._sequence(record.time, signal.session_id)
        row = SignalRow(
            service=signal.service,
            environment=signal.environment,
            session_id=self._settings.profiles.hasher.session_id(signal.session_id),
            name=signal.name,
            value=signal.value,
            comment="",
            sequence=sequence,
            text_expires_at=sequence / 1e9 + config.retention.text,
            expires_at=sequence / 1e9 + config.retention.numbers,
        )
        self._signals.append(row)
        if signal.comment and config.deidentify.store_text:
            comment = WaitingComment(
                row, signal.comment, signal.session_id, record.time, record.partition, record.position
            )
            self.comments.waiting.append(comment)


def _as_signal(evaluation: Evaluation) -> Signal:
    return Signal.model_construct(
        service=evaluation.service,
        session_id=evaluation.session_id,
        name=evaluation.name,
        value=evaluation.value,
        comment=evaluation.explanation,
    )


def _waiting_row(evaluation: Evaluation, name: str, sequence: int, expiry: float) -> SignalRow:
    return SignalRow(
        service="",
        environment=evaluation.service if evaluation.own_service_only else "",
        session_id=name,
        name=evaluation.name,
        value=evaluation.value,
        comment="",
        sequence=sequence,
        text_expires_at=expiry,
        expires_at=expiry,
    )
