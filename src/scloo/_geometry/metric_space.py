"""A set of cells with a distance metric, evaluated in tiles."""

from __future__ import annotations

import copy
from typing import cast

import numpy as np
from scipy.spatial.distance import squareform

from scloo._geometry.distances import (
    METRIC_ALIASES,
    METRICS,
    TransformedPoints,
    center_points,
    compute_squared_euclidean,
)
from scloo._kernels.distances import copy_upper_triangle
from scloo._utils import size_thresholds
from scloo._utils.arrays import as_dense
from scloo._utils.messages import format_choice_error
from scloo._utils.types import Floats, Ints, Matrix

_ROWS_PER_STRIP = 64
# Squared norms within this range neither underflow nor overflow in float32.
_FLOAT32_NORM_RANGE = 1e-20, 1e20
# Up to this ratio of cells to features, indexing a distance matrix is cheaper than recomputing distances.
_MAX_CELLS_PER_FEATURE = 20


def resolve_metric_name(metric: object) -> str:
    """Return the canonical name of `metric`."""
    name = str(metric).lower()
    name = METRIC_ALIASES.get(name, name)
    if name not in METRICS:
        raise ValueError(format_choice_error("metric", metric, METRICS))
    return name


def compute_squared_distances(points: Floats) -> Floats:
    """Return the square matrix of squared Euclidean distances."""
    centered = center_points(as_dense(points))
    # If both operands are the same array, NumPy computes one triangle and mirrors it slowly.
    return compute_squared_euclidean(centered, centered._replace(coordinates=centered.coordinates.copy()))


class MetricSpace:
    """Cells with a distance metric. Distances are float64 and unaffected by cancellation."""

    def __init__(self, points: Matrix, metric: str = "euclidean") -> None:
        self._metric = METRICS[resolve_metric_name(metric)]
        self._points = self._metric.transform(as_dense(points))

    def __len__(self) -> int:
        return len(self._points.squared_norms)

    def take(self, cells: slice | Ints) -> MetricSpace:
        """Return the subspace of `cells`, in that order."""
        subspace = copy.copy(self)
        subspace._points = self._points.take(cells)
        return subspace

    def compute_distances(self, other: MetricSpace) -> Floats:
        """Return the distances from these cells (rows) to `other` (columns), which must derive from the same space."""
        return self._metric.compute_pairwise(self._points, other._points)

    def compute_condensed_distances(self) -> Floats:
        """Return the condensed distances, in the order of SciPy's `pdist`."""
        n_cells = len(self)
        start = 0
        distances = np.empty(n_cells * (n_cells - 1) // 2)
        for first_row in range(0, n_cells - 1, _ROWS_PER_STRIP):
            strip = self.take(slice(first_row, first_row + _ROWS_PER_STRIP)).compute_distances(
                self.take(slice(first_row + 1, None))
            )
            start += copy_upper_triangle(strip, distances[start:])
        return distances

    def compute_distance_matrix(self) -> Floats:
        """Return the square distance matrix."""
        return np.asarray(squareform(self.compute_condensed_distances()))

    def to_float32(self) -> MetricSpace:
        """Return a float32 copy where that is safe: twice as fast and accurate to seven digits, for large sums."""
        converted = copy.copy(self)
        coordinates, norms = self._points
        if self._metric is METRICS["euclidean"] and _FLOAT32_NORM_RANGE[0] < norms.max() < _FLOAT32_NORM_RANGE[1]:
            converted._points = TransformedPoints(coordinates.astype(np.float32), norms.astype(np.float32))
        return converted

    def precompute_if_small(self) -> MetricSpace:
        """Return an equivalent space for repeated queries, precomputed if there are few cells per feature."""
        n_cells, n_features = self._points.coordinates.shape
        return (
            _PrecomputedSpace(self.compute_distance_matrix(), np.arange(n_cells))
            if n_cells <= min(size_thresholds.MAX_CELLS_CACHED_DISTANCES, _MAX_CELLS_PER_FEATURE * n_features)
            else self
        )


class _PrecomputedSpace(MetricSpace):
    """A subset of the rows and columns of a precomputed distance matrix."""

    def __init__(self, distance_matrix: Floats, cells: Ints) -> None:
        self._distance_matrix = distance_matrix
        self._indices = cells

    def __len__(self) -> int:
        return len(self._indices)

    def take(self, cells: slice | Ints) -> MetricSpace:
        return _PrecomputedSpace(self._distance_matrix, self._indices[cells])

    def compute_distances(self, other: MetricSpace) -> Floats:
        return self._distance_matrix[self._indices[:, None], cast("_PrecomputedSpace", other)._indices]

    def precompute_if_small(self) -> MetricSpace:
        return self
