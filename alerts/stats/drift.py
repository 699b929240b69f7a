"""Drift detection against a fixed reference period, with a Shiryaev–Roberts e-detector.

`mix_or_rate` then decomposes a change into a shift between strata and a change within them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from alerts.stats.counts import Array, Counts
from alerts.stats.rates import difference_z, excess_p, interval

THRESHOLD = 432_000  # Average run length: one false alarm in 300 days of minutes.
LEAST_REFERENCE = 200  # Minimum sessions in a reference period.
NAMED = 1.96  # The z-score at which a component of a change is reported.

_RISES = np.array([1.5, 2, 4])[:, None]  # Alternatives, as multiples of the failure rate. Each has one bet.
_LEAST_RATIO = 1.1  # A rise of under a tenth is not drift.
_MAX_LIMIT = 0.999
_MAX_LOG = 600  # Sums of larger exponentials could overflow.
_LEAST_VARIANCE = 1e-12
_CONVINCING_Z = 3.0  # Strict, since the detector only partly allows for a small reference that was lucky.
_RECOVERY = 7.0  # Fall in the log e-value from its peak that ends an episode.
_SAME_ONSET = 5.0  # Log likelihood ratio by which a later onset must beat an onset in the first minute.
_HOUR = 60
_DAY = 1440

_GROWTH_WINDOWS = (250, 500, 4000, 32_000)  # In sessions.
_LEAST_GROWTH = 1.5
_LEAST_GAIN = 0.04
_FALSE_GROWTH = 0.02  # False notices per reference period. The first one spends several times that, as it fills.
_PEAK_PERIODS = 56  # Three hours each, in a week.


@dataclass(slots=True, frozen=True)
class Episode:
    """A period of raised failure rate, in minutes since the epoch."""

    onset: int
    alarm: int
    ended: int | None
    from_start: bool  # Whether the onset is the first monitored minute.


@dataclass(slots=True, frozen=True)
class Split:
    """A Kitagawa decomposition of a change in the failure rate, with a z-score for each component."""

    rate: float
    mix: float
    rate_z: float
    mix_z: float
    grown: int  # The growing stratum that adds most to the mix component.


class _SegmentRates(NamedTuple):
    """One period's rates, as arrays indexed by stratum."""

    rate: Array
    effective_size: Array
    share: Array


def _by_segment(counts: Counts, segments: int) -> _SegmentRates:
    row_weights = (counts.failed + counts.passed) / counts.probability
    failures = np.bincount(counts.stratum, counts.failed / counts.probability, segments)
    weights = np.bincount(counts.stratum, row_weights, segments)
    squared_weights = np.bincount(counts.stratum, row_weights / counts.probability, segments)
    tiny = np.finfo(float).tiny  # Makes an empty stratum's values zero.
    return _SegmentRates(
        rate=failures / (weights + tiny),
        effective_size=weights**2 / (squared_weights + tiny),
        share=weights / (weights.sum() + tiny),
    )


def episodes(reference: Counts, watched: Counts, ratio: float = 1.0) -> Iterator[Episode]:
    """Yield each period in which the failure rate exceeded the reference's. Only the last can be ongoing."""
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
    """Return each stratum's highest failure rate under the null hypothesis of no drift."""
    known = _by_segment(reference, segments)
    # A stratum that the reference lacks is compared with the whole reference.
    rate = np.where(known.effective_size > 0, known.rate, reference.rate)
    size = np.where(known.effective_size > 0, known.effective_size, reference.effective_size)
    # Half a failure and one standard error allow for a reference that was lucky.
    smoothed = (rate * size + 0.5) / (size + 1)
    standard_error = np.sqrt(smoothed * (1 - smoothed) / size)
    limits: Array = np.minimum(max(_LEAST_RATIO, ratio) * (smoothed + standard_error), _MAX_LIMIT)
    return limits


def _segment_gains(watched: Counts, limits: Array) -> tuple[Array, Array]:
    """Return the minutes, and the increments of the log e-value by bet, stratum and minute."""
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
    """Return the log increments by bet, detector and minute, and each detector's mixture weight.

    The detector for all sessions has half of the weight. Those for single strata share the other half.
    """
    segments = segment_gains.shape[1]
    if segments == 1:
        return segment_gains, np.ones(1) / len(_RISES)
    overall_gains = segment_gains.sum(axis=1, keepdims=True)
    weights = np.r_[0.5, np.full(segments, 0.5 / segments)]
    return np.concatenate([overall_gains, segment_gains], axis=1), weights / len(_RISES)


