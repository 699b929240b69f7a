"""Releases as the API returns them, with their offline scores and alerts."""

import difflib
from collections.abc import Callable
from typing import NamedTuple

from clickhouse_connect.driver.exceptions import ClickHouseError
from fastapi import HTTPException

from alerts.notify.alert import Alert
from ingest.formats.catalog import NewerFormat
from tracejury.common.errors import UserError
from tracejury.monitor.offline_scores import paired_scores
from tracejury.monitor.prediction import Predictions
from tracejury.monitor.state import ReleaseAnswer, as_answered
from tracejury.runtime.service import Service
from tracejury.store import objects
from tracejury.store.deployments import default_environment
from tracejury.store.filters import DeploymentKey
from tracejury.store.incidents import stored_alerts
from tracejury.store.releases import Change, Declaration, Override, Release, ReleaseKey, has_sessions
from tracejury.store.signals import OfflineScoreRow, offline_scores


class OfflineScores(NamedTuple):
    baseline: str
    rows: list[tuple[OfflineScoreRow, OfflineScoreRow | None]]  # The candidate's score, and the one beside it.


def deployment_of(running: Service, service: str, environment: str | None) -> DeploymentKey:
    return DeploymentKey(service, environment or default_environment(running.store, service))


def read_releases(running: Service, deployment: DeploymentKey) -> list[ReleaseAnswer]:
    """Return a deployment's releases, the newest first."""
    stored = objects.every(running.store, Release, *deployment)
    stored.sort(key=lambda release: -(release.first_seen or 0))
    return [_answered(running, release) for release in stored]


def read_release(
    running: Service, service: str, version: str, environment: str | None, share: float | None = None
) -> ReleaseAnswer:
    """Return a release, or `wait` if it or the store is missing: a rollout controller takes an error for a failure.

    `share` is the part of the traffic that a controller now sends it, and is stored for the sample ratio check.
    """
    key = ReleaseKey(service, environment or "production", version)
    try:
        key = ReleaseKey(*deployment_of(running, service, environment), version)
        stored = objects.get(running.store, Release, *key)
        answer = _answered(running, stored or _unseen(key, "No session of it has been counted yet."))
        return _with_share(running, answer, share) if share else answer
    except (ClickHouseError, UserError):
        return _unseen(key, "The store cannot be reached.")
    except NewerFormat as error:
        return _unseen(key, str(error))


def check_is_known(running: Service, key: ReleaseKey, may_use: Callable[[str], bool], advice: str = "") -> None:
    """Raise a 404 for an unknown release, so that a typo is not taken for a release that waits."""
    is_noted = any(objects.get(running.store, kind, *key) for kind in (Release, Declaration, Change))
    if is_noted or has_sessions(running.store, key):
        return
    known = [release.key for release in objects.every(running.store, Release) if may_use(release.service)]
    close = difflib.get_close_matches(" ".join(key), list(map(" ".join, known)), n=3)
    hint = f" The nearest are: {'; '.join(close)}." if close else ""
    raise HTTPException(
        404, f"no version {key.version} of {key.service} has been seen in {key.environment}.{hint}{advice}"
    )


def only_offline(running: Service, deployment: DeploymentKey) -> list[ReleaseAnswer]:
    """Return the versions that have offline scores and no release in this environment, the latest scored first."""
    rows = sorted(offline_scores(running.store).get(deployment.service, ()), key=lambda row: -row.sequence)
    released = {release.version for release in objects.every(running.store, Release, *deployment)}
    versions = dict.fromkeys(row.version for row in rows if row.version not in released)
    return [_unseen(ReleaseKey(*deployment, version), "It has only offline results.") for version in versions]


def _with_share(running: Service, answer: ReleaseAnswer, share: float) -> ReleaseAnswer:
    """Store a controller's share. A promotion that was made without any waits until the sample ratio is checked."""
    earlier = objects.get(running.store, Declaration, *answer.key) or Declaration()
    declared = earlier.with_share(share, running.clock())
    if declared != earlier:
        objects.put(running.store, declared, *answer.key)
    first_declared = declared.shares[0][0]
    is_unchecked = (
        (answer.decided_at or 0)
        < first_declared
        > running.clock() - 2 * running.profile(answer.service).config.monitor.delay
    )
    if answer.decision == "promote" and is_unchecked and not answer.is_by_hand:
        reasons = ["Its share of the traffic has only just been declared, and is being checked.", *answer.reasons]
        return answer.model_copy(update={"decision": "wait", "headline": reasons[0], "reasons": reasons})
    return answer


def _unseen(key: ReleaseKey, headline: str) -> ReleaseAnswer:
    return ReleaseAnswer(**key._asdict(), headline=headline, reasons=[headline])


def _answered(running: Service, release: Release) -> ReleaseAnswer:
    return as_answered(
        release, objects.get(running.store, Override, *release.key), running.profile(release.service).config.monitor
    )


def read_offline(running: Service, release: Release) -> OfflineScores:
    """Return a release's offline scores beside its baseline's. With no baseline yet, use the latest scored version."""
    rows = offline_scores(running.store).get(release.service, [])
    scored = {row.version for row in rows} - {release.version}
    releases = objects.every(running.store, Release, release.service, release.environment)
    newest_first = [item.version for item in sorted(releases, key=lambda item: -(item.last_seen or 0))]
    stand_ins = [version for version in (*release.versions, *newest_first) if version in scored]
    baseline = release.baseline or next(iter(stand_ins), "")
    return OfflineScores(baseline, paired_scores(rows, release.version, baseline))


def read_alerts(
    running: Service, service: str | None = None, environment: str | None = None, only_open: bool = False
) -> list[Alert]:
    """Return the matching alerts, the newest first."""
    alerts = stored_alerts(running.store)
    alerts = [
        alert for alert in alerts if service in (None, alert.service) and environment in (None, alert.environment)
    ]
    return [alert for alert in alerts if not (only_open and alert.resolved_at)]


def read_predictions(running: Service, deployment: DeploymentKey) -> Predictions:
    return objects.get(running.store, Predictions, *deployment) or Predictions()
