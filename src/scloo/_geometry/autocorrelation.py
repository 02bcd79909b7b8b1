"""Moran's I of genes or components on a k-nearest-neighbor graph."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from scloo._kernels import autocorrelation
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Floats, Ints, Matrix

# The sums run over an evenly spaced sample of at least this many cells, which bounds their cost.
_MIN_SAMPLE_SIZE = 100_000


def compute_morans_i(matrix: Matrix, rows: Ints, neighbors: Ints) -> tuple[Floats, Floats]:
    """Return Moran's I (Moran 1950) and the variance of each column of `matrix[rows]`; both are 0 if it is constant.

    `neighbors` has shape (len(rows), n_neighbors) and indexes into `rows`. All neighbors have equal weight.
    """
    # Per column, the means of x, x * x, y and x * y, where y is the mean of x over a cell's neighbors.
    moments = np.zeros((4, matrix.shape[1]))
    step = max(1, len(rows) // _MIN_SAMPLE_SIZE)
    neighbors = np.ascontiguousarray(neighbors, np.int32)
    if sparse.issparse(matrix):
        autocorrelation.sum_sparse_moments((matrix.indptr, matrix.indices, matrix.data), rows, neighbors, step, moments)
    else:
        autocorrelation.sum_dense_moments(matrix, rows, neighbors, step, moments)
    means, squares, neighbor_means, products = moments / len(rows[::step])
    variances = squares - means**2
    variances[variances <= np.finfo(np.float32).eps * squares] = 0
    return safe_divide(products - means * neighbor_means, variances), variances
