"""Queries over rule and judge verdicts together: sums for rates and charts, and single verdicts for export."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Literal

from alerts.config import SignalConfig
from alerts.evidence import VerdictFamily
from alerts.stats.rates import Sums
from scorers.verdict import Status
from tracejury.store.connection import Store
from tracejury.store.exposures import EACH_EXPOSURE, POSTED_IN_EXPOSURE, RULE_STATUSES
from tracejury.store.filters import IN_DEPLOYMENT, IN_SUBSET, Period, bad_ranges, is_bad
from tracejury.store.signals import MEASURED
from tracejury.store.topics import SHOWN_TOPIC, Topics

_WANTED = "environment = {environment:String} AND service = {service:String}"
# A verdict or a signal counts for an exposure, so that a turn counts when it ran and for the version that served it.
_EXPOSURES = f"""
    SELECT service, id, exposure.version AS own_version, topic, topic_set, user_id, exposure.start AS own_start,
        exposure.until AS own_until, exposure.kind AS kind_of_exposure,
        if(exposure.kind = '', mapUpdate(exposure.signals, {MEASURED}), exposure.signals) AS derived,
        rules.criterion AS criteria, rules.scorer_version AS scorers, {RULE_STATUSES} AS statuses
    FROM (SELECT * FROM session_rows FINAL
        WHERE {_WANTED} AND {IN_SUBSET} AND NOT removed AND ended_at >= {{since:UInt32}}) {EACH_EXPOSURE}
    WHERE notEmpty(exposure.turns)"""
_VERDICTS = {
    "rule": f"""SELECT service, own_version AS version, topic, topic_set, id, user_id, own_start AS start,
            'rule' AS scorer, criterion, scorer_version, status, toFloat64(1) AS weight
        FROM ({_EXPOSURES}) ARRAY JOIN criteria AS criterion, scorers AS scorer_version, statuses AS status""",
    # A budget or an outage leaves picks unjudged, and more so at some times. So a verdict also stands for the picks
    # that are nearer to it in time than to any other verdict, and at either end for the rest of its hour.
    "judge": f"""SELECT service, version, topic, topic_set, id, user_id, toFloat64(started_at) AS start,
            'judge' AS scorer, criterion, scorer_version, status,
            (leadInFrame(place, 1, 2 * last_of_hour - place + 1) OVER judged
                - lagInFrame(place, 1, 2 * first_of_hour - place - 1) OVER judged) / 2 / probability AS weight
        FROM (SELECT *, min(place) OVER its_hour AS first_of_hour, max(place) OVER its_hour AS last_of_hour
            FROM (SELECT service, version, topic, topic_set, id, user_id, revision, started_at, probability,
                    toInt64(row_number() OVER (PARTITION BY version ORDER BY started_at, id)) AS place
                FROM sessions WHERE {_WANTED} AND {IN_SUBSET} AND picked AND turns > 0
                    AND started_at >= {{since:UInt32}})
            WINDOW its_hour AS (PARTITION BY version, toStartOfHour(started_at))) AS s
        JOIN (SELECT service, session_id AS id, revision, criterion, scorer_version, status FROM judgement_rows FINAL
            WHERE {_WANTED} AND started_at >= {{since:UInt32}}) AS j USING (service, id, revision)
        WINDOW judged AS (PARTITION BY version, criterion, scorer_version ORDER BY place
            ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)""",
    "signal": f"""SELECT service, own_version AS version, topic, topic_set, id, user_id, own_start AS start,
            'signal' AS scorer, criterion, '' AS scorer_version,
            if({is_bad("criterion", "known[criterion]")}, 'fail', 'pass') AS status, toFloat64(1) AS weight
        FROM (SELECT *, cityHash64(id) AS hash FROM ({_EXPOSURES})) AS e LEFT JOIN (
            SELECT cityHash64(session_id) AS hash, maxMap([toString(name)], [(sequence, value)]) AS latest,
                mapFromArrays(latest.1, arrayMap(post -> (post.2, post.1 / 1e9), latest.2)) AS posts
            FROM signal_rows WHERE service = {{service:String}} AND environment IN ('', {{environment:String}})
                AND name IN {{signals:Array(String)}} GROUP BY hash) AS posted USING (hash)
        ARRAY JOIN arrayIntersect(mapKeys(mapUpdate(derived, {POSTED_IN_EXPOSURE}) AS known), {{signals:Array(String)}})
            AS criterion""",
}
_RATE_SUMS = """
    SELECT service, criterion, group, scorer, scorer_version, sum(verdicts) AS scored, count() AS users, sum(W) AS w,
        sum(Y) AS wy, sum(WW) AS ww, sum(W * W) AS user_ww, sum(W * Y) AS user_wy, sum(Y * Y) AS user_yy
    FROM (
        SELECT service, criterion, [GROUP] AS group, scorer, scorer_version, count() AS verdicts, sum(weight) AS W,
            sumIf(weight, status = 'fail') AS Y, sum(weight * weight) AS WW
        FROM ([VERDICTS])
        WHERE status IN ('pass', 'fail') AND {version:String} IN ('', version)
            AND {criterion:String} IN ('', criterion) AND start >= {since:UInt32} AND start <= {until:UInt32}
        GROUP BY service, criterion, group, scorer, scorer_version, cityHash64(if(user_id = '', id, user_id)))
    GROUP BY ALL ORDER BY ALL"""

_STORED_AFTER = """
    SELECT * FROM (
        SELECT service, environment, version, id AS session_id, ledger, rule.step AS step,
            rule.criterion AS criterion, rule.scorer_version AS scorer_version, rule.status AS status,
            rule.code AS code, rule.rationale AS rationale, stored_at, 'rule' AS scorer, revision, created_at
        FROM session_rows ARRAY JOIN rules AS rule WHERE NOT removed AND stored_at >= {since:UInt32}
        UNION ALL
        SELECT service, environment, version, session_id, ledger, step, criterion, scorer_version,
            status, code, rationale, j.stored_at, 'judge', revision, s.created_at
        FROM (SELECT *, id AS session_id FROM session_rows
            WHERE id IN (SELECT session_id FROM judgement_rows WHERE stored_at >= {since:UInt32})) AS s
        JOIN (SELECT * FROM judgement_rows WHERE stored_at >= {since:UInt32}) AS j
        USING (service, environment, session_id, revision))
    WHERE (status != 'not_applicable' OR {withdrawals:Bool} AND revision > 1)
        AND stored_at <= toDateTime64({until:Float64}, 3)
        AND (toUnixTimestamp64Milli(stored_at), session_id, criterion, scorer_version)
            > {after:Tuple(Int64, String, String, String)}
    ORDER BY stored_at, session_id, criterion, scorer_version LIMIT {limit:UInt32} WITH TIES"""

# A cursor in insertion order: Unix milliseconds, session id, criterion and scorer version.
VerdictPlace = tuple[int, str, str, str]
_BUCKET_MINUTES = (1, 5, 10, 15, 30, 60, 120, 240, 720)


_MINUTE_IN_PERIOD = f"{IN_DEPLOYMENT} AND minute BETWEEN intDiv({{since:UInt32}}, 60) AND intDiv({{until:UInt32}}, 60)"
_RATES_OVER_TIME = f"""
    SELECT family, metric, scorer_version, version,
        (intDiv(minute, {{width:UInt32}}) + 0.5) * {{width:UInt32}} * 60 AS time, sum(failed + passed) AS scored,
        sum((failed + passed) / probability) AS weight, sum(failed / probability) / weight AS rate,
        weight * weight / sum((failed + passed) / probability / probability) AS size
    FROM minute_rows FINAL
    ARRAY JOIN counts.family AS family, counts.metric AS metric, counts.scorer_version AS scorer_version,
        counts.version AS version, counts.failed AS failed, counts.passed AS passed, counts.probability AS probability
    WHERE {_MINUTE_IN_PERIOD} AND family IN ('rule', 'judge', 'signal')
    GROUP BY family, metric, scorer_version, version, time HAVING scored > 0 ORDER BY time"""


@dataclass(slots=True, frozen=True)
class RateFilter:
    """A filter on the verdicts to sum. An empty string matches every value."""

    version: str = ""
    criterion: str = ""
    scorer: Literal["", "rule", "judge", "signal"] = ""


@dataclass(slots=True, frozen=True)
class VerdictSums:
    service: str
    criterion: str
    group: str  # A version, or a topic.
    scorer: VerdictFamily
    scorer_version: str
    scored: int
    sums: Sums


@dataclass(slots=True, frozen=True)
class StoredVerdict:
    service: str
    environment: str
    version: str
    session_id: str
    ledger: str
    step: str
    criterion: str
    scorer_version: str
    status: Status
    code: str
    rationale: str
    stored_at: float
    scorer: Literal["rule", "judge"]
    revision: int
    created_at: float  # When the session was first stored.

    @property
    def place(self) -> VerdictPlace:
        return round(self.stored_at * 1000), self.session_id, self.criterion, self.scorer_version


def rate_sums(
    store: Store, period: Period, wanted: RateFilter, signals: Mapping[str, SignalConfig], by: Topics | None = None
) -> list[VerdictSums]:
    """Sum the verdicts and the given signals' values by metric, scorer version, and version or else topic."""
    scorers = [name for name in _VERDICTS if wanted.scorer in ("", name) and (signals or name != "signal")]
    sql = _RATE_SUMS.replace("[GROUP]", SHOWN_TOPIC if by else "version")
    parameters = asdict(period) | asdict(wanted) | bad_ranges(signals) | (by.parameters() if by else {})
    found = []
    for scorer in scorers:
        for row in store.rows(sql.replace("[VERDICTS]", _VERDICTS[scorer]), **parameters):
            sums = Sums(**{field.name: row.pop(field.name) for field in fields(Sums)})
            found.append(VerdictSums(**row, sums=sums))
    return sorted(found, key=lambda item: (item.service, item.criterion, item.group, item.scorer_version))


