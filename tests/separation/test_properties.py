"""Invariances of the separation statistics, and cases with a known answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import special_ortho_group
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from scloo._geometry.neighbors import NeighborSearch
from scloo._separation.cluster_tree import build_cluster_tree
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._separation.pairwise_separation import ClusterPairTester
from support import simulate

NUMERIC_COLUMNS = ["strength", "deviations", "depth", "pvals_adj"]


def make_tester(points):
    graph = NeighborGraph.from_embedding(points, NeighborSearch(len(points), "euclidean"))
    return ClusterPairTester(graph, build_cluster_tree(graph, np.random.default_rng(0)))


def compute_borders(points, labels, names=None):
    statistics = make_tester(points)(labels)
    names = np.arange(labels.max() + 1) if names is None else names
    pairs = [tuple(sorted(pair)) for pair in zip(names[statistics.a], names[statistics.b], strict=True)]
    columns = {name: getattr(statistics, name) for name in ["kind", *NUMERIC_COLUMNS]}
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(pairs)).sort_index()


def compute_tree_labels(points):
    tree = build_cluster_tree(
        NeighborGraph.from_embedding(points, NeighborSearch(len(points), "euclidean")), np.random.default_rng(0)
    )
    return tree.compute_labels(tree.count_clusters(1))


def compute_kmeans_labels(points, n_clusters):
    return KMeans(n_clusters, n_init=1, random_state=0).fit_predict(points)


@pytest.fixture(scope="module")
def mixture():
    """Points, labels and borders. Groups 0 and 1 have one distribution, 2 overlaps them, and 3 is distant."""
    labels = np.repeat(np.arange(4), [100, 90, 120, 60])
    centers = np.zeros((4, 10))
    centers[2, 0] = 3.5
    centers[3, 0] = 16
    points = centers[labels] + np.random.default_rng(0).normal(size=(len(labels), 10))
    return points, labels, compute_borders(points, labels)


def test_border_kinds_are_classified(mixture):
    kinds = mixture[2]["kind"]
    assert (kinds[0, 1], kinds[2, 3]) == ("none", "gap")
    assert set(kinds.drop([(0, 1), (2, 3)])) == {"gradient"}


@pytest.mark.parametrize("permutation", [[3, 2, 1, 0], [2, 0, 3, 1]])
def test_invariant_to_label_permutation(mixture, permutation):
    points, labels, expected = mixture
    pd.testing.assert_frame_equal(
        compute_borders(points, np.array(permutation)[labels], np.argsort(permutation)), expected, rtol=1e-5
    )


TRANSFORMS = {
    "tiny": lambda points: points * 1e-9,
    "huge": lambda points: points * 1e9,
    "shifted": lambda points: points + 1e5,
    "rotated": lambda points: points @ special_ortho_group.rvs(10, random_state=0),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_invariant_to_scale_translation_and_rotation(mixture, transform):
    points, labels, expected = mixture
    pd.testing.assert_frame_equal(
        compute_borders(TRANSFORMS[transform](points), labels), expected, rtol=1e-3, atol=1e-6
    )
    assert adjusted_rand_score(compute_tree_labels(TRANSFORMS[transform](points)), compute_tree_labels(points)) > 0.98


def test_effect_sizes_invariant_to_cell_order(mixture):
    points, labels, expected = mixture
    order = np.random.default_rng(0).permutation(len(labels))
    columns = ["kind", "deviations"]
    pd.testing.assert_frame_equal(compute_borders(points[order], labels[order])[columns], expected[columns], rtol=1e-3)


def test_invariant_to_duplicate_cells(mixture):
    points, labels, expected = mixture
    cells = np.concatenate([np.arange(len(labels)), np.arange(0, len(labels), 2), np.full(40, 7)])
    pd.testing.assert_frame_equal(compute_borders(points[cells], labels[cells]), expected, rtol=1e-4)
    np.testing.assert_array_equal(
        *(
            pd.factorize(tree_labels)[0]
            for tree_labels in (compute_tree_labels(points[cells]), compute_tree_labels(points)[cells])
        )
    )


@pytest.mark.parametrize(("n_cells", "n_features", "stretch"), [(60, 50, 1), (400, 50, 1), (400, 2, 1), (400, 10, 5)])
def test_partitioned_gaussian_has_no_gap(n_cells, n_features, stretch):
    n_with_gap = n_split = 0
    for seed in range(20):
        points = np.random.default_rng(seed).normal(size=(n_cells, n_features))
        points[:, 0] *= stretch
        n_with_gap += "gap" in set(compute_borders(points, compute_kmeans_labels(points, 2 + seed % 5))["kind"])
        n_split += compute_tree_labels(points).max() > 0
    assert n_with_gap <= 1
    assert n_split <= 1


def test_rare_distant_cluster_has_gap():
    labels = np.repeat([0, 1], [2000, 15])
    kinds = []
    for seed in range(20):
        points = np.random.default_rng(seed).normal(size=(len(labels), 30))
        points[labels == 1, 0] += 7
        kinds.append(compute_borders(points, labels)["kind"].item())
    assert kinds.count("gap") >= 18


def test_intermediate_cluster_removes_gap():
    points = np.random.default_rng(0).normal(size=(900, 5))
    points[:, 0] = np.linspace(0, 30, 900)
    ends = np.repeat([0, -1, 1], 300)
    assert "gap" not in set(compute_borders(points, ends % 3)["kind"])
    assert compute_borders(points[ends >= 0], ends[ends >= 0])["kind"].item() == "gap"


@pytest.mark.parametrize("shape", ["line", "curve", "branch", "cycle"])
def test_trajectory_has_no_gap(shape):
    for seed in range(2):
        points = PCA(30, random_state=0).fit_transform(
            simulate.simulate_trajectory(shape, 600, n_genes=400, seed=seed).X.toarray()
        )
        for labels in (compute_kmeans_labels(points, 2), compute_kmeans_labels(points, 6), compute_tree_labels(points)):
            assert not make_tester(points)(labels).is_gap.any()


@pytest.mark.parametrize(("arm_length", "radius"), [(40, 6.4), (25, 5), (60, 10)])
def test_bent_continuum_has_no_gap(arm_length, radius):
    for rng in map(np.random.default_rng, range(3)):
        half_bend = np.pi * radius / 2
        position = rng.uniform(-1, 1, 800) * (arm_length + half_bend)
        angle = np.clip(position, -half_bend, half_bend) / radius
        points = rng.normal(size=(800, 5))
        points[:, 0] += radius * np.cos(angle) - np.maximum(np.abs(position) - half_bend, 0)
        points[:, 1] += radius * np.sin(angle)
        for labels in ((position > 0).astype(int), compute_tree_labels(points)):
            assert not make_tester(points)(labels).is_gap.any()


def test_small_bridging_cluster_does_not_hide_gap():
    labels = np.repeat([0, 1, 2], [600, 600, 30])
    points = np.random.default_rng(0).normal(size=(len(labels), 10))
    points[:, 0] += np.concatenate([np.repeat([0, 14], 600), np.linspace(2, 12, 30)])
    assert compute_borders(points, labels)["kind"][0, 1] == "gap"


def test_borders_of_pick_have_strength_above_one():
    points = simulate.simulate_atlas(20, 4).obsm["X_latent"]
    assert compute_borders(points, compute_tree_labels(points))["strength"].min() > 1
