"""A session that is still receiving turns, and the merging of late spans and log records into a known turn."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace

from ingest.formats.turns import PackedTurns, pack_turns, unpack_turns
from ingest.model import Operation, SessionKey, Turn, fuller_version
from ingest.providers.history import HistoryReader
from ingest.sessions.duplicates import filled_from

MAX_TURNS = 2000  # An id with more turns is most likely a constant, not a conversation's.
_LOGGED_WITHIN = 1.0  # Seconds by which a call's last log record may trail its span.


@dataclass(slots=True)
class OpenSession:
    """The buffered turns of a session, from its first turn until it is stored. Times are ingestion times.

    `SessionPool` packs (compresses) the least recently used sessions, and a session may close while packed. Call
    `unpack` before reading `turns` of a closed session.
    """

    key: SessionKey
    named: bool  # Has a session id. Otherwise `key.id` is the id of its only trace.
    opened: float
    position: int
    deadline: float = 0.0
    closed: float = 0.0
    partition: Hashable = 0  # The log partition that `position` refers to.
    user_ids: tuple[str, ...] = ()
    span_user_ids: tuple[str, ...] = ()  # A copy of its turns' ids, so that an erasure need not unpack the turns.
    false_alarms: int = 0  # Early closes avoided: a new turn failed a critical (P0) rule, but the session passed.
    overflow_of: str = ""  # If split off a session that had `MAX_TURNS` turns, that session's stored id.
    linked_trace: str = ""  # Span link target. Lacking an id, this session joins the one that has that trace.
    history: HistoryReader = field(default_factory=HistoryReader)
    _turns: dict[str, Turn] = field(default_factory=dict)
    _packed: PackedTurns | None = None
    _packed_traces: tuple[str, ...] = ()

    @property
    def turns(self) -> dict[str, Turn]:
        """The turns by trace id. Raises RuntimeError while the session is packed."""
        if self._packed:
            raise RuntimeError("the session is packed: call unpack() first")
        return self._turns

    @property
    def trace_ids(self) -> Collection[str]:
        """The ids of the session's traces, available whether or not it is packed."""
        return self._packed_traces or self._turns

    def pack(self) -> None:
        """Compress the turns and drop the parsed history, to save memory until `unpack`."""
        self._packed = pack_turns(self.turns.values())
        self._packed_traces = tuple(self._turns)
        self._turns = {}
        self.history = HistoryReader()

    def unpack(self) -> None:
        """Decompress the turns, if they are packed."""
        if self._packed:
            self._turns = {turn.trace_id: turn for turn in unpack_turns(self._packed)}
            self._packed = None
            self._packed_traces = ()


def add_turn(turns: dict[str, Turn], turn: Turn) -> bool:
    """Add a turn to `turns`, or merge it into the turn of the same trace. Return whether it had any new span."""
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
    known.span_user_ids = distinct(known.span_user_ids + turn.span_user_ids)
    known.trace_user_ids = distinct(known.trace_user_ids + turn.trace_user_ids)
    known.attributes = turn.attributes | known.attributes
    return True


def distinct(ids: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(ids))


def may_follow_link(users: Iterable[str], host_users: Iterable[str], target: Turn | None) -> bool:
    """Return whether a trace with no session id may join the session that contains its span link's `target`.

    The users must match: a queue's consumer also links to its producer, and may serve someone else.
    """
    return target is not None and not target.is_shared and set(users) <= {"", *host_users}


def joined_operations(known: Turn, piece: Turn) -> list[Operation]:
    """Return the operations of a known turn, merged with those of `piece`, a later batch of the same trace.

    An operation whose id is not in its turn's `span_ids` was built from log records alone.
    """
    traced = {op.span_id: op for op in known.operations if op.span_id in known.span_ids}
    logged = [op for op in known.operations if op.span_id not in known.span_ids]
    new_ids = piece.span_ids - known.span_ids
    with_new_records = _with_records(new_ids)
    in_two_parts = with_new_records & _with_records(known.span_ids)
    for operation in piece.operations:
        if operation.span_id in new_ids:
            traced[operation.span_id] = operation
        elif operation.span_id in with_new_records:
            logged.append(operation)
    for operation in logged:
        span_id = operation.span_id if operation.span_id in traced else _call_around(operation, traced)
        if span_id in traced:
            traced[span_id] = _with_logged_content(traced[span_id], operation, operation.span_id in in_two_parts)
        elif span_id not in known.span_ids | piece.span_ids or not traced:
            traced[span_id] = operation  # Otherwise the records are an agent's, and repeat its calls' content.
    return list(traced.values())


def _with_records(names: set[str]) -> set[str]:
    """Return the ids of the spans that have log records, given dedup keys from `Span.known_as`."""
    return {name.partition("@")[0] for name in names if "@" in name}


def _call_around(logged: Operation, operations: dict[str, Operation]) -> str:
    """Return the span id of the model call that was running when the records were logged, else their own span id."""
    calls = [call for call in operations.values() if call.kind == "model" and call.end > call.start]
    around = [call for call in calls if call.start <= logged.start <= call.end + _LOGGED_WITHIN]
    return max(around, key=lambda call: call.start).span_id if around else logged.span_id


def _with_logged_content(known: Operation, logged: Operation, in_two_parts: bool) -> Operation:
    if known.kind in ("tool", "retrieval"):  # Without their span, the records were read as a model call.
        arguments = logged.input[0].text if logged.input else None
        result = logged.output.text if logged.output else None
        return filled_from(known, replace(known, arguments=arguments, result=result))
    joined = filled_from(known, logged)
    if logged.output and known.output and known.output.text is None:
        joined.output = logged.output
    given = set(known.input)
    if in_two_parts and not given.issuperset(logged.input):
        joined.input = logged.input if given.issubset(logged.input) else known.input + logged.input
    return joined
