"""Codec for the dedup index: the spans of a closed session, without their text.

The index lets the worker recognise a resent span and join a late one to its session. Every session has one, so it is
stored compactly as JSON lists, whose positions the two named tuples below define.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import orjson

from ingest.formats.catalog import DEDUP_INDEX, VERSION_KEY
from ingest.model import Interruption, Message, Operation, OperationKind, ServedCall, ToolRequest, Turn


class _StoredOperation(NamedTuple):
    kind: OperationKind
    span_id: str
    start: float
    end: float
    name: str
    agent: str
    inside_tool: str
    failed: bool
    input_tokens: int
    output_tokens: int
    finish_reason: str
    requested_tools: list[str] | None  # None if the model's output is unknown.
    # Format 1 ends here.
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    aside: bool = False
    is_suspect: bool = False
    is_scratchpad: bool = False
    opens_turn: bool = False
    served_tools: Sequence[tuple[str, bool]] = ()  # (name, failed)
    gaps: Sequence[str] = ()
    # Format 2 ends here.
    error_type: str = ""
    is_retried: bool = False
    awaited_response: str = ""


class _StoredTurn(NamedTuple):
    trace_id: str
    version: str
    start: float
    end: float
    received: float
    span_ids: list[str]
    operations: list[Sequence[Any]]
    # Format 2 ends here.
    interruptions: Sequence[Sequence[Any]] = ()
    has_root: bool = True
    finished_until: float = sys.float_info.max
    is_bare_call: bool = False
    is_shared: bool = False


def dump_dedup_index(turns: list[Turn], clean_name: Callable[[str], str]) -> str:
    """Serialize turns without their text. `clean_name` masks each name, since a span name can contain anything."""
    stored = [tuple(_dump_turn(turn, clean_name)) for turn in turns]
    return orjson.dumps({VERSION_KEY: DEDUP_INDEX.version, "turns": stored}).decode()


def load_dedup_index(text: str) -> list[Turn]:
    """Return the turns of a dedup index. Raises `NewerFormat` if a newer tracejury version wrote it."""
    stored = orjson.loads(text)
    turns = stored if DEDUP_INDEX.version_of(stored) == 1 else stored["turns"]
    return [_load_turn(values) for values in turns]


def _dump_turn(turn: Turn, clean_name: Callable[[str], str]) -> _StoredTurn:
    return _StoredTurn(
        trace_id=turn.trace_id,
        version=turn.version,
        start=turn.start,
        end=turn.end,
        received=turn.received,
        span_ids=sorted(turn.span_ids),
        operations=[tuple(_dump_operation(operation, clean_name)) for operation in turn.operations],
        interruptions=[
            tuple(item._replace(error_type=clean_name(item.error_type)))[:-1] for item in turn.interruptions
        ],
        has_root=turn.has_root,
        finished_until=turn.finished_until,
        is_bare_call=turn.is_bare_call,
        is_shared=turn.is_shared,
    )


def _dump_operation(operation: Operation, clean_name: Callable[[str], str]) -> _StoredOperation:
    answer = operation.output
    return _StoredOperation(
        kind=operation.kind,
        span_id=operation.span_id,
        start=operation.start,
        end=operation.end,
        name=clean_name(operation.name),
        agent=clean_name(operation.agent),
        inside_tool=operation.inside_tool,
        failed=bool(operation.error),
        input_tokens=operation.input_tokens,
        output_tokens=operation.output_tokens,
        finish_reason=clean_name(operation.finish_reason),
        requested_tools=[clean_name(request.name) for request in answer.requests] if answer else None,
        cache_read_tokens=operation.cache_read_tokens,
        cache_write_tokens=operation.cache_write_tokens,
        aside=operation.aside,
        is_suspect=operation.is_suspect,
        is_scratchpad=operation.is_scratchpad,
        opens_turn=operation.opens_turn,
        served_tools=[(clean_name(call.name), call.is_error) for call in answer.served] if answer else (),
        gaps=[clean_gap(gap, clean_name) for gap in operation.gaps],
        error_type=clean_name(operation.error_type),
        is_retried=operation.is_retried,
        awaited_response=operation.awaited_response,
    )


def clean_gap(gap: str, clean_name: Callable[[str], str]) -> str:
    """Mask the detail in `kind:detail`, a note on what a span had that could not be read, such as `role:NAME`."""
    kind, colon, detail = gap.partition(":")
    return kind + colon + clean_name(detail)


def _load_turn(values: Sequence[Any]) -> Turn:
    DEDUP_INDEX.check_length(values, len(_StoredTurn._fields))
    stored = _StoredTurn(*values)
    return Turn(
        trace_id=stored.trace_id,
        version=stored.version,
        start=stored.start,
        end=stored.end,
        received=stored.received,
        span_ids=set(stored.span_ids),
        operations=[_load_operation(operation) for operation in stored.operations],
        interruptions=tuple(Interruption(*values) for values in stored.interruptions),
        has_root=stored.has_root,
        finished_until=stored.finished_until,
        is_bare_call=stored.is_bare_call,
        is_shared=stored.is_shared,
    )


def _load_operation(values: Sequence[Any]) -> Operation:
    DEDUP_INDEX.check_length(values, len(_StoredOperation._fields))
    stored = _StoredOperation(*values)
    answer = None
    if stored.requested_tools is not None:
        requests = tuple(ToolRequest(name) for name in stored.requested_tools)
        served = tuple(ServedCall(name, is_error=failed) for name, failed in stored.served_tools)
        answer = Message("assistant", None, requests, served=served)
    return Operation(
        kind=stored.kind,
        span_id=stored.span_id,
        start=stored.start,
        end=stored.end,
        name=stored.name,
        agent=stored.agent,
        inside_tool=stored.inside_tool,
        error="error" if stored.failed else "",
        output=answer,
        input_tokens=stored.input_tokens,
        output_tokens=stored.output_tokens,
        cache_read_tokens=stored.cache_read_tokens,
        cache_write_tokens=stored.cache_write_tokens,
        finish_reason=stored.finish_reason,
        aside=stored.aside,
        is_suspect=stored.is_suspect,
        is_scratchpad=stored.is_scratchpad,
        opens_turn=stored.opens_turn,
        gaps=tuple(stored.gaps),
        error_type=stored.error_type,
        is_retried=stored.is_retried,
        awaited_response=stored.awaited_response,
    )
