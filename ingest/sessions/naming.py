"""Chooses the conversation that a trace belongs to. A sub-agent or a guardrail may have an id of its own."""

from collections import Counter
from collections.abc import Mapping

from ingest.config import SessionsConfig
from ingest.model import Turn
from ingest.providers.history import HistoryReader
from ingest.sessions.ancestry import ClassifiedSpans, lineage
from ingest.sessions.attributes import find_session_id
from ingest.sessions.open_trace import OpenTrace
from ingest.sessions.ordering import order_operations
from ingest.sessions.side_calls import mark_side_calls
from ingest.sessions.turns import outermost_first, read_turn


def conversation_id(
    classified: ClassifiedSpans, trace: OpenTrace, keys: Mapping[str, None], config: SessionsConfig
) -> str:
    """Returns the id under which the user was answered, or else that of the outermost span that has one."""
    ids = ids_of_calls(classified, trace, keys) if trace.has_several_ids else {}
    if len(set(ids.values())) > 1:
        of_the_calls = _id_of_main_call(trial_turn(classified, trace, config), ids)
    else:
        of_the_calls = next(iter(ids.values()), "")
    return of_the_calls or find_session_id(outermost_first(classified), keys)


def ids_of_calls(classified: ClassifiedSpans, trace: OpenTrace, keys: Mapping[str, None]) -> dict[str, str]:
    """Returns, by span, the conversation id that each model call has or inherits, which may be empty."""
    calls = [item.span for item in classified.values() if item.kind == "model"]
    return {call.id: find_session_id(lineage(call, trace.spans), keys) for call in calls}


def trial_turn(classified: ClassifiedSpans, trace: OpenTrace, config: SessionsConfig) -> Turn:
    """Reads a turn that is only looked at, so nothing of it is counted."""
    return read_turn(classified, trace.spans, HistoryReader(), config, received=0.0, tally=Counter())


def _id_of_main_call(turn: Turn, ids: dict[str, str]) -> str:
    turn.operations = order_operations(turn.operations)
    mark_side_calls([turn])
    main_ids = [ids.get(call.span_id, "") for call in turn.operations if not call.is_internal]
    return next(filter(None, main_ids), "")
