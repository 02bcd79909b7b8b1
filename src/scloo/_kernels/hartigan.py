"""Hartigan's k-means: transfer one cell at a time until no transfer decreases the within-cluster sum of squares.

Each sweep screens all cells in a vectorized pass and then visits only the candidates for a transfer. Small inputs use
the squared distance matrix, whose cost is independent of the dimension; large inputs use coordinates.
"""

from __future__ import annotations

import numpy as np

from scloo._kernels import internal_kernel, kernel, simd_kernel
from scloo._utils.types import Floats, Ints

MAX_SWEEPS = 100
# A transfer must improve the loss by more than the rounding error, or ties would cause cycles.
_IMPROVEMENT_FACTOR = 1 - 1e-9


@internal_kernel
def _sample_center(min_distances: Floats, uniform: float, kmeans_plusplus: bool) -> int:
    """Return the index of a cell that coincides with no existing center, or -1 if there is none.

    `min_distances` (n_cells,) holds the squared distance to the nearest center, and `uniform` is in [0, 1). Sampling is
    proportional to `min_distances` if `kmeans_plusplus`, and uniform otherwise.
    """
    if not kmeans_plusplus and min_distances[int(uniform * len(min_distances))] > 0:
        return int(uniform * len(min_distances))
    # The fractional part of the rejected draw is still uniformly distributed.
    target = uniform if kmeans_plusplus else (uniform * len(min_distances)) % 1
    total = 0.0
    for i in range(len(min_distances)):
        total += min_distances[i] if kmeans_plusplus else (1.0 if min_distances[i] > 0 else 0.0)
    target *= total
    selected = -1
    for i in range(len(min_distances)):
        if min_distances[i] > 0:
            selected = i
            target -= min_distances[i] if kmeans_plusplus else 1.0
            if target < 0:
                break
    return selected


@simd_kernel
def initialize_labels(
    data: Floats,
    is_squared: bool,
    uniforms: Floats,
    kmeans_plusplus: bool,
    sizes: Ints,
    all_labels: Ints,
    buffers: Floats,
) -> bool:
    """Label each cell by its nearest initial center. Return `False` if there are too few distinct cells.

    `all_labels` has shape (n_starts, n_sizes, n_cells). `sizes` is ascending, and each size extends the centers of the
    previous one. `data` holds squared distances if `is_squared`, else coordinates (n_features, n_cells). `uniforms` has
    shape (n_clusters, n_starts, n_trials); the trial with the lowest sum of squares becomes the center. `buffers` is a
    workspace of shape (n_trials + 1, n_cells).
    """
    n_clusters, n_starts, n_trials = uniforms.shape
    n_cells = all_labels.shape[2]
    min_distances = buffers[n_trials]
    for start in range(n_starts):
        labels = all_labels[start, -1]
        size_index = 0
        for i in range(n_cells):
            min_distances[i] = np.inf
        for c in range(n_clusters):
            if c == sizes[size_index]:
                for i in range(n_cells):
                    all_labels[start, size_index, i] = labels[i]
                size_index += 1
            min_loss = np.inf
            best_row = 0
            for trial in range(n_trials if c > 0 else 1):
                cell = _sample_center(min_distances, uniforms[c, start, trial], kmeans_plusplus and c > 0)
                if cell < 0:
                    return False
                row = data[cell] if is_squared else buffers[trial]
                if not is_squared:
                    for i in range(n_cells):
                        row[i] = 0
                    for d in range(len(data)):
                        origin = data[d, cell]
                        for i in range(n_cells):
                            row[i] += (data[d, i] - origin) * (data[d, i] - origin)
                loss = 0.0
                for i in range(n_cells if n_trials > 1 else 0):
                    loss += row[i] if row[i] < min_distances[i] else min_distances[i]
                if loss < min_loss:
                    min_loss = loss
                    best_row = cell if is_squared else trial
            row = data[best_row] if is_squared else buffers[best_row]
            for i in range(n_cells):
                if row[i] < min_distances[i]:
                    labels[i] = c
                    min_distances[i] = row[i]
    return True


@kernel
def find_best_transfers(
    totals: Floats, scatter: Floats, sizes: Floats, labels: Ints, alternatives: Ints, margins: Floats
) -> None:
    """Write each cell's best other cluster to `alternatives`, and the loss change of that transfer to `margins`.

    `totals` (n_clusters, n_cells) holds each cell's summed squared distance to the members of each cluster. `scatter`
    holds the within-cluster sums of squares, and `sizes` the cell counts.
    """
    # The cluster index replaces the lowest mantissa bits of a cost, so that one minimum yields both.
    index_mask = 1
    while index_mask < len(sizes):
        index_mask = 2 * index_mask + 1
    for i in range(len(labels)):
        margins[i] = np.inf
    for c in range(len(sizes)):
        cluster_scatter = scatter[c]
        insertion_factor = 1 / (sizes[c] + 1)
        for i in range(len(labels)):
            bits = np.float64((totals[c, i] - cluster_scatter) * insertion_factor).view(np.int64)
            # Setting all bits gives NaN, which excludes the cell's own cluster.
            cost = np.int64(bits & ~index_mask | c | -np.int64(labels[i] == c)).view(np.float64)
            # Adding zero prevents a masked store, which is several times slower on AMD processors.
            margins[i] = (cost if cost < margins[i] else margins[i]) + 0.0
    for i in range(len(labels)):
        alternatives[i] = np.float64(margins[i]).view(np.int64) & index_mask
    removal_factors = np.empty(len(sizes))
    for c in range(len(sizes)):
        removal_factors[c] = _IMPROVEMENT_FACTOR / (sizes[c] - 1) if sizes[c] > 1 else 0.0
    for i in range(len(labels)):
        source = np.uint32(labels[i])
        margins[i] -= (totals[source, i] - scatter[source]) * removal_factors[source]


