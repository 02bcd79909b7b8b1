"""Sums over cells and their neighbors, from which Moran's I follows.

Both kernels add four rows to `out`, which has one column per column of the matrix: the sums over the cells
`rows[::step]` of x, x * x, y and x * y, where y is the mean of x over the cell's `neighbors`, which index into `rows`.
"""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel
from scloo._utils.types import Floats, Ints


@kernel
def sum_sparse_moments(csr: tuple[Ints, Ints, Floats], rows: Ints, neighbors: Ints, step: int, out: Floats) -> None:
    """Add the sums for a CSR matrix (indptr, indices, data)."""
    indptr, columns, values = csr
    n_neighbors = neighbors.shape[1]
    neighbor_sums = np.zeros(out.shape[1])
    for index in range(0, len(rows), step):
        for rank in range(n_neighbors):
            neighbor = rows[neighbors[index, rank]]
            for entry in range(np.uint64(indptr[neighbor]), np.uint64(indptr[neighbor + 1])):
                neighbor_sums[np.uint32(columns[entry])] += values[entry]
        for entry in range(np.uint64(indptr[rows[index]]), np.uint64(indptr[rows[index] + 1])):
            column = np.uint32(columns[entry])
            value = np.float64(values[entry])
            out[0, column] += value
            out[1, column] += value * value
            out[3, column] += value * neighbor_sums[column] / n_neighbors
        for gene in range(len(neighbor_sums)):
            out[2, gene] += neighbor_sums[gene] * (1 / n_neighbors)
            neighbor_sums[gene] = 0


@kernel
def sum_dense_moments(matrix: Floats, rows: Ints, neighbors: Ints, step: int, out: Floats) -> None:
    """Add the sums for a dense matrix, less its first row in `rows`, which avoids cancellation far from the origin."""
    n_neighbors = neighbors.shape[1]
    origin = matrix[rows[0]]
    neighbor_sums = np.zeros(out.shape[1])
    for index in range(0, len(rows), step):
        for rank in range(n_neighbors):
            neighbor = matrix[rows[neighbors[index, rank]]]
            for column in range(len(origin)):
                neighbor_sums[column] += neighbor[column] - origin[column]
        cell = matrix[rows[index]]
        for column in range(len(origin)):
            value = np.float64(cell[column] - origin[column])
            neighbor_mean = neighbor_sums[column] * (1 / n_neighbors)
            out[0, column] += value
            out[1, column] += value * value
            out[2, column] += neighbor_mean
            out[3, column] += value * neighbor_mean
            neighbor_sums[column] = 0
