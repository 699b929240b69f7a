"""Posts a version's offline scores to a service."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ingest.model import UNVERSIONED
from tracejury.common.client import ServiceClient
from tracejury.common.errors import UserError
from tracejury.offline.gate.runs import Run, criteria_of
from tracejury.receive.posted import TASK_SUCCESS

_NAME_OF_CODE = re.compile(r"[A-Za-z_][A-Za-z_.-]{0,63}\d?")


def publish_scores(runs: Sequence[Run], client: ServiceClient, service: str | None, version: str | None) -> str:
    """Posts the scores, and returns a sentence that says so."""
    services = {service or run.service for run in runs}
    versions = {version or run.version for run in runs}
    if len(services) > 1 or len(versions) > 1 or UNVERSIONED in versions:
        raise UserError("To publish, the runs need one service and one version. Give --service and --version.")
    release = {"service": services.pop(), "version": versions.pop()}

    successes = sum(bool(run.passed) for run in runs)
    scores: list[dict[str, Any]] = [{"criterion": TASK_SUCCESS, "passed": successes, "total": len(runs)}]
    for name in criteria_of(runs):
        statuses = Counter(run.statuses.get(name) for run in runs)
        total = statuses["pass"] + statuses["fail"]
        if total and name != TASK_SUCCESS:
            scores.append(
                {"criterion": name, "passed": statuses["pass"], "total": total, "causes": _causes(runs, name)}
            )
    client.request("POST", "/api/offline-scores", json=[score | release for score in scores])
    return f"Published {len(scores)} scores for {release['service']} {release['version']}."


def _causes(runs: Sequence[Run], criterion: str) -> list[dict[str, Any]]:
    counts: Counter[tuple[str, str]] = Counter()
    for run in runs:
        if run.cause and run.cause.criterion == criterion:
            # These scores are not masked, so a subject is sent only if it looks like an identifier.
            subject = run.cause.subject if _NAME_OF_CODE.fullmatch(run.cause.subject) else ""
            counts[run.cause.code, subject] += 1
    return [{"code": code[:200], "subject": subject, "count": count} for (code, subject), count in counts.items()]
