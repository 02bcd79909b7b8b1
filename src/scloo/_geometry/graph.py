"""The weighted neighbor graph of `scanpy.pp.neighbors`, without UMAP's long JIT compilation."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from scloo._utils.types import Floats, Ints, Matrix

_NEWTON_STEPS = 8
# In units of 1 / mean distance. UMAP likewise bounds its bandwidth below by 0.001 times the mean distance.
_MAX_DECAY_RATE = 1000


def compute_connectivities(neighbors: Ints, distances: Floats) -> Matrix:
    """Return UMAP's fuzzy simplicial set as float32 CSR. Inputs are (n_cells, n_neighbors), excluding self."""
    n_cells, n_neighbors = neighbors.shape
    indptr = np.arange(0, neighbors.size + 1, n_neighbors, dtype=np.int32)
    weights = _compute_membership_strengths(np.ascontiguousarray(distances.T)).T.ravel()
    directed = sparse.csr_matrix((weights, neighbors.astype(np.int32).ravel(), indptr), (n_cells, n_cells))
    directed.sort_indices()
    reverse = directed.T.tocsr()
    return directed + reverse - directed.multiply(reverse)


def symmetrize_graph(graph: Matrix) -> Matrix:
    """Return the mean of `graph` and its transpose as float32 CSR, without self-loops or explicit zeros."""
    upper = (sparse.triu(graph, 1, format="csr") + sparse.tril(graph, -1).T).astype(np.float32) / 2
    return upper + upper.T


def _compute_membership_strengths(distances: Floats) -> Floats:
    """Return UMAP's membership strengths for `distances` of shape (n_neighbors, n_cells).

    Weights decay exponentially beyond the nearest neighbor, at the rate at which they sum to log2(n_neighbors + 1).
    """
    n_with_self = len(distances) + 1
    min_distance = np.where(distances > 0, distances, np.inf).min(axis=0)
    mean_distance = distances.sum(axis=0) / n_with_self
    excess = (np.maximum(distances - min_distance, 0) / np.where(mean_distance > 0, mean_distance, 1)).astype(
        np.float32
    )
    rate = np.zeros(excess.shape[1], np.float32)
    # The log of the sum is convex in the rate, so Newton's method converges from below without overshooting.
    for _ in range(_NEWTON_STEPS):
        weights = np.exp(-rate * excess)
        total = weights.sum(axis=0)
        slope = np.einsum("ij,ij->j", weights, excess)
        step = np.log(total / np.float32(np.log2(n_with_self))) * total / np.maximum(slope, 1e-20)
        rate = np.clip(rate + step, 0, _MAX_DECAY_RATE)
    return np.asarray(np.exp(-rate * excess))
