"""Joins the turns of a session into one conversation.

Every model call resends history, which may be windowed, summarised or edited. What is new in a call is therefore
found by position, after the model's own last message, and never by comparing texts: a user may say "yes" thrice.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from ingest.model import Message, Operation, Session, SessionKey, Step, StepKind, Turn
from ingest.sessions.ordering import order_operations, order_turns
from ingest.sessions.tool_calls import ToolCalls

_STEP_KINDS: dict[str, StepKind] = {"system": "system", "assistant": "assistant"}  # Any other role is the user's.


def build_session(key: SessionKey, turns: Iterable[Turn]) -> Session:
    """Returns the session that the turns make, in whatever order they are given. The turns are left unchanged."""
    ordered = order_turns(turns)
    operations_by_turn = [_copy_unanswered(order_operations(turn.operations)) for turn in ordered]
    _recover_outputs(chain.from_iterable(operations_by_turn))
    builder = _Builder()
    for number, operations in enumerate(operations_by_turn, 1):
        builder.add_turn(number, operations)

    attributes: dict[str, str] = {}
    for turn in reversed(ordered):  # The earliest turn's value wins.
        attributes.update(turn.attributes)
    opening = ordered[0]
    # A time after the turn was received comes from a wrong clock.
    start = min(opening.start, opening.received)
    ends = [min(turn.end, turn.received) for turn in ordered]
    return Session(
        key=key,
        version=opening.version,
        start=start,
        end=max(start, *ends),
        turns=ordered,
        steps=builder.steps,
        user_id=next((turn.user_id for turn in ordered if turn.user_id), ""),
        attributes=attributes,
    )


def _lacks_answer(operation: Operation) -> bool:
    return operation.kind == "model" and (operation.output is None or operation.output.text is None)


def _copy_unanswered(operations: list[Operation]) -> list[Operation]:
    """Swaps in copies of the calls that `_recover_outputs` may fill in, since it must leave the turn as it was."""
    return [replace(operation) if _lacks_answer(operation) else operation for operation in operations]


def _last_answer(messages: Sequence[Message]) -> int:
    """Returns the index of the model's last message, or -1 if there is none."""
    index = len(messages) - 1
    while index >= 0 and messages[index].role != "assistant":
        index -= 1
    return index


def _recover_outputs(operations: Iterable[Operation]) -> None:
    """Fills in a call's missing content from the next call's history, where that still holds it."""
    calls = [op for op in operations if op.kind == "model" and not op.inside_tool and not op.error]
    for call, later in reversed(list(pairwise(calls))):
        if not _lacks_answer(call) or later.input_cut:
            continue
        index = _last_answer(later.input)
        if index < 0:
            continue
        resent = later.input[index]
        if call.output is None or _tool_names(call.output) == _tool_names(resent):
            call.output = resent
            call.output_cut = False
            if not call.input or call.input_cut:
                call.input = later.input[:index]
                call.input_cut = False


def _tool_names(message: Message) -> list[str]:
    return [request.name for request in message.requests]


def _names_and_ids(message: Message) -> list[tuple[str, str]]:
    return [(request.name, request.call_id) for request in message.requests]


def _is_same_answer(resent: Message, answer: Message) -> bool:
    """Compares loosely, since libraries respace arguments and trim text when they put an answer in the history."""
    if resent == answer:
        return True
    if resent.requests or answer.requests:
        return _names_and_ids(resent) == _names_and_ids(answer)
    return (resent.text or "").strip() == (answer.text or "").strip()


