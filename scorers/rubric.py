"""Runs the rule criteria on a session, and adds verdicts up to a score."""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ingest.common.failures import describe_failure
from ingest.model import Session
from scorers.config import Criterion
from scorers.rules.base import Rule
from scorers.scope import IndexedSession, Level, Scope
from scorers.verdict import Finding, Status, Verdict, scorer_raised, worst
from scorers.versions import rule_version

logger = logging.getLogger(__name__)

PASSING_SCORE = 80


def session_score(criteria: Sequence[Criterion], failed: Collection[str]) -> tuple[int, bool]:
    """Returns the score out of 100, and whether the session passes. No number of points makes up for a P0."""
    lost = [criterion for criterion in criteria if criterion.name in failed]
    score = max(0, 100 - sum(criterion.penalty for criterion in lost))
    return score, score >= PASSING_SCORE and all(criterion.priority != "P0" for criterion in lost)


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

    def score(self, session: Session, earlier: Sequence[Verdict] = ()) -> list[Verdict]:
        """Returns a verdict for each rule. A rule that raises gets an `error` verdict, and the others still run.

        `earlier` holds the verdicts of the session's previous revision. A failure among them stands if the text that
        showed it is gone.
        """
        earlier_failures = {
            (verdict.criterion, verdict.scorer_version): verdict.finding
            for verdict in earlier
            if verdict.finding.status == "fail"
        }
        indexed = IndexedSession(session)
        verdicts = []
        for criterion, rule, level in self._rules:
            version = self.versions[criterion.name]
            scopes = indexed.scopes(level, criterion.when)
            findings = [_check(criterion.name, rule, scope) for scope in scopes]
            finding = worst(findings)
            before = earlier_failures.get((criterion.name, version))
            if before and finding.status != "fail" and _evidence_is_gone(rule, before, finding, session):
                finding = before
            turns = [] if level == "session" else _statuses_by_turn(scopes, findings)
            verdicts.append(Verdict(criterion.name, version, finding, turns))
        return verdicts


def _statuses_by_turn(scopes: list[Scope], findings: list[Finding]) -> list[tuple[int, Status]]:
    return [(scope.steps[0].turn, finding.status) for scope, finding in zip(scopes, findings, strict=True)]


def _check(name: str, rule: Rule, scope: Scope) -> Finding:
    try:
        return worst(rule.check(scope))
    except Exception as error:  # A broken scorer is our failure, and must not stop the others.
        logger.warning("The scorer of %s raised %s", name, describe_failure(error))
        return scorer_raised(type(error).__name__)


def _evidence_is_gone(rule: Rule, before: Finding, now: Finding, session: Session) -> bool:
    if rule.undone_later:
        return False
    if now.status == "unknown":
        return True
    return rule.reads_text and any(step.id == before.step and step.text is None for step in session.steps)
