"""Holds a session's tool calls against a baseline, by their longest common subsequence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from ingest.common.config import Names, Section
from ingest.common.values import parse
from ingest.model import Step
from scorers.rules.base import Rule
from scorers.scope import Level, Scope
from scorers.verdict import NO_CONTENT, PASS, Finding

DifferenceKind = Literal["missing", "extra", "changed", "misordered"]


class Expected(Section):
    tool: str
    arguments: dict[str, Any] = {}  # only those that are given are compared

    @model_validator(mode="before")
    @classmethod
    def _allow_bare_name(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value


@dataclass(slots=True, frozen=True)
class Difference:
    kind: DifferenceKind
    tool: str
    at: int  # among the calls made; for a missing one, where it should have come


def _normal(value: Any) -> Any:
    """Case, spacing, and whether a number is written as text make no difference."""
    if isinstance(value, dict):
        return {key: _normal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normal(item) for item in value]
    whole = isinstance(value, float) and value.is_integer()
    return " ".join(str(int(value) if whole else value).casefold().split())


def align(baseline: Sequence[Expected], calls: Sequence[tuple[str, Any]]) -> list[Difference]:
    def matches(expected: Expected, call: tuple[str, Any]) -> bool:
        given = call[1] if isinstance(call[1], dict) else {}
        return expected.tool == call[0] and all(
            _normal(v) == _normal(given.get(k)) for k, v in expected.arguments.items()
        )

    same = [[matches(expected, call) for call in calls] for expected in baseline]
    longest = [[0] * (len(calls) + 1) for _ in range(len(baseline) + 1)]
    for i in reversed(range(len(baseline))):
        for j in reversed(range(len(calls))):
            longest[i][j] = longest[i + 1][j + 1] + 1 if same[i][j] else max(longest[i + 1][j], longest[i][j + 1])
    unmet: dict[int, int] = {}
    spare: list[int] = []
    i = j = 0
    while i < len(baseline) or j < len(calls):
        if i < len(baseline) and j < len(calls) and same[i][j]:
            i, j = i + 1, j + 1
        elif j == len(calls) or (i < len(baseline) and longest[i + 1][j] >= longest[i][j + 1]):
            unmet[i], i = j, i + 1
        else:
            spare.append(j)
            j += 1

    # What is left on both sides is the same call elsewhere, or the same tool with other arguments.
    differences = []
    kinds: tuple[DifferenceKind, ...] = ("misordered", "changed")
    for kind in kinds:
        for i in list(unmet):
            fits = (j for j in spare if (same[i][j] if kind == "misordered" else calls[j][0] == baseline[i].tool))
            if (found := next(fits, None)) is not None:
                spare.remove(found)
                del unmet[i]
                differences.append(Difference(kind, baseline[i].tool, found))
    differences += [Difference("missing", baseline[i].tool, at) for i, at in unmet.items()]
    differences += [Difference("extra", calls[j][0], j) for j in spare]
    return sorted(differences, key=lambda difference: difference.at)


class Trajectory(Rule):
    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True
    shorthand: ClassVar[str] = "baseline"

    baseline: tuple[Expected, ...] = Field(min_length=1)
    ignore: Names = ()
    allow: tuple[DifferenceKind, ...] = ()

    def check(self, scope: Scope) -> Iterator[Finding]:
        steps: list[Step] = []
        unsure = False
        for step in scope.steps:
            if step.kind == "tool" and step.name not in self.ignore and (step.inherited or scope.answers_for(step)):
                is_retry = bool(steps) and (steps[-1].name, steps[-1].arguments) == (step.name, step.arguments)
                unsure |= is_retry and step.arguments is None
                steps += [] if is_retry else [step]
        compared = {expected.tool for expected in self.baseline if expected.arguments}
        if (
            unsure
            or scope.hides_tool_calls()
            or scope.session.may_lack_beginning()
            or any(step.name in compared and (step.arguments is None or step.cut) for step in steps)
        ):
            yield NO_CONTENT
            return
        found = align(self.baseline, [(step.name, parse(step.arguments)[0]) for step in steps])
        differences = [difference for difference in found if difference.kind not in self.allow]
        if not differences:
            yield PASS
            return
        earliest = differences[0]
        blamed = steps[earliest.at] if earliest.at < len(steps) else scope.steps[-1]
        report = "; ".join(f"{difference.kind}: {difference.tool}" for difference in differences[:20])
        yield Finding("fail", f"{earliest.kind}_step", f"{report}.", blamed.id)
