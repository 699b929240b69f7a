import numpy as np
import pytest

from alerts.stats.rates import is_resolved


@pytest.mark.parametrize("expected_cases", [3, 7, 20, 200])
def test_a_steady_problem_is_hardly_ever_closed(expected_cases):
    chance = np.random.default_rng(expected_cases)
    sessions = [50] * 144
    closed = [is_resolved(chance.poisson(expected_cases / 144, 144).tolist(), sessions) for _ in range(2000)]
    assert np.mean(closed) <= 0.005


def test_a_problem_closes_once_it_has_stayed_away_and_not_while_it_trickles():
    assert is_resolved([2] * 10 + [0] * 20, [50] * 30)
    assert not is_resolved([2] * 10 + [0] * 2, [50] * 12)
    assert not is_resolved([500] + [0, 0, 0, 1] * 20 + [0, 0], [1000] * 83)


def test_a_problem_that_comes_in_bursts_stays_open_between_them():
    chance = np.random.default_rng(0)
    bursts = chance.random((500, 1008)) < 7 / 1008
    weeks = 6 * (bursts + np.roll(bursts, 1, axis=1))
    assert np.mean([is_resolved(week.tolist(), [50] * 1008) for week in weeks]) <= 0.06
    assert not is_resolved(([20, 20] + [0] * 142) * 6, [50] * 864)
