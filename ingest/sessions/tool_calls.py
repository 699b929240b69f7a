"""Joining of the records of a tool call into one step.

There are up to three: the model's request, the tool's span, and the result in the next model call's input.
"""

import ast
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Any

from ingest.common.values import as_text, canonical, parse
from ingest.dialects.errors import CANCELLED
from ingest.model import NOT_SHOWN, Message, Operation, ServedCall, Step, ToolRequest


def _argument_values(arguments: str | None) -> Hashable:
    """Return a call's argument values without their names, which some libraries omit from the tool span."""
    value, _ = parse(arguments)
    if isinstance(value, dict):
        values = list(value.values())
    elif isinstance(value, list):
        values = value
    else:
        values = [value]
    return tuple(sorted(map(str, values)))


# Keys for matching a request to a span, most reliable first.
_PAIRINGS: tuple[Callable[[Step | Operation], Hashable], ...] = (
    lambda call: call.call_id and (call.name, call.call_id),
    lambda call: call.arguments and (call.name, canonical(call.arguments)),
    lambda call: call.arguments and (call.name, _argument_values(call.arguments)),
    lambda call: call.name,
)


class ToolCalls:
    """A builder that appends tool steps to a shared list. Bracket each turn with `start_turn` and `end_turn`."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._turn = 0
        self._runs: list[Operation] = []
        self._requested: list[Step] = []
        self._unpaired: dict[str, Step] = {}
        # Calls whose result has not been resent yet, by `Operation.thread`.
        self._awaiting: dict[str, list[Step]] = defaultdict(list)

    def start_turn(self, turn: int, runs: list[Operation]) -> None:
        self._turn = turn
        self._runs = runs
        # A call may be asked for in one turn and run in the next, after the user has approved it.
        self._requested = [step for step in self._awaiting[""] if not step.traced and not step.inherited]
        self._unpaired = {}

    def add_requests(self, asker: Step, message: Message, call: Operation) -> None:
        """Add a step for each tool call that a model message requests. `asker` is that message's step."""
        named = [(index, request) for index, request in enumerate(message.requests) if request.name]
        steps = [_step_of(asker, f"{asker.id}.{index}", request) for index, request in named]
        self._steps += steps
        if steps:
            self._awaiting[call.thread] = steps.copy()
        if not asker.inherited:
            self._requested += steps

    def add_served(self, answer: Step, message: Message, call: Operation) -> None:
        """Add a step for each tool call that the provider ran, or complete the pending step with the same call id."""
        awaiting = self._awaiting[call.thread]
        for index, served in enumerate(message.served):
            step = next((step for step in awaiting if step.call_id and step.call_id == served.call_id), None)
            if step:  # Pending from an earlier response: it needed approval, or the provider paused.
                awaiting.remove(step)
            elif served.name:
                step = _step_of(answer, f"{answer.id}:{index}", served)
                self._steps.append(step)
            else:
                continue
            step.text = served.result
            step.error = "error" if served.is_error else ""
            step.unread = served.result == NOT_SHOWN
            if served.result is None and not served.is_error:
                awaiting.append(step)

    def add_run(self, run: Operation) -> None:
        """Add a step for a tool or retrieval span. `end_turn` merges it into the matching request, if there is one."""
        kind: Any = run.kind
        step = Step(
            kind=kind,
            id=run.span_id,
            turn=self._turn,
            text=None,
            name=run.name,
            agent=run.agent,
            internal=run.is_internal or run.guarded,
        )
        _fill_from_run(step, run)
        self._steps.append(step)
        self._unpaired[run.span_id] = step

    def add_result(self, message: Message, call: Operation, is_new: bool) -> None:
        """Copy a tool result from a model input into its call's step, unless the step already has a result."""
        step = self._take_step_for(message, self._awaiting[call.thread])
        if step and step.text is None:
            step.text = message.text
            step.new_result = is_new
            if message.is_error and not step.error:
                step.error = "error"

    def _take_step_for(self, result: Message, awaiting: list[Step]) -> Step | None:
        """Return the step that a result belongs to, removing it from `awaiting`."""
        for step in awaiting:
            if step.call_id == result.call_id and result.tool_name in ("", step.name):
                awaiting.remove(step)
                return step
        for step in awaiting:  # Where either side has no id, results come in the order of the calls.
            if not step.call_id or not result.call_id:
                awaiting.remove(step)
                return step
        for step in self._unpaired.values():  # The request was not captured, but the span may have been.
            if step.call_id and step.call_id == result.call_id:
                return step
        return None

    def end_turn(self) -> None:
        """Merge each of the turn's tool spans into its matching request, where there is one."""
        requests = self._requested
        runs = self._runs
        for pairing in _PAIRINGS:
            if not (requests and runs):
                break
            queues: dict[Hashable, deque[Step]] = defaultdict(deque)
            for step in requests:
                queues[pairing(step)].append(step)
            runs_left = []
            for run in runs:
                key = pairing(run)
                if key and queues[key]:
                    _fill_from_run(queues[key].popleft(), run)
                    self._unpaired[run.span_id].id = ""  # Marks the span's own step for removal.
                else:
                    runs_left.append(run)
            requests = [step for step in requests if not step.traced]
            runs = runs_left
        if len(runs) < len(self._runs):
            self._drop_merged_steps()

    def _drop_merged_steps(self) -> None:
        begin = len(self._steps)
        while begin > 0 and self._steps[begin - 1].turn >= self._turn:
            begin -= 1
        self._steps[begin:] = [step for step in self._steps[begin:] if step.id]


