"""Self-organizing maps (SOM)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from scloo._kernels import som
from scloo._parallel.threads import raise_if_cancelled
from scloo._resampling.fold import Dataset, Fold
from scloo._utils.arrays import as_dense, project_to_row_space
from scloo._utils.docs import fill_docstring
from scloo._utils.param_validation import check_choice, check_count
from scloo._utils.types import Floats, Ints
from scloo.methods._base import Reduction
from scloo.methods._docs import DOC_REDUCTION
from scloo.methods._reductions import ReducedMethod

# Training is split into kernel calls of this length, because a running kernel cannot be interrupted.
_STEPS_PER_CALL = 1 << 18
# The initial neighborhood radius is this quantile of the grid distances, as in R's kohonen package.
_INITIAL_RADIUS_QUANTILE = 2 / 3


def _project_if_wide(points: Floats) -> Floats:
    """Project `points` onto their row space if columns outnumber rows. The codebook stays in it, so this is exact."""
    return project_to_row_space(points) if points.shape[1] > len(points) else as_dense(points)


@fill_docstring(reduction=DOC_REDUCTION)
@dataclass(frozen=True, kw_only=True)
class SOM(ReducedMethod):
    """A self-organizing map (Kohonen 1982) with one unit per cluster, trained online as in R's kohonen package.

    Distances are Euclidean. Time is linear and there is no cell limit. Empty units result in fewer clusters.

    Parameters
    ----------
    {reduction}
    grid
        The layout of the units: a `"line"`, or the `"rectangle"` that is closest to a square (3 by 2 for six).
    neighborhood
        `"bubble"` updates all units within a shrinking radius of the best-matching unit equally; `"gaussian"` weights
        the update by grid distance.
    n_epochs
        The number of training steps per cell.
    """

    grid: Literal["line", "rectangle"] = "line"
    neighborhood: Literal["bubble", "gaussian"] = "bubble"
    n_epochs: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("grid", self.grid, ("line", "rectangle"))
        check_choice("neighborhood", self.neighborhood, ("bubble", "gaussian"))
        check_count("n_epochs", self.n_epochs)

    @property
    def citation(self) -> str:
        return "Kohonen 1982"

    @property
    def name(self) -> str:
        return "som" if self.reduction.name == "pca" else f"{self.reduction.name}_som"

    @property
    def releases_gil(self) -> bool:
        return True

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        if self.reduction.is_fixed(data):
            self._get_points(Fold(data))

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        if max(settings) > fold.n_cells:
            raise ValueError(
                f"max(sizes)={max(settings)} must be <= the number of cells ({fold.n_cells}). Decrease `sizes`."
            )
        points = self._get_points(fold)

        def fit_map(size: int) -> Ints:
            rng = fold.rng(self, size)
            initial_indices = rng.choice(len(points), size, replace=False)
            order = rng.integers(len(points), size=self.n_epochs * len(points), dtype=np.int32)
            codebook = self._train_codebook(points, initial_indices, order, rng)
            return np.asarray(cdist(points, codebook, "sqeuclidean").argmin(axis=1))

        return [fit_map(size) for size in settings]

    def _get_points(self, fold: Fold) -> Floats:
        data = fold.data
        reduction = self.reduction
        if not reduction.is_fixed(data):
            return _project_if_wide(reduction.embed(fold))
        return data.get_or_compute(_project_dataset, reduction)[fold.kept]

    def _train_codebook(self, points: Floats, initial_indices: Ints, order: Ints, rng: np.random.Generator) -> Floats:
        """Return the `(n_units, n_dims)` codebook, from `points[initial_indices]` trained on `points[order]`."""
        n_units = len(initial_indices)
        codebook = points[initial_indices]
        n_rows = 1 if self.grid == "line" else max(n for n in range(1, math.isqrt(n_units) + 1) if n_units % n == 0)
        coordinates = np.column_stack(np.divmod(np.arange(n_units), n_units // n_rows))
        grid_distances = cdist(coordinates, coordinates, "chebyshev")
        radius = float(np.quantile(grid_distances, _INITIAL_RADIUS_QUANTILE))
        is_gaussian = self.neighborhood == "gaussian"
        for start in range(0, len(order), _STEPS_PER_CALL):
            raise_if_cancelled()
            chunk = order[start : start + _STEPS_PER_CALL]
            progress = np.arange(start, start + len(chunk)) / len(order)
            uniform_draws = rng.random(len(chunk), np.float32)
            som.train_codebook(points, chunk, uniform_draws, progress, grid_distances, radius, is_gaussian, codebook)
        return codebook


def _project_dataset(data: Dataset, reduction: Reduction) -> Floats:
    return _project_if_wide(reduction.embed(Fold(data)))
