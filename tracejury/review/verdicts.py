"""Gives a session's verdicts as a person is shown them, whether a rule or a judge gave them."""

from collections.abc import Mapping
from dataclasses import dataclass

from scorers.verdict import Status
from tracejury.store.connection import Store
from tracejury.store.judgements import judgements_of
from tracejury.store.sessions import SessionRow, TranscriptRow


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


def shown_verdicts(
    store: Store, session: SessionRow, transcript: TranscriptRow | None, scorer_versions: Mapping[str, str]
) -> list[ShownRuleVerdict | ShownJudgement]:
    """Returns the rules' verdicts, the present judges', and then older judges'. No text outlives the transcript."""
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
