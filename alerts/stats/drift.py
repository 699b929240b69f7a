"""Implements one version against a frozen reference: a Shiryaev–Roberts e-detector, and a change split into mix and
rate.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from alerts.stats.counts import Array, Counts
from alerts.stats.rates import difference_z, interval

THRESHOLD = 432_000  # This gives one false alarm in 300 days of minutes.
LEAST_REFERENCE = 200  # A reference needs this many sessions.
NAMED = 1.96  # A part of a change is named once it reaches this many standard errors.

_RISES = np.array([1.5, 2, 4])[:, None]  # There is one bet on each of these multiples of the failure rate.
_LEAST_RATIO = 1.1  # A rate may wander by a tenth without being taken for drift.
_MAX_LIMIT = 0.999
_MAX_LOG = 600  # Sums of larger exponentials could overflow.
_LEAST_VARIANCE = 1e-12
_CONVINCING_Z = 3.0  # A small reference may have been lucky, which the detector allows for only in part.
_RECOVERY = 7.0  # An episode ends once this many nats are lost since the peak.
_SAME_ONSET = 5.0  # A later onset must fit better by this many nats, to be told from one at the very start.
_HOUR = 60
_DAY = 1440


@dataclass(slots=True, frozen=True)
class Episode:
    """An episode is one stretch in which the failure rate was up. Its times are in minutes."""

    onset: int
    alarm: int
    ended: int | None
    from_start: bool  # The rate was up from the first minute that was watched.


@dataclass(slots=True, frozen=True)
class Split:
    """This splits a change in the failure rate into two parts, each with its size in standard errors."""

    rate: float
    mix: float
    rate_z: float
    mix_z: float
    grown: int  # This segment adds most to the mix part, of those whose share grew.


class _SegmentRates(NamedTuple):
    """This has one period's rates, in arrays with one value for each segment."""

    rate: Array
    effective_size: Array
    share: Array


def _by_segment(counts: Counts, segments: int) -> _SegmentRates:
    row_weights = (counts.failed + counts.passed) / counts.probability
    failures = np.bincount(counts.stratum, counts.failed / counts.probability, segments)
    weights = np.bincount(counts.stratum, row_weights, segments)
    squared_weights = np.bincount(counts.stratum, row_weights / counts.probability, segments)
    tiny = np.finfo(float).tiny  # It makes an empty segment's values zero.
    return _SegmentRates(
        rate=failures / (weights + tiny),
        effective_size=weights**2 / (squared_weights + tiny),
        share=weights / (weights.sum() + tiny),
    )


def episodes(reference: Counts, watched: Counts, ratio: float = 1.0) -> Iterator[Episode]:
    """Yields an episode for each time that the rate rose above the reference's. Only the last may not have ended."""
    watched = watched.where(watched.failed + watched.passed > 0)
    if not watched.failed.any():
        return
    segments = int(max(reference.stratum.max(initial=0), watched.stratum.max())) + 1
    minutes, log_gains = _segment_gains(watched, _limits(reference, segments, ratio))
    log_gains, weights = _detectors(log_gains)

    # The detectors start afresh after each episode.
    start = 0
    while start < len(minutes):
        episode = _first_episode(minutes[start:], log_gains[..., start:], weights)
        if episode is None:
            return
        if episode.from_start and (start > 0 or _was_better_before(watched, episode)):
            episode = replace(episode, from_start=False)
        yield episode
        if episode.ended is None:
            return
        start = int(np.searchsorted(minutes, episode.ended)) + 1


def _limits(reference: Counts, segments: int, ratio: float) -> Array:
    """Returns the highest failure rate of each segment that is not yet drift."""
    known = _by_segment(reference, segments)
    # A segment that the reference lacks is held against the reference as a whole.
    rate = np.where(known.effective_size > 0, known.rate, reference.rate)
    size = np.where(known.effective_size > 0, known.effective_size, reference.effective_size)
    # Half a failure and one standard error allow for a reference that was lucky.
    smoothed = (rate * size + 0.5) / (size + 1)
    standard_error = np.sqrt(smoothed * (1 - smoothed) / size)
    limits: Array = np.minimum(max(_LEAST_RATIO, ratio) * (smoothed + standard_error), _MAX_LIMIT)
    return limits


