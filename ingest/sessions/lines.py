"""Groups model calls into lines. A line is the calls of one trace that go on from one another, to one answer."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from ingest.model import Operation, Turn
from ingest.sessions import signs
from ingest.sessions.histories import answer_of, asks_for_tools, extends, gist, last_answer, prompt_of, question_of

_DIGITS = re.compile(r"\d+")


class Voice(NamedTuple):
    """This is who speaks. It is told by the opening of the prompt, or by the model where there is no prompt."""

    agent: str
    is_guarded: bool
    prompt: str = ""
    model: str = ""


@dataclass(eq=False)
class Line:
    trace: int
    voice: Voice
    source: "Line | None"  # This line's answer is the last one in the history that the first call was given.
    calls: list[Operation] = field(default_factory=list)
    is_shown: bool = False  # A later trace has its answer in the history, or the agent around it gave that answer.
    is_skipped: bool = False  # A later trace goes on from its source, and not from it.
    ran_tools: bool = False

    @cached_property
    def question(self) -> str:
        return question_of(self.calls[0])

    @cached_property
    def answer(self) -> str:
        return answer_of(self.calls[-1])

    @cached_property
    def is_verdict(self) -> bool:
        return signs.is_verdict(self.calls[-1])

    @cached_property
    def has_side_task(self) -> bool:
        # A user who asks for a summary does so in a new turn, and the next turn's history has that.
        is_no_turn = self.source is None or self.source.trace == self.trace or self.is_skipped
        opening_roles = [message.role for message in self.calls[0].input[:1]]
        lost_its_prompt = bool(self.voice.prompt) and opening_roles == ["user"]
        is_so_asked = (
            (is_no_turn or lost_its_prompt) and len(self.calls) == 1 and signs.is_asked_about_the_talk(self.calls[0])
        )
        return is_so_asked or signs.has_side_task(self.calls[0])

    @cached_property
    def doubt(self) -> int:
        """Adds up the signs that it is not for the user, less those that it is."""
        last = self.calls[-1]
        if self.calls[0].is_suspect and not self.question:  # The signs were in text that is no longer kept.
            return 2
        # Some libraries get JSON from a model by offering it one tool, which is never run.
        asked_in_vain = bool(last.output and last.output.requests) and not self.ran_tools
        weak_signs = asked_in_vain + signs.is_yes_or_no(last)
        return 3 * self.is_verdict + 2 * self.has_side_task + weak_signs - 2 * self.ran_tools

    @property
    def is_suspect(self) -> bool:
        return self.doubt >= 2

    def shares_an_agent_with(self, other: "Line") -> bool:
        return bool(self.calls[0].within) and self.calls[0].within == other.calls[0].within and other.is_shown

    def is_given_the_answer_of(self, other: "Line") -> bool:
        last = self.calls[-1]
        return bool(other.answer) and other.answer in question_of(last) and other.calls[-1].end <= last.start

    def quotes(self, text: str) -> bool:
        return bool(text) and any(text in (message.text or "") for message in self.calls[0].input)


def voice_of(call: Operation) -> Voice:
    # Dates and retrieved text change from turn to turn, and mostly come after the first words.
    return _voice(call.agent, call.guarded, prompt_of(call)[:60], call.name)


@lru_cache(256)
def _voice(agent: str, is_guarded: bool, opening: str, model: str) -> Voice:
    if opening:
        return Voice(agent, is_guarded, prompt=_DIGITS.sub("", opening.partition("\n")[0]) or "\n")
    return Voice(agent, is_guarded, model=model)


def forget_prompts() -> None:
    """Empties the caches of prompts' openings, which may name a user."""
    _voice.cache_clear()
    signs.is_a_side_task.cache_clear()


