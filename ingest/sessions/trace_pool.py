"""Holds the traces that may still get spans, and says when each has waited long enough."""

from collections import Counter, OrderedDict
from collections.abc import Iterator

from ingest.config import SessionsConfig
from ingest.model import SessionKey
from ingest.sessions.deadlines import Deadlines
from ingest.sessions.open_trace import OpenTrace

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
        """Notes the session of a trace that has been read, for any spans of it that come late."""
        if trace.has_root and trace.has_genai:
            self._read_before[trace.id] = trace.session
            if len(self._read_before) > _TRACES_REMEMBERED:
                self._read_before.popitem(last=False)
