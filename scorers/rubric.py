"""Runs the rule criteria on a session, and adds verdicts up to a score."""

import logging
from collections.abc import Collection, Sequence

from ingest.common.failures import describe_failure
from ingest.model import Session
from scorers.config import Criterion
from scorers.rules.base import Rule
from scorers.scope import IndexedSession, Scope
from scorers.verdict import Finding, Verdict, scorer_raised, worst
from scorers.versions import rule_version

logger = logging.getLogger(__name__)

PASSING_SCORE = 80


def session_score(criteria: Sequence[Criterion], failed: Collection[str]) -> tuple[int, bool]:
    """The score, and whether the session passes. No number of points makes up for a P0."""
    lost = [criterion for criterion in criteria if criterion.name in failed]
    score = max(0, 100 - sum(criterion.penalty for criterion in lost))
    return score, score >= PASSING_SCORE and all(criterion.priority != "P0" for criterion in lost)


class Rubric:
    def __init__(self, criteria: Sequence[Criterion]) -> None:
        self._rules = [(c, c.rule.chosen, c.asked_of) for c in criteria if c.rule]
        self.versions = {criterion.name: rule_version(criterion) for criterion, _, _ in self._rules}

    def score(self, session: Session, earlier: Sequence[Verdict] = ()) -> list[Verdict]:
        """`earlier` are the verdicts of the session's previous revision, whose text may be gone."""
        failed = {(v.criterion, v.scorer_version): v.finding for v in earlier if v.finding.status == "fail"}
        indexed, verdicts = IndexedSession(session), []
        for criterion, rule, level in self._rules:
            name, scopes = criterion.name, indexed.scopes(level, criterion.when)
            findings = [_check(name, rule, scope) for scope in scopes]
            finding = worst(findings)
            before = failed.get((name, self.versions[name]))
            if before and finding.status != "fail" and _evidence_is_gone(rule, before, finding, session):
                finding = before
            turns = [(s.steps[0].turn, f.status) for s, f in zip(scopes, findings, strict=True) if level != "session"]
            verdicts.append(Verdict(name, self.versions[name], finding, turns))
        return verdicts


def _check(name: str, rule: Rule, scope: Scope) -> Finding:
    try:
        return worst(rule.check(scope))
    except Exception as error:  # a broken scorer is our failure, and must not stop the others
        logger.warning("The scorer of %s raised %s", name, describe_failure(error))
        return scorer_raised(type(error).__name__)


def _evidence_is_gone(rule: Rule, before: Finding, now: Finding, session: Session) -> bool:
    if rule.undone_later:
        return False
    blamed = (step for step in session.steps if step.id == before.step)
    return now.status == "unknown" or (rule.reads_text and any(step.text is None for step in blamed))
