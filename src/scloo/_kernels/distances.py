"""Kernels that compute tiles of pairwise distances."""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel, simd_kernel
from scloo._utils.types import Floats, Ints

# A squared distance below this fraction of the squared norm has lost four digits to cancellation.
_CANCELLATION_THRESHOLD = 1e-4
# Below this fraction it is rounding error between equal points, such as two proportional cells after scaling.
_ROUNDING_TOLERANCE = 1e-27
# A block of this shape fits in the L1 cache.
_BLOCK_DIMENSIONS = 16
_BLOCK_CELLS = 192


@simd_kernel
def convert_products_to_distances(
    products: Floats, left: Floats, left_norms: Floats, right: Floats, right_norms: Floats, root: bool
) -> None:
    """Convert the inner `products` (n_left, n_right) to squared distances in place, or to distances if `root`.

    The norms are squared. Entries affected by cancellation are recomputed from the coordinates `left` and `right`.
    """
    for i in range(products.shape[0]):
        row = products[i]
        norm = left_norms[i]
        n_inexact = 0
        for j in range(len(row)):
            row[j] = norm + right_norms[j] - 2 * row[j]
            n_inexact += row[j] < _CANCELLATION_THRESHOLD * norm
        if n_inexact:
            # In a square tile, usually only the diagonal entry is affected.
            is_diagonal = n_inexact == 1 and i < len(row) and row[i] < _CANCELLATION_THRESHOLD * norm
            offset, candidates = (i, row[i : i + 1]) if is_diagonal else (0, row)
            for j in range(len(candidates)):
                if candidates[j] < _CANCELLATION_THRESHOLD * norm:
                    total = 0.0
                    for d in range(left.shape[1]):
                        total += (left[i, d] - right[offset + j, d]) ** 2
                    candidates[j] = total if total > _ROUNDING_TOLERANCE * norm else 0
        if root:
            for j in range(len(row)):
                row[j] = np.sqrt(row[j])


@kernel
def compute_manhattan(left: Floats, right: Floats, out: Floats) -> None:
    """Write the Manhattan distances to `out` (n_left, n_right). The number of features must be a multiple of 4.

    Blocks of `right` are transposed, so that the inner loop runs over cells.
    """
    block = np.empty((_BLOCK_DIMENSIONS, _BLOCK_CELLS))
    for cell_start in range(0, len(right), _BLOCK_CELLS):
        n_block_cells = min(_BLOCK_CELLS, len(right) - cell_start)
        for dim_start in range(0, left.shape[1], _BLOCK_DIMENSIONS):
            n_block_dims = min(_BLOCK_DIMENSIONS, left.shape[1] - dim_start)
            for j in range(n_block_cells):
                for d in range(n_block_dims):
                    block[d, j] = right[cell_start + j, dim_start + d]
            for i in range(len(left)):
                row = out[i, cell_start : cell_start + n_block_cells]
                point = left[i, dim_start : dim_start + n_block_dims]
                for d in range(0, n_block_dims, 4):
                    x0, x1, x2, x3 = point[d], point[d + 1], point[d + 2], point[d + 3]
                    for j in range(n_block_cells):
                        total = abs(x0 - block[d, j]) + abs(x1 - block[d + 1, j])
                        total += abs(x2 - block[d + 2, j]) + abs(x3 - block[d + 3, j])
                        row[j] = total + (row[j] if dim_start + d else 0)


@kernel
def copy_upper_triangle(strip: Floats, out: Floats) -> int:
    """Copy the upper triangle of `strip`, with its diagonal, to the flat array `out` and return the value count."""
    start = 0
    for i in range(len(strip)):
        source = strip[i, i:]
        target = out[start:]
        for j in range(len(source)):
            target[j] = source[j]
        start += len(source)
    return start


@kernel
def compute_ranks(points: Floats, orders: Ints, levels: Ints, ranks: Floats) -> None:
    """Write the zero-based dense ranks (`levels`) and average `ranks` within each row. `orders` is the row argsort."""
    for cell in range(len(points)):
        values = points[cell]
        order = orders[cell]
        start = 0
        level = 0
        while start < len(order):
            stop = start + 1
            while stop < len(order) and values[order[stop]] == values[order[start]]:
                stop += 1
            for gene in order[start:stop]:
                levels[cell, gene] = level
                ranks[cell, gene] = (start + stop - 1) / 2
            start = stop
            level += 1


@kernel
def compute_concordance(left: Ints, right: Ints, out: Floats) -> None:
    """Write the number of concordant minus discordant gene pairs to `out` (n_left, n_right).

    `left` and `right` hold dense ranks (levels), one row per cell.
    """
    n_genes = left.shape[1]
    order = np.empty(n_genes, np.int64)
    permuted_levels = np.empty(n_genes, np.int64)
    ends = np.empty(n_genes + 1, np.int64)
    counts = np.empty(4 * n_genes, np.int32)
    depths = np.zeros(len(right), np.int64)
    for j in range(len(right)):
        for gene in range(n_genes):
            while right[j, gene] >> depths[j]:
                depths[j] += 1
    for i in range(len(left)):
        _sort_levels(left[i], order, ends)
        for j in range(len(right)):
            for index in range(n_genes):
                permuted_levels[index] = right[j, np.uint64(order[index])]
            out[i, j] = _count_net_concordant_pairs(permuted_levels, ends, depths[j], counts)


@kernel
def _sort_levels(levels: Ints, order: Ints, ends: Ints) -> None:
    """Counting-sort the genes by level into `order`, and write the end offset of each level to `ends`."""
    for level in range(len(ends)):
        ends[level] = 0
    for level in levels:
        ends[level + 1] += 1
    for level in range(1, len(ends)):
        ends[level] += ends[level - 1]
    for gene in range(len(levels)):
        order[ends[levels[gene]]] = gene
        ends[levels[gene]] += 1


@kernel
def _count_net_concordant_pairs(levels: Ints, ends: Ints, depth: int, counts: Ints) -> int:
    """Return the number of concordant minus discordant gene pairs of two cells.

    `levels` holds the second cell's levels, sorted by those of the first, whose runs of ties end at `ends`. Each level
    is compared with all earlier runs through a binary tree of the given `depth`, stored in the workspace `counts`.
    """
    n_leaves = 1 << depth
    for node in range(n_leaves, 2 * n_leaves):
        counts[node] = 0
    # The first run, usually the zeros of a cell, has no earlier run to be compared with.
    for index in range(ends[0]):
        counts[np.uint64(n_leaves + levels[index])] += 1
    for node in range(n_leaves - 1, 0, -1):
        counts[node] = counts[2 * node] + counts[2 * node + 1]
    total = 0
    run = 0
    while ends[run] < len(levels):
        start = ends[run]
        stop = ends[run + 1]
        run += 1
        for index in range(start, stop):
            leaf = n_leaves + levels[index]
            n_lower = 0
            for height in range(depth):
                n_lower += counts[np.uint64((leaf >> height) ^ 1)] * ((leaf >> height) & 1)
            total += 2 * n_lower + counts[np.uint64(leaf)] - start
        for index in range(start, stop):
            leaf = n_leaves + levels[index]
            for height in range(depth + 1):
                counts[np.uint64(leaf >> height)] += 1
    return total
