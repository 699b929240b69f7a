import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alerts.stats import trials
from alerts.stats.paired import mcnemar, paired_test
from alerts.stats.rates import wilson


def test_the_reference_values():
    intervals = [bound for rate in (wilson(85, 100), wilson(0, 20)) for bound in (rate.low, rate.high)]
    assert intervals == pytest.approx([0.767164, 0.906940, 0, 0.161125], abs=1e-6)
    assert [trials.cases_for_margin(0.8, points / 100) for points in (5, 3, 2, 1)] == [246, 683, 1537, 6147]
    assert trials.cases_for_each_arm(0.8, 0.85) == 907
    assert (mcnemar(8, 14), trials.pass_at(2, [(3, 10)])) == pytest.approx((0.2863, 0.5333), abs=1e-4)


def test_more_trials_of_the_same_tasks_buy_no_certainty():
    once, often = (trials.pass_rate([(n, n)] * 15 + [(0, n)] * 15) for n in (1, 50))
    assert once == often
    assert trials.paired([(10, 50)] * 3, [(40, 50)] * 3, 0.02).p == 0.25


@pytest.mark.parametrize(
    "changes",
    [[1, 1, 1, 1, -1, 0], [1 / 3, 1 - 2 / 3, 2 / 3, 1, -1 / 3, 2 / 3, 0], [20, 1, 1, -1, 3.5, 7, 2, 2], [0, 0]],
)
def test_the_paired_test_agrees_with_enumerating_every_sign_flip(changes):
    sums = np.array(list(itertools.product((-1, 1), repeat=len(changes)))) @ changes
    exact = np.mean(np.abs(sums) >= abs(sum(changes)) - 1e-9)
    assert paired_test(np.array(changes)).p == pytest.approx(exact, abs=0.01)


tasks = st.lists(st.tuples(st.integers(0, 4), st.just(4)), min_size=25, max_size=25)


@given(tasks, tasks)
def test_the_figures_keep_their_order_and_a_comparison_is_symmetric(own, other):
    rate = trials.pass_rate(own)
    assert 0 <= rate.low <= rate.rate + 1e-9 <= rate.high + 2e-9
    assert trials.pass_hat(3, own) - 1e-9 <= rate.rate <= trials.pass_at(3, own) + 1e-9
    there = trials.paired(own, other, 0.02)
    back = trials.paired(other, own, 0.02)
    assert (there.change, there.p) == pytest.approx((-back.change, back.p), abs=0.06)
