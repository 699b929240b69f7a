"""Detection of side calls: guardrails, classifiers, routers, query rewriters and summarisers.

Model calls are grouped into chains, each leading to one answer. Cues in a chain's prompt and output give it a score. A
chain is a side call if it loses to a rival, another chain about the same turn. If the evidence does not decide, both
stay in the conversation, so that nothing the user saw goes unchecked.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from ingest.common.values import parse
from ingest.model import Message, Operation, Turn
from ingest.sessions.histories import (
    answer_key,
    answer_of,
    asks_for_tools,
    extends,
    last_answer,
    prompt_of,
    question_of,
)

_DIGITS = re.compile(r"\d+")
_RIVAL_WINDOW = 8  # Chains on either side that are searched for rivals.
_OPENING = 200  # Leading characters of a prompt that are searched for its purpose.
_CHAT = r"(?:conversation|chat|dialog\w*|history|transcript)"
_WORDS = rf"(?:{_CHAT}|messages?|quer(?:y|ies)|input|intent|text|reply|response|(?:follow.up|user's|last) question|it)"
_SIDE_TASK = re.compile(
    rf"\b(?:classif(?:y|ies)|categori[sz]e|moderate|screen|route|rewrite|rephrase|reformulate|summari[sz]e|condense)s?"
    rf"(?: [\w']+){{0,3}}? {_WORDS}\b"
    rf"|\b(?:say|decide|check|determine) (?:whether|if) (?:the|this) (?:[\w']+ )?{_WORDS}\b"
    r"|guardrail|\b(?:classifier|moderator|standalone question|question self-contained)|\ba (?:\w+ )?router\b[.,:]"
    r"|\b(?:write|generate|give|create|suggest)\b.{0,25}\b(?:title|follow-up questions)\b|\bname th(?:is|e) (?:thread"
    r"|chat|conv)"
    r"|\b(?:update|extract)s?\b.{0,30}\bmemor(?:y|ies)\b|\bmemory manager\b"
    rf"|\bextracts?\b.{{0,30}}\bfacts\b.{{0,20}}\b(?:user|customer|{_CHAT})\b"
    r"|(?:分类|改写|审核|总结|概括).{0,8}(?:对话|消息|问题|意图)|(?:对话|消息|意图).{0,4}(?:分类|审核)",
    re.IGNORECASE,
)
_ABOUT_THE_CONVERSATION = re.compile(
    rf"\b(?:summari[sz]e|summary|tl;?dr|title|classify|condense)\b.{{0,40}}\b(?:{_CHAT}|above)\b", re.I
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


class Speaker(NamedTuple):
    """The identity behind a model call: its agent, and its prompt's opening or, with no prompt, its model."""

    agent: str
    is_guarded: bool
    prompt: str = ""
    model: str = ""


@dataclass(eq=False)
class Chain:
    """Model calls in one trace that continue one another and lead to one answer."""

    trace: int
    speaker: Speaker
    source: "Chain | None"  # The chain whose answer is the last one in the first call's history.
    calls: list[Operation] = field(default_factory=list)
    is_shown: bool = False  # The answer is in a later trace's history, or on the enclosing agent span.
    is_skipped: bool = False  # A later trace continues from `source`, bypassing this chain.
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
        lost_its_prompt = bool(self.speaker.prompt) and opening_roles == ["user"]
        is_so_asked = (
            (is_no_turn or lost_its_prompt) and len(self.calls) == 1 and is_asked_about_the_conversation(self.calls[0])
        )
        return is_so_asked or has_side_task(self.calls[0])

    @cached_property
    def side_call_score(self) -> int:
        """The weighted cues that the chain is a side call, minus 2 if it ran tools. From 2 up, it is a suspect."""
        last = self.calls[-1]
        if self.calls[0].is_suspect and not self.question:  # The cues were in text that was not stored.
            return 2
        # Some libraries get JSON from a model by offering it one tool, which is never run.
        has_unrun_request = bool(last.output and last.output.requests) and not self.ran_tools
        weak_cues = has_unrun_request + is_yes_or_no(last)
        return 3 * self.is_verdict + 2 * self.has_side_task + weak_cues - 2 * self.ran_tools

    @property
    def is_suspect(self) -> bool:
        return self.side_call_score >= 2

    def shares_an_agent_with(self, other: "Chain") -> bool:
        return bool(self.calls[0].within) and self.calls[0].within == other.calls[0].within and other.is_shown

    def is_given_the_answer_of(self, other: "Chain") -> bool:
        last = self.calls[-1]
        return bool(other.answer) and other.answer in question_of(last) and other.calls[-1].end <= last.start

    def quotes(self, text: str) -> bool:
        return bool(text) and any(text in (message.text or "") for message in self.calls[0].input)


