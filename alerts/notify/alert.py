"""The alert payload: what on-call needs in order to act, without any session's text."""

from typing import Literal

from pydantic import BaseModel

from alerts.notify.wording import first_few, listed, time_text

_VERSIONS_NAMED = 10

Severity = Literal["critical", "warning", "info"]
AlertKind = Literal[
    "canary_regression",
    "before_after_regression",
    "offline_online_divergence",
    "p0_failure",
    "deadline_passed",
    "rollback_by_hand",
    "rolled_back_version_returned",
    "release_held",
    "watched_regression",
    "version_quiet",
    "drift",
    "input_drift",
    "judge_changed",
    "criterion_not_predictive",
    "evidence_gap",
    "judge_backlog",
    "consumer_lag",
    "part_stuck",
    "no_traffic",
    "check",
]


class OfflineResult(BaseModel):
    passed: int
    total: int
    rate: float


class Diagnosis(BaseModel):
    cause: Literal["judge", "traffic", "agent", "unclear"]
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
    versions: list[str] = []  # Set if this one alert covers several versions of a rollout.
    metric: str = ""
    summary: str
    report: list[str] = []
    prompt_diff: list[str] = []  # De-identified `-` and `+` lines of the change in the system prompt.
    advice: str = ""
    diagnosis: Diagnosis | None = None
    baseline: str | None = None
    rate: float | None = None
    baseline_rate: float | None = None
    offline: OfflineResult | None = None
    baseline_offline: OfflineResult | None = None
    examples: list[str] = []
    link: str = ""
    since: float | None = None  # Onset, in event time.
    opened_at: float = 0
    resolved_at: float | None = None

    def details(self, with_report: bool = True) -> list[str]:
        """Return the lines that follow the summary in a chat message."""
        lines = []
        if self.versions:
            names = listed(first_few(self.versions, _VERSIONS_NAMED))
            lines.append(f"This one alert stands for {names}, and for later versions of the same rollout.")
        if with_report:
            lines += self.report
        if with_report and self.prompt_diff:
            lines.append("\n".join(["The change in its system prompt:", *self.prompt_diff]))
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
