"""Groups model calls into lines. A line is the calls of one trace that go on from one another, to one answer."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ingest.common.values import parse
from ingest.model import Operation, Turn
from ingest.sessions.histories import answer_of, asks_for_tools, extends, gist, last_answer, question_of

_OPENING = 200  # A prompt says what the call is for within so many characters.
_DIGITS = re.compile(r"\d+")
_LABEL = re.compile(r"[\w-]{1,30}(?: [\w-]{1,30})?", re.ASCII)
_TASK_ABOUT_THE_CONVERSATION = re.compile(
    r"classif|guardrail|moderat|\brouter\b|\b(?:rewrite|rephrase|reformulate)\b|standalone question|follow-up questions"
    r"|\b(?:route|summari[sz]e|title|summary)\b.{0,30}\b(?:conversation|chat|dialog|history|message|request|query)"
    r"|\b(?:say|decide|check|determine) (?:whether|if)\b|分类|改写|审核|(?:总结|概括).{0,8}对话",
    re.IGNORECASE,
)
_NAME_OF_SUCH_AN_AGENT = re.compile("guard|classif|moderat|router|rewrit|summari|title", re.IGNORECASE)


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
    followers: list["Line"] = field(default_factory=list)  # These lines of the same trace have it as their source.
    is_shown: bool = False  # A later trace has its answer in the history, or the agent around it gave that answer.
    ran_tools: bool = False

    @cached_property
    def question(self) -> str:
        return question_of(self.calls[0])

    @cached_property
    def answer(self) -> str:
        return answer_of(self.calls[-1])

    @cached_property
    def is_verdict(self) -> bool:
        return is_verdict(self.calls[-1])

    @cached_property
    def has_side_task(self) -> bool:
        """Says whether its prompt or its agent's name gives it a task about the conversation, and not one in it."""
        instructions = _prompt_of(self.calls[0]) or self.question
        is_so_told = _TASK_ABOUT_THE_CONVERSATION.search(instructions, 0, _OPENING)
        return not self.ran_tools and bool(is_so_told or _NAME_OF_SUCH_AN_AGENT.search(self.voice.agent))

    def quotes(self, text: str) -> bool:
        return bool(text) and any(text in (message.text or "") for message in self.calls[0].input)


def is_verdict(call: Operation) -> bool:
    """Says whether an answer is one for a program: JSON, or a bare label."""
    answer = answer_of(call)
    if _LABEL.fullmatch(answer):
        return True
    unfenced = answer.removeprefix("```json").strip("`\n ")
    return unfenced.startswith(("{", "[")) and isinstance(parse(unfenced)[0], dict | list)


def voice_of(call: Operation) -> Voice:
    if prompt := _prompt_of(call):
        # Dates and retrieved text change from turn to turn, and mostly come after the first words.
        return Voice(call.agent, call.guarded, prompt=_DIGITS.sub("", prompt[:60].partition("\n")[0]) or "\n")
    return Voice(call.agent, call.guarded, model=call.name)


def _prompt_of(call: Operation) -> str:
    return (call.input[0].text or "") if call.input and call.input[0].role == "system" else ""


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
            line = _line_that_goes_on(call, source, number, latest)
            if line is None:
                line = _new_line(call, source, number)
                lines.append(line)
            elif asks_for_tools(line.calls[-1]):
                line.ran_tools = True
            line.calls.append(call)
            latest[voice_of(call)] = line
            if call.output:
                by_answer[gist(call.output)] = line
                by_answer.update({("call", request.call_id): line for request in call.output.requests})
        _note_what_the_trace_shows(trace, lines[first_of_trace:])
    return lines


def _source_of(call: Operation, by_answer: dict[Hashable, Line]) -> Line | None:
    index = last_answer(call.input)
    if index >= 0 and (resent := gist(call.input[index])) and resent in by_answer:
        return by_answer[resent]
    # Where the provider keeps the history, a call is given only the results.
    results = [message for message in call.input[index + 1 :] if message.role == "tool" and message.call_id]
    return by_answer.get(("call", results[0].call_id)) if results else None


def _line_that_goes_on(call: Operation, source: Line | None, trace: int, latest: dict[Voice, Line]) -> Line | None:
    voice = voice_of(call)
    if source and source.trace == trace:
        if asks_for_tools(source.calls[-1]):  # After a handoff, another voice takes the line on.
            return source
        if _has_voice_of(source, call):
            has_side_task = _TASK_ABOUT_THE_CONVERSATION.search(question_of(call), 0, _OPENING)
            return None if has_side_task else source
    line = latest.get(voice)
    if line is None or voice.prompt or call.input_cut or not question_of(call):
        return line
    before = line.calls[-1]
    is_retry = before.input == call.input
    return line if is_retry or extends(before, call) or not question_of(before) else None


def _has_voice_of(source: Line, call: Operation) -> bool:
    """Says whether a call with no prompt is by the same speaker. A window on the history may have lost the prompt."""
    before = source.calls[-1]
    is_same = (before.agent, before.name, before.guarded) == (call.agent, call.name, call.guarded)
    return is_same and not _prompt_of(call)


def _new_line(call: Operation, source: Line | None, trace: int) -> Line:
    voice = source.voice if source and source.trace != trace and _has_voice_of(source, call) else voice_of(call)
    line = Line(trace, voice, source)
    if source and source.trace == trace:
        source.followers.append(line)
    elif source:
        source.is_shown = True
    return line


def _note_what_the_trace_shows(trace: Turn, lines: list[Line]) -> None:
    tools_run = {operation.name for operation in trace.operations if operation.kind == "tool"}
    agents = {operation.span_id: operation for operation in trace.operations if operation.kind == "agent"}
    lines_under = Counter(line.calls[-1].within for line in lines)
    for line in lines:
        last = line.calls[-1]
        requests = last.output.requests if last.output else ()
        line.ran_tools |= any(request.name in tools_run for request in requests)
        # An agent with one line gives that line's answer, whatever the agent is for.
        if last.within in agents and lines_under[last.within] > 1:
            given = answer_of(agents[last.within])
            is_given = given and line.answer and (given in line.answer or line.answer in given)
            line.is_shown |= bool(is_given) and (given == line.answer or not line.is_verdict)
