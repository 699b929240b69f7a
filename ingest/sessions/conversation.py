"""Turns into one conversation.

Every model call resends history, which may be windowed, summarised or edited. What is new in a call is therefore
found by position, after the model's own last message, and never by comparing texts: a user may say "yes" thrice.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from ingest.model import Message, Operation, Session, SessionKey, Step, Turn
from ingest.sessions.tool_calls import ToolCalls


def build_session(key: SessionKey, turns: Iterable[Turn]) -> Session:
    ordered = _in_order(list(turns))
    timeline = [(number, _by_time(turn.operations)) for number, turn in enumerate(ordered, 1)]
    _recover_outputs([operation for _, operations in timeline for operation in operations])
    builder = _Builder()
    for number, operations in timeline:
        builder.add_turn(number, operations)
    opening = ordered[0]
    start = min(opening.start, opening.received)  # a time in the future is a wrong clock
    return Session(
        key=key,
        version=opening.version,
        start=start,
        end=max(start, *(min(turn.end, turn.received) for turn in ordered)),
        turns=ordered,
        steps=builder.steps,
        user_id=next((turn.user_id for turn in ordered if turn.user_id), ""),
        attributes={name: value for turn in reversed(ordered) for name, value in turn.attributes.items()},
    )


def _by_time(operations: list[Operation]) -> list[Operation]:
    """By start. Some SDKs count whole milliseconds, so ties are common; the longer history is the later."""
    ordered = sorted(operations, key=lambda op: (op.start, op.end, len(op.input)))
    # `_recover_outputs` fills in those with no answer, and must leave the turn itself as it was.
    return [replace(op) if op.kind == "model" and (not op.output or op.output.text is None) else op for op in ordered]


def _in_order(turns: list[Turn]) -> list[Turn]:
    """By the clock, unless each turn's history continues another's: hosts' clocks can be hours apart."""
    turns.sort(key=lambda turn: (min(turn.start, turn.received), turn.start, turn.trace_id))
    histories = {}
    for turn in turns:
        inputs = [op.input for op in turn.operations if op.kind == "model" and not op.inside_tool and not op.input_cut]
        histories[turn.trace_id] = [message for message in max(inputs, key=len, default=()) if message.role != "system"]
    chain = sorted(turns, key=lambda turn: len(histories[turn.trace_id]))
    links = pairwise(histories[turn.trace_id] for turn in chain)
    return chain if all(0 < len(a) < len(b) and a == b[: len(a)] for a, b in links) else turns


def _last_answer(messages: Sequence[Message]) -> int:
    at = len(messages) - 1
    while at >= 0 and messages[at].role != "assistant":
        at -= 1
    return at


def _recover_outputs(operations: list[Operation]) -> None:
    """Where a call's content is missing, the next call's history may still hold it."""
    calls = [op for op in operations if op.kind == "model" and not op.inside_tool and not op.error]
    for call, later in reversed(list(pairwise(calls))):
        known = call.output
        if (known and known.text is not None) or later.input_cut or (at := _last_answer(later.input)) < 0:
            continue
        found = later.input[at]
        if known is None or [request.name for request in known.requests] == [r.name for r in found.requests]:
            call.output, call.output_cut = found, False
            if not call.input or call.input_cut:
                call.input, call.input_cut = later.input[:at], False


def _is_same_answer(a: Message, b: Message) -> bool:
    """Libraries respace arguments and trim text between an output and its place in the history."""
    if a == b:
        return True
    if a.requests or b.requests:
        return [request[:2] for request in a.requests] == [request[:2] for request in b.requests]
    return (a.text or "").strip() == (b.text or "").strip()


@dataclass(slots=True)
class _Thread:
    """One line of conversation: the user's, or that of an agent inside a tool."""

    answer: Message | None = None
    started: bool = False
    fresh: int = 0  # where the model's last message ended in the previous input
    pending: tuple[Message, ...] = ()  # and what followed it
    this_turn: dict[Message, int] = field(default_factory=dict)


