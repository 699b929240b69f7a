"""Chooses the conversation that a trace belongs to. A sub-agent or a guardrail may have an id of its own."""

from collections import Counter
from collections.abc import Mapping

from ingest.config import SessionsConfig
from ingest.model import Turn
from ingest.providers.history import HistoryReader
from ingest.sessions.ancestry import ClassifiedSpans, lineage
from ingest.sessions.attributes import find_session_id
from ingest.sessions.lone_calls import is_lone_call
from ingest.sessions.open_trace import OpenTrace
from ingest.sessions.ordering import order_operations
from ingest.sessions.side_calls import mark_side_calls
from ingest.sessions.turns import outermost_first, read_turn


def conversation_id(
    classified: ClassifiedSpans, trace: OpenTrace, keys: Mapping[str, None], config: SessionsConfig
) -> str:
    """Returns the id under which the user was answered, or else that of the outermost span that has one."""
    calls = [item.span for item in classified.values() if item.kind == "model"] if trace.has_several_ids else []
    ids = {call.id: find_session_id(lineage(call, trace.spans), keys) for call in calls}
    if len(set(ids.values())) > 1:
        of_the_calls = _id_of_main_call(_trial_turn(classified, trace, config), ids)
    else:
        of_the_calls = next(iter(ids.values()), "")
    return of_the_calls or find_session_id(outermost_first(classified), keys)


def is_only_a_side_call(classified: ClassifiedSpans, trace: OpenTrace, config: SessionsConfig) -> bool:
    return is_lone_call(_trial_turn(classified, trace, config))


def _trial_turn(classified: ClassifiedSpans, trace: OpenTrace, config: SessionsConfig) -> Turn:
    """Reads a turn that is only looked at, so nothing of it is counted."""
    return read_turn(classified, trace.spans, HistoryReader(), config, received=0.0, tally=Counter())


def _id_of_main_call(turn: Turn, ids: dict[str, str]) -> str:
    turn.operations = order_operations(turn.operations)
    mark_side_calls([turn])
    main_ids = [ids.get(call.span_id, "") for call in turn.operations if not call.is_internal]
    return next(filter(None, main_ids), "")
