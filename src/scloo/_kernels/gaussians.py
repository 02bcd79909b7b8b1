"""Log-likelihood of two clusters under a Gaussian with their pooled covariance, computed from their moments."""

from __future__ import annotations

import math

import numpy as np

from scloo._kernels import kernel, simd_kernel
from scloo._utils.types import Floats, Ints

_RIDGE = 0.05
_TWO_PI = 2 * math.pi
# Pairs are scored in blocks of this size along the last axis, so that the elimination vectorizes across pairs.
_N_LANES = 64


@kernel
def accumulate_scatters(points: Floats, all_clusters: Ints, means: Floats, scatters: Floats) -> None:
    """Add the outer product of each cell's deviation from its cluster mean to `scatters` (packed lower triangles).

    `all_clusters` has shape (n_clusterings, n_cells), and its values index the rows of `means` and `scatters`.
    """
    n_dims = points.shape[1]
    deviation = np.empty(n_dims)
    for clusters in all_clusters:
        for cell in range(len(points)):
            c = clusters[cell]
            for i in range(n_dims):
                deviation[i] = points[cell, i] - means[c, i]
                for j in range(i + 1):
                    scatters[c, i * (i + 1) // 2 + j] += deviation[i] * deviation[j]


@simd_kernel
def score_pairs(counts: Floats, means: Floats, scatters: Floats, first: Ints, second: Ints, scores: Floats) -> None:
    """Set `scores[d, pair]` to the log-likelihood of the pair's cells in the first d + 1 dimensions.

    `first` and `second` hold the clusters of each pair. Gaussian elimination of the pooled covariance, with the same
    row and column operations applied to the joint scatter, yields the log-determinant and the trace one dimension at a
    time. One pass therefore scores all later merge levels.
    """
    n_dims, n_pairs = scores.shape
    pooled = np.empty((n_dims * (n_dims + 1) // 2, _N_LANES))
    joint = np.empty((n_dims * (n_dims + 1) // 2, _N_LANES))
    factors = np.empty(_N_LANES)
    remainders = np.empty(_N_LANES)
    for block in range(0, n_pairs, _N_LANES):
        n_lanes = n_pairs - block if n_pairs - block < _N_LANES else _N_LANES
        for lane in range(n_lanes):
            a, b = first[block + lane], second[block + lane]
            total = counts[a] + counts[b]
            # A singleton cluster has zero scatter, and its covariance is the identity.
            weight_a = counts[a] / (counts[a] - 1) / total if counts[a] > 1 else 0.0
            weight_b = counts[b] / (counts[b] - 1) / total if counts[b] > 1 else 0.0
            diagonal = _RIDGE + ((counts[a] == 1) + (counts[b] == 1)) / total
            entry = 0
            for i in range(n_dims):
                weighted_difference = (means[a, i] - means[b, i]) * counts[a] * counts[b] / total
                for j in range(i + 1):
                    pooled[entry, lane] = weight_a * scatters[a, entry] + weight_b * scatters[b, entry]
                    joint[entry, lane] = (
                        scatters[a, entry] + scatters[b, entry] + weighted_difference * (means[a, j] - means[b, j])
                    )
                    entry += 1
                pooled[entry - 1, lane] += diagonal
        for p in range(n_dims):
            pivots = pooled[p * (p + 3) // 2]
            traces = joint[p * (p + 3) // 2]
            for lane in range(n_lanes):
                pair = block + lane
                total = counts[first[pair]] + counts[second[pair]]
                term = total * math.log(_TWO_PI * pivots[lane]) + traces[lane] / pivots[lane]
                scores[p, pair] = (scores[p - 1, pair] if p > 0 else 0.0) - term / 2
            for i in range(p + 1, n_dims):
                row = i * (i + 1) // 2
                for lane in range(n_lanes):
                    factors[lane] = pooled[row + p, lane] / pivots[lane]
                    remainders[lane] = (joint[row + p, lane] - factors[lane] * traces[lane]) / pivots[lane]
                for j in range(p + 1, i + 1):
                    target = np.uint64(row + j)
                    source = np.uint64(j * (j + 1) // 2 + p)
                    for lane in range(n_lanes):
                        change = factors[lane] * joint[source, lane] + remainders[lane] * pooled[source, lane]
                        joint[target, lane] -= change
                    for lane in range(n_lanes):
                        pooled[target, lane] -= factors[lane] * pooled[source, lane]
