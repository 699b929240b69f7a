"""Problems: failures grouped by cause, and ranked by the number of sessions affected."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel

from alerts.notify.wording import as_sentence, event_text
from alerts.stats.rates import is_resolved
from scorers.causes import Cause, module_of
from tracejury.config import Config
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.filters import Period
from tracejury.store.problems import (
    BAD_VALUE,
    BUCKET_SECONDS,
    ExampleSession,
    ProblemState,
    Scorers,
    Suggestion,
    callers_by_bucket,
    decided_by_bucket,
    failure_groups,
    sessions_by_bucket,
)
from tracejury.store.signals import offline_scores

_TREND_POINTS = 24
_EXAMPLES = 3
_JUDGE_HOW_A_CALL_WENT = ("tool_error", "valid_arguments", "tool_order", "argument", "each_call")
_SHORT_VERSION = 20


class Problem(BaseModel):
    id: str
    title: str
    criterion: str
    code: str
    subject: str
    priority: str
    module: str
    owner: str
    state: Literal["open", "in_progress", "ignored", "closed"]
    has_ceased: bool  # Resolved by the data. The state is then `closed`, unless a person has set another.
    suggestion: Suggestion | None  # A judge's guess at the module, where no rule maps to one.
    sessions: float  # Estimated from the sample, if a judge found the problem.
    seen: int
    share: float  # Of all sessions.
    versions: dict[str, float]  # Each version's share of the problem.
    offline: dict[str, int]  # Failed offline runs, by version.
    first_seen: float | None
    last_seen: float | None
    trend: list[float]  # Share of sessions at each of the `trend_times`.
    trend_times: list[float]
    examples: list[str]

    @property
    def cause(self) -> Cause:
        return Cause(self.criterion, self.code, self.subject)

    @property
    def is_outcome(self) -> bool:
        return self.code == BAD_VALUE

    @property
    def impact(self) -> str:
        if not self.seen:
            return f"{sum(self.offline.values()):,} offline runs"
        version, share = next(iter(self.versions.items()))
        two_digits = float(f"{self.sessions:.2g}")
        count = f"{self.seen:,}" if self.seen == self.sessions else f"about {two_digits:,.0f}"
        noun = "session" if self.sessions == 1 else "sessions"
        return f"{count} {noun}, {share:.0%} on {version[:_SHORT_VERSION]}"


@dataclass(slots=True)
class _Sightings:
    """The occurrences of one cause. `by_version` and `by_bucket` are weighted by inverse inclusion probability."""

    seen: int = 0
    by_version: Counter[str] = field(default_factory=Counter)
    by_bucket: Counter[int] = field(default_factory=Counter)
    # By bucket, including sessions where another cause is blamed.
    occurrences: Counter[int] = field(default_factory=Counter)
    times: list[float] = field(default_factory=list)
    rationales: set[str] = field(default_factory=set)
    examples: list[ExampleSession] = field(default_factory=list)
    offline: dict[str, int] = field(default_factory=dict)


def find_problems(store: Store, config: Config, scorers: Scorers, period: Period) -> list[Problem]:
    """Return the period's problems, largest first, with causes before outcomes, and closed and ignored ones last."""
    traffic = sessions_by_bucket(store, period)
    decided = decided_by_bucket(store, period, scorers)
    states = {state.id: state for state in objects.every(store, ProblemState, *period.deployment)}
    problems = []
    sightings = _sightings_by_cause(store, config, scorers, period)
    about_calls = {item.name for item in config.rubric if item.rule and item.rule.name in _JUDGE_HOW_A_CALL_WENT}
    of_a_tool = {cause for cause in sightings if cause.criterion in about_calls}
    callers = callers_by_bucket(store, period, {cause.subject for cause in of_a_tool})
    for cause, found in sightings.items():
        problem = _problem(cause, found, traffic, states.get(cause.id) or ProblemState(id=cause.id), config)
        # Only a session that passed shows that the problem has gone. One that awaits its judge does not.
        chances = [decided.get((cause.criterion, bucket), 0) for bucket in traffic]
        if cause in of_a_tool:  # Nor does one that never called the tool.
            chances = [callers.get((cause.subject, bucket), 0) for bucket in traffic]
        problem.has_ceased = is_resolved([found.occurrences[bucket] for bucket in traffic], chances)
        if problem.has_ceased and problem.state == "open":
            problem.state = "closed"
        problems.append(problem)
    return sorted(problems, key=_rank)


