"""Groups failed sessions for the list of problems, and stores what people have noted about a problem."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ingest.formats.catalog import PROBLEM_STATE
from ingest.formats.document import Document
from scorers.causes import Cause
from tracejury.store.conditions import (
    BY_CURRENT_SCORER,
    IN_DEPLOYMENT,
    IN_PERIOD,
    DeploymentKey,
    Period,
    current_scorers,
)
from tracejury.store.connection import Store
from tracejury.store.sessions import RuleVerdictRow, rule_verdicts

BUCKET_SECONDS = 600
_BUCKET = f"intDiv(toUnixTimestamp(started_at), {BUCKET_SECONDS})"

# Each failure is (position, criterion, code, subject), so that sorting puts a session's failures in their order.
_FAILURE_GROUPS = f"""
    SELECT arrayMap(failure -> [failure.2, failure.3, failure.4], arraySort(arrayConcat(ruled, judged))) AS failures,
        version, {_BUCKET} AS bucket, count() AS sessions, sum(1 / probability) AS weight,
        groupArraySorted(3)((NOT has_text, -toInt64(toUnixTimestamp(started_at)), id)) AS examples
    FROM (
        SELECT id, revision, version, started_at, probability, has_text,
            arrayFilter((failure, status) -> status = 'fail',
                CAST(arrayZip(rules.position, rules.criterion, rules.code, rules.subject),
                    'Array(Tuple(UInt32, String, String, String))'),
                rules.status) AS ruled
        FROM session_rows FINAL WHERE {IN_PERIOD} AND NOT removed AND (picked OR has(rules.status, 'fail'))) AS own
    LEFT JOIN (
        SELECT session_id AS id, revision,
            groupArray((position, toString(criterion), toString(code), toString(subject))) AS judged
        FROM judgement_rows FINAL WHERE {IN_PERIOD} AND status = 'fail' AND {BY_CURRENT_SCORER}
        GROUP BY ALL) AS judgements USING (id, revision)
    WHERE notEmpty(ruled) OR notEmpty(judged)
    GROUP BY ALL"""


class ExampleSession(NamedTuple):
    """This is a session that shows a problem. The best sorts first: one with a transcript, and then the newest."""

    lacks_text: bool
    negated_start: int
    id: str


@dataclass(slots=True, frozen=True)
class FailureGroup:
    """These are the sessions of one version and one bucket of time that had the same failures in the same order."""

    failures: list[Cause]
    version: str
    bucket: int
    sessions: int
    weight: float  # If only picked sessions can show a failure, they stand for this many.
    examples: list[ExampleSession]


class Suggestion(BaseModel):
    """This is a judge's guess at the module that is at fault.

    Its reason is not kept, as text would outlive its session.
    """

    module: str


class ProblemState(Document):
    stored_as = PROBLEM_STATE

    id: str
    state: Literal["open", "in_progress", "ignored"] = "open"
    suggestion: Suggestion | None = None


def failure_groups(store: Store, period: Period, scorer_versions: Mapping[str, str]) -> list[FailureGroup]:
    groups = []
    for row in store.rows(_FAILURE_GROUPS, **asdict(period), **current_scorers(scorer_versions)):
        row["failures"] = [Cause(*failure) for failure in row["failures"]]
        row["examples"] = [ExampleSession(*example) for example in row["examples"]]
        groups.append(FailureGroup(**row))
    return groups


def sessions_by_bucket(store: Store, period: Period) -> dict[int, int]:
    """Returns the number of sessions in each bucket that has any, the earliest first."""
    sql = (
        f"SELECT {_BUCKET} AS bucket, count() AS total FROM sessions WHERE {IN_PERIOD} GROUP BY bucket ORDER BY bucket"
    )
    return {row["bucket"]: row["total"] for row in store.rows(sql, **asdict(period))}


def rule_verdicts_by_session(
    store: Store, deployment: DeploymentKey, ids: list[str]
) -> dict[str, list[RuleVerdictRow]]:
    if not ids:
        return {}
    sql = f"SELECT id, rules FROM session_rows WHERE {IN_DEPLOYMENT} AND id IN {{ids:Array(String)}} ORDER BY rank"
    return {row["id"]: rule_verdicts(row["rules"]) for row in store.rows(sql, **deployment._asdict(), ids=ids)}
