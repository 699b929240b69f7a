"""Ranks entrants from pairwise results by the Bradley–Terry model, with and without control for length."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from alerts.stats.counts import Array
from alerts.stats.rates import Rate

_RESAMPLES = 1000
_NEWTON_STEPS = 30
_LEAST_OVERLAP = 5
# Strengths are drawn to zero far more than length is. What either could explain is so put down to length.
_PULL_ON_STRENGTH = 0.5
_PULL_ON_LENGTH = 0.001


class Game(NamedTuple):
    first: int  # Entrants are numbered. Number 0 is the one that the others are held against.
    second: int
    score: float  # It is 1 if the first won, 0 if the second did, and a half for a tie.
    first_length: int
    second_length: int
    cluster: str  # Games of one session or one task are alike, and are resampled together.
    weight: float = 1.0


def chances_against_the_first(games: Sequence[Game], entrants: int, at_equal_length: bool) -> list[Rate]:
    """Returns each other entrant's chance of being preferred to entrant 0, with bootstrap intervals.

    They are widened for their number, so that the chance that all of them hold is 95%.
    """
    features = _who_played(games, entrants)
    pull = np.full(entrants - 1, _PULL_ON_STRENGTH)
    if at_equal_length:
        features = np.hstack([features, _how_much_longer(games)])
        pull = np.append(pull, [_PULL_ON_LENGTH] * 2)
    scores = np.array([game.score for game in games])
    weights = np.array([game.weight for game in games])
    weights = weights / weights.mean()

    def chances(times_drawn: Array | float) -> Array:
        found: Array = expit(_fit(features, scores, weights * times_drawn, pull)[: entrants - 1])
        return found

    clusters, cluster_of = np.unique([game.cluster for game in games], return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(clusters), np.ones(len(clusters)) / len(clusters), _RESAMPLES)
    tail = 2.5 / (entrants - 1)
    lows, highs = np.percentile([chances(draw[cluster_of]) for draw in draws], [tail, 100 - tail], axis=0)
    return [Rate(*map(float, bounds)) for bounds in zip(chances(1.0), lows, highs, strict=True)]


def lengths_overlap(games: Sequence[Game], entrant: int) -> bool:
    """If an entrant is nearly always longer than entrant 0, or shorter, its strength cannot be told from its length."""
    leads = [game.first_length - game.second_length for game in games if (game.first, game.second) == (entrant, 0)]
    leads += [game.second_length - game.first_length for game in games if (game.first, game.second) == (0, entrant)]
    return min(sum(lead >= 0 for lead in leads), sum(lead <= 0 for lead in leads)) >= _LEAST_OVERLAP


def _who_played(games: Sequence[Game], entrants: int) -> Array:
    played = np.eye(entrants)
    return np.array([played[game.first] - played[game.second] for game in games])[:, 1:]


def _how_much_longer(games: Sequence[Game]) -> Array:
    """A judge may favour whichever answer is longer at all, or favour it more the longer it is."""
    lengths = np.array([(game.first_length, game.second_length) for game in games], dtype=float)
    lead = (lengths[:, 0] - lengths[:, 1]) / np.maximum(1, lengths.sum(axis=1))
    return np.column_stack([np.sign(lead), lead])


def _fit(features: Array, scores: Array, weights: Array, pull: Array) -> Array:
    """This is a penalised logistic regression, by Newton's method."""
    effects = np.zeros(features.shape[1])
    for _ in range(_NEWTON_STEPS):
        expected = expit(features @ effects)
        slope = features.T @ (weights * (scores - expected)) - pull * effects
        curvature = (features.T * (weights * expected * (1 - expected))) @ features + np.diag(pull)
        step = np.linalg.solve(curvature, slope)
        effects += step
        if np.abs(step).max() < 1e-6:
            break
    return effects
