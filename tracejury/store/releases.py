"""Stored objects for a release: its state and report, and what people have declared or overridden.

Each is keyed by service, environment and version.
"""

from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field

from alerts.config import Deadline
from alerts.evidence import Comparison, Decision, HoldGround
from alerts.notify.alert import AlertKind, OfflineResult
from ingest.formats.catalog import CHANGE, DECLARATION, OVERRIDE, RELEASE
from ingest.formats.stored_object import StoredObject
from tracejury.store.behaviour import Behaviour
from tracejury.store.connection import Store
from tracejury.store.filters import IN_DEPLOYMENT

_POSTED = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


_MOST_STEPS = 100

Assessment = Literal["better", "no_worse", "worse", "held", "too_early", "overridden"]


class ReleaseKey(NamedTuple):
    service: str
    environment: str
    version: str


class OfflineComparison(BaseModel):
    criterion: str
    own: OfflineResult
    baseline: OfflineResult


class Override(StoredObject):
    stored_as = OVERRIDE
    model_config = _POSTED

    decision: Decision
    reason: str = Field("", max_length=1000)
    actor: str = ""
    at: float = 0


class ReleaseState(BaseModel):
    """What has been decided about a release. Only `tracejury.monitor.state.advance` makes the next one."""

    model_config = ConfigDict(frozen=True)

    decision: Decision = "wait"
    hold: HoldGround | None = None  # Why it is held for a person, if it is.
    override: Override | None = None
    accepted: list[str] = []  # Metrics whose rise a person accepted by promoting it.
    kind: AlertKind | None = None  # Of the alert that a rollback raises.
    metric: str = ""  # The metric behind a rollback or a hold.
    scorer_version: str = ""  # Of that metric, if it is a P0 rule.
    proven_at: float | None = None  # In event time.
    decided_at: float | None = None
    overridden_at: float = 0.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def held(self) -> bool:
        return self.hold is not None

    @property
    def is_by_hand(self) -> bool:
        """Whether a person made the present decision, or confirmed it."""
        override = self.override
        return override is not None and override.decision == self.decision and (self.decided_at or 0) <= override.at


class ChecklistItem(BaseModel):
    """One thing that a promotion needs."""

    name: str
    kind: Literal["validity", "metric"]
    state: Literal["passed", "pending", "failed", "not_applicable"]
    finding: str
    needs: str = ""


class ReleaseReport(BaseModel):
    """The evidence on a release, and the explanation of its state."""

    model_config = ConfigDict(frozen=True)

    baseline: str | None = None
    versions: list[str] = []  # The versions whose sessions count. For a declared change, these differ from its name.
    first_seen: float | None = None
    last_seen: float | None = None
    mixed_share: float = 0
    metrics: list[Comparison] = []
    offline: list[OfflineComparison] = []
    behaviour: Behaviour | None = None
    assessment: Assessment = "too_early"
    headline: str = ""
    reasons: list[str] = []  # The first is the headline.
    checklist: list[ChecklistItem] = []
    caveats: list[str] = []
    report: list[str] = []  # Sentences on each difference, and then on changes in behaviour.


class PastDecision(BaseModel):
    decision: Decision
    held: bool = False
    at: float
    actor: str = ""  # Empty for the monitor's own.
    reason: str
    overrode: list[str] = []  # The monitor's reasons at the time of an override.


class OverriddenReport(BaseModel):
    """What the monitor had found when a person overrode it."""

    at: float
    reasons: list[str]
    metrics: list[Comparison]


class Release(ReleaseState, ReleaseReport, StoredObject):
    """A release's state and its report, as they are stored together."""

    stored_as = RELEASE

    service: str
    environment: str
    version: str
    history: list[PastDecision] = []  # Oldest first.
    overridden: OverriddenReport | None = None

    @property
    def key(self) -> ReleaseKey:
        return ReleaseKey(self.service, self.environment, self.version)

    @property
    def is_uncompared(self) -> bool:
        """Whether the release is a stable version with no baseline, so that no decision is pending."""
        return self.decision == "wait" and bool(self.first_seen) and not (self.baseline or self.metrics or self.held)

    def with_state(self, state: ReleaseState) -> Self:
        return self.model_copy(update={name: getattr(state, name) for name in ReleaseState.model_fields})

    def with_decision_noted(self, at: float, reason: str, actor: str = "") -> Self:
        overrode = self.reasons if actor else []
        entry = PastDecision(
            decision=self.decision, held=self.held, at=at, actor=actor, reason=reason, overrode=overrode
        )
        return self.model_copy(update={"history": [*self.history, entry][-_MOST_STEPS:]})

    def with_report(self, **fields: Any) -> Self:
        assert fields.keys() <= ReleaseReport.model_fields.keys()
        return self.model_copy(update=fields)

    @classmethod
    def upgrade(cls, body: dict[str, Any], version: int) -> dict[str, Any]:
        if version > 1:
            return body
        # In version 1 every gating metric had the same role.
        for item in body["metrics"]:
            item["role"] = "criterion" if item["gates"] else "watched"
        assessment = {"rollback": "worse", "promote": "no_worse", "wait": "too_early"}[body["decision"]]
        return body | {"headline": next(iter(body["reasons"]), ""), "assessment": assessment}


class Declaration(StoredObject):
    stored_as = DECLARATION
    model_config = _POSTED

    baseline: str | None = Field(None, min_length=1)
    deadline: Deadline | None = None
    share: float | None = Field(None, gt=0, le=1, description="The part of the traffic that it is meant to get")
    shares: list[tuple[float, float]] = Field([], description="Set by the service: each share so far, after its time")

    def with_share(self, share: float, since: float) -> Self:
        """Return the declaration with a further step of a ramp, unless the share is unchanged."""
        shares = self.shares if self.shares and self.shares[-1][1] == share else [*self.shares, (since, share)]
        return self.model_copy(update={"share": share, "shares": shares[-_MOST_STEPS:]})


class Change(StoredObject):
    """A declared change that no version shows, such as a new prompt. It is decided on as a release, under its name."""

    stored_as = CHANGE

    service: str
    environment: str
    name: str
    version: str | None
    at: float


def overrides_just_stored(store: Store) -> list[dict[str, Any]]:
    sql = """SELECT key[1] AS service, key[2] AS environment, toFloat64(written_at) AS written FROM record_rows
        WHERE kind = {kind:String} AND written_at > now() - 600"""
    return store.rows(sql, kind=OVERRIDE.name)


def has_sessions(store: Store, key: ReleaseKey) -> bool:
    sql = f"SELECT 1 FROM session_rows WHERE {IN_DEPLOYMENT} AND has(turn_versions, {{version:String}}) LIMIT 1"
    return bool(store.value(sql, **key._asdict()))
