"""Holds a session's tool calls against a baseline, by their longest common subsequence."""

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
    arguments: dict[str, Any] = {}  # Only those that are given are compared.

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
    at: int  # This is its place among the calls made or, for a missing call, where it should have come.


def _normal(value: Any) -> Any:
    """Returns the value in a form in which case, spacing and writing a number as text make no difference."""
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
    """Returns how the calls, each a tool's name and its arguments, differ from the baseline, earliest first."""
    tools = [tool for tool, _ in calls]
    matches = []
    for expected in baseline:
        matches.append([_matches(expected, tool, arguments) for tool, arguments in calls])
    unmet, spare = _outside_common_subsequence(matches, len(calls))
    differences = []

    # What is left on both sides may be the same call in another place.
    for row in list(unmet):
        if same_calls := [place for place in spare if matches[row][place]]:
            differences.append(CallDifference("misordered", in_words(baseline[row].tool), same_calls[0]))
            spare.remove(same_calls[0])
            del unmet[row]

    # Failing that, it may be the same tool with other arguments.
    for row in list(unmet):
        if same_tools := [place for place in spare if is_named(tools[place], baseline[row].tool)]:
            differences.append(CallDifference("changed", in_words(baseline[row].tool), same_tools[0]))
            spare.remove(same_tools[0])
            del unmet[row]

    differences += [CallDifference("missing", in_words(baseline[row].tool), place) for row, place in unmet.items()]
    differences += [CallDifference("extra", tools[place], place) for place in spare]
    return sorted(differences, key=lambda difference: difference.at)


def _outside_common_subsequence(matches: list[list[bool]], calls: int) -> tuple[dict[int, int], list[int]]:
    """Returns the unmet rows, each with the place where its call should have come, and the places of spare calls.

    `matches` has a row for each expected call, which says for each call that was made whether it is that one.
    """
    rows = len(matches)
    # Each cell is the length of the longest common subsequence from its row and its place on.
    longest = [[0] * (calls + 1) for _ in range(rows + 1)]
    for row in reversed(range(rows)):
        for place in reversed(range(calls)):
            if matches[row][place]:
                longest[row][place] = longest[row + 1][place + 1] + 1
            else:
                longest[row][place] = max(longest[row + 1][place], longest[row][place + 1])

    unmet = {}
    spare = []
    row = 0
    place = 0
    while row < rows or place < calls:
        if row < rows and place < calls and matches[row][place]:
            row += 1
            place += 1
        elif place == calls or (row < rows and longest[row + 1][place] >= longest[row][place + 1]):
            unmet[row] = place
            row += 1
        else:
            spare.append(place)
            place += 1
    return unmet, spare


def _is_the_same_call(one: Step, other: Step) -> bool:
    return one.name == other.name and canonical(one.arguments or "") == canonical(other.arguments or "")


class Trajectory(Rule):
    """This rule fails when the tool calls differ from a baseline in a way that is not allowed. A retry counts once."""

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
            # Without their arguments two calls look alike, and without its result the first may have failed.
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
