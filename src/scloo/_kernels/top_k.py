"""Sorted top-k lists of nearest neighbors, in float32."""

from __future__ import annotations

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from scloo._kernels import kernel, simd_kernel
from scloo._utils.types import Floats, Ints


@kernel
def insert_candidates(tile: Floats, rows: Ints, cells: Ints, neighbors: Ints, distances: Floats) -> None:
    """Insert `cells` into the lists `neighbors[rows]` and `distances[rows]`. `tile` has shape (n_rows, n_cells)."""
    last = neighbors.shape[1] - 1
    n_cells = len(cells)
    is_candidate = np.zeros(n_cells + -n_cells % 8, np.uint8)
    mask_words = is_candidate.view(np.uint64)
    for i in range(len(rows)):
        values = tile[i]
        row_neighbors = neighbors[rows[i]]
        row_distances = distances[rows[i]]
        # Few values enter a list. The comparison vectorizes, and the mask is scanned eight bytes at a time.
        kth_distance = row_distances[last]
        for column in range(n_cells):
            is_candidate[column] = values[column] < kth_distance
        for word in range(len(mask_words)):
            mask = mask_words[word]
            word_start = np.uint64(8 * word)
            while mask:
                byte_offset = trailing_zeros(mask) >> np.uint64(3)
                mask &= mask - np.uint64(1)
                value = values[word_start + byte_offset]
                index = np.uint64(last)
                if value < row_distances[last]:
                    while index and value < row_distances[index - np.uint64(1)]:
                        row_neighbors[index], row_distances[index] = (
                            row_neighbors[index - np.uint64(1)],
                            row_distances[index - np.uint64(1)],
                        )
                        index -= np.uint64(1)
                    row_neighbors[index] = cells[word_start + byte_offset]
                    row_distances[index] = value


@simd_kernel
def augment_rows(points: Floats, cells: Ints, origin: Floats, as_targets: bool, out: Floats) -> None:
    """Write `augment_with_norms(points[cells] - origin)` to `out`, or `augment_targets_with_norms` if `as_targets`."""
    n_features = len(origin)
    factor = np.float32(-2 if as_targets else 1)
    for i in range(len(cells)):
        point = points[cells[i]]
        row = out[i]
        squared_norm = np.float32(0)
        for d in range(n_features):
            value = point[d] - origin[d]
            row[d] = factor * value
            squared_norm += value * value
        row[n_features + as_targets] = squared_norm
        row[n_features + 1 - as_targets] = 1
