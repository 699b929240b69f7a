"""The name and version of every format that outlives a process.

A name never changes. Raise the version whenever the format's fields change, and keep reading the older one: data stored
by one tracejury version must open in all later ones. The fixtures in `tests/fixtures/format-*` test that.

Version 1 has no version field. From version 2 on, a value is a JSON object with the version under `format`.
"""

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any

VERSION_KEY = "format"


class NewerFormat(Exception):
    """Data written by a newer tracejury version. Skipping it would lose data, so the caller must stop."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, so a newer tracejury wrote it. Upgrade this one; nothing has been skipped.")


@dataclass(slots=True, frozen=True)
class Format:
    name: str
    version: int

    def check_version(self, version: int) -> None:
        if version > self.version:
            raise NewerFormat(f"`{self.name}` has format {version}, where this tracejury reads up to {self.version}")

    def version_of(self, stored: Any) -> int:
        """Return the format version of parsed JSON. Raises `NewerFormat` if it is newer than ours."""
        version: int = stored.get(VERSION_KEY, 1) if isinstance(stored, dict) else 1
        self.check_version(version)
        return version

    def check_keys(self, stored: Mapping[str, Any], known: AbstractSet[str]) -> None:
        """Raise `NewerFormat` on an unknown key, whose value would otherwise be dropped."""
        if not stored.keys() <= known:
            raise NewerFormat(f"`{self.name}` has a field that this tracejury does not know")

    def check_length(self, stored: Sequence[Any], known: int) -> None:
        """Raise `NewerFormat` if a list of fields has more than `known` items."""
        if len(stored) > known:
            raise NewerFormat(f"`{self.name}` has more fields than this tracejury knows")


# Payloads in the log. `ingest.log.RecordKind` numbers the record kinds; OTLP is stored as received.
FORWARDED_TURNS = Format("turns", 4)
POSTED_SIGNALS = Format("signals", 1)
POSTED_OFFLINE_SCORES = Format("offline scores", 2)

# The version of the tables is the number of the last file in `tracejury/store/migrations`.
TABLES = Format("store", 14)

# JSON inside a column.
DEDUP_INDEX = Format("ledger", 3)  # Named after its column.
TRANSCRIPT = Format("transcript", 3)  # SQL reads it as a list, so it has no version field and may only gain keys.
CASE = Format("case", 1)

# Stored objects in `record_rows`, where the name is the `kind` column. SQL views hard-code the first two names.
RELEASE = Format("Release", 3)
INCIDENT = Format("Incident", 3)
CALIBRATION = Format("Calibration", 1)
CHANGE = Format("Change", 1)
DECLARATION = Format("Declaration", 2)
DELIVERY = Format("Delivery", 2)
EXPORT_MARK = Format("ExportMark", 1)
HASHING_KEY = Format("HashingKey", 1)
LOGOUT = Format("Logout", 1)
OVERRIDE = Format("Override", 1)
PREDICTIONS = Format("Predictions", 1)
PROBLEM_STATE = Format("ProblemState", 2)
PROCESS_CONDITIONS = Format("ProcessTroubles", 2)
ROLLUP_MARK = Format("RollupMark", 1)
SILENCE = Format("Silence", 1)
TOPIC_EDIT = Format("TopicEdit", 1)
TOPIC_SET = Format("TopicSet", 1)