@kernel
def optimize_from_distances(
    squared_distances: Floats, sizes: Ints, all_labels: Ints, losses: Floats, scratch: Floats
) -> None:
    """Optimize the output of `initialize_labels` in place, and write `losses` (n_starts, n_sizes).

    The rows of `squared_distances` may be zero-padded. `scratch` has `2 * sizes[-1]` rows of the same length.
    """
    n_cells, n_columns = squared_distances.shape
    initial_totals = scratch[: sizes[-1]]
    totals = scratch[sizes[-1] :]
    previous_labels = np.empty(n_cells, np.int32)
    for start in range(len(all_labels)):
        for c in range(len(initial_totals)):
            for j in range(n_columns):
                initial_totals[c, j] = 0
        for size_index in range(len(sizes)):
            labels = all_labels[start, size_index]
            # Few initial labels differ from those at the previous size, so the totals are updated incrementally.
            for i in range(n_cells):
                source, destination = np.uint32(previous_labels[i]), np.uint32(labels[i])
                if size_index == 0:
                    for j in range(n_columns):
                        initial_totals[destination, j] += squared_distances[i, j]
                elif source != destination:
                    for j in range(n_columns):
                        distance = squared_distances[i, j]
                        initial_totals[source, j] -= distance
                        initial_totals[destination, j] += distance
                previous_labels[i] = destination
            for c in range(sizes[size_index]):
                for j in range(n_columns):
                    totals[c, j] = initial_totals[c, j]
            losses[start, size_index] = _optimize_labels(squared_distances, totals[: sizes[size_index]], labels)


@internal_kernel
def _optimize_labels(squared_distances: Floats, totals: Floats, labels: Ints) -> float:
    """Transfer cells until convergence, and return the within-cluster sum of squares.

    `labels` and `totals` (see `find_best_transfers`) are updated in place.
    """
    n_cells, n_columns = squared_distances.shape
    n_clusters = len(totals)
    scatter = np.zeros(n_clusters)
    sizes = np.zeros(n_clusters)
    alternatives = np.empty(n_cells, np.int32)
    margins = np.empty(n_cells)
    candidates = np.empty(n_cells, np.uint32)
    for i in range(n_cells):
        source = np.uint32(labels[i])
        scatter[source] = scatter[source] + totals[source, i]
        sizes[source] += 1
    for c in range(n_clusters):
        scatter[c] /= 2 * sizes[c]
    for _ in range(MAX_SWEEPS):
        find_best_transfers(totals, scatter, sizes, labels, alternatives, margins)
        # Collecting the candidates without branching avoids a branch misprediction for each.
        n_candidates = 0
        moved = False
        for i in range(n_cells):
            candidates[np.uint32(n_candidates)] = i
            n_candidates += margins[i] < 0
        for i in candidates[:n_candidates]:
            source, destination = np.uint32(labels[i]), np.uint32(alternatives[i])
            saving = (totals[source, i] - scatter[source]) / (sizes[source] - 1)
            cost = (totals[destination, i] - scatter[destination]) / (sizes[destination] + 1)
            if sizes[source] == 1 or cost >= saving * _IMPROVEMENT_FACTOR:
                continue
            for j in range(n_columns):
                distance = squared_distances[i, j]
                totals[source, j] -= distance
                totals[destination, j] += distance
            scatter[source] -= saving
            scatter[destination] += cost
            sizes[source] -= 1
            sizes[destination] += 1
            labels[i] = destination
            moved = True
        if not moved:
            break
    loss = 0.0
    for c in range(n_clusters):
        loss += scatter[c]
    return loss


@simd_kernel
def transfer_cells(
    points: Floats, cells: Ints, labels: Ints, alternatives: Ints, centroids: Floats, sizes: Floats, max_passes: int
) -> bool:
    """Transfer `cells` between their cluster and its alternative, in place, and return whether any cell moved.

    Stops at convergence or after `max_passes`. Columns of `points` beyond those of `centroids` are ignored.
    """
    for pass_index in range(max_passes):
        moved = False
        for i in cells:
            source, destination = labels[i], alternatives[i]
            source_distance = 0.0
            destination_distance = 0.0
            for d in range(centroids.shape[1]):
                source_delta = points[i, d] - centroids[source, d]
                destination_delta = points[i, d] - centroids[destination, d]
                source_distance += source_delta * source_delta
                destination_distance += destination_delta * destination_delta
            removal_factor = 1 / (sizes[source] - 1)
            insertion_factor = 1 / (sizes[destination] + 1)
            if (
                sizes[source] == 1
                or source == destination
                or destination_distance * sizes[destination] * insertion_factor
                >= source_distance * sizes[source] * removal_factor * _IMPROVEMENT_FACTOR
            ):
                continue
            for d in range(centroids.shape[1]):
                centroids[source, d] -= (points[i, d] - centroids[source, d]) * removal_factor
            for d in range(centroids.shape[1]):
                centroids[destination, d] += (points[i, d] - centroids[destination, d]) * insertion_factor
            sizes[source] -= 1
            sizes[destination] += 1
            labels[i] = destination
            alternatives[i] = source
            moved = True
        if not moved:
            return pass_index > 0
    return True
