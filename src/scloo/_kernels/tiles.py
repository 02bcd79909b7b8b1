"""Reductions of one tile of distances, for all clusterings at once.

A tile has shape (n_sources, n_targets). Results are stored per target, so every inner loop runs along a row. Cluster
IDs are unique across clusterings; `clusters[i, c]` is the ID of cell i in clustering c.
"""

from __future__ import annotations

import numpy as np

from scloo._kernels import internal_kernel, kernel
from scloo._utils.types import Bools, Floats, Ints

NeighborLists = tuple[Ints, Floats]  # indices and distances, each of shape (n_cells, n_neighbors)

# Relative tolerance for tied distances, because equal distances can differ by rounding.
_TIE_TOLERANCE = 1e-11
_INT64_MAX = 2**63 - 1


@kernel
def accumulate_distance_sums(tile: Floats, clusters: Ints, sums: Floats) -> None:
    """Add each target's summed distance to each cluster to `sums` (n_clusters, n_targets). Overwrites `tile`.

    Sources are sorted so that clusters form long runs, and each run costs one difference of prefix sums.
    """
    n_sources, n_targets = tile.shape
    for i in range(1, n_sources):
        row = tile[i]
        previous = tile[i - 1]
        for t in range(n_targets):
            row[t] += previous[t]
    for c in range(clusters.shape[1]):
        previous_end = -1
        for i in range(n_sources):
            if i + 1 < n_sources and clusters[i + 1, c] == clusters[i, c]:
                continue
            total = sums[clusters[i, c]]
            prefix = tile[i]
            if previous_end < 0:
                for t in range(n_targets):
                    total[t] += prefix[t]
            else:
                previous_prefix = tile[previous_end]
                for t in range(n_targets):
                    total[t] += prefix[t] - previous_prefix[t]
            previous_end = i


@kernel
def update_extremes(
    tile: Floats, source_clusters: Ints, target_clusters: Ints, is_present: Bools, separation: Floats, diameter: Floats
) -> None:
    """Update each clustering's minimum between-cluster (`separation`) and maximum within-cluster distance.

    `source_clusters` has shape (n_sources, n_clusterings) and `target_clusters` (n_clusterings, n_targets).
    `is_present` marks the cluster IDs that occur in `target_clusters`.
    """
    # Non-negative floats have the same order as their bit patterns, and only integer minima vectorize without fastmath.
    bits = tile.view(np.int64)
    separation_bits = separation.view(np.int64)
    diameter_bits = diameter.view(np.int64)
    n_sources, n_targets = tile.shape
    row_min = np.empty(n_sources, np.int64)
    row_max = np.empty(n_sources, np.int64)
    tile_min = tile_max = bits[0, 0]
    for i in range(n_sources):
        minimum = maximum = bits[i, 0]
        for t in range(n_targets):
            minimum = min(minimum, bits[i, t])
            maximum = max(maximum, bits[i, t])
        row_min[i] = minimum
        row_max[i] = maximum
        tile_min = min(tile_min, minimum)
        tile_max = max(tile_max, maximum)
    for c in range(len(target_clusters)):
        minimum = separation_bits[c]
        maximum = diameter_bits[c]
        if tile_min < minimum:
            is_mixed = False
            for t in range(n_targets):
                is_mixed |= target_clusters[c, t] != target_clusters[c, 0]
            for i in range(n_sources):
                cluster = source_clusters[i, c]
                if row_min[i] < minimum and (is_mixed or not is_present[cluster]):
                    for t in range(n_targets):
                        minimum = min(minimum, bits[i, t] | (_INT64_MAX * (target_clusters[c, t] == cluster)))
        if tile_max > maximum:
            for i in range(n_sources):
                cluster = source_clusters[i, c]
                if row_max[i] > maximum and is_present[cluster]:
                    for t in range(n_targets):
                        maximum = max(maximum, bits[i, t] * (target_clusters[c, t] == cluster))
        separation_bits[c] = minimum
        diameter_bits[c] = maximum


@kernel
def transpose_tile(tile: Floats, out: Floats) -> None:
    """Write the transpose of `tile` to `out`, four rows at a time to use more of each cache line."""
    n_sources, n_targets = tile.shape
    for i in range(0, n_sources - 3, 4):
        row0, row1, row2, row3 = tile[i], tile[i + 1], tile[i + 2], tile[i + 3]
        for t in range(n_targets):
            segment = out[t, i : i + 4]
            segment[0], segment[1], segment[2], segment[3] = row0[t], row1[t], row2[t], row3[t]
    for i in range(n_sources - n_sources % 4, n_sources):
        for t in range(n_targets):
            out[t, i] = tile[i, t]


@kernel
def update_neighbors(
    tile: Floats, sources: Ints, targets: Ints, target_lists: NeighborLists, source_lists: NeighborLists
) -> None:
    """Merge the `sources` into the neighbor lists of the `targets`, and vice versa, excluding self-pairs.

    `source_lists` may have zero rows, to skip the second update. Lists are sorted by distance, then by index.
    """
    neighbors, distances = target_lists
    source_neighbors, source_distances = source_lists
    n_targets = len(targets)
    last = neighbors.shape[1] - 1
    kth_distances = np.empty(n_targets)
    is_candidate = np.zeros(n_targets + -n_targets % 8, np.bool_)
    mask_words = is_candidate.view(np.uint64)
    for t in range(n_targets):
        kth_distances[t] = distances[t, last] * (1 + _TIE_TOLERANCE)
    for i in range(len(tile)):
        row = tile[i]
        source_kth_distance = source_distances[i, last] * (1 + _TIE_TOLERANCE) if len(source_distances) else -1.0
        for t in range(n_targets):
            is_candidate[t] = (row[t] <= kth_distances[t]) | (row[t] <= source_kth_distance)
        for word in range(len(mask_words)):
            if not mask_words[word]:
                continue
            for t in range(8 * word, 8 * word + 8):
                if not is_candidate[t] or sources[i] == targets[t]:
                    continue
                if row[t] <= kth_distances[t]:
                    kth_distances[t] = _insert_neighbor(neighbors, distances, t, sources[i], row[t])
                if row[t] <= source_kth_distance:
                    source_kth_distance = _insert_neighbor(source_neighbors, source_distances, i, targets[t], row[t])


@internal_kernel
def _insert_neighbor(neighbors: Ints, distances: Floats, row: int, cell: int, distance: float) -> float:
    """Insert `cell` into the sorted list `row`, and return its k-th distance enlarged by the tie tolerance."""
    last = neighbors.shape[1] - 1
    index = last + 1
    while index > 0 and (
        distance < distances[row, index - 1] * (1 - _TIE_TOLERANCE)
        or (distance <= distances[row, index - 1] * (1 + _TIE_TOLERANCE) and cell < neighbors[row, index - 1])
    ):
        index -= 1
        if index < last:
            neighbors[row, index + 1], distances[row, index + 1] = neighbors[row, index], distances[row, index]
    if index <= last:
        neighbors[row, index] = cell
        distances[row, index] = distance
    return float(distances[row, last] * (1 + _TIE_TOLERANCE))
