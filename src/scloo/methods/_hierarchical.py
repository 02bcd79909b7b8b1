"""Agglomerative hierarchical clustering. One dendrogram is cut at every size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from scloo._resampling.fold import Fold
from scloo._solvers.linkage import LINKAGES, build_linkage, cut_linkage
from scloo._utils.docs import fill_docstring
from scloo._utils.param_validation import check_choice
from scloo._utils.types import Ints
from scloo.methods._docs import DOC_PAIRWISE_METRIC, DOC_REDUCTION
from scloo.methods._pairwise import PairwiseMethod


@fill_docstring(reduction=DOC_REDUCTION, metric=DOC_PAIRWISE_METRIC)
@dataclass(frozen=True, kw_only=True)
class Hierarchical(PairwiseMethod):
    """Agglomerative clustering. Time and memory are quadratic, so the limit is 20,000 cells.

    One tree serves all sizes. Ties are broken as in R's `hclust`, or for single linkage as in SciPy. Single linkage
    follows elongated clusters, but one cell can bridge two groups. Average linkage tends to split off outliers.

    Parameters
    ----------
    {reduction}
    {metric}
    linkage
        The distance between clusters. `"single"` is the minimum pairwise distance, `"complete"` the maximum and
        `"average"` the mean. `"centroid"` and `"ward"` (Ward 1963; R's `ward.D2`) use squared distances, as in SciPy,
        and have a geometric interpretation only for the Euclidean metric. `"ward.D"` applies Ward's update to
        unsquared distances, as the R package sclValid does.
    """

    linkage: Literal["single", "complete", "average", "centroid", "ward", "ward.D"] = "ward"
    cell_limit: ClassVar[int] = 20_000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("linkage", self.linkage, LINKAGES)

    @property
    def citation(self) -> str | None:
        return "Ward 1963" if self.linkage == "ward" else None

    @property
    def name(self) -> str:
        return f"{self.reduction.name}_{self.linkage.replace('.D', '_d')}"

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        return cut_linkage(build_linkage(self._get_distances(fold), self.linkage), settings)
