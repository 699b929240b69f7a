"""The sequential test between a canary and its baseline: an e-process, built by betting on each failure's arm.

It stays valid however often it is evaluated. Bets are placed within a cell, which is one stratum in one time bucket, so
routing may depend on either.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from alerts.stats.counts import NO_COUNTS, Array, Counts, is_among

# Alternatives to mix over, one row for each bet: odds ratios of failing, and stakes. The e-value is the bets' mean
# wealth.
_RISES = np.array([1.25, 1.5, 2, 4, 8])[:, None]
_STAKES = np.array([0.2, 0.5, 0.9])[:, None]

_MAX_LOG = 700  # The exponential of much more would overflow.
_TINY = 1e-12
_MAX_BOUND = 0.999  # A bound of 1 would make the stakes infinite.
_BUCKET_WIDTHS = (1, 5, 15, 60)  # Minutes.
# The narrowest bucket width that keeps this share of the widest one's precision is used.
_LEAST_INFORMATION_KEPT = 0.85
_STRATUM_SHIFT = 32  # A cell's key has its stratum above this bit, and its minute below.


@dataclass(slots=True, frozen=True)
class EValues:
    """An e-process: the log e-value after each minute that has data."""

    minutes: Array
    log_e: Array

    @property
    def peak(self) -> float:
        return float(np.exp(min(self.log_e.max(initial=0.0), _MAX_LOG)))

    @property
    def latest(self) -> float:
        return float(np.exp(min(self.log_e[-1], _MAX_LOG))) if len(self.log_e) else 1.0

    def first_reached(self, threshold: float) -> int | None:
        """Return the first minute at which the e-value reached the threshold, or None."""
        reached = np.flatnonzero(self.log_e >= np.log(threshold))
        return int(self.minutes[reached[0]]) if len(reached) else None


class _BettingArm(NamedTuple):
    """One arm's arrays for the test. The first four have a value for each row of counts, and the rest for each cell."""

    cell: Array
    weight: Array  # The cell's base rate over the row's inclusion probability; at most 1.
    failed: Array
    not_failed: Array
    exposure: Array  # Expected sum of the weights of the cell's sampled sessions.
    earlier_failed: Array  # Like the next, a sum over the stratum's earlier cells.
    earlier_picked: Array


class Bet:
    """The sequential test that the suspect arm fails more often than the reference arm, against any null margin."""

    def __init__(self, suspect: Counts, reference: Counts) -> None:
        self._cells = _shared_cells(suspect, reference)
        self._strata = self._cells >> _STRATUM_SHIFT
        self._minutes, self._minute_of_cell = np.unique(self._cells % 2**_STRATUM_SHIFT, return_inverse=True)
        self._suspect = _within(suspect, self._cells)
        self._reference = _within(reference, self._cells)
        self._reference_failures = failures_at_worst(self._reference, self._suspect)
        self._gains: dict[tuple[float, float], Array] = {}

    @cached_property
    def _arms(self) -> tuple[_BettingArm, _BettingArm]:
        suspect = _arranged(self._suspect, self._suspect.failed, self._cells)
        return suspect, _arranged(self._reference, self._reference_failures, self._cells)

    def evidence(self, ratio: float = 1.0, shift: float = 0.0, strata: Array | None = None) -> EValues:
        """Return the e-process for the null hypothesis: suspect's rate ≤ `ratio` × reference's rate + `shift`.

        Only the given strata count, or all if there are none.
        """
        has_nothing_to_bet_on = shift == 0 and not (self._suspect.failed.any() or self._reference_failures.any())
        if has_nothing_to_bet_on or not len(self._cells):
            return EValues(self._minutes, np.zeros(len(self._minutes)))
        if (ratio, shift) not in self._gains:
            self._gains[ratio, shift] = self._log_gains_by_cell(ratio, shift)
        cells = slice(None) if strata is None else np.isin(self._strata, strata)
        gains = _sum_into(self._gains[ratio, shift][:, cells], self._minute_of_cell[cells], len(self._minutes))
        return _mixture(self._minutes, gains)

    def _log_gains_by_cell(self, ratio: float, shift: float) -> Array:
        suspect, reference = self._arms

        # Each cell uses the null rates that best fit the earlier cells. Any null rates would be valid, but these give
        # the most power.
        earlier_failed = suspect.earlier_failed + reference.earlier_failed - shift * suspect.earlier_picked
        fitted = earlier_failed / np.maximum(ratio * suspect.earlier_picked + reference.earlier_picked, _TINY)
        reference_rate = np.clip(fitted, max(0.0, -shift / ratio), min(1.0, (1 - shift) / ratio))
        suspect_rate = ratio * reference_rate + shift

        # Payoffs are inversely proportional to the arms' sizes, so that they cancel under the null.
        share = ratio * suspect.exposure / (ratio * suspect.exposure + reference.exposure)
        # The Kelly stake for each alternative.
        worst_loss = share * (1 - reference_rate) + (1 - share) * suspect_rate
        stakes = (_RISES - 1) / (1 + (_RISES - 1) * worst_loss)

        on_suspect = _log_gains(suspect, stakes * (1 - share), suspect_rate)
        gains: Array = on_suspect + _log_gains(reference, -stakes * share, reference_rate)
        return gains


