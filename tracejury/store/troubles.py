"""Stores what is stuck in each process, so that the monitor can alert and any console can show it."""

from ingest.formats.catalog import PROCESS_TROUBLES
from ingest.formats.document import Document
from tracejury.store import documents
from tracejury.store.connection import Store

REPORT_EVERY = 10.0
_FRESH_FOR = 6 * REPORT_EVERY  # After this, the process is taken to have ended.


class ProcessTroubles(Document):
    """Its key is the process's name."""

    stored_as = PROCESS_TROUBLES

    process: str
    by_part: dict[str, str]
    judge_problem: str = ""  # This says why its judge does not answer.
    at: float


def present_troubles(store: Store, now: float) -> list[ProcessTroubles]:
    return [item for item in documents.every(store, ProcessTroubles) if now - item.at < _FRESH_FOR]
