"""A session's rule and judge verdicts, in the form that the API and the console show."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scorers.verdict import Status
from tracejury.store.connection import Store
from tracejury.store.judgements import judgements_of
from tracejury.store.sessions import FailedStepRow, SessionRow, TranscriptRow


@dataclass(slots=True, frozen=True)
class ShownVerdict:
    criterion: str
    scorer_version: str
    status: Status
    code: str
    step: str
    rationale: str


@dataclass(slots=True, frozen=True)
class ShownRuleVerdict(ShownVerdict):
    position: int
    subject: str
    failed_turns: list[int]
    seen: str


@dataclass(slots=True, frozen=True)
class ShownJudgement(ShownVerdict):
    confidence: float | None
    votes: list[str]
    evidence: str
    failed_steps: list[str]


def shown_verdicts(
    store: Store, session: SessionRow, transcript: TranscriptRow | None, scorer_versions: Mapping[str, str]
) -> list[ShownRuleVerdict | ShownJudgement]:
    """Return the verdicts of rules, current judges and older judges, in that order. Text needs the transcript."""
    seen = transcript.seen if transcript else {}
    ruled = [ShownRuleVerdict(**rule._asdict(), seen=seen.get(rule.criterion, "")) for rule in session.rules]
    judged = [
        ShownJudgement(
            criterion=row.criterion,
            scorer_version=row.scorer_version,
            status=row.status,
            code=row.code,
            step=row.step,
            rationale=row.rationale if transcript else "",
            confidence=row.confidence,
            votes=row.votes,
            evidence=row.evidence if transcript else "",
            failed_steps=row.failed_steps,
        )
        for row in judgements_of(store, session)
    ]
    judged.sort(key=lambda verdict: not is_current(verdict, scorer_versions))
    return [*ruled, *judged]


def is_current(verdict: ShownVerdict, scorer_versions: Mapping[str, str]) -> bool:
    return verdict.scorer_version == scorer_versions.get(verdict.criterion)


def current_verdict(
    store: Store, session: SessionRow, criterion: str, scorer_versions: Mapping[str, str]
) -> ShownVerdict | None:
    for verdict in shown_verdicts(store, session, None, scorer_versions):
        if verdict.criterion == criterion and is_current(verdict, scorer_versions):
            return verdict
    return None


def failed_steps(session: SessionRow, verdicts: Iterable[ShownVerdict]) -> list[FailedStepRow]:
    """Return each failed step once for every criterion that it fails, with that verdict's rationale."""
    found = {(row.criterion, row.step): row for row in session.failed_steps}
    for verdict in verdicts:
        if verdict.status != "fail":
            continue
        for step in verdict.failed_steps if isinstance(verdict, ShownJudgement) else ():
            found[verdict.criterion, step] = FailedStepRow(verdict.criterion, step, "The judge fails this too.")
        found[verdict.criterion, verdict.step] = FailedStepRow(verdict.criterion, verdict.step, verdict.rationale)
    return list(found.values())