def evidence_worse(suspect: Counts, reference: Counts, ratio: float = 1.0, shift: float = 0.0) -> EValues:
    return Bet(suspect, reference).evidence(ratio, shift)


def _arranged(arm: Counts, failures: Array, cells: Array) -> _BettingArm:
    cell = np.searchsorted(cells, _cell_keys(arm))
    base_rate = np.ones(len(cells))
    np.minimum.at(base_rate, cell, arm.base_rate)
    weight = base_rate[cell] / arm.probability
    strata = cells >> _STRATUM_SHIFT
    first_of_stratum = np.searchsorted(strata, strata)

    def sum_before(values: Array) -> Array:
        running = np.concatenate(([0.0], np.bincount(cell, weight * values, len(cells)).cumsum()[:-1]))
        within_stratum: Array = running - running[first_of_stratum]
        return within_stratum

    return _BettingArm(
        cell=cell,
        weight=weight,
        failed=failures,
        not_failed=arm.picked - failures,
        exposure=base_rate * np.bincount(cell, arm.units, len(cells)),
        earlier_failed=sum_before(failures),
        earlier_picked=sum_before(arm.picked),
    )


def _log_gains(arm: _BettingArm, stakes: Array, rate: Array) -> Array:
    """Return one arm's increments of the log wealth, by bet and cell."""
    row_stakes = stakes[:, arm.cell] * arm.weight
    row_rate = rate[arm.cell]
    gains = arm.failed * np.log1p(row_stakes * (1 - row_rate)) + arm.not_failed * np.log1p(-row_stakes * row_rate)
    return _sum_into(gains, arm.cell, len(rate))


def _sum_into(gains: Array, columns: Array, length: int) -> Array:
    """Add up each bet's gains in the columns that they belong to."""
    bets = len(gains)
    places = columns + length * np.arange(bets)[:, None]
    return np.bincount(places.ravel(), gains.ravel(), bets * length).reshape(bets, length)


def failures_at_worst(reference: Counts, suspect: Counts) -> Array:
    """Return the reference's failures plus its missing verdicts, so that missing data cannot cause a rollback.

    Both arms normally have some `unknown` verdicts, so only the reference's excess over the suspect's share is added.
    """
    reference_unknown = _unknown_share(reference)
    excess = max(0.0, 1 - _unknown_share(suspect) / reference_unknown) if reference_unknown else 0.0
    failures: Array = reference.failed + reference.unresolved + excess * reference.unknown
    return failures


