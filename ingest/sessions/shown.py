"""Puts what the user was shown in place of what the model wrote, where an agent's span tells the two apart."""

import re
from collections import defaultdict

from ingest.common.values import canonical
from ingest.model import Message, Operation, Turn
from ingest.sessions.histories import answer_of, asks_for_tools

# Pydantic AI, smolagents, ADK and LiteLLM get a structured answer by having the model call these.
_ANSWER_TOOL = re.compile("final_result(_.+)?|final_answer|set_model_response|json_tool_call")
_SHORTEST_REPLY = 12  # An agent's function may return a status, such as "success", and stream the reply.


def use_shown_answers(trace: Turn) -> None:
    agents = {operation.span_id: operation for operation in trace.operations if operation.kind == "agent"}
    calls_under = defaultdict(list)
    for call in trace.operations:
        if call.kind == "model" and not call.is_internal:
            calls_under[call.within].append(call)
    for agent_id, calls in calls_under.items():
        agent = agents.get(agent_id)
        if tool := _take_structured_answer(calls[-1], agent):
            trace.operations = [op for op in trace.operations if (op.kind, op.name) != ("tool", tool)]
        if agent and not agent.output_cut:
            _show(answer_of(agent), calls)


def _take_structured_answer(last: Operation, agent: Operation | None) -> str:
    """Makes a reply of a call whose arguments are the answer, and returns the name of that tool."""
    if not last.output or len(last.output.requests) != 1:
        return ""
    (request,) = last.output.requests
    given = agent and (agent.arguments or answer_of(agent))
    is_given = given and request.arguments and given != "{}" and canonical(given) == canonical(request.arguments)
    if not (is_given or _ANSWER_TOOL.fullmatch(request.name)):
        return ""
    last.output = last.output._replace(text=request.arguments, requests=())
    last.finish_reason = "stop" if asks_for_tools(last) else last.finish_reason
    return request.name


def _show(shown: str, calls: list[Operation]) -> None:
    last = calls[-1]
    written = answer_of(last)
    # A beginning of the text is what an exporter's limit, or a caller who interrupts, leaves of it.
    if not shown or written.startswith(shown) or asks_for_tools(last) or last.output is None:
        return
    is_extract = shown in written
    if not is_extract and (len(shown) < _SHORTEST_REPLY or shown.startswith(("{", "["))):
        return
    last.output = Message("assistant", shown, served=last.output.served)
    for call in calls[:-1]:
        call.is_scratchpad = is_extract and not asks_for_tools(call)
