"""Array operations shared by several layers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, sparse

from scloo._utils.types import Array, Floats, Ints, Matrix

# Rows are duplicates if their hashes differ by at most this fraction of the range of all hashes.
_DUPLICATE_TOLERANCE = 1e-11
_CHUNK_ROWS = 4096
_QR_BLOCK_SIZE = 32


def as_dense(matrix: Matrix) -> Floats:
    """Return `matrix` as a C-ordered float64 array."""
    is_sparse = sparse.issparse(matrix)
    return np.ascontiguousarray(matrix.astype(np.float64, copy=False).toarray() if is_sparse else matrix, np.float64)


def safe_divide(numerator: Array, denominator: Array, fill_value: float = 0.0) -> Floats:
    """Divide elementwise, returning `fill_value` where `denominator` is zero."""
    out = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), fill_value)
    np.divide(numerator, denominator, out=out, where=denominator != 0)
    return out


def make_indicator_matrix(labels: Ints, n_clusters: int | None = None, dtype: Any = np.float64) -> Matrix:
    """Return the sparse cluster membership matrix, (n_clusters, n_cells).

    `labels` is (n_cells,), or (n_clusterings, n_cells) with disjoint cluster codes in each row.
    """
    cell_labels = np.atleast_2d(labels).T
    indptr = np.arange(0, labels.size + 1, cell_labels.shape[1])
    shape = n_clusters or int(labels.max()) + 1, len(cell_labels)
    return sparse.csc_array((np.ones(labels.size, dtype), cell_labels.ravel(), indptr), shape=shape)


def compute_cluster_means(points: Floats, labels: Ints, n_clusters: int | None = None) -> tuple[Floats, Floats]:
    """Return the cluster means, (n_clusters, n_features), and sizes, for `labels` as in `make_indicator_matrix`."""
    sizes = np.bincount(labels.ravel(), minlength=n_clusters or 0).astype(np.float64)
    return make_indicator_matrix(labels, len(sizes), points.dtype) @ points / sizes[:, None], sizes


def find_duplicate_rows(points: Floats) -> tuple[Ints, Ints]:
    """Return the first index of each distinct row, up to rounding, and the inverse mapping, (n_rows,)."""
    hashes = points @ np.cos(np.arange(points.shape[1]))
    order = np.argsort(hashes, kind="stable")
    is_new = np.diff(hashes[order], prepend=-np.inf) > _DUPLICATE_TOLERANCE * np.ptp(hashes)
    first_indices = np.empty(len(points), np.int64)
    first_indices[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    unique_indices, inverse = np.unique(first_indices, return_inverse=True)
    return unique_indices, inverse


def split_into_chunks(cells: Ints, chunk_size: int) -> list[Ints]:
    """Split `cells` into consecutive chunks of at most `chunk_size` elements."""
    return [cells[start : start + chunk_size] for start in range(0, len(cells), chunk_size)]


def group_indices_by_label(labels: Ints, n_labels: int) -> list[Ints]:
    """Return the ascending indices of each label from 0 to `n_labels` - 1."""
    order = np.argsort(labels.astype(np.min_scalar_type(n_labels)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=n_labels))[:-1])


def normalize_scale(points: Floats) -> tuple[Floats, float]:
    """Return `points` centered and scaled to [-1, 1] in float32, and the divisor.

    Scaling prevents overflow and underflow in products.
    """
    mean = points.mean(axis=0, dtype=np.float64)
    scale = float(max((points.max(axis=0) - mean).max(), (mean - points.min(axis=0)).max())) or 1.0
    scaled = np.empty(points.shape, np.float32)
    for start in range(0, len(points), _CHUNK_ROWS):
        scaled[start : start + _CHUNK_ROWS] = (points[start : start + _CHUNK_ROWS] - mean) / scale
    return scaled, scale


def augment_with_norms(points: Floats) -> Floats:
    """Return rows (x, |x|², 1), whose dot products with `augment_targets_with_norms` are squared distances."""
    return np.column_stack([points, np.einsum("ij,ij->i", points, points), np.ones(len(points), points.dtype)])


def augment_targets_with_norms(points: Floats) -> Floats:
    """Return rows (-2y, 1, |y|²) for the rows y of `points`."""
    return np.column_stack([-2 * points, np.ones(len(points), points.dtype), np.einsum("ij,ij->i", points, points)])


def project_to_row_space(points: Floats) -> Floats:
    """Return centered points with the same Euclidean distances, in at most `len(points)` dimensions."""
    centered = points - points.mean(axis=0, dtype=np.float64)
    if points.shape[1] <= len(points):
        return np.ascontiguousarray(centered)
    # `dgeqrt` is LAPACK's fastest QR factorization for a tall matrix.
    factors = linalg.lapack.dgeqrt(min(_QR_BLOCK_SIZE, len(points)), centered.T, overwrite_a=True)[0]
    return np.ascontiguousarray(np.triu(factors[: len(points)]).T)