def action_item(problem: Problem, period: Period, url: str) -> dict[str, Any]:
    query = urlencode(period.deployment._asdict())
    suggested = f"{problem.suggestion.module} (a judge's suggestion)" if problem.suggestion else ""
    module = problem.module or suggested or "not known"
    test = (
        f"Its regression case passes `tracejury gate`, and in production {problem.criterion} stops failing for this"
        " cause."
    )
    return {
        "title": problem.title,
        "scope": f"{period.service} in {period.environment}: {problem.impact}. Module: {module}.",
        "evidence": [f"{url}/sessions/{example}?{query}" for example in problem.examples],
        "owner": problem.owner or "nobody yet",
        "priority": problem.priority,
        "acceptance_test": f"In production, fewer sessions have a bad {problem.criterion}."
        if problem.is_outcome
        else test,
    }


def _sightings_by_cause(store: Store, config: Config, scorers: Scorers, period: Period) -> dict[Cause, _Sightings]:
    judged = {criterion.name for criterion in config.rubric if criterion.judge}
    found: dict[Cause, _Sightings] = defaultdict(_Sightings)
    for group in failure_groups(store, period, scorers):
        # A judge's failure is seen only in picked sessions, and so is weighted.
        stands_for = group.weight if group.cause.criterion in judged else group.sessions
        sightings = found[group.cause]
        sightings.seen += group.sessions
        sightings.by_version[group.version] += stands_for  # type: ignore[assignment]
        sightings.by_bucket[group.bucket] += stands_for  # type: ignore[assignment]
        sightings.times += [group.first_at, group.last_at]
        sightings.rationales.update(group.rationales)
        sightings.examples += group.examples
        for cause in group.causes:
            found[cause].occurrences[group.bucket] += group.sessions
    for score in offline_scores(store).get(period.service, ()):
        for code, subject, runs in score.causes:
            found[Cause(score.criterion, code, subject)].offline[score.version] = runs
    return {cause: sightings for cause, sightings in found.items() if sightings.seen or sightings.offline}


def _problem(cause: Cause, found: _Sightings, traffic: dict[int, int], noted: ProblemState, config: Config) -> Problem:
    sessions = found.by_bucket.total()
    priorities = {criterion.name: criterion.priority for criterion in config.rubric}
    module, owner = module_of(cause, config.modules, config.rubric)
    trend = _trend(found.by_bucket, traffic) if found.seen else {}
    return Problem(
        id=cause.id,
        title=_title(cause, found.rationales),
        **cause._asdict(),
        priority=priorities.get(cause.criterion, "P1"),
        module=module,
        owner=owner,
        state=noted.state,
        has_ceased=False,
        suggestion=noted.suggestion,
        sessions=sessions,
        seen=found.seen,
        share=sessions / max(1, sum(traffic.values())),
        versions={version: count / sessions for version, count in found.by_version.most_common()},
        offline=found.offline,
        first_seen=min(found.times, default=None),
        last_seen=max(found.times, default=None),
        trend=list(trend.values()),
        trend_times=list(trend),
        examples=[example.id for example in sorted(found.examples)[:_EXAMPLES]],
    )


def _rank(problem: Problem) -> tuple[bool, bool, float, int, str]:
    return (
        problem.state in ("closed", "ignored"),
        problem.is_outcome,
        -problem.sessions,
        -sum(problem.offline.values()),
        problem.id,
    )


def _trend(cases: Counter[int], traffic: dict[int, int]) -> dict[float, float]:
    buckets = list(traffic)
    width = max(1, len(buckets) // _TREND_POINTS)
    rates = {}
    for start in range(0, len(buckets), width):
        stretch = buckets[start : start + width]
        middle = (stretch[0] + stretch[-1] + 1) / 2 * BUCKET_SECONDS
        rates[middle] = sum(cases[bucket] for bucket in stretch) / sum(traffic[bucket] for bucket in stretch)
    return rates


def _title(cause: Cause, rationales: set[str]) -> str:
    """Return a problem's title: the rule's rationale if all cases share it, and else the criterion and code."""
    if cause.code == BAD_VALUE:
        return as_sentence(event_text(cause.criterion, "signal"), cause.criterion)
    if len(rationales) == 1 and (rationale := min(rationales)):
        return re.sub(" (?:in|of) turn 0", "", rationale.replace("Turn 0", "A turn")).rstrip(".")
    title = f"{cause.criterion} fails at {cause.subject}" if cause.subject else f"{cause.criterion} fails"
    return title if cause.code in ("", cause.criterion) else f"{title}: {cause.code.replace('_', ' ')}"
