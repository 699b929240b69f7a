"""Finds, among all the spans of a turn, what may have kept it from its answer. `end_states` weighs these."""

from ingest.dialects import errors
from ingest.model import Interruption, Operation
from ingest.otlp.spans import Span
from ingest.sessions.ancestry import ClassifiedSpans, Place
from ingest.sessions.histories import answer_of, asks_for_tools


def read_interruptions(
    spans: list[Span],
    classified: ClassifiedSpans,
    place_of: dict[str, Place],
    agents: list[Operation],
    calls: list[Operation],
) -> tuple[list[Operation], tuple[Interruption, ...]]:
    """Return the calls without those tools that only paused for approval, and the interruptions.

    A paused tool runs, and counts, in a later span.
    """
    agent_by_id = {agent.span_id: agent for agent in agents}
    found = []
    for span in spans:
        place = place_of[span.id]
        item = classified.get(span.id)
        is_agent = item is not None and item.kind == "agent"
        agent = agent_by_id.get(span.id)
        error = agent.error if agent else span.error
        if (item and not is_agent) or place.in_a_call or place.is_named_aside or not (error or span.events):
            continue
        if error_type := errors.error_type(span, error):
            lost_answer = bool(agent and agent.input and not (answer_of(agent) or agent.arguments))
            # A traceback may follow the first line.
            message = error.partition("\n")[0].partition("Traceback (most")[0]
            found.append(Interruption(span.id, span.start, span.end, error_type, is_agent, lost_answer, message))

    paused = {call.span_id: call for call in calls if call.kind == "tool" and _is_pause(call)}
    found += [_interruption_at(call, errors.PAUSED) for call in paused.values()]
    own = [call for call in calls if not call.is_internal]
    last = next((call for call in reversed(own) if call.kind == "model"), None)
    if last and not found and not last.error:
        tools = own[own.index(last) + 1 :]
        if _was_abandoned(last, classified[last.span_id].span):
            found.append(_interruption_at(last, errors.CANCELLED))
        elif asks_for_tools(last) and _awaits_approval(last, tools, classified):
            found.append(_interruption_at(own[-1], errors.PAUSED))
            paused = {tool.span_id: tool for tool in tools if _did_not_run(tool)}
    return [call for call in calls if call.span_id not in paused], tuple(found)


def _interruption_at(call: Operation, error_type: str) -> Interruption:
    return Interruption(call.span_id, call.start, call.end, error_type)


def _is_pause(tool: Operation) -> bool:
    """ADK pauses a tool by giving it a fixed result."""
    if tool.error:
        return tool.error_type == errors.PAUSED
    return "requires confirmation, please approve or reject" in (tool.result or "")[:200]


def _was_abandoned(call: Operation, span: Span) -> bool:
    """Python's SDK records no error for a cancelled task, so its call has a request and no sign of a response."""
    has_response = call.output or call.finish_reason or call.response_id or call.input_tokens or call.output_tokens
    # Pydantic AI writes the request only with the response. Elsewhere, a span with neither may just be sparse.
    has_request = any(message.text for message in call.input) or span.scope == "pydantic-ai"
    return has_request and not (has_response or call.input_cut or call.output_cut)


def _did_not_run(tool: Operation) -> bool:
    """The Agents SDK opens a tool's span before it asks for approval, and ends it with no result."""
    return tool.kind == "tool" and tool.arguments is not None and tool.result is None and not tool.error


def _awaits_approval(last: Operation, tools: list[Operation], classified: ClassifiedSpans) -> bool:
    if any(_did_not_run(tool) and "agents" in classified[tool.span_id].span.scope for tool in tools):
        return True
    around = [item.span for item in classified.values() if item.kind == "agent" or item.span.id == last.span_id]
    return any(map(errors.asks_for_approval, around))
