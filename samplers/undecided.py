"""Oversampling of a canary and its baseline while the release decision waits for judged sessions."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from samplers.config import Allowance

# Prefix of the stored reason of an extra pick. The release's version follows it.
UNDECIDED_REASON = "release:"
# Three baseline picks for each canary pick give three quarters of the precision of the whole baseline.
_BASELINE_MULTIPLE = 3
_TRAFFIC_MINUTES = 10
_MIN_MINUTES = 60  # An allowance lasts at least this long, so that a large canary does not flood the judge.


@dataclass(slots=True)
class Undecided:
    """A deployment's release decisions so far, and the extra picks spent on reaching them."""

    baselines: dict[str, str] = field(default_factory=dict)  # The baseline of each undecided release that has one.
    known: set[str] = field(default_factory=set)  # Versions that the monitor has seen, decided or not.
    rolled_back: set[str] = field(default_factory=set)
    spent_on: Counter[str] = field(default_factory=Counter)
    spent_by_day: Counter[int] = field(default_factory=Counter)

    def spend(self, release: str, day: int, picks: int = 1) -> None:
        self.spent_on[release] += picks
        self.spent_by_day[day] += picks

    def may_spend(self, release: str, day: int, allowance: Allowance) -> bool:
        return self.spent_on[release] < allowance.per_release and self.spent_by_day[day] < allowance.per_day


class ExtraRate(NamedTuple):
    rate: float
    release: str  # The release whose allowance is charged.


def extra_rates(
    version: str, recent: Sequence[Counter[str]], seen: Mapping[str, float], undecided: Undecided, allowance: Allowance
) -> list[ExtraRate]:
    """Return the sampling rate that each undecided release needs of a version, as its candidate or its baseline.

    `recent` has session counts by version for each earlier minute, and `seen` those of all time. The highest rate comes
    first.
    """
    recent = recent[-_TRAFFIC_MINUTES:]
    serving = {version}.union(*recent)
    max_per_minute = allowance.per_release / _MIN_MINUTES
    rates = []
    for release in sorted(serving):
        baseline = _baseline_of(release, serving, seen, undecided)
        if baseline is None or version not in (release, baseline):
            continue
        candidate_traffic, baseline_traffic = _sessions_per_minute(release, baseline, recent)
        candidate_picks = min(candidate_traffic, max(max_per_minute / 2, max_per_minute - baseline_traffic))
        baseline_picks = min(_BASELINE_MULTIPLE * candidate_picks, max_per_minute - candidate_picks)
        rate = (
            candidate_picks / candidate_traffic
            if version == release
            else baseline_picks / max(baseline_traffic, baseline_picks)
        )
        rates.append(ExtraRate(rate, release))
    return sorted(rates, reverse=True)


def _baseline_of(release: str, serving: set[str], seen: Mapping[str, float], undecided: Undecided) -> str | None:
    """Return a release's baseline. Until the monitor has seen it, assume the busiest version not rolled back."""
    if release in undecided.known:
        return undecided.baselines.get(release)
    largest = max(sorted(serving - undecided.rolled_back), key=lambda version: seen[version])
    return largest if seen[largest] > seen[release] else None


def _sessions_per_minute(release: str, baseline: str, recent: Sequence[Counter[str]]) -> tuple[float, float]:
    """Return the candidate's and the baseline's sessions a minute, since the candidate first appears in `recent`."""
    shared = list(itertools.dropwhile(lambda minute: not minute[release], recent)) or recent
    baseline_traffic = fmean(minute[baseline] for minute in shared)
    candidate_traffic = fmean(minute[release] for minute in shared)
    # A version that has only just appeared is taken for a tenth of the traffic.
    return candidate_traffic or max(1.0, baseline_traffic / 9), baseline_traffic
