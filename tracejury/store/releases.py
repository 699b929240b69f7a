"""Defines what is kept about a release: the monitor's decision, and what people have declared or overridden.

The key of each of these documents is the service, the environment and the version.
"""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from alerts.config import Deadline
from alerts.evidence import Comparison, Decision
from alerts.notify.alert import AlertKind, OfflineResult
from ingest.formats.catalog import CHANGE, DECLARATION, OVERRIDE, RELEASE
from ingest.formats.document import Document

_POSTED = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class ReleaseKey(NamedTuple):
    service: str
    environment: str
    version: str


class OfflineComparison(BaseModel):
    criterion: str
    own: OfflineResult
    baseline: OfflineResult


class Release(Document):
    stored_as = RELEASE

    service: str
    environment: str
    version: str
    decision: Decision = "wait"
    baseline: str | None = None
    reasons: list[str] = []
    would_be: Decision | None = None  # In observe mode, this is the decision that is withheld.
    kind: AlertKind | None = None  # A rollback raises an alert of this kind.
    metric: str = ""  # This metric decided a rollback.
    scorer_version: str = ""  # If that was a P0 rule, this is its version.
    metrics: list[Comparison] = []
    offline: list[OfflineComparison] = []
    mixed_share: float = 0
    versions: list[str] = []  # It has the sessions of these versions. For a declared change, they are not its name.
    first_seen: float | None = None
    last_seen: float | None = None
    proven_at: float | None = None  # This goes by the sessions' own times.
    decided_at: float | None = None
    overridden_at: float = 0.0

    @property
    def key(self) -> ReleaseKey:
        return ReleaseKey(self.service, self.environment, self.version)


class Declaration(Document):
    stored_as = DECLARATION
    model_config = _POSTED

    baseline: str | None = Field(None, min_length=1)
    deadline: Deadline | None = None


class Override(Document):
    stored_as = OVERRIDE
    model_config = _POSTED

    decision: Decision
    reason: str = Field("", max_length=1000)
    actor: str = ""
    at: float = 0


class Change(Document):
    """This is a change that no version shows, such as a new prompt. It is decided on as a release, under its name."""

    stored_as = CHANGE

    service: str
    environment: str
    name: str
    version: str | None
    at: float
