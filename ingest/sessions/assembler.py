"""Holds traces and sessions open, and closes them by log time."""

import functools
import heapq
import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from ingest import dialects
from ingest.config import SessionsConfig
from ingest.formats.turns import AddressedTurn
from ingest.model import SessionKey, Turn
from ingest.otlp.evaluations import EVALUATION, Evaluation, read_evaluation
from ingest.otlp.spans import Event, LogEvent, Resource, Span
from ingest.providers.history import HistoryReader
from ingest.sessions.ancestry import ClassifiedSpans
from ingest.sessions.attributes import find_session_id
from ingest.sessions.gaps import DroppedCall
from ingest.sessions.lone_calls import LoneCalls
from ingest.sessions.naming import id_of_main_call, ids_by_call
from ingest.sessions.open_session import MAX_TURNS, OpenSession, add_turn
from ingest.sessions.open_trace import OpenTrace, PendingEvent
from ingest.sessions.turns import outermost_first, read_turn
from ingest.sessions.work import Attempt, Work, attempt_plainly

TRACE_GRACE = 10.0  # SDKs batch for 5 s, and log records trail the root.
MAX_SPANS_IN_TRACE = 10_000
# A long turn's conversation id may be on its root alone, which ends last, so such a trace is given longer.
_NAMELESS_PATIENCE = 3
_LIVE_WITHIN_SECONDS = 180.0  # A turn that arrives longer than this after its end is back-dated.
_TRACES_REMEMBERED = 20_000
_PACKED_FOR_EACH_UNPACKED = 50
_MAX_HELD_BYTES = 128 * 2**20  # An unread span has its whole history, so past this, traces are read early.


class _Expiry(NamedTuple):
    """This is an entry in the heap of deadlines. The order of its fields puts traces before sessions in a tie."""

    deadline: float
    is_session: bool
    sequence: int
    key: str | SessionKey


class OpenPart(NamedTuple):
    key: SessionKey
    user_ids: tuple[str, ...]
    trace_ids: tuple[str, ...]


