"""Works out what a person's override, and observe mode, make of the monitor's decision."""

from alerts.config import MonitorConfig
from alerts.notify.wording import time_text
from tracejury.store import documents
from tracejury.store.connection import Store
from tracejury.store.releases import Override, Release


def with_override(release: Release, override: Override | None) -> Release:
    """Returns the release with its latest override applied, if the monitor has not yet done that."""
    if not override or override == release.override:
        return release
    release = release.model_copy(update={"override": override})
    if override.at <= release.overridden_at:
        return release
    if override.decision == release.decision == "rollback":  # It confirms, so the evidence and the alert stand.
        release.reasons = [*release.reasons, describe_override(override)]
        return release
    is_accepted = override.decision == "promote" and release.held
    risen = [item.metric for item in release.metrics if item.worse and not item.is_p0]
    release.accepted = risen if is_accepted else []
    release.decision = override.decision
    release.assessment = "overridden"
    release.headline = describe_override(override)
    release.reasons = [release.headline]
    release.held = False
    release.hold = None
    release.kind = "rollback_by_hand" if override.decision == "rollback" else None
    release.metric = ""
    release.overridden_at = override.at
    release.decided_at = override.at
    release.proven_at = override.at
    return release


def describe_override(override: Override) -> str:
    who = f"It was set to {override.decision} by {override.actor} on {time_text(override.at)}"
    return f"{who}: {override.reason}" if override.reason else f"{who}."


def as_answered(store: Store, release: Release, config: MonitorConfig) -> Release:
    """Returns what a rollout controller is told. A person's override counts at once, and in observe mode too."""
    release = with_override(release, documents.get(store, Override, *release.key))
    if config.mode != "observe" or release.decision == "wait" or release.is_by_hand:
        return release
    reasons = [f"Observe mode: the decision would be {release.decision}.", *release.reasons]
    return release.model_copy(update={"decision": "wait", "would_be": release.decision, "reasons": reasons})
