"""Rules about what a tool was called with."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jmespath
from pydantic import Field, model_validator

from ingest.common.config import Names, Section
from ingest.common.values import as_text, parse
from ingest.model import Step
from scorers.rules.base import Rule
from scorers.rules.schemas import JsonPath, Schema, declared_tools, violation
from scorers.rules.tools import is_error
from scorers.scope import Level, Scope
from scorers.verdict import NO_CONTENT, PASS, Finding


def _arguments(step: Step) -> Any:
    """None where they were not captured whole."""
    value, cut = parse(step.arguments or ("{}" if step.arguments == "" else None))
    return None if cut or step.cut else value


class ValidArguments(Rule):
    """The model kept to the schema that its own request declared for the tool."""

    def check(self, scope: Scope) -> Iterator[Finding]:
        for step in scope.own("tool"):
            # A requested call's id is its model call's, and a number.
            call = scope.indexed.operations.get(step.id.partition(".")[0])
            validator = declared_tools(call.tool_definitions).get(step.name) if call and call.tool_definitions else None
            if validator is None:
                continue
            if (arguments := _arguments(step)) is None:
                yield NO_CONTENT
            elif problem := violation(validator, arguments):
                yield Finding(
                    "fail", "invalid_arguments", f"The arguments of {step.name} break its schema.", step.id, problem
                )
            else:
                yield PASS


class EarlierResult(Section):
    tool: str
    path: JsonPath = "@"
    same: Names = ()  # arguments that the earlier call must share with this one


class Argument(Rule):
    level: ClassVar[Level] = "session"

    tool: str
    path: JsonPath = "@"
    json_schema: Schema | None = Field(None, alias="schema")
    min: float | EarlierResult | None = None
    max: float | EarlierResult | None = None
    equals: EarlierResult | bool | float | str | None = None

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if all(limit is None for limit in (self.json_schema, self.min, self.max, self.equals)):
            raise ValueError("give at least one of `schema`, `min`, `max` and `equals`")
        return self

    def check(self, scope: Scope) -> Iterator[Finding]:
        sources = {limit.tool for limit in (self.min, self.max, self.equals) if isinstance(limit, EarlierResult)}
        results = [step for step in scope.earlier if step.kind == "tool" and step.name in sources] if sources else []
        for step in scope.steps:
            if step.kind == "tool" and step.name == self.tool and scope.answers_for(step):
                yield from self._check_call(step, results)
            if step.kind == "tool" and step.name in sources:
                results.append(step)

    def _check_call(self, step: Step, results: list[Step]) -> Iterator[Finding]:
        arguments = _arguments(step)
        if arguments is None or (self.path != "@" and not isinstance(arguments, dict)):
            yield NO_CONTENT
            return
        value = jmespath.search(self.path, arguments)
        what = f"{step.name}'s `{self.path}`" if self.path != "@" else f"{step.name}'s arguments"
        if self.json_schema is not None:
            problem = violation(self.json_schema, value)
            yield (
                Finding("fail", "argument_schema", f"{what}: against the schema.", step.id, problem)
                if problem
                else PASS
            )
        for kind, limit in (("min", self.min), ("max", self.max), ("equals", self.equals)):
            if limit is None:
                continue
            bound = _look_up(limit, arguments, results) if isinstance(limit, EarlierResult) else limit
            if value is None:
                yield Finding("fail", "argument_missing", f"{what} is missing.", step.id)
            elif bound is None or (kind != "equals" and math.isnan(_number(bound))):
                yield Finding("unknown", "no_earlier_result", f"There is no earlier result to hold {what} against.")
            elif _holds(kind, value, bound):
                yield PASS
            else:
                seen = as_text({self.path: value, kind: bound}) or ""
                yield Finding("fail", f"argument_{kind}", f"{what} breaks `{kind}`.", step.id, seen)


def _look_up(source: EarlierResult, arguments: Any, results: list[Step]) -> Any:
    for step in reversed(results):
        theirs = _arguments(step)
        shares = (isinstance(theirs, dict) and _same(theirs.get(name), arguments.get(name)) for name in source.same)
        if step.name == source.tool and all(shares) and not is_error(step):
            result, cut = parse(step.text)
            return None if cut else jmespath.search(source.path, result)
    return None


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan


def _same(a: Any, b: Any) -> bool:
    """A number and its spelling as text are the same; two texts are compared as texts."""
    return bool(a == b or (isinstance(a, str) != isinstance(b, str) and _number(a) == _number(b)))


def _holds(kind: str, value: Any, bound: Any) -> bool:
    """Each of a list of values; and for `equals`, any of a list of bounds."""
    values = value if isinstance(value, list) else [value]
    if kind == "equals":
        return all(
            any(_same(item, option) for option in (bound if isinstance(bound, list) else [bound])) for item in values
        )
    sign = 1 if kind == "min" else -1
    return all(sign * (_number(item) - _number(bound)) >= -1e-9 for item in values)
