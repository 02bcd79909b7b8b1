"""The deduplicated embedding and k-nearest-neighbor graph on which the tree is built."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scloo._geometry.graph import compute_connectivities
from scloo._geometry.neighbors import NeighborSearch
from scloo._geometry.pca import select_pca_solver
from scloo._kernels import shared_neighbors
from scloo._utils import constants
from scloo._utils.arrays import find_duplicate_rows, normalize_scale
from scloo._utils.types import Floats, Ints, Matrix

# Covariances in more dimensions are slow to compute and poorly estimated from small clusters, so a PCA is applied.
_MAX_DIMENSIONS = 64
# Duplicates are searched for if a neighbor distance is at most this fraction of the mean distance to the last neighbor.
_DUPLICATE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class NeighborGraph:
    """An embedding and its connectivities. Duplicate cells are one point, because they would form spurious clusters."""

    points: Floats  # shape (n_points, n_features); centered float32 in [-1, 1]
    adjacency: Matrix  # symmetric CSR, weighted as by `scanpy.pp.neighbors`
    unique_indices: Ints  # per point, the index of its first cell
    inverse_indices: Ints  # per cell, the index of its point

    @classmethod
    def from_embedding(
        cls, embedding: Floats, search: NeighborSearch, neighbor_lists: tuple[Ints, Floats] | None = None
    ) -> NeighborGraph:
        """Build the graph of `embedding`, which has shape (n_cells, n_features).

        `neighbor_lists` are the indices and distances that `search` returns for it, if already computed.
        """
        points, (neighbors, distances), unique_indices, inverse_indices = _deduplicate_embedding(
            embedding, search, neighbor_lists
        )
        has_edges = len(points) > 1
        adjacency = compute_connectivities(neighbors, distances) if has_edges else sparse.csr_matrix((1, 1), dtype="f4")
        return cls(points, adjacency, unique_indices, inverse_indices)

    def sum_edge_weights(self, labels: Ints, n_labels: int | None = None) -> Floats:
        """Return the total edge weight between each pair of clusters, for `labels` of shape (n_points,).

        The result is symmetric, and its row sums are the volumes of the clusters.
        """
        weights = np.zeros((n_labels or int(labels.max()) + 1,) * 2)
        csr = (self.adjacency.indptr, self.adjacency.indices, self.adjacency.data)
        shared_neighbors.sum_edge_weights(*csr, labels.astype(np.int32, copy=False), weights)
        return weights


def _deduplicate_embedding(
    embedding: Floats, search: NeighborSearch, neighbor_lists: tuple[Ints, Floats] | None
) -> tuple[Floats, tuple[Ints, Floats], Ints, Ints]:
    """Return the distinct points, their neighbor lists, and the index arrays of `NeighborGraph`."""
    neighbors, distances = neighbor_lists or search(embedding, constants.N_NEIGHBORS)
    unique_indices: Ints = np.arange(len(embedding))
    inverse_indices = unique_indices
    if distances[:, 0].min() <= _DUPLICATE_TOLERANCE * distances[:, -1].mean():
        unique_indices, inverse_indices = find_duplicate_rows(embedding)
        embedding = embedding[unique_indices]
        has_neighbors = len(embedding) > 1
        neighbors, distances = (
            search(embedding, constants.N_NEIGHBORS) if has_neighbors else (neighbors[:1, :0], distances[:1, :0])
        )
    return _compute_coordinates(embedding, search.metric), (neighbors, distances), unique_indices, inverse_indices


def _compute_coordinates(embedding: Floats, metric: str) -> Floats:
    """Return centered, rescaled float32 coordinates in at most `_MAX_DIMENSIONS` dimensions.

    For the cosine and correlation metrics rows are normalized, so that Euclidean distance is monotonic in `metric`.
    """
    if metric in ("cosine", "correlation"):
        embedding = embedding - embedding.mean(axis=1, keepdims=True) * (metric == "correlation")
        embedding /= np.linalg.norm(embedding, axis=1, keepdims=True)
    if embedding.shape[1] > _MAX_DIMENSIONS:
        embedding = select_pca_solver(embedding).fit_transform(_MAX_DIMENSIONS)
    return normalize_scale(embedding)[0]
