"""Posted signals and offline scores. For the same key, the later row replaces the earlier."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from alerts.config import MEASURED_SIGNALS, SignalConfig, default_threshold
from tracejury.store.connection import Store
from tracejury.store.erasure import insert_unless_erased
from tracejury.store.filters import IDS, batches, json_batches

# A function from a service's name to its signals, each with its threshold.
SignalMeanings = Callable[[str], dict[str, SignalConfig]]

# The scale is taken from the 99th percentile, so that a few stray values cannot move a default threshold.
_RANGES = """
    SELECT service, min(bottom) AS lowest, quantileExactWeighted(0.99)(top, times) AS highest FROM (
        SELECT service, ceil(greatest(0, least(value, 101))) AS top, min(value) AS bottom, count() AS times
        FROM signal_rows WHERE name = {name:String} GROUP BY ALL)
    GROUP BY service"""
# Joined to sessions by `id`, this gives each one's `KNOWN_SIGNALS`: a posted value replaces a derived one.
POSTED = """SELECT id, mapFromArrays(groupArray(name), groupArray(latest)) AS given FROM (
        SELECT session_id AS id, toString(name) AS name, argMax(value, sequence) AS latest FROM signal_rows
        WHERE service = {service:String} AND environment IN ('', {environment:String})
            AND name IN {signals:Array(String)} GROUP BY ALL)
    GROUP BY id"""
KNOWN_SIGNALS = "mapUpdate(CAST(signals, 'Map(String, Float64)'), given)"
MEASURED = "map('latency', latency, 'tokens', toFloat64(input_tokens + output_tokens))"
# Those of the `signals` that sessions' own rows may have. As a constant, it spares their scan where there are none.
DERIVED_NAMES = """arrayIntersect({signals:Array(String)}, arrayConcat(['latency', 'tokens'],
    assumeNotNull((SELECT groupUniqArrayArray(signals.keys) FROM session_rows
        WHERE service = {service:String} AND ended_at >= {since:UInt32}))))"""
# The latest value that was posted for each session and each of the `signals`, from a week before the period on.
# Hashes join in half the time of ids: `hash` is the session's, and `pair` that of the session and the signal.
LATEST_POSTS = """
    SELECT any(cityHash64(session_id)) AS hash, cityHash64(session_id, name) AS pair, any(name) AS signal,
        argMax(value, sequence) AS posted_value, max(sequence) / 1e9 AS posted_time
    FROM signal_rows WHERE service = {service:String} AND environment IN ('', {environment:String})
        AND name IN {signals:Array(String)} AND stored_at >= greatest({since:UInt32}, 604800) - 604800
    GROUP BY pair"""
# Each value of the `signals`, with its session's `hash`. A posted value replaces one derived from the [SESSIONS].
SIGNAL_VALUES = f"""
    SELECT hash, toString(signal) AS name, posted_value AS value FROM ({LATEST_POSTS})
    UNION ALL
    SELECT cityHash64(id), name, known[name]
    FROM (SELECT id, mapUpdate(CAST(signals, 'Map(String, Float64)'), {MEASURED}) AS known FROM session_rows FINAL
        WHERE notEmpty({DERIVED_NAMES}) AND [SESSIONS])
    ARRAY JOIN {DERIVED_NAMES} AS name
    WHERE notEmpty({DERIVED_NAMES}) AND mapContains(known, name)
        AND cityHash64(id, name) NOT IN (SELECT pair FROM ({LATEST_POSTS}) WHERE signal IN {DERIVED_NAMES})"""
_HAS_ANY = "hasAny(trace_ids, {traces:Array(String)}) OR hasAny(response_ids, {traces:Array(String)})"
_WAITING_EVALUATIONS = """
    SELECT session_id AS trace_id, stored_at >= {since:UInt32} AS is_fresh FROM signal_rows WHERE service = ''
    ORDER BY is_fresh DESC LIMIT 1 BY if(is_fresh, session_id, '')"""


@dataclass(slots=True)
class SignalRow:
    """One posted signal value.

    An evaluation event that names only a trace or a response has an empty `service`, and that id as `session_id`, until
    it is linked to a session. If it may apply only to its sender's service, `environment` names that service.
    """

    service: str
    environment: str  # Empty for any environment.
    session_id: str
    name: str
    value: float
    comment: str
    sequence: int  # Ingestion time in nanoseconds.
    text_expires_at: float
    expires_at: float

    def is_for(self, service: str, environment: str) -> bool:
        if not self.service:
            return self.environment in ("", service)
        return self.service == service and self.environment in ("", environment)


class OfflineCauseRow(NamedTuple):
    code: str
    subject: str
    runs: int


@dataclass(slots=True)
class OfflineScoreRow:
    service: str
    version: str
    criterion: str
    passed: int
    total: int
    causes: list[OfflineCauseRow]
    sequence: int
    # The other side of the same run. The total is 0 if it had none.
    baseline_version: str = ""
    baseline_passed: int = 0
    baseline_total: int = 0


def write_signals(store: Store, signals: list[SignalRow], scores: list[OfflineScoreRow]) -> None:
    insert_unless_erased(store, "signal_rows", signals)
    store.insert("offline_score_rows", scores)


def offline_scores(store: Store) -> dict[str, list[OfflineScoreRow]]:
    """Return all offline scores, by service."""
    sql = "SELECT * FROM offline_score_rows FINAL"
    scores: dict[str, list[OfflineScoreRow]] = {}
    for row in store.rows(sql):
        causes = [OfflineCauseRow(cause["code"], cause["subject"], cause["count"]) for cause in row.pop("causes")]
        scores.setdefault(row["service"], []).append(OfflineScoreRow(**row, causes=causes))
    return scores


def find_signals(store: Store, services: Collection[str], session_ids: Collection[str]) -> list[SignalRow]:
    """Return the sessions' signals oldest first, so that the last of each name is current."""
    source = f"""signal_rows WHERE service IN {{services:Array(String)}} AND session_id IN {IDS}
        ORDER BY sequence, comment != '', stored_at"""
    rows = []
    for batch in json_batches(session_ids):
        rows += store.select(SignalRow, source, services=list(services), ids=batch)
    return rows