class Assembler:
    """Gathers the spans of one lane of the log into turns, and the turns into sessions.

    One thread calls it, with the records in the order of the log. It never blocks and reads no clock: each `time` is
    a log time, so a replay closes the same sessions. A span that cannot be read raises nothing and is counted in
    `tally`. Results collect in `closed`, `evaluations`, `dropped_calls` and `to_forward`, which the caller empties as
    it stores them.
    """

    def __init__(
        self,
        config: SessionsConfig,
        is_urgent: Callable[[OpenSession, Turn], bool] | None = None,
        forwards: bool = False,
        attempt: Attempt = attempt_plainly,
    ) -> None:
        """Starts with nothing open.

        `is_urgent` is asked after each new, live turn. If it says yes, the session is closed at once, and its later
        turns make a new revision. An assembler that `forwards` holds no sessions: its turns collect in `to_forward`,
        for another assembler's `add_forwarded`. Each trace is read through `attempt`, which may set it aside.
        """
        self._config = config
        self._is_urgent = is_urgent
        self._forwards = forwards
        self._attempt = attempt
        self._max_open = config.max_open
        self._max_held_bytes = _MAX_HELD_BYTES
        self.to_forward: list[AddressedTurn] = []
        self._session_keys = {config.id_attribute: None} if config.id_attribute else dialects.SESSION_KEYS
        # These are ordered, since a plain dict gets slow at finding its oldest key once many have been removed.
        self._traces: OrderedDict[str, OpenTrace] = OrderedDict()
        self.sessions: OrderedDict[SessionKey, OpenSession] = OrderedDict()
        self._unpacked: OrderedDict[SessionKey, OpenSession] = OrderedDict()
        self._ended: OrderedDict[str, None] = OrderedDict()  # These traces have their root.
        self._read_before: OrderedDict[str, SessionKey | None] = OrderedDict()  # These had their root, and are closed.
        self._lone_calls = LoneCalls()
        self._held_bytes = 0
        self._session_of_trace: dict[SessionKey, SessionKey] = {}
        # Deadlines that have since moved stay in the heap, and are passed over.
        self._deadlines: list[_Expiry] = []
        self._sequence = itertools.count()
        self._positions: Counter[int] = Counter()  # This counts the traces and sessions that need each log position.
        self.now = 0.0
        self.closed: list[OpenSession] = []
        self.closed_urgently = False
        self.evaluations: list[tuple[Evaluation, float]] = []
        self.dropped_calls: Counter[DroppedCall] = Counter()
        self.tally: Counter[str] = Counter()

    def share_limits(self, assemblers: int) -> None:
        """Takes an equal share of the limits on memory, as one of so many assemblers in the process."""
        self._max_open = max(1, self._config.max_open // assemblers)
        self._max_held_bytes = _MAX_HELD_BYTES // assemblers

    def oldest_position(self) -> int | None:
        """Returns the earliest log position that something open or in `closed` needs, or None if nothing does."""
        self._positions = +self._positions  # The unary plus drops the counts that have reached zero.
        of_closed = [session.position for session in self.closed]
        return min([*self._positions, *of_closed], default=None)

    def add_spans(self, spans: Iterable[Span], time: float, position: int, size: int = 0) -> None:
        """Adds the spans of one request of `size` bytes, after closing whatever was due by `time`."""
        self.advance(time)
        by_trace = defaultdict(list)
        for span in spans:
            by_trace[span.trace_id].append(span)
        for trace_id, own in by_trace.items():
            self.tally["spans"] += len(own)
            self._attempt(Work("trace", "", trace_id, position), functools.partial(self._add_to_trace, own, position))
        self._renew_traces(by_trace, size)

    def add_events(self, events: Iterable[LogEvent], time: float, position: int, size: int = 0) -> None:
        """Adds the log records of one request, after closing whatever was due by `time`."""
        self.advance(time)
        touched: dict[str, None] = {}
        for item in events:
            if item.event.name == EVALUATION:
                self._add_evaluation(item.event, item.trace_id, item.resource, time)
            elif item.trace_id:
                trace = self._open_trace(item.trace_id, position)
                trace.events[item.identity] = PendingEvent(item.span_id, item.event, item.resource)
                touched[item.trace_id] = None
        self._renew_traces(touched, size)

    def add_forwarded(self, pieces: Iterable[AddressedTurn], time: float, position: int) -> None:
        """Adds turns that a forwarding assembler has read, after closing whatever was due by `time`."""
        self.advance(time)
        for piece in pieces:
            work = Work("trace", piece.service, piece.turn.trace_id, position)
            self._attempt(work, functools.partial(self._add_piece, piece, position))

    def advance(self, time: float) -> None:
        """Moves log time on, never back, and closes the traces and sessions whose deadline has come."""
        self.now = max(self.now, time)
        while self._deadlines and self._deadlines[0].deadline <= self.now:
            expiry = heapq.heappop(self._deadlines)
            if isinstance(expiry.key, str):
                trace = self._traces.get(expiry.key)
                if trace and trace.deadline == expiry.deadline:
                    self._close_trace(expiry.key)
            elif session := self.sessions.get(expiry.key):
                if session.deadline <= expiry.deadline:
                    self._close_session(expiry.key, session.deadline)
                else:
                    self._schedule(expiry.key, session.deadline)

    def close_all(self, time: float) -> None:
        """Closes every trace and session whatever its deadline, as a flush or the end of a file requires."""
        self.advance(time)
        for trace_id in list(self._traces):
            self._close_trace(trace_id)
        for key in list(self.sessions):
            self._close_session(key, self.now)
        self._deadlines.clear()

    def open_parts(self) -> Iterator[OpenPart]:
        """Yields what is held of each session, be it in turns or still in spans."""
        for session in (*self.sessions.values(), *self.closed):
            yield OpenPart(session.key, session.user_ids, tuple(session.trace_ids))
        for trace in self._traces.values():
            yield OpenPart(trace.session or SessionKey(trace.service(), "", trace.id), (trace.user_id(),), (trace.id,))

    def open_session_names(self) -> set[tuple[str, str]]:
        """Returns the service and the id of each session that has anything open."""
        keys = [*self.sessions, *(trace.session for trace in self._traces.values() if trace.session)]
        return {(key.service, key.id) for key in keys}

    def discard(self, keys: Collection[SessionKey], trace_ids: Collection[str]) -> None:
        """Lets go of these sessions and traces, unread and unstored."""
        for trace_id in self._traces.keys() & trace_ids:
            self._held_bytes -= self._remove_trace(trace_id).size
        for key in self.sessions.keys() & keys:
            self._close_session(key, self.now)
        self.closed = [session for session in self.closed if session.key not in keys]

    def _schedule(self, key: str | SessionKey, deadline: float) -> None:
        is_session = isinstance(key, SessionKey)
        heapq.heappush(self._deadlines, _Expiry(deadline, is_session, next(self._sequence), key))

    def _add_to_trace(self, spans: list[Span], position: int) -> None:
        trace = self._open_trace(spans[0].trace_id, position)
        for span in spans:
            trace.has_root |= span.is_root
            if trace.session is None and (session_id := find_session_id([span], self._session_keys)):
                trace.session = SessionKey(span.resource.service, span.resource.environment, session_id)
            trace.has_genai = trace.has_genai or dialects.classify(span) is not None
            trace.spans.setdefault(span.id, span)
            for event in span.events:
                if event.name == EVALUATION:
                    self._add_evaluation(event, span.trace_id, span.resource, self.now)
            if len(trace.spans) >= MAX_SPANS_IN_TRACE:
                # Read what there is, so that memory stays flat. The rest joins it as a further piece of the turn.
                self.tally["oversized_traces"] += 1
                trace.seen = self.now
                self._read_trace(trace)
                trace.spans = {}
                trace.events = {}

    def _add_piece(self, piece: AddressedTurn, position: int) -> None:
        trace_key = SessionKey(piece.service, piece.environment, piece.turn.trace_id)
        session = self._open_session(trace_key, piece.session_id, self.now, position)
        for operation in piece.turn.operations:
            operation.input = session.history.share(operation.input)
        self._join(session, piece.turn, seen=self.now, joined=self.now)

    def _add_evaluation(self, event: Event, trace_id: str, resource: Resource, time: float) -> None:
        if evaluation := read_evaluation(event, trace_id, resource, self._config.id_attribute):
            self.evaluations.append((evaluation, time))
        else:
            self.tally["unusable_evaluations"] += 1

    def _open_trace(self, trace_id: str, position: int) -> OpenTrace:
        """Returns the trace, and opens it first if it is new."""
        trace = self._traces.get(trace_id)
        if trace is None:
            trace = OpenTrace(trace_id, opened=self.now, position=position)
            if trace_id in self._read_before:  # What comes this late has no root to wait for.
                trace.has_root = True
                trace.session = self._read_before[trace_id]
            self._traces[trace_id] = trace
            self._positions[position] += 1
        return trace

    def _renew_traces(self, trace_ids: Collection[str], size: int) -> None:
        """Sets new deadlines for the traces that have just had `size` bytes, and for their sessions."""
        idle = self._config.idle
        for trace_id in filter(self._traces.__contains__, trace_ids):
            trace = self._traces[trace_id]
            trace.size += size // len(trace_ids)
            self._held_bytes += size // len(trace_ids)
            if trace.has_root:
                wait = min(TRACE_GRACE, idle)
                self._ended[trace_id] = None
            elif trace.has_genai and trace.session is None:
                wait = idle * _NAMELESS_PATIENCE
            else:
                wait = idle
            trace.seen = self.now
            trace.deadline = min(self.now + wait, trace.opened + self._config.max_age)
            self._schedule(trace_id, trace.deadline)
            if trace.session and trace.session in self.sessions:
                self._keep_open(self.sessions[trace.session], self.now)
        self._close_excess_traces()

    def _close_excess_traces(self) -> None:
        while self._held_bytes > self._max_held_bytes and self._traces:
            # What comes later of a trace without its root joins it as a further piece of the turn.
            self._close_trace(next(iter(self._ended or self._traces)))
        while len(self._traces) > self._max_open:
            self.tally["closed_early"] += 1
            self._close_trace(next(iter(self._traces)))

    def _keep_open(self, session: OpenSession, seen: float) -> None:
        deadline = min(seen + self._config.idle, session.opened + self._config.max_age)
        if not session.deadline:  # A session has one entry in the heap, which `advance` moves on.
            self._schedule(session.key, deadline)
        session.deadline = max(session.deadline, deadline)

    def _remove_trace(self, trace_id: str) -> OpenTrace:
        trace = self._traces.pop(trace_id)
        self._ended.pop(trace_id, None)
        self._positions[trace.position] -= 1
        return trace

    def _close_trace(self, trace_id: str) -> None:
        trace = self._remove_trace(trace_id)
        self._read_trace(trace)
        if trace.has_root and trace.has_genai:
            self._read_before[trace_id] = trace.session
            if len(self._read_before) > _TRACES_REMEMBERED:
                self._read_before.popitem(last=False)

    def _read_trace(self, trace: OpenTrace) -> None:
        """Reads a turn for each service in the trace, and forwards it or joins it to its session."""
        self._held_bytes -= trace.size
        trace.size = 0
        work = Work("trace", trace.service(), trace.id, trace.position)
        self._attempt(work, functools.partial(self._read_services, trace))

    def _read_services(self, trace: OpenTrace) -> None:
        trace.attach_events()
        by_service = trace.classify_by_service()
        self.dropped_calls.update(trace.dropped_calls(by_service.values()))
        self.tally["traces" if by_service else "traces_without_genai"] += 1
        for (service, environment), classified in by_service.items():
            self._read_service(trace, SessionKey(service, environment, trace.id), classified)

    def _read_service(self, trace: OpenTrace, trace_key: SessionKey, classified: ClassifiedSpans) -> None:
        def read(history: HistoryReader) -> Turn:
            return read_turn(classified, trace.spans, history, self._config, trace.seen, self.tally)

        # The outermost span names the conversation; a sub-agent or a guardrail may have one of its own.
        ids = ids_by_call(classified, trace.spans, self._session_keys)
        turn = read(HistoryReader()) if self._forwards or len(set(ids.values())) > 1 else None
        session_id = id_of_main_call(turn, ids) if turn and ids else next(iter(ids.values()), "")
        session_id = session_id or find_session_id(outermost_first(classified), self._session_keys)
        if session_id:
            trace.session = trace_key._replace(id=session_id)
        elif trace.session:
            session_id = trace.session.id
        if turn and self._forwards:
            self.to_forward.append(AddressedTurn(trace_key.service, trace_key.environment, session_id, turn))
            return
        # It is read before a session is opened for it, so that a failure leaves no empty session behind.
        known = self.sessions.get(trace_key._replace(id=session_id or trace.id))
        history = known.history if known else HistoryReader()
        turn = turn or read(history)
        session = self._open_session(trace_key, session_id, trace.opened, trace.position)
        if not session.turns:
            session.history = history
        trace_closed = min(trace.deadline, self.now)
        self._join(session, turn, seen=trace.seen, joined=max(trace.seen, trace_closed))

    def _join(self, session: OpenSession, turn: Turn, seen: float, joined: float) -> None:
        """Adds a turn to its session, which is idle from `seen`. An urgent session is closed as of `joined`."""
        is_new = add_turn(session.turns, turn)
        if turn.user_id and turn.user_id not in session.user_ids:
            session.user_ids += (turn.user_id,)
        self._keep_open(session, seen)
        if is_new:
            self._lone_calls.note(session.key, turn, session.is_lone_call)
        self._unpacked[session.key] = session
        self._unpacked.move_to_end(session.key)
        if len(self._unpacked) > max(1, self._max_open // _PACKED_FOR_EACH_UNPACKED):
            _, least_recent = self._unpacked.popitem(last=False)
            least_recent.pack()
        # Of back-dated traffic, the failing sessions would be stored alone, and pass for all of their minute.
        is_live = is_new and turn.received - turn.end < _LIVE_WITHIN_SECONDS
        if is_live and self._is_urgent and self._is_urgent(session, turn):
            self.closed_urgently = True
            self._close_session(session.key, joined)
        elif len(session.turns) >= MAX_TURNS:
            self._close_session(session.key, joined)
        while len(self.sessions) > self._max_open:
            self.tally["closed_early"] += 1
            self._close_session(next(iter(self.sessions)), self.now)

    def _move_lone_call(self, lone_key: SessionKey, host_key: SessionKey) -> None:
        lone = self.sessions.get(lone_key)
        host = self.sessions.get(host_key)
        if not lone or not host or not lone.is_lone_call:  # One has closed, or has gone on as a conversation.
            return
        self._remove_session(lone_key)
        self._hold_position(host, lone.position)
        for turn in lone.turns.values():
            for operation in turn.operations:
                operation.aside = True
            add_turn(host.turns, turn)
            self._session_of_trace[host_key._replace(id=turn.trace_id)] = host_key

    def _open_session(self, trace_key: SessionKey, session_id: str, opened: float, position: int) -> OpenSession:
        """Returns the session of a trace, and opens it first if it is new. Without an id, its key is `trace_key`."""
        earlier = self.sessions.get(self._session_of_trace.get(trace_key, trace_key))
        if earlier and (earlier.named or not session_id):
            session = earlier
        else:
            key = trace_key._replace(id=session_id) if session_id else trace_key
            if key not in self.sessions:
                self.sessions[key] = OpenSession(key, named=bool(session_id), opened=opened, position=position)
                self._positions[position] += 1
            session = self.sessions[key]
            self._session_of_trace[trace_key] = key
            if earlier and earlier is not session:  # This piece of the trace names the conversation at last.
                self._remove_session(earlier.key)
                self._hold_position(session, earlier.position)
                add_turn(session.turns, earlier.turns[trace_key.id])
        self._hold_position(session, position)
        return session

    def _hold_position(self, session: OpenSession, position: int) -> None:
        """Keeps the log from `position` on, for as long as the session is not stored."""
        if position < session.position:
            self._positions[session.position] -= 1
            self._positions[position] += 1
            session.position = position

    def _remove_session(self, key: SessionKey) -> OpenSession:
        session = self.sessions.pop(key)
        self._unpacked.pop(key, None)
        self._positions[session.position] -= 1
        return session

    def _close_session(self, key: SessionKey, time: float) -> None:
        for lone_key, host_key in self._lone_calls.take_pairs(key):
            self._move_lone_call(lone_key, host_key)
        if key not in self.sessions:
            return
        session = self._remove_session(key)
        for trace_id in session.trace_ids:
            self._session_of_trace.pop(key._replace(id=trace_id), None)
        session.closed = time
        self.closed.append(session)
