"""Lists failures grouped by cause, and ranked by how many sessions they stand for."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel

from scorers.causes import Cause, cause_to_blame, module_of
from tracejury.config import Config
from tracejury.store import documents
from tracejury.store.conditions import Period
from tracejury.store.connection import Store
from tracejury.store.problems import (
    BUCKET_SECONDS,
    ExampleSession,
    ProblemState,
    Suggestion,
    failure_groups,
    rule_verdicts_by_session,
    sessions_by_bucket,
)
from tracejury.store.signals import offline_scores

_EXPECTED_CASES = 20  # A problem closes when a quarter or fewer of so many expected cases have come.
_TREND_POINTS = 24
_EXAMPLES = 3
_MOST_NAMED = 1000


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
    suggestion: Suggestion | None  # This is a judge's guess, where no rule points to a module.
    sessions: float  # It is an estimate where a judge found the problem.
    seen: int
    share: float  # This is its share of all sessions.
    versions: dict[str, float]  # It has each version's share of the problem.
    offline: dict[str, int]  # It has each version's failed runs.
    first_seen: float | None
    last_seen: float | None
    trend: list[float]
    examples: list[str]

    @property
    def impact(self) -> str:
        if not self.seen:
            return f"{sum(self.offline.values()):,} offline runs"
        version, share = next(iter(self.versions.items()))
        two_digits = float(f"{self.sessions:.2g}")
        count = f"{self.seen:,}" if self.seen == self.sessions else f"about {two_digits:,.0f}"
        noun = "session" if self.sessions == 1 else "sessions"
        return f"{count} {noun}, {share:.0%} on {version}"


@dataclass(slots=True)
class _Sightings:
    """This says where one cause was seen. The counters hold the sessions that the failures stand for."""

    seen: int = 0
    by_version: Counter[str] = field(default_factory=Counter)
    by_bucket: Counter[int] = field(default_factory=Counter)
    examples: list[ExampleSession] = field(default_factory=list)
    offline: dict[str, int] = field(default_factory=dict)


def find_problems(store: Store, config: Config, scorer_versions: Mapping[str, str], period: Period) -> list[Problem]:
    """Returns the largest first, and those that are closed or ignored last."""
    traffic = sessions_by_bucket(store, period)
    states = {state.id: state for state in documents.every(store, ProblemState, *period.deployment)}
    problems = []
    for cause, sightings in _sightings_by_cause(store, config, scorer_versions, period).items():
        noted = states.get(cause.id) or ProblemState(id=cause.id)
        problems.append(_problem(cause, sightings, traffic, noted, config))
    _name_by_example(store, period, problems)
    return sorted(problems, key=_rank)


def action_item(problem: Problem, period: Period, url: str) -> dict[str, Any]:
    query = urlencode(period.deployment._asdict())
    suggested = f"{problem.suggestion.module} (a judge's suggestion)" if problem.suggestion else ""
    module = problem.module or suggested or "not known"
    return {
        "title": problem.title,
        "scope": f"{period.service} in {period.environment}: {problem.impact}. Module: {module}.",
        "evidence": [f"{url}/sessions/{example}?{query}" for example in problem.examples],
        "owner": problem.owner or "nobody yet",
        "priority": problem.priority,
        "acceptance_test": f"Its regression case passes `tracejury gate`, and in production {problem.criterion} fails"
        f" for this cause in under {problem.share / 4:.2%} of sessions, a quarter of its rate so far.",
    }


def _sightings_by_cause(
    store: Store, config: Config, scorer_versions: Mapping[str, str], period: Period
) -> dict[Cause, _Sightings]:
    scored = [criterion for criterion in config.rubric if criterion.name in scorer_versions]
    judged = {criterion.name for criterion in scored if criterion.judge}
    found: dict[Cause, _Sightings] = defaultdict(_Sightings)
    for group in failure_groups(store, period, scorer_versions):
        if cause := cause_to_blame(group.failures, scored):
            # A judge's failure is seen only in picked sessions, and so is weighted.
            stands_for = group.weight if cause.criterion in judged else group.sessions
            sightings = found[cause]
            sightings.seen += group.sessions
            sightings.by_version[group.version] += stands_for  # type: ignore[assignment]
            sightings.by_bucket[group.bucket] += stands_for  # type: ignore[assignment]
            sightings.examples += group.examples
    for score in offline_scores(store).get(period.service, ()):
        for code, subject, runs in score.causes:
            found[Cause(score.criterion, code, subject)].offline[score.version] = runs
    return found


def _problem(cause: Cause, found: _Sightings, traffic: dict[int, int], noted: ProblemState, config: Config) -> Problem:
    sessions = found.by_bucket.total()
    priorities = {criterion.name: criterion.priority for criterion in config.rubric}
    module, owner = module_of(cause, config.modules, config.rubric)
    has_fallen = found.seen and _has_fallen(found.by_bucket, traffic, weight=sessions / found.seen)
    return Problem(
        id=cause.id,
        title=f"{cause.criterion} fails at {cause.subject}" if cause.subject else f"{cause.criterion} fails",
        **cause._asdict(),
        priority=priorities.get(cause.criterion, "P1"),
        module=module,
        owner=owner,
        state="closed" if has_fallen else noted.state,
        suggestion=noted.suggestion,
        sessions=sessions,
        seen=found.seen,
        share=sessions / max(1, sum(traffic.values())),
        versions={version: count / sessions for version, count in found.by_version.most_common()},
        offline=found.offline,
        first_seen=min(found.by_bucket) * BUCKET_SECONDS if found.seen else None,
        last_seen=max(found.by_bucket) * BUCKET_SECONDS if found.seen else None,
        trend=_trend(found.by_bucket, traffic) if found.seen else [],
        examples=[example.id for example in sorted(found.examples)[:_EXAMPLES]],
    )


def _rank(problem: Problem) -> tuple[bool, float, int, str]:
    return problem.state in ("closed", "ignored"), -problem.sessions, -sum(problem.offline.values()), problem.id


def _trend(cases: Counter[int], traffic: dict[int, int]) -> list[float]:
    buckets = list(traffic)
    width = max(1, len(buckets) // _TREND_POINTS)
    rates = []
    for start in range(0, len(buckets), width):
        stretch = buckets[start : start + width]
        rates.append(sum(cases[bucket] for bucket in stretch) / sum(traffic[bucket] for bucket in stretch))
    return rates


def _has_fallen(cases: Counter[int], traffic: dict[int, int], weight: float) -> bool:
    """Looks at the latest traffic in which, at its earlier rate, the problem would have been seen many times."""
    all_cases = cases.total()
    first_bucket = min(cases)
    all_sessions = sum(sessions for bucket, sessions in traffic.items() if bucket >= first_bucket)
    recent_cases = 0.0
    recent_sessions = 0
    for bucket in reversed(traffic):
        recent_cases += cases[bucket]
        recent_sessions += traffic[bucket]
        if recent_sessions >= all_sessions:
            break
        earlier_rate = (all_cases - recent_cases) / (all_sessions - recent_sessions)
        expected = earlier_rate * recent_sessions
        if expected >= _EXPECTED_CASES * weight:
            return recent_cases <= expected / 4
    return False


def _name_by_example(store: Store, period: Period, problems: list[Problem]) -> None:
    """A rule's own words say more than its code, and hold no text of the session."""
    by_example = {problem.examples[0]: problem for problem in problems[:_MOST_NAMED] if problem.examples}
    for session_id, rules in rule_verdicts_by_session(store, period.deployment, list(by_example)).items():
        problem = by_example[session_id]
        for rule in rules:
            if rule.criterion == problem.criterion and rule.rationale:
                problem.title = _without_turn_numbers(rule.rationale).rstrip(".")


def _without_turn_numbers(rationale: str) -> str:
    general = re.sub(r"^Turn \d+", "A turn", rationale)
    return re.sub(r" (?:in|of) turn \d+", "", general)
