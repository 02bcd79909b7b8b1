import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_score

from scloo import metrics
from scloo._geometry.distance_statistics import (
    compute_distance_statistics,
    compute_partial_distance_sums,
    find_exact_neighbors,
)
from scloo._geometry.label_matrix import LabelMatrix
from scloo._geometry.metric_space import MetricSpace
from scloo._parallel.threads import use_threads
from support import naive_measures
from support.blobs import make_cell_types
from support.datasets import GOLDEN_DIRECTORY

SCIPY_NAMES = {"euclidean": "euclidean", "manhattan": "cityblock", "cosine": "cosine", "correlation": "correlation"}


@pytest.mark.parametrize("path", sorted(GOLDEN_DIRECTORY.glob("measures/measures_*.json")), ids=lambda path: path.stem)
def test_golden_values(path):
    case = json.loads(path.read_text())
    X = case["X"]
    labels = case["labels"]
    truth = case["truth"]
    folds = list(zip(case["removed"], case["fold_labels"], strict=True))
    conventions = case["singleton_conventions"]
    expected = case["paper"] | {"BHI": conventions["BHI_zero"], "BSI": conventions["BSI_zero"]}
    if expected["SW"] == "undefined":
        expected["SW"] = case["sclvalid"]["SW"]
    actual = {
        "AD": metrics.average_distance(X, labels, folds),
        "ADM": metrics.average_distance_between_means(X, labels, folds),
        "APN": metrics.average_non_overlap(labels, folds),
        "ARI": metrics.adjusted_rand_index(labels, truth),
        "BHI": metrics.biological_homogeneity(labels, truth),
        "BSI": metrics.biological_stability(labels, truth, folds),
        "CN": metrics.connectivity(X, labels, n_neighbors=5),
        "CN10": metrics.connectivity(X, labels),
        "DI": metrics.dunn_index(X, labels),
        "IGP": metrics.in_group_proportion(X, labels),
        "SW": metrics.silhouette_width(X, labels),
    }
    expected = {name: np.nan if value == "undefined" else value for name, value in expected.items()}
    assert actual == pytest.approx(expected, abs=1e-9, rel=0, nan_ok=True)


@given(
    seed=st.integers(0, 2**32),
    n_cells=st.integers(5, 30),
    n_features=st.sampled_from([3, 6, 40]),
    metric=st.sampled_from(list(SCIPY_NAMES)),
    on_grid=st.booleans(),
)
def test_measures_match_naive_implementations(seed, n_cells, n_features, metric, on_grid):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 4, (n_cells, n_features)).astype(float) if on_grid else rng.normal(size=(n_cells, n_features))
    X[:, 0] = 5
    distances = cdist(X, X, SCIPY_NAMES[metric])
    distances[distances < 1e-12] = 0
    truth = rng.integers(0, 4, n_cells)
    labels = np.array([rng.integers(0, k, n_cells) for k in (1, 2, 4, n_cells)])
    removals = [rng.choice(n_cells, size, replace=False) for size in (0, 1, n_cells // 3)]
    folds = [(cells, rng.integers(0, 4, (len(labels), n_cells - len(cells)))) for cells in removals]

    table = metrics.evaluate(X, labels, folds=folds, reference=truth, metric=metric)
    for clustering, row in enumerate(labels):
        clustering_folds = [(cells, fold_labels[clustering]) for cells, fold_labels in folds]
        terms = pd.DataFrame(
            [naive_measures.compute_fold_measures(X, distances, row, truth, *fold) for fold in clustering_folds]
        )
        overall, clusters, cells = naive_measures.compute_stability(row, clustering_folds)
        expected = naive_measures.compute_full_data_measures(distances, row, truth) | dict(terms.mean())
        expected["ARI"] = adjusted_rand_score(truth, row)
        expected["stability"] = overall
        expected["fold_ari"] = np.mean(
            [adjusted_rand_score(np.delete(row, removed), fold_labels) for removed, fold_labels in clustering_folds]
        )
        assert dict(table.loc[clustering, list(expected)]) == pytest.approx(expected, abs=1e-9, nan_ok=True)
        _, actual_clusters, actual_cells = metrics.stability(row, clustering_folds)
        assert_allclose(actual_clusters, clusters, atol=1e-12)
        assert_allclose(actual_cells, cells, atol=1e-6)


@pytest.mark.parametrize("metric", SCIPY_NAMES)
@pytest.mark.parametrize("n_threads", [1, 3])
def test_tiled_statistics_match_full_matrix(metric, n_threads):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 5)) + 4 * rng.integers(0, 2, (700, 5))
    labels = np.array([X[:, 0] > 2, np.digitize(X[:, 1], [0, 2, 4]), rng.integers(0, 9, 700)]).astype(int)
    distances = cdist(X, X, SCIPY_NAMES[metric])
    label_matrix = LabelMatrix.from_labels(labels)
    space = MetricSpace(X, metric)
    one_hot = np.hstack([np.eye(row.max() + 1)[row] for row in labels])
    same_cluster_masks = labels[:, :, None] == labels[:, None]

    with use_threads(n_threads):
        statistics = compute_distance_statistics(space, label_matrix, 10)
        neighbors = find_exact_neighbors(space, 10)[0]
    assert_allclose(statistics.distance_sums, distances @ one_hot, rtol=1e-10)
    assert_allclose(statistics.separation, [distances[~mask].min() for mask in same_cluster_masks], rtol=1e-9)
    assert_allclose(statistics.diameter, [distances[mask].max() for mask in same_cluster_masks], rtol=1e-9)
    assert_array_equal(statistics.neighbors, np.argsort(distances, axis=1)[:, 1:11])
    assert_array_equal(neighbors, statistics.neighbors)
    sources = np.arange(0, 700, 3)
    targets = np.arange(1, 700, 2)
    expected = distances[np.ix_(targets, sources)] @ one_hot[sources]
    assert_allclose(compute_partial_distance_sums(space, label_matrix, sources, targets), expected, rtol=1e-10)