def speaker_of(call: Operation) -> Speaker:
    # Dates and retrieved text change from turn to turn, and mostly come after the first words.
    if opening := prompt_of(call)[:60]:
        return Speaker(call.agent, call.guarded, prompt=_DIGITS.sub("", opening.partition("\n")[0]) or "\n")
    return Speaker(call.agent, call.guarded, model=call.name)


def forget_prompts() -> None:
    """Clear the cache of prompt openings, which may name a user who is being erased."""
    _is_side_task.cache_clear()


def find_chains(traces: Sequence[Turn]) -> list[Chain]:
    """Group the model calls that are not already internal into chains, ordered by start time."""
    chains: list[Chain] = []
    by_answer: dict[Hashable, Chain] = {}
    for number, trace in enumerate(traces):
        latest: dict[Speaker, Chain] = {}
        first_of_trace = len(chains)
        for call in trace.operations:
            if call.kind != "model" or call.is_internal:
                continue
            source = _source_of(call, by_answer)
            speaker = speaker_of(call)
            chain = _chain_continued_by(call, speaker, source, number, latest)
            if chain is None:
                chain = _new_chain(call, speaker, source, number)
                chains.append(chain)
            elif asks_for_tools(chain.calls[-1]):
                chain.ran_tools = True
            chain.calls.append(call)
            latest[speaker] = chain
            if call.output:
                by_answer[answer_key(call.output)] = chain
                for request in call.output.requests:
                    by_answer["call", request.call_id] = chain
        _mark_from_own_trace(trace, chains[first_of_trace:])
    _mark_from_later_traces(chains)
    return chains


def _source_of(call: Operation, by_answer: dict[Hashable, Chain]) -> Chain | None:
    index = last_answer(call.input)
    if index >= 0 and (resent := answer_key(call.input[index])) and resent in by_answer:
        return by_answer[resent]
    # Where the provider keeps the history, a call is given only the results.
    results = [message for message in call.input[index + 1 :] if message.role == "tool" and message.call_id]
    return by_answer.get(("call", results[0].call_id)) if results else None


def _chain_continued_by(
    call: Operation, speaker: Speaker, source: Chain | None, trace: int, latest: dict[Speaker, Chain]
) -> Chain | None:
    if source and source.trace == trace:
        if asks_for_tools(source.calls[-1]):  # After a handoff, another speaker continues the chain.
            return source
        if is_asked_about_the_conversation(call):
            return None
        if _has_speaker_of(source, call) or speaker == source.speaker:
            return source
    chain = latest.get(speaker)
    if chain is None or call.input_cut or not question_of(call):
        return chain
    before = chain.calls[-1]
    if before.input == call.input or extends(before, call) or not question_of(before):
        return chain
    if prompt_of(before) != prompt_of(call) and is_verdict(before) != is_verdict(call):
        return None  # The two prompts only begin alike.
    return chain if speaker.prompt else None


def _has_speaker_of(source: Chain, call: Operation) -> bool:
    """Return whether a call with no prompt is by the same speaker. A history window may have dropped the prompt."""
    before = source.calls[-1]
    is_same = (before.agent, before.name, before.guarded) == (call.agent, call.name, call.guarded)
    return is_same and not prompt_of(call)


def _new_chain(call: Operation, speaker: Speaker, source: Chain | None, trace: int) -> Chain:
    if source and source.trace != trace and _has_speaker_of(source, call):
        return Chain(trace, source.speaker, source)
    return Chain(trace, speaker, source)


