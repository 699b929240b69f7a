"""Works out what a person's override, and observe mode, make of the monitor's decision."""

from alerts.config import MonitorConfig
from tracejury.store import documents
from tracejury.store.connection import Store
from tracejury.store.releases import Override, Release


def with_override(store: Store, release: Release) -> Release:
    """Returns the release with its latest override applied, if the monitor has not yet done that."""
    override = documents.get(store, Override, *release.key)
    if not override or override.at <= release.overridden_at:
        return release
    who = f"{override.actor} set this to {override.decision}"
    changes = {
        "decision": override.decision,
        "reasons": [f"{who}: {override.reason}" if override.reason else f"{who}."],
        "kind": None,
        "metric": "",
        "overridden_at": override.at,
        "decided_at": override.at,
        "proven_at": override.at,
    }
    return release.model_copy(update=changes)


def as_answered(store: Store, release: Release, config: MonitorConfig) -> Release:
    """Returns what a rollout controller is told. A person's override counts at once, and in observe mode too."""
    release = with_override(store, release)
    is_by_hand = release.decided_at == release.overridden_at
    if config.mode != "observe" or release.decision == "wait" or is_by_hand:
        return release
    reasons = [f"Observe mode: the decision would be {release.decision}.", *release.reasons]
    return release.model_copy(update={"decision": "wait", "would_be": release.decision, "reasons": reasons})
