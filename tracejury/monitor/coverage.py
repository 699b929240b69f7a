"""Tells the user what each service's traces are missing."""

import logging
from dataclasses import dataclass

from ingest.sessions.gaps import describe_gaps
from tracejury.store.connection import Store
from tracejury.store.deployments import recent_trace_gaps

logger = logging.getLogger(__name__)

_WORTH_A_WARNING = 0.1


@dataclass(slots=True, frozen=True)
class CoverageGap:
    service: str
    environment: str
    traces: int
    missing: str
    share: float
    message: str


def coverage_gaps(store: Store) -> list[CoverageGap]:
    """Returns what the traces lacked, among the sessions that were stored in the last hour."""
    gaps = []
    for found in recent_trace_gaps(store):
        for missing, message in describe_gaps(found.traces_with_gap, found.traces).items():
            share = found.traces_with_gap[missing] / found.traces
            gaps.append(CoverageGap(found.service, found.environment, found.traces, missing, share, message))
    return gaps


class GapWarnings:
    """Logs each large gap of each service once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._warned: set[tuple[str, str]] = set()

    def log_new(self) -> None:
        for gap in coverage_gaps(self._store):
            if gap.share >= _WORTH_A_WARNING and (gap.service, gap.missing) not in self._warned:
                self._warned.add((gap.service, gap.missing))
                logger.warning("%r: %s", gap.service, gap.message)