def _mark_from_later_traces(chains: list[Chain]) -> None:
    latest_successors: dict[Chain, Chain] = {}
    for chain in chains:
        if chain.source and chain.source.trace != chain.trace:
            chain.source.is_shown = True
            if chain.source in latest_successors:
                latest_successors[chain.source].is_skipped = True
            latest_successors[chain.source] = chain


def _mark_from_own_trace(trace: Turn, chains: list[Chain]) -> None:
    tools_run = {operation.name for operation in trace.operations if operation.kind == "tool"}
    agents = {operation.span_id: operation for operation in trace.operations if operation.kind == "agent"}
    chains_under = Counter(chain.calls[-1].within for chain in chains) if agents else {}
    for chain in chains:
        last = chain.calls[-1]
        requests = last.output.requests if last.output else ()
        chain.ran_tools |= any(request.name in tools_run for request in requests)
        # An agent with a single chain returns that chain's answer whatever its purpose, so that is no evidence.
        if last.within in agents and chains_under[last.within] > 1:
            given = answer_of(agents[last.within])
            is_given = given and chain.answer and (given in chain.answer or chain.answer in given)
            chain.is_shown |= bool(is_given) and (given == chain.answer or not chain.is_verdict)


def mark_side_calls(traces: Sequence[Turn], is_named: bool) -> None:
    """Set `aside` on the side calls of ordered traces, and `is_suspect` on calls that look like side calls.

    `is_named` says whether the traces have a session id.
    """
    chains = find_chains(traces)
    for chain in _side_chains(chains, is_named):
        _mark_aside(chain)
    for chain in chains:
        chain.calls[0].is_suspect = chain.is_suspect
    for trace in traces:
        _mark_agents_aside(trace)


def _side_chains(chains: list[Chain], is_named: bool) -> set[Chain]:
    rivals = {}
    for index, chain in enumerate(chains):
        nearby = chains[max(0, index - _RIVAL_WINDOW) : index + _RIVAL_WINDOW + 1]
        if not chain.is_suspect:  # Only a suspect can be about another trace of the same speaker.
            nearby = [other for other in nearby if other.trace == chain.trace or other.speaker != chain.speaker]
        rivals[chain] = [other for other in nearby if other is not chain and _is_about(chain, other)]
    shown_speakers = {chain.speaker for chain in chains if chain.is_shown}
    passed_over = {chain.speaker for chain in chains if any(rival.is_shown for rival in rivals[chain])} - shown_speakers
    has_plain_reply = any(not chain.speaker.is_guarded and not chain.is_suspect for chain in chains)

    side: set[Chain] = set()
    followed: set[Chain] = set()  # Chains that a user-facing chain of the same trace continues.
    # Decide later chains first: a chain is user-facing if a user-facing one continues it.
    for chain in reversed(chains):
        if chain.speaker.is_guarded:
            # Some guardrail libraries wrap the agent's own call, which then gives a conversation its only replies.
            may_be_the_reply = chain.speaker in shown_speakers or (
                is_named and not has_plain_reply and not chain.is_suspect
            )
            is_side = chain.is_verdict or not may_be_the_reply
        elif chain.is_verdict and chain.speaker in passed_over:
            is_side = True  # In a turn that a guardrail blocked, there is no reply for it to lose to.
        elif not chain.is_verdict and chain in followed:
            is_side = False
        else:
            is_side = any(_loses(chain, rival, passed_over) for rival in rivals[chain] if rival not in side)
        if is_side:
            side.add(chain)
        elif chain.source and chain.source.trace == chain.trace:
            followed.add(chain.source)
    return side


def _is_about(chain: Chain, other: Chain) -> bool:
    """Return whether `chain` concerns the same turn as `other`, which makes `other` its rival."""
    is_same_trace = chain.trace == other.trace
    if not (chain.question and other.question):  # A question was not captured, or is no longer kept.
        continues_conversation = (
            not is_same_trace and last_answer(chain.calls[0].input) >= 0 and not chain.has_side_task
        )
        return chain.is_suspect and not other.is_suspect and not continues_conversation
    if chain.has_side_task and (is_same_trace or chain.quotes(other.question) or chain.quotes(other.answer)):
        return True
    if is_same_trace and (chain.is_verdict or chain.shares_an_agent_with(other) or chain.is_given_the_answer_of(other)):
        return True
    has_same_past = chain.source in (None, other.source)
    is_given_its_words = other.question in chain.question or (other.answer and other.answer in chain.question)
    leads_to_it = is_same_trace and chain.question in other.question
    return has_same_past and bool(is_given_its_words or leads_to_it)


