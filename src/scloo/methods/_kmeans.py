"""Hartigan's k-means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from scloo._resampling.fold import Fold
from scloo._solvers.hartigan import HartiganSolver
from scloo._utils import size_thresholds
from scloo._utils.docs import fill_docstring
from scloo._utils.param_validation import check_choice, check_count
from scloo._utils.types import Ints
from scloo.methods._docs import DOC_REDUCTION
from scloo.methods._reductions import ReducedMethod


@fill_docstring(reduction=DOC_REDUCTION)
@dataclass(frozen=True, kw_only=True)
class KMeans(ReducedMethod):
    """k-means by Hartigan's algorithm (Hartigan and Wong 1979), whose local optima are a subset of Lloyd's.

    Time and memory are linear, so there is no cell limit. Above 800 cells the initializations are compared shortly
    before convergence, and above about 4,500 cells on a random subsample of the fold; the best one is then optimized
    on all cells of the fold. A run stops after at most 100 iterations.

    The local optima are those of R's `kmeans`, but cells move in another order, and each size adds centers to the
    initializations of the smaller sizes. k-means favors spherical clusters of equal size.

    Parameters
    ----------
    {reduction}
    n_starts
        The number of initializations. The one with the lowest inertia is kept.
    init
        How the initial centers are drawn. Defaults to the paper's `"random"` up to 500 cells, and above that to
        `"k-means++"`, in scikit-learn's greedy variant.
    """

    n_starts: int = 10
    init: Literal["random", "k-means++"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_starts", self.n_starts)
        check_choice("init", self.init or "random", ("random", "k-means++"))

    @property
    def citation(self) -> str:
        return "Hartigan and Wong 1979"

    @property
    def name(self) -> str:
        return f"{self.reduction.name}_kmeans"

    @property
    def releases_gil(self) -> bool:
        return True

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        kmeans_plusplus = (
            self.init == "k-means++" if self.init else fold.data.n_cells > size_thresholds.MAX_CELLS_RANDOM_INIT
        )
        solver = HartiganSolver.from_points(self.reduction.embed(fold), partial(self.reduction.squared_distances, fold))
        return solver.fit_best(settings, self.n_starts, partial(fold.rng, self), kmeans_plusplus=kmeans_plusplus)
