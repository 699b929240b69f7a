"""Tells side calls from the conversation: guardrails, classifiers, routers, query rewriters and summarisers.

A line of calls is a side call only if it has a rival, about the same exchange, with a better claim to be the reply.
Where the trace does not tell, both stay in the conversation, so that nothing the user saw goes unchecked.
"""

from collections.abc import Sequence

from ingest.model import Message, Turn
from ingest.sessions.histories import answer_of
from ingest.sessions.lines import Line, Voice, find_lines, is_verdict

_TWO_STRONG_SIGNS = 4
_REACH = 8  # Rivals are sought among so many lines before and after.


def mark_side_calls(traces: Sequence[Turn]) -> None:
    """Sets `aside` on the calls. The traces, and the operations of each, are in order."""
    lines = find_lines(traces)
    if len(lines) > 1 or (lines and lines[0].voice.is_guarded):
        for line in _side_lines(lines):
            _set_aside(line)
    for trace in traces:
        _set_their_agents_aside(trace)


def _set_their_agents_aside(trace: Turn) -> None:
    """An agent whose only answer is a side call's is aside too. One that turned the user away is not."""
    calls = [call for call in trace.operations if call.kind == "model" and not call.inside_tool]
    if not any(call.aside for call in calls):
        return
    for agent in trace.operations:
        own = [call for call in calls if call.within == agent.span_id]
        if own and all(call.aside for call in own):
            agent.aside |= answer_of(agent) in ("", answer_of(own[-1])) or is_verdict(agent)


def _side_lines(lines: list[Line]) -> set[Line]:
    rivals = {}
    for place, line in enumerate(lines):
        nearby = lines[max(0, place - _REACH) : place + _REACH + 1]
        rivals[line] = [other for other in nearby if other is not line and _competes(line, other)]
    shown_voices = {line.voice for line in lines if _is_reply(line)}
    passed_over = {line.voice for line in lines if any(map(_is_reply, rivals[line]))} - shown_voices
    has_unguarded = any(not line.voice.is_guarded for line in lines)

    side: set[Line] = set()
    for line in reversed(lines):
        if line.voice.is_guarded:
            # Some guardrail libraries wrap the agent's own call.
            is_side = line.is_verdict or (has_unguarded and line.voice not in shown_voices)
        elif not line.is_verdict and any(follower not in side for follower in line.followers):
            is_side = False  # The reply goes on from it.
        else:
            is_side = any(_loses(line, rival, passed_over) for rival in rivals[line] if rival not in side)
        if is_side:
            side.add(line)
    return side


def _is_reply(line: Line) -> bool:
    """A guard that remembers its own verdicts resends them too."""
    return line.is_shown and _doubt(line) < _TWO_STRONG_SIGNS


def _doubt(line: Line) -> int:
    """Weighs the signs that a line is not for the user. A call of a tool that never ran is how some return JSON."""
    last = line.calls[-1].output
    asked_in_vain = bool(last and last.requests) and not line.ran_tools
    is_bare_verdict = line.is_verdict and not line.ran_tools
    return 3 * is_bare_verdict + 2 * line.has_side_task + 2 * line.voice.is_guarded + asked_in_vain


def _competes(line: Line, other: Line) -> bool:
    """Says whether two lines are about the same exchange with the user, so that only one of them is its reply."""
    if line.trace == other.trace:
        return True
    if line.ran_tools:
        return False
    if line.voice == other.voice:
        # With no prompt, only an instruction around the user's words sets a call apart.
        is_bare = not line.voice.prompt and not line.source
        return is_bare and _doubt(line) >= _TWO_STRONG_SIGNS and line.quotes(other.question)
    if line.has_side_task:
        return line.quotes(other.question) or line.quotes(other.answer)
    has_same_past = line.source in (None, other.source)
    is_about_it = any(text and text in line.question for text in (other.question, other.answer))
    return has_same_past and is_about_it


def _loses(line: Line, rival: Line, passed_over: set[Voice]) -> bool:
    if _is_reply(line):
        return _is_reply(rival) and line.is_verdict and _doubt(line) > _doubt(rival)
    if _is_reply(rival):
        return bool(line.calls[-1].output)
    if (line.voice in passed_over) != (rival.voice in passed_over):
        return line.voice in passed_over
    if line.ran_tools:
        return False
    if _doubt(line) != _doubt(rival):
        return _doubt(line) > _doubt(rival)
    # An answer that comes before another, and that the other never hears of, was not for the user.
    comes_before = line.trace == rival.trace and line.calls[-1].end <= rival.calls[0].start
    return comes_before and bool(line.answer and rival.question) and not rival.quotes(line.answer)


def _set_aside(line: Line) -> None:
    for call in line.calls:
        call.aside = True
    last = line.calls[-1]
    if last.output and last.output.requests and not line.ran_tools:
        last.output = Message("assistant", last.output.requests[0].arguments)
