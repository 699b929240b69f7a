"""Instrumentation coverage: what each service's traces lacked, and which spans could not be read."""

from dataclasses import dataclass

from tracejury.store.connection import Store
from tracejury.store.sessions import PROMPT_VERSION_TRAIT

WITHHELD_GAP = "language:"  # Prefix of the gap that names a language in which text was withheld.
# A Kubernetes pod name, or a UUID.
_LIKE_AN_ID = "-[a-z0-9]{6,10}-[a-z0-9]{5}$|[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-"


@dataclass(slots=True, frozen=True)
class TraceGaps:
    service: str
    environment: str
    traces: int
    calls: int
    versions: int
    versions_like_ids: int
    with_text: int  # Sessions, as is the next.
    partly_withheld: int
    counts: dict[str, int]  # Model calls for a gap named `kind:detail`, and traces for any other.


@dataclass(slots=True, frozen=True)
class DroppedCallRow:
    service: str
    environment: str
    operation: str
    spans: int


def recent_trace_gaps(store: Store) -> list[TraceGaps]:
    """Count the instrumentation gaps of the sessions stored in the last hour, by deployment."""
    sql = f"""SELECT service, environment, sum(turns) AS traces, sum(model_calls) AS calls,
            uniq(version) AS versions, uniqIf(version, match(version, {{like_an_id:String}})) AS versions_like_ids,
            countIf(has_text) AS with_text,
            countIf(arrayExists(gap -> startsWith(gap, '{WITHHELD_GAP}'), gaps)) AS partly_withheld,
            sumMap(CAST(gaps, 'Array(String)'), arrayMap(gap -> if(position(gap, ':') > 0, 1, turns), gaps)) AS sums,
            mapFromArrays(sums.1, sums.2) AS counts
        FROM session_rows FINAL WHERE NOT removed AND turns AND stored_at >= now() - 3600
        GROUP BY service, environment"""
    return store.rows_as(
        TraceGaps, f"SELECT * EXCEPT sums FROM ({sql}) ORDER BY service, environment", like_an_id=_LIKE_AN_ID
    )


def write_dropped_calls(store: Store, rows: list[DroppedCallRow]) -> None:
    store.insert("dropped_call_rows", rows)


def recent_dropped_calls(store: Store) -> list[DroppedCallRow]:
    """Return each deployment's five commonest dropped operations of the last hour."""
    sql = """SELECT service, environment, operation, sum(spans) AS spans FROM dropped_call_rows
        WHERE stored_at >= now() - 3600 GROUP BY ALL ORDER BY spans DESC, operation LIMIT 5 BY service, environment"""
    return store.rows_as(DroppedCallRow, sql)


def versions_with_changing_prompts(store: Store) -> list[dict[str, str]]:
    """Return the service, environment and version under which a prompt has had several versions in the last day."""
    sql = """SELECT DISTINCT service, environment, version FROM (
            SELECT service, environment, version, splitByChar('\\t', trait)[1] AS prompt
            FROM session_rows ARRAY JOIN setup AS trait
            WHERE stored_at >= now() - 86400 AND startsWith(trait, {prefix:String}) AND arrayUniq(turn_versions) = 1
            GROUP BY ALL HAVING uniqExact(trait) > 1)
        ORDER BY ALL LIMIT 1 BY service, environment"""
    return store.rows(sql, prefix=PROMPT_VERSION_TRAIT)
