"""Rules about which tools were called, and how the calls went."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field

from ingest.common.config import Names
from ingest.common.values import canonical, parse
from ingest.model import Step
from scorers.rules.base import Rule
from scorers.scope import Level, Scope
from scorers.verdict import NO_CONTENT, PASS, Finding

_ERROR_TEXT = re.compile(
    r"""\s*"?(?:
        (?:tool\ |internal\ (?:server\ )?)?(?:error|exception)
            (?:\s*[:：!]|\ -|\ (?:executing|calling|while|occurred)|"?\s*$)
        | \w+(?-i:Error|Exception)[:(] | traceback\ \(most | an\ error\ occurred | (?:错误|异常|失败)[:：]
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def is_error(step: Step) -> bool:
    """By the span's status, or a result that is plainly an error. One that merely mentions errors is not."""
    text = step.text or ""
    if step.error or _ERROR_TEXT.match(text):
        return True
    if text.startswith("{'"):  # a Python repr
        return bool(re.match(r"\{'error': ['\"{][^'\"}]", text))
    if not text.lstrip().startswith("{") or not any(word in text for word in ("rror", '"ok"', '"success"')):
        return False
    result = parse(text)[0]
    return isinstance(result, dict) and (
        bool(result.get("error"))
        or (bool(result.get("errors")) and result.keys() <= {"errors", "data"} and not result.get("data"))
        or True in (result.get("isError"), result.get("is_error"))
        or result.get("status") == "error"
        or any(result.get(key) is False for key in ("ok", "success"))
    )


class ToolError(Rule):
    def check(self, scope: Scope) -> Iterator[Finding]:
        yield NO_CONTENT if scope.hides_tool_calls() else PASS
        for step in scope.steps:
            if step.kind != "tool" or not (scope.answers_for(step) or (step.inherited and step.new_result)):
                continue
            if is_error(step):
                yield Finding("fail", "tool_error", f"{step.name} returned an error in turn {step.turn}.", step.id)
            elif step.text is None and not step.traced:
                yield NO_CONTENT


class RepeatedCall(Rule):
    """The same call again within a turn, to the same result. A retry that works, or a poll that moves, is progress."""

    def check(self, scope: Scope) -> Iterator[Finding]:
        yield NO_CONTENT if scope.hides_tool_calls() else PASS
        calls = scope.own("tool")
        names = Counter(step.name for step in calls)
        results: dict[tuple[str, str], tuple[str | None, bool]] = {}
        for step in calls:
            if names[step.name] == 1:
                continue
            if step.arguments is None or step.cut:
                yield NO_CONTENT
                continue
            call, outcome = (step.name, canonical(step.arguments)), (step.text, bool(step.error))
            if results.get(call) == outcome:
                rationale = f"{step.name} was called again with the same arguments in turn {step.turn}."
                yield Finding("fail", "repeated_call", rationale, step.id)
            results[call] = outcome


class ToolOrder(Rule):
    level: ClassVar[Level] = "session"
    reads_text: ClassVar[bool] = False

    first: str
    then: str

    def check(self, scope: Scope) -> Iterator[Finding]:
        if scope.hides_tool_calls():
            yield NO_CONTENT
            return
        # Asked of one step, it looks back over the session; asked of a turn, both calls must be in it.
        done = len(scope.steps) == 1 and any(step.kind == "tool" and step.name == self.first for step in scope.earlier)
        for step in scope.steps:
            if step.kind != "tool":
                continue
            if step.name == self.then and scope.answers_for(step):
                if done:
                    yield PASS
                elif scope.session.may_lack_beginning():
                    yield Finding("unknown", "no_history", "The start of the conversation was not captured.")
                else:
                    yield Finding("fail", "wrong_order", f"{self.then} was called before {self.first}.", step.id)
            done = done or step.name == self.first


class MustCall(Rule):
    """Each of the tools."""

    level: ClassVar[Level] = "session"
    reads_text: ClassVar[bool] = False
    undone_later: ClassVar[bool] = True
    shorthand: ClassVar[str] = "tools"

    tools: Names = Field(min_length=1)

    def check(self, scope: Scope) -> Iterator[Finding]:
        called = {
            step.name for step in scope.steps if step.kind == "tool" and (step.inherited or scope.answers_for(step))
        }
        for name in self.tools:
            if name in called:
                yield PASS
            elif scope.hides_tool_calls() or scope.session.may_lack_beginning():
                yield NO_CONTENT
            else:
                yield Finding(
                    "fail", "missing_call", f"{name} was never called.", scope.steps[-1].id if scope.steps else ""
                )


class MustNotCall(Rule):
    reads_text: ClassVar[bool] = False
    shorthand: ClassVar[str] = "tools"

    tools: Names = Field(min_length=1)

    def check(self, scope: Scope) -> Iterator[Finding]:
        yield NO_CONTENT if scope.hides_tool_calls() else PASS
        for step in scope.own("tool"):
            if step.name in self.tools:
                yield Finding("fail", "forbidden_call", f"{step.name} was called in turn {step.turn}.", step.id)
