"""The buffer of open traces, with their timeouts and memory limits."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ingest.config import ConfigOf
from ingest.model import SessionKey
from ingest.otlp.spans import Span
from ingest.sessions.deadlines import Deadlines
from ingest.sessions.open_trace import OpenTrace

Value = TypeVar("Value")

TRACE_GRACE = 10.0  # Seconds after the root span. SDKs batch for 5 s, and log records trail the root.
# A trace with no session id waits this many idle timeouts, since the id may be only on the root span, which ends last.
_ORPHAN_TIMEOUT_FACTOR = 3
_TRACES_REMEMBERED = 20_000
_ID_CHARACTERS_REMEMBERED = 250 * 32  # The span and parent ids of a trace's last 250 spans.
_FAILURES_REMEMBERED = 3  # Per trace.
_MAX_BUFFERED_BYTES = 128 * 2**20  # Unread spans contain their whole history, so past this limit traces are read early.


class _EarlierPieces(NamedTuple):
    """The `OpenTrace` fields that are kept after a trace is read, for spans that arrive later."""

    session: SessionKey | None
    has_root: bool
    awaits_root: bool
    is_named_at_root: bool
    earlier_spans: str


class TracePool:
    def __init__(self, max_open: int, config_of: ConfigOf, tally: Counter[str]) -> None:
        self._config_of = config_of
        self._tally = tally
        self._process_limit = self._max_open = max_open
        self._max_buffered_bytes = _MAX_BUFFERED_BYTES
        self._buffered_bytes = 0
        # OrderedDict, since a plain dict is slow to find its oldest key after many deletions.
        self.open: OrderedDict[str, OpenTrace] = OrderedDict()
        self._ended: OrderedDict[str, None] = OrderedDict()  # Open traces whose root span has arrived.
        self._read_before: OrderedDict[str, _EarlierPieces] = OrderedDict()
        # Root and failed spans of closed traces. Children may still arrive, as when a request only starts the work.
        self._early_spans: OrderedDict[str, list[Span]] = OrderedDict()
        self.deadlines: Deadlines[str] = Deadlines()

    def share_limits(self, pools: int) -> None:
        self._max_open = max(1, self._process_limit // pools)
        self._max_buffered_bytes = _MAX_BUFFERED_BYTES // pools

    def get_or_open(self, trace_id: str, now: float, position: int) -> OpenTrace:
        trace = self.open.get(trace_id)
        if trace is None:
            earlier = self._read_before.get(trace_id)
            trace = OpenTrace(trace_id, opened=now, position=position, **(earlier._asdict() if earlier else {}))
            trace.spans = {span.id: span for span in self._early_spans.get(trace_id, ())}
            self.open[trace_id] = trace
        return trace

    def renew(self, trace: OpenTrace, now: float, size: int) -> None:
        """Restart the timeout of a trace that just received `size` bytes."""
        trace.size += size
        self._buffered_bytes += size
        config = self._config_of(trace.service())
        wait = config.idle
        if trace.has_root:
            wait = min(TRACE_GRACE, wait)
            self._ended[trace.id] = None
        elif trace.has_genai and trace.session is None:
            wait *= _ORPHAN_TIMEOUT_FACTOR
        trace.seen = now
        trace.deadline = min(now + wait, trace.opened + config.max_age)
        self.deadlines.add(trace.id, trace.deadline)

    def take_earliest(self) -> OpenTrace | None:
        """Remove and return the trace with the earliest deadline, or return None if that deadline was extended."""
        trace_id, deadline = self.deadlines.pop()
        trace = self.open.get(trace_id)
        if trace is None or trace.deadline != deadline:
            return None
        config = self._config_of(trace.service())
        orphan_deadline = min(trace.seen + _ORPHAN_TIMEOUT_FACTOR * config.idle, trace.opened + config.max_age)
        if deadline < orphan_deadline and trace.is_orphan():
            trace.deadline = orphan_deadline
            self.deadlines.add(trace_id, orphan_deadline)
            return None
        return self.take(trace_id)

    def take_excess(self) -> Iterator[OpenTrace]:
        """Evict and yield the oldest traces until the limits are met. Their later spans still join their turns."""
        while self._buffered_bytes > self._max_buffered_bytes and self.open:
            yield self.take(next(iter(self._ended or self.open)))
        while len(self.open) > self._max_open:
            self._tally["closed_early"] += 1
            yield self.take(next(iter(self.open)))

    def take(self, trace_id: str) -> OpenTrace:
        trace = self.open.pop(trace_id)
        self._ended.pop(trace_id, None)
        self._buffered_bytes -= trace.size
        return trace

    def empty(self, trace: OpenTrace) -> None:
        """Free the spans of a trace that has been read but stays open."""
        self._buffered_bytes -= trace.size
        trace.size = 0
        trace.spans = {}
        trace.given_ids = set()
        trace.events = {}

    def remember(self, trace: OpenTrace) -> None:
        """Keep what late spans of a closed trace will need to find their session and their ancestors."""
        is_plain = not (trace.has_genai or trace.id in self._read_before)
        if not trace.is_named_at_root or is_plain:
            roots = [_without_content(span) for span in trace.spans.values() if span.is_root]
            # Keep failed spans only if no turn was read from them, as when no GenAI span has arrived.
            failed = [span for span in trace.spans.values() if span.error and is_plain]
            if roots or failed:
                _remember(self._early_spans, trace.id, roots + failed[-_FAILURES_REMEMBERED:])
        if is_plain:
            return
        span_ids = ""
        if trace.session and not trace.is_named_at_root:
            span_ids = trace.earlier_spans
            if not trace.is_orphan():
                span_ids += "".join(span.id + span.parent_id for span in trace.spans.values())
        earlier = _EarlierPieces(
            trace.session,
            trace.has_root,
            trace.awaits_root,
            trace.is_named_at_root,
            span_ids[-_ID_CHARACTERS_REMEMBERED:],
        )
        _remember(self._read_before, trace.id, earlier)

    def earlier_session(self, trace: OpenTrace) -> SessionKey | None:
        earlier = self._read_before.get(trace.id)
        return earlier.session if earlier else None


def _without_content(root: Span) -> Span:
    return replace(root, attributes={}, events=[], error="", wrapper=None, linked_traces=())


def _remember(recent: OrderedDict[str, Value], trace_id: str, value: Value) -> None:
    recent[trace_id] = value
    if len(recent) > _TRACES_REMEMBERED:
        recent.popitem(last=False)
