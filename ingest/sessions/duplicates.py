"""Merging of spans that describe the same call: double instrumentation, and polls for a background response."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace

from ingest.model import Operation, Turn
from ingest.otlp.evaluations import response_key
from ingest.sessions.histories import answer_key, answer_of, question_of
from ingest.sessions.span_tree import Ancestry, ClassifiedSpans

_MERGED_FIELDS = tuple(field.name for field in fields(Operation) if field.name not in ("inside_tool", "is_poll"))
_NEIGHBOURS = 16  # A duplicate starts at nearly the same time, so only this many earlier calls are compared.


def filled_from(operation: Operation, other: Operation) -> Operation:
    """Return a copy of `operation` with its empty fields taken from `other`."""
    empty = [name for name in _MERGED_FIELDS if not getattr(operation, name) and getattr(other, name)]
    return replace(operation, **{name: getattr(other, name) for name in empty})


def merge_nested(operations: list[Operation], ancestries: dict[str, Ancestry]) -> list[Operation]:
    """Merge calls that both a framework and the client library beneath it traced, as parent and child spans."""
    by_id = {operation.span_id: operation for operation in operations}
    wrapped = defaultdict(list)
    for inner in operations:
        outer = by_id.get(ancestries[inner.span_id].parent)
        if outer and outer is not inner and _wraps(outer, inner):
            wrapped[outer.span_id].append(inner.span_id)
    for outer_id in reversed(list(wrapped)):
        inner_ids = [span_id for span_id in wrapped[outer_id] if span_id in by_id]
        if outer_id not in by_id:
            continue
        if len(wrapped[outer_id]) == 1 and inner_ids:
            by_id[outer_id] = filled_from(by_id[outer_id], by_id.pop(inner_ids[0]))
        else:  # The framework retried, and its attempts are the calls.
            del by_id[outer_id]
    return list(by_id.values())


def _wraps(outer: Operation, inner: Operation) -> bool:
    if outer.kind != inner.kind or inner.is_poll:
        return False
    return inner.kind == "model" or inner.name in (outer.name, "")


def merge_overlapping(operations: list[Operation], classified: ClassifiedSpans) -> list[Operation]:
    """Merge calls that two libraries traced as overlapping spans. `operations` must be sorted by start time."""
    kept: list[Operation] = []
    for operation in operations:
        for index in range(max(0, len(kept) - _NEIGHBOURS), len(kept)):
            if operation.start < kept[index].end and _are_duplicates(kept[index], operation, classified):
                kept[index] = filled_from(kept[index], operation)
                break
        else:
            kept.append(operation)
    return kept


def _are_duplicates(earlier: Operation, later: Operation, classified: ClassifiedSpans) -> bool:
    if earlier.kind != later.kind or earlier.is_poll or later.is_poll:
        return False
    if earlier.kind != "model":
        return bool(earlier.call_id) and (earlier.call_id, earlier.name) == (later.call_id, later.name)
    has_both_answers = earlier.output is not None and later.output is not None
    if has_both_answers and answer_of(earlier) != answer_of(later):
        return False
    if earlier.response_id and earlier.response_id == later.response_id:
        return True
    # One library that samples several answers at once gives its spans one name, and each response its own id.
    has_one_name = classified[earlier.span_id].span.name == classified[later.span_id].span.name
    if has_one_name and earlier.response_id and later.response_id:
        return False
    if earlier.output and later.output and earlier.input and later.input:
        if has_one_name:
            return earlier.input == later.input
        # Two libraries write the same history differently.
        return answer_key(earlier.output) == answer_key(later.output) and question_of(earlier) == question_of(later)
    has_same_tokens = (earlier.input_tokens, earlier.output_tokens) == (later.input_tokens, later.output_tokens)
    return not has_one_name and has_same_tokens and earlier.output_tokens > 0


def merge_polls(traces: Sequence[Turn]) -> None:
    """Merge each poll, a span that only fetches a background call's response, into that call, in place."""
    polls = [operation for trace in traces for operation in trace.operations if operation.is_poll]
    if not polls:
        return
    calls = [call for trace in traces for call in trace.operations if call.kind == "model" and not call.is_poll]
    finished = {response_key(poll.response_id): poll for poll in polls if poll.finish_reason or poll.output}
    if not calls:  # The calls are in another session, so their answers can be scored only here.
        calls = list(finished.values()) or polls[-1:]
    for call in calls:
        call.is_poll = False
        if call.awaited_response and (poll := finished.get(call.awaited_response)):
            call.output = poll.output or call.output
            call.finish_reason = poll.finish_reason or call.finish_reason
            call.input_tokens = call.input_tokens or poll.input_tokens
            call.output_tokens = call.output_tokens or poll.output_tokens
    for trace in traces:
        trace.operations = [operation for operation in trace.operations if not operation.is_poll]
