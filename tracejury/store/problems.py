"""Queries for the problem list, which groups failed sessions by cause, and each problem's triage state."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ingest.formats.catalog import PROBLEM_STATE
from ingest.formats.stored_object import StoredObject
from scorers.causes import Cause
from tracejury.store.connection import Store
from tracejury.store.failures import BLAMED_CAUSE, FAILED_SESSIONS, Scorers
from tracejury.store.filters import (
    IN_DEPLOYMENT,
    IN_PERIOD,
    Period,
)

BUCKET_SECONDS = 600
_BUCKET = f"intDiv(toUnixTimestamp(started_at), {BUCKET_SECONDS})"

_FAILURE_GROUPS = f"""
    SELECT {BLAMED_CAUSE} AS cause,
        arrayMap(failure -> [failure.criterion, failure.code, failure.subject], failures) AS causes,
        version, {_BUCKET} AS bucket, count() AS sessions, sum(1 / probability) AS weight,
        min(started_at) AS first_at, max(started_at) AS last_at,
        groupUniqArray(2)(replaceRegexpAll(blamed.rationale, 'urn [0-9]+', 'urn 0')) AS rationales,
        groupArraySorted(3)((NOT has_text, -toInt64(toUnixTimestamp(started_at)), id)) AS examples
    FROM ({FAILED_SESSIONS}) WHERE blamed.criterion != '' GROUP BY cause, causes, version, bucket"""
_DECIDED = f"""
    SELECT metric, intDiv(toUnixTimestamp(time), {BUCKET_SECONDS}) AS bucket, sum(scored) AS total FROM rates
    WHERE {IN_DEPLOYMENT} AND time BETWEEN greatest({{since:UInt32}}, 60) - 60 AND {{until:UInt32}}
        AND family != 'signal'
        AND (family = 'rule' OR has({{current_scorers:Array(String)}}, metric || scorer_version))
    GROUP BY metric, bucket"""


class ExampleSession(NamedTuple):
    """An example of a problem. Those with a transcript sort first, and then the newest."""

    lacks_text: bool
    negated_start: int
    id: str


@dataclass(slots=True, frozen=True)
class FailureGroup:
    """The sessions of one version and one time bucket that had the same failures in the same order."""

    cause: Cause  # The blamed one of `causes`.
    causes: list[Cause]
    version: str
    bucket: int
    sessions: int
    weight: float  # Sum of inverse inclusion probabilities, for failures that only a judge finds.
    first_at: float
    last_at: float
    rationales: list[str]  # Up to two distinct rationales of the rule, with turn numbers set to 0.
    examples: list[ExampleSession]


class Suggestion(BaseModel):
    """A judge's guess at the faulty module. Its rationale is not stored, since the text would outlive its session."""

    module: str


class ProblemState(StoredObject):
    stored_as = PROBLEM_STATE

    id: str
    state: Literal["open", "in_progress", "ignored"] = "open"
    suggestion: Suggestion | None = None


def failure_groups(store: Store, period: Period, scorers: Scorers) -> list[FailureGroup]:
    groups = []
    for row in store.rows(_FAILURE_GROUPS, **asdict(period), **scorers.parameters()):
        row["cause"] = Cause(*row["cause"])
        row["causes"] = [Cause(*cause) for cause in row["causes"]]
        row["examples"] = [ExampleSession(*example) for example in row["examples"]]
        groups.append(FailureGroup(**row))
    return groups


def sessions_by_bucket(store: Store, period: Period) -> dict[int, int]:
    """Return the session count of each non-empty time bucket, earliest first."""
    sql = (
        f"SELECT {_BUCKET} AS bucket, count() AS total FROM sessions WHERE {IN_PERIOD} GROUP BY bucket ORDER BY bucket"
    )
    return {row["bucket"]: row["total"] for row in store.rows(sql, **asdict(period))}


def callers_by_bucket(store: Store, period: Period, tools: Collection[str]) -> dict[tuple[str, int], int]:
    """Return how many sessions called each tool, by tool and time bucket."""
    sql = f"""SELECT tool, {_BUCKET} AS bucket, count() AS total FROM sessions ARRAY JOIN tools AS tool
        WHERE {IN_PERIOD} AND tool IN {{tools:Array(String)}} GROUP BY tool, bucket"""
    rows = store.rows(sql, **asdict(period), tools=list(tools)) if tools else []
    return {(row["tool"], row["bucket"]): row["total"] for row in rows}


def decided_by_bucket(store: Store, period: Period, scorers: Scorers) -> dict[tuple[str, int], int]:
    """Return how many sessions passed or failed, by criterion and time bucket."""
    rows = store.rows(_DECIDED, **asdict(period), **scorers.parameters())
    return {(row["metric"], row["bucket"]): row["total"] for row in rows}
