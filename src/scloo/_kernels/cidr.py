"""Kernels for CIDR (Lin et al. 2017): dropout thresholds and incremental updates of the dissimilarities."""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel
from scloo._utils.types import Floats, Ints

N_GRID_POINTS = 1024
# A strip of this many columns stays in the cache while it is read as the transpose.
_ROWS_PER_STRIP = 32


@kernel
def estimate_density(values: Floats, n_zeros: int, bandwidth: float, start: float, stop: float, out: Floats) -> None:
    """Write to `out` the Epanechnikov density of `values` and `n_zeros` zeros, as R 4.2's `density` computes it.

    The grid has `len(out)` evenly spaced points from `start` to `stop`. The convolution is a direct sum, so the density
    is exactly zero outside the kernel's support.
    """
    n_points = len(out)
    grid_start = start - 4 * bandwidth
    span = stop - start + 8 * bandwidth
    bins_per_unit = (n_points - 1) / span
    # One extra bin at each end receives the weight outside the grid.
    bins = np.zeros(n_points + 2)
    for entry in range(-1, len(values)):
        value, weight = (values[entry], 1.0) if entry >= 0 else (0.0, float(n_zeros))
        position = (value - grid_start) * bins_per_unit + 1
        if 0 <= position < n_points + 1:
            lower_bin = int(position)
            bins[lower_bin] += weight * (lower_bin + 1 - position)
            bins[lower_bin + 1] += weight * (position - lower_bin)

    # In R 4.2, the spacing of the kernel weights is slightly smaller than that of the bins.
    kernel_radius = np.sqrt(5.0) * bandwidth
    spacing = 2 * span / (2 * n_points - 1)
    half_width = int(kernel_radius / spacing)
    weights = np.empty(2 * half_width + 1)
    smoothed = np.zeros(n_points + 2 * half_width)
    for d in range(len(weights)):
        weights[d] = (
            0.75 * (1 - ((d - half_width) * spacing / kernel_radius) ** 2) / (kernel_radius * (len(values) + n_zeros))
        )
    for b in range(n_points):
        mass = bins[b + 1]
        if mass > 0:
            window = smoothed[b : b + len(weights)]
            for d in range(len(weights)):
                window[d] += mass * weights[d]

    for m in range(n_points):
        position = (4 * bandwidth + m * (stop - start) / (n_points - 1)) * bins_per_unit
        lower_bin = min(int(position), n_points - 2)
        left, right = smoothed[half_width + lower_bin], smoothed[half_width + lower_bin + 1]
        out[m] = left + (right - left) * (position - lower_bin)


@kernel
def _classify_entry(value: float, dropout_threshold: float, imputation_threshold: float) -> int:
    """Return the level (0, 1 or 2) of `value`. A gene contributes to a pair of cells if their levels sum to >= 2."""
    is_high = value > imputation_threshold
    return int(is_high) + int(is_high | (value >= dropout_threshold))


@kernel
def add_dissimilarity_changes(
    cells: Ints,
    genes: Ints,
    by_gene: tuple[Ints, Ints, Floats],
    old: tuple[Floats, float],
    new: tuple[Floats, float],
    out: Floats,
) -> None:
    """Add to `out` (n_cells, n_cells) the change in the squared dissimilarities of `cells` when the thresholds change.

    `genes` are those with an entry whose level changes. `by_gene` is the CSC matrix of all values. `old` and `new` each
    hold the per-cell dropout thresholds and the imputation threshold. The total change is `out + out.T`: it is added to
    the row of the cell whose level changes, or half to each row if both change.
    """
    indptr, indices, data = by_gene
    n_cells = len(out)
    values = np.empty(n_cells)
    old_levels = np.empty(n_cells, np.int64)
    new_levels = np.empty(n_cells, np.int64)
    for gene in genes:
        for j in range(n_cells):
            values[j] = old_levels[j] = new_levels[j] = 0
        for entry in range(np.uint64(indptr[gene]), np.uint64(indptr[gene + 1])):
            cell = np.uint32(indices[entry])
            value = values[cell] = data[entry]
            old_levels[cell] = _classify_entry(value, old[0][cell], old[1])
            new_levels[cell] = _classify_entry(value, new[0][cell], new[1])
        for i in cells:
            value, old_level, new_level = values[i], old_levels[i], new_levels[i]
            for j in range(n_cells if old_level != new_level else 0):
                change = 1.0 if new_level + new_levels[j] >= 2 else 0.0
                change -= 1.0 if old_level + old_levels[j] >= 2 else 0.0
                out[i, j] += change * (1.0 if old_levels[j] == new_levels[j] else 0.5) * (value - values[j]) ** 2


@kernel
def add_symmetric_changes(lower: Floats, changes: Floats, cells: Ints, out: Floats) -> None:
    """Write to `out` the rows and columns `cells` (ascending) of `lower + changes + changes.T`, except the diagonal.

    `lower` holds the lower triangle of a symmetric matrix.
    """
    for start in range(0, len(cells), _ROWS_PER_STRIP):
        stop = min(start + _ROWS_PER_STRIP, len(cells))
        for column in range(stop):
            j = cells[column]
            for row in range(max(start, column + 1), stop):
                i = cells[row]
                out[row, column] = out[column, row] = lower[i, j] + (changes[i, j] + changes[j, i])
