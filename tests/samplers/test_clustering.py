import numpy as np
import pytest

from alerts.stats.drift import find_growth
from samplers.topics.clustering import MIN_USERS, Sample, cluster, find_new_cluster, summarize
from samplers.topics.encoder import unit_length
from samplers.topics.openings import opening_of


def blobs(chance, sizes):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    vectors = unit_length(np.eye(64)[truth] + chance.normal(0, 0.1, (len(truth), 64)))
    return Sample(vectors, np.ones(len(truth)), np.arange(len(truth))), truth


@pytest.mark.parametrize("seed", range(5))
def test_clusters_are_found_and_none_has_too_few_users(seed):
    chance = np.random.default_rng(seed)
    sizes = [*chance.integers(25, 60, chance.choice([3, 5, 7])), 4]
    sample, truth = blobs(chance, sizes)

    labels = cluster(sample)

    assert np.bincount(labels).min() >= MIN_USERS
    assert (
        len({(found, true) for found, true in zip(labels[:-4], truth[:-4], strict=True)})
        == len(sizes) - 1
        == labels.max() + 1
    )


def test_requests_in_a_narrow_domain_are_still_told_apart():
    sample, truth = blobs(np.random.default_rng(0), [40, 40, 40])
    narrow = Sample(unit_length(sample.vectors + np.eye(64)[9] * 1.2), sample.weights, sample.users)
    labels = cluster(narrow)
    assert len(set(zip(labels, truth, strict=True))) == labels.max() + 1 == 3


def test_a_centroid_follows_the_weights():
    sample = Sample(np.eye(2)[[0, 0, 1]], np.array([1, 1, 20.0]), np.arange(3))
    clusters, _ = summarize(sample, np.zeros(3, int))
    assert clusters.centroids[0] == pytest.approx(unit_length(np.array([2, 20])))


def test_only_openings_unlike_every_cluster_make_a_new_one():
    sample, truth = blobs(np.random.default_rng(0), [40, 40, 12])
    known, _ = summarize(sample.where(truth < 2), truth[truth < 2])
    assert (find_new_cluster(sample, known) == (truth == 2)).all()
    assert find_new_cluster(sample.where(truth < 2), known) is None


def test_an_opening_is_the_same_masked_and_raw_and_knows_what_came_before_the_agent_spoke():
    raw = opening_of([(True, "Hi, ann@example.com here"), (False, "Hello!"), (True, "Order 4411 is late")])
    masked = opening_of([(True, "Hi, <EMAIL_3fa1> here"), (False, "Hello!"), (True, "Order 4411 is late")])
    assert raw == masked == ("Hi, here Order is late", "Hi, here")
    assert opening_of([(False, "Want a refund?"), (True, "Yes, refund it")]).unprompted == ""


def test_a_daily_peak_is_no_growth_and_steady_shares_almost_never_are():
    chance = np.random.default_rng(0)
    totals = np.full(560, 100.0)
    nightly = np.where(np.arange(560) % 80 < 25, 20.0, 4.0)
    assert not find_growth(nightly, totals, 560, (0.09, 500), 20)
    assert find_growth(np.where(np.arange(560) < 5, 14.0, 4.0), totals, 560, (0.04, 500), 20).sessions == 500
    assert not any(find_growth(chance.binomial(100, 0.08, 560), totals, 560, (0.08, 500), 20) for _ in range(2000))
