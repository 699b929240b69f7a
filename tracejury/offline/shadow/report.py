"""The shadow run's statistics, and its decision."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, get_args

import numpy as np
from pydantic import BaseModel

from alerts.stats.many import beyond_chance
from alerts.stats.paired import Contrast, Pair, contrast
from ingest.common.config import is_named
from tracejury.offline.pairwise import Ranking, rank
from tracejury.offline.shadow.arms import BASELINE, PRODUCTION
from tracejury.offline.shadow.criteria import GIVES_AN_ANSWER
from tracejury.offline.shadow.draw import Drawn
from tracejury.offline.shadow.replay import Replayer
from tracejury.offline.shadow.results import Action, Likeness, Point, Replayed

ANY_ACTION = "(all)"
A_REPLY = "(a reply)"
_EXAMPLES_OF_EACH = 2
_MOST_EXAMPLES = 10
_MOST_UNSCORED = 0.2
_LEAST_SESSIONS = 10  # With fewer, even a candidate that fails in every session may not be significantly worse.


class _Weighted(NamedTuple):
    session: str
    weight: float
    point: Point


class Likenesses(BaseModel):
    points: int
    shares: dict[Likeness, float]


class Compared(BaseModel):
    """How often a candidate fails a criterion or calls a tool, against the reference."""

    contrast: Contrast
    is_clear: bool = False  # Significant after Holm's correction.
    blocks: bool = False


class ShownPair(BaseModel):
    session: str
    turn: int
    why: str
    reference: str
    candidate: str


class Spending(BaseModel):
    """Usage per message."""

    tokens: float | None
    cost: float | None
    median_seconds: float | None
    slow_seconds: float | None  # 90th percentile.


class Candidate(BaseModel):
    actions: dict[str, Likenesses]  # Keyed by the tool that production called.
    same_action: Contrast | None  # Agreement with production: the candidate's against the baseline agent's.
    tools: dict[str, Compared]
    criteria: dict[str, Compared]
    examples: list[ShownPair] = []


class ShadowReport(BaseModel):
    passed: bool = False
    failures: list[str] = []
    errors: list[str]
    service: str
    environment: str
    version: str  # The agent version that served the recorded traffic.
    reference: str
    sessions: int
    sessions_available: int
    sessions_unusable: int
    points: int
    criteria_left_out: list[str]
    candidates: dict[str, Candidate] = {}
    spending: dict[str, Spending] = {}
    pairwise: Ranking | None = None


def make_report(
    drawn: Drawn,
    results: list[Replayed],
    errors: list[str],
    replayer: Replayer,
    least_change: float,
    may_drop: list[str],
) -> ShadowReport:
    in_order = sorted(results, key=lambda result: result.session)
    points = [_Weighted(one.session, one.weight, point) for one in in_order for point in one.points]
    report = ShadowReport(
        errors=errors,
        **drawn.source._asdict(),
        reference=replayer.reference,
        sessions=len(results),
        sessions_available=drawn.available,
        sessions_unusable=drawn.unusable,
        points=len(points),
        criteria_left_out=replayer.criteria.left_out,
    )
    priorities = {GIVES_AN_ANSWER: "P1"} | {item.name: item.priority for item in replayer.criteria.asked}
    for name in replayer.candidates if points else ():
        candidate = _candidate(points, name, report.reference, priorities)
        # `--min-change` is in failures per session, since most criteria apply to few of a session's messages.
        least_for_a_point = least_change * report.sessions / report.points
        report.failures += _worse_criteria(candidate, name, report.reference, priorities, least_for_a_point)
        report.errors += _undecided_p0(candidate, name, report.reference, priorities)
        report.failures += _dropped_tools(candidate, name, report.reference, may_drop, least_change)
        candidate.examples = _examples(points, candidate, name, report.reference)
        report.candidates[name] = candidate
    if points:
        report.errors += _unscored(points, priorities) + _without_a_reference(points, report.reference)
        report.spending = {name: _spending(points, name) for name in points[0].point.actions}
    if replayer.referee:
        pairs = [(item.session, item.weight, pair) for item in points for pair in item.point.pairs]
        report.pairwise = rank([report.reference, *replayer.candidates], pairs)
        report.failures += report.pairwise.failures
        report.errors += report.pairwise.errors
    sessions = len({result.session for result in results})
    if sessions < _LEAST_SESSIONS and not (report.failures or report.errors):
        report.errors.append(f"It takes {_LEAST_SESSIONS} different sessions to pass, and there are {sessions}.")
    report.passed = not (report.failures or report.errors)
    return report


def _candidate(points: list[_Weighted], name: str, reference: str, criteria: Iterable[str]) -> Candidate:
    def compare(holds: Callable[[Action], bool], counts: Callable[[Action, Action], bool]) -> Contrast | None:
        sides = [(item, item.point.actions[name], item.point.actions[reference]) for item in points]
        return contrast(
            Pair(item.session, item.weight, holds(own), holds(other))
            for item, own, other in sides
            if counts(own, other)
        )

    def calling(tool: str) -> Contrast | None:
        return compare(lambda action: tool in action.tools, _both_answered)

    def failing(criterion: str) -> Contrast | None:
        statuses = {item.point.actions[arm].statuses.get(criterion) for item in points for arm in (name, reference)}
        if not statuses & {"pass", "fail"}:
            return None
        return compare(
            lambda action: action.statuses[criterion] == "fail",
            lambda own, other: _is_decided({own.statuses.get(criterion), other.statuses.get(criterion)}),
        )

    tools = sorted({tool for item in points for arm in (name, reference) for tool in item.point.actions[arm].tools})
    same_action = compare(lambda action: action.likeness == "same", _both_answered)
    candidate = Candidate(
        actions=_actions(points, name),
        same_action=same_action if reference == BASELINE else None,
        tools={tool: Compared(contrast=found) for tool in tools if (found := calling(tool))},
        criteria={criterion: Compared(contrast=found) for criterion in criteria if (found := failing(criterion))},
    )
    compared = [*candidate.tools.values(), *candidate.criteria.values()]
    # A comparison in which no session differs cannot be significant, so it stays out of the correction.
    p_values = {number: item.contrast.p for number, item in enumerate(compared) if item.contrast.clusters_differing}
    for number in beyond_chance(p_values):
        compared[number].is_clear = True
    return candidate


def _both_answered(own: Action, other: Action) -> bool:
    return "no_answer" not in (own.likeness, other.likeness)


def _is_decided(statuses: set[str | None]) -> bool:
    """Return whether no status is missing, `unknown` or `error`. `not_applicable` counts as not failed."""
    return statuses <= {"pass", "fail", "not_applicable"}


def _actions(points: list[_Weighted], name: str) -> dict[str, Likenesses]:
    groups = defaultdict(list, {ANY_ACTION: points})
    for item in points:
        for tool in item.point.actions[PRODUCTION].tools or [A_REPLY]:
            groups[tool].append(item)
    found = {}
    for action, group in sorted(groups.items(), key=lambda pair: -len(pair[1])):
        weights = dict.fromkeys(get_args(Likeness), 0.0)
        for item in group:
            weights[item.point.actions[name].likeness] += item.weight
        shares = {likeness: weight / sum(weights.values()) for likeness, weight in weights.items()}
        found[action] = Likenesses(points=len(group), shares=shares)
    return found


def _worse_criteria(
    candidate: Candidate, name: str, reference: str, priorities: dict[str, str], least_change: float
) -> list[str]:
    failures = []
    for criterion, compared in candidate.criteria.items():
        found = compared.contrast
        if priorities[criterion] == "P0":
            is_new = reference == PRODUCTION and not found.other_rate
            compared.blocks = found.change > 0 and (compared.is_clear or is_new)
        elif priorities[criterion] == "P1":
            compared.blocks = compared.is_clear and found.change > least_change
        if compared.blocks:
            failures.append(
                f"{name} fails {criterion} at {found.rate:.1%} of points, and {reference} at {found.other_rate:.1%}."
            )
    return failures


def _undecided_p0(candidate: Candidate, name: str, reference: str, priorities: dict[str, str]) -> list[str]:
    return [
        f"{name} fails the P0 {criterion} more often than {reference}, which may be chance. Draw more --sessions."
        for criterion, compared in candidate.criteria.items()
        if priorities[criterion] == "P0" and compared.contrast.change > 0 and not compared.blocks
    ]


def _without_a_reference(points: list[_Weighted], reference: str) -> list[str]:
    actions = [item.point.actions[reference] for item in points]
    failed = [action for action in actions if action.likeness == "no_answer"]
    if len(failed) <= _MOST_UNSCORED * len(points):
        return []
    return [f"The baseline agent gave no answer at {len(failed)} of {len(points)} points: {failed[0].text}"]


def _dropped_tools(
    candidate: Candidate, name: str, reference: str, may_drop: list[str], least_change: float
) -> list[str]:
    failures = []
    for tool, compared in candidate.tools.items():
        found = compared.contrast
        drop = -found.change / found.other_rate if found.other_rate else 0
        compared.blocks = compared.is_clear and drop > least_change and not is_named(tool, may_drop)
        if compared.blocks:
            remedy = f"If that is meant, pass --may-drop {tool}."
            failures.append(f"{name} calls {tool} {drop:.0%} less often than {reference}. {remedy}")
    return failures


def _unscored(points: list[_Weighted], priorities: dict[str, str]) -> list[str]:
    errors = []
    for criterion, priority in priorities.items():
        broken = [
            item
            for item in points
            if any(act.statuses.get(criterion) == "error" for act in item.point.actions.values())
        ]
        if priority != "P2" and len(broken) > (0 if priority == "P0" else _MOST_UNSCORED * len(points)):
            errors.append(f"{criterion} could not be scored at {len(broken)} of {len(points)} points.")
    return errors


def _examples(points: list[_Weighted], candidate: Candidate, name: str, reference: str) -> list[ShownPair]:
    """Return a few examples of each kind of difference, blocking kinds first."""
    by_reason: dict[tuple[bool, str], list[ShownPair]] = defaultdict(list)
    for item in points:
        own, other = item.point.actions[name], item.point.actions[reference]
        if reason := _reason(own, other, candidate):
            example = ShownPair(
                session=item.session, turn=item.point.turn, why=reason[1], reference=other.text, candidate=own.text
            )
            by_reason[reason].append(example)
    reasons = sorted(by_reason, key=lambda reason: (not reason[0], -len(by_reason[reason])))
    return [example for reason in reasons for example in by_reason[reason][:_EXAMPLES_OF_EACH]][:_MOST_EXAMPLES]


def _reason(own: Action, other: Action, candidate: Candidate) -> tuple[bool, str] | None:
    """Return whether the two messages differ in a way that blocks, and a label for it; or None if they agree."""
    reasons = []
    for criterion, compared in candidate.criteria.items():
        if own.statuses.get(criterion) == "fail" and other.statuses.get(criterion) != "fail":
            reasons.append((compared.blocks, f"fails {criterion}"))
    for tool, compared in candidate.tools.items():
        if tool in other.tools and tool not in own.tools:
            reasons.append((compared.blocks, f"leaves out {tool}"))
    if own.likeness != "same" and other.likeness == "same":
        reasons.append((False, own.likeness.replace("_", " ")))
    return max(reasons, key=lambda reason: reason[0], default=None)


def _spending(points: list[_Weighted], name: str) -> Spending:
    def known(field: str) -> tuple[Sequence[float], Sequence[float]]:
        pairs = [(getattr(item.point.actions[name], field), item.weight) for item in points]
        pairs = [(value, weight) for value, weight in pairs if value is not None]
        return [value for value, _ in pairs], [weight for _, weight in pairs]

    def mean(field: str) -> float | None:
        values, weights = known(field)
        return float(np.average(values, weights=weights)) if values else None

    def seconds(share: float) -> float | None:
        values, weights = known("seconds")
        return float(np.quantile(values, share, weights=weights, method="inverted_cdf")) if values else None

    return Spending(tokens=mean("tokens"), cost=mean("cost"), median_seconds=seconds(0.5), slow_seconds=seconds(0.9))
