"""The query for failed sessions, shared by the session list and the problem list so that their counts agree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tracejury.store.filters import BY_CURRENT_SCORER, IN_PERIOD, current_scorers

_FAILURES = "Array(Tuple(position UInt32, criterion String, code String, subject String, rationale String))"
BLAMED_CAUSE = "[blamed.criterion, blamed.code, blamed.subject]"
# `blamed` is the failure that stands for the session. Its criterion is empty if the config has none of them.
# A judge's rationale may quote the session, so it is left out.
FAILED_SESSIONS = f"""
    SELECT *, CAST(arraySort(arrayConcat(ruled, judged)), '{_FAILURES}') AS failures,
        arraySort(failure -> ({{ranks:Array(UInt8)}}[indexOf({{ranked:Array(String)}}, failure.criterion)], failure),
            arrayFilter(failure -> has({{ranked:Array(String)}}, failure.criterion), failures))[1] AS blamed
    FROM (
        SELECT id, revision, version, started_at, probability, has_text,
            arrayFilter((failure, status) -> status = 'fail',
                CAST(arrayZip(rules.position, rules.criterion, rules.code, rules.subject, rules.rationale),
                    'Array(Tuple(UInt32, String, String, String, String))'),
                rules.status) AS ruled
        FROM session_rows FINAL WHERE {IN_PERIOD} AND NOT removed AND (picked OR has(rules.status, 'fail'))) AS own
    LEFT JOIN (
        SELECT session_id AS id, revision,
            groupArray((position, toString(criterion), toString(code), toString(subject), '')) AS judged
        FROM judgement_rows FINAL WHERE {IN_PERIOD} AND status = 'fail' AND {BY_CURRENT_SCORER}
        GROUP BY ALL) AS judgements USING (id, revision)
    WHERE notEmpty(ruled) OR notEmpty(judged)"""


@dataclass(slots=True, frozen=True)
class Scorers:
    """By criterion: the scorer version whose verdicts count, and the rank that decides which failure is blamed."""

    versions: Mapping[str, str]
    ranks: Mapping[str, int]

    def parameters(self) -> dict[str, Any]:
        return current_scorers(self.versions) | {"ranked": list(self.ranks), "ranks": list(self.ranks.values())}
