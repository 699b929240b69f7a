import numpy as np
import pytest

from alerts.stats.ceasing import has_ceased


@pytest.mark.parametrize("expected_cases", [3, 7, 20, 200])
def test_a_steady_problem_is_hardly_ever_closed(expected_cases):
    chance = np.random.default_rng(expected_cases)
    sessions = [50] * 144
    closed = [has_ceased(chance.poisson(expected_cases / 144, 144).tolist(), sessions) for _ in range(2000)]
    assert np.mean(closed) <= 0.005


def test_a_problem_closes_once_it_has_stayed_away_and_not_while_it_trickles():
    assert has_ceased([2] * 10 + [0] * 20, [50] * 30)
    assert not has_ceased([2] * 10 + [0] * 2, [50] * 12)
    assert not has_ceased([500] + [0, 0, 0, 1] * 20 + [0, 0], [1000] * 83)