def _segment_gains(watched: Counts, limits: Array) -> tuple[Array, Array]:
    """Returns the minutes, and what the logarithm of the wealth gains by bet, segment and minute."""
    # Each bet wins on a failure and loses on a pass, at odds that are fair if the rate is at its limit.
    limit = limits[watched.stratum]
    stakes = (_RISES - 1) / (1 + (_RISES - 1) * limit) * watched.base_rate / watched.probability
    row_gains = watched.failed * np.log1p(stakes * (1 - limit)) + watched.passed * np.log1p(-stakes * limit)

    # The rows are added up in a grid of the segments and the minutes that occur.
    minutes, minute_index = np.unique(watched.minute, return_inverse=True)
    segments, segment_index = np.unique(watched.stratum, return_inverse=True)
    cell_index = segment_index * len(minutes) + minute_index
    cell_gains = np.stack([np.bincount(cell_index, of_bet, len(segments) * len(minutes)) for of_bet in row_gains])
    return minutes, cell_gains.reshape(len(_RISES), len(segments), len(minutes))


def _detectors(segment_gains: Array) -> tuple[Array, Array]:
    """Returns the gains by bet, detector and minute, and the weight that each detector has in each bet.

    One detector watches all sessions, with half of the weight. One for each segment shares the other half.
    """
    segments = segment_gains.shape[1]
    if segments == 1:
        return segment_gains, np.ones(1) / len(_RISES)
    overall_gains = segment_gains.sum(axis=1, keepdims=True)
    weights = np.r_[0.5, np.full(segments, 0.5 / segments)]
    return np.concatenate([overall_gains, segment_gains], axis=1), weights / len(_RISES)


def _was_better_before(watched: Counts, episode: Episode) -> bool:
    """Returns whether the rate was surely under half as high before the onset as after it.

    Against a clean reference the detector loses little on clean sessions, so by itself it cannot tell.
    """
    before = watched.between(-np.inf, episode.onset - 1)
    if not before.scored:
        return False
    after = watched.between(episode.onset, episode.alarm)
    return interval(before.rate, before.effective_size).high < interval(after.rate, after.effective_size).low / 2


def _first_episode(minutes: Array, log_gains: Array, weights: Array) -> Episode | None:
    """Returns the first episode, or None if no alarm goes off. `log_gains` is by bet, detector and minute."""
    log_wealth = log_gains.cumsum(axis=-1)
    log_wealth_before = log_wealth - log_gains

    # No statistic exceeds its best onset's gain times the number of onsets. This cheap bound settles most looks.
    best_gain = (log_wealth - np.minimum.accumulate(log_wealth_before, axis=-1)).max()
    if best_gain + np.log(len(minutes)) < np.log(THRESHOLD):
        return None

    # The statistic R ← (R + 1)·Λ is the sum, over all onsets, of the wealth gained since.
    log_statistics = log_wealth + np.logaddexp.accumulate(-log_wealth_before, axis=-1)
    statistics = np.exp(np.minimum(log_statistics, _MAX_LOG)) * weights[:, None]
    alarms = np.flatnonzero(statistics.sum(axis=(0, 1)) >= THRESHOLD)
    if not len(alarms):
        return None
    alarm = int(alarms[0])

    # The onset is where the wealth of the bet and detector that lead at the alarm was lowest.
    bet, detector = np.unravel_index(statistics[..., alarm].argmax(), statistics.shape[:2])
    until_alarm = log_wealth_before[bet, detector, : alarm + 1]

    # The episode ends once even that detector's mildest bet has fallen well below its peak.
    mildest = log_wealth[0, detector, alarm:]
    recovered = np.flatnonzero(np.maximum.accumulate(mildest) - mildest >= _RECOVERY)
    return Episode(
        onset=int(minutes[until_alarm.argmin()]),
        alarm=int(minutes[alarm]),
        ended=int(minutes[alarm + recovered[0]]) if len(recovered) else None,
        from_start=bool(until_alarm.min() >= -_SAME_ONSET),
    )


