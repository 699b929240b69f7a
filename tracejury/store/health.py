"""Stores what is stuck in each process, so that the monitor can alert and any console can show it."""

from ingest.formats.catalog import PROCESS_CONDITIONS
from ingest.formats.stored_object import StoredObject
from tracejury.store import objects
from tracejury.store.connection import Store

REPORT_EVERY = 10.0
_FRESH_FOR = 6 * REPORT_EVERY  # After this, the process is taken to have ended.


class ProcessConditions(StoredObject):
    """Its key is the process's name."""

    stored_as = PROCESS_CONDITIONS

    process: str
    by_part: dict[str, str]
    judge_problem: str = ""  # This says why its judge does not answer.
    at: float


def present_conditions(store: Store, now: float) -> list[ProcessConditions]:
    return [item for item in objects.every(store, ProcessConditions) if now - item.at < _FRESH_FOR]
