"""`ModularityOptimizer` against igraph on the graph of `kang_pbmc`: time, modularity and ARI between seeds."""

import time
from itertools import pairwise

import igraph
import labelled
import numpy as np
import scanpy as sc
from scipy import sparse

from scloo._geometry.graph import compute_connectivities
from scloo._geometry.neighbors import NeighborSearch
from scloo._solvers.modularity import ModularityOptimizer
from scloo.metrics import adjusted_rand_index

N_SEEDS = 30


def main():
    adata = labelled.preprocess_counts(labelled.read_dataset("kang_pbmc"))
    sc.pp.pca(adata)
    graph = compute_connectivities(*NeighborSearch(adata.n_obs, "euclidean")(adata.obsm["X_pca"], 14))
    edges = sparse.triu(graph)
    solver = ModularityOptimizer(graph)
    rng = np.random.default_rng(0)
    network = igraph.Graph(adata.n_obs, np.column_stack([edges.row, edges.col]))
    weights = (2 * edges.data).tolist()
    for name, cluster in {
        "Leiden, igraph": lambda: network.community_leiden("modularity", weights, n_iterations=2).membership,
        "Leiden, scloo": lambda: solver.find_communities(1, 2, rng),
        "Louvain, igraph": lambda: network.community_multilevel(weights).membership,
        "Louvain, scloo": lambda: solver.find_communities(1, 1, rng, refine=False),
    }.items():
        cluster()
        start = time.perf_counter()
        runs = [cluster() for _ in range(N_SEEDS)]
        milliseconds = 1000 * (time.perf_counter() - start) / N_SEEDS
        modularity = np.mean([network.modularity(labels, weights) for labels in runs])
        mean_ari = np.mean([adjusted_rand_index(*pair) for pair in pairwise(runs)])
        print(f"{name:16}{milliseconds:5.0f} ms, modularity {modularity:.4f}, ARI between seeds {mean_ari:.2f}")


if __name__ == "__main__":
    main()
