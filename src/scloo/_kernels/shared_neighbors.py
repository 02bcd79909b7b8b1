"""Kernels on the neighbor graph, which is passed as CSR arrays (indptr, neighbors, weights)."""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel, simd_kernel
from scloo._utils.types import Floats, Ints


@kernel
def propagate_labels(indptr: Ints, neighbors: Ints, weights: Floats, labels: Ints, out: Ints) -> Ints:
    """Write to `out` the label with the largest total edge weight among each cell's neighbors, and return `out`."""
    totals = np.zeros(len(labels) + 2, np.float32)
    for cell in range(len(labels)):
        best_label = labels[cell]
        for edge in range(indptr[cell], indptr[cell + 1]):
            label = labels[neighbors[edge]]
            totals[label] += weights[edge]
            if totals[label] > totals[best_label]:
                best_label = label
        out[cell] = best_label
        for edge in range(indptr[cell], indptr[cell + 1]):
            totals[labels[neighbors[edge]]] = 0
    return out


@kernel
def sum_edge_weights(indptr: Ints, neighbors: Ints, weights: Floats, labels: Ints, out: Floats) -> None:
    """Add each edge weight to `out` (n_labels, n_labels), indexed by the labels of its endpoints."""
    for cell in range(len(labels)):
        row = out[labels[cell]]
        for edge in range(indptr[cell], indptr[cell + 1]):
            row[np.uint32(labels[np.uint32(neighbors[edge])])] += weights[edge]


@simd_kernel
def assign_by_linear_score(
    indptr: Ints, neighbors: Ints, labels: Ints, points: Floats, axes: Floats, offsets: Floats, out: Ints
) -> None:
    """Write to `out` the label that maximizes `points[cell] @ axes[label] + offsets[label]` for each cell.

    The candidates are the labels of the cell and of its neighbors.
    """
    last_visitor = np.zeros(len(axes), np.int64)
    for cell in range(len(labels)):
        best_score = -np.inf
        for edge in range(indptr[cell] - 1, indptr[cell + 1]):
            label = labels[neighbors[edge] if edge >= indptr[cell] else cell]
            if last_visitor[label] <= cell:
                last_visitor[label] = cell + 1
                score = np.float32(0)
                for d in range(points.shape[1]):
                    score += points[cell, d] * axes[label, d]
                if score + offsets[label] > best_score:
                    best_score = score + offsets[label]
                    out[cell] = label