class _Builder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._threads: dict[str, _Thread] = defaultdict(_Thread)
        self._tools = ToolCalls(self.steps)
        self._prompted: set[str] = set()

    def add_turn(self, turn: int, operations: list[Operation]) -> None:
        self._threads[""].this_turn.clear()
        begin = len(self.steps)
        runs = [operation for operation in operations if operation.kind == "tool"]
        self._tools.start_turn(turn, runs)
        for operation in operations:
            if operation.kind == "model":
                self._add_input(turn, operation)
                self._add_answer(turn, operation)
            elif operation.kind != "agent":
                self._tools.add_run(operation)
        self._tools.end_turn()
        for operation in operations:
            if operation.kind == "agent":
                self._add_from_agent(turn, operation, begin)

    def _add_from_agent(self, turn: int, agent: Operation, begin: int) -> None:
        """The question and the answer as the agent's own span has them, where no model call shows them."""
        shown = [step for step in self.steps[begin:] if not step.internal and not step.inherited]
        question = agent.input[-1] if agent.input and not agent.input_cut else None
        if question and question.role == "user" and not any(step.kind == "user" for step in shown):
            at = next((i for i in range(begin, len(self.steps)) if self.steps[i].kind != "system"), len(self.steps))
            self.steps.insert(at, Step("user", f"{agent.span_id}-0", turn, question.text))
        answers = [step for step in shown if step.kind == "assistant"]
        if agent.output and agent.output.text is not None:
            if not answers:
                self.steps.append(Step("assistant", agent.span_id, turn, agent.output.text, agent=agent.agent))
            elif answers[-1].text is None and not answers[-1].requests and agent.output.text:
                answers[-1].text = agent.output.text

    def _add_input(self, turn: int, call: Operation) -> None:
        thread, messages = self._threads[call.inside_tool], call.input
        fresh = _last_answer(messages) + 1
        # History that no span of ours produced starts after the last answer that we know.
        unseen = fresh if thread.started else 0
        if thread.answer is not None:
            answers = (i for i in range(fresh - 1, -1, -1) if messages[i].role == "assistant")
            anchor = next((i for i in answers if _is_same_answer(messages[i], thread.answer)), None)
            if anchor is not None:
                unseen = anchor + 1
            elif call.input_cut:
                unseen = fresh = len(messages)  # all that came through is old
        elif call.input_cut and thread.started:
            unseen = fresh = len(messages)
        self._add_prompt(turn, call)
        self._add_history(turn, call, unseen, fresh)

        pending = tuple(message for message in messages[fresh:] if message.role != "system")
        # A history that leaves the model's messages out repeats what the last call was given.
        continues = fresh == thread.fresh and thread.pending == pending[: len(thread.pending)] != pending
        repeated = len(thread.pending) if continues else 0
        counts: dict[Message, int] = {}
        for index, message in enumerate(pending):
            if message.role == "tool":
                if index >= repeated:
                    self._tools.add_result(message, call, is_new=True)
                continue
            counts[message] = counts.get(message, 0) + 1
            # Retries and side calls within a turn are given the same user message again.
            if index >= repeated and counts[message] > thread.this_turn.get(message, 0):
                step = self._add_message(turn, call, fresh + index, message)
                step.cut = call.input_cut
                # Where the whole history was replaced, what leads up to the user's message is a summary of it.
                step.inherited = thread.answer is not None and fresh == 0 and index < len(pending) - 1
        for message, count in counts.items():
            thread.this_turn[message] = max(count, thread.this_turn.get(message, 0))
        thread.fresh, thread.pending, thread.started = fresh, pending, True

    def _add_prompt(self, turn: int, call: Operation) -> None:
        """Each agent's first system prompt. Later ones mostly differ by a timestamp."""
        if call.agent not in self._prompted:
            for index, message in enumerate(call.input):
                if message.role == "system":
                    self._prompted.add(call.agent)
                    self._add_message(turn, call, index, message)

    def _add_history(self, turn: int, call: Operation, start: int, stop: int) -> None:
        for index in range(start, stop):
            message = call.input[index]
            if message.role == "tool":
                self._tools.add_result(message, call, is_new=False)
            elif message.role != "system":
                step = self._add_message(turn, call, index, message)
                step.inherited = True
                self._tools.add_requests(step, message, call)

    def _add_message(self, turn: int, call: Operation, index: int, message: Message) -> Step:
        step = Step(
            "system" if message.role == "system" else "assistant" if message.role == "assistant" else "user",
            f"{call.span_id}-{index}",
            turn,
            message.text,
            agent=call.agent if message.role == "system" else "",
            requests=len(message.requests),
            internal=bool(call.inside_tool),
            before=call.span_id,
        )
        self.steps.append(step)
        return step

    def _add_answer(self, turn: int, call: Operation) -> None:
        answer = call.output
        step = Step(
            "assistant",
            call.span_id,
            turn,
            answer.text if answer else None,
            name=call.name,
            agent=call.agent,
            error=call.error,
            finish_reason=call.finish_reason,
            requests=len(answer.requests) if answer else int("tool" in call.finish_reason.lower()),
            traced=True,
            internal=bool(call.inside_tool),
            cut=call.output_cut,
        )
        self.steps.append(step)
        if answer:
            self._tools.add_requests(step, answer, call)
        if not call.error:
            self._threads[call.inside_tool].answer = answer if answer and not call.output_cut else None
