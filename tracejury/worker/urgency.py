"""Finds the open sessions that have failed a P0 rule for good, which must not wait for their end."""

from collections.abc import Sequence

from ingest.model import Turn
from ingest.sessions.open_session import OpenSession
from scorers.config import Criterion
from scorers.rubric import Rubric
from tracejury.worker.join import assemble

_SHORT = 16  # A session of up to so many turns is scored whole at each of them.
_MOST_FALSE_ALARMS = 16


class Urgency:
    def __init__(self, criteria: Sequence[Criterion]) -> None:
        self._final_p0s = Rubric([item for item in criteria if item.priority == "P0" and item.is_final])

    def is_urgent(self, session: OpenSession, turn: Turn) -> bool:
        """Scoring a long session whole at every turn would take quadratic time, so its new turn is tried first."""
        if not self._final_p0s.versions:
            return False
        length = len(session.turns)
        has_doubled = length.bit_count() == 1
        if length > _SHORT and not has_doubled:
            if session.false_alarms >= _MOST_FALSE_ALARMS or not self._fails(session, [session.turns[turn.trace_id]]):
                return False
            session.false_alarms += 1  # If it is a true one, the session closes.
        return self._fails(session, list(session.turns.values()))

    def _fails(self, session: OpenSession, turns: list[Turn]) -> bool:
        verdicts = self._final_p0s.score(assemble(session.key, turns))
        return any(verdict.finding.status == "fail" for verdict in verdicts)
