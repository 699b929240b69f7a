"""Implements the canary test.

It bets on which arm each failure comes from, so it may be looked at as often as one likes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from alerts.stats.counts import NO_COUNTS, Array, Counts, is_among

# Each of these columns has one row for each bet, and the e-value is the mean of the bets' wealth.
# A bet does best if the suspect's odds of failing are this much higher.
_RISES = np.array([1.25, 1.5, 2, 4, 8])[:, None]
_STAKES = np.array([0.2, 0.5, 0.9])[:, None]

_MAX_LOG = 700  # The exponential of much more would overflow.
_TINY = 1e-12
_MAX_BOUND = 0.999  # A bound of 1 would make the stakes infinite.
_BUCKET_WIDTHS = (1, 5, 15, 60)  # These are in minutes.
_LEAST_SHARE_KEPT = 0.5  # Buckets are wide enough once the shared ones hold this much of either arm.


@dataclass(slots=True, frozen=True)
class EValues:
    """This holds the logarithm of the e-value after each minute that the test counted."""

    minutes: Array
    log_e: Array

    @property
    def peak(self) -> float:
        return float(np.exp(min(self.log_e.max(initial=0.0), _MAX_LOG)))

    @property
    def latest(self) -> float:
        return float(np.exp(min(self.log_e[-1], _MAX_LOG))) if len(self.log_e) else 1.0

    def first_reached(self, threshold: float) -> int | None:
        """Returns the first minute at which the e-value reached the threshold, or None if it never did."""
        reached = np.flatnonzero(self.log_e >= np.log(threshold))
        return int(self.minutes[reached[0]]) if len(reached) else None


class _BettingArm(NamedTuple):
    """This is one arm, arranged for betting. The first four have a value for each row, and the rest for each minute."""

    minute_index: Array
    weight: Array  # This is the minute's base rate over the row's probability, and so at most 1.
    failed: Array
    not_failed: Array
    exposure: Array  # The weights of a minute's picks are expected to add up to this.
    earlier_failed: Array
    earlier_picked: Array


class Bet:
    """A bet that the suspect fails more often than the reference. It can be settled against any claim of how much."""

    def __init__(self, suspect: Counts, reference: Counts) -> None:
        self._minutes = _shared_minutes(suspect, reference)
        self._suspect = _within(suspect, self._minutes)
        self._reference = _within(reference, self._minutes)
        self._reference_failures = failures_at_worst(self._reference, self._suspect)

    @cached_property
    def _arms(self) -> tuple[_BettingArm, _BettingArm]:
        suspect = _arranged(self._suspect, self._suspect.failed, self._minutes)
        return suspect, _arranged(self._reference, self._reference_failures, self._minutes)

    def evidence(self, ratio: float = 1.0, shift: float = 0.0) -> EValues:
        """Returns the evidence against this claim: suspect's rate ≤ `ratio` × reference's rate + `shift`."""
        has_nothing_to_bet_on = shift == 0 and not (self._suspect.failed.any() or self._reference_failures.any())
        if has_nothing_to_bet_on or not len(self._minutes):
            return EValues(self._minutes, np.zeros(len(self._minutes)))
        suspect, reference = self._arms

        # Each minute is played at the rates that fit the claim and the minutes before it. Any rates that fit the claim
        # would be fair, but these make a pass count for as much as it tells.
        earlier_failed = suspect.earlier_failed + reference.earlier_failed - shift * suspect.earlier_picked
        fitted = earlier_failed / np.maximum(ratio * suspect.earlier_picked + reference.earlier_picked, _TINY)
        reference_rate = np.clip(fitted, max(0.0, -shift / ratio), min(1.0, (1 - shift) / ratio))
        suspect_rate = ratio * reference_rate + shift

        # The arms' payoffs are in the inverse proportion of their sizes, so that under the claim they cancel out.
        share = ratio * suspect.exposure / (ratio * suspect.exposure + reference.exposure)
        # Each bet stakes what would make its wealth grow fastest if its rise were the true one.
        worst_loss = share * (1 - reference_rate) + (1 - share) * suspect_rate
        stakes = (_RISES - 1) / (1 + (_RISES - 1) * worst_loss)

        on_suspect = _log_gains(suspect, stakes * (1 - share), suspect_rate)
        on_reference = _log_gains(reference, -stakes * share, reference_rate)
        return _mixture(self._minutes, on_suspect + on_reference)


def evidence_worse(suspect: Counts, reference: Counts, ratio: float = 1.0, shift: float = 0.0) -> EValues:
    return Bet(suspect, reference).evidence(ratio, shift)


def _arranged(arm: Counts, failures: Array, minutes: Array) -> _BettingArm:
    minute_index = np.searchsorted(minutes, arm.minute)
    base_rate = np.ones(len(minutes))
    np.minimum.at(base_rate, minute_index, arm.base_rate)
    weight = base_rate[minute_index] / arm.probability

    def sum_before(values: Array) -> Array:
        by_minute = np.bincount(minute_index, weight * values, len(minutes))
        return np.concatenate(([0.0], by_minute.cumsum()[:-1]))

    return _BettingArm(
        minute_index=minute_index,
        weight=weight,
        failed=failures,
        not_failed=arm.picked - failures,
        exposure=base_rate * np.bincount(minute_index, arm.units, len(minutes)),
        earlier_failed=sum_before(failures),
        earlier_picked=sum_before(arm.picked),
    )


def _log_gains(arm: _BettingArm, stakes: Array, rate: Array) -> Array:
    """Returns what one arm's picks add to the logarithm of the wealth, by bet and minute."""
    row_stakes = stakes[:, arm.minute_index] * arm.weight
    row_rate = rate[arm.minute_index]
    gains = arm.failed * np.log1p(row_stakes * (1 - row_rate)) + arm.not_failed * np.log1p(-row_stakes * row_rate)
    return _sum_by_minute(gains, arm.minute_index, len(rate))


