"""Defines the name and the version of everything that outlives a process.

A name never changes. Raise a version whenever the fields of that thing change, and teach its reader the older one:
what a release stored must open in every later release. The fixtures in `tests/fixtures/format-*` hold us to that.

Version 1 carries no mark. From version 2 on, a thing is a JSON object whose key `format` has its version.
"""

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any

MARK = "format"


class NewerFormat(Exception):
    """A later release wrote this. Skipping it would lose data, so whatever meets it must stop."""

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
        """Returns the version of some parsed JSON. Raises NewerFormat if it is one that we cannot read."""
        version: int = stored.get(MARK, 1) if isinstance(stored, dict) else 1
        self.check_version(version)
        return version

    def check_keys(self, stored: Mapping[str, Any], known: AbstractSet[str]) -> None:
        """Raises NewerFormat on a key that we do not know, since reading the rest would drop its value."""
        if not stored.keys() <= known:
            raise NewerFormat(f"`{self.name}` has a field that this tracejury does not know")

    def check_length(self, stored: Sequence[Any], known: int) -> None:
        """Raises NewerFormat if a list of fields is longer than ours."""
        if len(stored) > known:
            raise NewerFormat(f"`{self.name}` has more fields than this tracejury knows")


# These pass through the log. The kinds of record are numbered in `ingest.log.RecordKind`; OTLP is kept as it came.
FORWARDED_TURNS = Format("turns", 3)
POSTED_SIGNALS = Format("signals", 1)
POSTED_OFFLINE_SCORES = Format("offline scores", 1)

# The version of the tables is the number of the last file in `tracejury/store/migrations`.
TABLES = Format("store", 10)

# These are JSON inside a column.
DEDUP_INDEX = Format("ledger", 3)
TRANSCRIPT = Format("transcript", 3)  # Queries read it as a list, so it has no mark, and only gains keys.
CASE = Format("case", 1)

# These are the documents of `record_rows`, where the name is the `kind`. The views spell the first two names.
RELEASE = Format("Release", 3)
INCIDENT = Format("Incident", 2)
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
PROCESS_CONDITIONS = Format("ProcessTroubles", 1)
ROLLUP_MARK = Format("RollupMark", 1)
SILENCE = Format("Silence", 1)
