"""Queries over rule and judge verdicts together: sums for rates and charts, and single verdicts for export."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Literal

from alerts.config import SignalConfig
from alerts.evidence import VerdictFamily
from alerts.stats.rates import Sums
from scorers.verdict import Status
from tracejury.store.connection import Store
from tracejury.store.exposures import EACH_EXPOSURE, EXPOSURE, HAS_FAILED, IS_POSTED_IN_EXPOSURE
from tracejury.store.filters import IN_DEPLOYMENT, IN_SUBSET, Period, bad_ranges, is_bad
from tracejury.store.signals import DERIVED_NAMES, LATEST_POSTS, MEASURED
from tracejury.store.topics import SHOWN_TOPIC, Topics

_WANTED = f"{IN_DEPLOYMENT} AND {IN_SUBSET} AND NOT removed"
_UNIT = "toLowCardinality([GROUP]) AS group, cityHash64(if(user_id = '', id, user_id)) AS user"
_ASKED_FOR = """{version:String} IN ('', own_version) AND own_start >= {since:UInt32} AND own_start <= {until:UInt32}"""
# A verdict or a signal counts for an exposure, so that a turn counts when it ran and for the version that served it.
_EXPOSURES = f"""session_rows FINAL {EACH_EXPOSURE}
    WHERE {_WANTED} AND ended_at >= {{since:UInt32}} AND {_ASKED_FOR}
        AND if(is_split, notEmpty(stored.turns), notEmpty(turn_versions))"""
# Few teams post more than two of the known outcomes.
_SIGNALS_IN_USE = f"""arrayIntersect({{signals:Array(String)}}, arrayConcat({DERIVED_NAMES},
    assumeNotNull((SELECT groupUniqArray(toString(name)) FROM signal_rows WHERE service = {{service:String}}))))"""
_VERDICTS: dict[VerdictFamily, str] = {
    "rule": f"""SELECT group, user, criterion, scorer_version, has_failed, 1.0 AS weight
        FROM (WITH {EXPOSURE} SELECT {_UNIT}, rules.criterion AS criteria, rules.scorer_version AS scorers,
                rules.status AS statuses,
                arrayMap((status, failed) -> {HAS_FAILED}, statuses, rules.failed_turns) AS failures
            FROM {_EXPOSURES})
        ARRAY JOIN criteria AS criterion, scorers AS scorer_version, statuses AS status, failures AS has_failed
        WHERE status IN ('pass', 'fail')""",
    # A budget or an outage leaves picks unjudged, and more so at some times. So a verdict also stands for the picks
    # that are nearer to it in time than to any other verdict, and at either end for the rest of its hour.
    "judge": f"""SELECT group, user, criterion, scorer_version, status = 'fail' AS has_failed,
            (leadInFrame(place, 1, 2 * last_of_hour - place + 1) OVER judged
                - lagInFrame(place, 1, 2 * first_of_hour - place - 1) OVER judged) / 2 / probability AS weight
        FROM (SELECT *, min(place) OVER its_hour AS first_of_hour, max(place) OVER its_hour AS last_of_hour
            FROM (SELECT version AS own_version, {_UNIT}, cityHash64(id, revision) AS hash, started_at, probability,
                    toFloat64(started_at) AS own_start,
                    toInt64(row_number() OVER (PARTITION BY version ORDER BY started_at, id)) AS place
                FROM session_rows FINAL WHERE {_WANTED} AND picked AND turns > 0 AND started_at >= {{since:UInt32}})
            WINDOW its_hour AS (PARTITION BY own_version, toStartOfHour(started_at))) AS s
        JOIN (SELECT cityHash64(session_id, revision) AS hash, criterion, scorer_version, status
            FROM judgement_rows FINAL WHERE {IN_DEPLOYMENT} AND started_at >= {{since:UInt32}}) AS j USING (hash)
        WINDOW judged AS (PARTITION BY cityHash64(own_version, criterion, scorer_version) ORDER BY place
            ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)
        QUALIFY status IN ('pass', 'fail') AND {_ASKED_FOR}""",
    # `pair` is 0 where the join finds no post.
    "signal": f"""WITH pair != 0 AND {IS_POSTED_IN_EXPOSURE} AS is_posted
        SELECT group, user, toLowCardinality(name) AS criterion, toLowCardinality('') AS scorer_version,
            {is_bad("name", "if(is_posted, posted_value, known[name])")} AS has_failed, 1.0 AS weight
        FROM (WITH {EXPOSURE} SELECT {_UNIT}, id, own_start, own_until, kind_of_exposure,
                arrayJoin({_SIGNALS_IN_USE}) AS name,
                if(empty({DERIVED_NAMES}), map(),
                    if(kind_of_exposure = '', mapUpdate(derived, {MEASURED}), derived)) AS known
            FROM {_EXPOSURES}) AS e
        LEFT JOIN ({LATEST_POSTS}) AS posted ON cityHash64(id, name) = pair
        WHERE is_posted OR mapContains(known, name)""",
}
_RATE_SUMS = """
    SELECT criterion, group, scorer_version, sum(verdicts) AS scored, count() AS users, sum(W) AS w, sum(Y) AS wy,
        sum(WW) AS ww, sum(W * W) AS user_ww, sum(W * Y) AS user_wy, sum(Y * Y) AS user_yy
    FROM (
        SELECT criterion, group, scorer_version, count() AS verdicts, sum(weight) AS W, sumIf(weight, has_failed) AS Y,
            sum(weight * weight) AS WW
        FROM ([VERDICTS]) WHERE {criterion:String} IN ('', criterion) GROUP BY criterion, group, scorer_version, user)
    GROUP BY ALL"""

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
    parameters = asdict(period) | asdict(wanted) | bad_ranges(signals) | (by.parameters() if by else {})
    found = []
    for scorer in scorers:
        sql = _RATE_SUMS.replace("[VERDICTS]", _VERDICTS[scorer]).replace(
            "[GROUP]", SHOWN_TOPIC if by else "own_version"
        )
        for row in store.rows(sql, **parameters):
            sums = Sums(**{field.name: row.pop(field.name) for field in fields(Sums)})
            found.append(VerdictSums(period.service, **row, scorer=scorer, sums=sums))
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
