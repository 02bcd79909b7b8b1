"""The cluster tree: micro-clusters are agglomerated, modularity selects a level, and a test prunes its splits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from scloo._kernels import agglomeration, shared_neighbors
from scloo._parallel.threads import raise_if_cancelled
from scloo._separation.discriminant import project_on_discriminant
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._solvers.linkage import cut_linkage
from scloo._solvers.modularity import ModularityOptimizer
from scloo._utils import constants
from scloo._utils.arrays import compute_cluster_means, group_indices_by_label
from scloo._utils.types import Bools, Floats, Ints, Matrix

# Heights are kept at least this factor above or below 1, where the default level is cut.
_HEIGHT_MARGIN = 1.001


@dataclass(frozen=True)
class ClusterTree:
    """A dendrogram whose leaves are micro-clusters. A merge at height h is undone at resolutions above 1 / h."""

    leaves: Ints  # per cell; -1 for none
    linkage: Floats  # SciPy's linkage matrix of the leaves
    leaf_sizes: Ints  # when the tree was built, so that dropping cells renames no cluster
    level_cost: float = math.nan  # the highest merge cost below the level that modularity selects; not stored

    def count_clusters(self, resolution: float) -> int:
        """Return the number of clusters at `resolution`."""
        return 1 + int(np.count_nonzero(self.linkage[:, 2] * resolution > 1))

    def cluster_leaves(self, n_clusters: int) -> Ints:
        """Return the cluster of each leaf, for at most one cluster per leaf. As in Scanpy, cluster 0 is the largest."""
        n_clusters = min(n_clusters, len(self.leaf_sizes))
        labels = cut_linkage(self.linkage, [n_clusters])[0] if n_clusters > 1 else np.zeros_like(self.leaf_sizes)
        ranks = np.argsort(-np.bincount(labels, self.leaf_sizes), kind="stable").argsort()
        return ranks[labels].astype(np.int32)

    def compute_labels(self, n_clusters: int) -> Ints:
        """Return the cluster of each cell, numbered as by `cluster_leaves`."""
        return np.append(self.cluster_leaves(n_clusters), np.int32(-1))[self.leaves]


def build_cluster_tree(graph: NeighborGraph, rng: np.random.Generator) -> ClusterTree:
    """Build the tree of the cells of `graph`."""
    leaves = find_micro_clusters(graph.adjacency, rng)
    children, costs, modularity_gains = _agglomerate(graph, leaves)
    n_merges = _select_level(modularity_gains)
    members = group_indices_by_label(leaves, len(children) + 1)
    is_split = prune_splits(graph.points, members, children, np.arange(len(children)) >= n_merges)
    linkage = _make_linkage(children, _compute_heights(costs, n_merges, is_split))

    tree = ClusterTree(leaves, linkage, np.bincount(leaves))
    leaves = _reassign_by_lda(graph, leaves, tree.cluster_leaves(tree.count_clusters(1)))[graph.inverse_indices]
    return ClusterTree(leaves, linkage, np.bincount(leaves), float(costs[: n_merges or 1].max(initial=0)) or 1.0)


def find_micro_clusters(adjacency: Matrix, rng: np.random.Generator) -> Ints:
    """Return Leiden communities that are small enough for few of them to contain two cell types."""
    resolution = math.sqrt(adjacency.shape[0]) / constants.MICRO_CLUSTER_DIVISOR
    return ModularityOptimizer(adjacency).find_communities(
        min(resolution, constants.MAX_MICRO_CLUSTER_RESOLUTION), n_iterations=2, rng=rng
    )


def _agglomerate(graph: NeighborGraph, leaves: Ints) -> tuple[Ints, Floats, Floats]:
    """Merge the leaves by squared centroid distance over connectivity, which splits off small, distinct types early.

    Returns, per merge, its two child nodes, its cost, and half the change in modularity over its resolution g, which is
    weight / g - volume * volume (Reichardt and Bornholdt 2006).
    """
    centroids, sizes = compute_cluster_means(graph.points, leaves)
    weights = graph.sum_edge_weights(leaves)
    weights /= weights.sum() or 1
    volumes = np.maximum(weights.sum(axis=1), np.finfo(np.float32).tiny)
    children, costs, edge_weights, volume_products = merge_by_cost(centroids, sizes, weights, volumes)
    return children, costs, edge_weights / constants.MODULARITY_RESOLUTION - volume_products


def merge_by_cost(
    centroids: Floats, sizes: Floats | Ints, weights: Floats, volumes: Floats
) -> tuple[Ints, Floats, Floats, Floats]:
    """Merge clusters, cheapest first. Return each merge's child nodes, cost, edge weight and product of volumes.

    Each argument has one row per cluster. The square matrix of edge `weights` and the `volumes` are overwritten.
    """
    children = np.empty((len(sizes) - 1, 2), np.int64)
    statistics = np.empty((len(sizes) - 1, 3))
    squared_distances = cdist(centroids, centroids, "sqeuclidean")
    agglomeration.agglomerate(
        squared_distances,
        weights,
        sizes.astype(np.float64),
        volumes,
        constants.CONNECTIVITY_OFFSET,
        children,
        statistics,
    )
    costs, edge_weights, volume_products = statistics.T
    return children, costs, edge_weights, volume_products


def _select_level(modularity_gains: Floats) -> int:
    """Return the lowest number of merges whose modularity is within the tolerance of the highest."""
    modularities = np.concatenate([[0], np.cumsum(modularity_gains)])
    return int(np.argmax(modularities >= modularities.max() - constants.MODULARITY_TOLERANCE))


def prune_splits(points: Floats, leaf_members: Sequence[Ints], children: Ints, is_candidate: Bools) -> Bools:
    """Return which of the merges in `is_candidate` are undone by the pruned tree with the highest total evidence.

    A split without evidence of its own is kept if the splits below it make up for that, so that a mixed branch cannot
    hide the types inside it. `leaf_members` holds each leaf's row indices into `points`.
    """
    n_leaves = len(children) + 1
    members = dict(enumerate(leaf_members))
    evidence = np.zeros(n_leaves + len(children))
    for index, (first, second) in enumerate(children):
        groups = members.pop(first), members.pop(second)
        members[n_leaves + index] = np.concatenate(groups)
        if is_candidate[index]:
            raise_if_cancelled()
            total = compute_split_evidence(points, *groups) + evidence[first] + evidence[second]
            evidence[n_leaves + index] = max(total, 0)
    is_split = evidence > 0
    for index in reversed(range(len(children))):
        is_split[children[index]] &= is_split[n_leaves + index]
    return is_split[n_leaves:]


def compute_split_evidence(points: Floats, first: Ints, second: Ints) -> float:
    """Return the evidence that the rows `first` and `second` of `points` are two populations; it is negative for one.

    This is the difference in integrated classification likelihood (Biernacki et al. 2000) between two Gaussians and
    one, on the leave-one-out discriminant axis. Per cell, cutting a Gaussian loses likelihood, and cutting a uniform
    distribution gains none.
    """
    n_cells = len(first) + len(second)
    # The BIC penalty for a second mean and a mixing proportion.
    penalty = math.log(n_cells)
    if min(len(first), len(second)) < constants.MIN_CLUSTER_SIZE:
        return -penalty
    projection = project_on_discriminant(points, first, second)
    return n_cells * (projection.information - projection.label_entropy) - penalty


def _compute_heights(costs: Floats, n_merges: int, is_split: Bools) -> Floats:
    """Return monotonic heights that exceed 1 exactly where `is_split`.

    Costs on either side of the level after `n_merges` are relative to the nearest one, so that the next coarser and
    finer levels lie at the same resolutions in any dataset.
    """
    costs = np.maximum.accumulate(np.maximum(costs, np.finfo(np.float32).tiny))
    below, above = np.split(costs, [n_merges])
    heights = np.concatenate([below / below[-1:], above / above[:1]])
    return np.where(is_split, heights * _HEIGHT_MARGIN, np.minimum(heights, 1) / _HEIGHT_MARGIN)


def _make_linkage(children: Ints, heights: Floats) -> Floats:
    """Return SciPy's linkage matrix, sorted by height, for merges that are no lower than their children."""
    n_leaves = len(children) + 1
    leaf_counts = np.ones(n_leaves + len(children))
    for index, nodes in enumerate(children):
        leaf_counts[n_leaves + index] = leaf_counts[nodes].sum()
    order = np.argsort(heights, kind="stable")
    new_nodes = np.concatenate([np.arange(n_leaves), n_leaves + order.argsort()])
    return np.column_stack([new_nodes[children].astype(np.float64), heights, leaf_counts[n_leaves:]])[order]


