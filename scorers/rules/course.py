"""Rules about the course that a session took: its cost, its loops, its routing and its progress."""

from collections.abc import Iterator
from typing import ClassVar, Self

from pydantic import Field, model_validator

from ingest.common.config import Duration, Pattern, Section, compiled
from ingest.common.values import canonical
from ingest.model import Step
from scorers.rules.base import Rule
from scorers.rules.tools import is_error
from scorers.scope import Level, Scope
from scorers.verdict import NO_CONTENT, PASS, Finding


class Price(Section):
    """For a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


def price_of(model: str, prices: dict[str, Price]) -> Price | None:
    """By the longest name that begins the model's, so that `gpt-4o-mini` covers its dated releases."""
    names = [name for name in prices if model.startswith(name)]
    return prices[max(names, key=len)] if names else None


class Budget(Rule):
    level: ClassVar[Level] = "session"
    reads_text: ClassVar[bool] = False

    tool_calls: int | None = None
    model_calls: int | None = None
    tokens: int | None = None
    time: Duration | None = None
    cost: float | None = None
    prices: dict[str, Price] = {}

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.model_fields_set - {"prices"} or (self.cost is not None and not self.prices):
            raise ValueError("give a limit: tool_calls, model_calls, tokens, time, or cost with its prices")
        return self

    def check(self, scope: Scope) -> Iterator[Finding]:
        operations = scope.indexed.operations
        calls = [operations[step.id] for step in scope.own("assistant") if step.traced and step.id in operations]
        tokens = sum(call.input_tokens + call.output_tokens for call in calls)
        prices = [price_of(call.name, self.prices) for call in calls]
        cost = sum(price.cost(c.input_tokens, c.output_tokens) for c, price in zip(calls, prices, strict=True) if price)
        turns = [scope.session.turns[number - 1] for number in {step.turn for step in scope.steps}]
        counted = all(call.input_tokens or call.error for call in calls)
        for what, limit, spent, is_complete in (
            ("tool_calls", self.tool_calls, len(scope.own("tool")), not scope.hides_tool_calls()),
            ("model_calls", self.model_calls, len(calls), True),
            ("tokens", self.tokens, tokens, counted),
            ("time", self.time, sum(turn.end - turn.start for turn in turns), True),  # the agent's, not the user's
            ("cost", self.cost, cost, counted and None not in prices),
        ):
            if limit is not None and spent > limit:
                yield Finding(
                    "fail", f"over_{what}", f"{what}: {spent:g}, against a budget of {limit:g}.", scope.steps[-1].id
                )
            elif limit is not None:
                yield PASS if is_complete else Finding("unknown", "no_usage", f"Not all {what} could be counted.")


class Loop(Rule):
    """The same call or reply, or the same cycle of up to four, several times running."""

    level: ClassVar[Level] = "session"

    repeats: int = Field(3, ge=2)

    def check(self, scope: Scope) -> Iterator[Finding]:
        yield PASS
        for steps in (scope.own("tool"), scope.final_replies()):
            acts = [_act(step) for step in steps]
            if None in acts and len(acts) >= self.repeats:
                yield NO_CONTENT
            for period in range(1, 5):
                run = 0
                for index in range(period, len(acts)):
                    run = run + 1 if acts[index] is not None and acts[index] == acts[index - period] else 0
                    if run >= period * (self.repeats - 1):
                        rationale = (
                            f"A cycle of {period} came {self.repeats} times running, up to turn {steps[index].turn}."
                        )
                        yield Finding("fail", "loop", rationale, steps[index].id)
                        return


def _act(step: Step) -> tuple[str, str] | None:
    content = step.arguments if step.kind == "tool" else step.text
    return None if content is None or step.cut else (step.name, canonical(content))


class RoutesTo(Rule):
    """A request reaches the right agent, in its turn or later."""

    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True
    shorthand: ClassVar[str] = "agent"

    agent: str
    if_user_says: Pattern | None = None

    def check(self, scope: Scope) -> Iterator[Finding]:
        begin = 0
        if self.if_user_says:
            said = {n: step.text for n, step in enumerate(scope.steps) if step.kind == "user" and not step.internal}
            begin = next((n for n, text in said.items() if text and compiled(self.if_user_says).search(text)), -1)
            if begin < 0:
                yield from [NO_CONTENT] * (None in said.values() or not said)
                return
        acted = [step for step in scope.steps[begin:] if step.kind in ("assistant", "tool") and not step.inherited]
        if any(step.agent == self.agent for step in acted):
            yield PASS
        elif not any(step.agent for step in acted):
            yield Finding("unknown", "no_agent_names", "The spans do not say which agent acted.")
        else:
            yield Finding("fail", "wrong_agent", f"{acted[-1].agent} handled it, and not {self.agent}.", acted[0].id)


class Goal(Section):
    name: str
    tool: str | None = None  # called without an error
    says: Pattern | None = None

    @model_validator(mode="after")
    def _has_one_sign(self) -> Self:
        if (self.tool is None) == (self.says is None):
            raise ValueError("give either `tool` or `says`")
        return self

    def is_met_by(self, step: Step) -> bool:
        if self.says:
            return step.kind == "assistant" and not step.internal and bool(compiled(self.says).search(step.text or ""))
        return step.kind == "tool" and step.name == self.tool and not is_error(step)


class Progress(Rule):
    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True
    shorthand: ClassVar[str] = "goals"

    goals: tuple[Goal, ...] = Field(min_length=1)
    at_least: int | None = Field(None, ge=1)

    def check(self, scope: Scope) -> Iterator[Finding]:
        reached, stalled = 0, 0
        for index, step in enumerate(scope.steps):
            while reached < len(self.goals) and self.goals[reached].is_met_by(step):
                reached, stalled = reached + 1, index + 1
                if step.kind == "tool":
                    break  # one reply can meet several goals, but one call only one
        tally = f"{reached} of {len(self.goals)} goals were reached"
        if reached >= min(self.at_least or len(self.goals), len(self.goals)):
            yield Finding("pass", rationale=f"{tally}.")
        elif (
            scope.hides_tool_calls()
            or scope.session.may_lack_beginning()
            or (self.goals[reached].says and any(step.text is None or step.cut for step in scope.replies()))
        ):
            yield NO_CONTENT
        elif scope.steps:
            blamed = next(
                (step for step in scope.steps[stalled:] if step.kind in ("assistant", "tool")), scope.steps[-1]
            )
            yield Finding("fail", "stalled", f"{tally}; the next was {self.goals[reached].name}.", blamed.id)
