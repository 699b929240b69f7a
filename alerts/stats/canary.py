"""Implements the canary test.

It bets on which arm each failure comes from, so it may be looked at as often as one likes.
"""

from dataclasses import dataclass, replace

import numpy as np

from alerts.stats.counts import Array, Counts

# Each of these columns has one row for each bet, and the e-value is the mean of the bets' wealth.
_RISES = np.array([1.25, 1.5, 2, 4, 8])[:, None]  # A bet does best if the suspect fails this many times as often.
_STAKES = np.array([0.2, 0.5, 0.9])[:, None]

_MAX_LOG = 700  # The exponential of much more would overflow.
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

    def first_reached(self, threshold: float) -> int | None:
        """Returns the first minute at which the e-value reached the threshold, or None if it never did."""
        reached = np.flatnonzero(self.log_e >= np.log(threshold))
        return int(self.minutes[reached[0]]) if len(reached) else None


def evidence_worse(suspect: Counts, reference: Counts, ratio: float = 1.0) -> EValues:
    """Returns the evidence against the claim that the suspect fails at most `ratio` times as often as the reference."""
    minutes = _shared_minutes(suspect, reference)
    if not len(minutes):
        return EValues(minutes, np.zeros(0))
    suspect = suspect.where(np.isin(suspect.minute, minutes))
    reference = reference.where(np.isin(reference.minute, minutes))
    suspect_sessions, suspect_base_rate = _by_minute(suspect, minutes)
    reference_sessions, reference_base_rate = _by_minute(reference, minutes)

    # If the claim holds, at most this share of a minute's sampled failures is expected from the suspect.
    suspect_exposure = ratio * suspect_base_rate * suspect_sessions
    reference_exposure = reference_base_rate * reference_sessions
    share = suspect_exposure / (suspect_exposure + reference_exposure)

    # Each bet stakes what would make its wealth grow fastest if its rise were the true one.
    stakes = (_RISES - 1) / (1 + (_RISES - 1) * share)

    # The bets win on each failure of the suspect and lose on each of the reference, at odds that are fair.
    won = _log_gains(suspect, suspect.failed, minutes, stakes, (1 - share) * suspect_base_rate)
    lost = _log_gains(reference, _failures_at_worst(reference, suspect), minutes, stakes, -share * reference_base_rate)
    return _mixture(minutes, won + lost)


def _by_minute(arm: Counts, minutes: Array) -> tuple[Array, Array]:
    """Returns the number of sessions in each minute, and the smallest base rate among them."""
    minute_index = np.searchsorted(minutes, arm.minute)
    base_rate = np.ones(len(minutes))
    np.minimum.at(base_rate, minute_index, arm.base_rate)
    return np.bincount(minute_index, arm.units, len(minutes)), base_rate


def _log_gains(arm: Counts, failures: Array, minutes: Array, stakes: Array, payoffs: Array) -> Array:
    """Returns what one arm's failures add to the logarithm of the wealth, by bet and minute."""
    has_failures = failures > 0
    minute_index = np.searchsorted(minutes, arm.minute[has_failures])
    returns = stakes[:, minute_index] * payoffs[minute_index] / arm.probability[has_failures]
    return _sum_by_minute(failures[has_failures] * np.log1p(returns), minute_index, len(minutes))


def _sum_by_minute(row_gains: Array, minute_index: Array, length: int) -> Array:
    return np.stack([np.bincount(minute_index, of_bet, length) for of_bet in row_gains])


def _failures_at_worst(reference: Counts, suspect: Counts) -> Array:
    """Returns the reference's failures together with the gaps that may hide some, so that gaps convict nobody.

    Both arms lack some evidence as a matter of course; only what the reference lacks beyond the suspect is counted.
    """
    reference_unknown = _unknown_share(reference)
    excess = max(0.0, 1 - _unknown_share(suspect) / reference_unknown) if reference_unknown else 0.0
    failures: Array = reference.failed + reference.unresolved + excess * reference.unknown
    return failures


def _unknown_share(arm: Counts) -> float:
    return float((arm.unknown / arm.probability).sum() / arm.units.sum())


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
        own_kept = own_buckets.where(np.isin(own_buckets.minute, shared))
        baseline_kept = baseline_buckets.where(np.isin(baseline_buckets.minute, shared))
        if own_kept.total >= _LEAST_SHARE_KEPT * own.total or baseline_kept.total >= _LEAST_SHARE_KEPT * baseline.total:
            break
    return own_kept, baseline_kept


def _shared_minutes(one: Counts, other: Counts) -> Array:
    return np.intersect1d(one.minute[one.units > 0], other.minute[other.units > 0])
