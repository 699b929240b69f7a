"""Holds traces and sessions open, and closes them by log time."""

import heapq
import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ingest import dialects
from ingest.config import SessionsConfig
from ingest.formats.turns import AddressedTurn
from ingest.model import SessionKey, Turn
from ingest.otlp.evaluations import EVALUATION, Evaluation, read_evaluation
from ingest.otlp.spans import Event, LogEvent, Resource, Span
from ingest.providers.messages import HistoryReader
from ingest.sessions.open_session import OpenSession, add_turn
from ingest.sessions.turns import Classified, find_attribute, read_turn

TRACE_GRACE = 10.0  # SDKs batch for 5 s, and log records trail the root
MAX_SPANS_IN_TRACE = 10_000
# A long turn's conversation id may be on its root alone, which ends last, so such a trace is given longer.
_NAMELESS_PATIENCE = 3
_LIVE = 180.0  # seconds from a turn's end to its arrival
_PACKED_FOR_EACH_UNPACKED = 50
_MOST_HELD_BYTES = 128 * 2**20  # an unread span has its whole history; past this, ended traces get less grace


@dataclass(slots=True)
class OpenTrace:
    opened: float
    position: int
    seen: float = 0.0
    deadline: float = 0.0
    size: int = 0
    has_root: bool = False
    has_genai: bool = False
    session: SessionKey | None = None
    spans: dict[str, Span] = field(default_factory=dict)
    events: dict[tuple[int, int], tuple[str, Event]] = field(default_factory=dict)


