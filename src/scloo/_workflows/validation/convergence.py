"""The rule by which the default call stops running folds."""

from __future__ import annotations

import numpy as np

from scloo._geometry.label_matrix import LabelMatrix
from scloo._utils.types import Floats
from scloo._workflows.validation.fold_job import FoldResult

# Candidates whose mean APN differs by less than this, about 2% of the cells, are tied.
_APN_TOLERANCE = 0.02


class FoldConvergence:
    """Tracks the candidates with `n_clusters` clusters, which are the ones that can be recommended.

    Results must be added in the order of the folds, so that the stopping point does not depend on `n_jobs`.
    """

    def __init__(self, label_matrix: LabelMatrix, n_clusters: int) -> None:
        self._candidates = np.flatnonzero(label_matrix.n_clusters == n_clusters)
        self._non_overlaps: list[Floats] = []

    def add_fold(self, result: FoldResult) -> None:
        """Record `result`, unless it is of a reseed."""
        if result.overlaps is not None:
            self._non_overlaps.append(np.nan_to_num(result.measure_values["APN"][self._candidates], nan=1))

    @property
    def is_settled(self) -> bool:
        """Whether the leader by APN still leads without any one fold."""
        if len(self._candidates) == 0:
            return True
        non_overlaps = np.array(self._non_overlaps)
        leader = non_overlaps.mean(axis=0).argmin()
        jackknife_means = (non_overlaps.sum(axis=0) - non_overlaps) / (len(non_overlaps) - 1)
        return bool(np.all(jackknife_means[:, leader] <= jackknife_means.min(axis=1) + _APN_TOLERANCE))
