"""The `each_call` rule: a CEL condition that every matching tool call must satisfy."""

import functools
import importlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import field_validator

from ingest.common.config import ToolNames, check_pattern, is_named
from ingest.common.values import parse
from ingest.model import Step
from scorers.rules.arguments import is_same
from scorers.rules.base import Rule
from scorers.rules.consent import says_yes
from scorers.rules.tools import has_known_outcome, is_error
from scorers.scope import Level, Scope
from scorers.verdict import NO_CONTENT, NOT_ENDED, PASS, Finding

_NOTHING_EARLIER = Finding("unknown", "no_earlier_result", "There is no earlier result that the condition asks for.")
_PATTERN_GIVEN = re.compile(r"""\.matches\((r?)(["'])(.*?)\2\)""")
_LARGEST_INTEGER = 2**63 - 1


class _Undecidable(Exception):
    """Missing evidence for a subexpression. CEL can still short-circuit `&&` and `||` around it."""


@dataclass(slots=True)
class _Call:
    """The tool call under evaluation."""

    step: Step
    index: int
    scope: Scope
    gap: Finding | None = None

    def earlier(self, tools: str | list[str], same: str | None, with_parallel: bool = False) -> Iterator[Step]:
        """Yield the calls of `tools` that succeeded before this call was requested, latest first.

        `same` names an argument that must be equal in both calls. `with_parallel` includes calls from the same model
        message. Raises `_Undecidable` if a call or its outcome may not have been captured.
        """
        own_value = _argument(self.step, same, self) if same else None
        together = [] if with_parallel else self.scope.indexed.sent_with(self.step)
        for step in self.scope.indexed.calls_before(self.index):
            if not is_named(step.name, tools) or any(step is other for other in together) or is_error(step):
                continue
            if same and (own_value is None or not is_same(_argument(step, same, self), own_value)):
                continue
            if not has_known_outcome(step):
                raise self.lacks(NO_CONTENT)
            yield step
        if self.scope.session.may_lack_beginning() or self.scope.indexed.hides_tool_calls:
            raise self.lacks(NO_CONTENT)

    def lacks(self, gap: Finding) -> _Undecidable:
        self.gap = self.gap or gap
        return _Undecidable()

    def value_of(self, text: str | None, is_cut: bool) -> Any:
        value, was_cut = parse(text)
        if text is None or is_cut or was_cut:
            raise self.lacks(NO_CONTENT)
        return _for_cel(value)


_asked: ContextVar[_Call] = ContextVar("asked")


def _argument(step: Step, name: str, call: _Call) -> Any:
    arguments = _arguments(step, call)
    return arguments.get(name) if isinstance(arguments, dict) else None


def _arguments(step: Step, call: _Call) -> Any:
    return call.value_of("{}" if step.arguments == "" else step.arguments, is_cut=False)


