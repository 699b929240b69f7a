"""Puts turns and their operations in the order in which they happened, although clocks are coarse or wrong."""

from collections.abc import Iterable
from itertools import pairwise

from ingest.model import Message, Operation, Turn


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
