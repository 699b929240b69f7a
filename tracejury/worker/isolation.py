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
from tracejury.worker.journal import Journal, name_of

logger = logging.getLogger(__name__)


def is_an_outage(error: Exception) -> bool:
    """Says whether the error would have met any input. The work is then tried again, and nothing is set aside."""
    is_the_stores = isinstance(error, ClickHouseError) and not isinstance(error, DataError)
    return is_the_stores or isinstance(error, LogFull | NewerFormat | UserError | OSError)


@dataclass(slots=True)
class _Run:
    """These are failures of one kind of work for one service, with no success between them."""

    length: int
    positions: dict[Hashable, int]  # The log keeps each lane from here on, in case the run turns out to be our fault.
    latest: float


class Isolation:
    """Sets aside what fails. A long run of failures is a fault of ours, and then nothing more leaves the log."""

    def __init__(self, journal: Journal, limit: int, tally: Counter[str], clock: Callable[[], float]) -> None:
        self._journal = journal
        self._limit = limit
        self._tally = tally
        self._clock = clock
        self._runs: dict[tuple[str, str], _Run] = {}
        self.problem = ""

    def attempt(self, lane: Hashable, work: Work, action: Callable[[], object]) -> bool:
        """Runs the action, and returns whether it succeeded. It raises only in an outage."""
        name = name_of(work.kind, work.service, work.id)
        if self._journal.has_killed_twice(name):
            self._set_aside(lane, work, "it has killed or hung the worker twice")
            return False
        try:
            with self._journal.holding("pipeline", name):
                action()
        except Exception as error:
            if is_an_outage(error):
                raise
            self._set_aside(lane, work, describe_failure(error))
            return False
        if self._runs and not self.problem:
            self._runs.pop((work.kind, work.service), None)
        return True

    def oldest_position(self, lane: Hashable) -> int | None:
        return min((run.positions[lane] for run in self._runs.values() if lane in run.positions), default=None)

    def let_go(self, before: float) -> None:
        """Lets the log drop what failed in short runs that ended before a time. Those runs still count."""
        for run in self._runs.values():
            if run.latest <= before and not self.problem:
                run.positions = {}

    def _set_aside(self, lane: Hashable, work: Work, cause: str) -> None:
        self._tally[f"unreadable_{work.kind}s"] += 1
        run = self._runs.setdefault((work.kind, work.service), _Run(0, {}, 0))
        run.length += 1
        run.latest = self._clock()
        run.positions[lane] = min(work.position, run.positions.get(lane, work.position))
        if run.length <= self._limit:
            logger.error("%s is set aside: %s", work.description, cause)
        if run.length == self._limit:
            whose = f" of {work.service!r}" if work.service else ""
            self.problem = (
                f"{run.length} {work.kind}s{whose} have failed in a row, which points to a fault in this tracejury."
                " The log now keeps everything. Start another version of it, which will read them again;"
                " or, to skip them, raise log.failures_in_a_row."
            )
            logger.error("%s", self.problem)
