"""Exact t-SNE in three dimensions, in float32. Positions have shape (3, n_cells), so that loops vectorize."""

from __future__ import annotations

import numpy as np

from scloo._kernels import simd_kernel
from scloo._utils.types import Floats

_LEARNING_RATE = 200.0
_MIN_GAIN = 0.01
# Adaptive gain updates, as in van der Maaten's reference implementation.
_GAIN_DECAY = 0.8
_GAIN_INCREMENT = 0.2
# Early exaggeration can shrink the embedding until float32 underflows. At that extent the dynamics are scale-invariant,
# so the embedding is rescaled.
_MIN_EXTENT = 1e-7
_RESCALE_FACTOR = 100.0


@simd_kernel
def _compute_forces(
    affinities: Floats, mask: Floats, positions: Floats, attraction: Floats, repulsion: Floats
) -> float:
    """Write the gradient terms `attraction` and `repulsion` (3, n_cells), and return the normalizer of `repulsion`.

    `mask` is 1 for the columns of `affinities` that are cells, and 0 for padding.
    """
    n_cells, n_columns = affinities.shape
    zero = np.float32(0)
    total = 0.0
    for i in range(n_cells):
        x, y, z = positions[0, i], positions[1, i], positions[2, i]
        attractive_x = attractive_y = attractive_z = repulsive_x = repulsive_y = repulsive_z = row_total = zero
        mask[i] = 0
        for j in range(n_columns):
            dx, dy, dz = x - positions[0, j], y - positions[1, j], z - positions[2, j]
            similarity = mask[j] / (np.float32(1) + dx * dx + dy * dy + dz * dz)
            attractive = affinities[i, j] * similarity
            repulsive = similarity * similarity
            attractive_x, attractive_y, attractive_z = (
                attractive_x + attractive * dx,
                attractive_y + attractive * dy,
                attractive_z + attractive * dz,
            )
            repulsive_x, repulsive_y, repulsive_z = (
                repulsive_x + repulsive * dx,
                repulsive_y + repulsive * dy,
                repulsive_z + repulsive * dz,
            )
            row_total += similarity
        mask[i] = 1
        attraction[0, i], attraction[1, i], attraction[2, i] = attractive_x, attractive_y, attractive_z
        repulsion[0, i], repulsion[1, i], repulsion[2, i] = repulsive_x, repulsive_y, repulsive_z
        total += float(row_total)
    return total


@simd_kernel
def run_gradient_descent(
    affinities: Floats, positions: Floats, n_steps: int, exaggeration: float, momentum: float
) -> None:
    """Run `n_steps` of gradient descent on `positions`, with momentum, adaptive gains and zero initial velocity.

    The rows of `affinities` and `positions` have equal length, and may be zero-padded.
    """
    n_cells, n_columns = affinities.shape
    velocities = np.empty((3, n_cells), np.float32)
    gains = np.empty((3, n_cells), np.float32)
    attraction = np.empty((3, n_cells), np.float32)
    repulsion = np.empty((3, n_cells), np.float32)
    mask = np.empty(n_columns, np.float32)
    for j in range(n_columns):
        mask[j] = j < n_cells
    for d in range(3):
        for i in range(n_cells):
            velocities[d, i] = 0
            gains[d, i] = 1
    for _ in range(n_steps):
        normalization = 1 / _compute_forces(affinities, mask, positions, attraction, repulsion)
        sum_of_squares = 0.0
        for d in range(3):
            mean = 0.0
            for i in range(n_cells):
                gradient = exaggeration * attraction[d, i] - normalization * repulsion[d, i]
                gain = gains[d, i] * _GAIN_DECAY if gradient * velocities[d, i] > 0 else gains[d, i] + _GAIN_INCREMENT
                gains[d, i] = gain if gain > _MIN_GAIN else _MIN_GAIN
                velocities[d, i] = momentum * velocities[d, i] - _LEARNING_RATE * gains[d, i] * gradient
                positions[d, i] += velocities[d, i]
                mean += positions[d, i]
            mean /= n_cells
            for i in range(n_cells):
                positions[d, i] -= mean
                sum_of_squares += positions[d, i] * positions[d, i]
        if sum_of_squares < n_cells * _MIN_EXTENT**2:
            for d in range(3):
                for i in range(n_cells):
                    positions[d, i] *= _RESCALE_FACTOR
                    velocities[d, i] *= _RESCALE_FACTOR
