"""Online training of a self-organizing map."""

from __future__ import annotations

import numpy as np

from scloo._kernels import simd_kernel
from scloo._utils.types import Floats, Ints

_INITIAL_LEARNING_RATE = 0.05
_FINAL_LEARNING_RATE = 0.01
# Relative tolerance for tied squared distances. Ties are common, as a wide bubble neighborhood makes codes coincide.
_TIE_TOLERANCE = 1e-8
# Replaces a radius below 1, so that a bubble neighborhood contains only the best-matching unit.
_FINAL_RADIUS = 0.5


@simd_kernel
def train_codebook(
    points: Floats,
    order: Ints,
    uniform_draws: Floats,
    progress_by_step: Floats,
    grid_distances: Floats,
    initial_radius: float,
    gaussian: bool,
    codes: Floats,
) -> None:
    """Update `codes` (n_units, n_features) in place with the cells in `order`, shrinking the radius linearly.

    Per step, `uniform_draws` breaks ties and `progress_by_step` is the completed fraction of the training.
    `grid_distances` has shape (n_units, n_units). The neighborhood is Gaussian if `gaussian`, and a bubble otherwise.
    """
    n_units, n_dimensions = codes.shape
    squared_distances = np.empty(n_units)
    tied_units = np.empty(n_units, np.int64)
    for step in range(len(order)):
        cell = order[step]
        min_distance = np.inf
        n_tied = 0
        for unit in range(n_units):
            total = 0.0
            for d in range(n_dimensions):
                total += (points[cell, d] - codes[unit, d]) ** 2
            squared_distances[unit] = total
            min_distance = min(min_distance, total)
        for unit in range(n_units):
            tied_units[n_tied] = unit
            n_tied += not squared_distances[unit] > min_distance * (1 + _TIE_TOLERANCE)
        best_unit = tied_units[int(uniform_draws[step] * n_tied)]
        progress = progress_by_step[step]
        rate = _INITIAL_LEARNING_RATE - (_INITIAL_LEARNING_RATE - _FINAL_LEARNING_RATE) * progress
        radius = initial_radius * (1 - progress)
        radius = radius if radius >= 1 else _FINAL_RADIUS
        for unit in range(n_units):
            if gaussian or grid_distances[best_unit, unit] <= radius:
                step_size = rate * np.exp(-0.5 * (grid_distances[best_unit, unit] / radius) ** 2) if gaussian else rate
                for d in range(n_dimensions):
                    codes[unit, d] += step_size * (points[cell, d] - codes[unit, d])
