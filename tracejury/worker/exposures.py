"""The split of a session into exposures: the turns that one version served in one visit. Releases count these."""

from collections.abc import Callable, Collection

from ingest.model import Session
from ingest.sessions.conversation import VISIT_TIMEOUT
from tracejury.store.exposures import OPEN_ENDED, Exposure
from tracejury.store.sessions import SessionRow


def exposures_of(
    session: Session,
    row: SessionRow,
    earlier: SessionRow | None,
    signals_of: Callable[[Collection[int]], dict[str, float]],
) -> list[Exposure]:
    """Return the exposures of a session's new row, or none if the session is just one.

    `signals_of` derives the signals of some turns.
    """
    visits = _visits(session)
    if len(visits) == 1 and len(set(row.turn_versions)) == 1 and not (earlier and earlier.exposures):
        return []

    def start_of(number: int) -> float:
        turn = session.turns[number - 1]
        return max(row.started_at, min(turn.start, turn.received)) if number > 1 else row.started_at

    known = {(item.start // 60, item.version): item for item in _stored(earlier)} if earlier else {}
    found: list[Exposure] = []
    for visit, following in zip(visits, [*visits[1:], None], strict=True):
        by_version: dict[str, list[int]] = {}
        for number in visit:
            by_version.setdefault(row.turn_versions[number - 1], []).append(number)
        for version, turns in by_version.items():
            start = start_of(turns[0])
            before = known.pop((start // 60, version), None)
            own_signals = signals_of(set(turns))
            exposure = Exposure(
                version=version,
                start=start,
                kind="resumed" if found else "",
                turns=turns,
                until=start_of(following[0]) if following else OPEN_ENDED,
                is_mixed=len(by_version) > 1,
                signals={name: value for name, value in own_signals.items() if name == "unanswered"},
            )
            if turns[0] == visit[0]:  # The others go by intention to treat, since more turns give more chances for one.
                of_visit = own_signals if turns == visit else signals_of(set(visit))
                signals = merge_signals(of_visit, before.signals if before else {})
                found.append(exposure._replace(signals=signals | exposure.signals))
            else:
                found.append(exposure._replace(kind="switched", until=start))
    return found + [item._replace(turns=[], kind="switched") for item in known.values() if item.kind]


def merge_signals(now: dict[str, float], earlier: dict[str, float]) -> dict[str, float]:
    """Return each signal's maximum over two revisions. `unanswered` needs no text, so its new value wins."""
    merged = {name: max(now.get(name, 0), earlier.get(name, 0)) for name in now | earlier}
    return merged | {name: now[name] for name in now.keys() & {"unanswered"}}


def _visits(session: Session) -> list[list[int]]:
    """Return the turn numbers of each visit."""
    visits: list[list[int]] = []
    ended = 0.0
    for number, turn in enumerate(session.turns, 1):
        if not visits or min(turn.start, turn.received) - ended > VISIT_TIMEOUT:
            visits.append([])
        visits[-1].append(number)
        ended = max(ended, min(turn.end, turn.received))
    return visits


def _stored(row: SessionRow) -> list[Exposure]:
    return row.exposures or [Exposure(row.version, row.started_at, "", [], OPEN_ENDED, False, row.signals)]
