"""Construction of a `Session` from its traces: ordering, side calls, turn boundaries, end states and steps."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from ingest.model import Message, Operation, Session, SessionKey, Turn, fuller_version
from ingest.sessions.duplicates import merge_polls
from ingest.sessions.end_states import derive_endings
from ingest.sessions.exchanges import split_into_turns
from ingest.sessions.histories import recover_outputs
from ingest.sessions.shown_answers import hide_rejected_drafts, use_shown_answers
from ingest.sessions.side_calls import mark_side_calls
from ingest.sessions.steps import StepBuilder

VISIT_TIMEOUT = 1800.0  # Seconds of pause that end a visit (a run of turns), as in web analytics.


def build_session(key: SessionKey, given: Iterable[Turn]) -> Session:
    """Return the session that the traces form. They may be in any order, and are not modified."""
    traces = [_ordered_copy(trace) for trace in order_turns(given)]
    for earlier, trace in pairwise(traces):  # A feature flag may be evaluated only in the first turn.
        trace.version = fuller_version(trace.version, earlier.version)
    for later, trace in pairwise(reversed(traces)):  # Or only in a later turn of the visit.
        if later.start - trace.end <= VISIT_TIMEOUT:
            trace.version = fuller_version(trace.version, later.version)
    # These passes mutate the copies, and their order matters: outputs must not be recovered from a side call's input,
    # and only a turn's last call has its answer replaced.
    merge_polls(traces)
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
    # A span time later than its ingestion time comes from a skewed clock.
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
    return replace(trace, operations=[replace(operation) for operation in order_operations(trace.operations)])


def order_operations(operations: Iterable[Operation]) -> list[Operation]:
    """Sort by time. Ties are common with millisecond clocks, and go to the shorter history first."""
    return sorted(operations, key=lambda operation: (operation.start, operation.end, len(operation.input)))


def order_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Sort by history length if each turn's history extends the previous one, else by start time.

    History is preferred because the clocks of different hosts can be hours apart.
    """
    by_clock = sorted(turns, key=lambda turn: (min(turn.start, turn.received), turn.start, turn.trace_id))
    histories = {turn.trace_id: _longest_history(turn) for turn in by_clock}
    by_history = sorted(by_clock, key=lambda turn: len(histories[turn.trace_id]))
    for earlier, later in pairwise(by_history):
        if not _continues(histories[earlier.trace_id], histories[later.trace_id]):
            return by_clock
    return by_history


def _longest_history(turn: Turn) -> list[Message]:
    """Return the longest untruncated input of the turn's user-facing model calls, without system prompts."""
    inputs = [op.input for op in turn.operations if op.kind == "model" and not op.is_internal and not op.input_cut]
    longest = max(inputs, key=len, default=())
    return [message for message in longest if message.role != "system"]


def _continues(earlier: list[Message], later: list[Message]) -> bool:
    return 0 < len(earlier) < len(later) and later[: len(earlier)] == earlier
