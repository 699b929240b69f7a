"""Holds the queries behind the charts."""

from dataclasses import asdict, dataclass

from alerts.evidence import VerdictFamily
from tracejury.store.conditions import IN_DEPLOYMENT, Period
from tracejury.store.connection import Store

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
class RateBucket:
    """This is one metric's weighted failure rate, for one version in one stretch of time."""

    family: VerdictFamily
    metric: str
    scorer_version: str
    version: str
    time: float  # This is the middle of the stretch.
    scored: int
    weight: float  # The verdicts stand for this many sessions.
    rate: float
    size: float  # This many unweighted verdicts would tell as much.


def rates_over_time(store: Store, period: Period, most_buckets: int) -> list[RateBucket]:
    last = period.until // 60
    first = store.value(f"SELECT min(minute) FROM minute_rows WHERE {_MINUTE_IN_PERIOD}", **asdict(period)) or last
    wide_enough = [width for width in _BUCKET_MINUTES if (last - first) / width <= most_buckets]
    return store.rows_as(RateBucket, _RATES_OVER_TIME, **asdict(period), width=min(wide_enough, default=1440))
