"""The shadow run's statistics, and its decision."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, get_args

import numpy as np
from pydantic import BaseModel

from alerts.stats.paired import Contrast, Pair, contrast
from alerts.stats.rates import beyond_chance
from ingest.common.config import is_named
from tracejury.offline.pairwise import rank
from tracejury.offline.report import ALPHA, Report, is_regression
from tracejury.offline.shadow.arms import BASELINE, PRODUCTION
from tracejury.offline.shadow.criteria import GIVES_AN_ANSWER
from tracejury.offline.shadow.replay import Action, Likeness, Replayed, ReplayedMessage, Replayer
from tracejury.offline.shadow.sample import Sample

ANY_ACTION = "(all)"
A_REPLY = "(a reply)"
_EXAMPLES_OF_EACH = 2
_MOST_EXAMPLES = 10
_MOST_UNSCORED = 0.2
_MIN_SESSIONS = 10  # With fewer, even a candidate that fails in every session may not be significantly worse.


class _Weighted(NamedTuple):
    session: str
    weight: float
    message: ReplayedMessage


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


class ShadowReport(Report):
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


def make_report(
    sampled: Sample,
    results: list[Replayed],
    errors: list[str],
    replayer: Replayer,
    min_change: float,
    may_drop: list[str],
) -> ShadowReport:
    in_order = sorted(results, key=lambda result: result.session)
    rows = [_Weighted(one.session, one.weight, message) for one in in_order for message in one.points]
    report = ShadowReport(
        errors=errors,
        **sampled.source._asdict(),
        reference=replayer.reference,
        sessions=len(results),
        sessions_available=sampled.available,
        sessions_unusable=sampled.unusable,
        points=len(rows),
        criteria_left_out=replayer.criteria.left_out,
    )
    priorities = {GIVES_AN_ANSWER: "P1"} | {item.name: item.priority for item in replayer.criteria.asked}
    for name in replayer.candidates if rows else ():
        candidate = _candidate(rows, name, report.reference, priorities)
        # `--min-change` is in failures per session, since most criteria apply to few of a session's messages.
        min_change_per_message = min_change * report.sessions / report.points
        report.failures += _worse_criteria(candidate, name, report.reference, priorities, min_change_per_message)
        report.errors += _undecided_p0(candidate, name, report.reference, priorities)
        report.failures += _dropped_tools(candidate, name, report.reference, may_drop, min_change)
        candidate.examples = _examples(rows, candidate, name, report.reference)
        report.candidates[name] = candidate
    if rows:
        report.errors += _unscored(rows, priorities) + _without_a_reference(rows, report.reference)
        report.spending = {name: _spending(rows, name) for name in rows[0].message.actions}
    if replayer.pairwise_judge:
        pairs = [(item.session, item.weight, pair) for item in rows for pair in item.message.pairs]
        report.add_ranking(rank([report.reference, *replayer.candidates], pairs))
    sessions = len({result.session for result in results})
    if sessions < _MIN_SESSIONS and report.passed:
        report.errors.append(f"It takes {_MIN_SESSIONS} different sessions to pass, and there are {sessions}.")
    return report


def _candidate(rows: list[_Weighted], name: str, reference: str, criteria: Iterable[str]) -> Candidate:
    def compare(outcome: Callable[[Action], bool], counts: Callable[[Action, Action], bool]) -> Contrast | None:
        sides = [(item, item.message.actions[name], item.message.actions[reference]) for item in rows]
        return contrast(
            Pair(item.session, item.weight, outcome(action), outcome(other))
            for item, action, other in sides
            if counts(action, other)
        )

    def calling(tool: str) -> Contrast | None:
        return compare(lambda action: tool in action.tools, _both_answered)

    def failing(criterion: str) -> Contrast | None:
        statuses = {item.message.actions[arm].statuses.get(criterion) for item in rows for arm in (name, reference)}
        if not statuses & {"pass", "fail"}:
            return None
        return compare(
            lambda action: action.statuses[criterion] == "fail",
            lambda action, other: _is_decided({action.statuses.get(criterion), other.statuses.get(criterion)}),
        )

    tools = sorted({tool for item in rows for arm in (name, reference) for tool in item.message.actions[arm].tools})
    same_action = compare(lambda action: action.likeness == "same", _both_answered)
    candidate = Candidate(
        actions=_actions(rows, name),
        same_action=same_action if reference == BASELINE else None,
        tools={tool: Compared(contrast=found) for tool in tools if (found := calling(tool))},
        criteria={criterion: Compared(contrast=found) for criterion in criteria if (found := failing(criterion))},
    )
    compared = [*candidate.tools.values(), *candidate.criteria.values()]
    # A comparison in which no session differs cannot be significant, so it stays out of the correction.
    p_values = {number: item.contrast.p for number, item in enumerate(compared) if item.contrast.clusters_differing}
    for number in beyond_chance(p_values, ALPHA):
        compared[number].is_clear = True
    return candidate


def _both_answered(action: Action, other: Action) -> bool:
    return "no_answer" not in (action.likeness, other.likeness)


def _is_decided(statuses: set[str | None]) -> bool:
    """Return whether no status is missing, `unknown` or `error`. `not_applicable` counts as not failed."""
    return statuses <= {"pass", "fail", "not_applicable"}


def _actions(rows: list[_Weighted], name: str) -> dict[str, Likenesses]:
    groups = defaultdict(list, {ANY_ACTION: rows})
    for item in rows:
        for tool in item.message.actions[PRODUCTION].tools or [A_REPLY]:
            groups[tool].append(item)
    found = {}
    for action, group in sorted(groups.items(), key=lambda pair: -len(pair[1])):
        weights = dict.fromkeys(get_args(Likeness), 0.0)
        for item in group:
            weights[item.message.actions[name].likeness] += item.weight
        shares = {likeness: weight / sum(weights.values()) for likeness, weight in weights.items()}
        found[action] = Likenesses(points=len(group), shares=shares)
    return found


def _worse_criteria(
    candidate: Candidate, name: str, reference: str, priorities: dict[str, str], min_change: float
) -> list[str]:
    failures = []
    for criterion, compared in candidate.criteria.items():
        found = compared.contrast
        if priorities[criterion] == "P0":
            is_new = reference == PRODUCTION and not found.other_rate
            compared.blocks = is_regression(compared.is_clear or is_new, found.change, min_change=0)
        elif priorities[criterion] == "P1":
            compared.blocks = is_regression(compared.is_clear, found.change, min_change)
        if compared.blocks:
            failures.append(
                f"{name} fails {criterion} in {found.rate:.1%} of messages, and {reference} in {found.other_rate:.1%}."
            )
    return failures


def _undecided_p0(candidate: Candidate, name: str, reference: str, priorities: dict[str, str]) -> list[str]:
    return [
        f"{name} fails the P0 {criterion} more often than {reference}, which may be chance. Sample more --sessions."
        for criterion, compared in candidate.criteria.items()
        if priorities[criterion] == "P0" and compared.contrast.change > 0 and not compared.blocks
    ]


def _without_a_reference(rows: list[_Weighted], reference: str) -> list[str]:
    actions = [item.message.actions[reference] for item in rows]
    failed = [action for action in actions if action.likeness == "no_answer"]
    if len(failed) <= _MOST_UNSCORED * len(rows):
        return []
    return [f"The baseline agent gave no answer for {len(failed)} of {len(rows)} messages: {failed[0].text}"]


def _dropped_tools(
    candidate: Candidate, name: str, reference: str, may_drop: list[str], min_change: float
) -> list[str]:
    failures = []
    for tool, compared in candidate.tools.items():
        found = compared.contrast
        drop = -found.change / found.other_rate if found.other_rate else 0
        compared.blocks = is_regression(compared.is_clear, drop, min_change) and not is_named(tool, may_drop)
        if compared.blocks:
            remedy = f"If that is meant, pass --may-drop {tool}."
            failures.append(f"{name} calls {tool} {drop:.0%} less often than {reference}. {remedy}")
    return failures


def _unscored(rows: list[_Weighted], priorities: dict[str, str]) -> list[str]:
    errors = []
    for criterion, priority in priorities.items():
        broken = [
            item
            for item in rows
            if any(act.statuses.get(criterion) == "error" for act in item.message.actions.values())
        ]
        if priority != "P2" and len(broken) > (0 if priority == "P0" else _MOST_UNSCORED * len(rows)):
            errors.append(f"{criterion} could not be scored for {len(broken)} of {len(rows)} messages.")
    return errors


def _examples(rows: list[_Weighted], candidate: Candidate, name: str, reference: str) -> list[ShownPair]:
    """Return a few examples of each kind of difference, blocking kinds first."""
    by_reason: dict[tuple[bool, str], list[ShownPair]] = defaultdict(list)
    for item in rows:
        action, other = item.message.actions[name], item.message.actions[reference]
        if reason := _reason(action, other, candidate):
            example = ShownPair(
                session=item.session, turn=item.message.turn, why=reason[1], reference=other.text, candidate=action.text
            )
            by_reason[reason].append(example)
    reasons = sorted(by_reason, key=lambda reason: (not reason[0], -len(by_reason[reason])))
    return [example for reason in reasons for example in by_reason[reason][:_EXAMPLES_OF_EACH]][:_MOST_EXAMPLES]


def _reason(action: Action, other: Action, candidate: Candidate) -> tuple[bool, str] | None:
    """Return (whether it blocks, a label) for the main way in which `action` is worse than `other`, or None."""
    reasons = []
    for criterion, compared in candidate.criteria.items():
        if action.statuses.get(criterion) == "fail" and other.statuses.get(criterion) != "fail":
            reasons.append((compared.blocks, f"fails {criterion}"))
    for tool, compared in candidate.tools.items():
        if tool in other.tools and tool not in action.tools:
            reasons.append((compared.blocks, f"leaves out {tool}"))
    if action.likeness != "same" and other.likeness == "same":
        reasons.append((False, action.likeness.replace("_", " ")))
    return max(reasons, key=lambda reason: reason[0], default=None)


def _spending(rows: list[_Weighted], name: str) -> Spending:
    def known(field: str) -> tuple[Sequence[float], Sequence[float]]:
        pairs = [(getattr(item.message.actions[name], field), item.weight) for item in rows]
        pairs = [(value, weight) for value, weight in pairs if value is not None]
        return [value for value, _ in pairs], [weight for _, weight in pairs]

    def mean(field: str) -> float | None:
        values, weights = known(field)
        return float(np.average(values, weights=weights)) if values else None

    def seconds(share: float) -> float | None:
        values, weights = known("seconds")
        return float(np.quantile(values, share, weights=weights, method="inverted_cdf")) if values else None

    return Spending(tokens=mean("tokens"), cost=mean("cost"), median_seconds=seconds(0.5), slow_seconds=seconds(0.9))