def _was_better_before(watched: Counts, episode: Episode) -> bool:
    """Return whether the rate before the onset was significantly below half of the rate after it.

    With a near-zero reference, passing sessions hardly move the detector, so it cannot place the onset itself.
    """
    before = watched.between(-np.inf, episode.onset - 1)
    if not before.scored:
        return False
    after = watched.between(episode.onset, episode.alarm)
    return interval(before.rate, before.effective_size).high < interval(after.rate, after.effective_size).low / 2


def _first_episode(minutes: Array, log_gains: Array, weights: Array) -> Episode | None:
    """Return the first episode, or None if there is no alarm. `log_gains` is indexed by bet, detector and minute."""
    log_wealth = log_gains.cumsum(axis=-1)
    log_wealth_before = log_wealth - log_gains

    # No statistic exceeds its best onset's gain times the number of onsets. This cheap bound settles most calls.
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
    """Decompose the change in the failure rate into a within-strata component and a mix component."""
    segments = int(max(reference.stratum.max(), now.stratum.max())) + 1
    old = _by_segment(reference, segments)
    new = _by_segment(now, segments)

    # A stratum that only one period has counts as mix alone.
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
    """Return the variance that sampling the strata's shares adds to a period's overall rate, at these `rates`."""
    between_segments = period.share @ rates**2 - (period.share @ rates) ** 2
    return float(between_segments / period.effective_size.sum())


def cause_of_rise(reference: Counts, now: Counts) -> Literal["traffic", "agent"] | None:
    """Attribute a rise to the traffic mix or to the agent. Return None if neither component is significant."""
    split = mix_or_rate(reference, now)
    if split.rate_z < NAMED:
        return "traffic" if split.mix_z >= NAMED else None
    like_for_like = min(1.0, reference.rate + split.rate)
    z = difference_z(like_for_like, now.effective_size, reference.rate, reference.effective_size)
    return "agent" if z >= _CONVINCING_Z else None


def reference_end(first: int, last: int, length: int) -> int:
    """Return the minute at which the reference period ends, for a version that served from `first` to `last`.

    A young version's reference doubles as it ages, up to `length` minutes. After that it moves on by `length` at a
    time.
    """
    age = last - first
    if age >= length + _DAY:
        whole_references = (age - _DAY) // length
        return first + whole_references * length
    doubled = _HOUR
    while 2 * doubled <= age // 2:  # Past its first hour, the reference is never more than half of the age.
        doubled *= 2
    return first + min(length, doubled)


class Growth(NamedTuple):
    """A rise in a group's share of the latest `sessions`, which fill the first `blocks` blocks."""

    share: float
    usual: float
    sessions: int
    blocks: int


def find_growth(cases: Array, totals: Array, comparable: int, prior: tuple[float, float], groups: int) -> Growth | None:
    """Test whether a group's share of the latest sessions has grown, in the window that shows it best.

    `cases` and `totals` count the group's sessions and all sessions in blocks, the latest first. The reference is the
    rest of the first `comparable` blocks, and `prior`: an earlier estimate of the share, with its sample size. `groups`
    is how many groups are tested.
    """
    found: dict[float, Growth] = {}
    for window in _GROWTH_WINDOWS:
        blocks = int(np.searchsorted(totals.cumsum(), window)) + 1
        if blocks > comparable:
            break
        sessions = totals[:blocks].sum()
        share = cases[:blocks].sum() / sessions
        size = totals[blocks:comparable].sum() + prior[1]
        usual = (cases[blocks:comparable].sum() + prior[0] * prior[1]) / max(1, size)
        # A Bonferroni correction, for every group and every window of this length in the period.
        level = _FALSE_GROWTH * sessions / totals.sum() / groups
        p_value = excess_p(share, sessions, usual, size)
        if share < max(_LEAST_GROWTH * usual, usual + _LEAST_GAIN) or p_value > level:
            continue
        # The mix changes with the hour of the day, so the share must also exceed its earlier peak.
        starts = np.arange(2 * blocks, len(totals), max(blocks, len(totals) // _PEAK_PERIODS))[:-1]
        peaks = np.add.reduceat(cases, starts) / np.add.reduceat(totals, starts) if len(starts) else np.zeros(1)
        if interval(share, sessions).low > peaks.max():
            found[p_value] = Growth(float(share), float(usual), int(sessions), blocks)
    return found[min(found)] if found else None
