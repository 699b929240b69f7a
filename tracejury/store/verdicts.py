"""Queries over rule and judge verdicts together: sums for rates and charts, and single verdicts for export."""

from dataclasses import asdict, dataclass, fields
from typing import Literal

from alerts.evidence import VerdictFamily
from alerts.stats.rates import Sums
from scorers.verdict import Status
from tracejury.store.connection import Store
from tracejury.store.exposures import EACH_EXPOSURE, RULE_STATUSES
from tracejury.store.filters import IN_DEPLOYMENT, Period

# A rule's verdict counts for each exposure, so that a turn counts when it ran and for the version that served it.
_VERDICTS = f"""
    SELECT service, environment, own_version AS version, session_id, user_id, own_start AS start, 'rule' AS scorer,
        criterion, scorer_version, status, toFloat64(1) AS weight
    FROM (
        SELECT service, environment, exposure.version AS own_version, id AS session_id, user_id,
            exposure.start AS own_start, rules.criterion AS criteria, rules.scorer_version AS scorers,
            {RULE_STATUSES} AS statuses
        FROM session_rows FINAL {EACH_EXPOSURE}
        WHERE NOT removed AND ended_at >= {{since:UInt32}} AND notEmpty(exposure.turns))
    ARRAY JOIN criteria AS criterion, scorers AS scorer_version, statuses AS status
    UNION ALL
    SELECT service, environment, version, session_id, user_id, toFloat64(started_at), scorer,
        criterion, scorer_version, status, weight
    FROM verdicts WHERE scorer = 'judge' AND started_at >= {{since:UInt32}}"""
_RATE_SUMS = f"""
    SELECT service, criterion, version, scorer_version, sum(verdicts) AS scored, count() AS users, sum(W) AS w,
        sum(Y) AS wy, sum(WW) AS ww, sum(W * W) AS user_ww, sum(W * Y) AS user_wy, sum(Y * Y) AS user_yy
    FROM (
        SELECT service, criterion, version, scorer_version, count() AS verdicts, sum(weight) AS W,
            sumIf(weight, status = 'fail') AS Y, sum(weight * weight) AS WW
        FROM ({_VERDICTS})
        WHERE status IN ('pass', 'fail') AND environment = {{environment:String}}
            AND ({{service:String}} = '' OR service = {{service:String}})
            AND {{scorer:String}} IN ('', scorer)
            AND ({{version:String}} = '' OR version = {{version:String}})
            AND ({{criterion:String}} = '' OR criterion = {{criterion:String}})
            AND start >= {{since:UInt32}} AND start <= {{until:UInt32}}
        GROUP BY service, criterion, version, scorer_version, if(user_id = '', session_id, user_id))
    GROUP BY ALL ORDER BY ALL"""
_STORED_AFTER = """
    SELECT * FROM (
        SELECT service, environment, version, id AS session_id, ledger, rule.step AS step,
            rule.criterion AS criterion, rule.scorer_version AS scorer_version, rule.status AS status,
            rule.code AS code, rule.rationale AS rationale, stored_at
        FROM session_rows ARRAY JOIN rules AS rule WHERE NOT removed AND stored_at >= {since:UInt32}
        UNION ALL
        SELECT service, environment, version, session_id, ledger, step, criterion, scorer_version,
            status, code, rationale, j.stored_at
        FROM (SELECT *, id AS session_id FROM session_rows
            WHERE id IN (SELECT session_id FROM judgement_rows WHERE stored_at >= {since:UInt32})) AS s
        JOIN (SELECT * FROM judgement_rows WHERE stored_at >= {since:UInt32}) AS j
        USING (service, environment, session_id, revision))
    WHERE status != 'not_applicable' AND stored_at <= now64(3) - {settled:UInt32}
        AND (toUnixTimestamp64Milli(stored_at), session_id, criterion, scorer_version)
            > {after:Tuple(Int64, String, String, String)}
    ORDER BY stored_at, session_id, criterion, scorer_version LIMIT {limit:UInt32} WITH TIES"""

# A cursor in insertion order: Unix milliseconds, session id, criterion and scorer version.
VerdictPlace = tuple[int, str, str, str]
_BUCKET_MINUTES = (1, 5, 10, 15, 30, 60, 120, 240, 720)


_MINUTE_IN_PERIOD = f"{IN_DEPLOYMENT} AND minute BETWEEN intDiv({{since:UInt32}}, 60) AND intDiv({{until:UInt32}}, 60)"
_RATES_OVER_TIME = f"""
    SELECT c.family AS family, c.metric AS metric, c.scorer_version AS scorer_version, c.version AS version,
        (intDiv(minute, {{width:UInt32}}) + 0.5) * {{width:UInt32}} * 60 AS time, sum(c.failed + c.passed) AS scored,
        sum((c.failed + c.passed) / c.probability) AS weight, sum(c.failed / c.probability) / weight AS rate,
        weight * weight / sum((c.failed + c.passed) / c.probability / c.probability) AS size
    FROM minute_rows FINAL ARRAY JOIN counts AS c
    WHERE {_MINUTE_IN_PERIOD} AND c.family IN ('rule', 'judge', 'signal')
    GROUP BY family, metric, scorer_version, version, time HAVING scored > 0 ORDER BY time"""


@dataclass(slots=True, frozen=True)
class RateFilter:
    """A filter on the verdicts to sum. An empty string matches every value."""

    version: str = ""
    criterion: str = ""
    scorer: Literal["", "rule", "judge"] = ""


@dataclass(slots=True, frozen=True)
class VerdictSums:
    service: str
    criterion: str
    version: str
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

    @property
    def place(self) -> VerdictPlace:
        return round(self.stored_at * 1000), self.session_id, self.criterion, self.scorer_version


def rate_sums(store: Store, period: Period, wanted: RateFilter) -> list[VerdictSums]:
    """Sum the verdicts by criterion, scorer version and release. A period with no service covers all services."""
    found = []
    for row in store.rows(_RATE_SUMS, **asdict(period), **asdict(wanted)):
        sums = Sums(**{field.name: row.pop(field.name) for field in fields(Sums)})
        found.append(VerdictSums(**row, sums=sums))
    return found


def verdicts_stored_after(store: Store, after: VerdictPlace, settled: int, limit: int) -> list[StoredVerdict]:
    """Return the next verdicts in insertion order, except those of the last `settled` seconds."""
    since = after[0] // 1000
    return store.rows_as(StoredVerdict, _STORED_AFTER, since=since, after=after, settled=settled, limit=limit)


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
