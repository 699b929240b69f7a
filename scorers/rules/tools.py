"""Rules on which tools were called, in what order, and with what outcome."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from ingest.common.config import Names, ToolNames, as_tuple, in_words, is_named
from ingest.common.values import canonical, parse
from ingest.model import Step
from scorers.rules.base import Rule
from scorers.rules.schemas import declared_tools
from scorers.scope import Level, Scope, When
from scorers.verdict import NO_CONTENT, NOT_ENDED, PASS, Finding

_ERROR_TEXT = re.compile(
    r"""\s*"?(?:
        (?:tool\ |internal\ (?:server\ )?)?(?:error|exception)
            (?:\s*[:：!]|\ -|\ (?:executing|calling|while|occurred)|"?\s*$)
        | \w+(?-i:Error|Exception)[:(] | traceback\ \(most | an\ error\ occurred | (?:错误|异常|失败)[:：]
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_ERROR_IN_PYTHON_REPR = re.compile(r"\{'error': ['\"{][^'\"}]")
_ERROR_HINTS = ("rror", '"ok"', '"success"')  # Prefilter: JSON without these need not be parsed.


def is_error(step: Step) -> bool:
    """Return whether a tool call failed, by its span status or an error-shaped result.

    A result that merely mentions errors does not count.
    """
    return bool(step.error) or is_error_text(step.text or "")


def has_known_outcome(call: Step) -> bool:
    """Return whether the call has a result or a span status.

    The status alone must suffice, or ordering rules could never pass an agent that captures no content.
    """
    return call.text is not None or call.traced


def is_error_text(text: str) -> bool:
    if _ERROR_TEXT.match(text):
        return True
    if text.startswith("{'"):
        return bool(_ERROR_IN_PYTHON_REPR.match(text))
    if not text.lstrip().startswith("{") or not any(hint in text for hint in _ERROR_HINTS):
        return False
    result, _ = parse(text)
    return isinstance(result, dict) and _reports_error(result)


def _reports_error(result: dict[str, Any]) -> bool:
    if result.get("error") or result.get("status") == "error":
        return True
    if True in (result.get("isError"), result.get("is_error")):
        return True
    if result.get("ok") is False or result.get("success") is False:
        return True
    # GraphQL may return errors beside the data of a successful call.
    is_graphql = result.keys() <= {"errors", "data"}
    return is_graphql and bool(result.get("errors")) and not result.get("data")


def calls_so_far(scope: Scope) -> list[Step]:
    """Return the tool calls of the step, turn or session being scored, even those known only from resent history."""
    return [step for step in scope.steps if step.kind == "tool" and (step.inherited or scope.answers_for(step))]


class ToolError(Rule):
    def check(self, scope: Scope) -> Iterator[Finding]:
        yield NO_CONTENT if scope.hides_tool_calls() else PASS
        for step in scope.steps:
            if step.kind != "tool":
                continue
            is_new_result_of_old_call = step.inherited and step.new_result
            if not scope.answers_for(step) and not is_new_result_of_old_call:
                continue
            if _was_never_offered(step, scope):
                rationale = f"{step.name} was called in turn {step.turn}, and is not among the tools offered."
                yield Finding("fail", "unknown_tool", rationale, step.id)
            elif is_error(step):
                yield Finding("fail", "tool_error", f"{step.name} returned an error in turn {step.turn}.", step.id)
            elif step.text is None:
                yield NOT_ENDED.get(step.end_state, NO_CONTENT)


def _was_never_offered(call: Step, scope: Scope) -> bool:
    """Return whether the model hallucinated the tool. A call with its own span is real, whatever was declared."""
    asker = None if call.traced else scope.indexed.asker_of(call)
    model_call = asker and scope.indexed.operations.get(asker.id)
    offered = declared_tools(model_call.tool_definitions) if model_call and model_call.tool_definitions else {}
    # A nameless definition, such as tool search or an MCP server, can supply tools of any name.
    if not offered or "" in offered:
        return False
    return not any(call.name in declared_tools(definitions) for definitions in scope.indexed.tool_definitions)


class RepeatedCall(Rule):
    """Fail a call that is repeated within a turn with the same arguments and result.

    A successful retry, or a poll whose result changes, passes.
    """

    needs_several_steps: ClassVar[bool] = True

    def check(self, scope: Scope) -> Iterator[Finding]:
        yield NO_CONTENT if scope.hides_tool_calls() else PASS
        calls = scope.own("tool")
        if len(calls) < 2:
            return
        calls_by_name = Counter(step.name for step in calls)
        last_outcomes: dict[tuple[str, str], tuple[str | None, bool]] = {}
        for step in calls:
            if calls_by_name[step.name] == 1:
                continue
            if step.arguments is None or step.cut:
                yield NO_CONTENT
                continue
            call = (step.name, canonical(step.arguments))
            outcome = (step.text, bool(step.error))
            if last_outcomes.get(call) == outcome == (None, False):
                yield NO_CONTENT  # The uncaptured results may have differed.
            elif last_outcomes.get(call) == outcome:
                rationale = f"{step.name} was called again with the same arguments in turn {step.turn}."
                yield Finding("fail", "repeated_call", rationale, step.id)
            last_outcomes[call] = outcome


class ToolOrder(Rule):
    """Fail a call of a `then` tool that was requested before any `first` tool had succeeded."""

    level: ClassVar[Level] = "session"

    first: ToolNames
    then: ToolNames

    def why_it_cannot_fail(self, level: Level, when: When) -> str:
        is_covered = all(is_named(name, self.first) for name in as_tuple(self.then))
        return "every tool in `then` is also in `first`" if is_covered else ""

    def check(self, scope: Scope) -> Iterator[Finding]:
        if scope.hides_tool_calls():
            yield NO_CONTENT
            return
        # At step level, search the whole history. At turn level, both calls must be in the turn.
        earlier = scope.earlier if scope.level == "step" else []
        firsts = [step for step in earlier if self._is_prerequisite(step)]
        for index, step in enumerate(scope.steps, scope.begin):
            if self._is_prerequisite(step):
                firsts.append(step)
            elif self._needs_prerequisite(step) and scope.answers_for(step):
                yield self._check_call(step, index, firsts, scope)

    def rests_on_text(self, failure: Finding) -> bool:
        return failure.code == "first_failed"

    def _is_prerequisite(self, step: Step) -> bool:
        return step.kind == "tool" and is_named(step.name, self.first) and not is_error(step)

    def _needs_prerequisite(self, step: Step) -> bool:
        return step.kind == "tool" and is_named(step.name, self.then) and not is_named(step.name, self.first)

    def _check_call(self, call: Step, index: int, firsts: list[Step], scope: Scope) -> Finding:
        together = {step.id for step in scope.indexed.sent_with(call)}
        if any(has_known_outcome(step) and step.id not in together for step in firsts):
            return PASS
        if any(step.id not in together for step in firsts):
            return NO_CONTENT
        if scope.session.may_lack_beginning() or (scope.level == "step" and scope.indexed.hides_tool_calls):
            return Finding("unknown", "no_history", "The start of the conversation was not captured.")
        first = in_words(self.first)
        tried = (step for step in scope.indexed.calls_before(index) if step.id not in together)
        if any(is_named(step.name, self.first) and is_error(step) for step in tried):
            return Finding("fail", "first_failed", f"{call.name} was called though {first} had failed.", call.id)
        return Finding("fail", "wrong_order", f"{call.name} was called before {first}.", call.id)


class MustCall(Rule):
    """Fail unless every listed tool is called."""

    level: ClassVar[Level] = "session"
    needs_several_steps: ClassVar[bool] = True
    reads_text: ClassVar[bool] = False
    undone_later: ClassVar[bool] = True
    shorthand: ClassVar[str] = "tools"

    tools: Names = Field(min_length=1)

    def why_it_cannot_fail(self, level: Level, when: When) -> str:
        is_implied = when.tool and all(is_named(tool, name) for tool in when.tool for name in self.tools)
        return "`when` already asks for that call" if is_implied else ""

    def check(self, scope: Scope) -> Iterator[Finding]:
        called = {step.name for step in calls_so_far(scope)}
        for name in self.tools:
            if any(is_named(tool, name) for tool in called):
                yield PASS
            elif scope.hides_tool_calls() or scope.session.may_lack_beginning():
                yield NO_CONTENT
            else:
                blamed_id = scope.steps[-1].id if scope.steps else ""
                yield Finding("fail", "missing_call", f"{name} was never called.", blamed_id)


class MustNotCall(Rule):
    """Fail a call of any listed tool."""

    reads_text: ClassVar[bool] = False
    shorthand: ClassVar[str] = "tools"

    tools: Names = Field(min_length=1)

    def why_it_cannot_fail(self, level: Level, when: When) -> str:
        return "" if any(self.tools) else "it names no tool"

    def check(self, scope: Scope) -> Iterator[Finding]:
        yield NO_CONTENT if scope.hides_tool_calls() else PASS
        for step in scope.own("tool"):
            if is_named(step.name, self.tools):
                yield Finding("fail", "forbidden_call", f"{step.name} was called in turn {step.turn}.", step.id)
