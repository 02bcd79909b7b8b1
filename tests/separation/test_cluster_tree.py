"""The cluster tree, compared with naive implementations."""

from itertools import combinations

import igraph
import numpy as np
import pytest
from scipy import stats
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

from scloo._geometry.neighbors import NeighborSearch
from scloo._separation import cluster_tree
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._utils import constants


def build_graph(points):
    return NeighborGraph.from_embedding(points, NeighborSearch(len(points), "euclidean"))


def make_mixture(seed):
    """Return the points and labels of nine groups with varying overlap."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(9), [5, 10, 15, 20, 30, 30, 40, 50, 60])).astype(np.int32)
    return rng.normal(0, 1.8, (9, 5))[labels] + rng.normal(size=(len(labels), 5)), labels


def compute_modularity(graph, labels, resolution=1):
    network = igraph.Graph.Weighted_Adjacency(graph.adjacency.toarray().tolist(), mode="undirected")
    return network.modularity(labels.tolist(), "weight", resolution)


def compute_merge_cost(graph, first, second):
    adjacency = graph.adjacency.toarray().astype(float)
    squared_distance = ((graph.points[first].mean(axis=0) - graph.points[second].mean(axis=0)) ** 2).sum()
    connectivity = adjacency[first][:, second].sum() / np.sqrt(adjacency[first].sum() * adjacency[second].sum())
    return squared_distance / (connectivity + constants.CONNECTIVITY_OFFSET)


@pytest.mark.parametrize("seed", range(4))
def test_agglomeration_matches_greedy_search_and_igraph_modularity(seed):
    points, labels = make_mixture(seed)
    graph = build_graph(points)
    resolution = constants.MODULARITY_RESOLUTION
    for node, (children, cost, gain) in enumerate(zip(*cluster_tree._agglomerate(graph, labels), strict=True), 9):
        costs = {(a, b): compute_merge_cost(graph, labels == a, labels == b) for a, b in combinations(set(labels), 2)}
        assert set(children) == set(min(costs, key=costs.get))
        assert cost == pytest.approx(min(costs.values()), rel=1e-4)
        before = compute_modularity(graph, labels, resolution)
        labels = np.where(np.isin(labels, children), node, labels)
        assert 2 * resolution * gain == pytest.approx(compute_modularity(graph, labels, resolution) - before, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_tree_cuts_match_scipy(seed):
    tree = cluster_tree.build_cluster_tree(build_graph(make_mixture(seed)[0]), np.random.default_rng(0))
    assert hierarchy.is_valid_linkage(tree.linkage)
    assert hierarchy.is_monotonic(tree.linkage)
    for resolution in (0.1, 0.5, 1, 2, 10):
        expected = hierarchy.fcluster(tree.linkage, 1 / resolution, "distance")[tree.leaves]
        labels = tree.compute_labels(tree.count_clusters(resolution))
        assert adjusted_rand_score(labels, expected) == 1
        assert (np.diff(np.bincount(labels)) <= 0).all()


def test_split_evidence_matches_classification_likelihood():
    values = np.random.default_rng(0).normal(np.repeat([0, 6], [300, 100]))
    groups = np.split(np.arange(400), [300])
    means = np.repeat([values[group].mean() for group in groups], [300, 100])
    two = stats.norm.logpdf(values, means, (values - means).std()).sum() + 300 * np.log(0.75) + 100 * np.log(0.25)
    one = stats.norm.logpdf(values, values.mean(), values.std()).sum()
    evidence = cluster_tree.compute_split_evidence(values[:, None], *groups)
    assert evidence == pytest.approx(two - one - np.log(400), abs=4)


@pytest.mark.parametrize("distribution", ["normal", "uniform", "laplace"])
@pytest.mark.parametrize("quantile", [0.1, 0.3, 0.5])
def test_cut_through_one_population_has_no_evidence(distribution, quantile):
    n_positive = 0
    for seed in range(40):
        points = getattr(np.random.default_rng(seed), distribution)(size=(400, 5))
        groups = np.split(points[:, 0].argsort(), [int(400 * quantile)])
        n_positive += cluster_tree.compute_split_evidence(points, *groups) > 0
    assert n_positive <= 2 + 6 * (distribution != "normal")
