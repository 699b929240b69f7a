"""The buffer of open sessions, which closes each when it is idle, too old, too long or needed urgently."""

from collections import Counter, OrderedDict
from collections.abc import Callable

from ingest.config import ConfigOf
from ingest.model import SessionKey, Turn
from ingest.sessions.deadlines import Deadlines
from ingest.sessions.open_session import MAX_TURNS, OpenSession, add_turn, distinct, may_follow_link

_LIVE_WITHIN_SECONDS = 180.0  # A turn that arrives longer than this after its end is back-dated.
_PACKED_FOR_EACH_UNPACKED = 50  # So a fiftieth of `sessions.max_open` stay uncompressed: the most recently active.

# Called after each new turn that is not back-dated. True closes the session now, to alert fast on a critical failure.
IsUrgent = Callable[[OpenSession, Turn], bool]


class SessionPool:
    """The open sessions of one partition. Closed ones accumulate in `closed` until `take_closed`.

    To bound memory, all are packed (compressed) except the most recently used, up to 2% of `max_open`.
    """

    def __init__(self, max_open: int, config_of: ConfigOf, tally: Counter[str], is_urgent: IsUrgent | None) -> None:
        self._config_of = config_of
        self._tally = tally
        self._is_urgent = is_urgent
        self._process_limit = self._max_open = max_open
        # OrderedDict, since a plain dict is slow to find its oldest key after many deletions.
        self.open: OrderedDict[SessionKey, OpenSession] = OrderedDict()
        self._unpacked: OrderedDict[SessionKey, OpenSession] = OrderedDict()
        self._session_of_trace: dict[SessionKey, SessionKey] = {}
        # Span link target to the sessions that wait for that trace.
        self._linked_to: dict[SessionKey, set[SessionKey]] = {}
        self.deadlines: Deadlines[SessionKey] = Deadlines()
        self.closed: list[OpenSession] = []
        self.closed_urgently = False

    def share_limits(self, pools: int) -> None:
        self._max_open = max(1, self._process_limit // pools)

    def get_or_open(self, trace_key: SessionKey, session_id: str, opened: float, position: int) -> OpenSession:
        """Return a trace's session, opening it if needed. Without a session id, its key is `trace_key`."""
        earlier = self.open.get(self._session_of_trace.get(trace_key, trace_key))
        if earlier and session_id in ("", earlier.key.id):
            session = earlier
        else:
            key = trace_key._replace(id=session_id) if session_id else trace_key
            if key not in self.open:
                self.open[key] = OpenSession(key, named=bool(session_id), opened=opened, position=position)
            session = self.open[key]
            self._session_of_trace[trace_key] = key
            if earlier and earlier.key == trace_key:  # A later piece of the trace has supplied the session id.
                self._merge(earlier, into=session)
        session.position = min(session.position, position)
        return session

    def join(self, session: OpenSession, turn: Turn, seen: float, joined: float) -> None:
        """Add a turn to a session, and restart its idle timeout from the time `seen`.

        If `is_urgent` says so, or it now has `MAX_TURNS` turns, the session is closed at the time `joined`.
        """
        session.unpack()
        is_new = add_turn(session.turns, turn)
        if turn.user_id and turn.user_id not in session.user_ids:
            session.user_ids += (turn.user_id,)
        session.span_user_ids = distinct(session.span_user_ids + turn.span_user_ids)
        self.keep_open(session, seen)
        session = self._follow_links(session, turn)
        self._touch(session)
        # Back-dated sessions never close urgently: the failing ones would be stored first, and bias their minute's
        # rate.
        is_live = (
            is_new and not session.turns[turn.trace_id].is_remainder and turn.received - turn.end < _LIVE_WITHIN_SECONDS
        )
        if is_live and self._is_urgent and self._is_urgent(session, turn):
            self.closed_urgently = True
            self._close(session.key, joined)
        elif len(session.turns) >= MAX_TURNS:
            self._close(session.key, joined)

    def keep_open(self, session: OpenSession, seen: float) -> None:
        config = self._config_of(session.key.service)
        deadline = min(seen + config.idle, session.opened + config.max_age)
        if not session.deadline:  # One heap entry per session, which `close_earliest` re-adds if it is stale.
            self.deadlines.add(session.key, deadline)
        session.deadline = max(session.deadline, deadline)

    def close_earliest(self) -> None:
        """Close the session with the earliest deadline, unless that deadline has since been extended."""
        key, deadline = self.deadlines.pop()
        session = self.open.get(key)
        if session and session.deadline <= deadline:
            self._close(key, session.deadline)
        elif session:
            self.deadlines.add(key, session.deadline)

    def close_excess(self, now: float) -> None:
        while len(self.open) > self._max_open:
            self._tally["closed_early"] += 1
            self._close(next(iter(self.open)), now)

    def close_all(self, now: float) -> None:
        for key in list(self.open):
            self._close(key, now)
        self.deadlines.clear()

    def discard(self, trace_ids: set[str]) -> None:
        """Drop the open and closed sessions whose traces are all in `trace_ids`."""
        for session in list(self.open.values()):
            if trace_ids.issuperset(session.trace_ids):
                self._take(session.key)
        self.closed = [session for session in self.closed if not trace_ids.issuperset(session.trace_ids)]

    def take_closed(self) -> list[OpenSession]:
        closed = self.closed
        self.closed = []
        self.closed_urgently = False
        return closed

    def _touch(self, session: OpenSession) -> None:
        """Mark a session as most recently used, and pack the least recently used one if too many are unpacked."""
        self._unpacked[session.key] = session
        self._unpacked.move_to_end(session.key)
        if len(self._unpacked) > max(1, self._max_open // _PACKED_FOR_EACH_UNPACKED):
            _, least_recent = self._unpacked.popitem(last=False)
            least_recent.pack()

    def _close(self, key: SessionKey, time: float) -> None:
        session = self._take(key)
        session.closed = time
        self.closed.append(session)

    def _follow_links(self, session: OpenSession, turn: Turn) -> OpenSession:
        """Merge sessions that a span link connects, in either order of arrival, and return the session with `turn`."""
        for key in sorted(self._linked_to.pop(session.key._replace(id=turn.trace_id), ())) if self._linked_to else ():
            if (
                key in self.open
                and key != session.key
                and may_follow_link(self.open[key].user_ids, session.user_ids, turn)
            ):
                self._merge(self.open[key], into=session)
        if session.named or not turn.linked_trace or session.key.id != turn.trace_id:
            return session
        target = session.key._replace(id=turn.linked_trace)
        host = self.open.get(self._session_of_trace.get(target, target))
        if host and host is not session:
            host.unpack()
            if not may_follow_link(session.user_ids, host.user_ids, host.turns.get(turn.linked_trace)):
                return session
            self._merge(session, into=host)
            return host
        session.linked_trace = turn.linked_trace
        self._linked_to.setdefault(target, set()).add(session.key)
        return session

    def _merge(self, session: OpenSession, into: OpenSession) -> None:
        self._take(session.key)
        session.unpack()
        into.unpack()
        into.position = min(into.position, session.position)
        into.user_ids = distinct(into.user_ids + session.user_ids)
        into.span_user_ids = distinct(into.span_user_ids + session.span_user_ids)
        for turn in session.turns.values():
            add_turn(into.turns, turn)
            self._session_of_trace[into.key._replace(id=turn.trace_id)] = into.key

    def _take(self, key: SessionKey) -> OpenSession:
        """Remove a session and its index entries, so that no later piece of its traces is routed to it."""
        self._unpacked.pop(key, None)
        session = self.open.pop(key)
        for trace_id in session.trace_ids:
            self._session_of_trace.pop(key._replace(id=trace_id), None)
        target = key._replace(id=session.linked_trace)
        if waiting := self._linked_to.pop(target, set()) - {key}:
            self._linked_to[target] = waiting
        return session
