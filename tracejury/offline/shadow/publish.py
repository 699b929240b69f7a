"""Posts a shadow run's result to a service, among the offline scores."""

from typing import Any

from alerts.stats.paired import Contrast
from tracejury.common.client import ServiceClient
from tracejury.offline.shadow.report import ANY_ACTION, ShadowReport
from tracejury.receive.posted import SHADOW_SCORE

_SAME_ACTION = "does as production did"


def publish_scores(report: ShadowReport, client: ServiceClient) -> str:
    """Posts the scores, and returns a sentence that says so. The reference's go to the version that had the traffic."""
    scores: list[dict[str, Any]] = []

    def add(version: str, name: str, rate: float, total: int) -> None:
        release = {"service": report.service, "version": version}
        scores.append(release | {"criterion": SHADOW_SCORE + name, "passed": round(rate * total), "total": total})

    def add_both(version: str, name: str, failing: Contrast) -> None:
        add(report.version, name, 1 - failing.other_rate, failing.points)
        add(version, name, 1 - failing.rate, failing.points)

    for version, candidate in report.candidates.items():
        for criterion, compared in candidate.criteria.items():
            add_both(version, criterion, compared.contrast)
        for tool, compared in candidate.tools.items():
            found = compared.contrast
            if calls := round(found.other_rate * found.points):
                add(version, f"still calls {tool}", min(1, found.rate / found.other_rate), calls)
        if same := candidate.same_action:
            add(report.version, _SAME_ACTION, same.other_rate, same.points)
        add(version, _SAME_ACTION, candidate.actions[ANY_ACTION].shares["same"], report.points)
    if ranking := report.pairwise:
        for standing in ranking.standings:
            add(standing.name, "preferred", standing.preferred.rate, ranking.pairs)
            if standing.at_equal_length:
                add(standing.name, "preferred at equal length", standing.at_equal_length.rate, ranking.pairs)
    client.request("POST", "/api/offline-scores", json=scores)
    return f"Published {len(scores)} scores for {report.service} {', '.join(report.candidates)}."
