"""Failure rates with confidence intervals, for a period and as time series."""

from collections import defaultdict
from dataclasses import asdict, dataclass, replace

from alerts.evidence import VerdictFamily
from alerts.stats.rates import Rate, interval, weighted_rate
from scorers.versions import earlier_rule_versions
from tracejury.profiles import Profile
from tracejury.review.agreement import Audited, corrected_by_audit
from tracejury.runtime.service import Service
from tracejury.store.deployments import deployments
from tracejury.store.filters import Period
from tracejury.store.labels import audit_lots
from tracejury.store.verdicts import RateBucket, RateFilter, VerdictSums, rate_sums, rates_over_time
from tracejury.web.reads.review import read_reviewed

_MOST_BUCKETS = 40

_Audited = tuple[str, str, str]  # Service, criterion and version.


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
    scorer: VerdictFamily
    scorer_version: str
    scored: int
    fail_rate: float
    low: float
    high: float
    corrected: AuditedRate | None  # The rate that the random audit implies, once it has enough labels.


@dataclass(slots=True, frozen=True)
class RatePoint(RateBucket):
    low: float
    high: float


def read_rates(
    running: Service, period: Period, wanted: RateFilter, scorer_version: str | None = None
) -> list[ShownRate]:
    """Return the period's rates. `scorer_version` is one version, `all`, or None for each criterion's current one."""
    if not period.service:
        services = sorted({key.service for key in deployments(running.store)})
        return [
            rate
            for name in services
            for rate in read_rates(running, replace(period, service=name), wanted, scorer_version)
        ]
    audited = defaultdict(list) if period.topics or period.segment else _audited(running, period)
    rates = []
    profile = running.profile(period.service)
    sums = _sums(running, period, wanted)
    shown = _shown_scorers(profile, {(found.criterion, found.group, found.scorer_version) for found in sums})
    for found in sums:
        if scorer_version not in (None, "all", found.scorer_version):
            continue
        is_configured = found.criterion in profile.versions
        if not scorer_version and is_configured and (found.criterion, found.group, found.scorer_version) not in shown:
            continue
        key = found.service, found.criterion, found.group
        rate = weighted_rate(found.sums)
        is_present = found.scorer_version == profile.versions.get(found.criterion)
        corrected = _corrected(rate, audited[key]) if is_present else None
        rates.append(
            ShownRate(*key, found.scorer, found.scorer_version, found.scored, rate.rate, rate.low, rate.high, corrected)
        )
    return rates


def _sums(running: Service, period: Period, wanted: RateFilter) -> list[VerdictSums]:
    """Sum the criteria and the outcomes, or any other signal that is asked for."""
    scorers = running.scorers(period.service)
    is_asked = wanted.scorer == "signal" or bool(wanted.criterion)
    signals = {name: signal for name, signal in scorers.signals.items() if is_asked or name in scorers.outcomes}
    return rate_sums(running.store, period, wanted, signals)


def read_series(running: Service, period: Period) -> list[RatePoint]:
    """Return the time series of each signal, and of each criterion under its current scorer."""
    buckets = rates_over_time(running.store, period, _MOST_BUCKETS)
    shown = _shown_scorers(
        running.profile(period.service), {(bucket.metric, bucket.version, bucket.scorer_version) for bucket in buckets}
    )
    return [
        with_interval(bucket)
        for bucket in buckets
        if not bucket.scorer_version or (bucket.metric, bucket.version, bucket.scorer_version) in shown
    ]


def _shown_scorers(profile: Profile, scored: set[tuple[str, str, str]]) -> set[tuple[str, str, str]]:
    """Select the scorer version to show, from triples of criterion, agent version and scorer version.

    An agent version that was scored only before a built-in rule was revised keeps the earlier rule's rate.
    """
    earlier = {criterion.name: earlier_rule_versions(criterion) for criterion in profile.config.criteria}
    shown = set()
    for criterion, version, _ in scored:
        newest_first = [profile.versions.get(criterion, ""), *reversed(earlier.get(criterion, []))]
        found = [(criterion, version, scorer) for scorer in newest_first if (criterion, version, scorer) in scored]
        shown.update(found[:1])
    return shown


def with_interval(bucket: RateBucket) -> RatePoint:
    rate = interval(min(1.0, bucket.rate), bucket.size)
    return RatePoint(**asdict(bucket) | asdict(rate))


def _audited(running: Service, period: Period) -> dict[_Audited, list[Audited]]:
    audited = defaultdict(list)
    lots = audit_lots(running.store, period.service)
    for found in read_reviewed(running, period.service).values() if lots else ():
        first = found.first
        is_in_period = first.environment == period.environment and period.since <= first.started_at <= period.until
        if found.drawn and is_in_period and not found.is_outgrown:
            lot = lots.get((first.session_id, first.criterion), 1.0)
            audited[first.service, first.criterion, first.version].append(Audited(found, lot))
    return audited


def _corrected(judged: Rate, audited: list[Audited]) -> AuditedRate | None:
    found = corrected_by_audit(judged, audited)
    if found is None:
        return None
    return AuditedRate(found.rate.rate, found.rate.low, found.rate.high, found.labels)
