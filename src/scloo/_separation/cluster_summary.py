"""Per-cluster statistics of a clustering on the tree's graph: merge costs and the thickness of borders."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from scloo._kernels import cluster_sums, shared_neighbors
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._utils import constants
from scloo._utils.arrays import group_indices_by_label
from scloo._utils.types import Floats, Ints

_N_SMOOTHING_ITERATIONS = 2


class ClusterSummary:
    """The members, centroids and edge weights of clusters. `labels` has shape (n_points,), with -1 for unlabeled.

    A few mislabeled points add much edge weight across a border, so edge weights are summed after label propagation.
    """

    def __init__(self, graph: NeighborGraph, labels: Ints, n_clusters: int) -> None:
        self.graph = graph
        # Labels are shifted by 1, so that index 0 collects the unlabeled points.
        shifted = labels.astype(np.int32) + 1
        self.members = group_indices_by_label(shifted, n_clusters + 1)[1:]
        self.sizes = np.bincount(shifted, minlength=n_clusters + 1)[1:]
        sums = np.zeros((n_clusters + 1, graph.points.shape[1]))
        cluster_sums.sum_rows(graph.points, np.arange(len(shifted)), shifted[None], sums)
        self.centroids = sums[1:] / np.maximum(self.sizes, 1)[:, None]
        squared_norms = np.bincount(shifted, np.einsum("ij,ij->i", graph.points, graph.points), n_clusters + 1)[1:]
        self.scatter = np.maximum(squared_norms - self.sizes * (self.centroids**2).sum(axis=1), 0)
        self.squared_distances = cdist(self.centroids, self.centroids, "sqeuclidean")

        self._smoothed = _smooth_labels(graph, shifted)
        edge_weights = graph.sum_edge_weights(self._smoothed, n_clusters + 1)[1:]
        self.volumes = np.maximum(edge_weights.sum(axis=1), np.finfo(np.float32).tiny)
        self.edge_weights = edge_weights[:, 1:]
        np.fill_diagonal(self.edge_weights, 0)

    def compute_merge_costs(self) -> Floats:
        """Return the tree's cost of merging each pair of clusters, of shape (n_clusters, n_clusters)."""
        connectivities = self.edge_weights / np.sqrt(np.outer(self.volumes, self.volumes))
        return np.asarray(self.squared_distances / (connectivities + constants.CONNECTIVITY_OFFSET))

    def compute_cross_section(self, cluster: int) -> float:
        """Return the edge weight that is cut by halving `cluster` across its first principal axis."""
        members = np.flatnonzero(self._smoothed == cluster + 1)
        sample = self.graph.points[members[:: 1 + len(members) // constants.MAX_FIT_CELLS]]
        residuals = sample - sample.mean(axis=0)
        axis = np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
        projections = self.graph.points[members] @ axis
        is_upper = projections > np.median(projections)
        indicator = np.zeros(len(self._smoothed), np.float32)
        indicator[members[is_upper]] = 1
        return float((self.graph.adjacency[members[~is_upper]] @ indicator).sum())


def _smooth_labels(graph: NeighborGraph, labels: Ints) -> Ints:
    """Return `labels`, which count from 0, after label propagation on `graph`.

    A cluster that would lose at least half of its points neither loses nor gains any.
    """
    csr = (graph.adjacency.indptr, graph.adjacency.indices, graph.adjacency.data)
    smoothed = labels
    for _ in range(_N_SMOOTHING_ITERATIONS):
        smoothed = shared_neighbors.propagate_labels(*csr, smoothed, np.empty_like(smoothed))
    is_unstable = 2 * np.bincount(labels, smoothed == labels) <= np.bincount(labels)
    return np.where(is_unstable[labels] | is_unstable[smoothed], labels, smoothed)