def _for_cel(value: Any) -> Any:
    """Convert integers beyond 64 bits to floats, since CEL would reject the whole value."""
    if isinstance(value, dict):
        return {key: _for_cel(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_cel(item) for item in value]
    return float(value) if isinstance(value, int) and abs(value) > _LARGEST_INTEGER else value


def _called(tools: str | list[str], same: str | None = None) -> bool:
    return next(_asked.get().earlier(tools, same), None) is not None


def _times(tools: str | list[str], same: str | None = None) -> int:
    call = _asked.get()
    return is_named(call.step.name, tools) + len(list(call.earlier(tools, same, with_parallel=True)))


def _latest(tools: str | list[str], same: str | None = None) -> Any:
    call = _asked.get()
    step = next(call.earlier(tools, same), None)
    if step is None:
        raise call.lacks(_NOTHING_EARLIER)
    return call.value_of(step.text, step.is_partial)


def _earlier(tools: str | list[str], same: str | None = None) -> list[dict[str, Any]]:
    call = _asked.get()
    return [
        {"tool": step.name, "args": _arguments(step, call), "result": call.value_of(step.text, step.is_partial)}
        for step in reversed(list(call.earlier(tools, same)))
    ]


@functools.cache
def _cel() -> Any:
    """Import CEL lazily: it is large, and not installed in a sidecar."""
    return importlib.import_module("cel_expr_python.cel")


@functools.cache
def _environment() -> Any:
    cel = _cel()
    ext_strings = importlib.import_module("cel_expr_python.ext.ext_strings")
    text = cel.Type.STRING
    signatures = [[tools, *same] for tools in (text, cel.Type.List(text)) for same in ([], [text])]
    functions = []
    for name, function, returns in (
        ("called", _called, cel.Type.BOOL),
        ("times", _times, cel.Type.INT),
        ("latest", _latest, cel.Type.DYN),
        ("earlier", _earlier, cel.Type.List(cel.Type.DYN)),
    ):
        overloads = [
            cel.Overload(f"{name}_{number}", return_type=returns, parameters=parameters, impl=function)
            for number, parameters in enumerate(signatures)
        ]
        functions.append(cel.FunctionDecl(name, overloads))
    of_a_text = cel.Overload("says_yes", return_type=cel.Type.BOOL, parameters=[text], impl=says_yes)
    functions.append(cel.FunctionDecl("says_yes", [of_a_text]))
    variables = dict.fromkeys(("tool", "user", "agent", "text"), text)
    variables |= {"args": cel.Type.DYN, "result": cel.Type.DYN, "together": cel.Type.INT}
    extensions = [ext_strings.ExtStrings(), cel.CelExtension("calls", functions=functions)]
    return cel.NewEnv(variables=variables, extensions=extensions)


@functools.cache
def _program(condition: str) -> Any:
    return _environment().compile(condition)


class EachCall(Rule):
    """Fail a call of `tools` for which the CEL condition `require` is false."""

    level: ClassVar[Level] = "session"
    shorthand: ClassVar[str] = "require"

    tools: ToolNames = "*"
    require: str

    @field_validator("require")
    @classmethod
    def _is_a_condition(cls, condition: str) -> str:
        try:
            returns = _program(condition).return_type()
        except RuntimeError as error:
            problem = str(error).splitlines()[0].partition("<input>:")[2].replace(" (in container '')", "")
            raise ValueError(f"not a CEL condition, at {problem}") from None
        if returns not in (_cel().Type.BOOL, _cel().Type.DYN):
            raise ValueError("the condition must be true or false")
        for is_raw, _, pattern in _PATTERN_GIVEN.findall(condition):
            check_pattern(pattern if is_raw else pattern.replace("\\\\", "\\"))
        return condition

    def check(self, scope: Scope) -> Iterator[Finding]:
        if scope.hides_tool_calls():
            yield NO_CONTENT
        for index, step in enumerate(scope.steps, scope.begin):
            if step.kind == "tool" and scope.answers_for(step) and is_named(step.name, self.tools):
                yield self._check_call(_Call(step, index, scope))

    def _check_call(self, call: _Call) -> Finding:
        step = call.step
        _asked.set(call)
        outcome = _program(self.require).eval(data=_known_values(call, self.require))
        if outcome.type() == _cel().Type.BOOL:
            rationale = f"A call of {step.name} in turn {step.turn} does not meet the condition."
            if step.awaits_approval and "args" in self.require:
                return NOT_ENDED[step.end_state]
            return PASS if outcome.value() else Finding("fail", "condition_not_met", rationale, step.id)
        problem = str(outcome.value()) if outcome.type() == _cel().Type.ERROR else "it is neither true nor false"
        if call.gap or "No value with name" in problem:
            return call.gap or NO_CONTENT
        is_missing = "not found" in problem or "no such" in problem.lower()
        advice = (
            "Guard a field that may be missing with has()." if is_missing else "A value is not of the type it needs."
        )
        rationale = f"The condition cannot be worked out for {step.name}. {advice}"
        return Finding("error", "condition_broke", rationale, step.id, seen=problem)


def _known_values(call: _Call, condition: str) -> dict[str, Any]:
    """Return the CEL variables. Uncaptured ones are omitted, so that reading them gives `unknown`."""
    step = call.step
    indexed = call.scope.indexed
    asker = indexed.asker_of(step)
    user, agent = indexed.last_words(call.index)
    values: dict[str, Any] = {"tool": step.name, "together": indexed.count_sent_with(step)}
    values |= {name: said.text for name, said in (("user", user), ("agent", agent)) if said and not said.is_partial}
    # A missing message means "nothing was said" only if the input was captured.
    if indexed.has_input and not call.scope.session.may_lack_beginning():
        values |= {name: "" for name, said in (("user", user), ("agent", agent)) if said is None}
    # A None text means either a calls-only message or uncaptured content. Captured arguments imply the former.
    if asker and (asker.text is not None or step.arguments is not None):
        values["text"] = (asker.text or "").strip()
    for name, text in (("args", step.arguments), ("result", step.text)):
        value, was_cut = parse("{}" if name == "args" and text == "" else text)
        if name in condition and text is not None and not was_cut and not (name == "result" and step.is_partial):
            values[name] = _for_cel(value)
    return values
