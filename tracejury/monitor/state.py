"""The state machine of a release: rulings, overrides and withdrawals move it on."""

from dataclasses import dataclass

from alerts.config import MonitorConfig
from alerts.decide import Ground, Ruling
from alerts.evidence import Decision, ReleaseEvidence
from alerts.notify.alert import AlertKind
from alerts.notify.wording import time_text
from tracejury.store.releases import OverriddenReport, Override, Release, ReleaseState


@dataclass(slots=True, frozen=True)
class Evaluated:
    """Event: the monitor has evaluated the release."""

    ruling: Ruling
    evidence: ReleaseEvidence
    passed_offline: bool


@dataclass(slots=True, frozen=True)
class Overridden:
    """Event: a person has overridden the decision, while the metrics in `risen` were proven worse."""

    override: Override
    risen: list[str]


class Withdrawn:
    """Event: late spans have undone the P0 failure behind a rollback."""


def advance(state: ReleaseState, event: Evaluated | Overridden | Withdrawn) -> ReleaseState:
    """Return the state that follows an event."""
    changes: dict[str, object]
    match event:
        case Withdrawn():
            changes = {"decision": "wait", "kind": None, "metric": ""}
        case Overridden(override, _) if (
            override.at <= state.overridden_at or override.decision == state.decision == "rollback"
        ):
            changes = {"override": override}  # Already applied, or only a confirmation.
        case Overridden(override, risen):
            changes = {
                "override": override,
                "decision": override.decision,
                "accepted": risen if override.decision == "promote" and state.held else [],
                "hold": None,
                "kind": "rollback_by_hand" if override.decision == "rollback" else None,
                "metric": "",
                **dict.fromkeys(("overridden_at", "decided_at", "proven_at"), override.at),
            }
        case Evaluated(ruling) if ruling.ground == Ground.NOTHING_NEW:
            changes = {"hold": ruling.hold}
        case Evaluated(ruling):
            is_about_a_metric = ruling.ground in (Ground.PROVEN_WORSE, Ground.HELD) and ruling.metrics
            metric = ruling.p0.criterion if ruling.p0 else ruling.metrics[0].metric if is_about_a_metric else ""
            changes = {"hold": ruling.hold, "metric": metric}
            if ruling.decision != state.decision:
                changes |= {"decision": ruling.decision, "decided_at": event.evidence.now, **_grounds(event)}
    return state.model_copy(update=changes)


def _grounds(event: Evaluated) -> dict[str, object]:
    """Return what a new decision rests on, and the kind of alert that it raises."""
    ruling, deadline = event.ruling, event.evidence.deadline
    if ruling.by_deadline and deadline:
        return {"proven_at": deadline.due, "kind": "deadline_passed" if ruling.decision == "rollback" else None}
    if ruling.ground == Ground.NEW_P0_FAILURE and ruling.p0:
        return {
            "kind": "p0_failure",
            "scorer_version": ruling.p0.scorer_version,
            "proven_at": ruling.p0.first_failed_at,
        }
    if ruling.decision != "rollback":
        return {}
    worst = ruling.metrics[0]
    kind: AlertKind = "canary_regression" if worst.method == "canary" else "before_after_regression"
    return {"kind": "offline_online_divergence" if event.passed_offline else kind, "proven_at": worst.proven_at}


def with_override(release: Release, override: Override | None) -> Release:
    """Return the release with its latest override applied, if the monitor has not yet done that."""
    if not override or override == release.override:
        return release
    risen = [item.metric for item in release.metrics if item.worse and not item.is_p0]
    after = release.with_state(advance(release, Overridden(override, risen)))
    after = after.with_decision_noted(override.at, override.reason, override.actor)
    told = describe_override(override)
    if after.overridden_at > release.overridden_at:
        if any(item.own.scored for item in release.metrics):
            found = OverriddenReport(at=override.at, reasons=release.reasons, metrics=release.metrics)
            after = after.model_copy(update={"overridden": found})
        return after.with_report(assessment="overridden", headline=told, reasons=[told])
    return after.with_report(reasons=[*release.reasons, told]) if override.at > release.overridden_at else after


def describe_override(override: Override) -> str:
    who = f"It was set to {override.decision} by {override.actor} on {time_text(override.at)}"
    return f"{who}: {override.reason}" if override.reason else f"{who}."


class ReleaseAnswer(Release):
    """A release as the API returns it."""

    would_be: Decision | None = None  # The decision that observe mode withholds.


def as_answered(release: Release, override: Override | None, config: MonitorConfig) -> ReleaseAnswer:
    """Return what a rollout controller is told. A person's override counts at once, and in observe mode too."""
    release = with_override(release, override)
    fields = dict(release)
    if config.mode == "observe" and release.decision != "wait" and not release.is_by_hand:
        reasons = [f"Observe mode: the decision would be {release.decision}.", *release.reasons]
        fields |= {"decision": "wait", "would_be": release.decision, "reasons": reasons}
    return ReleaseAnswer.model_construct(**fields)
