"""Oversampling of undecided releases: within the allowance, and with a known inclusion probability."""

import random
from collections import defaultdict

import pytest

from samplers.config import SamplingConfig
from samplers.pick import Past, pick
from samplers.risk import Risk
from samplers.undecided import Undecided


def run(decisions, minutes=60, pace=35, every=10, **config):
    """Returns each version's picks, after the baseline has served alone for an hour."""
    chance = random.Random(1)
    past = Past(undecided=decisions)
    sampling = SamplingConfig(quota=0, **config)
    picks = defaultdict(list)
    for number in range(-60 * pace, minutes * pace):
        version = "new" if number >= 0 and number % every == 0 else "old"
        chosen = pick(Risk(), version, 86400 + 7200 + number * 60 / pace, chance.random(), past, sampling)
        if number >= 0:
            picks[version].append(chosen)
    return picks


def picked(picks):
    return {version: sum(chosen.picked for chosen in own) for version, own in picks.items()}


def paid_for(picks):
    return sum("release:new" in chosen.reasons for chosen in [*picks["new"], *picks["old"]])


@pytest.mark.parametrize("undecided", [Undecided(), Undecided(baselines={"new": "old"}, known={"new", "old"})])
def test_all_of_a_small_canary_and_three_times_as_many_of_its_baseline(undecided):
    assert picked(run(undecided)) == {"new": 210, "old": pytest.approx(630, rel=0.1)}


@pytest.mark.parametrize("undecided", [None, Undecided(known={"new", "old"})])
def test_nothing_more_with_no_judge_or_once_it_is_decided(undecided):
    assert picked(run(undecided)) == picked(run(Undecided(), undecided={"per_release": 0}))
    assert sum(picked(run(undecided)).values()) < 200


@pytest.mark.parametrize("limit", ["per_release", "per_day"])
def test_an_allowance_is_never_passed_and_the_weights_still_add_up(limit):
    picks = run(Undecided(), minutes=600, undecided={limit: 1000})
    assert paid_for(picks) == 1000
    for own in picks.values():
        assert sum(1 / chosen.probability for chosen in own if chosen.picked) == pytest.approx(len(own), rel=0.1)
        assert all(chosen.probability >= chosen.base_rate > 0 for chosen in own)


def test_a_large_canary_spreads_its_allowance_over_an_hour():
    picks = run(Undecided(baselines={"new": "old"}, known={"new", "old"}), minutes=50, pace=400, every=2)
    assert (picks["new"][-1].base_rate, picks["old"][-1].base_rate) == pytest.approx((0.125, 0.125), abs=0.01)


def test_it_stays_inside_the_hourly_budget_and_leaves_half_for_high_risk():
    picks = run(Undecided(), budget=400)
    assert 100 < paid_for(picks) <= 200 and sum(picked(picks).values()) <= 400