def _loses(chain: Chain, rival: Chain, passed_over: set[Speaker]) -> bool:
    """Return whether `rival` has the better claim to be the reply."""
    if chain.is_shown:  # A guardrail with memory resends its own verdicts too.
        return rival.is_shown and chain.is_verdict and not rival.is_verdict
    if rival.is_shown:
        return chain.calls[-1].output is not None or chain.is_suspect or chain.is_given_the_answer_of(rival)
    if (chain.speaker in passed_over) != (rival.speaker in passed_over):
        return chain.speaker in passed_over
    if chain.is_given_the_answer_of(rival) and not rival.is_suspect and _only_comments(chain, rival):
        return True
    if chain.is_suspect or rival.is_suspect:
        return chain.side_call_score > rival.side_call_score
    # An earlier answer that the later call never receives was not for the user.
    comes_before = chain.trace == rival.trace and chain.calls[-1].end <= rival.calls[0].start
    has_answered = bool(chain.answer) or chain.side_call_score > 0
    is_heard = rival.quotes(chain.answer) and chain.answer not in prompt_of(
        rival.calls[0]
    )  # A plan goes in the prompt.
    return comes_before and has_answered and not chain.ran_tools and not is_heard


def _only_comments(chain: Chain, rival: Chain) -> bool:
    """Return whether a chain only reviews the rival's answer, rather than polishing a draft or following a plan."""
    draft = set(rival.answer.lower().split())
    gives_it_back = 2 * len(draft.intersection(chain.answer.lower().split())) >= len(draft)
    return may_review(chain.calls[0]) and not (gives_it_back or chain.ran_tools or chain.quotes(rival.question))


def _mark_aside(chain: Chain) -> None:
    for call in chain.calls:
        call.aside = True
    last = chain.calls[-1]
    if last.output and last.output.requests and not chain.ran_tools:
        last.output = Message("assistant", last.output.requests[0].arguments)


def _mark_agents_aside(trace: Turn) -> None:
    """Mark an agent run as a side call if all its calls are, unless it answered the user itself, as with a refusal."""
    calls = [call for call in trace.operations if call.kind == "model" and not call.inside_tool]
    if not any(call.aside for call in calls):
        return
    for agent in trace.operations:
        own = [call for call in calls if call.within == agent.span_id]
        if own and all(call.aside for call in own):
            agent.aside |= answer_of(agent) in ("", answer_of(own[-1])) or is_verdict(agent)


def has_side_task(call: Operation) -> bool:
    """Return whether the prompt or agent name says to classify, check, rewrite or summarise the conversation."""
    return _is_side_task(prompt_of(call)[:_OPENING], call.agent)


@lru_cache(256)  # A service has few prompts.
def _is_side_task(opening: str, agent: str) -> bool:
    return bool(_SIDE_TASK.search(opening) or _SIDE_AGENT.search(agent))


def may_review(call: Operation) -> bool:
    """Return whether the instructions mention reviewing. A weak cue, since many agents' prompts do."""
    return bool(_REVIEWS.search(prompt_of(call) or question_of(call), 0, _OPENING)) or is_yes_or_no(call)


def is_asked_about_the_conversation(call: Operation) -> bool:
    """Return whether the user message asks for a summary, title or label. A weak cue, since real users do too."""
    question = question_of(call)
    is_bare = len(call.input) == 1
    return bool(_ABOUT_THE_CONVERSATION.search(question, 0, _OPENING) or (is_bare and _SIDE_TASK.match(question)))


def is_verdict(call: Operation) -> bool:
    """Return whether the output is meant for a program: a label, a safety ruling, or JSON without prose."""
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
