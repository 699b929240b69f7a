"""Failure counts by retrieved document, from the verdicts and signals of the sessions that retrieved it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from alerts.config import SignalConfig
from tracejury.store.connection import Store
from tracejury.store.filters import BY_CURRENT_SCORER, IN_PERIOD, IN_SUBSET, Period, bad_ranges, current_scorers, is_bad
from tracejury.store.signals import KNOWN_SIGNALS, POSTED

LEAST_SESSIONS = 5
_MAX_SESSIONS = 100_000
ANY_DOCUMENT = ""
# A user id that most sessions share, such as "anonymous", is treated as no user id.
_CELLS = f"""
    WITH latest AS (
        SELECT id, user_id, revision, probability, signals, documents, rules FROM sessions
        WHERE {IN_PERIOD} AND {IN_SUBSET} AND notEmpty(documents) ORDER BY started_at DESC LIMIT {_MAX_SESSIONS}),
        (SELECT if(2 * countIf(user_id = top) > count(), any(top), '')
            FROM latest, (SELECT anyHeavy(user_id) AS top FROM latest) AS commonest) AS nobody,
        {KNOWN_SIGNALS} AS known,
        outcome.1 AS metric, outcome.2 AS is_signal, outcome.3 AS has_failed, outcome.4 AS stands_for
    SELECT document, metric, is_signal, toUInt8(round(2 * log2(length(documents)))) AS breadth, count() AS sessions,
        uniqExact(if(user_id = '' OR user_id = nobody, id, user_id)) AS users, sum(stands_for) AS weight,
        sumIf(stands_for, has_failed) AS failed_weight, sum(stands_for * stands_for) AS squared_weight
    FROM latest
    LEFT JOIN (SELECT session_id AS id, revision, groupArray((toString(criterion), status = 'fail')) AS judged
        FROM judgement_rows FINAL WHERE {IN_PERIOD} AND status IN ('pass', 'fail') AND {BY_CURRENT_SCORER}
        GROUP BY ALL) AS judgements USING (id, revision)
    LEFT JOIN ({POSTED}) AS posted USING (id)
    ARRAY JOIN arrayConcat(
        arrayMap(rule -> (toString(rule.criterion), false, rule.status = 'fail', 1.0),
            arrayFilter(rule -> rule.status IN ('pass', 'fail')
                AND has({{current_scorers:Array(String)}}, rule.criterion || rule.scorer_version), rules)),
        arrayMap(verdict -> (verdict.1, false, verdict.2, 1 / probability), judged),
        arrayMap(name -> (name, true, {is_bad("name", "known[name]")}, 1.0),
            arrayIntersect(mapKeys(known), {{signals:Array(String)}}))) AS outcome
    ARRAY JOIN arrayPushBack(documents, '{ANY_DOCUMENT}') AS document
    WHERE NOT arrayExists(named -> named.1 = metric AND has(documents, named.2), {{named:Array(Tuple(String, String))}})
    GROUP BY document, metric, is_signal, breadth
    QUALIFY sum(sessions) OVER (PARTITION BY document, metric, is_signal) >= {LEAST_SESSIONS}"""


@dataclass(slots=True, frozen=True)
class DocumentCell:
    """The sessions that retrieved one document and have a result for one metric, in one stratum of `breadth`."""

    document: str
    metric: str
    is_signal: bool
    breadth: int  # Logarithmic bucket of the number of documents that a session retrieved.
    sessions: int
    users: int
    weight: float
    failed_weight: float
    squared_weight: float


def document_cells(
    store: Store,
    period: Period,
    scorer_versions: Mapping[str, str],
    signals: Mapping[str, SignalConfig],
    named: Sequence[tuple[str, str]],
) -> list[DocumentCell]:
    """Return the cells. `named` pairs a metric with a document whose sessions are left out of that metric's."""
    parameters = asdict(period) | current_scorers(scorer_versions) | bad_ranges(signals) | {"named": named}
    if not store.value(f"SELECT 1 FROM session_rows WHERE {IN_PERIOD} AND notEmpty(documents) LIMIT 1", **parameters):
        return []
    return store.rows_as(DocumentCell, _CELLS, **parameters)
