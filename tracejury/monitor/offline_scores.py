"""Gives a release's offline scores beside its baseline's."""

from alerts.notify.alert import OfflineResult
from alerts.stats.rates import difference_z
from tracejury.receive.posted import SHADOW_SCORE, TASK_SUCCESS
from tracejury.store.releases import OfflineComparison, Release
from tracejury.store.signals import OfflineScoreRow

_LOWER_THAN_CHANCE = -1.645  # This is one-sided 5%, in standard errors.


def compare_offline(release: Release, rows: list[OfflineScoreRow]) -> list[OfflineComparison]:
    """Returns each criterion for which both versions have a score. A declared change is held against its version."""
    baseline = release.baseline or next((version for version in release.versions if version != release.version), None)
    own = {row.criterion: _result(row.passed, row.total) for row in rows if row.version == release.version}
    theirs = {row.criterion: _result(row.passed, row.total) for row in rows if row.version == baseline}
    return [OfflineComparison(criterion=name, own=own[name], baseline=theirs[name]) for name in own if name in theirs]


def offline_totals(release: Release) -> OfflineComparison | None:
    """Returns task success, or else the sum of all the criteria for which both versions have scores."""
    of_tasks = [item for item in release.offline if not item.criterion.startswith(SHADOW_SCORE)]
    counted = [item for item in of_tasks if item.criterion == TASK_SUCCESS] or of_tasks
    if not counted:
        return None
    own = _sum([item.own for item in counted])
    baseline = _sum([item.baseline for item in counted])
    return OfflineComparison(criterion="", own=own, baseline=baseline)


def offline_holds(release: Release) -> bool:
    """Says whether the release's offline score is better, or lower by no more than chance would explain."""
    totals = offline_totals(release)
    if totals is None:
        return False
    z = difference_z(totals.own.rate, totals.own.total, totals.baseline.rate, totals.baseline.total)
    return z > _LOWER_THAN_CHANCE


def _result(passed: int, total: int) -> OfflineResult:
    return OfflineResult(passed=passed, total=total, rate=passed / total)


def _sum(results: list[OfflineResult]) -> OfflineResult:
    return _result(sum(result.passed for result in results), sum(result.total for result in results))
