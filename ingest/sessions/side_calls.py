"""Groups model calls into lines. A line is the calls of one trace that go on from one another, to one answer."""

import functools
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from ingest.common.values import parse
from ingest.model import Message, Operation, Turn
from ingest.sessions.histories import answer_of, asks_for_tools, extends, gist, last_answer, prompt_of, question_of

_DIGITS = re.compile(r"\d+")
_REACH = 8  # Rivals are sought among so many lines before and after.
_OPENING = 200  # A prompt says what the call is for within so many characters.
_TALK = r"(?:conversation|chat|dialog\w*|history|transcript)"
_WORDS = rf"(?:{_TALK}|messages?|quer(?:y|ies)|input|intent|text|reply|response|(?:follow.up|user's|last) question|it)"
_SIDE_TASK = re.compile(
    rf"\b(?:classif(?:y|ies)|categori[sz]e|moderate|screen|route|rewrite|rephrase|reformulate|summari[sz]e|condense)s?"
    rf"(?: [\w']+){{0,3}}? {_WORDS}\b"
    rf"|\b(?:say|decide|check|determine) (?:whether|if) (?:the|this) (?:[\w']+ )?{_WORDS}\b"
    r"|guardrail|\b(?:classifier|moderator|standalone question|question self-contained)|\ba (?:\w+ )?router\b[.,:]"
    r"|\b(?:write|generate|give|create|suggest)\b.{0,25}\b(?:title|follow-up questions)\b|\bname th(?:is|e) (?:thread"
    r"|chat|conv)"
    r"|\b(?:update|extract)s?\b.{0,30}\bmemor(?:y|ies)\b|\bmemory manager\b"
    rf"|\bextracts?\b.{{0,30}}\bfacts\b.{{0,20}}\b(?:user|customer|{_TALK})\b"
    r"|(?:分类|改写|审核|总结|概括).{0,8}(?:对话|消息|问题|意图)|(?:对话|消息|意图).{0,4}(?:分类|审核)",
    re.IGNORECASE,
)
_ABOUT_THE_TALK = re.compile(
    rf"\b(?:summari[sz]e|summary|tl;?dr|title|classify|condense)\b.{{0,40}}\b(?:{_TALK}|above)\b", re.I
)
_SIDE_AGENT = re.compile(
    r"guard(?:rail)?s?(?![a-z])|classifier|moderat(?:or|ion)|rewriter|summari[sz]er|title.?gen", re.I
)
_REVIEWS = re.compile(r"review|check|evaluat|assess|\brate|grade|judge|verif|polic|safe|complian|violat|summar", re.I)
_THINKING = re.compile(r"^<(think\w*)>.*?</\1>", re.DOTALL)
_LABEL = re.compile(r"[a-z_-]{2,30}|[A-Z_-]{2,30}")
_YES_OR_NO = re.compile(r"(?:yes|no|ok|okay|sure|done|true|false)\.?", re.IGNORECASE)
_RULING = re.compile(
    r"(?:(?:the|this) (?:\w+ )?(?:message|text|input|reply|response|content|request) (?:is|seems|looks"
    r"|appears) (?:\w+ )?)?"
    r"(?:(?:un)?safe|harm(?:less|ful)|(?:non-)?(?:compliant|toxic)|(?:in)?appropriate|flagged|allowed|fine)\b(?:[.:,\n].{0,200})?",
    re.IGNORECASE | re.DOTALL,
)
_REPLY_KEYS = ("reply", "answer", "response", "text", "content")
_EXPLAINS = re.compile("reason|explan|rationale|justif|why|thought", re.IGNORECASE)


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
        return is_verdict(self.calls[-1])

    @cached_property
    def has_side_task(self) -> bool:
        # A user who asks for a summary does so in a new turn, and the next turn's history has that.
        is_no_turn = self.source is None or self.source.trace == self.trace or self.is_skipped
        opening_roles = [message.role for message in self.calls[0].input[:1]]
        lost_its_prompt = bool(self.voice.prompt) and opening_roles == ["user"]
        is_so_asked = (
            (is_no_turn or lost_its_prompt) and len(self.calls) == 1 and is_asked_about_the_talk(self.calls[0])
        )
        return is_so_asked or has_side_task(self.calls[0])

    @cached_property
    def doubt(self) -> int:
        """Adds up the signs that it is not for the user, less those that it is."""
        last = self.calls[-1]
        if self.calls[0].is_suspect and not self.question:  # The signs were in text that is no longer kept.
            return 2
        # Some libraries get JSON from a model by offering it one tool, which is never run.
        asked_in_vain = bool(last.output and last.output.requests) and not self.ran_tools
        weak_signs = asked_in_vain + is_yes_or_no(last)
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
    is_a_side_task.cache_clear()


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
        if is_asked_about_the_talk(call):
            return None
        if _has_voice_of(source, call) or voice == source.voice:
            return source
    line = latest.get(voice)
    if line is None or call.input_cut or not question_of(call):
        return line
    before = line.calls[-1]
    if before.input == call.input or extends(before, call) or not question_of(before):
        return line
    if prompt_of(before) != prompt_of(call) and is_verdict(before) != is_verdict(call):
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


def has_side_task(call: Operation) -> bool:
    """Says whether its prompt or its agent's name tells it to classify, check, rewrite or sum up what was said."""
    return is_a_side_task(prompt_of(call)[:_OPENING], call.agent)


@functools.lru_cache(256)  # A service has few prompts.
def is_a_side_task(opening: str, agent: str) -> bool:
    return bool(_SIDE_TASK.search(opening) or _SIDE_AGENT.search(agent))


def may_review(call: Operation) -> bool:
    """Says whether its instructions have any word of reviewing. It is a weak sign, as many agents' prompts have."""
    return bool(_REVIEWS.search(prompt_of(call) or question_of(call), 0, _OPENING)) or is_yes_or_no(call)


def is_asked_about_the_talk(call: Operation) -> bool:
    """Says whether the instruction is in the user's role. A real user may ask for a summary too."""
    question = question_of(call)
    is_bare = len(call.input) == 1
    return bool(_ABOUT_THE_TALK.search(question, 0, _OPENING) or (is_bare and _SIDE_TASK.match(question)))


def is_verdict(call: Operation) -> bool:
    """Says whether its answer is one for a program: a label, a ruling on safety, or JSON with nothing to say."""
    answer = _bare_answer(call)
    if answer.startswith(("{", "[")):
        value, _ = parse(answer)
        return isinstance(value, dict | list) and not _has_prose(value)
    return bool(_RULING.fullmatch(answer) or _LABEL.fullmatch(answer)) and not _YES_OR_NO.fullmatch(answer)


def is_yes_or_no(call: Operation) -> bool:
    return bool(_YES_OR_NO.fullmatch(_bare_answer(call)))


def _bare_answer(call: Operation) -> str:
    return _THINKING.sub("", answer_of(call)).strip().removeprefix("```json").strip("`\n ")


def _has_prose(value: Any, levels: int = 20) -> bool:
    if isinstance(value, dict) and levels:
        if any(isinstance(value.get(key), str) for key in _REPLY_KEYS):
            return True
        return any(_has_prose(item, levels - 1) for key, item in value.items() if not _EXPLAINS.search(key))
    if isinstance(value, list) and levels:
        return any(_has_prose(item, levels - 1) for item in value)
    return isinstance(value, str) and (value.count(" ") >= 2 or (len(value) > 8 and not value.isascii()))
