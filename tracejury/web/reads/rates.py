"""Gives failure rates with their intervals: over a period, and bucket by bucket."""

from collections import defaultdict
from dataclasses import asdict, dataclass

from alerts.stats.rates import Rate, interval, weighted_rate
from tracejury.review.labels import corrected_by_audit
from tracejury.runtime.service import Service
from tracejury.store.browse import RateBucket, rates_over_time
from tracejury.store.conditions import Period
from tracejury.store.connection import Store
from tracejury.store.labels import LabelRow, labels_by_item
from tracejury.store.verdicts import RateFilter, rate_sums

_MOST_BUCKETS = 40


@dataclass(slots=True, frozen=True)
class AuditedRate:
    fail_rate: float
    low: float
    high: float
    labels: int


@dataclass(slots=True, frozen=True)
class ShownRate:
    service: str
    criterion: str
    version: str
    scorer_version: str
    scored: int
    fail_rate: float
    low: float
    high: float
    corrected: AuditedRate | None  # This is the rate that the random audit implies, once it has labels enough.


@dataclass(slots=True, frozen=True)
class RatePoint(RateBucket):
    low: float
    high: float


def read_rates(
    running: Service, period: Period, wanted: RateFilter, scorer_version: str | None = None
) -> list[ShownRate]:
    """Without a `scorer_version`, each criterion has its present one. It may also be `all`."""
    audited = _audit_labels(running.store, period)
    rates = []
    for found in rate_sums(running.store, period, wanted):
        shown_version = scorer_version or running.scorer_versions.get(found.criterion, "all")
        if shown_version not in ("all", found.scorer_version):
            continue
        key = found.service, found.criterion, found.version, found.scorer_version
        rate = weighted_rate(found.sums)
        rates.append(ShownRate(*key, found.scored, rate.rate, rate.low, rate.high, _corrected(rate, audited[key])))
    return rates


def read_series(running: Service, period: Period) -> list[RatePoint]:
    """Returns the points of the signals, and of each criterion's present scorer."""
    points = []
    for bucket in rates_over_time(running.store, period, _MOST_BUCKETS):
        if bucket.scorer_version in ("", running.scorer_versions.get(bucket.metric)):
            points.append(with_interval(bucket))
    return points


def with_interval(bucket: RateBucket) -> RatePoint:
    rate = interval(min(1.0, bucket.rate), bucket.size)
    return RatePoint(**asdict(bucket) | asdict(rate))


def _audit_labels(store: Store, period: Period) -> dict[tuple[str, str, str, str], list[list[LabelRow]]]:
    audited = defaultdict(list)
    for rows in labels_by_item(store, period.service).values():
        first = rows[0]
        is_in_period = first.environment == period.environment and period.since <= first.started_at <= period.until
        if first.source == "audit" and is_in_period:
            audited[first.service, first.criterion, first.version, first.scorer_version].append(rows)
    return audited


def _corrected(judged: Rate, audited: list[list[LabelRow]]) -> AuditedRate | None:
    found = corrected_by_audit(judged, audited)
    if found is None:
        return None
    return AuditedRate(found.rate.rate, found.rate.low, found.rate.high, found.labels)
