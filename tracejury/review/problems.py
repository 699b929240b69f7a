"""Problems: failures grouped by cause, and ranked by the number of sessions affected."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel

from alerts.notify.wording import as_sentence, event_text, short_version
from alerts.stats.rates import is_resolved
from scorers.causes import Cause, module_of
from tracejury.config import Config
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.filters import Period
from tracejury.store.problems import (
    BAD_VALUE,
    BUCKET_SECONDS,
    ChanceKind,
    ProblemState,
    Scorers,
    Sightings,
    Suggestion,
    chances_by_bucket,
    sessions_by_bucket,
    sightings,
)
from tracejury.store.signals import offline_scores

_TREND_POINTS = 24
_EXAMPLES = 3
_JUDGE_HOW_A_CALL_WENT = ("tool_error", "valid_arguments", "tool_order", "argument", "each_call")
_STATUS_WINDOW = 7 * 86400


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
        return f"{count} {noun}, {share:.0%} on {short_version(version)}"


_ONLY_OFFLINE = Sightings(0, 0, 0, Counter(), Counter(), Counter(), None, None, [], [])


def find_problems(store: Store, config: Config, scorers: Scorers, period: Period) -> list[Problem]:
    """Return the period's problems: live ones first, P0s and causes before outcomes, then by earliest cause."""
    week = replace(period, since=max(0, period.until - _STATUS_WINDOW))
    found = sightings(store, period, scorers, min(period.since, week.since))
    offline: dict[Cause, dict[str, int]] = defaultdict(dict)
    for score in offline_scores(store).get(period.service, ()):
        for code, subject, runs in score.causes:
            offline[Cause(score.criterion, code, subject)][score.version] = runs
    traffic = sessions_by_bucket(store, period)
    states = {state.id: state for state in objects.every(store, ProblemState, *period.deployment)}

    # Status rests on the last week whatever the period, unless the problem has no case in that week.
    recent = {cause: own.cases for cause, own in found.items() if max(own.cases) * BUCKET_SECONDS >= week.since}
    older = {cause: own.cases for cause, own in found.items() if cause not in recent}
    resolved = _resolved(store, config, scorers, week, recent) | _resolved(store, config, scorers, period, older)

    problems = []
    for cause in found | offline:
        noted = states.get(cause.id) or ProblemState(id=cause.id)
        problem = _problem(cause, found.get(cause, _ONLY_OFFLINE), offline.get(cause, {}), traffic, noted, config)
        problem.has_ceased = cause in resolved
        if problem.has_ceased and problem.state == "open":
            problem.state = "closed"
        problems.append(problem)
    titles = Counter(problem.title for problem in problems)
    for problem in problems:
        if titles[problem.title] > 1:
            problem.title += f" ({problem.criterion})"
    return sorted(problems, key=lambda problem: _rank(problem, found.get(problem.cause, _ONLY_OFFLINE).earliest))


def _resolved(
    store: Store, config: Config, scorers: Scorers, period: Period, cases: dict[Cause, Counter[int]]
) -> set[Cause]:
    """Return the causes that have stopped.

    Only a session that passed shows that. One that awaits its judge does not, nor one that never called the tool.
    """
    criteria = {criterion.name: criterion for criterion in config.rubric}
    by_kind: dict[ChanceKind, dict[Cause, str]] = defaultdict(dict)
    for cause in cases:
        criterion = criteria.get(cause.criterion)
        if max(cases[cause]) >= period.until // BUCKET_SECONDS:
            continue
        if cause.code == BAD_VALUE or not criterion:
            by_kind["signal"][cause] = cause.criterion
        elif criterion.rule and criterion.rule.name in _JUDGE_HOW_A_CALL_WENT:
            by_kind["tool"][cause] = cause.subject
        else:
            by_kind["rule" if criterion.rule else "judge"][cause] = cause.criterion
    resolved = set()
    for kind, names in by_kind.items():
        chances = chances_by_bucket(store, period, scorers, kind, list(set(names.values())))
        for cause, name in names.items():
            buckets = sorted(at for at in {*chances[name], *cases[cause]} if at >= period.since // BUCKET_SECONDS)
            if is_resolved([cases[cause][at] for at in buckets], [chances[name][at] for at in buckets]):
                resolved.add(cause)
    return resolved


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


def _problem(
    cause: Cause, found: Sightings, offline: dict[str, int], traffic: Counter[int], noted: ProblemState, config: Config
) -> Problem:
    failures = found.by_bucket.total()
    sessions = failures - found.repeats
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
        share=min(1.0, sessions / max(1, traffic.total())),
        versions={version: count / failures for version, count in found.by_version.most_common()},
        offline=offline,
        first_seen=found.first,
        last_seen=found.last,
        trend=list(trend.values()),
        trend_times=list(trend),
        examples=found.examples[:_EXAMPLES],
    )


def _rank(problem: Problem, as_the_earliest: float) -> tuple[bool, bool, bool, float, float, int, str]:
    return (
        problem.state in ("closed", "ignored"),
        problem.is_outcome,
        not (problem.priority == "P0" and problem.seen),
        -as_the_earliest,
        -problem.sessions,
        -sum(problem.offline.values()),
        problem.id,
    )


def _trend(cases: Counter[int], traffic: Counter[int]) -> dict[float, float]:
    buckets = sorted({*traffic, *cases})
    width = max(1, len(buckets) // _TREND_POINTS)
    rates = {}
    for start in range(0, len(buckets), width):
        stretch = buckets[start : start + width]
        middle = (stretch[0] + stretch[-1] + 1) / 2 * BUCKET_SECONDS
        failed = sum(cases[bucket] for bucket in stretch)
        rates[middle] = failed and failed / max(failed, sum(traffic[bucket] for bucket in stretch))
    return rates


def _title(cause: Cause, said: list[str]) -> str:
    """Return a problem's title: the rule's rationale if all cases share it, and else the criterion and code."""
    if cause.code == BAD_VALUE:
        return as_sentence(event_text(cause.criterion, "signal"), cause.criterion)
    rationales = {re.sub(r"urn \d+", "urn 0", rationale) for rationale in said}
    if len(rationales) == 1 and (rationale := min(rationales)):
        return re.sub(" (?:in|of) turn 0", "", rationale.replace("Turn 0", "A turn")).rstrip(".")
    title = f"{cause.criterion} fails at {cause.subject}" if cause.subject else f"{cause.criterion} fails"
    return title if cause.code in ("", cause.criterion) else f"{title}: {cause.code.replace('_', ' ')}"
