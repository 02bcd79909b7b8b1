import random
from functools import partial

import igraph
import numpy as np
import pytest
import scanpy as sc
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scloo._geometry.graph import symmetrize_graph
from scloo._solvers.modularity import ModularityOptimizer
from scloo.metrics import adjusted_rand_index

PBMC = symmetrize_graph(sc.datasets.pbmc68k_reduced().obsp["connectivities"])
N_SEEDS = 40


def compute_modularity(graph, labels, resolution):
    weights = graph.toarray().astype(np.float64)
    expected = np.outer(weights.sum(axis=0), weights.sum(axis=0)) / weights.sum()
    return ((weights - resolution * expected) * (labels[:, None] == labels)).sum() / weights.sum()


def cluster_with_igraph(resolution, is_leiden):
    network = igraph.Graph.Weighted_Adjacency(2 * PBMC.toarray(), "undirected")
    igraph.set_random_number_generator(random.Random(0))
    try:
        leiden = partial(network.community_leiden, "modularity", n_iterations=2)
        detect = leiden if is_leiden else network.community_multilevel
        clusterings = [detect(weights="weight", resolution=resolution) for _ in range(N_SEEDS)]
    finally:
        igraph.set_random_number_generator(random)
    return [np.array(clustering.membership) for clustering in clusterings]


@pytest.mark.parametrize("resolution", [0.1, 1, 3])
@pytest.mark.parametrize("is_leiden", [True, False], ids=["Leiden", "Louvain"])
@pytest.mark.parametrize("in_blocks", [False, True], ids=["small", "large"])
def test_modularity_size_and_seed_variation_match_igraph(resolution, is_leiden, in_blocks, monkeypatch):
    if in_blocks:
        monkeypatch.setattr("scloo._utils.size_thresholds.MAX_CELLS_FULL_SHUFFLE", 200)
        monkeypatch.setattr("scloo._solvers.modularity._NODES_PER_BLOCK", 32)
    solver = ModularityOptimizer(PBMC)
    generators = np.random.default_rng(0).spawn(N_SEEDS)
    scloo_runs = [solver.find_communities(resolution, 1 + is_leiden, rng, refine=is_leiden) for rng in generators]
    igraph_runs = cluster_with_igraph(resolution, is_leiden)
    for statistic, tolerance in [
        (lambda runs, i: compute_modularity(PBMC, runs[i], resolution), 0.002),
        (lambda runs, i: runs[i].max(), 0.7),
        (lambda runs, i: adjusted_rand_index(runs[i], runs[i - 1]), 0.04),
    ]:
        actual, expected = (np.mean([statistic(runs, i) for i in range(N_SEEDS)]) for runs in (scloo_runs, igraph_runs))
        assert actual == pytest.approx(expected, abs=tolerance)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(2, 25), st.floats(0.05, 1), st.sampled_from([0.01, 0.5, 1, 4, 200]), st.integers(0, 1000))
def test_converged_communities_connected_and_locally_optimal(n_nodes, density, resolution, seed):
    rng = np.random.default_rng(seed)
    weights = (rng.random((n_nodes, n_nodes)) < density) * rng.integers(1, 4, (n_nodes, n_nodes))
    weights[0, 1] = 1
    graph = symmetrize_graph(sparse.csr_array(weights))
    labels = ModularityOptimizer(graph).find_communities(resolution, -1, rng)
    internal_edges = graph.toarray() * (labels[:, None] == labels)
    assert connected_components(internal_edges)[0] == labels.max() + 1
    single_moves = (
        np.where(np.arange(n_nodes) == node, label, labels) for node in range(n_nodes) for label in {*labels, n_nodes}
    )
    assert (
        max(compute_modularity(graph, moved, resolution) for moved in single_moves)
        <= compute_modularity(graph, labels, resolution) + 1e-6
    )


def test_edgeless_graph_yields_singletons():
    solver = ModularityOptimizer(sparse.csr_array((3, 3), dtype=np.float32))
    assert solver.find_communities(1, 2, np.random.default_rng(0)).tolist() == [0, 1, 2]


def test_symmetrize_graph_drops_loops_and_zeros():
    graph = sparse.csr_array(([5.0, 1, 0, 3, 4], [0, 1, 2, 0, 2], [0, 3, 5, 5]))
    assert symmetrize_graph(graph).toarray().tolist() == [[0, 2, 0], [2, 0, 2], [0, 2, 0]]
    assert symmetrize_graph(graph).nnz == 4
