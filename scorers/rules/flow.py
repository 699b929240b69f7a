"""Rules on a session's overall flow: budgets, loops, routing, and progress through goals."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from ingest.common.config import Duration, Pattern, Section, ToolNames, compiled, is_named
from ingest.common.values import canonical
from ingest.model import Operation, Step
from scorers.prices import Price, price_of
from scorers.rules.base import Rule
from scorers.rules.tools import has_known_outcome, is_error
from scorers.scope import Level, Scope, When
from scorers.verdict import NO_CONTENT, PASS, Finding

_LONGEST_CYCLE = 4
UNTIMED = 0.002  # Seconds. A shorter model call has synthetic timestamps, as those from chat files do.


class _Spending(NamedTuple):
    name: str
    limit: float | None
    spent: float
    is_complete: bool  # False if `spent` is only a lower bound.


class Budget(Rule):
    """Fail when calls, tokens, time or cost exceed a limit."""

    level: ClassVar[Level] = "session"
    reads_text: ClassVar[bool] = False

    tool_calls: int | None = Field(None, ge=0)
    model_calls: int | None = Field(None, ge=0)
    tokens: int | None = Field(None, ge=0)
    time: Duration | None = None
    cost: float | None = Field(None, ge=0)
    prices: dict[str, Price] = {}

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        limits = (self.tool_calls, self.model_calls, self.tokens, self.time, self.cost)
        if all(limit is None for limit in limits) or (self.cost is not None and not self.prices):
            raise ValueError("give a limit: tool_calls, model_calls, tokens, time, or cost with its prices")
        return self

    def why_it_cannot_fail(self, level: Level, when: When) -> str:
        return "a step has only one model call" if level == "step" and self.model_calls else ""

    def check(self, scope: Scope) -> Iterator[Finding]:
        for name, limit, spent, is_complete in self._spendings(scope):
            if limit is None:
                continue
            if spent > limit:
                rationale = f"{name}: {spent:g}, against a budget of {limit:g}."
                yield Finding("fail", f"over_{name}", rationale, scope.steps[-1].id)
            elif is_complete:
                yield PASS
            else:
                yield Finding("unknown", "no_usage", f"Not all {name} could be counted.")

    def _spendings(self, scope: Scope) -> list[_Spending]:
        operations = scope.indexed.operations
        answers = scope.own("assistant")
        tool_calls = len(scope.own("tool"))
        if scope.level == "step" and tool_calls:
            # At step level, count the model's whole message, with all its parallel calls.
            (step,) = scope.steps
            answers = list(filter(None, [scope.indexed.asker_of(step)]))
            tool_calls = scope.indexed.count_sent_with(step)
        calls = [operations[step.id] for step in answers if step.traced and step.id in operations]
        has_usage = all(call.input_tokens or call.error for call in calls)
        tokens = sum(call.input_tokens + call.output_tokens for call in calls)
        costs = [self._cost_of(call) for call in calls]
        known_cost = sum(cost for cost in costs if cost is not None)
        # Time between turns is the user's, and is not counted.
        turn_numbers = {step.turn for step in scope.steps}
        turns = [scope.session.turns[number - 1] for number in turn_numbers]
        seconds = sum(timed.end - timed.start for timed in (calls if scope.level == "step" else turns))
        is_timed = not calls or any(call.end - call.start > UNTIMED for call in calls)
        return [
            _Spending("tool_calls", self.tool_calls, tool_calls, is_complete=not scope.hides_tool_calls()),
            _Spending("model_calls", self.model_calls, len(calls), is_complete=True),
            _Spending("tokens", self.tokens, tokens, is_complete=has_usage),
            _Spending("time", self.time, seconds, is_complete=is_timed),
            _Spending("cost", self.cost, known_cost, is_complete=has_usage and None not in costs),
        ]

    def _cost_of(self, call: Operation) -> float | None:
        price = price_of(call.name, self.prices)
        return price.cost_of(call) if price else None


class Loop(Rule):
    """Fail when a call, a reply, or a cycle of up to four of them occurs `repeats` times in a row."""

    level: ClassVar[Level] = "session"
    needs_several_steps: ClassVar[bool] = True

    repeats: int = Field(3, ge=2)

    def check(self, scope: Scope) -> Iterator[Finding]:
        yield NO_CONTENT if scope.hides_tool_calls() else PASS
        for steps in (scope.own("tool"), scope.final_replies()):
            acts = [_act(step) for step in steps]
            if None in acts and len(acts) >= self.repeats:
                yield NO_CONTENT
            for period in range(1, _LONGEST_CYCLE + 1):
                end = self._end_of_loop(acts, period)
                if end is not None:
                    rationale = f"A cycle of {period} came {self.repeats} times running, up to turn {steps[end].turn}."
                    yield Finding("fail", "loop", rationale, steps[end].id)
                    return

    def _end_of_loop(self, acts: list[tuple[str, str] | None], period: int) -> int | None:
        """Return the index at which a cycle of length `period` first reaches `repeats`, or None."""
        needed = period * (self.repeats - 1)
        run = 0
        for index in range(period, len(acts)):
            is_repeat = acts[index] is not None and acts[index] == acts[index - period]
            run = run + 1 if is_repeat else 0
            if run >= needed:
                return index
        return None


def _act(step: Step) -> tuple[str, str] | None:
    """Return a call's or reply's comparison key, or None if its content is missing or truncated."""
    content = step.arguments if step.kind == "tool" else step.text
    return None if content is None or step.cut else (step.name, canonical(content))


class RoutesTo(Rule):
    """Fail unless the request reaches the named agent, in the same turn or a later one."""

    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True
    needs_several_steps: ClassVar[bool] = True
    shorthand: ClassVar[str] = "agent"

    agent: str
    if_user_says: Pattern | None = None

    def check(self, scope: Scope) -> Iterator[Finding]:
        begin = 0
        if self.if_user_says:
            request = _first_request(scope.steps, self.if_user_says)
            if request is None:
                texts = [step.text for step in scope.steps if _is_from_user(step)]
                if not texts or None in texts:
                    yield NO_CONTENT
                return
            begin = request
        acted = [step for step in scope.steps[begin:] if step.kind in ("assistant", "tool") and not step.inherited]
        if any(step.agent == self.agent for step in acted):
            yield PASS
        elif not any(step.agent for step in acted):
            yield Finding("unknown", "no_agent_names", "The spans do not say which agent acted.")
        else:
            yield Finding("fail", "wrong_agent", f"{acted[-1].agent} handled it, and not {self.agent}.", acted[0].id)


def _is_from_user(step: Step) -> bool:
    return step.kind == "user" and not step.internal


def _first_request(steps: list[Step], pattern: str) -> int | None:
    """Return the index of the first user message that matches `pattern`, or None."""
    for index, step in enumerate(steps):
        if _is_from_user(step) and step.text and compiled(pattern).search(step.text):
            return index
    return None


class Goal(Section):
    name: str
    tool: ToolNames | None = None  # Only a successful call counts.
    says: Pattern | None = None

    @model_validator(mode="after")
    def _has_one_sign(self) -> Self:
        if (self.tool is None) == (self.says is None):
            raise ValueError("give either `tool` or `says`")
        return self

    def is_met_by(self, step: Step) -> bool:
        if self.says:
            return step.kind == "assistant" and not step.internal and bool(compiled(self.says).search(step.text or ""))
        return step.kind == "tool" and is_named(step.name, self.tool or ()) and not is_error(step)


class Progress(Rule):
    """Fail unless the goals, or the first `at_least` of them, are reached in order."""

    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True
    needs_several_steps: ClassVar[bool] = True
    shorthand: ClassVar[str] = "goals"

    goals: tuple[Goal, ...] = Field(min_length=1)
    at_least: int | None = Field(None, ge=1)

    def check(self, scope: Scope) -> Iterator[Finding]:
        met_by = self._follow(scope)
        reached = len(met_by)
        needed = min(self.at_least or len(self.goals), len(self.goals))
        tally = f"{reached} of {len(self.goals)} goals were reached"
        if reached >= needed:
            is_sure = all(has_known_outcome(scope.steps[index]) for index in met_by[:needed])
            yield Finding("pass", rationale=f"{tally}.") if is_sure else NO_CONTENT
        elif _may_be_met_unseen(self.goals[reached], scope):
            yield NO_CONTENT
        elif scope.steps:
            stalled_at = met_by[-1] + 1 if met_by else 0
            later_acts = [step for step in scope.steps[stalled_at:] if step.kind in ("assistant", "tool")]
            blamed = later_acts[0] if later_acts else scope.steps[-1]
            yield Finding("fail", "stalled", f"{tally}; the next was {self.goals[reached].name}.", blamed.id)

    def _follow(self, scope: Scope) -> list[int]:
        """Return the index of the step that reached each goal, stopping at the first unreached goal."""
        met_by: list[int] = []
        spent: set[str] = set()
        for index, step in enumerate(scope.steps):
            while len(met_by) < len(self.goals) and step.id not in spent and self.goals[len(met_by)].is_met_by(step):
                met_by.append(index)
                # One reply can meet several goals. Parallel calls have no order, so together they meet only one.
                if step.kind == "tool":
                    spent = {call.id for call in scope.indexed.sent_with(step)}
        return met_by


def _may_be_met_unseen(goal: Goal, scope: Scope) -> bool:
    if scope.hides_tool_calls() or scope.session.may_lack_beginning():
        return True
    return bool(goal.says) and any(step.is_partial for step in scope.replies())
