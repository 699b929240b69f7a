"""How each turn ended: answered, failed, cancelled, awaiting approval or unfinished.

`read_interruptions` extracts errors, cancellations and pauses from a trace's spans. `derive_endings` later decides the
end state from those without needing text, so a turn rebuilt from the dedup index gets the same one.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from ingest.dialects import errors
from ingest.dialects.errors import CANCELLED, PAUSED, UNTYPED
from ingest.model import EndState, Interruption, Operation, Turn
from ingest.otlp.spans import Span
from ingest.sessions.histories import answer_of, asks_for_tools, question_of
from ingest.sessions.span_tree import Ancestry, ClassifiedSpans

_RETRIED_WITHIN = 60.0
# A span may end a little before the one that it encloses, since some libraries end them in callbacks.
_CLOCK_SLACK = 0.005
# Error types raised while checking the model's reply, which the user therefore never got.
_REJECTS_THE_REPLY = re.compile("guardrail|validation|outputpars|structuredoutput|modelbehavior|json", re.I)
_BROKEN_STREAMS = {"error": UNTYPED, "failed": UNTYPED, "cancelled": CANCELLED}  # Finish reason to error type.


def read_interruptions(
    spans: list[Span],
    classified: ClassifiedSpans,
    ancestry_of: dict[str, Ancestry],
    agents: list[Operation],
    calls: list[Operation],
) -> tuple[list[Operation], tuple[Interruption, ...]]:
    """Return the calls, and the trace's interruptions: its errors, cancellations and pauses for approval.

    A tool call that only paused is left out of the calls, since it runs, and is counted, in a later span.
    """
    agent_by_id = {agent.span_id: agent for agent in agents}
    found = []
    for span in spans:
        ancestry = ancestry_of[span.id]
        item = classified.get(span.id)
        is_agent = item is not None and item.kind == "agent"
        agent = agent_by_id.get(span.id)
        error = agent.error if agent else span.error
        if (item and not is_agent) or ancestry.in_a_call or ancestry.is_named_aside or not (error or span.events):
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
    """Return whether a tool call paused for approval: by raising or, in Google's ADK, with a fixed result."""
    if tool.error:
        return tool.error_type == errors.PAUSED
    return "requires confirmation, please approve or reject" in (tool.result or "")[:200]


def _was_abandoned(call: Operation, span: Span) -> bool:
    """Return whether a call has a request but no sign of a response. Python's SDK records no error on cancellation."""
    has_response = call.output or call.finish_reason or call.response_id or call.input_tokens or call.output_tokens
    # Pydantic AI writes the request only with the response. Elsewhere, a span with neither may just be sparse.
    has_request = any(message.text for message in call.input) or span.scope == "pydantic-ai"
    return has_request and not (has_response or call.input_cut or call.output_cut)


def _did_not_run(tool: Operation) -> bool:
    """Return whether a tool span has arguments but no outcome, as when OpenAI's Agents SDK awaits approval."""
    return tool.kind == "tool" and tool.arguments is not None and tool.result is None and not tool.error


def _awaits_approval(last: Operation, tools: list[Operation], classified: ClassifiedSpans) -> bool:
    if any(_did_not_run(tool) and "agents" in classified[tool.span_id].span.scope for tool in tools):
        return True
    around = [item.span for item in classified.values() if item.kind == "agent" or item.span.id == last.span_id]
    return any(map(errors.asks_for_approval, around))


class Ending(NamedTuple):
    state: EndState
    cause: Interruption | None = None  # Set on an answered turn too, if an error followed the reply.


def derive_endings(turns: Sequence[Turn]) -> list[Ending]:
    """Return the ending of each turn of a session, and set `is_retried` on failed calls that the next turn retried."""
    endings: list[Ending] = []
    following = None
    for turn in reversed(turns):
        is_last_of_trace = following is None or following.trace_id != turn.trace_id
        ending = _ending_of(turn, until=math.inf if following is None or is_last_of_trace else following.start)
        if ending.state == "failed" and following and _is_retried(turn, following):
            ending = Ending("answered")
        endings.append(ending)
        following = turn
    return endings[::-1]


