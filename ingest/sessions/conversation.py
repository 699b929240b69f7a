"""Joins the traces of a session into one conversation."""

from collections.abc import Iterable
from itertools import pairwise

from ingest.model import Message, Operation, Session, SessionKey, Turn, fuller_version
from ingest.sessions.duplicates import fold_polls
from ingest.sessions.end_states import derive_endings
from ingest.sessions.exchanges import split_into_turns
from ingest.sessions.histories import recover_outputs
from ingest.sessions.shown_answers import hide_rejected_drafts, use_shown_answers
from ingest.sessions.side_calls import mark_side_calls
from ingest.sessions.steps import StepBuilder


def build_session(key: SessionKey, given: Iterable[Turn]) -> Session:
    """Returns the session that the traces make, in whatever order they are given. They are left unchanged."""
    traces = [_ordered_copy(trace) for trace in order_turns(given)]
    for earlier, trace in pairwise(traces):  # A flag may be evaluated in only the first turn.
        trace.version = fuller_version(trace.version, earlier.version)
    # Each of these changes the copies, and needs the ones before it: a side call's input is no history to recover
    # from, and only a turn's last call has its answer replaced.
    fold_polls(traces)
    mark_side_calls(traces, is_named=all(key.id != trace.trace_id for trace in traces))
    recover_outputs(operation for trace in traces for operation in trace.operations)
    for trace in traces:
        use_shown_answers(trace)
    turns = split_into_turns(traces)
    for turn in turns:
        hide_rejected_drafts(turn)
    builder = StepBuilder()
    for turn, ending in zip(turns, derive_endings(turns), strict=True):
        turn.end_state = ending.state
        turn.error_type = ending.cause.error_type if ending.cause else ""
        builder.add_turn(turn.operations, ending)

    attributes: dict[str, str] = {}
    for trace in reversed(traces):  # The earliest trace's value wins.
        attributes.update(trace.attributes)
    # A time after the trace was received comes from a wrong clock.
    start = min(traces[0].start, traces[0].received)
    ends = [min(trace.end, trace.received) for trace in traces]
    return Session(
        key=key,
        version=turns[0].version,
        start=start,
        end=max(start, *ends),
        turns=turns,
        steps=builder.steps,
        user_id=next((trace.user_id for trace in traces if trace.user_id), ""),
        attributes=attributes,
        traces=traces,
    )


def _ordered_copy(trace: Turn) -> Turn:
    copy = trace.copy()
    copy.operations = [operation.copy() for operation in order_operations(trace.operations)]
    return copy


def order_operations(operations: Iterable[Operation]) -> list[Operation]:
    """Sorts by time. Some SDKs count whole milliseconds, so ties are common; then the longer history is the later."""
    return sorted(operations, key=lambda operation: (operation.start, operation.end, len(operation.input)))


def order_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Sorts by the clock, unless each turn's history continues another's: hosts' clocks can be hours apart."""
    by_clock = sorted(turns, key=lambda turn: (min(turn.start, turn.received), turn.start, turn.trace_id))
    histories = {turn.trace_id: _longest_history(turn) for turn in by_clock}
    by_history = sorted(by_clock, key=lambda turn: len(histories[turn.trace_id]))
    for earlier, later in pairwise(by_history):
        if not _continues(histories[earlier.trace_id], histories[later.trace_id]):
            return by_clock
    return by_history


def _longest_history(turn: Turn) -> list[Message]:
    """Returns the longest whole input of the turn's own model calls, without its system prompts."""
    inputs = [op.input for op in turn.operations if op.kind == "model" and not op.is_internal and not op.input_cut]
    longest = max(inputs, key=len, default=())
    return [message for message in longest if message.role != "system"]


def _continues(earlier: list[Message], later: list[Message]) -> bool:
    return 0 < len(earlier) < len(later) and later[: len(earlier)] == earlier
