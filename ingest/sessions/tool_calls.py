"""One step for each tool call, from up to three traces of it: the model's request, the tool's span, and the result
in the next model call's input."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Any

from ingest.common.values import canonical, parse
from ingest.model import Message, Operation, Step


def _values(arguments: str | None) -> Hashable:
    """The values of a call without their names, which some libraries leave off the tool's span."""
    value = parse(arguments)[0]
    items: Any = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return tuple(sorted(map(str, items)))


# Ways to pair a request with a span, from the surest to the last resort.
_PAIRINGS: tuple[Callable[[Step | Operation], Hashable], ...] = (
    lambda call: call.call_id and (call.name, call.call_id),
    lambda call: call.arguments and (call.name, canonical(call.arguments)),
    lambda call: call.arguments and (call.name, _values(call.arguments)),
    lambda call: call.name,
)


class ToolCalls:
    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._turn = 0
        self._runs: list[Operation] = []
        self._requested: list[Step] = []
        self._unpaired: dict[str, Step] = {}
        self._awaiting: dict[str, list[Step]] = defaultdict(list)  # by thread: calls whose result was not resent yet

    def start_turn(self, turn: int, runs: list[Operation]) -> None:
        self._turn, self._runs = turn, runs
        # A call may be asked for in one turn and run in the next, after the user has approved it.
        self._requested = [step for step in self._awaiting[""] if not step.traced and not step.inherited]
        self._unpaired = {}

    def add_requests(self, asker: Step, message: Message, call: Operation) -> None:
        steps = [
            Step(
                "tool",
                f"{asker.id}.{index}",
                asker.turn,
                None,
                name=request.name,
                agent=asker.agent,
                arguments=request.arguments,
                call_id=request.call_id,
                internal=asker.internal,
                inherited=asker.inherited,
                cut=asker.cut,
                before=asker.before,
            )
            for index, request in enumerate(message.requests)
            if request.name
        ]
        self._steps += steps
        if steps:
            self._awaiting[call.inside_tool] = steps.copy()
        if not asker.inherited:
            self._requested += steps

    def add_run(self, run: Operation) -> None:
        """A span is a step of its own until `end_turn` finds the request behind it."""
        kind: Any = run.kind
        step = Step(kind, run.span_id, self._turn, None, run.name, run.agent, internal=bool(run.inside_tool))
        _apply(run, step)
        self._steps.append(step)
        self._unpaired[run.span_id] = step

    def add_result(self, message: Message, call: Operation, is_new: bool) -> None:
        awaiting = self._awaiting[call.inside_tool]
        step = next((step for step in awaiting if step.call_id == message.call_id), None)
        step = step or next((step for step in awaiting if not (step.call_id and message.call_id)), None)
        if step:
            awaiting.remove(step)
        else:  # the request was not captured, but the span may have been
            step = next((s for s in self._unpaired.values() if s.call_id and s.call_id == message.call_id), None)
        if step and step.text is None:
            step.text, step.new_result = message.text, is_new
            step.error = step.error or ("error" if message.is_error else "")

    def end_turn(self) -> None:
        requests, runs = self._requested, self._runs
        for pairing in _PAIRINGS:
            if not (requests and runs):
                break
            queues: dict[Hashable, deque[Step]] = defaultdict(deque)
            for step in requests:
                queues[pairing(step)].append(step)
            left = []
            for run in runs:
                key = pairing(run)
                if key and queues[key]:
                    _apply(run, queues[key].popleft())
                    self._unpaired[run.span_id].id = ""
                else:
                    left.append(run)
            requests, runs = [step for step in requests if not step.traced], left
        if len(runs) < len(self._runs):
            begin = next(i for i in range(len(self._steps) - 1, -2, -1) if i < 0 or self._steps[i].turn < self._turn)
            self._steps[begin + 1 :] = [step for step in self._steps[begin + 1 :] if step.id]


def _apply(run: Operation, step: Step) -> None:
    step.traced = True
    step.error = run.error or step.error
    step.call_id = step.call_id or run.call_id
    if step.arguments is None or (step.cut and run.arguments):
        step.arguments = run.arguments
        step.cut = run.arguments is not None and parse(run.arguments)[1]
    # The span has the result as the tool gave it, where the history may have a Python repr; unless it was cut short.
    if (run.result is not None and not (step.text or "").startswith(run.result)) or step.text is None:
        step.text = run.result
