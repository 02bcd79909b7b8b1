"""Base class of the methods that use all pairwise distances."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import squareform

from scloo._geometry.metric_space import MetricSpace, resolve_metric_name
from scloo._kernels import linkage
from scloo._resampling.fold import Dataset, Fold
from scloo._utils import size_thresholds
from scloo._utils.types import Floats
from scloo.methods._base import Reduction
from scloo.methods._reductions import ReducedMethod


@dataclass(frozen=True, kw_only=True)
class PairwiseMethod(ReducedMethod):
    """A method with a `metric`. For a fixed reduction, a fold's distances are a subset of the full-data ones."""

    metric: str = "euclidean"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "metric", resolve_metric_name(self.metric))

    @property
    def releases_gil(self) -> bool:
        return True

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        self._get_precomputed_distances(data)

    def _get_distances(self, fold: Fold) -> Floats:
        """Return the fold's condensed distance matrix, as a new array that the caller may overwrite."""
        precomputed = self._get_precomputed_distances(fold.data)
        if precomputed is None:
            return _compute_distances(fold, self.reduction, self.metric)
        distances = np.empty(fold.n_cells * (fold.n_cells - 1) // 2)
        linkage.subset_condensed(precomputed, fold.data.n_cells, fold.kept, distances)
        return distances

    def _get_precomputed_distances(self, data: Dataset) -> Floats | None:
        if not self.reduction.is_fixed(data) or data.n_cells > size_thresholds.MAX_CELLS_CACHED_DISTANCES:
            return None
        return data.get_or_compute(_compute_dataset_distances, self.reduction, self.metric)


def _compute_dataset_distances(data: Dataset, reduction: Reduction, metric: str) -> Floats:
    return _compute_distances(Fold(data), reduction, metric)


def _compute_distances(fold: Fold, reduction: Reduction, metric: str) -> Floats:
    """Compute the condensed distance matrix of the fold's cells."""
    if metric == "euclidean" and fold.n_cells <= size_thresholds.MAX_CELLS_DISTANCE_MATRIX:
        return np.asarray(np.sqrt(squareform(reduction.squared_distances(fold), checks=False)))
    return MetricSpace(reduction.embed(fold), metric).compute_condensed_distances()
