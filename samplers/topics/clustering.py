"""Weighted spherical k-means over openings' unit vectors, and the assignment of a session to a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alerts.stats.counts import Array
from samplers.topics.encoder import unit_length
from samplers.topics.openings import ENOUGH_WORDS, Opening, count_words

MIN_USERS = 10
NO_CLUSTER = -1

_CLUSTER_COUNTS = (2, 3, 4, 6, 8, 11, 14, 18, 23, 30, 40)
_NEARLY_AS_GOOD = 0.9  # The finest clustering with this share of the best silhouette is taken.
# Two clusters are one topic from this mean similarity between their members, as are two wordings of one request.
_SAME_TOPIC = 0.5
_DISTINCT = 0.8  # A new topic's centroid is less similar than this to any other.
# A session's similarity to a centroid, as a share of the median among the cluster's members.
_NEAR = 0.6
_WELL_INSIDE = 0.8
_LEAST_WORDS = 4  # Fewer, such as "I need help", name no topic by themselves.
_ITERATIONS = 3


@dataclass(slots=True, frozen=True)
class Sample:
    """Openings to learn from, as parallel arrays."""

    vectors: Array
    weights: Array  # Inverse inclusion probabilities.
    users: Array

    def where(self, keep: Array) -> "Sample":
        return Sample(self.vectors[keep], self.weights[keep], self.users[keep])

    def sums(self, labels: Array) -> Array:
        """Return each cluster's weighted sum of vectors."""
        sums: Array = (np.eye(labels.max() + 1)[labels].T * self.weights) @ self.vectors
        return sums

    def count_users(self, members: Array) -> int:
        return len(np.unique(self.users[members]))


class Assignment(NamedTuple):
    cluster: int
    is_unprompted: bool  # Settled before the agent spoke, so that no version of the agent could have changed it.


@dataclass(slots=True, frozen=True)
class Clusters:
    centroids: Array
    typical: Array  # Each cluster's median similarity of a member to its centroid.

    def nearest(self, vectors: Array, least: float = _NEAR) -> Array:
        """Return each vector's nearest cluster, or NO_CLUSTER if it is not near enough to that."""
        similarities = vectors @ self.centroids.T
        nearest = similarities.argmax(axis=1)
        return np.where(similarities.max(axis=1) >= least * self.typical[nearest], nearest, NO_CLUSTER)

    def assign(self, opening: Opening, encode: Callable[[Sequence[str]], Array]) -> Assignment:
        """Assign a session by its unprompted words if those suffice, and else by its whole opening."""
        words = count_words(opening.unprompted)
        vectors = {}
        if words >= _LEAST_WORDS:
            vectors[opening.unprompted] = vector = encode([opening.unprompted])
            is_complete = words >= ENOUGH_WORDS
            (cluster,) = self.nearest(vector, _NEAR if is_complete else _WELL_INSIDE)
            if is_complete or cluster != NO_CLUSTER:
                return Assignment(int(cluster), True)
        vector = vectors[opening.text] if opening.text in vectors else encode([opening.text])
        return Assignment(int(self.nearest(vector)[0]), False)


