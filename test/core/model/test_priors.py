from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from georeformer_core.model.priors import (
    allocate_budget,
    assign_bins,
    select_medoids,
    select_stratified_medoids,
)
from georeformer_core.utils.errors import InputError


def make_polylines(centroids):
    return np.asarray(centroids)[:, None] + np.linspace([-0.01, 0], [0.01, 0], 10)


@pytest.fixture
def clustered_polylines():
    """Three clusters of five polylines."""
    centroids = np.repeat([[0.2, 0.2], [0.5, 0.8], [0.8, 0.3]], 5, axis=0)
    return make_polylines(centroids + np.random.default_rng(0).normal(0, 0.02, (15, 2)))


@pytest.mark.parametrize(
    ("line_counts", "query_count", "expected"),
    [
        ([100, 25, 25], 8, [4, 2, 2]),  # weights 10, 5, 5
        ([49, 16, 9], 10, [5, 3, 2]),  # quotas 5, 2.86, 2.14: the largest remainder is rounded up
        ([10_000, 1, 1], 5, [3, 1, 1]),  # the unclamped formula gives 5, 0, 0
        ([1, 100], 40, [1, 39]),  # the unclamped formula gives four priors to a bin of one line
    ],
)
def test_budget_follows_square_root_weights_within_bounds(line_counts, query_count, expected):
    assert allocate_budget(np.array(line_counts), query_count).tolist() == expected


def test_bins_are_assigned_by_centroid_with_rows_along_y():
    centroids = [[0.1, 0.1], [0.9, 0.1], [0.1, 0.9], [1.0, 1.0]]
    assert assign_bins(make_polylines(centroids), (2, 3)).tolist() == [0, 2, 3, 5]


def test_medoids_match_an_exhaustive_search(clustered_polylines):
    vectors = clustered_polylines.reshape(15, -1)
    distances = cdist(vectors, vectors)
    best_indices = min(
        combinations(range(15), 3), key=lambda indices: distances[list(indices)].min(axis=0).sum()
    )
    medoids = select_medoids(clustered_polylines, 3, np.random.default_rng(0))
    np.testing.assert_array_equal(medoids, clustered_polylines[list(best_indices)])


def test_medoids_match_scikit_learn_extra(clustered_polylines):
    cluster = pytest.importorskip("sklearn_extra.cluster")
    reference = cluster.KMedoids(3, method="pam").fit(clustered_polylines.reshape(15, -1))
    medoids = select_medoids(clustered_polylines, 3, np.random.default_rng(0))
    np.testing.assert_array_equal(medoids, clustered_polylines[np.sort(reference.medoid_indices_)])


@pytest.fixture(scope="module")
def polylines():
    """A dense central cluster and a few outliers."""
    rng = np.random.default_rng(1)
    centroids = np.vstack([rng.normal(0.5, 0.03, (3000, 2)), rng.random((12, 2))])
    return make_polylines(centroids).astype(np.float32)


@pytest.fixture(scope="module")
def priors(polylines):
    return select_stratified_medoids(polylines, 20, (4, 4))


def test_priors_are_a_subset_of_the_polylines(polylines, priors):
    assert priors.shape == (20, 10, 2)
    assert all((polylines == prior).all(axis=(1, 2)).any() for prior in priors)


def test_priors_cover_every_occupied_bin(polylines, priors):
    assert set(assign_bins(priors, (4, 4))) == set(assign_bins(polylines, (4, 4)))


def test_priors_are_deterministic(polylines, priors):
    np.testing.assert_array_equal(priors, select_stratified_medoids(polylines, 20, (4, 4)))


def test_fewer_polylines_than_queries_are_rejected(clustered_polylines):
    with pytest.raises(InputError, match="15 lanes and crossings, fewer than the 16"):
        select_stratified_medoids(clustered_polylines, 16, (1, 1))


def test_more_occupied_bins_than_queries_are_rejected(clustered_polylines):
    with pytest.raises(InputError, match="coarser grid"):
        select_stratified_medoids(clustered_polylines, 2, (3, 3))
