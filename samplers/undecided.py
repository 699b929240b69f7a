"""Picks more of a release while a decision on it waits for the judge."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from samplers.config import Allowance

# A pick that an allowance paid for is stored with this prefix, followed by the release.
UNDECIDED_REASON = "release:"
# Against a canary that is picked whole, this many times its picks give three quarters of what the whole baseline would.
_BASELINE_MULTIPLE = 3
_PACE_MINUTES = 10
_LEAST_MINUTES = 60  # An allowance lasts at least this long, so that a large canary does not flood the judge.


@dataclass(slots=True)
class Undecided:
    """This holds a deployment's decisions so far, and what has been spent on reaching them."""

    baselines: dict[str, str] = field(default_factory=dict)  # It has each undecided release that has a baseline.
    known: set[str] = field(default_factory=set)  # The monitor has seen these versions, decided or not.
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
    release: str  # It pays for the picks.


def extra_rates(
    version: str, recent: Sequence[Counter[str]], seen: Mapping[str, float], undecided: Undecided, allowance: Allowance
) -> list[ExtraRate]:
    """Returns the rate that each undecided release asks of a version, as the release itself or as its baseline.

    `recent` has the sessions of each earlier minute by version, and `seen` all sessions so far.
    """
    recent = recent[-_PACE_MINUTES:]
    serving = {version}.union(*recent)
    most_a_minute = allowance.per_release / _LEAST_MINUTES
    rates = []
    for release in sorted(serving):
        baseline = _baseline_of(release, serving, seen, undecided)
        if baseline is None or version not in (release, baseline):
            continue
        own_pace, baseline_pace = _paces(release, baseline, recent)
        own_picks = min(own_pace, max(most_a_minute / 2, most_a_minute - baseline_pace))
        baseline_picks = min(_BASELINE_MULTIPLE * own_picks, most_a_minute - own_picks)
        rate = own_picks / own_pace if version == release else baseline_picks / max(baseline_pace, baseline_picks)
        rates.append(ExtraRate(rate, release))
    return sorted(rates, reverse=True)


def _baseline_of(release: str, serving: set[str], seen: Mapping[str, float], undecided: Undecided) -> str | None:
    """Until the monitor has seen a version, it is taken for a canary of the sound one that has had most sessions."""
    if release in undecided.known:
        return undecided.baselines.get(release)
    largest = max(sorted(serving - undecided.rolled_back), key=lambda version: seen[version])
    return largest if seen[largest] > seen[release] else None


def _paces(release: str, baseline: str, recent: Sequence[Counter[str]]) -> tuple[float, float]:
    """Returns both versions' sessions a minute, since the release's first among these minutes."""
    shared = list(itertools.dropwhile(lambda minute: not minute[release], recent)) or recent
    baseline_pace = fmean(minute[baseline] for minute in shared)
    own_pace = fmean(minute[release] for minute in shared)
    # A version that has only just appeared is taken for a tenth of the traffic.
    return own_pace or max(1.0, baseline_pace / 9), baseline_pace
