"""Runs the rule criteria on a session, and adds verdicts up to a score."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ingest.common.failures import describe_failure
from ingest.model import Session
from scorers.config import Criterion
from scorers.rules.base import Rule
from scorers.rules.schemas import TooMuchWork
from scorers.scope import IndexedSession, Level, Scope
from scorers.verdict import NOT_ENDED, Finding, Status, Verdict, failures_by_step, scorer_raised, worst
from scorers.versions import rule_version

logger = logging.getLogger(__name__)

PASSING_SCORE = 80
_NEED_NO_TEXT = {finding.code for finding in NOT_ENDED.values()}


def session_score(criteria: Sequence[Criterion], statuses: Mapping[str, str]) -> tuple[int | None, bool | None]:
    """Return a session's score out of 100, and whether it passes, from the status of each criterion.

    Whether it passes is None if that hangs on a verdict that is `unknown` or `error`, or if it has no verdicts. The
    score is None too if nothing has passed or failed. No number of points makes up for a P0.
    """

    def points_and_pass(lost_by: Collection[str]) -> tuple[int, bool]:
        lost = [criterion for criterion in criteria if statuses.get(criterion.name) in lost_by]
        points = max(0, 100 - sum(criterion.penalty for criterion in lost))
        return points, points >= PASSING_SCORE and all(criterion.priority != "P0" for criterion in lost)

    seen = set(statuses.values())
    if seen.isdisjoint(("pass", "fail")) and seen != {"not_applicable"}:
        return None, None
    score, passes_at_best = points_and_pass(["fail"])
    _, passes_at_worst = points_and_pass(["fail", "unknown", "error"])
    return score, passes_at_best if passes_at_best == passes_at_worst else None


class _RuleCriterion(NamedTuple):
    """This holds what a criterion's properties would otherwise work out again for every session."""

    criterion: Criterion
    rule: Rule
    level: Level


class Rubric:
    """A rubric scores sessions on those of its criteria that are rules."""

    def __init__(self, criteria: Sequence[Criterion]) -> None:
        self._rules: list[_RuleCriterion] = []
        self.versions: dict[str, str] = {}
        for criterion in criteria:
            if criterion.rule:
                self._rules.append(_RuleCriterion(criterion, criterion.rule.chosen, criterion.asked_of))
                self.versions[criterion.name] = rule_version(criterion)
        self._levels = {rule.level for rule in self._rules}

    def score(self, session: Session, earlier: Sequence[Verdict] = (), news_is_whole: bool = True) -> list[Verdict]:
        """Returns a verdict for each rule. A rule that raises gets an `error` verdict, and the others still run.

        `earlier` holds the verdicts of the session's stored part, whose text is gone. They stand for what can no
        longer be read, whether they passed or failed. `news_is_whole` says that the later turns lack no content.
        """
        if session.has_only_side_calls:
            return []
        earlier_findings = defaultdict(list)
        for verdict in earlier:
            earlier_findings[verdict.criterion, verdict.scorer_version].append(verdict.finding)
        indexed = IndexedSession(session)
        shared_scopes = {level: indexed.scopes(level) for level in self._levels}
        verdicts = []
        for criterion, rule, level in self._rules:
            version = self.versions[criterion.name]
            scopes = indexed.scopes(level, criterion.when) if criterion.when else shared_scopes[level]
            by_scope = [_check(criterion.name, rule, scope) for scope in scopes]
            findings = list(itertools.chain.from_iterable(by_scope))
            finding = worst(findings)
            if before := earlier_findings.get((criterion.name, version)):
                finding = _after_a_late_turn(rule, worst(before), findings, session, news_is_whole)
            turns = [] if level == "session" else _statuses_by_turn(scopes, by_scope)
            verdicts.append(Verdict(criterion.name, version, finding, turns, failures_by_step(findings)))
        return verdicts


def _statuses_by_turn(scopes: list[Scope], by_scope: list[list[Finding]]) -> list[tuple[int, Status]]:
    return [(scope.steps[0].turn, worst(findings).status) for scope, findings in zip(scopes, by_scope, strict=True)]


def _check(name: str, rule: Rule, scope: Scope) -> list[Finding]:
    try:
        findings = list(rule.check(scope))
    except TooMuchWork:
        return [Finding("unknown", "too_much_work", "The value is nested too deep for its recursive schema.")]
    except Exception as error:  # A broken scorer is our failure, and must not stop the others.
        logger.warning("The scorer of %s raised %s", name, describe_failure(error))
        return [scorer_raised(type(error).__name__)]
    if rule.undone_later and (state := scope.open_state):
        return [NOT_ENDED[state] if finding.status == "fail" else finding for finding in findings]
    return findings


def _after_a_late_turn(
    rule: Rule, before: Finding, findings: list[Finding], session: Session, news_is_whole: bool
) -> Finding:
    """If only failures outlived their text, every resumed session would push the failure rate up."""
    now = worst(findings)
    if before.status == "fail":
        return before if now.status != "fail" and _evidence_is_gone(rule, before, now, session) else now
    if now.status != "unknown" or not news_is_whole:
        return now
    readable = [finding for finding in findings if finding.status != "unknown" or finding.code in _NEED_NO_TEXT]
    if before.code not in _NEED_NO_TEXT:
        return worst([before, *readable])
    # The earlier doubt was about a turn's end, which is worked out anew.
    return worst(readable) if readable and not rule.undone_later else now


def _evidence_is_gone(rule: Rule, before: Finding, now: Finding, session: Session) -> bool:
    if rule.undone_later:
        return False
    if now.status == "unknown":
        return True
    return rule.rests_on_text(before) and any(step.id == before.step and step.text is None for step in session.steps)