def _sum_by_minute(row_gains: Array, minute_index: Array, length: int) -> Array:
    bets = len(row_gains)
    cells = minute_index + length * np.arange(bets)[:, None]
    return np.bincount(cells.ravel(), row_gains.ravel(), bets * length).reshape(bets, length)


def failures_at_worst(reference: Counts, suspect: Counts) -> Array:
    """Returns the reference's failures together with the gaps that may hide some, so that gaps convict nobody.

    Both arms lack some evidence as a matter of course; only what the reference lacks beyond the suspect is counted.
    """
    reference_unknown = _unknown_share(reference)
    excess = max(0.0, 1 - _unknown_share(suspect) / reference_unknown) if reference_unknown else 0.0
    failures: Array = reference.failed + reference.unresolved + excess * reference.unknown
    return failures


def _unknown_share(arm: Counts) -> float:
    return float((arm.unknown / arm.probability).sum() / max(1.0, arm.units.sum()))


def evidence_below(counts: Counts, bound: float) -> EValues:
    """Returns the evidence against the claim that the failure rate is at least `bound`.

    What is unresolved counts as a failure.
    """
    minutes, minute_index = np.unique(counts.minute, return_inverse=True)
    if not len(minutes) or bound <= 0:
        return EValues(minutes[:0], np.zeros(0))
    # A failure counts as its base rate over its probability. If the claim holds, sessions average at least this.
    claimed_mean = counts.base_rate * min(bound, _MAX_BOUND)
    stakes = _STAKES / (1 - claimed_mean)

    # The bets win a little on each session that is not seen to fail, and lose much on each that is.
    failures = counts.failed + counts.unresolved
    not_failed = counts.units - counts.unknown / counts.probability - failures
    won = not_failed * np.log1p(stakes * claimed_mean)
    lost = failures * np.log1p(stakes * (claimed_mean - counts.base_rate / counts.probability))
    return _mixture(minutes, _sum_by_minute(won + lost, minute_index, len(minutes)))


def _mixture(minutes: Array, log_gains: Array) -> EValues:
    """Returns the bets' mean wealth after each minute. `log_gains` is by bet and minute."""
    log_wealth = log_gains.cumsum(axis=1)
    best = log_wealth.max(axis=0)  # Taking it out keeps the exponentials finite.
    return EValues(minutes, best + np.log(np.exp(log_wealth - best).mean(axis=0)))


def side_by_side(own: Counts, baseline: Counts) -> tuple[Counts, Counts]:
    """Returns both arms, cut down to the buckets of time that they share.

    Thin traffic gets wider buckets, or most would have an empty arm.
    """
    for width in _BUCKET_WIDTHS:
        own_buckets = replace(own, minute=own.minute // width * width)
        baseline_buckets = replace(baseline, minute=baseline.minute // width * width)
        shared = _shared_minutes(own_buckets, baseline_buckets)
        own_kept = _within(own_buckets, shared)
        baseline_kept = _within(baseline_buckets, shared)
        if own_kept.total >= _LEAST_SHARE_KEPT * own.total or baseline_kept.total >= _LEAST_SHARE_KEPT * baseline.total:
            break
    return own_kept, baseline_kept


def _shared_minutes(one: Counts, other: Counts) -> Array:
    """Returns them in order. Minutes are close together, so counting them is quicker than sorting."""
    if not len(one.minute) or not len(other.minute):
        return np.zeros(0, dtype=np.int64)
    first = min(one.first, other.first)
    length = max(one.last, other.last) - first + 1
    is_served = [np.bincount(arm.minute - first, arm.units > 0, length) > 0 for arm in (one, other)]
    return first + (is_served[0] & is_served[1]).nonzero()[0]


def _within(arm: Counts, minutes: Array) -> Counts:
    return arm.where(is_among(arm.minute, minutes)) if len(minutes) else NO_COUNTS