@dataclass(slots=True)
class _Thread:
    """This is one line of conversation: the user's, or that of an agent inside a tool."""

    answer: Message | None = None
    started: bool = False
    fresh: int = 0  # The model's last message ended at this index of the previous input.
    pending: tuple[Message, ...] = ()  # These messages followed it.
    this_turn: dict[Message, int] = field(default_factory=dict)  # This counts each message's steps in the turn.

    def locate_new(self, call: Operation) -> tuple[int, int]:
        """Returns two indexes of a call's input: that of history which no span produced, and that of new messages."""
        messages = call.input
        fresh = _last_answer(messages) + 1
        if self.answer is not None:
            for index in reversed(range(fresh)):
                if messages[index].role == "assistant" and _is_same_answer(messages[index], self.answer):
                    return index + 1, fresh
        if not self.started:
            return 0, fresh
        if call.input_cut:  # All that came through is old.
            return len(messages), len(messages)
        return fresh, fresh

    def count_repeated(self, fresh: int, pending: tuple[Message, ...]) -> int:
        """Returns how many of the pending messages the last call was given too.

        That happens where the history leaves the model's messages out, and so only grows at its end.
        """
        known = len(self.pending)
        has_grown = fresh == self.fresh and len(pending) > known
        if has_grown and pending[:known] == self.pending:
            return known
        return 0


class _Builder:
    """Makes the steps of a conversation from its turns, which are added in order."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._threads: dict[str, _Thread] = defaultdict(_Thread)  # The key is `Operation.inside_tool`.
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
        """Adds the question and the answer as the agent's own span has them, where no model call shows them."""
        shown = [step for step in self.steps[begin:] if not step.internal and not step.inherited]
        question = agent.input[-1] if agent.input and not agent.input_cut else None
        if question and question.role == "user" and not any(step.kind == "user" for step in shown):
            index = begin
            while index < len(self.steps) and self.steps[index].kind == "system":
                index += 1
            self.steps.insert(index, Step(kind="user", id=f"{agent.span_id}-0", turn=turn, text=question.text))
        answers = [step for step in shown if step.kind == "assistant"]
        if agent.output and agent.output.text is not None:
            if not answers:
                step = Step(kind="assistant", id=agent.span_id, turn=turn, text=agent.output.text, agent=agent.agent)
                self.steps.append(step)
            elif answers[-1].text is None and not answers[-1].requests and agent.output.text:
                answers[-1].text = agent.output.text

    def _add_input(self, turn: int, call: Operation) -> None:
        """Adds what is new in a model call's input."""
        thread = self._threads[call.inside_tool]
        unseen, fresh = thread.locate_new(call)
        self._add_prompt(turn, call)
        self._add_history(turn, call, unseen, fresh)

        pending = tuple(message for message in call.input[fresh:] if message.role != "system")
        repeated = thread.count_repeated(fresh, pending)
        history_was_replaced = thread.answer is not None and fresh == 0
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
                step.inherited = history_was_replaced and index < len(pending) - 1
        for message, count in counts.items():
            thread.this_turn[message] = max(count, thread.this_turn.get(message, 0))
        thread.fresh = fresh
        thread.pending = pending
        thread.started = True

    def _add_prompt(self, turn: int, call: Operation) -> None:
        """Adds each agent's first system prompt only, since later ones mostly differ by a timestamp."""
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
            kind=_STEP_KINDS.get(message.role, "user"),
            id=f"{call.span_id}-{index}",
            turn=turn,
            text=message.text,
            agent=call.agent if message.role == "system" else "",
            requests=len(message.requests),
            internal=bool(call.inside_tool),
            before=call.span_id,
        )
        self.steps.append(step)
        return step

    def _add_answer(self, turn: int, call: Operation) -> None:
        answer = call.output
        if answer:
            requests = len(answer.requests)
        elif "tool" in call.finish_reason.lower():
            requests = 1
        else:
            requests = 0
        step = Step(
            kind="assistant",
            id=call.span_id,
            turn=turn,
            text=answer.text if answer else None,
            name=call.name,
            agent=call.agent,
            error=call.error,
            finish_reason=call.finish_reason,
            requests=requests,
            traced=True,
            internal=bool(call.inside_tool),
            cut=call.output_cut,
        )
        self.steps.append(step)
        if answer:
            self._tools.add_requests(step, answer, call)
        if not call.error:
            self._threads[call.inside_tool].answer = None if call.output_cut else answer
