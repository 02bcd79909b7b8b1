"""Cached k-nearest-neighbor searches, shared by methods with the same reduction and metric.

Requests for fewer neighbors than the tree's are rounded up, so that they share its search.
"""

from __future__ import annotations

from scloo._geometry.neighbors import NeighborSearch, PrecomputedNeighbors
from scloo._resampling.fold import Dataset, Fold
from scloo._utils import constants
from scloo._utils.types import Floats, Ints
from scloo.methods._base import Reduction


def get_precomputed_neighbors(
    data: Dataset, reduction: Reduction, n_neighbors: int, metric: str
) -> PrecomputedNeighbors | None:
    """Return the full-data neighbors that every fold filters, or `None` if `reduction` is refitted per fold."""
    if not reduction.is_fixed(data):
        return None
    reduction = reduction.get_equivalent(data)
    return data.get_or_compute(_build_fixed_neighbors, reduction, _get_search_size(data, n_neighbors), metric)


def get_fold_neighbors(fold: Fold, reduction: Reduction, n_neighbors: int, metric: str) -> tuple[Ints, Floats]:
    """Return indices within the fold and distances, each `(n_cells, n_neighbors)`. A cell is not its own neighbor."""
    reduction = reduction.get_equivalent(fold.data)
    # `PrecomputedNeighbors` already holds the neighbors of all cells, so the dataset does not cache them again.
    lookup = fold.get_or_compute if reduction.is_fixed(fold.data) else fold.get_or_compute_across_reseeds
    neighbors, distances = lookup(_search_neighbors, reduction, _get_search_size(fold.data, n_neighbors), metric)
    return neighbors[:, :n_neighbors], distances[:, :n_neighbors]


def _get_search_size(data: Dataset, n_neighbors: int) -> int:
    return max(n_neighbors, constants.N_NEIGHBORS, data.shared_n_neighbors)


def _build_fixed_neighbors(data: Dataset, reduction: Reduction, n_neighbors: int, metric: str) -> PrecomputedNeighbors:
    return PrecomputedNeighbors(reduction.embed(Fold(data)), n_neighbors, NeighborSearch(data.n_cells, metric))


def _search_neighbors(fold: Fold, reduction: Reduction, n_neighbors: int, metric: str) -> tuple[Ints, Floats]:
    if precomputed := get_precomputed_neighbors(fold.data, reduction, n_neighbors, metric):
        return precomputed.find_subset_neighbors(fold.kept, lambda: reduction.compute(fold))
    return NeighborSearch(fold.data.n_cells, metric)(reduction.embed(fold), n_neighbors)
