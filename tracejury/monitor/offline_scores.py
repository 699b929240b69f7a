"""A release's offline scores, compared with its baseline's."""

from dataclasses import replace

from alerts.notify.alert import OfflineResult
from alerts.stats.rates import difference_z
from tracejury.receive.posted import SHADOW_SCORE, TASK_SUCCESS
from tracejury.store.releases import OfflineComparison, Release
from tracejury.store.signals import OfflineScoreRow

_LOWER_THAN_CHANCE = -1.645  # The z-score for one-sided 5%.


def compare_offline(release: Release, rows: list[OfflineScoreRow]) -> list[OfflineComparison]:
    """Return each criterion that both versions have a score for. A declared change is compared with its version."""
    baseline = release.baseline or next((version for version in release.versions if version != release.version), None)
    return [
        OfflineComparison(
            criterion=own.criterion, own=_result(own.passed, own.total), baseline=_result(other.passed, other.total)
        )
        for own, other in paired_scores(rows, release.version, baseline)
        if other and other.version == baseline
    ]


def paired_scores(
    rows: list[OfflineScoreRow], version: str, baseline: str | None
) -> list[tuple[OfflineScoreRow, OfflineScoreRow | None]]:
    """Return each of a version's scores with the other side of its own run, or else with the baseline's score.

    A shadow run has its own sample of sessions, so its scores go with no other run's.
    """
    theirs = {
        row.criterion: row for row in rows if row.version == baseline and not row.criterion.startswith(SHADOW_SCORE)
    }
    return [
        (row, replace(row, version=row.baseline_version, passed=row.baseline_passed, total=row.baseline_total))
        if row.baseline_total
        else (row, theirs.get(row.criterion))
        for row in sorted(rows, key=lambda row: row.criterion)
        if row.version == version
    ]


def offline_totals(release: Release) -> OfflineComparison | None:
    """Return the task success scores, or else the totals over all criteria that both versions have."""
    of_tasks = [item for item in release.offline if not item.criterion.startswith(SHADOW_SCORE)]
    counted = [item for item in of_tasks if item.criterion == TASK_SUCCESS] or of_tasks
    if not counted:
        return None
    candidate = _sum([item.own for item in counted])
    baseline = _sum([item.baseline for item in counted])
    return OfflineComparison(criterion="", own=candidate, baseline=baseline)


def passes_offline(release: Release) -> bool:
    """Return whether the release's offline score is not significantly lower than its baseline's."""
    totals = offline_totals(release)
    if totals is None:
        return False
    z = difference_z(totals.own.rate, totals.own.total, totals.baseline.rate, totals.baseline.total)
    return z > _LOWER_THAN_CHANCE


def _result(passed: int, total: int) -> OfflineResult:
    return OfflineResult(passed=passed, total=total, rate=passed / total)


def _sum(results: list[OfflineResult]) -> OfflineResult:
    return _result(sum(result.passed for result in results), sum(result.total for result in results))
