"""Agglomerative clustering on condensed distances, in which row i holds the pairs (i, j) with j > i."""

from __future__ import annotations

import numpy as np

from scloo._kernels import internal_kernel, kernel
from scloo._utils.types import Floats, Ints

COMPLETE, AVERAGE, CENTROID, WARD = range(4)


@internal_kernel
def _get_row_offset(n: int, i: int) -> int:
    """Return the offset such that the pair (i, j) of `n` cells has the condensed index offset + j."""
    return i * (2 * n - i - 3) // 2 - 1


@kernel
def subset_condensed(condensed: Floats, n: int, cells: Ints, out: Floats) -> None:
    """Write to `out` the condensed distances among `cells`, which are ascending indices into `n` cells."""
    start = 0
    for a in range(len(cells) - 1):
        later_cells = cells[a + 1 :]
        offset = _get_row_offset(n, cells[a])
        row = out[start : start + len(later_cells)]
        for b in range(len(later_cells)):
            row[b] = condensed[np.uint64(offset + later_cells[b])]
        start += len(later_cells)


@internal_kernel
def _find_first_minimum(bits: Ints) -> int:
    """Return the index of the first minimum of non-negative floats, passed as their int64 `bits`.

    The bit patterns have the same order as the floats, and only integer minima vectorize.
    """
    minimum = bits[0]
    for i in range(len(bits)):
        minimum = min(minimum, bits[i])
    first_index = len(bits)
    for i in range(len(bits)):
        first_index = min(first_index, i if bits[i] == minimum else len(bits))
    return first_index


@internal_kernel
def _compute_lance_williams(
    rule: int, distance_ik: float, distance_jk: float, distance_ij: float, n_i: float, n_j: float, n_k: float
) -> float:
    """Return the Lance-Williams distance from cluster k to the union of i and j. `n_*` are the cluster sizes."""
    if rule == COMPLETE:
        return max(distance_ik, distance_jk)
    if rule == AVERAGE:
        return (n_i * distance_ik + n_j * distance_jk) / (n_i + n_j)
    if rule == CENTROID:
        return (n_i * distance_ik + n_j * distance_jk - n_i * n_j * distance_ij / (n_i + n_j)) / (n_i + n_j)
    return ((n_i + n_k) * distance_ik + (n_j + n_k) * distance_jk - n_k * distance_ij) / (n_i + n_j + n_k)


@kernel
def compute_linkage(distances: Floats, rule: int, tree: Floats) -> None:
    """Fill the SciPy linkage matrix `tree`, overwriting `distances`.

    Among tied pairs, the one with the lowest indices is merged, and the union takes the lower index. Each row keeps a
    lower bound on its minimum distance, and is searched only when that bound is the smallest of all rows.
    """
    n = len(tree) + 1
    bits = distances.view(np.int64)
    lower_bounds = np.zeros(n - 1)
    nearest = np.empty(n, np.int64)
    sizes = np.ones(n)
    nodes = np.empty(n, np.int64)
    active = np.empty(n, np.int64)
    for k in range(n):
        nearest[k] = -1
        nodes[k] = k
        active[k] = k
        if k < n - 1:
            nearest[k] = k + 1 + _find_first_minimum(bits[_get_row_offset(n, k) + k + 1 : _get_row_offset(n, k) + n])
            lower_bounds[k] = distances[_get_row_offset(n, k) + nearest[k]]
    for merge in range(n - 1):
        i = _find_first_minimum(lower_bounds.view(np.int64))
        while nearest[i] < 0:
            nearest[i] = i + 1 + _find_first_minimum(bits[_get_row_offset(n, i) + i + 1 : _get_row_offset(n, i) + n])
            lower_bounds[i] = distances[_get_row_offset(n, i) + nearest[i]]
            i = _find_first_minimum(lower_bounds.view(np.int64))
        j = nearest[i]
        distance_ij = lower_bounds[i]
        n_i = sizes[i]
        n_j = sizes[j]
        row_i = _get_row_offset(n, i)
        row_j = _get_row_offset(n, j)
        tree[merge, 0], tree[merge, 1] = min(nodes[i], nodes[j]), max(nodes[i], nodes[j])
        tree[merge, 2] = distance_ij
        tree[merge, 3] = n_i + n_j

        index = 0
        while active[index] < i:
            k = active[index]
            index_ik = np.uint64(_get_row_offset(n, k) + i)
            index_jk = np.uint64(_get_row_offset(n, k) + j)
            merged_distance = _compute_lance_williams(
                rule, distances[index_ik], distances[index_jk], distance_ij, n_i, n_j, sizes[k]
            )
            distances[index_ik] = merged_distance
            distances[index_jk] = np.inf
            if merged_distance < lower_bounds[k]:
                lower_bounds[k] = merged_distance
                nearest[k] = i
            elif merged_distance == lower_bounds[k] and nearest[k] >= i:
                nearest[k] = i
            elif nearest[k] == i or nearest[k] == j:
                nearest[k] = -1
            index += 1
        index += 1
        while active[index] < j:
            k = active[index]
            index_ik = np.uint64(row_i + k)
            index_jk = np.uint64(_get_row_offset(n, k) + j)
            distances[index_ik] = _compute_lance_williams(
                rule, distances[index_ik], distances[index_jk], distance_ij, n_i, n_j, sizes[k]
            )
            distances[index_jk] = np.inf
            if nearest[k] == j:
                nearest[k] = -1
            index += 1
        for later_index in range(index + 1, n - merge):
            k = active[later_index - 1] = active[later_index]
            index_ik = np.uint64(row_i + k)
            index_jk = np.uint64(row_j + k)
            distances[index_ik] = _compute_lance_williams(
                rule, distances[index_ik], distances[index_jk], distance_ij, n_i, n_j, sizes[k]
            )

        distances[row_i + j] = np.inf
        lower_bounds[i] = 0
        nearest[i] = -1
        sizes[i] = n_i + n_j
        nodes[i] = n + merge
        if j < n - 1:
            lower_bounds[j] = np.inf
