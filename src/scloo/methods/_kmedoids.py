"""k-medoids clustering with any distance metric."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from scipy.spatial.distance import squareform

from scloo._resampling.fold import Fold
from scloo._solvers.pam import fit_pam
from scloo._utils.docs import fill_docstring
from scloo._utils.types import Ints
from scloo.methods._docs import DOC_PAIRWISE_METRIC, DOC_REDUCTION
from scloo.methods._pairwise import PairwiseMethod


@fill_docstring(reduction=DOC_REDUCTION, metric=DOC_PAIRWISE_METRIC)
@dataclass(frozen=True, kw_only=True)
class KMedoids(PairwiseMethod):
    """Partitioning around medoids (Kaufman and Rousseeuw 1990), which is deterministic.

    Time and memory are quadratic, so the limit is 5,000 cells.

    Parameters
    ----------
    {reduction}
    {metric}
    """

    cell_limit: ClassVar[int] = 5000

    @property
    def citation(self) -> str:
        return "Kaufman and Rousseeuw 1990"

    @property
    def name(self) -> str:
        return f"{self.reduction.name}_kmedoids"

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        return fit_pam(squareform(self._get_distances(fold)), settings)