def _step_of(asker: Step, step_id: str, call: ToolRequest | ServedCall) -> Step:
    return Step(
        kind="tool",
        id=step_id,
        turn=asker.turn,
        text=None,
        name=call.name,
        agent=asker.agent,
        arguments=call.arguments,
        call_id=call.call_id,
        internal=asker.internal,
        inherited=asker.inherited,
        cut=asker.cut,
        before=asker.before,
    )


def _fill_from_run(step: Step, run: Operation) -> None:
    step.traced = True
    if run.error_type != CANCELLED:
        step.error = run.error or step.error
    step.call_id = step.call_id or run.call_id
    if step.arguments is None or (step.cut and run.arguments):
        step.arguments = run.arguments
        step.cut = run.arguments is not None and parse(run.arguments)[1]
    elif run.arguments and run.arguments != step.arguments:
        step.arguments = _arguments_that_ran(step.arguments, run.arguments)
    # Prefer the span's result, unless it is truncated: the history may have only a Python repr.
    if step.text is None or (run.result is not None and not step.text.startswith(run.result)):
        step.text = run.result


def _arguments_that_ran(requested: str, traced: str) -> str:
    """Return the arguments that the tool ran with: the model's, unless the span shows an edit, such as a reviewer's.

    A span shows no edit if it has only the values without their parameter names, or only a wrapper function's
    unrelated arguments.
    """
    asked, _ = parse(requested)
    ran, is_cut = parse(traced)
    if isinstance(ran, str) and ran.startswith("{'"):
        try:
            ran = ast.literal_eval(ran)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return requested
    if is_cut or not isinstance(asked, dict) or ran == asked or list(asked.values()) in ([ran], [traced]):
        return requested
    if isinstance(ran, dict):
        return requested if (asked and ran.keys().isdisjoint(asked)) or not ran else as_text(ran) or requested
    # The framework's context object may precede the positional arguments.
    is_positional = isinstance(ran, list) and (len(ran) == len(asked) or len(ran) > len(asked) > 1)
    values = ran[-len(asked) :] if is_positional else [ran]
    changed = [name for name, value in asked.items() if not any(_is_same(value, other) for other in values)]
    new = [other for other in values if not any(_is_same(value, other) for value in asked.values())]
    is_all_there = is_positional and all(value in ran for value in asked.values())
    if len(values) != len(asked) or not changed or len(changed) != len(new) or is_all_there:
        return requested
    return as_text(asked | dict(zip(changed, new, strict=True))) or requested


def _is_same(asked: object, traced: object) -> bool:
    """Return whether two values are equal, allowing for an exporter that truncated the traced one."""
    return str(asked) == str(traced) or (len(str(traced)) > 50 and str(asked).startswith(str(traced)))
