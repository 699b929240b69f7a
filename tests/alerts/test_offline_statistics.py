"""Seeded simulations of the statistics behind shadow runs, pairwise rankings and suspect documents."""

import numpy as np
import pytest

from alerts.stats.paired import Pair, contrast
from alerts.stats.ranking import Game, win_probabilities
from alerts.stats.rates import beyond_chance, excess_p


def test_points_of_one_session_count_as_one_witness():
    """Each session favours one arm throughout, so a test that took points for independent would mostly alarm."""
    chance = np.random.default_rng(0)

    def alarms():
        sessions = zip(chance.choice([1, 20], 30), chance.random((30, 2)), strict=True)
        pairs = [
            Pair(str(n), weight, *(chance.random(2) < rates))
            for n, (weight, rates) in enumerate(sessions)
            for _ in range(10)
        ]
        return contrast(pairs).p < 0.05

    assert np.mean([alarms() for _ in range(200)]) <= 0.08


def test_a_contrast_is_weighted():
    found = contrast([Pair("a", 9, True, False), Pair("b", 1, False, True)])
    assert (found.rate, found.other_rate, found.p) == (0.9, 0.1, 1)


def test_bradley_terry_finds_the_strengths_behind_a_bias_for_length():
    chance = np.random.default_rng(0)
    strengths, wordiness = [0, 0.8, -0.4], [100, 60, 160]
    games = []
    for number in range(3000):
        first, second = chance.choice(3, 2, replace=False)
        lengths = [int(chance.exponential(wordiness[side])) + 1 for side in (first, second)]
        lead = strengths[first] - strengths[second] + 1.5 * np.sign(lengths[0] - lengths[1])
        games.append(Game(first, second, float(chance.logistic() < lead), *lengths, cluster=str(number // 3)))
    true = 1 / (1 + np.exp(-np.array(strengths[1:])))
    controlled, plain = (win_probabilities(games, 3, control) for control in (True, False))
    assert all(found.low < rate < found.high for found, rate in zip(controlled, true, strict=True))
    assert plain[0].high < true[0]


def test_what_length_alone_could_explain_is_no_strength():
    games = [Game(1, 0, float(number % 5 > 0), 200 + number, 100, str(number)) for number in range(300)]
    assert win_probabilities(games, 2, True)[0].rate == pytest.approx(0.5, abs=0.01)


def test_among_a_thousand_sound_documents_hardly_ever_one_stands_out():
    chance = np.random.default_rng(0)

    def any_stands_out():
        sizes = chance.integers(5, 200, 1000)
        rates = chance.binomial(sizes, 0.1) / sizes
        return bool(beyond_chance({n: excess_p(rates[n], sizes[n], 0.1, 1e5) for n in range(1000)}))

    assert np.mean([any_stands_out() for _ in range(100)]) <= 0.05