def _unknown_share(arm: Counts) -> float:
    return float((arm.unknown / arm.probability).sum() / max(1.0, arm.units.sum()))


def evidence_below(counts: Counts, bound: float) -> EValues:
    """Return the e-process for the null hypothesis that the failure rate is at least `bound`.

    Unresolved verdicts count as failures.
    """
    minutes, minute_index = np.unique(counts.minute, return_inverse=True)
    if not len(minutes) or bound <= 0:
        return EValues(minutes[:0], np.zeros(0))
    # A failure is weighted by its base rate over its inclusion probability. Under the null, the mean is at least this.
    claimed_mean = counts.base_rate * min(bound, _MAX_BOUND)
    stakes = _STAKES / (1 - claimed_mean)

    # The bets win a little on each session that is not seen to fail, and lose much on each that is.
    failures = counts.failed + counts.unresolved
    not_failed = counts.units - counts.unknown / counts.probability - failures
    won = not_failed * np.log1p(stakes * claimed_mean)
    lost = failures * np.log1p(stakes * (claimed_mean - counts.base_rate / counts.probability))
    return _mixture(minutes, _sum_into(won + lost, minute_index, len(minutes)))


def _mixture(minutes: Array, log_gains: Array) -> EValues:
    """Return the e-process that is the bets' mean wealth. `log_gains` is indexed by bet and minute."""
    log_wealth = log_gains.cumsum(axis=1)
    best = log_wealth.max(axis=0)  # Log-sum-exp, against overflow.
    return EValues(minutes, best + np.log(np.exp(log_wealth - best).mean(axis=0)))


def side_by_side(candidate: Counts, baseline: Counts) -> tuple[Counts, Counts]:
    """Return both arms, cut down to the cells that they share.

    A stratum with thin traffic gets wider buckets of time, or most of its cells would have an empty arm.
    """
    if not (candidate.total and baseline.total):
        return NO_COUNTS, NO_COUNTS
    strata = int(max(candidate.stratum.max(), baseline.stratum.max())) + 1
    information = np.array([_information(candidate, baseline, width, strata) for width in _BUCKET_WIDTHS])
    widths = np.take(_BUCKET_WIDTHS, (information >= _LEAST_INFORMATION_KEPT * information[-1]).argmax(axis=0))
    candidate, baseline = (_in_buckets(arm, widths[arm.stratum]) for arm in (candidate, baseline))
    shared = _shared_cells(candidate, baseline)
    return _within(candidate, shared), _within(baseline, shared)


def _information(candidate: Counts, baseline: Counts, width: int, strata: int) -> Array:
    """Return, by stratum, the precision that a comparison within buckets of this width would have."""
    keys = [_cell_keys(_in_buckets(arm, width)) for arm in (candidate, baseline)]
    cells, cell = np.unique(np.concatenate(keys), return_inverse=True)
    one = np.bincount(cell[: len(candidate.units)], candidate.units, len(cells))
    other = np.bincount(cell[len(candidate.units) :], baseline.units, len(cells))
    return np.bincount(cells >> _STRATUM_SHIFT, one * other / np.maximum(one + other, _TINY), strata)


def _in_buckets(arm: Counts, width: int | Array) -> Counts:
    return replace(arm, minute=arm.minute // width * width)


def _cell_keys(arm: Counts) -> Array:
    keys: Array = (arm.stratum.astype(np.int64) << _STRATUM_SHIFT) + arm.minute
    return keys


def _shared_cells(one: Counts, other: Counts) -> Array:
    """Return the keys of the cells in which both arms have sessions, in order of stratum and then of time."""
    shared: Array = np.intersect1d(_cell_keys(one)[one.units > 0], _cell_keys(other)[other.units > 0])
    return shared


def _within(arm: Counts, cells: Array) -> Counts:
    return arm.where(is_among(_cell_keys(arm), cells)) if len(cells) else NO_COUNTS
