import numpy as np
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import scloo
from scloo._geometry import ivf_index, neighbors
from scloo._geometry.neighbors import NeighborSearch, PrecomputedNeighbors
from scloo._parallel.threads import use_threads
from scloo._utils import size_thresholds
from support.blobs import compute_ari, make_labeled_adata

APPROXIMATE_CELL_COUNT = size_thresholds.MAX_CELLS_EXACT_NEIGHBORS + 1


def simulate_blobs(n_cells, n_dimensions=10):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(0, 4, n_cells)
    return rng.normal(size=(n_cells, n_dimensions)) + 9 * np.eye(n_dimensions)[true_labels], true_labels


def find_neighbors_brute_force(points, n_neighbors, metric="euclidean"):
    distances = cdist(points, points, metric)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1, kind="stable")[:, :n_neighbors], distances


@pytest.mark.parametrize("n_threads", [1, 3])
def test_exact_search_breaks_ties_by_index(n_threads):
    points = np.random.default_rng(0).integers(0, 7, (3300, 3)).astype(float)
    with use_threads(n_threads):
        assert_array_equal(NeighborSearch(3300, "euclidean")(points, 14)[0], find_neighbors_brute_force(points, 14)[0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_approximate_search_recall_and_distances(metric, monkeypatch):
    monkeypatch.setattr(ivf_index, "_CELLS_PER_BATCH", 500)
    points = 1e6 + 100 * simulate_blobs(2000)[0] if metric == "euclidean" else simulate_blobs(2000)[0]
    expected, all_distances = find_neighbors_brute_force(points, 14, metric)
    indices, distances = NeighborSearch(APPROXIMATE_CELL_COUNT, metric)(points, 14)
    assert (indices[:, :, None] == expected[:, None]).sum() > 0.98 * expected.size
    assert_allclose(distances, np.take_along_axis(all_distances, indices, axis=1), rtol=1e-3)
    with use_threads(3):
        assert_array_equal(NeighborSearch(APPROXIMATE_CELL_COUNT, metric)(points, 14)[0], indices)


def test_approximate_search_handles_duplicates_and_short_lists(monkeypatch):
    monkeypatch.setattr(ivf_index, "_MAX_PROBED_LISTS", 1)
    points = simulate_blobs(400)[0]
    points[:60] = points[0]
    indices, distances = NeighborSearch(APPROXIMATE_CELL_COUNT, "euclidean")(points, 25)
    assert all(len(set(row) - {cell, -1}) == 25 for cell, row in enumerate(indices))
    assert_allclose(distances, np.linalg.norm(points[indices] - points[:, None], axis=2), atol=1e-4)


@pytest.mark.parametrize("n_kept", [800, 640, 200])
def test_subset_neighbors_match_brute_force(n_kept):
    points = simulate_blobs(1000)[0]
    kept = np.sort(np.random.default_rng(1).permutation(1000)[:n_kept])
    indices, _ = PrecomputedNeighbors(points, 14, NeighborSearch(1000, "euclidean")).find_subset_neighbors(
        kept, lambda: points[kept]
    )
    assert_array_equal(indices, find_neighbors_brute_force(points[kept], 14)[0])


# All cells are searched twice: in the PCA, and in the weighted PCA of the tree that sets the number of clusters.
@pytest.mark.parametrize(("limit", "expected"), [(550, [600, 600, 480, 480]), (600, [])])
def test_folds_use_same_search_as_full_fit(limit, expected, monkeypatch):
    searched_cell_counts = []

    def record_search(points, *arguments):
        searched_cell_counts.append(len(points))
        return ivf_index.find_approximate_neighbors(points, *arguments)

    monkeypatch.setattr(size_thresholds, "MAX_CELLS_EXACT_NEIGHBORS", limit)
    monkeypatch.setattr(neighbors, "find_approximate_neighbors", record_search)
    adata = make_labeled_adata(*simulate_blobs(600))
    scloo.tl.loo_validate(adata, "leiden", resolutions=0.1, n_folds=2, n_jobs=1, progress=False)
    assert searched_cell_counts == expected
    assert compute_ari(adata, "loo_leiden_r0.1") == 1


@pytest.mark.parametrize(
    "points", [simulate_blobs(1500)[0], np.repeat(simulate_blobs(200)[0], 4, axis=0), simulate_blobs(800, 4)[0].round()]
)
def test_full_fit_matches_scanpy_with_ties(points):
    adata = make_labeled_adata(points, np.zeros(len(points)))
    options = {"n_folds": 1, "n_reseeds": 0, "allow_counts": True, "progress": False}
    scloo.tl.loo_validate(adata, "leiden", resolutions=[1, 3], rng=7, **options)
    for resolution in (1, 3):
        graph = adata.obsp["loo_leiden_connectivities"]
        sc.tl.leiden(adata, resolution=resolution, adjacency=graph, flavor="igraph", n_iterations=2, random_state=7)
        assert_array_equal(adata.obs["leiden"].astype(int), adata.obs[f"loo_leiden_r{resolution}"].astype(int))
