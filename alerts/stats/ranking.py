"""Bradley–Terry ranking from pairwise judgements, with and without control for answer length."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from alerts.stats.counts import Array
from alerts.stats.rates import Rate

_RESAMPLES = 1000
_NEWTON_STEPS = 30
_MIN_OVERLAP = 5
# L2 penalties. Strength is penalised far more, so an effect that either could explain is attributed to length.
_STRENGTH_PENALTY = 0.5
_LENGTH_PENALTY = 0.001


class Game(NamedTuple):
    first: int  # A player's index. Player 0 is the reference.
    second: int
    score: float  # 1 if the first won, 0 if the second did, 0.5 for a tie.
    first_length: int
    second_length: int
    cluster: str  # The session or task. Its games are correlated, so they are resampled together.
    weight: float = 1.0


def win_probabilities(games: Sequence[Game], players: int, at_equal_length: bool) -> list[Rate]:
    """Return each other player's probability of being preferred to player 0.

    The cluster-bootstrap intervals are Bonferroni-corrected, for 95% simultaneous coverage.
    """
    features = _player_features(games, players)
    penalty = np.full(players - 1, _STRENGTH_PENALTY)
    if at_equal_length:
        features = np.hstack([features, _length_features(games)])
        penalty = np.append(penalty, [_LENGTH_PENALTY] * 2)
    scores = np.array([game.score for game in games])
    weights = np.array([game.weight for game in games])
    weights = weights / weights.mean()

    def probabilities(times_drawn: Array | float) -> Array:
        found: Array = expit(_fit(features, scores, weights * times_drawn, penalty)[: players - 1])
        return found

    clusters, cluster_of = np.unique([game.cluster for game in games], return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(clusters), np.ones(len(clusters)) / len(clusters), _RESAMPLES)
    tail = 2.5 / (players - 1)
    lows, highs = np.percentile([probabilities(draw[cluster_of]) for draw in draws], [tail, 100 - tail], axis=0)
    return [Rate(*map(float, bounds)) for bounds in zip(probabilities(1.0), lows, highs, strict=True)]


def lengths_overlap(games: Sequence[Game], player: int) -> bool:
    """Return whether the player's answers fall on both sides of player 0's in length, as length control needs."""
    leads = [game.first_length - game.second_length for game in games if (game.first, game.second) == (player, 0)]
    leads += [game.second_length - game.first_length for game in games if (game.first, game.second) == (0, player)]
    return min(sum(lead >= 0 for lead in leads), sum(lead <= 0 for lead in leads)) >= _MIN_OVERLAP


def _player_features(games: Sequence[Game], players: int) -> Array:
    played = np.eye(players)
    return np.array([played[game.first] - played[game.second] for game in games])[:, 1:]


def _length_features(games: Sequence[Game]) -> Array:
    """Return the sign and the relative size of the length difference, since a judge may be biased by either."""
    lengths = np.array([(game.first_length, game.second_length) for game in games], dtype=float)
    lead = (lengths[:, 0] - lengths[:, 1]) / np.maximum(1, lengths.sum(axis=1))
    return np.column_stack([np.sign(lead), lead])


def _fit(features: Array, scores: Array, weights: Array, penalty: Array) -> Array:
    """Fit an L2-penalised logistic regression by Newton's method, and return its coefficients."""
    effects = np.zeros(features.shape[1])
    for _ in range(_NEWTON_STEPS):
        expected = expit(features @ effects)
        gradient = features.T @ (weights * (scores - expected)) - penalty * effects
        hessian = (features.T * (weights * expected * (1 - expected))) @ features + np.diag(penalty)
        step = np.linalg.solve(hessian, gradient)
        effects += step
        if np.abs(step).max() < 1e-6:
            break
    return effects
