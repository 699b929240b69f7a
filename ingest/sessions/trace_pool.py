"""Holds the traces that may still get spans, and says when each has waited long enough."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import TypeVar

from ingest.config import SessionsConfig
from ingest.model import SessionKey
from ingest.sessions.deadlines import Deadlines
from ingest.sessions.open_trace import OpenTrace

Value = TypeVar("Value")

TRACE_GRACE = 10.0  # SDKs batch for 5 s, and log records trail the root.
# A long turn's conversation id may be on its root alone, which ends last, so such a trace is given longer.
_NAMELESS_PATIENCE = 3
_TRACES_REMEMBERED = 20_000
_MAX_HELD_BYTES = 128 * 2**20  # An unread span has its whole history, so past this, traces are read early.


class TracePool:
    def __init__(self, config: SessionsConfig, tally: Counter[str]) -> None:
        self._config = config
        self._tally = tally
        self._max_open = config.max_open
        self._max_held_bytes = _MAX_HELD_BYTES
        self._held_bytes = 0
        # These are ordered, since a plain dict gets slow at finding its oldest key once many have been removed.
        self.open: OrderedDict[str, OpenTrace] = OrderedDict()
        self._ended: OrderedDict[str, None] = OrderedDict()  # These traces have their root.
        self._read_before: OrderedDict[str, SessionKey | None] = OrderedDict()  # These had their root, and are closed.
        self._unfinished: OrderedDict[str, SessionKey | None] = OrderedDict()  # These were read before their end.
        self._early_roots: OrderedDict[str, tuple[str, ...]] = OrderedDict()  # These had a root and no GenAI span.
        self.deadlines: Deadlines[str] = Deadlines()

    def share_limits(self, pools: int) -> None:
        self._max_open = max(1, self._config.max_open // pools)
        self._max_held_bytes = _MAX_HELD_BYTES // pools

    def get_or_open(self, trace_id: str, now: float, position: int) -> OpenTrace:
        trace = self.open.get(trace_id)
        if trace is None:
            trace = OpenTrace(trace_id, opened=now, position=position)
            if trace_id in self._read_before:  # What comes this late has no root to wait for.
                trace.has_root = True
                trace.session = self._read_before[trace_id]
            trace.awaits_root = trace_id in self._unfinished
            trace.ended_services = self._early_roots.get(trace_id, ())
            self.open[trace_id] = trace
        return trace

    def renew(self, trace: OpenTrace, now: float, size: int) -> None:
        """Sets a new deadline for a trace that has just had `size` bytes."""
        trace.size += size
        self._held_bytes += size
        wait = self._config.idle
        if trace.has_root:
            wait = min(TRACE_GRACE, wait)
            self._ended[trace.id] = None
        elif trace.has_genai and trace.session is None:
            wait *= _NAMELESS_PATIENCE
        trace.seen = now
        trace.deadline = min(now + wait, trace.opened + self._config.max_age)
        self.deadlines.add(trace.id, trace.deadline)

    def take_earliest(self) -> OpenTrace | None:
        """Takes out the trace with the earliest deadline. Returns None if that deadline no longer holds."""
        trace_id, deadline = self.deadlines.pop()
        trace = self.open.get(trace_id)
        return self.take(trace_id) if trace and trace.deadline == deadline else None

    def take_excess(self) -> Iterator[OpenTrace]:
        """Takes out traces until the rest are within the limits. Their later spans still join their turns."""
        while self._held_bytes > self._max_held_bytes and self.open:
            yield self.take(next(iter(self._ended or self.open)))
        while len(self.open) > self._max_open:
            self._tally["closed_early"] += 1
            yield self.take(next(iter(self.open)))

    def take(self, trace_id: str) -> OpenTrace:
        trace = self.open.pop(trace_id)
        self._ended.pop(trace_id, None)
        self._held_bytes -= trace.size
        return trace

    def empty(self, trace: OpenTrace) -> None:
        """Lets go of the spans of a trace that has been read, and stays open."""
        self._held_bytes -= trace.size
        trace.size = 0
        trace.spans = {}
        trace.given_ids = set()
        trace.events = {}

    def remember(self, trace: OpenTrace) -> None:
        """Note what later spans of a trace that has been read will need to know."""
        if trace.awaits_root:
            _remember(self._unfinished, trace.id, trace.session)
        else:
            self._unfinished.pop(trace.id, None)
        if trace.has_root and trace.has_genai:
            _remember(self._read_before, trace.id, trace.session)
        elif trace.has_root:
            services = {span.resource.service for span in trace.spans.values() if span.is_root}
            _remember(self._early_roots, trace.id, tuple(services.union(trace.ended_services)))

    def earlier_session(self, trace: OpenTrace) -> SessionKey | None:
        """Return the session that an unfinished piece of the trace named."""
        return self._unfinished.get(trace.id)


def _remember(recent: OrderedDict[str, Value], trace_id: str, value: Value) -> None:
    recent[trace_id] = value
    if len(recent) > _TRACES_REMEMBERED:
        recent.popitem(last=False)
