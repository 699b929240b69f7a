"""Stratification and the sample ratio test."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alerts.stats.canary import evidence_worse, side_by_side
from alerts.stats.counts import Counts
from alerts.stats.validity import sample_ratio, session_weight

MINUTES = np.arange(60)


def arm(sizes, rates):
    return Counts.join(
        [
            Counts.of(MINUTES, size, size * rate, stratum=n)
            for n, (size, rate) in enumerate(zip(sizes, rates, strict=True))
        ]
    )


SIZES = st.lists(st.integers(1, 200), min_size=3, max_size=3)


@given(SIZES, SIZES, st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_equal_rates_within_strata_are_no_evidence_whatever_the_mix(own_sizes, baseline_sizes, rates):
    own, baseline = side_by_side(arm(own_sizes, rates), arm(baseline_sizes, rates))
    assert evidence_worse(own, baseline).peak <= 1.001
    assert baseline.weighted_like(own).rate == pytest.approx(own.rate, abs=1e-9)


def test_a_regression_within_strata_is_found_though_the_pooled_rate_is_better():
    own, baseline = arm([9, 1], [0.2, 0.6]), arm([10, 90], [0.05, 0.5])
    assert own.rate < baseline.rate and evidence_worse(*side_by_side(own, baseline)).peak > 100


@given(st.floats(0.01, 0.99), st.integers(1, 100_000))
def test_a_version_with_its_share_or_more_has_no_mismatch(share, total):
    own = int(np.ceil(share * total))
    tested = sample_ratio([(own, total, share)])
    assert tested.e_value <= 1 and tested.p_value > 0.05


def test_half_the_declared_share_is_a_mismatch_and_a_tenth_less_is_not():
    assert sample_ratio([(100, 1900, 0.1)]).e_value > 20
    assert sample_ratio([(9_000, 99_000, 0.1)]).p_value > 0.5


def test_a_user_counts_for_three_sessions_at_most():
    assert [session_weight(size, sampled) for size, sampled in ((1, 1), (30, 1), (30, 0.05))] == [1, 0.1, 1]