def find_lines(traces: Sequence[Turn]) -> list[Line]:
    """Returns the lines of the calls that are not yet known to be internal, in order of their start."""
    lines: list[Line] = []
    by_answer: dict[Hashable, Line] = {}
    for number, trace in enumerate(traces):
        latest: dict[Voice, Line] = {}
        first_of_trace = len(lines)
        for call in trace.operations:
            if call.kind != "model" or call.is_internal:
                continue
            source = _source_of(call, by_answer)
            voice = voice_of(call)
            line = _line_that_goes_on(call, voice, source, number, latest)
            if line is None:
                line = _new_line(call, voice, source, number)
                lines.append(line)
            elif asks_for_tools(line.calls[-1]):
                line.ran_tools = True
            line.calls.append(call)
            latest[voice] = line
            if call.output:
                by_answer[gist(call.output)] = line
                for request in call.output.requests:
                    by_answer["call", request.call_id] = line
        _note_what_the_trace_shows(trace, lines[first_of_trace:])
    _note_what_later_traces_show(lines)
    return lines


def _source_of(call: Operation, by_answer: dict[Hashable, Line]) -> Line | None:
    index = last_answer(call.input)
    if index >= 0 and (resent := gist(call.input[index])) and resent in by_answer:
        return by_answer[resent]
    # Where the provider keeps the history, a call is given only the results.
    results = [message for message in call.input[index + 1 :] if message.role == "tool" and message.call_id]
    return by_answer.get(("call", results[0].call_id)) if results else None


def _line_that_goes_on(
    call: Operation, voice: Voice, source: Line | None, trace: int, latest: dict[Voice, Line]
) -> Line | None:
    if source and source.trace == trace:
        if asks_for_tools(source.calls[-1]):  # After a handoff, another voice takes the line on.
            return source
        if signs.is_asked_about_the_talk(call):
            return None
        if _has_voice_of(source, call) or voice == source.voice:
            return source
    line = latest.get(voice)
    if line is None or call.input_cut or not question_of(call):
        return line
    before = line.calls[-1]
    if before.input == call.input or extends(before, call) or not question_of(before):
        return line
    if prompt_of(before) != prompt_of(call) and signs.is_verdict(before) != signs.is_verdict(call):
        return None  # The two prompts only begin alike.
    return line if voice.prompt else None


def _has_voice_of(source: Line, call: Operation) -> bool:
    """Says whether a call with no prompt is by the same speaker. A window on the history may have lost the prompt."""
    before = source.calls[-1]
    is_same = (before.agent, before.name, before.guarded) == (call.agent, call.name, call.guarded)
    return is_same and not prompt_of(call)


def _new_line(call: Operation, voice: Voice, source: Line | None, trace: int) -> Line:
    if source and source.trace != trace and _has_voice_of(source, call):
        return Line(trace, source.voice, source)
    return Line(trace, voice, source)


def _note_what_later_traces_show(lines: list[Line]) -> None:
    latest_heirs: dict[Line, Line] = {}
    for line in lines:
        if line.source and line.source.trace != line.trace:
            line.source.is_shown = True
            if line.source in latest_heirs:
                latest_heirs[line.source].is_skipped = True
            latest_heirs[line.source] = line


def _note_what_the_trace_shows(trace: Turn, lines: list[Line]) -> None:
    tools_run = {operation.name for operation in trace.operations if operation.kind == "tool"}
    agents = {operation.span_id: operation for operation in trace.operations if operation.kind == "agent"}
    lines_under = Counter(line.calls[-1].within for line in lines) if agents else {}
    for line in lines:
        last = line.calls[-1]
        requests = last.output.requests if last.output else ()
        line.ran_tools |= any(request.name in tools_run for request in requests)
        # An agent with one line gives that line's answer, whatever the agent is for.
        if last.within in agents and lines_under[last.within] > 1:
            given = answer_of(agents[last.within])
            is_given = given and line.answer and (given in line.answer or line.answer in given)
            line.is_shown |= bool(is_given) and (given == line.answer or not line.is_verdict)
