"""Each process's health conditions, stored so that the monitor can alert on them and any console can show them."""

from ingest.formats.catalog import PROCESS_CONDITIONS
from ingest.formats.stored_object import StoredObject
from tracejury.store import objects
from tracejury.store.connection import Store

REPORT_EVERY = 10.0
_REPORT_TTL = 6 * REPORT_EVERY  # Age at which a report's process is assumed to have ended.


class ProcessConditions(StoredObject):
    """A process's report of its stuck parts, keyed by the process's name."""

    stored_as = PROCESS_CONDITIONS

    process: str
    by_part: dict[str, str]
    judge_problems: dict[str, str] = {}  # Why its judge is not answering, by service.
    config: str = ""  # `Profiles.fingerprint`.
    config_problem: str = ""  # Why its config file is not wholly in force.
    at: float


def present_conditions(store: Store, now: float) -> list[ProcessConditions]:
    return [item for item in objects.every(store, ProcessConditions) if now - item.at < _REPORT_TTL]