def verdicts_stored_after(
    store: Store, after: VerdictPlace, settled: int, limit: int, withdrawals: bool
) -> list[StoredVerdict]:
    """Return the next verdicts in insertion order, except those of the last `settled` seconds.

    `withdrawals` adds a revised session's `not_applicable` verdicts, which may replace a pass or a failure.
    """
    given = {"since": after[0] // 1000, "after": after, "limit": limit, "withdrawals": withdrawals}
    return store.rows_as(StoredVerdict, _STORED_AFTER, **given, until=store.now() - settled)


@dataclass(slots=True, frozen=True)
class RateBucket:
    """One metric's weighted failure rate, for one version in one time bucket."""

    family: VerdictFamily
    metric: str
    scorer_version: str
    version: str
    time: float  # Middle of the bucket, in Unix seconds.
    scored: int
    weight: float  # Sum of inverse inclusion probabilities.
    rate: float
    size: float  # Effective sample size.


def rates_over_time(store: Store, period: Period, most_buckets: int) -> list[RateBucket]:
    last = period.until // 60
    first = store.value(f"SELECT min(minute) FROM minute_rows WHERE {_MINUTE_IN_PERIOD}", **asdict(period)) or last
    wide_enough = [width for width in _BUCKET_MINUTES if (last - first) / width <= most_buckets]
    return store.rows_as(RateBucket, _RATES_OVER_TIME, **asdict(period), width=min(wide_enough, default=1440))
