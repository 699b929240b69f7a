"""Keeps a failure to the one record, trace or session that it is about."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from clickhouse_connect.driver.exceptions import ClickHouseError, DataError

from ingest.common.failures import describe_failure
from ingest.formats.catalog import NewerFormat
from ingest.log import LogFull
from ingest.sessions.assembler import Work
from tracejury.common.errors import UserError
from tracejury.worker.crash_markers import CrashMarkers, marker_of

logger = logging.getLogger(__name__)


def is_outage(error: Exception) -> bool:
    """Says whether the error would have met any input. The work is then tried again, and nothing is set aside."""
    is_store_error = isinstance(error, ClickHouseError) and not isinstance(error, DataError)
    return is_store_error or isinstance(error, LogFull | NewerFormat | UserError | OSError)


@dataclass(slots=True)
class _Streak:
    """These are failures of one kind of work for one service, with no success between them."""

    length: int
    positions: dict[Hashable, int]  # The log keeps each lane from here on, in case the run turns out to be our fault.
    latest: float


class Isolation:
    """Sets aside what fails. A long run of failures is a fault of ours, and then nothing more leaves the log."""

    def __init__(self, markers: CrashMarkers, limit: int, tally: Counter[str], clock: Callable[[], float]) -> None:
        self._markers = markers
        self._limit = limit
        self._tally = tally
        self._clock = clock
        self._streaks: dict[tuple[str, str], _Streak] = {}
        self.problem = ""

    def attempt(self, partition: Hashable, work: Work, action: Callable[[], object]) -> bool:
        """Runs the action, and returns whether it succeeded. It raises only in an outage."""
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
        """Lets the log drop what failed in short runs that ended before a time. Those runs still count."""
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
