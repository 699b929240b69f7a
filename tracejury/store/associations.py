"""Queries verdicts set against signals, session by session."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from alerts.config import SignalConfig
from tracejury.store.conditions import IN_MINUTES, Minutes, bad_ranges, current_scorers, is_bad
from tracejury.store.connection import Store

_MOST_SESSIONS = 100_000
_CELLS = f"""
    WITH latest AS (
        SELECT id, revision, probability, signals,
            arrayZip(rules.criterion, rules.scorer_version, rules.status) AS ruled
        FROM sessions WHERE {IN_MINUTES} ORDER BY started_at DESC LIMIT {_MOST_SESSIONS}),
        verdict.2 AS verdict_scorer, verdict.3 AS verdict_status
    SELECT verdict.1 AS criterion, name AS signal, verdict_status = 'fail' AS failing,
        if(has(ruled, verdict), 1, probability) AS odds, count() AS sessions,
        countIf({is_bad("name", "known[name]")}) AS bad
    FROM latest
    LEFT JOIN (SELECT session_id AS id, revision, groupArray((criterion, scorer_version, status)) AS judged
        FROM judgement_rows FINAL WHERE {IN_MINUTES} GROUP BY ALL) AS judgements USING (id, revision)
    LEFT JOIN (SELECT session_id AS id, mapFromArrays(groupArray(name), groupArray(value)) AS given
        FROM signal_rows FINAL WHERE service = {{service:String}} AND environment IN ('', {{environment:String}})
            AND session_id IN (SELECT id FROM latest) GROUP BY id) AS posted USING (id)
    ARRAY JOIN arrayConcat(ruled, judged) AS verdict
    ARRAY JOIN arrayIntersect(mapKeys(mapUpdate(CAST(signals, 'Map(String, Float64)'), given) AS known),
        {{signals:Array(String)}}) AS name
    WHERE verdict_status IN ('pass', 'fail') AND has({{current_scorers:Array(String)}}, criterion || verdict_scorer)
    GROUP BY criterion, signal, failing, odds"""


@dataclass(slots=True, frozen=True)
class AssociationCell:
    """These are the sessions that have a signal, that did or did not fail a criterion, and were scored with the same
    odds.
    """

    criterion: str
    signal: str
    failing: bool
    odds: float
    sessions: int
    bad: int  # The signal is bad in this many of them.


def association_cells(
    store: Store, span: Minutes, scorer_versions: Mapping[str, str], signals: Mapping[str, SignalConfig]
) -> list[AssociationCell]:
    return store.rows_as(
        AssociationCell, _CELLS, **asdict(span), **current_scorers(scorer_versions), **bad_ranges(signals)
    )
