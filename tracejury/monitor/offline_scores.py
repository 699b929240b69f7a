"""A release's offline scores, compared with its baseline's."""

from alerts.notify.alert import OfflineResult
from alerts.stats.rates import difference_z
from tracejury.receive.posted import SHADOW_SCORE, TASK_SUCCESS
from tracejury.store.releases import OfflineComparison, Release
from tracejury.store.signals import OfflineScoreRow

_LOWER_THAN_CHANCE = -1.645  # The z-score for one-sided 5%.


def compare_offline(release: Release, rows: list[OfflineScoreRow]) -> list[OfflineComparison]:
    """Return each criterion that both versions have a score for. A declared change is compared with its version."""
    baseline = release.baseline or next((version for version in release.versions if version != release.version), None)
    candidate = {row.criterion: _result(row.passed, row.total) for row in rows if row.version == release.version}
    of_baseline = {row.criterion: _result(row.passed, row.total) for row in rows if row.version == baseline}
    return [
        OfflineComparison(criterion=name, own=candidate[name], baseline=of_baseline[name])
        for name in candidate
        if name in of_baseline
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
