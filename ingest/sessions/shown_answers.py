"""The reply that the user saw, where it differs from the model's output: structured answers, scratchpads and drafts."""

import re
from collections import defaultdict
from itertools import pairwise

from ingest.common.values import canonical
from ingest.model import Message, Operation, Turn
from ingest.providers import classify_finish_reason
from ingest.sessions.exchanges import FRAMEWORK_MESSAGE, MIN_USER_PAUSE
from ingest.sessions.histories import answer_key, answer_of, asks_for_tools, last_answer, question_of

# Pydantic AI, smolagents, ADK and LiteLLM get a structured answer by having the model call these.
_ANSWER_TOOL = re.compile("final_result(_.+)?|final_answer|set_model_response|json_tool_call")
_SCRATCHPAD = re.compile(r"^\s*(?:Thought|Action|Plan)\b[^:\n]{0,10}:|<(?:think|scratchpad|reasoning)", re.MULTILINE)
_ENDS_A_SENTENCE = re.compile(r"[.!?。！？]\W{0,3}$")


def use_shown_answers(trace: Turn) -> None:
    """Replace the output of each agent run's last model call, in place, with the answer on the agent's span."""
    agents = {operation.span_id: operation for operation in trace.operations if operation.kind == "agent"}
    calls_under = defaultdict(list)
    for call in trace.operations:
        if call.kind == "model" and not call.is_internal:
            calls_under[call.within].append(call)
    for agent_id, calls in calls_under.items():
        agent = agents.get(agent_id)
        if tool := _take_structured_answer(calls[-1], agent):
            trace.operations = [op for op in trace.operations if (op.kind, op.name) != ("tool", tool)]
            for draft in calls[:-1]:  # A validator sent these back.
                draft.is_scratchpad |= bool(_take_structured_answer(draft, agent))
        if agent and not agent.output_cut:
            _show(answer_of(agent), calls, is_guarded=any(operation.aside for operation in trace.operations))


def hide_rejected_drafts(turn: Turn) -> None:
    """Mark as not shown each answer that the framework sent back to the agent with feedback in the user role."""
    calls = [call for call in turn.operations if call.kind == "model" and not call.is_internal]
    for draft, call in pairwise(calls):
        if not (draft.output and draft.output.text and question_of(draft)) or asks_for_tools(draft):
            continue
        index = last_answer(call.input)
        is_resent = index >= 0 and answer_key(call.input[index]) == answer_key(draft.output)
        has_feedback = is_resent and any(message.role == "user" for message in call.input[index + 1 :])
        is_continued = classify_finish_reason(draft.finish_reason) == "limit"
        draft.is_scratchpad |= has_feedback and draft.agent == call.agent and not is_continued


def _take_structured_answer(last: Operation, agent: Operation | None) -> str:
    """Convert a tool call whose arguments are the final answer into a reply. Return the tool's name, or ""."""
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


def _show(shown: str, calls: list[Operation], is_guarded: bool) -> None:
    last = calls[-1]
    written = answer_of(last)
    if not shown or shown == written or asks_for_tools(last) or last.output is None:
        return
    if shown in written:
        is_reply = _is_extract(shown, written)
    else:  # An agent's function may return a status or an id, and stream the reply.
        words = len(shown.split()) if shown.isascii() else len(shown) // 2
        is_sentence = bool(_ENDS_A_SENTENCE.search(shown)) and (words >= 4 or is_guarded)
        is_reply = (is_sentence or words >= 8 or bool(written and written in shown)) and shown[0] not in "{["
    if is_reply:
        last.output = Message("assistant", shown, served=last.output.served)
        for call, following in reversed(list(pairwise(calls))):
            if following.start - call.end >= MIN_USER_PAUSE and not _is_observation(following):
                break  # What came before is an earlier turn.
            call.is_scratchpad |= not asks_for_tools(call) and bool(_SCRATCHPAD.search(answer_of(call)))


def _is_observation(call: Operation) -> bool:
    roles = [message.role for message in call.input]
    return roles[-1:] != ["user"] or "assistant" not in roles or bool(FRAMEWORK_MESSAGE.match(question_of(call)))


def _is_extract(shown: str, written: str) -> bool:
    """Return whether `shown` is a reply that the framework extracted from the model's longer output."""
    before, _, after = written.rpartition(shown)
    if not before:  # Truncation, or a caller who interrupts, also leaves a prefix.
        return bool(_SCRATCHPAD.search(after))
    is_set_off = before.rstrip(' "').endswith((":", ">", "\n")) and not after[:1].isalnum()
    return is_set_off or len(shown.split()) >= 4