def cluster(sample: Sample) -> Array:
    """Return a cluster number for each opening, choosing the number of clusters by silhouette.

    Every cluster has MIN_USERS users. If the whole sample has fewer, all openings get NO_CLUSTER.
    """
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(np.unique(sample.users)) < MIN_USERS:
        return np.full(len(sample.users), NO_CLUSTER)
    # Ward's tree gives k-means a good, deterministic start for every k.
    distances = np.sqrt(np.maximum(0, 2 - 2 * sample.vectors @ sample.vectors.T))
    tree = linkage(squareform(distances, checks=False), "ward")
    counts = [count for count in _CLUSTER_COUNTS if count <= max(2, len(sample.users) // 8)]
    candidates = [_k_means(sample, fcluster(tree, count, "maxclust") - 1) for count in counts]
    scores = np.array([_silhouette(sample, labels) for labels in candidates])
    finest = np.flatnonzero(scores >= min(scores.max(), _NEARLY_AS_GOOD * scores.max()))[-1]
    return _merged(sample, candidates[finest])


def _renumbered(labels: Array) -> Array:
    return np.unique(labels, return_inverse=True)[1]


def _k_means(sample: Sample, labels: Array) -> Array:
    for _ in range(_ITERATIONS):
        labels = _renumbered((sample.vectors @ unit_length(sample.sums(labels)).T).argmax(axis=1))
    return labels


def _silhouette(sample: Sample, labels: Array) -> float:
    """Return the weighted mean silhouette by cosine distance, which the clusters' sums give in linear time."""
    if not labels.any():
        return 0.0
    rows = np.arange(len(labels))
    similarities = sample.vectors @ sample.sums(labels).T
    sizes = np.bincount(labels, sample.weights)
    others = sizes[labels] - sample.weights
    within = 1 - (similarities[rows, labels] - sample.weights) / np.maximum(others, 1e-9)
    distances = 1 - similarities / sizes
    distances[rows, labels] = np.inf
    between = distances.min(axis=1)
    scores = np.where(others > 0, (between - within) / np.maximum(np.maximum(within, between), 1e-6), 0)
    return float(np.average(scores, weights=sample.weights))


def _merged(sample: Sample, labels: Array) -> Array:
    """Merge clusters that are nearly the same, and share out the openings of those with too few users."""
    # In a narrow domain all requests are alike, so two clusters must also be more alike than the average pair.
    overall = np.average(sample.vectors, axis=0, weights=sample.weights)
    same_topic = max(_SAME_TOPIC, overall @ overall)
    while labels.any():
        centroids = unit_length(sample.sums(labels))
        means = sample.sums(labels) / np.bincount(labels, sample.weights)[:, None]
        alike = np.triu(means @ means.T, 1)
        users = [sample.count_users(labels == number) for number in range(len(centroids))]
        if alike.max() >= same_topic:
            kept, dropped = np.unravel_index(alike.argmax(), alike.shape)
            labels = np.where(labels == dropped, kept, labels)
        elif min(users) < MIN_USERS:
            similarities = sample.vectors @ centroids.T
            similarities[:, np.argmin(users)] = -np.inf
            labels = np.where(labels == np.argmin(users), similarities.argmax(axis=1), labels)
        else:
            break
        labels = _renumbered(labels)
    return labels


def summarize(sample: Sample, labels: Array) -> tuple[Clusters, Array]:
    """Return the clusters numbered in `labels`, and each opening's cluster if it were new, or NO_CLUSTER."""
    members = labels != NO_CLUSTER
    sums = sample.where(members).sums(labels[members])
    # Each opening is left out of its own centroid, or small clusters would look tighter than new sessions find them.
    rest = unit_length(sums[labels] - sample.vectors * sample.weights[:, None])
    similarity = (sample.vectors * rest).sum(axis=1)
    typical = np.array([np.median(similarity[labels == number]) for number in range(len(sums))])
    is_near = members & (similarity >= _NEAR * typical[labels])
    return Clusters(unit_length(sums), typical), np.where(is_near, labels, NO_CLUSTER)


def find_new_cluster(recent: Sample, known: Clusters) -> Array | None:
    """Return a mask of the recent openings that form a cluster unlike the known ones, if there is such a cluster."""
    fit = (recent.vectors @ known.centroids.T).max(axis=1)
    # The seed is the opening that would most improve the others' fit, as in k-medoids.
    gains = np.maximum(0, recent.vectors @ recent.vectors.T - fit)
    np.fill_diagonal(gains, 0)
    seed = gains.sum(axis=1).argmax()
    members = (gains[seed] > 0) | (np.arange(len(fit)) == seed)
    for _ in range(_ITERATIONS):
        total = recent.vectors[members].sum(axis=0)
        similarity = (recent.vectors * unit_length(total - recent.vectors * members[:, None])).sum(axis=1)
        if not (members := (similarity > fit) & (similarity >= _WELL_INSIDE * np.median(similarity[members]))).any():
            return None
    is_distinct = (known.centroids @ unit_length(recent.vectors[members].sum(axis=0))).max() < _DISTINCT
    return members if is_distinct and recent.count_users(members) >= MIN_USERS else None
