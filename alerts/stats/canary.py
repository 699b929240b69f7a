"""The canary test. It bets on which arm each failure comes from, so it may be looked at as often as one likes."""

from dataclasses import dataclass, replace

import numpy as np

from alerts.stats.counts import Array, Counts

_THETAS = np.array([1.25, 1.5, 2, 4, 8])[:, None]
_STAKES = np.array([0.2, 0.5, 0.9])[:, None]
_KEPT = 0.5  # of one arm's sessions


@dataclass(slots=True, frozen=True)
class EValues:
    """The e-value after each minute that both arms served in, as a logarithm."""

    minutes: Array
    log_e: Array

    @property
    def peak(self) -> float:
        return float(np.exp(min(self.log_e.max(initial=0.0), 700)))

    def first_reached(self, threshold: float) -> int | None:
        reached = np.flatnonzero(self.log_e >= np.log(threshold))
        return int(self.minutes[reached[0]]) if len(reached) else None


def evidence_worse(suspect: Counts, reference: Counts, ratio: float = 1.0) -> EValues:
    """Against the claim that the suspect fails at most `ratio` times as often as the reference."""
    minutes = np.intersect1d(suspect.minute[suspect.sessions > 0], reference.minute[reference.sessions > 0])
    if not len(minutes):
        return EValues(minutes, np.zeros(0))
    suspect, reference = (arm.where(np.isin(arm.minute, minutes)) for arm in (suspect, reference))
    at_s, at_r = np.searchsorted(minutes, suspect.minute), np.searchsorted(minutes, reference.minute)
    (size_s, rate_s), (size_r, rate_r) = (
        _by_minute(suspect, at_s, len(minutes)),
        _by_minute(reference, at_r, len(minutes)),
    )
    share = ratio * rate_s * size_s / (ratio * rate_s * size_s + rate_r * size_r)
    stake = (_THETAS - 1) / (1 + (_THETAS - 1) * share)
    log_wealth = np.zeros_like(stake)
    for arm, at, failures, payoff in (
        (suspect, at_s, suspect.failed, (1 - share) * rate_s),
        (reference, at_r, _failures_at_worst(reference, suspect), -share * rate_r),
    ):
        some = failures > 0
        gains = failures[some] * np.log1p(stake[:, at[some]] * payoff[at[some]] / arm.probability[some])
        for wealth, gain in zip(log_wealth, gains, strict=True):
            wealth += np.bincount(at[some], gain, len(minutes))
    return _mixture(minutes, log_wealth)


def _by_minute(arm: Counts, at: Array, length: int) -> tuple[Array, Array]:
    """The number of sessions, and the smallest base rate among them."""
    rate = np.ones(length)
    np.minimum.at(rate, at, arm.base_rate)
    return np.bincount(at, arm.sessions, length), rate


def _failures_at_worst(reference: Counts, suspect: Counts) -> Array:
    """Gaps in the reference may hide its failures, so they count against the claim being proved.

    Both arms lack some evidence as a matter of course; only what the reference lacks beyond the suspect is counted.
    """
    lacks, usual = (float((arm.unknown / arm.probability).sum() / arm.sessions.sum()) for arm in (reference, suspect))
    excess = max(0.0, 1 - usual / lacks) if lacks else 0.0
    failures: Array = reference.failed + reference.unresolved + excess * reference.unknown
    return failures


def evidence_below(counts: Counts, bound: float) -> EValues:
    """Against the claim that the failure rate is at least `bound`. What is unresolved counts as a failure."""
    minutes, at = np.unique(counts.minute, return_inverse=True)
    if not len(minutes) or bound <= 0:
        return EValues(minutes[:0], np.zeros(0))
    mean = counts.base_rate * min(bound, 0.999)
    stake = _STAKES / (1 - mean)
    failures = counts.failed + counts.unresolved
    gains = (counts.sessions - counts.unknown / counts.probability - failures) * np.log1p(stake * mean)
    gains += failures * np.log1p(stake * (mean - counts.base_rate / counts.probability))
    return _mixture(minutes, np.stack([np.bincount(at, gain, len(minutes)) for gain in gains]))


def _mixture(minutes: Array, gains: Array) -> EValues:
    wealth = gains.cumsum(axis=1)
    best = wealth.max(axis=0)
    return EValues(minutes, best + np.log(np.exp(wealth - best).mean(axis=0)))


def side_by_side(own: Counts, baseline: Counts) -> tuple[Counts, Counts]:
    """Both arms, in the buckets that they share. Thin traffic gets wider buckets, or most would have an empty arm."""
    for width in (1, 5, 15, 60):
        wide = [replace(arm, minute=arm.minute // width * width) for arm in (own, baseline)]
        served = [arm.minute[arm.sessions > 0] for arm in wide]
        shared = np.intersect1d(served[0], served[1])
        ours, theirs = (arm.where(np.isin(arm.minute, shared)) for arm in wide)
        if ours.total >= _KEPT * own.total or theirs.total >= _KEPT * baseline.total:
            break
    return ours, theirs
