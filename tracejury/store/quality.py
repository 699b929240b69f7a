"""Each serving version's failure rates, sessions and cost in its deployment's latest hour."""

from dataclasses import dataclass

from tracejury.store.connection import Store

_LATEST_HOUR = """minute_rows FINAL WHERE (service, environment, minute) IN (
    SELECT service, environment, arrayJoin(range(toUInt32(greatest(max(minute), 59) - 59), max(minute) + 1))
    FROM minute_rows GROUP BY service, environment HAVING max(closed_at) > {since:Int64})"""
# A judged rate is left out while over a fifth of the picks await a verdict, since those judged may be unlike the rest.
_RATES = f"""
    SELECT service, environment, c.version AS version, c.metric AS metric, c.scorer_version AS scorer_version,
        sum(c.failed + c.passed) AS scored,
        sum(c.failed / c.probability) / sum((c.failed + c.passed) / c.probability) AS rate
    FROM (SELECT service, environment, counts,
            sumMap(CAST(pick_counts.version, 'Array(String)'), pick_counts.picked)
                OVER (PARTITION BY service, environment) AS picks
        FROM {_LATEST_HOUR}) ARRAY JOIN counts AS c
    WHERE c.family IN ('rule', 'judge', 'signal', 'group') GROUP BY ALL
    HAVING scored > 0
        AND (any(c.family) != 'judge' OR sum(c.sessions) >= 0.8 * any(picks.2[indexOf(picks.1, version)]))"""
_TRAFFIC = f"""
    SELECT service, environment, item.1 AS version, sum(item.2) AS sessions, sum(item.3) AS cost
    FROM (SELECT service, environment, session_counts, usage FROM {_LATEST_HOUR})
    ARRAY JOIN arrayConcat(
        arrayMap(s -> (toString(s.version), s.sessions, CAST(NULL, 'Nullable(Float64)')), session_counts),
        arrayMap(u -> (toString(u.version), toUInt32(0), u.cost), usage)) AS item
    GROUP BY ALL ORDER BY sessions DESC"""


@dataclass(slots=True, frozen=True)
class HourlyRate:
    service: str
    environment: str
    version: str
    metric: str
    scorer_version: str
    scored: int
    rate: float


@dataclass(slots=True, frozen=True)
class HourlyTraffic:
    service: str
    environment: str
    version: str
    sessions: int
    cost: float | None


def latest_hour(store: Store, closed_after: float) -> tuple[list[HourlyTraffic], list[HourlyRate]]:
    """Return the figures of each deployment that has stored a session after a time, the busiest version first."""
    since = int(closed_after)
    return store.rows_as(HourlyTraffic, _TRAFFIC, since=since), store.rows_as(HourlyRate, _RATES, since=since)
