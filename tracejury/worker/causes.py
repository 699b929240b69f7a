"""A session's distinct failures, by which problems are counted."""

from collections.abc import Callable

from ingest.model import Session
from scorers.verdict import Finding, Verdict, locate
from tracejury.store.sessions import CauseRow, SessionRow

_MAX_CAUSES = 200


def causes_of(
    verdicts: list[Verdict], session: Session, row: SessionRow, carried: list[CauseRow], clean: Callable[[str], str]
) -> list[CauseRow]:
    """Return one entry for each cause in each of the row's exposures, at the latest turn in which it failed.

    `carried` has earlier entries that still apply. `clean` masks a subject.
    """
    places = {step.id: place for place, step in enumerate(session.steps)}
    exposure_of = {turn: place for place, exposure in enumerate(row.exposures) for turn in exposure.turns}

    def entry(criterion: str, finding: Finding) -> CauseRow:
        place = places.get(finding.step, len(places))
        position, step, subject = locate(finding, session.steps[place : place + 1])
        number = step.turn if step else len(session.turns)
        turn = session.turns[number - 1] if session.turns else None
        return CauseRow(
            criterion=criterion,
            code=finding.code,
            subject=clean(subject),
            rationale=finding.rationale,
            position=position if finding.error_type else place,
            turn=number,
            version=row.turn_versions[number - 1] if turn else row.version,
            start=max(row.started_at, min(turn.start, turn.received)) if turn and number > 1 else row.started_at,
        )

    failed = (verdict for verdict in verdicts if verdict.finding.status == "fail")
    found = [entry(item.criterion, finding) for item in failed for finding in item.failures or [item.finding]]
    latest: dict[tuple[object, ...], CauseRow] = {}
    for cause in sorted([*carried, *found], key=lambda cause: cause.turn):
        key = *cause[:3], exposure_of.get(cause.turn)
        latest[key] = cause._replace(position=min(cause.position, latest.get(key, cause).position))
    return list(latest.values())[-_MAX_CAUSES:]
