"""The `trajectory` rule: a diff of a session's tool calls against a baseline, by longest common subsequence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field, model_validator

from ingest.common.config import Names, Section, ToolNames, in_words, is_named
from ingest.common.values import canonical, parse
from ingest.model import Step
from scorers.rules.base import Rule
from scorers.rules.tools import calls_so_far, is_error
from scorers.scope import Level, Scope
from scorers.verdict import NO_CONTENT, PASS, Finding

DifferenceKind = Literal["missing", "extra", "changed", "misordered"]

_DIFFERENCES_REPORTED = 20


class Expected(Section):
    tool: ToolNames
    arguments: dict[str, Any] = {}  # Only the listed arguments are compared.

    @model_validator(mode="before")
    @classmethod
    def _allow_bare_name(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value

    @classmethod
    def short_forms(cls) -> list[dict[str, Any]]:
        return [{"type": "string"}]


@dataclass(slots=True, frozen=True)
class CallDifference:
    kind: DifferenceKind
    tool: str
    at: int  # Index among the actual calls. For a missing call, where it was expected.


def _normal(value: Any) -> Any:
    """Normalise case, spacing, and numbers written as strings."""
    if isinstance(value, dict):
        return {key: _normal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normal(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return " ".join(str(value).casefold().split())


def _matches(expected: Expected, tool: str, arguments: Any) -> bool:
    if not is_named(tool, expected.tool):
        return False
    given = arguments if isinstance(arguments, dict) else {}
    return all(_normal(value) == _normal(given.get(name)) for name, value in expected.arguments.items())


def align(baseline: Sequence[Expected], calls: Sequence[tuple[str, Any]]) -> list[CallDifference]:
    """Return the differences between the baseline and the (tool name, arguments) calls, earliest first."""
    tools = [tool for tool, _ in calls]
    matches = []
    for expected in baseline:
        matches.append([_matches(expected, tool, arguments) for tool, arguments in calls])
    unmet, spare = _outside_common_subsequence(matches, len(calls))
    differences = []

    # A call that is unmatched on both sides is misordered.
    for row in list(unmet):
        if same_calls := [index for index in spare if matches[row][index]]:
            differences.append(CallDifference("misordered", in_words(baseline[row].tool), same_calls[0]))
            spare.remove(same_calls[0])
            del unmet[row]

    # Otherwise, the same tool with other arguments is a changed call.
    for row in list(unmet):
        if same_tools := [index for index in spare if is_named(tools[index], baseline[row].tool)]:
            differences.append(CallDifference("changed", in_words(baseline[row].tool), same_tools[0]))
            spare.remove(same_tools[0])
            del unmet[row]

    differences += [CallDifference("missing", in_words(baseline[row].tool), index) for row, index in unmet.items()]
    differences += [CallDifference("extra", tools[index], index) for index in spare]
    return sorted(differences, key=lambda difference: difference.at)


def _outside_common_subsequence(matches: list[list[bool]], calls: int) -> tuple[dict[int, int], list[int]]:
    """Return what the LCS leaves unmatched: {baseline row: expected index}, and the indexes of extra calls.

    `matches[row][index]` says whether actual call `index` satisfies baseline call `row`.
    """
    rows = len(matches)
    # longest[row][index] is the LCS length of the suffixes that start there.
    longest = [[0] * (calls + 1) for _ in range(rows + 1)]
    for row in reversed(range(rows)):
        for index in reversed(range(calls)):
            if matches[row][index]:
                longest[row][index] = longest[row + 1][index + 1] + 1
            else:
                longest[row][index] = max(longest[row + 1][index], longest[row][index + 1])

    unmet = {}
    spare = []
    row = 0
    index = 0
    while row < rows or index < calls:
        if row < rows and index < calls and matches[row][index]:
            row += 1
            index += 1
        elif index == calls or (row < rows and longest[row + 1][index] >= longest[row][index + 1]):
            unmet[row] = index
            row += 1
        else:
            spare.append(index)
            index += 1
    return unmet, spare


def _is_the_same_call(one: Step, other: Step) -> bool:
    return one.name == other.name and canonical(one.arguments or "") == canonical(other.arguments or "")


class Trajectory(Rule):
    """Fail when the tool calls differ from the baseline in a way not in `allow`. A retried call counts once."""

    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True
    needs_several_steps: ClassVar[bool] = True
    shorthand: ClassVar[str] = "baseline"

    baseline: tuple[Expected, ...] = Field(min_length=1)
    ignore: Names = ()
    allow: tuple[DifferenceKind, ...] = ()

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if any(is_named(in_words(expected.tool), self.ignore) for expected in self.baseline):
            raise ValueError("a tool of the `baseline` is in `ignore`, so it would always be missing")
        if set(self.allow) == set(get_args(DifferenceKind)):
            raise ValueError("`allow` has every kind of difference, so it could never fail")
        return self

    def check(self, scope: Scope) -> Iterator[Finding]:
        steps: list[Step] = []
        has_unsure_retry = False
        for step in calls_so_far(scope):
            if is_named(step.name, self.ignore):
                continue
            previous = steps[-1] if steps and _is_the_same_call(steps[-1], step) else None
            if previous and is_error(previous):
                steps.pop()
            # Without arguments or the first call's result, a retry cannot be told from a second call.
            if previous and (step.arguments is None or (previous.text is None and not previous.error)):
                has_unsure_retry = True
            steps.append(step)
        compared = [expected.tool for expected in self.baseline if expected.arguments]
        partial = [step.name for step in steps if step.arguments is None or step.cut]
        lacks_arguments = any(is_named(tool, names) for tool in partial for names in compared)
        if has_unsure_retry or lacks_arguments or scope.hides_tool_calls() or scope.session.may_lack_beginning():
            yield NO_CONTENT
            return
        found = align(self.baseline, [(step.name, parse(step.arguments)[0]) for step in steps])
        differences = [difference for difference in found if difference.kind not in self.allow]
        if not differences:
            yield PASS
            return
        earliest = differences[0]
        blamed = steps[earliest.at] if earliest.at < len(steps) else scope.steps[-1]
        report = "; ".join(
            f"{difference.kind}: {difference.tool}" for difference in differences[:_DIFFERENCES_REPORTED]
        )
        yield Finding("fail", f"{earliest.kind}_step", f"{report}.", blamed.id)
