"""Rules on tool-call arguments."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import jmespath
from pydantic import Field, model_validator

from ingest.common.config import Names, Section, ToolNames, is_named
from ingest.common.values import as_text, parse
from ingest.model import Operation, Step
from scorers.rules.base import Rule
from scorers.rules.schemas import JsonPath, Schema, declared_tools, violation
from scorers.rules.tools import is_error
from scorers.scope import Level, Scope
from scorers.verdict import NO_CONTENT, NOT_ENDED, PASS, Finding

_ROUNDING_ERROR = 1e-9


def _arguments(step: Step) -> Any:
    """Return a call's parsed arguments, or None if they are missing or truncated."""
    value, cut = parse("{}" if step.arguments == "" else step.arguments)
    return None if cut or step.cut else value


class ValidArguments(Rule):
    """Fail a call whose arguments violate the tool schema in the model's request."""

    def check(self, scope: Scope) -> Iterator[Finding]:
        for step in scope.own("tool"):
            # A requested call's id is "<model call id>.<index>".
            model_call = scope.indexed.operations.get(step.id.partition(".")[0])
            if not model_call or not model_call.tool_definitions:
                continue
            validator = declared_tools(model_call.tool_definitions).get(step.name)
            if validator is None:
                continue
            arguments = _arguments(_as_requested(step, model_call))
            if arguments is None:
                yield NO_CONTENT
            elif problem := validator.violation(arguments):
                rationale = f"The arguments of {step.name} break its schema."
                yield Finding("fail", "invalid_arguments", rationale, step.id, problem)
            else:
                yield PASS


def _as_requested(step: Step, model_call: Operation) -> Step:
    """Return the step with the arguments that the model generated. The tool's span may add undeclared defaults."""
    requests = model_call.output.requests if model_call.output and not model_call.output_cut else ()
    index = int(step.id.rpartition(".")[2])
    requested = requests[index].arguments if index < len(requests) else None
    return step if requested in (None, step.arguments) else replace(step, arguments=requested)


class EarlierResult(Section):
    """A bound that is read from the result of another tool's latest successful call."""

    tool: ToolNames
    path: JsonPath = "@"
    same: Names = ()  # Arguments that must be equal in both calls.


class Argument(Rule):
    """Check a tool argument against a schema, fixed bounds, or an earlier tool result."""

    level: ClassVar[Level] = "session"

    tool: ToolNames
    path: JsonPath = "@"
    json_schema: Schema | None = Field(None, alias="schema")
    min: float | EarlierResult | None = None
    max: float | EarlierResult | None = None
    equals: EarlierResult | bool | float | str | None = None

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if all(limit is None for limit in (self.json_schema or None, self.min, self.max, self.equals)):
            raise ValueError("give at least one of `schema`, `min`, `max` and `equals`")
        if isinstance(self.min, float) and isinstance(self.max, float) and self.min > self.max:
            raise ValueError("`min` is above `max`, so it could never pass")
        return self

    def check(self, scope: Scope) -> Iterator[Finding]:
        if scope.hides_tool_calls():
            yield NO_CONTENT
        looks_back = any(isinstance(limit, EarlierResult) for limit in (self.min, self.max, self.equals))
        source_calls = [step for step in scope.earlier if step.kind == "tool"] if looks_back else []
        for step in scope.steps:
            if step.kind != "tool":
                continue
            if is_named(step.name, self.tool) and scope.answers_for(step):
                together = {call.id for call in scope.indexed.sent_with(step)}
                answered = (call for call in reversed(source_calls) if call.id not in together)
                yield from self._check_call(step, list(answered) if looks_back else [])
            source_calls.append(step)

    def _check_call(self, step: Step, source_calls: list[Step]) -> Iterator[Finding]:
        arguments = _arguments(step)
        if step.awaits_approval:
            yield NOT_ENDED[step.end_state]
            return
        if arguments is None or (self.path != "@" and not isinstance(arguments, dict)):
            yield NO_CONTENT
            return
        value = jmespath.search(self.path, arguments)
        subject = f"{step.name}'s `{self.path}`" if self.path != "@" else f"{step.name}'s arguments"
        if self.json_schema is not None:
            if problem := violation(self.json_schema, value):
                yield Finding("fail", "argument_schema", f"{subject}: against the schema.", step.id, problem)
            else:
                yield PASS
        for kind, limit in (("min", self.min), ("max", self.max), ("equals", self.equals)):
            if limit is None:
                continue
            bound = _look_up(limit, arguments, source_calls) if isinstance(limit, EarlierResult) else limit
            if value is None:
                yield Finding("fail", "argument_missing", f"{subject} is missing.", step.id)
            elif bound is None or (kind != "equals" and math.isnan(_number(bound))):
                yield Finding("unknown", "no_earlier_result", f"There is no earlier result to compare {subject} with.")
            elif _meets(kind, value, bound):
                yield PASS
            else:
                seen = as_text({self.path: value, kind: bound}) or ""
                yield Finding("fail", f"argument_{kind}", f"{subject} breaks `{kind}`.", step.id, seen)


def _look_up(source: EarlierResult, arguments: Any, source_calls: list[Step]) -> Any:
    """Return the bound from the first matching call in `source_calls` (latest first), or None if unknown."""
    for step in source_calls:
        if is_named(step.name, source.tool) and _shares_arguments(step, arguments, source.same) and not is_error(step):
            result, cut = parse(step.text)
            return None if cut else jmespath.search(source.path, result)
    return None


def _shares_arguments(earlier: Step, arguments: Any, names: tuple[str, ...]) -> bool:
    if not names:
        return True
    earlier_arguments = _arguments(earlier)
    if not isinstance(earlier_arguments, dict):
        return False
    return all(is_same(earlier_arguments.get(name), arguments.get(name)) for name in names)


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan


def is_same(one: Any, other: Any) -> bool:
    """Return whether two values are equal. A number equals its string form, but two strings are compared exactly."""
    if one == other:
        return True
    only_one_is_text = isinstance(one, str) != isinstance(other, str)
    return only_one_is_text and _number(one) == _number(other)


def _is_among(value: Any, options: list[Any]) -> bool:
    return any(is_same(value, option) for option in options)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _meets(kind: str, value: Any, bound: Any) -> bool:
    """Return whether the value, or every item of a list, meets the bound. For `equals`, a list bound means "any of"."""
    values = _as_list(value)
    if kind == "equals":
        return all(_is_among(item, _as_list(bound)) for item in values)
    if kind == "min":
        return all(_number(item) - _number(bound) >= -_ROUNDING_ERROR for item in values)
    return all(_number(item) - _number(bound) <= _ROUNDING_ERROR for item in values)
