"""Fault isolation: a record, trace or session that fails is quarantined, and the rest go on."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from clickhouse_connect.driver.exceptions import ClickHouseError

from ingest.common.failures import describe_failure
from ingest.formats.catalog import NewerFormat
from ingest.log import LogFull
from ingest.sessions.assembler import Work
from tracejury.common.errors import UserError
from tracejury.store.connection import is_caused_by_input
from tracejury.worker.crash_markers import CrashMarkers, marker_of

logger = logging.getLogger(__name__)


def is_outage(error: Exception) -> bool:
    """Return whether any input would have met this error. The work is then retried, and nothing is quarantined."""
    is_store_error = isinstance(error, ClickHouseError) and not is_caused_by_input(error)
    return is_store_error or isinstance(error, LogFull | NewerFormat | UserError | OSError)


@dataclass(slots=True)
class _Streak:
    """Consecutive failures of one kind of work for one service."""

    length: int
    positions: dict[Hashable, int]  # First failed offset by partition, uncommitted in case we are at fault.
    latest: float


class Isolation:
    """The quarantine: a failed input is counted, logged and skipped.

    A streak of `limit` failures points to a bug in tracejury. It sets `problem`, and no offset is committed past its
    first failure, so that a fixed version can replay them all.
    """

    def __init__(self, markers: CrashMarkers, limit: int, tally: Counter[str], clock: Callable[[], float]) -> None:
        self._markers = markers
        self._limit = limit
        self._tally = tally
        self._clock = clock
        self._streaks: dict[tuple[str, str], _Streak] = {}
        self.problem = ""

    def attempt(self, partition: Hashable, work: Work, action: Callable[[], object]) -> bool:
        """Run the action, and return whether it succeeded. Raises only during an outage."""
        marker = marker_of(work.kind, work.service, work.id)
        if self._markers.has_crashed_twice(marker):
            self._quarantine(partition, work, "it has killed or hung the worker twice")
            return False
        try:
            with self._markers.working_on("pipeline", marker):
                action()
        except Exception as error:
            if is_outage(error):
                raise
            self._quarantine(partition, work, describe_failure(error))
            return False
        if self._streaks and not self.problem:
            self._streaks.pop((work.kind, work.service), None)
        return True

    def oldest_position(self, partition: Hashable) -> int | None:
        return min(
            (streak.positions[partition] for streak in self._streaks.values() if partition in streak.positions),
            default=None,
        )

    def expire(self, before: float) -> None:
        """Allow commits past the streaks whose last failure was before a time. Their lengths still count."""
        for streak in self._streaks.values():
            if streak.latest <= before and not self.problem:
                streak.positions = {}

    def _quarantine(self, partition: Hashable, work: Work, cause: str) -> None:
        self._tally[f"unreadable_{work.kind}s"] += 1
        streak = self._streaks.setdefault((work.kind, work.service), _Streak(0, {}, 0))
        streak.length += 1
        streak.latest = self._clock()
        streak.positions[partition] = min(work.position, streak.positions.get(partition, work.position))
        if streak.length <= self._limit:
            logger.error("%s is quarantined: %s", work.description, cause)
        if streak.length == self._limit:
            whose = f" of {work.service!r}" if work.service else ""
            self.problem = (
                f"{streak.length} {work.kind}s{whose} have failed in a row, which points to a fault in this tracejury."
                " The log now keeps everything. Start another version of it, which will read them again;"
                " or, to skip them, raise log.failures_in_a_row."
            )
            logger.error("%s", self.problem)
