"""Streaming assembly of spans into closed sessions, with timeouts driven by ingestion time."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Literal, NamedTuple

from ingest import dialects
from ingest.config import ConfigOf, SessionsConfig
from ingest.dialects.genai import read_input_early
from ingest.formats.turns import AddressedTurn
from ingest.model import SessionKey, Turn
from ingest.otlp.evaluations import EVALUATION, Evaluation, read_evaluation
from ingest.otlp.spans import Event, LogEvent, Resource, Span
from ingest.providers.history import HistoryReader
from ingest.sessions.gaps import DroppedCall
from ingest.sessions.open_parts import OpenPart, list_open_parts
from ingest.sessions.open_trace import OpenTrace, PendingEvent
from ingest.sessions.session_pool import IsUrgent, SessionPool
from ingest.sessions.span_tree import find_session_id
from ingest.sessions.splitting import ConversationSpans, drop_text, split_by_conversation
from ingest.sessions.trace_pool import TracePool
from ingest.sessions.turns import read_turn

MAX_SPANS_IN_TRACE = 10_000


class Work(NamedTuple):
    """A record, trace or session that is processed, and if need be quarantined, on its own."""

    kind: Literal["record", "trace", "session"]
    service: str
    id: str  # Safe to log, and stable across restarts. A session uses its lowest trace id.
    position: int  # The log position from which a replay can redo it.

    @property
    def description(self) -> str:
        what = {"record": "The record at", "trace": "The trace", "session": "The session of the trace"}[self.kind]
        return f"{what} {self.id}"


# Runs the action for a `Work` item, and returns whether it succeeded.
Attempt = Callable[[Work, Callable[[], object]], bool]


def attempt_unguarded(work: Work, action: Callable[[], object]) -> bool:
    """Run the action with no quarantine: any exception propagates."""
    action()
    return True


class Assembler:
    """The assembler of one log partition: groups spans into turns, and turns into sessions.

    Call it from one thread, with records in log order. It never blocks and reads no clock: every `time` is an ingestion
    time, so a replay closes the same sessions. An unreadable span is counted in `tally` and does not raise. Output
    accumulates in `sessions.closed`, `evaluations`, `dropped_calls` and `to_forward`, which the caller drains.
    """

    def __init__(
        self,
        config: SessionsConfig,
        is_urgent: IsUrgent | None = None,
        forwards: bool = False,
        attempt: Attempt = attempt_unguarded,
        tally: Counter[str] | None = None,
        config_of: ConfigOf | None = None,
    ) -> None:
        """Create an empty assembler.

        With `forwards`, it keeps no sessions: turns accumulate in `to_forward`, for another assembler's
        `add_forwarded`. Every trace is processed through `attempt`, which may quarantine it. `config_of` gives a
        service's own settings, where they may differ from `config`.
        """
        self._config_of = config_of or (lambda _: config)
        self._forwards = forwards
        self._attempt = attempt
        self.now = 0.0
        self.tally: Counter[str] = Counter() if tally is None else tally
        self._traces = TracePool(config.max_open, self._config_of, self.tally)
        self.sessions = SessionPool(config.max_open, self._config_of, self.tally, is_urgent)
        # Shared by a session's traces until the session opens. Contains raw text, so it is dropped as soon as one of
        # those traces is read.
        self._first_histories: dict[SessionKey | None, HistoryReader] = {}
        self.evaluations: list[tuple[Evaluation, float]] = []
        self.dropped_calls: Counter[DroppedCall] = Counter()
        self.to_forward: list[AddressedTurn] = []
        self._agents: set[tuple[str, str]] = set()  # (service, environment) pairs that have sent GenAI spans.

    def share_limits(self, assemblers: int) -> None:
        """Divide the memory limits by the number of assemblers in the process."""
        self._traces.share_limits(assemblers)
        self.sessions.share_limits(assemblers)

    def oldest_position(self) -> int | None:
        """Return the oldest log position that an open trace or an undrained session needs, or None if there is none."""
        of_traces = [trace.position for trace in self._traces.open.values()]
        of_sessions = [session.position for session in (*self.sessions.open.values(), *self.sessions.closed)]
        return min(of_traces + of_sessions, default=None)

    def add_spans(self, spans: Iterable[Span], time: float, position: int, size: int = 0) -> None:
        """Advance to `time`, then add the spans of one request of `size` bytes."""
        self.advance(time)
        by_trace = defaultdict(list)
        for span in spans:
            by_trace[span.trace_id].append(span)
        for trace_id, own in by_trace.items():
            self.tally["spans"] += len(own)
            self._attempt(Work("trace", "", trace_id, position), functools.partial(self._add_to_trace, own, position))
        self._renew_traces(by_trace, size)

    def add_events(self, events: Iterable[LogEvent], time: float, position: int, size: int = 0) -> None:
        """Advance to `time`, then add the log records of one request of `size` bytes."""
        self.advance(time)
        touched: dict[str, None] = {}
        for item in events:
            if item.event.name == EVALUATION:
                self._add_evaluation(item.event, item.trace_id, item.resource, time)
            elif item.trace_id:
                trace = self._traces.get_or_open(item.trace_id, self.now, position)
                trace.events[item.identity] = PendingEvent(item.span_id, item.event, item.resource)
                touched[item.trace_id] = None
        self._renew_traces(touched, size)

    def add_forwarded(self, pieces: Iterable[AddressedTurn], time: float, position: int) -> None:
        """Advance to `time`, then add turns from a forwarding assembler."""
        self.advance(time)
        for piece in pieces:
            work = Work("trace", piece.service, piece.turn.trace_id, position)
            self._attempt(work, functools.partial(self._add_piece, piece, position))

    def advance(self, time: float) -> None:
        """Advance ingestion time, never backwards, and close the traces and sessions whose deadline has passed."""
        self.now = max(self.now, time)
        while min(self._traces.deadlines.earliest, self.sessions.deadlines.earliest) <= self.now:
            # In a tie the trace goes first, since it may keep the session open.
            if self.sessions.deadlines.earliest < self._traces.deadlines.earliest:
                self.sessions.close_earliest()
            elif trace := self._traces.take_earliest():
                self._close_trace(trace)

    def close_all(self, time: float) -> None:
        """Close every trace and session regardless of deadline, for a flush or at the end of a file."""
        self.advance(time)
        for trace_id in list(self._traces.open):
            self._close_trace(self._traces.take(trace_id))
        self._traces.deadlines.clear()
        self.sessions.close_all(self.now)

    def open_parts(self) -> list[OpenPart]:
        """Return the session key and user ids of every buffered session and trace, to find those of a user to erase."""
        return list_open_parts(self.sessions, self._traces.open.values(), self._session_keys)

    def open_session_names(self) -> set[tuple[str, str]]:
        """Return (service, session id) for each session that is open or has an open trace."""
        keys = [*self.sessions.open, *(trace.session for trace in self._traces.open.values() if trace.session)]
        return {(key.service, key.id) for key in keys}

    def discard(self, trace_ids: set[str]) -> None:
        """Drop these traces without storing them, along with the sessions that have no other trace."""
        for trace_id in self._traces.open.keys() & trace_ids:
            self._first_histories.pop(self._traces.take(trace_id).session, None)
        self.sessions.discard(trace_ids)

    def _session_keys(self, service: str) -> dict[str, None]:
        """Return the attributes that may have the service's session ids, in order of preference."""
        attribute = self._config_of(service).id_attribute
        return {attribute: None} if attribute else dialects.SESSION_KEYS

    def _add_to_trace(self, spans: list[Span], position: int) -> None:
        trace = self._traces.get_or_open(spans[0].trace_id, self.now, position)
        had_root = trace.has_root
        keys = {service: self._session_keys(service) for service in {span.resource.service for span in spans}}
        for span in spans:
            trace.add(span, keys[span.resource.service])
            for event in span.events:
                if event.name == EVALUATION:
                    self._add_evaluation(event, span.trace_id, span.resource, self.now)
            if len(trace.spans) >= MAX_SPANS_IN_TRACE:
                # Read it now to bound memory. Later spans join the same turn.
                self.tally["oversized_traces"] += 1
                trace.seen = self.now
                self._read_trace(trace)
                self._traces.empty(trace)
        if trace.has_root and not had_root:
            self._read_inputs_early(trace)

    def _read_inputs_early(self, trace: OpenTrace) -> None:
        """Parse an ended trace's model inputs now, to save memory while it waits for late spans.

        This needs a single session id, since the parsed messages are shared with that session's other traces.
        """
        key = trace.session
        if key is None or len(trace.given_ids) != 1:
            return
        session = self.sessions.open.get(key)
        history = session.history if session else self._first_histories.setdefault(key, HistoryReader())
        for span in trace.spans.values():
            if span.resource.service == key.service:
                read_input_early(span, history)

    def _add_piece(self, piece: AddressedTurn, position: int) -> None:
        trace_key = SessionKey(piece.service, piece.environment, piece.turn.trace_id)
        session = self.sessions.get_or_open(trace_key, piece.session_id, self.now, position)
        for operation in piece.turn.operations:
            operation.input = session.history.share(operation.input)
        self.sessions.join(session, piece.turn, seen=self.now, joined=self.now)
        self.sessions.close_excess(self.now)

    def _add_evaluation(self, event: Event, trace_id: str, resource: Resource, time: float) -> None:
        if evaluation := read_evaluation(event, trace_id, resource, self._config_of(resource.service).id_attribute):
            self.evaluations.append((evaluation, time))
        else:
            self.tally["unusable_evaluations"] += 1

    def _renew_traces(self, trace_ids: Collection[str], size: int) -> None:
        """Extend the deadlines of the traces in a request of `size` bytes, and of their sessions.

        If the buffered traces are then over their limits, the oldest are closed.
        """
        for trace in filter(None, map(self._traces.open.get, trace_ids)):
            self._traces.renew(trace, self.now, size // len(trace_ids))
            if trace.session and trace.session in self.sessions.open:
                self.sessions.keep_open(self.sessions.open[trace.session], self.now)
        for trace in self._traces.take_excess():
            self._close_trace(trace)

    def _close_trace(self, trace: OpenTrace) -> None:
        self._read_trace(trace)
        self._traces.remember(trace)

    def _read_trace(self, trace: OpenTrace) -> None:
        """Read a turn for each service in the trace, and forward it or add it to its session."""
        self._first_histories.pop(trace.session, None)
        work = Work("trace", trace.service(), trace.id, trace.position)
        self._attempt(work, functools.partial(self._read_services, trace))

    def _read_services(self, trace: OpenTrace) -> None:
        trace.attach_events()
        by_service = trace.classify_by_service()
        self._agents.update(by_service)
        self.dropped_calls.update(trace.dropped_calls(by_service.values()))
        self.tally["traces" if by_service else "traces_without_genai"] += 1
        awaited_root = trace.awaits_root
        trace.awaits_root &= not by_service
        earlier = self._traces.earlier_session(trace)
        for deployment, classified in by_service.items():
            trace_key = SessionKey(*deployment, trace.id)
            conversations = split_by_conversation(classified, trace, self._session_keys(trace_key.service))
            for conversation in conversations:
                self._read_conversation(trace, trace_key, conversation)
            is_renamed = earlier and trace.session and earlier.id != trace.session.id and not trace.is_named_at_root
            if len(conversations) > 1 or is_renamed:
                trace.session = trace_key  # A late span with no id could be any conversation's, so it joins none.

        plain: dict[tuple[str, str], list[Span]] = defaultdict(list)
        for span in trace.spans.values():
            if (deployment := (span.resource.service, span.resource.environment)) not in by_service:
                plain[deployment].append(span)
        for deployment, spans in plain.items():
            if deployment not in self._agents:
                self.dropped_calls[DroppedCall(*deployment, operation="")] += len(spans)
            may_be_an_agent = deployment in self._agents or not self._agents
            is_failed_run = not by_service and any(self._is_failed_run(span, may_be_an_agent) for span in spans)
            # A long root span or an error may end a turn that was read before a restart.
            may_end_a_turn = any(
                (span.error and may_be_an_agent)
                or (span.is_root and (awaited_root or span.end - span.start >= self._config_of(deployment[0]).idle))
                for span in spans
            )
            if is_failed_run or may_end_a_turn or (trace.given_ids and (awaited_root or trace.earlier_spans)):
                conversation = ConversationSpans(
                    find_session_id(spans, self._session_keys(deployment[0])), {}, trace.spans
                )
                self._read_conversation(
                    trace, SessionKey(*deployment, trace.id), conversation, is_remainder=not is_failed_run
                )

    def _is_failed_run(self, span: Span, may_be_an_agent: bool) -> bool:
        """Return whether a non-GenAI span is a turn that failed before its first model call.

        Any web request may have `session.id`, so that key counts only on an INTERNAL span of a possible agent.
        """
        keys = {
            key: None
            for key in self._session_keys(span.resource.service)
            if key != "session.id" or (span.is_internal and may_be_an_agent)
        }
        return bool(span.error) and not keys.keys().isdisjoint(span.attributes) and bool(find_session_id([span], keys))

    def _read_conversation(
        self, trace: OpenTrace, trace_key: SessionKey, conversation: ConversationSpans, is_remainder: bool = False
    ) -> None:
        def read(history: HistoryReader) -> Turn:
            service = trace_key.service
            turn = read_turn(
                service,
                conversation.classified,
                conversation.spans,
                history,
                self._config_of(service),
                trace.seen,
                self.tally,
            )
            drop_text(turn, conversation.unowned)
            turn.is_shared = conversation.is_one_of_several
            turn.is_remainder = is_remainder
            trace.awaits_root |= not (turn.has_root or is_remainder)
            return turn

        session_id = conversation.session_id
        if session_id:
            trace.session = trace_key._replace(id=session_id)
        elif trace.session:
            session_id = trace.id if trace.is_orphan() else trace.session.id
        if self._forwards:
            turn = read(HistoryReader())
            self.to_forward.append(AddressedTurn(trace_key.service, trace_key.environment, session_id, turn))
            return
        # Read before opening the session, so that a failure leaves no empty session behind.
        known = self.sessions.open.get(trace_key._replace(id=session_id or trace.id))
        history = known.history if known else HistoryReader()
        turn = read(history)
        session = self.sessions.get_or_open(trace_key, session_id, trace.opened, trace.position)
        if not session.trace_ids:
            session.history = history
        trace_closed = min(trace.deadline, self.now)
        self.sessions.join(session, turn, seen=trace.seen, joined=max(trace.seen, trace_closed))
        self.sessions.close_excess(self.now)
