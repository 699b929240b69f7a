"""Contingency counts of verdicts against signals, joined by session."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from alerts.config import SignalConfig
from tracejury.store.connection import Store
from tracejury.store.filters import IN_MINUTES, Minutes, bad_ranges, current_scorers, is_bad
from tracejury.store.signals import KNOWN_SIGNALS, POSTED

_MAX_SESSIONS = 100_000
_CELLS = f"""
    WITH latest AS (
        SELECT id, revision, probability, signals,
            arrayZip(rules.criterion, rules.scorer_version, rules.status) AS ruled
        FROM sessions WHERE {IN_MINUTES} ORDER BY started_at DESC LIMIT {_MAX_SESSIONS}),
        verdict.2 AS verdict_scorer, verdict.3 AS verdict_status
    SELECT verdict.1 AS criterion, name AS signal, verdict_status = 'fail' AS failing,
        if(has(ruled, verdict), 1, probability) AS inclusion_probability, count() AS sessions,
        countIf({is_bad("name", "known[name]")}) AS bad
    FROM latest
    LEFT JOIN (SELECT session_id AS id, revision, groupArray((criterion, scorer_version, status)) AS judged
        FROM judgement_rows FINAL WHERE {IN_MINUTES} GROUP BY ALL) AS judgements USING (id, revision)
    LEFT JOIN ({POSTED}) AS posted USING (id)
    ARRAY JOIN arrayConcat(ruled, judged) AS verdict
    ARRAY JOIN arrayIntersect(mapKeys({KNOWN_SIGNALS} AS known), {{signals:Array(String)}}) AS name
    WHERE verdict_status IN ('pass', 'fail') AND has({{current_scorers:Array(String)}}, criterion || verdict_scorer)
    GROUP BY criterion, signal, failing, inclusion_probability"""


@dataclass(slots=True, frozen=True)
class AssociationCell:
    """The sessions that have a signal, grouped by criterion, verdict and inclusion probability."""

    criterion: str
    signal: str
    failing: bool
    inclusion_probability: float
    sessions: int
    bad: int  # Sessions in which the signal has a bad value.


def association_cells(
    store: Store, span: Minutes, scorer_versions: Mapping[str, str], signals: Mapping[str, SignalConfig]
) -> list[AssociationCell]:
    return store.rows_as(
        AssociationCell, _CELLS, **asdict(span), **current_scorers(scorer_versions), **bad_ranges(signals)
    )
