"""Per-cluster counts and sums for many clusterings. Cluster IDs are unique across the clusterings."""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel, simd_kernel
from scloo._utils.types import Floats, Ints


@kernel
def build_sparse_contingency(
    first: Ints, second: Ints, n_first_clusters: int, cell_entries: Ints, entries: Ints
) -> int:
    """Find the non-zero entries of the contingency tables of `first` and `second`, and return their number.

    `first`, `second` and the output `cell_entries` have shape (n_clusterings, n_cells). Each row of the output
    `entries` holds the cluster in `first`, the cluster in `second`, the cell count and an internal linked-list pointer.
    """
    list_heads = np.full(n_first_clusters, -1)
    last_used = np.full(n_first_clusters, -1)
    n_entries = 0
    for c in range(len(first)):
        for i in range(first.shape[1]):
            row_cluster, column_cluster = first[c, i], second[c, i]
            entry = last_used[row_cluster]
            if entry < 0 or entries[entry, 1] != column_cluster:
                entry = list_heads[row_cluster]
                while entry >= 0 and entries[entry, 1] != column_cluster:
                    entry = entries[entry, 3]
                if entry < 0:
                    entry = n_entries
                    n_entries += 1
                    entries[entry, 0] = row_cluster
                    entries[entry, 1] = column_cluster
                    entries[entry, 2] = 0
                    entries[entry, 3] = list_heads[row_cluster]
                    list_heads[row_cluster] = entry
                last_used[row_cluster] = entry
            entries[entry, 2] += 1
            cell_entries[c, i] = entry
    return n_entries


@kernel
def sum_rows(values: Floats, rows: Ints, clusters: Ints, out: Floats) -> None:
    """Add `values[rows[i]]` to `out[clusters[c, i]]` for each cell i and clustering c. Negative IDs are skipped."""
    for i in range(len(rows)):
        row = rows[i]
        for c in range(len(clusters)):
            cluster = clusters[c, i]
            for d in range(values.shape[1] if cluster >= 0 else 0):
                out[cluster, d] += values[row, d]


@simd_kernel
def compute_weighted_sums(
    sums: Floats, rows: Ints, removed_sums: Floats, offsets: Ints, clusters: Ints, weights: Floats, out: Floats
) -> None:
    """Set `out[c, i]` to the dot product of `sums[rows[i]] - removed_sums[i]` and `weights[clusters[c, i]]`.

    The product covers the clusters of clustering c, which are the columns `offsets[c]:offsets[c + 1]`.
    """
    for i in range(len(rows)):
        for c in range(len(clusters)):
            start = offsets[c]
            stop = offsets[c + 1]
            cluster_weights = weights[clusters[c, i]]
            total = 0.0
            cell_sums = sums[rows[i], start:stop]
            cell_removed_sums = removed_sums[i, start:stop]
            for cluster in range(len(cell_sums)):
                total += (cell_sums[cluster] - cell_removed_sums[cluster]) * cluster_weights[cluster]
            out[c, i] = total


@kernel
def find_best_jaccard(
    clusters: Ints, start: int, sizes: Ints, other_ids_by_cell: Ints, other_sizes: Ints, counts: Ints, out: Floats
) -> None:
    """Write to `out` the maximum Jaccard index of each cluster of one clustering with the clusters of other ones.

    `clusters` (n_cells,) holds cluster IDs from `start`, which index `sizes` and `out`. `other_ids_by_cell` has shape
    (n_cells, n_other_clusterings). `counts` is a zero workspace of shape (n_clusters, len(other_sizes)).
    """
    for i in range(len(clusters)):
        row = np.uint32(clusters[i] - start)
        for c in range(other_ids_by_cell.shape[1]):
            counts[row, np.uint32(other_ids_by_cell[i, c])] += 1
    for index in range(len(counts)):
        best = 0.0
        for other in range(len(other_sizes)):
            overlap = counts[index, other]
            best = max(best, overlap / max(sizes[start + index] + other_sizes[other] - overlap, 1))
        out[start + index] = best
