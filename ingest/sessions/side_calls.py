"""Tells side calls from the conversation: guardrails, classifiers, routers, query rewriters and summarisers.

A line of calls is a side call if it loses to a rival: another line about the same exchange with the user. Where the
trace does not tell, both stay in the conversation, so that nothing the user saw goes unchecked.
"""

from collections.abc import Sequence

from ingest.model import Message, Turn
from ingest.sessions.histories import answer_of, last_answer, prompt_of
from ingest.sessions.lines import Line, Voice, find_lines
from ingest.sessions.signs import is_verdict, may_review

_REACH = 8  # Rivals are sought among so many lines before and after.


def mark_side_calls(traces: Sequence[Turn], is_named: bool) -> None:
    """Set `aside` and `is_suspect` on the calls, which are in order. `is_named`: they have a conversation id."""
    lines = find_lines(traces)
    for line in _side_lines(lines, is_named):
        _set_aside(line)
    for line in lines:
        line.calls[0].is_suspect = line.is_suspect
    for trace in traces:
        _set_their_agents_aside(trace)


def _side_lines(lines: list[Line], is_named: bool) -> set[Line]:
    rivals = {}
    for place, line in enumerate(lines):
        nearby = lines[max(0, place - _REACH) : place + _REACH + 1]
        if not line.is_suspect:  # An ordinary call is never about another turn of its own voice.
            nearby = [other for other in nearby if other.trace == line.trace or other.voice != line.voice]
        rivals[line] = [other for other in nearby if other is not line and _is_about(line, other)]
    shown_voices = {line.voice for line in lines if line.is_shown}
    passed_over = {line.voice for line in lines if any(rival.is_shown for rival in rivals[line])} - shown_voices
    has_plain_reply = any(not line.voice.is_guarded and not line.is_suspect for line in lines)

    side: set[Line] = set()
    followed: set[Line] = set()  # A line of the same trace goes on from each of these, and stays.
    # The later lines are settled first, since a line stays if one that stays goes on from it.
    for line in reversed(lines):
        if line.voice.is_guarded:
            # Some guardrail libraries wrap the agent's own call, which then gives a conversation its only replies.
            may_be_the_reply = line.voice in shown_voices or (is_named and not has_plain_reply and not line.is_suspect)
            is_side = line.is_verdict or not may_be_the_reply
        elif line.is_verdict and line.voice in passed_over:
            is_side = True  # It has no rival in a turn that it blocked.
        elif not line.is_verdict and line in followed:
            is_side = False
        else:
            is_side = any(_loses(line, rival, passed_over) for rival in rivals[line] if rival not in side)
        if is_side:
            side.add(line)
        elif line.source and line.source.trace == line.trace:
            followed.add(line.source)
    return side


def _is_about(line: Line, other: Line) -> bool:
    """Says whether a line is about the other's exchange with the user, and has none of its own."""
    is_same_trace = line.trace == other.trace
    if not (line.question and other.question):  # The text of one was not captured, or is no longer kept.
        takes_the_talk_on = not is_same_trace and last_answer(line.calls[0].input) >= 0 and not line.has_side_task
        return line.is_suspect and not other.is_suspect and not takes_the_talk_on
    if line.has_side_task and (is_same_trace or line.quotes(other.question) or line.quotes(other.answer)):
        return True
    if is_same_trace and (line.is_verdict or line.shares_an_agent_with(other) or line.is_given_the_answer_of(other)):
        return True
    has_same_past = line.source in (None, other.source)
    is_given_its_words = other.question in line.question or (other.answer and other.answer in line.question)
    leads_to_it = is_same_trace and line.question in other.question
    return has_same_past and bool(is_given_its_words or leads_to_it)


def _loses(line: Line, rival: Line, passed_over: set[Voice]) -> bool:
    if line.is_shown:  # A guard that remembers its own verdicts resends them too.
        return rival.is_shown and line.is_verdict and not rival.is_verdict
    if rival.is_shown:
        return line.calls[-1].output is not None or line.is_suspect or line.is_given_the_answer_of(rival)
    if (line.voice in passed_over) != (rival.voice in passed_over):
        return line.voice in passed_over
    if line.is_given_the_answer_of(rival) and not rival.is_suspect and _only_comments(line, rival):
        return True
    if line.is_suspect or rival.is_suspect:
        return line.doubt > rival.doubt
    # An answer that comes before another, and that the other never hears of, was not for the user.
    comes_before = line.trace == rival.trace and line.calls[-1].end <= rival.calls[0].start
    has_answered = bool(line.answer) or line.doubt > 0
    is_heard = rival.quotes(line.answer) and line.answer not in prompt_of(rival.calls[0])  # A plan goes in the prompt.
    return comes_before and has_answered and not line.ran_tools and not is_heard


def _only_comments(line: Line, rival: Line) -> bool:
    """A call that polishes a draft gives its words back, and one that follows a plan is given the question too."""
    draft = set(rival.answer.lower().split())
    gives_it_back = 2 * len(draft.intersection(line.answer.lower().split())) >= len(draft)
    return may_review(line.calls[0]) and not (gives_it_back or line.ran_tools or line.quotes(rival.question))


def _set_aside(line: Line) -> None:
    for call in line.calls:
        call.aside = True
    last = line.calls[-1]
    if last.output and last.output.requests and not line.ran_tools:
        last.output = Message("assistant", last.output.requests[0].arguments)


def _set_their_agents_aside(trace: Turn) -> None:
    """An agent whose only answer is a side call's is aside too. One that turned the user away is not."""
    calls = [call for call in trace.operations if call.kind == "model" and not call.inside_tool]
    if not any(call.aside for call in calls):
        return
    for agent in trace.operations:
        own = [call for call in calls if call.within == agent.span_id]
        if own and all(call.aside for call in own):
            agent.aside |= answer_of(agent) in ("", answer_of(own[-1])) or is_verdict(agent)
