"""Queries for the problem list, which groups failed sessions by cause, and each problem's triage state."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from alerts.config import SignalConfig
from ingest.formats.catalog import PROBLEM_STATE
from ingest.formats.stored_object import StoredObject
from scorers.causes import Cause
from tracejury.store.connection import Store
from tracejury.store.filters import (
    BY_CURRENT_SCORER,
    IN_DEPLOYMENT,
    IN_PERIOD,
    IN_SUBSET,
    Period,
    bad_ranges,
    current_scorers,
    is_bad,
)
from tracejury.store.signals import KNOWN_SIGNALS, MEASURED, POSTED

BAD_VALUE = "bad_value"  # The issue code of a signal's failure.

_FAILURE = "Tuple(position UInt32, criterion String, code String, subject String, rationale String)"
# Each session with its failed criteria (`failures`) and the signals that have a bad value (`bad_signals`).
# `blamed` is the failure that stands for the session. Its criterion is empty if the config has none of them.
# A judge's rationale may quote the session, so it is left out.
SESSION_FAILURES = f"""
    SELECT *, CAST(arraySort(arrayConcat(ruled, judged)), 'Array({_FAILURE})') AS failures,
        arraySort(failure -> ({{ranks:Array(UInt8)}}[indexOf({{ranked:Array(String)}}, failure.criterion)], failure),
            arrayFilter(failure -> has({{ranked:Array(String)}}, failure.criterion), failures))[1] AS blamed,
        {KNOWN_SIGNALS} AS known,
        arrayFilter(name -> {is_bad("name", "known[name]")}, arrayIntersect(mapKeys(known), {{signals:Array(String)}}))
            AS bad_signals,
        arrayIntersect(bad_signals, {{outcomes:Array(String)}}) AS bad_outcomes,
        notEmpty(failures) OR notEmpty(bad_outcomes) AS has_failed
    FROM (
        SELECT id, revision, version, user_id, topic, topic_set, started_at, probability, picked, has_text, cost,
            mapUpdate(CAST(signals, 'Map(String, Float64)'), {MEASURED}) AS signals,
            arrayFilter((failure, status) -> status = 'fail',
                CAST(arrayZip(rules.position, rules.criterion, rules.code, rules.subject, rules.rationale),
                    'Array(Tuple(UInt32, String, String, String, String))'),
                rules.status) AS ruled
        FROM sessions WHERE {IN_PERIOD} AND {IN_SUBSET}) AS own
    LEFT JOIN (
        SELECT session_id AS id, revision,
            groupArray((position, toString(criterion), toString(code), toString(subject), '')) AS judged
        FROM judgement_rows FINAL WHERE {IN_PERIOD} AND status = 'fail' AND {BY_CURRENT_SCORER}
        GROUP BY ALL) AS judgements USING (id, revision)
    LEFT JOIN ({POSTED}) AS posted USING (id)"""
# A bad outcome is a problem of its own, whichever step is blamed in its session.
COUNTED_CAUSES = f"""arrayConcat(if(blamed.criterion = '', [], [[blamed.criterion, blamed.code, blamed.subject]]),
    arrayMap(name -> [name, '{BAD_VALUE}', ''], bad_outcomes))"""


@dataclass(slots=True, frozen=True)
class Scorers:
    """What counts as a failure in one service."""

    versions: Mapping[str, str]  # By criterion: the scorer version whose verdicts count.
    ranks: Mapping[str, int]  # By criterion: the rank that decides which failure is blamed.
    signals: Mapping[str, SignalConfig]
    outcomes: Sequence[str]  # The signals whose bad value makes a session a failed one.

    def parameters(self) -> dict[str, Any]:
        ranks = {"ranked": list(self.ranks), "ranks": list(self.ranks.values())}
        return current_scorers(self.versions) | ranks | bad_ranges(self.signals) | {"outcomes": list(self.outcomes)}


BUCKET_SECONDS = 600
_BUCKET = f"intDiv(toUnixTimestamp(started_at), {BUCKET_SECONDS})"

_FAILURE_GROUPS = f"""
    SELECT cause, if(cause[2] = '{BAD_VALUE}', [cause],
            arrayMap(failure -> [failure.criterion, failure.code, failure.subject], failures)) AS causes,
        version, {_BUCKET} AS bucket, count() AS sessions, sum(1 / probability) AS weight,
        min(started_at) AS first_at, max(started_at) AS last_at,
        groupUniqArray(2)(if(cause[2] = '{BAD_VALUE}', '', replaceRegexpAll(blamed.rationale, 'urn [0-9]+', 'urn 0'))
            ) AS rationales,
        groupArraySorted(3)((NOT has_text, -toInt64(toUnixTimestamp(started_at)), id)) AS examples
    FROM ({SESSION_FAILURES}) ARRAY JOIN {COUNTED_CAUSES} AS cause GROUP BY cause, causes, version, bucket"""
_DECIDED = f"""
    SELECT metric, intDiv(toUnixTimestamp(time), {BUCKET_SECONDS}) AS bucket, sum(scored) AS total FROM rates
    WHERE {IN_DEPLOYMENT} AND time BETWEEN greatest({{since:UInt32}}, 60) - 60 AND {{until:UInt32}}
        AND {IN_SUBSET} AND (family != 'judge' OR has({{current_scorers:Array(String)}}, metric || scorer_version))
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
        f"SELECT {_BUCKET} AS bucket, count() AS total FROM sessions WHERE {IN_PERIOD} AND {IN_SUBSET}"
        " GROUP BY bucket ORDER BY bucket"
    )
    return {row["bucket"]: row["total"] for row in store.rows(sql, **asdict(period))}


def callers_by_bucket(store: Store, period: Period, tools: Collection[str]) -> dict[tuple[str, int], int]:
    """Return how many sessions called each tool, by tool and time bucket."""
    sql = f"""SELECT tool, {_BUCKET} AS bucket, count() AS total FROM sessions ARRAY JOIN tools AS tool
        WHERE {IN_PERIOD} AND {IN_SUBSET} AND tool IN {{tools:Array(String)}} GROUP BY tool, bucket"""
    rows = store.rows(sql, **asdict(period), tools=list(tools)) if tools else []
    return {(row["tool"], row["bucket"]): row["total"] for row in rows}


def decided_by_bucket(store: Store, period: Period, scorers: Scorers) -> dict[tuple[str, int], int]:
    """Return how many sessions passed or failed, by criterion and time bucket."""
    rows = store.rows(_DECIDED, **asdict(period), **scorers.parameters())
    return {(row["metric"], row["bucket"]): row["total"] for row in rows}
