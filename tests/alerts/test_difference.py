"""The bounds of a difference hold however often they are looked at."""

from collections import Counter

import numpy as np
import pytest

from alerts.stats.counts import Counts
from alerts.stats.difference import difference_side_by_side, p_of_worse
from alerts.stats.promotion import Tolerance, non_inferiority_over_time, non_inferiority_side_by_side

RUNS = 60


@pytest.mark.parametrize(("own", "baseline", "odds"), [(0.3, 0.2, 1), (0.02, 0.05, 1), (0.7, 0.7, 0.3)])
def test_the_bounds_hold_at_every_look_while_the_share_ramps_and_the_rates_wander(own, baseline, odds):
    chance = np.random.default_rng(0)
    minutes = np.arange(120)
    wander = 0.015 * np.sin(minutes / 20)
    misses = Counter()
    for _ in range(RUNS):
        arms = []
        for rate, pace in ((own, np.linspace(2, 20, 120)), (baseline, np.linspace(30, 12, 120))):
            units = chance.poisson(pace)
            picked = chance.binomial(units, odds)
            failed = chance.binomial(picked, rate + wander)
            arms.append(Counts.of(minutes, units, failed, picked=picked, probability=odds, base_rate=odds))
        looks = [difference_side_by_side(*(arm.between(0, last) for arm in arms)) for last in (10, 30, 60, 119)]
        misses["low"] += any(look.low > own - baseline for look in looks)
        misses["high"] += any(look.high < own - baseline for look in looks)
        assert looks[-1].high - looks[-1].low < 0.25
    assert max(misses.values()) <= 0.05 * RUNS


def test_a_rule_that_seldom_applies_is_compared_where_it_does():
    minutes = np.arange(100)
    found = difference_side_by_side(Counts.of(minutes, 50, 3, passed=2), Counts.of(minutes, 50, 1, passed=4))
    assert 0.3 < found.low < found.rate == pytest.approx(0.4) and found.high < 0.5


def test_one_failure_and_a_gap_in_the_baseline_are_no_lean():
    assert p_of_worse(Counts.of([0], 170, 1), Counts.of([0], 1500, 0)) > 0.05
    assert p_of_worse(Counts.of([0], 170, 50), Counts.of([0], 1500, 0, passed=1000, unresolved=500)) > 0.5
    assert p_of_worse(Counts.of([0], 170, 51), Counts.of([0], 1500, 300)) == pytest.approx(0.0025, abs=0.001)


def test_a_metric_without_verdicts_is_never_cleared():
    minutes = np.arange(500)
    nothing = Counts.of(minutes, 10, 0, passed=0)
    tolerance = Tolerance(ratio=1.5, slack=0, most=0.1, margin=0.01)
    assert (
        not non_inferiority_side_by_side(nothing, nothing, tolerance).is_shown
        and not non_inferiority_over_time(nothing, 0, tolerance).is_shown
    )
    assert non_inferiority_side_by_side(Counts.of(minutes, 10, 0), Counts.of(minutes, 10, 0), tolerance).is_shown


def test_a_common_failure_is_not_cleared_by_its_ratio_alone():
    minutes = np.arange(500)
    tolerance = Tolerance(ratio=1.5, slack=0, most=0.1, margin=0.01)
    assert not non_inferiority_side_by_side(Counts.of(minutes, 20, 13), Counts.of(minutes, 20, 10), tolerance).is_shown
