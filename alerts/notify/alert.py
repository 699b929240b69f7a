"""Defines an alert: all that on-call needs in order to act, and no text of any session."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

Severity = Literal["critical", "warning", "info"]
AlertKind = Literal[
    "canary_regression",
    "before_after_regression",
    "offline_online_divergence",
    "p0_failure",
    "deadline_passed",
    "rolled_back_version_returned",
    "watched_regression",
    "version_quiet",
    "drift",
    "input_drift",
    "judge_changed",
    "criterion_not_predictive",
    "evidence_gap",
    "judge_backlog",
    "consumer_lag",
    "no_traffic",
    "check",
]


class OfflineResult(BaseModel):
    passed: int
    total: int
    rate: float


class Diagnosis(BaseModel):
    cause: Literal["judge", "traffic", "agent"]
    text: str
    segment: str | None = None
    changed: list[str] = []


class Alert(BaseModel):
    id: str = ""
    kind: AlertKind
    severity: Severity = "warning"
    action: Literal["rollback", "notify"] = "notify"
    service: str = ""
    environment: str = ""
    version: str = ""
    metric: str = ""
    summary: str
    advice: str = ""
    diagnosis: Diagnosis | None = None
    baseline: str | None = None
    rate: float | None = None
    baseline_rate: float | None = None
    offline: OfflineResult | None = None
    baseline_offline: OfflineResult | None = None
    examples: list[str] = []
    link: str = ""
    since: float | None = None  # This goes by the sessions' own times, and not by our clock.
    opened_at: float = 0
    resolved_at: float | None = None

    def details(self) -> list[str]:
        """Returns the lines that follow the summary in a message for people."""
        lines = []
        if self.offline and self.baseline_offline:
            lines.append(
                f"Offline: {self.offline.rate:.1%} pass on {self.version},"
                f" {self.baseline_offline.rate:.1%} on {self.baseline}."
            )
        if self.since:
            lines.append(f"Since {time_text(self.since)}.")
        if self.diagnosis:
            lines.append(f"Diagnosis: {self.diagnosis.text}")
        if self.advice:
            lines.append(f"What to do: {self.advice}")
        return lines


def time_text(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def span_text(minutes: float) -> str:
    """Returns a length of time in the largest unit of which it has two, so that the unit is always a plural."""
    for unit, unit_minutes in (("days", 1440), ("hours", 60)):
        if minutes >= 2 * unit_minutes:
            return f"{round(minutes / unit_minutes)} {unit}"
    return f"{max(2, round(minutes))} minutes"