def mix_or_rate(reference: Counts, now: Counts) -> Split:
    """Splits the change in the failure rate into that of the rates within segments and that of their mix."""
    segments = int(max(reference.stratum.max(), now.stratum.max())) + 1
    old = _by_segment(reference, segments)
    new = _by_segment(now, segments)

    # A segment that one period lacks shows no change of rate: its coming or going is mix.
    old_rate = np.where(old.effective_size > 0, old.rate, new.rate)
    new_rate = np.where(new.effective_size > 0, new.rate, old.rate)

    # Each part is the change in one factor, with the other held at its mean over the two periods.
    mean_share = (old.share + new.share) / 2
    mean_rate = (old_rate + new_rate) / 2
    share_change = new.share - old.share
    rate_parts = mean_share * (new_rate - old_rate)
    mix_parts = share_change * (mean_rate - mean_share @ mean_rate)

    # The segments' rates are uncertain in both parts, and their shares in the mix part too.
    is_in_both = (old.effective_size > 0) & (new.effective_size > 0)
    change_variance = np.where(is_in_both, _variance_of_rates(old) + _variance_of_rates(new), 0)
    shares_variance = _variance_from_shares(old, mean_rate) + _variance_from_shares(new, mean_rate)
    rate_variance = mean_share**2 @ change_variance
    mix_variance = share_change**2 @ change_variance / 4 + shares_variance
    rate_error, mix_error = np.sqrt(np.maximum([rate_variance, mix_variance], _LEAST_VARIANCE))
    return Split(
        rate=float(rate_parts.sum()),
        mix=float(mix_parts.sum()),
        rate_z=float(rate_parts.sum() / rate_error),
        mix_z=float(mix_parts.sum() / mix_error),
        grown=int(np.where(new.share > old.share, mix_parts, -np.inf).argmax()),
    )


def _variance_of_rates(period: _SegmentRates) -> Array:
    variance: Array = period.rate * (1 - period.rate) / np.maximum(period.effective_size, 1)
    return variance


def _variance_from_shares(period: _SegmentRates, rates: Array) -> float:
    """Returns the variance that chance in a period's mix gives its overall rate, if the segments have these rates."""
    between_segments = period.share @ rates**2 - (period.share @ rates) ** 2
    return float(between_segments / period.effective_size.sum())


def cause_of_rise(reference: Counts, now: Counts) -> Literal["traffic", "agent"] | None:
    """Returns whether the traffic's mix or the agent made the rate rise, or None if neither is shown yet."""
    split = mix_or_rate(reference, now)
    if split.rate_z < NAMED:
        return "traffic" if split.mix_z >= NAMED else None
    like_for_like = min(1.0, reference.rate + split.rate)
    z = difference_z(like_for_like, now.effective_size, reference.rate, reference.effective_size)
    return "agent" if z >= _CONVINCING_Z else None


def reference_end(first: int, last: int, length: int) -> int:
    """Returns where the reference ends for a version that has served from `first` to `last`. All are in minutes.

    A young version's reference doubles as it ages. An old one's is renewed each time that a whole one has passed.
    """
    age = last - first
    if age >= length + _DAY:
        whole_references = (age - _DAY) // length
        return first + whole_references * length
    doubled = _HOUR
    while 2 * doubled <= age // 2:  # Past its first hour, the reference is never more than half of the age.
        doubled *= 2
    return first + min(length, doubled)
