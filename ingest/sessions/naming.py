"""Chooses the conversation that a trace belongs to, where its model calls name several."""

from collections.abc import Mapping
from dataclasses import replace

from ingest.model import Turn
from ingest.otlp.spans import Span
from ingest.sessions.ancestry import ClassifiedSpans, lineage
from ingest.sessions.attributes import find_session_id
from ingest.sessions.ordering import order_operations
from ingest.sessions.side_calls import mark_side_calls


def ids_by_call(classified: ClassifiedSpans, trace: dict[str, Span], keys: Mapping[str, None]) -> dict[str, str]:
    """Returns the conversation id of each model call, or nothing if the trace has at most one id."""
    values = {str(value) for span in trace.values() for key, value in span.attributes.items() if key in keys}
    if len(values) < 2:
        return {}
    calls = [item.span for item in classified.values() if item.kind == "model"]
    return {call.id: find_session_id(lineage(call, trace), keys) for call in calls}


def id_of_main_call(turn: Turn, ids: dict[str, str]) -> str:
    """Returns the id under which the user was answered. A guardrail may have run under a passing one."""
    operations = [replace(operation) for operation in order_operations(turn.operations)]
    mark_side_calls([replace(turn, operations=operations)])
    main_ids = [ids.get(call.span_id, "") for call in operations if not call.is_internal]
    return next(filter(None, main_ids), "")
