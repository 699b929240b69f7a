"""Splitting of a session's traces into turns, each one exchange with the user.

One trace may have many turns, as in a voice call. A trace of only side calls, such as a guardrail's, joins the next
turn, or else the last.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from ingest.model import Operation, Turn
from ingest.sessions.histories import answer_key, answer_of, asks_for_tools, extends, last_answer, question_of
from ingest.sessions.side_calls import speaker_of

MIN_USER_PAUSE = 2.0  # Seconds. No user reads or hears an answer and replies faster.
# Openings of messages that a framework, not the user, writes under the user role.
FRAMEWORK_MESSAGE = re.compile(
    r"\W?(?:observation|tool[ _](?:result|output|response)|\d* ?validation|invalid json|system\W"
    r"|your previous response failed)",
    re.IGNORECASE,
)


def split_into_turns(traces: Sequence[Turn]) -> list[Turn]:
    """Return the turns of a session's traces.

    Also sets `opens_turn` on calls, so that a trace rebuilt without text from the dedup index splits the same way.
    """
    turns: list[Turn] = []
    side_work: list[Operation] = []
    for trace in traces:
        if _is_side_work(trace):
            side_work += trace.operations
            continue
        first, *others = _split(trace)
        turns += [replace(first, operations=side_work + first.operations) if side_work else first, *others]
        side_work = []
    if side_work or not turns:
        last = turns.pop() if turns else replace(traces[0], operations=[], interruptions=())
        turns.append(replace(last, operations=last.operations + side_work))
    return turns


def _is_side_work(trace: Turn) -> bool:
    """Return whether a trace has only side calls or calls inside tools, and so is not a turn.

    A run that was interrupted while still planning does count as a turn.
    """
    if not all(operation.is_internal for operation in trace.operations):
        return False
    return not (trace.interruptions and all(operation.is_scratchpad for operation in trace.operations))


def _split(trace: Turn) -> list[Turn]:
    operations = trace.operations
    answered = {agent.span_id for agent in operations if agent.kind == "agent" and (answer_of(agent) or agent.error)}
    starts = [0]
    previous = None
    for index, call in enumerate(operations):
        if call.kind != "model" or call.is_internal:
            continue
        if previous is not None:
            before = operations[previous]
            # One answer of an agent is one turn, however often it prompts the model.
            is_same_run = call.within == before.within and call.within in answered
            goes_straight_on = call.start - before.end < MIN_USER_PAUSE
            is_the_agents_doing = goes_straight_on and (is_same_run or _is_handoff(before, call))
            call.opens_turn |= not is_the_agents_doing and _user_spoke_between(before, call)
            if call.opens_turn:
                starts.append(previous + 1)
        previous = index
    if len(starts) == 1:
        return [trace]
    parts = [operations[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]
    return [_turn_of(trace, part) for part in parts]


def _user_spoke_between(before: Operation, call: Operation) -> bool:
    if asks_for_tools(before) or call.input_cut:
        return False
    newest_role = next((message.role for message in reversed(call.input) if message.role != "system"), None)
    if newest_role != "user":
        return False
    question = question_of(call)
    is_greeting = not question_of(before)
    if is_greeting or FRAMEWORK_MESSAGE.match(question):
        return False
    index = last_answer(call.input)
    goes_on = index >= 0 and before.output and answer_key(call.input[index]) == answer_key(before.output)
    return question != question_of(before) or extends(before, call) or bool(goes_on and call.input != before.input)


def _is_handoff(before: Operation, call: Operation) -> bool:
    """Return whether `call` is a handoff to another agent, whose instructions arrive under the user role."""
    is_new_run = call.within and call.within != before.within
    if is_new_run and (call.agent == before.agent or last_answer(call.input) >= 0):
        return False  # An agent was run again, on the same conversation.
    speakers = speaker_of(before), speaker_of(call)
    return before.agent != call.agent or (speakers[0] != speakers[1] and all(speaker.prompt for speaker in speakers))


def _turn_of(trace: Turn, operations: list[Operation]) -> Turn:
    # A turn's duration excludes the agent span, which covers the whole trace and the waits for the user.
    work = [operation for operation in operations if operation.kind != "agent" and not operation.aside]
    start = min(operation.start for operation in work)
    return replace(trace, start=start, end=max(operation.end for operation in work), operations=operations)