def signal_meanings(store: Store, signals_of: Callable[[str], Mapping[str, SignalConfig]]) -> SignalMeanings:
    """Return a cached lookup of signal thresholds. Keep it for one batch or evaluation only, as new values arrive."""

    @functools.cache
    def ranges(name: str) -> dict[str, tuple[float, float]]:
        return {row["service"]: (row["lowest"], row["highest"]) for row in store.rows(_RANGES, name=name)}

    def on_its_scale(service: str, name: str, signal: SignalConfig) -> SignalConfig:
        if signal.threshold is not None or name in MEASURED_SIGNALS:
            return signal
        return signal.model_copy(update={"threshold": default_threshold(name, *ranges(name).get(service, (0, 1)))})

    @functools.cache
    def of_service(service: str) -> dict[str, SignalConfig]:
        return {name: on_its_scale(service, name, signal) for name, signal in signals_of(service).items()}

    return of_service


def link_evaluations(store: Store, since: int) -> None:
    """Copy each evaluation event that names only a trace or a response to its session, whichever was stored later."""
    waiting = store.rows(_WAITING_EVALUATIONS, since=since)
    if waiting:
        store.command(_link_to_sessions("stored_at >= {since:UInt32}"), since=since, now=store.now())
    for batch in batches([row["trace_id"] for row in waiting if row["is_fresh"]]):
        store.command(_link_to_sessions(_HAS_ANY), traces=batch, now=store.now())


def _link_to_sessions(condition: str) -> str:
    return f"""
        INSERT INTO signal_rows
            (service, environment, session_id, name, value, sequence, text_expires_at, expires_at, stored_at)
        SELECT s.service, s.environment, s.id, e.name, e.value, e.sequence, e.text_expires_at, s.expires_at,
            toDateTime64({{now:Float64}}, 3)
        FROM (SELECT service, environment, id, expires_at, arrayJoin(arrayConcat(trace_ids, response_ids)) AS trace
            FROM session_rows WHERE NOT removed AND ({condition})) AS s
        JOIN (SELECT * FROM signal_rows WHERE service = '') AS e ON e.session_id = s.trace
        WHERE e.environment = '' OR e.environment = s.service"""