def _reassign_by_lda(graph: NeighborGraph, leaves: Ints, leaf_clusters: Ints) -> Ints:
    """Move each point to a neighbor's leaf if linear discriminant analysis prefers that leaf's cluster.

    A micro-cluster assigns a cell by a few neighbors, whereas a centroid uses all cells of the cluster.
    """
    points = graph.points
    centroids, sizes = compute_cluster_means(points, leaf_clusters[leaves])
    residuals = points - centroids.astype(np.float32)[leaf_clusters[leaves]]
    covariance = (residuals.T @ residuals).astype(np.float64) / len(points)
    covariance += np.eye(len(covariance)) * (constants.COVARIANCE_SHRINKAGE * covariance.diagonal().mean() or 1)
    axes = np.linalg.solve(covariance, centroids.T).T
    offsets = np.log(sizes) - np.einsum("ij,ij->i", centroids, axes) / 2

    moved = leaves.copy()
    csr = (graph.adjacency.indptr, graph.adjacency.indices)
    shared_neighbors.assign_by_linear_score(
        *csr, leaves, points, axes[leaf_clusters].astype(np.float32, order="C"), offsets[leaf_clusters], moved
    )
    # A leaf that would become too small keeps its points.
    while True:
        is_small = np.bincount(moved, minlength=len(leaf_clusters)) < constants.MIN_CLUSTER_SIZE
        is_reverted = is_small[leaves] & (moved != leaves)
        if not is_reverted.any():
            return moved
        moved[is_reverted] = leaves[is_reverted]
