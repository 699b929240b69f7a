"""Holds posted signals, evaluation events and offline scores, on their way from the log to the store."""

from typing import NamedTuple

from alerts.config import SignalConfig
from ingest.otlp.evaluations import Evaluation, response_key
from ingest.sessions.assembler import Assembler
from samplers.keys import Hasher
from samplers.transcript import mask_or_withhold
from tracejury.common.masking import LateMasker
from tracejury.config import Config
from tracejury.receive.posted import OfflineScore, Signal
from tracejury.store.connection import Store
from tracejury.store.coverage import DroppedCallRow, write_dropped_calls
from tracejury.store.erasure import erased_until
from tracejury.store.sessions import find_sessions
from tracejury.store.signals import OfflineCauseRow, OfflineScoreRow, SignalRow, signal_meanings, write_signals

_WAITS_FOR_ITS_TRACE = 86400


class _NumberedSignal(NamedTuple):
    signal: Signal
    sequence: int


class PendingPosts:
    """Holds posts until the next commit. Each is numbered by its log time, so that a replay gives the same rows."""

    def __init__(self, config: Config, store: Store, hasher: Hasher, masker: LateMasker) -> None:
        self._config = config
        self._store = store
        self._hasher = hasher
        self._masker = masker
        self._signals: list[_NumberedSignal] = []
        self._waiting_for_a_trace: list[SignalRow] = []
        self._scores: list[OfflineScoreRow] = []
        self._dropped: list[DroppedCallRow] = []
        self._last_time = 0.0
        self._earlier_at_that_time = 0

    def __len__(self) -> int:
        return len(self._signals)

    def add_signals(self, signals: list[Signal], time: float) -> None:
        self._signals += [_NumberedSignal(signal, self._sequence(time)) for signal in signals]

    def add_scores(self, scores: list[OfflineScore], time: float) -> None:
        for score in scores:
            row = OfflineScoreRow(
                service=score.service,
                version=score.version,
                criterion=score.criterion,
                passed=score.passed,
                total=score.total,
                causes=[OfflineCauseRow(cause.code, cause.subject, cause.count) for cause in score.causes],
                sequence=self._sequence(time),
            )
            self._scores.append(row)

    def take_from(self, assembler: Assembler) -> None:
        """Takes the evaluation events that an assembler has found, and its count of the spans that it dropped."""
        for number, (evaluation, time) in enumerate(assembler.evaluations):
            sequence = int(time * 1e9) + number
            if evaluation.session_id:
                self._signals.append(_NumberedSignal(_as_signal(evaluation), sequence))
                continue
            expiry = time + self._config.sessions.max_age + _WAITS_FOR_ITS_TRACE
            # Its trace may be the evaluator's own, so it waits under both names.
            for name in filter(None, (evaluation.trace_id, response_key(evaluation.response_id))):
                self._waiting_for_a_trace.append(_waiting_row(evaluation, name, sequence, expiry))
        assembler.evaluations.clear()
        for (service, environment, operation), spans in assembler.dropped_calls.items():
            name = mask_or_withhold(self._masker.get(), "", operation)
            self._dropped.append(DroppedCallRow(service, environment, name, spans))
        assembler.dropped_calls.clear()

    def write(self) -> None:
        write_signals(self._store, self._signal_rows() + self._waiting_for_a_trace, self._scores)
        self._signals = []
        self._waiting_for_a_trace = []
        self._scores = []
        write_dropped_calls(self._store, self._dropped)
        self._dropped = []

    def _sequence(self, time: float) -> int:
        """Returns log time in nanoseconds, made to rise within one instant too."""
        self._earlier_at_that_time = self._earlier_at_that_time + 1 if time == self._last_time else 0
        self._last_time = time
        return int(time * 1e9) + self._earlier_at_that_time

    def _signal_rows(self) -> list[SignalRow]:
        ids = {signal.session_id: self._hasher.session_id(signal.session_id) for signal, _ in self._signals}
        erased = erased_until(self._store, ids.values())
        commented = {ids[signal.session_id] for signal, _ in self._signals if signal.comment}
        has_text = {(row.service, row.id): row.has_text for row in find_sessions(self._store, commented)}
        meanings = signal_meanings(self._store, self._signals_that_pick())

        rows = []
        for signal, sequence in self._signals:
            session_id = ids[signal.session_id]
            if session_id in erased:
                continue
            # A session that is not picked leaves no text. One that is still open will be picked for bad feedback.
            comment = ""
            if signal.comment and self._config.deidentify.store_text:
                meaning = meanings(signal.service).get(signal.name)
                will_be_picked = meaning is not None and meaning.is_bad(signal.value)
                if has_text.get((signal.service, session_id), will_be_picked):
                    comment = mask_or_withhold(self._masker.get(), session_id, signal.comment)
            rows.append(self._row(signal, session_id, comment, sequence))
        return rows

    def _signals_that_pick(self) -> dict[str, SignalConfig]:
        """Returns the signals whose bad value is sure to pick a session. Under a budget, nothing is sure to."""
        sampling = self._config.sampling
        if sampling.budget:
            return {}
        return {name: signal for name, signal in self._config.all_signals.items() if name in sampling.high_risk.signals}

    def _row(self, signal: Signal, session_id: str, comment: str, sequence: int) -> SignalRow:
        return SignalRow(
            service=signal.service,
            environment=signal.environment,
            session_id=session_id,
            name=signal.name,
            value=signal.value,
            comment=comment,
            sequence=sequence,
            text_expires_at=sequence / 1e9 + self._config.retention.text,
            expires_at=sequence / 1e9 + self._config.retention.numbers,
        )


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
        environment="",
        session_id=name,
        name=evaluation.name,
        value=evaluation.value,
        comment="",
        sequence=sequence,
        text_expires_at=expiry,
        expires_at=expiry,
    )