def test_distances_precise_at_large_offsets():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], 20)
    X = rng.normal(size=(60, 4)) + np.array([1e8, 1e8 + 5, -1e8])[labels, None]
    assert_allclose(MetricSpace(X).compute_distance_matrix(), cdist(X, X), rtol=1e-7)
    expected = silhouette_score(cdist(X, X), labels, metric="precomputed")
    assert metrics.silhouette_width(X, labels) == pytest.approx(expected, abs=1e-6)


def test_input_types_equivalent():
    rng = np.random.default_rng(0)
    X = rng.poisson(1, (40, 6))
    labels = rng.integers(0, 3, 40)
    expected = silhouette_score(X, labels)
    named_labels = pd.Series(pd.Categorical.from_codes(labels, ["T", "B", "NK", "unused"]), index=np.arange(40) + 100)
    for points in (X, sparse.csc_matrix(X), np.asfortranarray(X, np.float32), pd.DataFrame(X)):
        assert metrics.silhouette_width(points, named_labels) == pytest.approx(expected)


def test_external_measures_ignore_unlabeled_cells():
    rng = np.random.default_rng(0)
    labels, truth, fold_labels = rng.integers(0, 3, (3, 30))
    partial_reference = [None] * 10 + [str(group) for group in truth[10:]]
    actual = metrics.evaluate(
        None, labels, reference=partial_reference, folds=[([29], fold_labels[:29])], measures="external"
    )
    expected = metrics.evaluate(
        None, labels[10:], reference=truth[10:], folds=[([19], fold_labels[10:29])], measures="external"
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.dunn_index([[0], [1]], [0, 1, 1]), "one row per label"),
        (lambda: metrics.dunn_index([[0], [np.nan]], [0, 1]), "NaN"),
        (lambda: metrics.dunn_index([[0], [1]], [0, None]), "no label for 1"),
        (lambda: metrics.dunn_index([[0], [1]], [0, 1], metric="euclidian"), "Did you mean 'euclidean'"),
        (lambda: metrics.dunn_index([[0.1] * 3, [1, 2, 3]], [0, 1], metric="correlation"), "constant"),
        (lambda: metrics.average_non_overlap([0, 1, 1], [([0], [0, 1, 1])]), "one label per cell"),
        (lambda: metrics.average_non_overlap([0, 1, 1], [([3], [0, 1])]), "positions"),
        (lambda: metrics.average_non_overlap([0, 1, 1], []), "empty"),
        (lambda: metrics.evaluate(None, [0, 1], measures="SW"), "needs `X`"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_misaligned_pandas_indices_raise():
    adata = make_cell_types(5)
    labels = adata.obs["truth"]
    assert metrics.adjusted_rand_index(labels, labels.reset_index(drop=True)) == 1
    with pytest.raises(ValueError, match="different orders"):
        metrics.adjusted_rand_index(labels, labels[::-1])
    with pytest.raises(ValueError, match="different orders"):
        metrics.evaluate(adata.to_df(), {"mine": labels[::-1]})


def test_anndata_input_raises():
    adata = make_cell_types(5)
    with pytest.raises(TypeError, match="not an AnnData"):
        metrics.silhouette_width(adata, adata.obs["truth"])


def test_separation_high_only_for_density_gap():
    points = np.random.default_rng(0).normal(size=(1000, 30))
    halves = (points[:, 0] > 0).astype(int)
    slices = np.digitize(points[:, 0], [-1, 0, 1])
    assert metrics.evaluate(points, [halves, slices], measures="separation")["separation"].max() < 0.1
    points[:, 0] += 8 * halves
    assert metrics.evaluate(points, halves, measures="separation").iloc[0, 0] > 0.9


def test_gap_standardized_and_duplicate_invariant():
    labels = np.repeat([0, 1, 2], 500)
    points = np.random.default_rng(0).normal(size=(1500, 4)) + np.outer(np.array([0, 6, 30])[labels], [1, 0, 0, 0])
    original, duplicated = (
        metrics.evaluate(np.tile(points, (n_copies, 1)), np.tile(labels, n_copies), measures=["gap", "separation"])
        for n_copies in (1, 2)
    )
    assert original["gap"].iloc[0] == pytest.approx(6, rel=0.05)
    assert_allclose(duplicated, original)
