"""Evaluation of rule criteria on a session, and the session's overall score."""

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
    """Return a session's score out of 100, and whether it passes, given each criterion's status.

    The pass is None if it depends on an `unknown` or `error` verdict, or if there are no verdicts. The score is None
    too if nothing passed or failed. A failed P0 never passes, whatever the score.
    """

    def score_and_pass(lost_by: Collection[str]) -> tuple[int, bool]:
        lost = [criterion for criterion in criteria if statuses.get(criterion.name) in lost_by]
        remaining = max(0, 100 - sum(criterion.penalty for criterion in lost))
        return remaining, remaining >= PASSING_SCORE and all(criterion.priority != "P0" for criterion in lost)

    seen = set(statuses.values())
    if seen.isdisjoint(("pass", "fail")) and seen != {"not_applicable"}:
        return None, None
    score, passes_at_best = score_and_pass(["fail"])
    _, passes_at_worst = score_and_pass(["fail", "unknown", "error"])
    return score, passes_at_best if passes_at_best == passes_at_worst else None


class _RuleCriterion(NamedTuple):
    """A criterion with its rule and level resolved once, rather than for every session."""

    criterion: Criterion
    rule: Rule
    level: Level


class Rubric:
    """The scorer for rule criteria. Judged criteria are ignored."""

    def __init__(self, criteria: Sequence[Criterion]) -> None:
        self._rules: list[_RuleCriterion] = []
        self.versions: dict[str, str] = {}
        for criterion in criteria:
            if criterion.rule:
                self._rules.append(_RuleCriterion(criterion, criterion.rule.chosen, criterion.asked_of))
                self.versions[criterion.name] = rule_version(criterion)
        self._levels = {rule.level for rule in self._rules}

    def score(self, session: Session, earlier: Sequence[Verdict] = (), delta_is_complete: bool = True) -> list[Verdict]:
        """Return a verdict for each rule. A rule that raises gets an `error` verdict, and the others still run.

        For a resumed session, `earlier` has the stored verdicts, which stand in for turns whose text is no longer
        available. `delta_is_complete` says whether the new turns' content was fully captured.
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
                finding = _merge_with_stored(rule, worst(before), findings, session, delta_is_complete)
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
    except Exception as error:  # A scorer's bug must not stop the other scorers.
        logger.warning("The scorer of %s raised %s", name, describe_failure(error))
        return [scorer_raised(type(error).__name__)]
    if rule.undone_later and (state := scope.open_state):
        return [NOT_ENDED[state] if finding.status == "fail" else finding for finding in findings]
    return findings


def _merge_with_stored(
    rule: Rule, before: Finding, findings: list[Finding], session: Session, delta_is_complete: bool
) -> Finding:
    """Merge a resumed session's stored finding with its new ones.

    Stored passes carry over as well as stored failures. Otherwise resumed sessions would inflate the failure rate.
    """
    now = worst(findings)
    if before.status == "fail":
        return before if now.status != "fail" and _evidence_is_gone(rule, before, now, session) else now
    if now.status != "unknown" or not delta_is_complete:
        return now
    readable = [finding for finding in findings if finding.status != "unknown" or finding.code in _NEED_NO_TEXT]
    if before.code not in _NEED_NO_TEXT:
        return worst([before, *readable])
    # The stored `unknown` was about a turn's end state, which has just been re-evaluated.
    return worst(readable) if readable and not rule.undone_later else now


def _evidence_is_gone(rule: Rule, before: Finding, now: Finding, session: Session) -> bool:
    if rule.undone_later:
        return False
    if now.status == "unknown":
        return True
    return rule.rests_on_text(before) and any(step.id == before.step and step.text is None for step in session.steps)
