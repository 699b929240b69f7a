"""One version against a frozen reference: a Shiryaev–Roberts e-detector, and a change split into mix and rate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from alerts.stats.counts import Array, Counts
from alerts.stats.rates import difference_z, interval

THRESHOLD = 432_000  # one false alarm in 300 days of minutes
LEAST_REFERENCE = 200
_THETAS = np.array([1.5, 2, 4])[:, None]
NAMED = 1.96  # standard errors
_CONVINCING = 3.0  # a small reference may have been lucky, which the detector allows for only in part
_RECOVERY = 7.0  # nats lost since the peak
_SAME_ONSET = 5.0  # nats by which a later onset must fit better, to be told from one at the very start


@dataclass(slots=True, frozen=True)
class Episode:
    onset: int
    alarm: int
    ended: int | None
    from_start: bool


@dataclass(slots=True, frozen=True)
class Split:
    """The two parts add up to the change in the failure rate. Each comes with its size in standard errors."""

    rate: float
    mix: float
    rate_z: float
    mix_z: float
    segment: int  # the one that adds most to the rate part
    grown: int  # the one that adds most to the mix part


def _by_segment(counts: Counts, segments: int) -> tuple[Array, Array, Array]:
    """Each segment's failure rate, effective size and share."""
    scored = (counts.failed + counts.passed) / counts.probability
    failed, total, squares = (
        np.bincount(counts.segment, values, segments)
        for values in (counts.failed / counts.probability, scored, scored / counts.probability)
    )
    tiny = np.finfo(float).tiny
    return failed / (total + tiny), total**2 / (squares + tiny), total / (total.sum() + tiny)


def episodes(reference: Counts, watched: Counts, ratio: float = 1.0) -> Iterator[Episode]:
    """Each time that the rate rose above the reference's. Only the last may not have ended."""
    watched = watched.where(watched.failed + watched.passed > 0)
    if not watched.failed.any():
        return
    segments = int(max(reference.segment.max(initial=0), watched.segment.max())) + 1
    rate, size, _ = _by_segment(reference, segments)
    rate, size = np.where(size > 0, rate, reference.rate), np.where(size > 0, size, reference.effective_size)
    smoothed = (rate * size + 0.5) / (size + 1)
    limit = np.minimum(max(1.1, ratio) * (smoothed + np.sqrt(smoothed * (1 - smoothed) / size)), 0.999)[watched.segment]

    stake = (_THETAS - 1) / (1 + (_THETAS - 1) * limit) * watched.base_rate / watched.probability
    by_row = watched.failed * np.log1p(stake * (1 - limit)) + watched.passed * np.log1p(-stake * limit)
    minutes, at = np.unique(watched.minute, return_inverse=True)
    present, segment = np.unique(watched.segment, return_inverse=True)
    shape = len(present), len(minutes)
    gains = np.stack([np.bincount(segment * shape[1] + at, row, shape[0] * shape[1]).reshape(shape) for row in by_row])
    if len(present) > 1:
        gains = np.concatenate([gains.sum(axis=1, keepdims=True), gains], axis=1)
    weights = np.array([0.5, *[0.5 / len(present)] * len(present)] if len(present) > 1 else [1.0]) / len(_THETAS)

    start = 0
    while start < len(minutes) and (found := _next_episode(gains[..., start:], weights)):
        onset, alarm, end, from_start = found
        ended = None if end is None else int(minutes[start + end])
        began, alarmed = int(minutes[start + onset]), int(minutes[start + alarm])
        from_start = from_start and not start and not _was_better(watched, began, alarmed)
        yield Episode(began, alarmed, ended, from_start)
        if end is None:
            return
        start += end + 1


def _was_better(watched: Counts, onset: int, alarm: int) -> bool:
    """Against a clean reference the detector loses little on clean sessions, so by itself it cannot tell."""
    before, after = watched.between(-np.inf, onset - 1), watched.between(onset, alarm)
    if not before.scored:
        return False
    return interval(before.rate, before.effective_size).high < interval(after.rate, after.effective_size).low / 2


def _next_episode(gains: Array, weights: Array) -> tuple[int, int, int | None, bool] | None:
    """`gains` is by θ, detector and minute. R ← (R + 1)·Λ is the sum, over onsets, of the wealth gained since."""
    wealth = gains.cumsum(axis=-1)
    before = wealth - gains
    if (wealth - np.minimum.accumulate(before, axis=-1)).max() + np.log(gains.shape[-1]) < np.log(THRESHOLD):
        return None  # a cheap upper bound, which settles most looks
    detectors = np.exp(np.minimum(wealth + np.logaddexp.accumulate(-before, axis=-1), 600)) * weights[:, None]
    alarms = np.flatnonzero(detectors.sum(axis=(0, 1)) >= THRESHOLD)
    if not len(alarms):
        return None
    alarm = int(alarms[0])
    theta, leader = np.unravel_index(detectors[..., alarm].argmax(), detectors.shape[:2])
    path, mildest = before[theta, leader, : alarm + 1], wealth[0, leader, alarm:]
    recovered = np.flatnonzero(np.maximum.accumulate(mildest) - mildest >= _RECOVERY)
    return int(path.argmin()), alarm, alarm + int(recovered[0]) if len(recovered) else None, path.min() >= -_SAME_ONSET


def mix_or_rate(reference: Counts, now: Counts) -> Split:
    segments = int(max(reference.segment.max(), now.segment.max())) + 1
    (p0, k0, a0), (p1, k1, a1) = _by_segment(reference, segments), _by_segment(now, segments)
    # A segment that one period lacks shows no change of rate: its coming or going is mix.
    both = (k0 > 0) & (k1 > 0)
    p0, p1 = np.where(k0 > 0, p0, p1), np.where(k1 > 0, p1, p0)
    share, mean = (a0 + a1) / 2, (p0 + p1) / 2
    variance = both * (p0 * (1 - p0) / np.maximum(k0, 1) + p1 * (1 - p1) / np.maximum(k1, 1))
    rate, mix = share * (p1 - p0), (a1 - a0) * (mean - share @ mean)
    spread = sum((a @ mean**2 - (a @ mean) ** 2) / k.sum() for a, k in ((a0, k0), (a1, k1)))
    errors = np.sqrt(np.maximum([share**2 @ variance, (a1 - a0) ** 2 @ variance / 4 + spread], 1e-12))
    rate_z, mix_z = rate.sum() / errors[0], mix.sum() / errors[1]
    grown = np.where(a1 > a0, mix, -np.inf).argmax()
    return Split(float(rate.sum()), float(mix.sum()), float(rate_z), float(mix_z), int(rate.argmax()), int(grown))


def cause_of_rise(reference: Counts, now: Counts) -> Literal["traffic", "agent"] | None:
    """None where neither is shown yet."""
    split = mix_or_rate(reference, now)
    if split.rate_z < NAMED:
        return "traffic" if split.mix_z >= NAMED else None
    like_for_like = min(1.0, reference.rate + split.rate)
    z = difference_z(like_for_like, now.effective_size, reference.rate, reference.effective_size)
    return "agent" if z >= _CONVINCING else None


def reference_end(first: int, last: int, length: int) -> int:
    """Where the reference of a version that has served from `first` to `last` ends. All are in minutes.

    A young version's reference doubles as it ages. An old one's is renewed each time that a whole one has passed.
    """
    age = last - first
    if age >= length + 1440:
        return first + (age - 1440) // length * length
    return first + min(length, 60 << max(0, (age // 120).bit_length() - 1))
