"""Defines a session that is still taking turns."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from ingest.formats.turns import PackedTurns, pack_turns, unpack_turns
from ingest.model import SessionKey, Turn, fuller_version
from ingest.providers.history import HistoryReader
from ingest.sessions.late_pieces import joined_operations

MAX_TURNS = 2000  # An id with more is most likely a constant, and no conversation's.


@dataclass(slots=True)
class OpenSession:
    key: SessionKey
    named: bool  # If the agent did not name it, its id is that of its one trace.
    opened: float
    position: int
    deadline: float = 0.0
    closed: float = 0.0
    partition: Hashable = 0  # This is the part of the log that `position` is in.
    user_ids: tuple[str, ...] = ()
    false_alarms: int = 0  # So often a new turn has seemed to fail a P0 rule, which the whole session did not.
    overflow_of: str = ""  # This is the stored id of its own session, if that had no room for it.
    linked_trace: str = ""  # It has no id, and belongs to the session that has this trace, if there is one.
    history: HistoryReader = field(default_factory=HistoryReader)
    _turns: dict[str, Turn] = field(default_factory=dict)
    _packed: PackedTurns | None = None
    _packed_traces: tuple[str, ...] = ()

    @property
    def turns(self) -> dict[str, Turn]:
        if self._packed:
            self._turns = {turn.trace_id: turn for turn in unpack_turns(self._packed)}
            self._packed = None
            self._packed_traces = ()
        return self._turns

    @property
    def trace_ids(self) -> Iterable[str]:
        return self._packed_traces or self._turns

    def pack(self) -> None:
        """Compresses its turns until they are next asked for."""
        self._packed = pack_turns(self.turns.values())
        self._packed_traces = tuple(self._turns)
        self._turns = {}
        self.history = HistoryReader()


def add_turn(turns: dict[str, Turn], turn: Turn) -> bool:
    """Joins a turn, or a further piece of one, to a session's turns. Returns whether it brought anything new."""
    known = turns.get(turn.trace_id)
    if known is None:
        turns[turn.trace_id] = turn
        return True
    if turn.span_ids <= known.span_ids:
        return False
    known.operations = joined_operations(known, turn)
    if any(operation.span_id in turn.span_ids for operation in turn.operations):  # Log records may have no time.
        known.start = min(known.start, turn.start)
        known.end = max(known.end, turn.end)
    known.interruptions += tuple(item for item in turn.interruptions if item.span_id not in known.span_ids)
    known.span_ids = known.span_ids | turn.span_ids
    known.has_root |= turn.has_root
    known.finished_until = max(known.finished_until, turn.finished_until)
    known.is_bare_call |= turn.is_bare_call
    known.is_shared |= turn.is_shared
    known.is_remainder &= turn.is_remainder
    known.linked_trace = known.linked_trace or turn.linked_trace
    known.version = fuller_version(known.version, turn.version)
    known.user_id = known.user_id or turn.user_id
    known.attributes = turn.attributes | known.attributes
    return True


def may_follow_link(users: Iterable[str], host_users: Iterable[str], target: Turn | None) -> bool:
    """Return whether a trace with no id belongs to the conversation that has the `target` of its span link.

    A queue's consumer also links to its producer, and may serve someone else.
    """
    return target is not None and not target.is_shared and set(users) <= {"", *host_users}