def _ending_of(turn: Turn, until: float) -> Ending:
    """Return a turn's ending. `until` is the start of the next turn in the same trace, or infinity."""
    calls = [call for call in turn.operations if call.kind != "agent" and not call.is_internal]
    model_call = next((call for call in reversed(calls) if call.kind == "model"), None)
    has_replied = model_call is not None and not (_error_of(model_call) or asks_for_tools(model_call))
    # Tools that run after the reply, such as one that saves it, are not what the user waits for.
    last = model_call if has_replied or not calls else max(reversed(calls), key=lambda call: call.end)

    # The agent has recovered from whatever ended before its last call began.
    since = last.start if last else -math.inf
    causes = sorted((item for item in turn.interruptions if since < item.end < until), key=lambda item: item.end)
    if has_replied and last:
        causes = [item for item in causes if _encloses(item, last) or item.error_type == PAUSED]
    elif last and (error := _error_of(last)):
        causes.insert(0, error)

    if until == math.inf and not _has_ended(turn, calls, causes):
        return Ending("unfinished")
    if not causes:
        return Ending("answered")
    # The outermost error is the most informative: a timeout cancels the calls under it.
    outermost = next((item for item in reversed(causes) if item.error_type != UNTYPED), causes[-1])
    if outermost.error_type == PAUSED:
        return Ending("awaiting_approval")
    if any(_returned_an_answer(agent, after=causes[-1].end) for agent in turn.operations if agent.kind == "agent"):
        return Ending("answered")
    if outermost.error_type == CANCELLED:
        is_whole = has_replied and last and (last.output or last.finish_reason)
        return Ending("answered") if is_whole else Ending("cancelled")
    cause = _root_cause(causes, last)
    if has_replied and last and not _lost_the_reply(last, causes, calls):
        return Ending("answered", cause)
    return Ending("failed", cause)


def _error_of(call: Operation) -> Interruption | None:
    error_type = _BROKEN_STREAMS.get(call.finish_reason.lower(), "")
    if call.error:
        error_type = call.error_type or UNTYPED
    return Interruption(call.span_id, call.start, call.end, error_type, message=call.error) if error_type else None


def _encloses(item: Interruption, call: Operation) -> bool:
    return item.start - _CLOCK_SLACK <= call.start and call.end <= item.end + _CLOCK_SLACK


def _has_ended(turn: Turn, calls: list[Operation], causes: list[Interruption]) -> bool:
    """Return whether the run is over. A failed agent span around all calls substitutes for a filtered-out root span."""
    if turn.has_root and all(call.start <= turn.finished_until for call in calls):
        return True
    return any(item.is_agent and all(_encloses(item, call) for call in calls) for item in causes)


def _returned_an_answer(agent: Operation, after: float) -> bool:
    has_answer = agent.output is not None and agent.output.text != ""
    return has_answer and not (agent.error or agent.aside) and agent.end >= after


def _lost_the_reply(reply: Operation, causes: list[Interruption], calls: list[Operation]) -> bool:
    """Return whether the spans show that a model's complete reply did not reach the user."""
    was_for_the_agent = reply.is_suspect or reply.is_scratchpad
    # A later call failed, so the reply named a tool, as in ReAct.
    was_for_the_agent |= any(call.error and call.start >= reply.end for call in calls)
    return was_for_the_agent or any(item.lost_answer or _REJECTS_THE_REPLY.search(item.error_type) for item in causes)


def _root_cause(causes: list[Interruption], last: Operation | None) -> Interruption:
    """Return the innermost typed error. A tool's error ranks last, since an agent may survive it."""
    if last and last.kind != "model":
        causes = sorted(causes, key=lambda item: item.span_id == last.span_id)
    errors = [item for item in causes if item.error_type not in (CANCELLED, PAUSED)]
    return next((item for item in errors if item.error_type != UNTYPED), errors[0])


def _is_retried(turn: Turn, following: Turn) -> bool:
    """Return whether `following` retried the failed call of `turn`, and set `is_retried` on that call.

    This applies only to calls with no agent span around them, where each attempt is its own trace.
    """
    failed = next((call for call in turn.operations if not call.is_internal), None)
    retry = next((call for call in following.operations if not call.is_internal), None)
    if not (turn.is_bare_call and failed and retry):
        return False
    has_same_question = failed.kind != "model" or question_of(failed) == question_of(retry) != ""
    failed.is_retried |= has_same_question and retry.start - failed.end < _RETRIED_WITHIN
    return failed.is_retried
