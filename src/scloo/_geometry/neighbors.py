"""Nearest-neighbor search within a fold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scloo._geometry.distance_statistics import find_exact_neighbors, find_query_neighbors
from scloo._geometry.ivf_index import METRIC_EXPONENTS, find_approximate_neighbors
from scloo._geometry.metric_space import MetricSpace
from scloo._utils import size_thresholds
from scloo._utils.types import Floats, Ints

# If more than one in this many cells has too few precomputed neighbors, the whole subset is searched again.
_CELLS_PER_INCOMPLETE_LIST = 20


@dataclass(frozen=True)
class NeighborSearch:
    """Exact or approximate neighbor search, selected by `n_total_cells` so that the full fit and its folds agree."""

    n_total_cells: int
    metric: str

    @property
    def is_approximate(self) -> bool:
        return self.n_total_cells > size_thresholds.MAX_CELLS_EXACT_NEIGHBORS and self.metric in METRIC_EXPONENTS

    def __call__(self, points: Floats, n_neighbors: int) -> tuple[Ints, Floats]:
        """Return the indices and distances (n_cells, n_neighbors) of the nearest neighbors, excluding self."""
        n_neighbors = min(n_neighbors, len(points) - 1)
        if self.is_approximate:
            return find_approximate_neighbors(points, n_neighbors, self.metric)
        return find_exact_neighbors(MetricSpace(points, self.metric), n_neighbors)


class PrecomputedNeighbors:
    """Neighbors in a fixed embedding. One search for more than `n_neighbors` neighbors is reused by all folds."""

    def __init__(self, points: Floats, n_neighbors: int, search: NeighborSearch) -> None:
        self._n_neighbors = n_neighbors
        self._search = search
        self._neighbors, self._distances = search(points, 2 * n_neighbors + 2)

    def find_subset_neighbors(self, kept: Ints, get_kept_points: Callable[[], Floats]) -> tuple[Ints, Floats]:
        """Return the result of a search among the cells `kept`, with indices into `kept`.

        `get_kept_points` is called only if some cell has too few precomputed neighbors in the subset.
        """
        n_neighbors = min(self._n_neighbors, len(kept) - 1)
        subset_indices = np.full(len(self._neighbors), -1, np.int32)
        subset_indices[kept] = np.arange(len(kept))
        candidates = subset_indices[self._neighbors[kept]]
        is_selected = candidates >= 0
        is_selected &= np.cumsum(is_selected, axis=1, dtype=np.int16) <= n_neighbors
        incomplete = np.flatnonzero(is_selected.sum(axis=1) < n_neighbors)
        if len(incomplete) > len(kept) / _CELLS_PER_INCOMPLETE_LIST:
            return self._search(get_kept_points(), n_neighbors)
        is_selected[incomplete] = np.arange(candidates.shape[1]) < n_neighbors
        neighbors = candidates[is_selected].reshape(-1, n_neighbors)
        distances = self._distances[kept][is_selected].reshape(-1, n_neighbors)
        if len(incomplete):
            neighbors[incomplete], distances[incomplete] = find_query_neighbors(
                get_kept_points(), self._search.metric, incomplete, n_neighbors
            )
        return neighbors, distances