class Assembler:
    """Closed sessions collect in `closed` until the caller has stored them."""

    def __init__(
        self, config: SessionsConfig, is_urgent: Callable[[OpenSession], bool] | None = None, forwards: bool = False
    ) -> None:
        """A session that is urgent after a turn is closed at once, and its later turns make a new revision.

        One that forwards holds no sessions: its turns collect in `to_forward`, for another's `add_forwarded`.
        """
        self._config, self._is_urgent, self._forwards = config, is_urgent, forwards
        self._max_open, self._max_held = config.max_open, _MOST_HELD_BYTES
        self.to_forward: list[AddressedTurn] = []
        self._session_keys = {config.id_attribute: None} if config.id_attribute else dialects.SESSION_KEYS
        # Ordered, since a plain dict gets slow at finding its oldest key once many have been removed.
        self._traces: OrderedDict[str, OpenTrace] = OrderedDict()
        self.sessions: OrderedDict[SessionKey, OpenSession] = OrderedDict()
        self._unpacked: OrderedDict[SessionKey, OpenSession] = OrderedDict()
        self._ended: OrderedDict[str, None] = OrderedDict()  # traces that have their root
        self._held_bytes = 0
        self._session_of_trace: dict[SessionKey, SessionKey] = {}
        # Deadlines that have since moved stay in the heap, and are passed over. Traces come first in a tie.
        self._deadlines: list[tuple[float, bool, int, str | SessionKey]] = []
        self._sequence = itertools.count()
        self._positions: Counter[int] = Counter()
        self.now = 0.0
        self.closed: list[OpenSession] = []
        self.closed_urgently = False
        self.evaluations: list[tuple[Evaluation, float]] = []
        self.tally: Counter[str] = Counter()

    def share_limits(self, assemblers: int) -> None:
        self._max_open, self._max_held = max(1, self._config.max_open // assemblers), _MOST_HELD_BYTES // assemblers

    def oldest_position(self) -> int | None:
        """The earliest log position that something still needs."""
        self._positions = +self._positions
        return min([*self._positions, *(session.position for session in self.closed)], default=None)

    def add_spans(self, spans: Iterable[Span], time: float, position: int, size: int = 0) -> None:
        """`size` is that of their request, in bytes."""
        self.advance(time)
        touched = {}
        for span in spans:
            trace = touched[span.trace_id] = self._trace(span.trace_id, position)
            self.tally["spans"] += 1
            trace.has_root |= span.is_root
            if trace.session is None and (session_id := find_attribute([span], self._session_keys)):
                trace.session = SessionKey(span.resource.service, span.resource.environment, session_id)
            trace.has_genai = trace.has_genai or dialects.classify(span) is not None
            trace.spans.setdefault(span.id, span)
            for event in span.events:
                self._note_evaluation(event, span.trace_id, span.resource, time)
            if len(trace.spans) >= MAX_SPANS_IN_TRACE:
                # Read what there is, so that memory stays flat. The rest joins it as a further piece of the turn.
                self.tally["oversized_traces"] += 1
                trace.seen = self.now
                self._read_trace(trace)
                trace.spans, trace.events = {}, {}
        for trace in touched.values():
            trace.size += size // len(touched)
            self._held_bytes += size // len(touched)
        self._touch(touched)

    def add_events(self, events: Iterable[LogEvent], time: float, position: int) -> None:
        self.advance(time)
        touched = {}
        for item in events:
            if not self._note_evaluation(item.event, item.trace_id, item.resource, time) and item.trace_id:
                trace = touched[item.trace_id] = self._trace(item.trace_id, position)
                trace.events[item.identity] = item.span_id, item.event
        self._touch(touched)

    def add_forwarded(self, pieces: Iterable[AddressedTurn], time: float, position: int) -> None:
        self.advance(time)
        for piece in pieces:
            by_trace = SessionKey(piece.service, piece.environment, piece.turn.trace_id)
            session = self._session(by_trace, piece.session_id, self.now, position)
            for operation in piece.turn.operations:
                operation.input = session.history.share(operation.input)
            self._join(session, piece.turn, self.now, self.now)

    def advance(self, time: float) -> None:
        self.now = max(self.now, time)
        while self._deadlines and self._deadlines[0][0] <= self.now:
            deadline, _, _, key = heapq.heappop(self._deadlines)
            if isinstance(key, str):
                if key in self._traces and self._traces[key].deadline == deadline:
                    self._close_trace(key)
            elif key in self.sessions and self.sessions[key].deadline <= deadline:
                self._close_session(key, self.sessions[key].deadline)
            elif key in self.sessions:
                heapq.heappush(self._deadlines, (self.sessions[key].deadline, True, next(self._sequence), key))

    def close_all(self, time: float) -> None:
        self.advance(time)
        for trace_id in list(self._traces):
            self._close_trace(trace_id)
        for key in list(self.sessions):
            self._close_session(key, self.now)
        self._deadlines.clear()

    def _note_evaluation(self, event: Event, trace_id: str, resource: Resource, time: float) -> bool:
        if event.name != EVALUATION:
            return False
        if evaluation := read_evaluation(event, trace_id, resource, self._config.id_attribute):
            self.evaluations.append((evaluation, time))
        else:
            self.tally["unusable_evaluations"] += 1
        return True

    def _trace(self, trace_id: str, position: int) -> OpenTrace:
        trace = self._traces.get(trace_id)
        if trace is None:
            trace = self._traces[trace_id] = OpenTrace(self.now, position)
            self._positions[position] += 1
        return trace

    def _touch(self, traces: dict[str, OpenTrace]) -> None:
        idle = self._config.idle
        for trace_id, trace in traces.items():
            if trace.has_root:
                wait, self._ended[trace_id] = min(TRACE_GRACE, idle), None
            else:
                wait = idle * _NAMELESS_PATIENCE if trace.has_genai and trace.session is None else idle
            trace.seen = self.now
            trace.deadline = min(self.now + wait, trace.opened + self._config.max_age)
            heapq.heappush(self._deadlines, (trace.deadline, False, next(self._sequence), trace_id))
            if trace.session and trace.session in self.sessions:
                self._keep_open(self.sessions[trace.session], self.now)
        while self._held_bytes > self._max_held and self._ended:
            self._close_trace(next(iter(self._ended)))
        while len(self._traces) > self._max_open:
            self.tally["closed_early"] += 1
            self._close_trace(next(iter(self._traces)))

    def _keep_open(self, session: OpenSession, seen: float) -> None:
        deadline = min(seen + self._config.idle, session.opened + self._config.max_age)
        if not session.deadline:  # it has one entry in the heap, which `advance` moves on
            heapq.heappush(self._deadlines, (deadline, True, next(self._sequence), session.key))
        session.deadline = max(session.deadline, deadline)

    def _close_trace(self, trace_id: str) -> None:
        trace = self._traces.pop(trace_id)
        self._ended.pop(trace_id, None)
        self._positions[trace.position] -= 1
        self._read_trace(trace)

    def _read_trace(self, trace: OpenTrace) -> None:
        self._held_bytes, trace.size = self._held_bytes - trace.size, 0
        for span_id, event in sorted(trace.events.values(), key=lambda pair: pair[1].time):
            if span := trace.spans.get(span_id):
                span.events.append(event)
        by_service: dict[tuple[str, str], Classified] = defaultdict(dict)
        for span in trace.spans.values() if trace.has_genai else ():
            if found := dialects.classify(span):
                by_service[span.resource.service, span.resource.environment][span.id] = (span, *found)
        self.tally["traces" if by_service else "traces_without_genai"] += 1
        for (service, environment), classified in by_service.items():
            # The outermost span names the conversation; a sub-agent may have one of its own.
            own = sorted((span for span, _, _ in classified.values()), key=lambda span: (span.start, -span.end))
            session_id = find_attribute(own, self._session_keys) or (trace.session.id if trace.session else "")
            if self._forwards:
                turn = read_turn(classified, trace.spans, HistoryReader(), self._config, trace.seen, self.tally)
                self.to_forward.append(AddressedTurn(service, environment, session_id, turn))
                continue
            by_trace = SessionKey(service, environment, own[0].trace_id)
            session = self._session(by_trace, session_id, trace.opened, trace.position)
            turn = read_turn(classified, trace.spans, session.history, self._config, trace.seen, self.tally)
            self._join(session, turn, trace.seen, max(trace.seen, min(trace.deadline, self.now)))

    def _join(self, session: OpenSession, turn: Turn, seen: float, time: float) -> None:
        is_new = add_turn(session.turns, turn)
        self._keep_open(session, seen)
        self._unpacked[session.key] = session
        self._unpacked.move_to_end(session.key)
        if len(self._unpacked) > max(1, self._max_open // _PACKED_FOR_EACH_UNPACKED):
            self._unpacked.popitem(last=False)[1].pack()
        # Of back-dated traffic, the failing sessions would be stored alone, and pass for all of their minute.
        is_live = is_new and turn.received - turn.end < _LIVE
        if is_live and self._is_urgent and self._is_urgent(session):
            self.closed_urgently = True
            self._close_session(session.key, time)
        while len(self.sessions) > self._max_open:
            self.tally["closed_early"] += 1
            self._close_session(next(iter(self.sessions)), self.now)

    def _session(self, by_trace: SessionKey, session_id: str, opened: float, position: int) -> OpenSession:
        earlier = self.sessions.get(self._session_of_trace.get(by_trace, by_trace))
        if earlier and (earlier.named or not session_id):
            session = earlier
        else:
            key = by_trace._replace(id=session_id) if session_id else by_trace
            if key not in self.sessions:
                self.sessions[key] = OpenSession(key, bool(session_id), opened, position)
                self._positions[position] += 1
            session = self.sessions[key]
            self._session_of_trace[by_trace] = key
            if earlier and earlier is not session:  # this piece of the trace names the conversation at last
                del self.sessions[earlier.key]
                self._unpacked.pop(earlier.key, None)
                self._positions[earlier.position] -= 1
                self._hold(session, earlier.position)
                add_turn(session.turns, earlier.turns[by_trace.id])
        self._hold(session, position)
        return session

    def _hold(self, session: OpenSession, position: int) -> None:
        if position < session.position:
            self._positions.subtract({session.position: 1, position: -1})
            session.position = position

    def _close_session(self, key: SessionKey, time: float) -> None:
        session = self.sessions.pop(key)
        self._unpacked.pop(key, None)
        self._positions[session.position] -= 1
        for trace_id in session.trace_ids:
            self._session_of_trace.pop(key._replace(id=trace_id), None)
        session.closed = time
        self.closed.append(session)
