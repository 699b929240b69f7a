"""Joins a later piece of a trace to what is known of it. The piece may be more spans, or only log records."""

from dataclasses import replace

from ingest.model import Operation, Turn
from ingest.sessions.duplicates import filled_from

_LOGGED_WITHIN = 1.0  # A call's last log record may be written so many seconds after its span has ended.


def joined_operations(known: Turn, piece: Turn) -> list[Operation]:
    """Returns the operations of both. One whose id is not among its turn's `span_ids` is made of log records alone."""
    traced = {op.span_id: op for op in known.operations if op.span_id in known.span_ids}
    logged = [op for op in known.operations if op.span_id not in known.span_ids]
    news = piece.span_ids - known.span_ids
    with_new_records = _with_records(news)
    in_two_parts = with_new_records & _with_records(known.span_ids)
    for operation in piece.operations:
        if operation.span_id in news:
            traced[operation.span_id] = operation
        elif operation.span_id in with_new_records:
            logged.append(operation)
    for operation in logged:
        span_id = operation.span_id if operation.span_id in traced else _call_around(operation, traced)
        if span_id in traced:
            traced[span_id] = _with_logged_content(traced[span_id], operation, operation.span_id in in_two_parts)
        elif span_id not in known.span_ids | piece.span_ids or not traced:
            traced[span_id] = operation  # Else they are an agent's, and repeat what its calls have.
    return list(traced.values())


def _with_records(names: set[str]) -> set[str]:
    """Returns the spans that have log records, among the names that `Span.known_as` gives."""
    return {name.partition("@")[0] for name in names if "@" in name}


def _call_around(logged: Operation, operations: dict[str, Operation]) -> str:
    """Returns the call into which the span of some log records was folded, or else that span's own id."""
    calls = [call for call in operations.values() if call.kind == "model" and call.end > call.start]
    around = [call for call in calls if call.start <= logged.start <= call.end + _LOGGED_WITHIN]
    return max(around, key=lambda call: call.start).span_id if around else logged.span_id


def _with_logged_content(known: Operation, logged: Operation, in_two_parts: bool) -> Operation:
    if known.kind in ("tool", "retrieval"):  # The records were read as a model call's, for want of their span.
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
