import numpy as np
import pytest
from sklearn import cluster, metrics

from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.hartigan import HartiganSolver
from scloo.methods._kmeans import KMeans
from support.datasets import load_golden_input

# One cell count per code path: distance matrix, coordinates, subsample.
CELL_COUNTS = [150, 1200, 6000]


def make_blobs(n_cells, n_groups=9, spread=1.5, n_dimensions=8):
    rng = np.random.default_rng(n_cells)
    truth = rng.choice(n_groups, n_cells, p=np.arange(1, n_groups + 1) / sum(range(n_groups + 1)))
    centers = spread * rng.normal(size=(n_groups, n_dimensions))
    return centers[truth] + rng.normal(size=(n_cells, n_dimensions)), truth


def compute_squared_centroid_distances(points, labels):
    return np.column_stack([((points - points[labels == c].mean(0)) ** 2).sum(1) for c in range(labels.max() + 1)])


def compute_inertia(points, labels):
    return compute_squared_centroid_distances(points, labels)[np.arange(len(points)), labels].sum()


def assert_local_optimum(points, labels, size):
    sizes = np.bincount(labels)
    cells = np.arange(len(points))
    assert len(sizes) == size
    assert sizes.all()
    squared = compute_squared_centroid_distances(points, labels)
    removal_gain = squared[cells, labels] * sizes[labels] / np.maximum(sizes[labels] - 1, 1)
    costs = squared * sizes / (sizes + 1)
    costs[cells, labels] = np.inf
    assert (costs.min(axis=1) >= removal_gain * (1 - 1e-5)).all()


def fit_kmeans(points, sizes, seed=0, **parameters):
    return KMeans(**parameters).cluster(Fold(Dataset(n_cells=len(points), embedding=points, seed=seed)), sizes)


@pytest.mark.parametrize("n_cells", CELL_COUNTS[:2])
@pytest.mark.parametrize("kmeans_plusplus", [False, True])
@pytest.mark.parametrize("size", [1, 2, 7, 40])
def test_starts_reach_local_optimum_and_report_inertia(n_cells, kmeans_plusplus, size):
    points, _ = make_blobs(n_cells)
    labels, inertias = HartiganSolver.from_points(points).fit_starts(
        size, 4, np.random.default_rng(0), kmeans_plusplus=kmeans_plusplus
    )
    for start_labels in labels:
        assert_local_optimum(points, start_labels, size)
    expected = np.array([compute_inertia(points, start_labels) for start_labels in labels])
    np.testing.assert_allclose(inertias / inertias[0], expected / expected[0], rtol=1e-6)


@pytest.mark.parametrize("n_cells", [6000, 40_000])
def test_subsampled_fit_reaches_full_data_local_optimum(n_cells):
    points, _ = make_blobs(n_cells)
    for size, labels in zip([2, 13], fit_kmeans(points, [2, 13]), strict=True):
        assert_local_optimum(points, labels, size)


@pytest.mark.parametrize("n_cells", CELL_COUNTS)
def test_inertia_matches_sklearn(n_cells):
    points, _ = make_blobs(n_cells)
    sizes = [2, 5, 9, 20]
    actual = [[compute_inertia(points, labels) for labels in fit_kmeans(points, sizes, seed)] for seed in range(5)]
    expected = [
        [cluster.KMeans(size, n_init=10, random_state=seed).fit(points).inertia_ for size in sizes] for seed in range(5)
    ]
    assert (np.mean(actual, axis=0) < 1.01 * np.mean(expected, axis=0)).all()


@pytest.mark.parametrize("n_cells", CELL_COUNTS)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e8)])
def test_separated_clusters_recovered_at_any_scale(n_cells, scale, offset):
    points, truth = make_blobs(n_cells, spread=10)
    (labels,) = fit_kmeans(points * scale + offset, [9], init="k-means++")
    assert metrics.adjusted_rand_score(truth, labels) == 1


@pytest.mark.parametrize("n_cells", [5, *CELL_COUNTS, 30_000])
@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_size_limited_by_distinct_cells(n_cells, init):
    points = np.full((n_cells, 3), 0.1)
    points[:3] += np.eye(3)
    (labels,) = fit_kmeans(points, [4], init=init)
    assert len(set(labels[:4])) == 4
    assert (labels[3:] == labels[3]).all()
    with pytest.raises(ValueError, match="`sizes`"):
        fit_kmeans(points, [5], init=init)


def test_random_init_is_uniform():
    # Two of the six pairs of corners of a rectangle initialize the local optimum that splits it into its long sides.
    corners = np.array([[0, 0], [0, 1], [1.2, 0], [1.2, 1]])
    labels, _ = HartiganSolver.from_points(corners).fit_starts(2, 3000, np.random.default_rng(0))
    assert np.mean(labels[:, 0] == labels[:, 2]) == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize("n_cells", CELL_COUNTS)
def test_labels_depend_on_seed_not_other_sizes(n_cells):
    points, _ = make_blobs(n_cells)
    (single_size_labels,) = fit_kmeans(points, [12])
    np.testing.assert_array_equal(single_size_labels, fit_kmeans(points, [3, 12, 15])[1])
    assert (single_size_labels != fit_kmeans(points, [12], seed=1)[0]).any()


@pytest.mark.parametrize("removed", [[7], [0, 5, 31, 59]])
def test_fold_matches_refit(removed):
    _, genes, _ = load_golden_input("toy")
    fold = Fold(Dataset(n_cells=len(genes), genes=genes), np.array(removed))
    refit_fold = Fold(Dataset(n_cells=fold.n_cells, genes=genes[fold.kept]))
    np.testing.assert_array_equal(KMeans().cluster(fold, range(2, 9)), KMeans().cluster(refit_fold, range(2, 9)))


@pytest.mark.parametrize("parameters", [{"n_starts": 0}, {"init": "best"}])
def test_invalid_parameter_raises(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        KMeans(**parameters)
