"""Resampling of a fold by subsampling, bootstrap or noise, and clustering of the resamples."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
from scipy import sparse

from scloo._resampling.fold import Dataset, Fold
from scloo._utils.param_validation import check_choice, check_count
from scloo._utils.types import Floats, Ints, Matrix
from scloo.methods._base import Method

_PERTURBED_FIELDS = ("genes", "all_genes", "embedding")
# Keeps a product such as 0.29 * 100 from being floored to 28.
_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True, kw_only=True)
class Resampling:
    """Resampling parameters. The fields are the arguments of the same names of `tl.consensus_cluster`."""

    perturbation: Literal["subsample", "bootstrap", "noise"] = "subsample"
    n_resamples: int = 100
    fraction: float = 0.8
    noise: float = 0.5
    n_matrix_cells: int = 2000

    def __post_init__(self) -> None:
        check_choice("perturbation", self.perturbation, ("subsample", "bootstrap", "noise"))
        check_count("n_resamples", self.n_resamples, min_value=2)
        check_count("n_matrix_cells", self.n_matrix_cells, min_value=2)
        if not isinstance(self.fraction, Real) or not 0 < self.fraction <= 1:
            raise ValueError(f"`fraction` must be a number in (0, 1], not {self.fraction!r}.")
        if not isinstance(self.noise, Real) or not 0 < self.noise < math.inf:
            raise ValueError(f"`noise` must be a finite number > 0, not {self.noise!r}.")
        for argument, perturbation in {"fraction": "subsample", "noise": "noise"}.items():
            if self.perturbation != perturbation and getattr(self, argument) != getattr(Resampling, argument):
                raise ValueError(
                    f"`{argument}`={getattr(self, argument)!r} requires perturbation={perturbation!r}, "
                    f"not {self.perturbation!r}. Omit `{argument}`."
                )

    def check_method(self, method: Method) -> None:
        """Raise `ValueError` if the perturbation cannot be applied to the inputs of `method`."""
        if self.perturbation == "noise" and method.needs & {"counts", "adata"}:
            raise ValueError(
                f"`perturbation`='noise' applies to log expression or an embedding, but {method.name} reads counts or "
                "the AnnData object. Use 'subsample' or 'bootstrap'."
            )

    def draw_resamples(self, fold: Fold, size: int) -> list[Ints]:
        """Return each resample as sorted indices into the fold. Each must have at least `size` distinct cells."""
        n_cells = fold.n_cells
        rng = fold.rng("resamples")
        if self.perturbation == "noise":
            draws: list[Ints] = [np.arange(n_cells)] * self.n_resamples
        else:
            is_bootstrap = self.perturbation == "bootstrap"
            n_drawn = n_cells if is_bootstrap else math.floor(self.fraction * n_cells + _ROUNDING_TOLERANCE)
            draws = [np.sort(rng.choice(n_cells, n_drawn, replace=is_bootstrap)) for _ in range(self.n_resamples)]
        is_drawn = np.zeros(n_cells, bool)
        min_distinct_cells = n_cells
        for cells in draws:
            is_drawn[cells] = True
            min_distinct_cells = min(min_distinct_cells, int(np.count_nonzero(np.diff(cells, prepend=-1))))
        if size > (max_size := min(min_distinct_cells, self.n_matrix_cells)):
            source = "a resample" if size > min_distinct_cells else "the consensus matrix (`n_matrix_cells`)"
            raise ValueError(f"max(sizes)={size} is too large: {source} has only {max_size} cells. Decrease `sizes`.")
        if not is_drawn.all():
            raise ValueError(
                f"{np.sum(~is_drawn)} cell(s) are in no resample. "
                f"Increase `n_resamples` ({self.n_resamples}) or `fraction` ({self.fraction})."
            )
        return draws

    def sample_matrix_cells(self, fold: Fold) -> Ints:
        """Return the sorted fold indices of the consensus matrix's cells: at most `n_matrix_cells`, at random."""
        n_sampled = min(self.n_matrix_cells, fold.n_cells)
        return np.sort(fold.rng("matrix cells").choice(fold.n_cells, n_sampled, replace=False))

    def perturb_fold(self, fold: Fold, index: int, cells: Ints) -> Fold:
        """Return resample number `index` as a `Fold`. `cells` are sorted indices into `fold`."""
        data = fold.data
        name = f"{fold.name}, resample {index}"
        rows = fold.kept[cells]
        if self.perturbation == "subsample":
            return Fold(data, np.delete(np.arange(data.n_cells), rows), name)
        subset = _subset_dataset(data, rows)
        if self.perturbation == "noise":
            for field in _PERTURBED_FIELDS:
                if getattr(subset, field) is not None:
                    setattr(
                        subset, field, _add_noise(getattr(subset, field), self.noise, fold.rng("noise", index, field))
                    )
        return Fold(subset, name=name)


def _subset_dataset(data: Dataset, rows: Ints) -> Dataset:
    fields = {field: getattr(data, field) for field in (*_PERTURBED_FIELDS, "counts")}
    subsets = {field: matrix[rows] for field, matrix in fields.items() if matrix is not None}
    if data.adata is not None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Observation names are not unique")
            subsets["adata"] = data.adata[rows].copy()
            subsets["adata"].obs_names_make_unique()
    return replace(data, n_cells=len(rows), graph=None, **subsets)


def _add_noise(matrix: Matrix, level: float, rng: np.random.Generator) -> Floats:
    """Return a dense copy of `matrix` plus Gaussian noise, with `level` times the RMS of the columns' SDs as SD."""
    values = matrix.toarray() if sparse.issparse(matrix) else matrix
    noisy: Floats = rng.standard_normal(values.shape, dtype=values.dtype)
    noisy *= level * math.sqrt(values.var(axis=0, dtype=np.float64).mean())
    noisy += values
    # Keep non-negative input non-negative, as some methods require.
    return np.maximum(noisy, 0, out=noisy) if values.min() >= 0 else noisy


@dataclass(frozen=True)
class _ResampleJob:
    """A picklable task that clusters one resample, returning labels of shape `(n_settings, fold.n_cells)`."""

    method: Method
    fold: Fold
    settings: Sequence[Any]
    resampling: Resampling

    def __call__(self, task: tuple[int, Ints]) -> Ints:
        index, cells = task
        resample = self.resampling.perturb_fold(self.fold, index, cells)
        if resample.data is not self.fold.data:
            self.method.prepare(resample.data)
        try:
            resample_labels = np.asarray(self.method.cluster(resample, self.settings))
        except Exception as error:
            error.add_note(f"{self.method.name} raised this in resample {index}, of {len(cells):,} cells.")
            raise
        if resample_labels.min() < 0:
            raise ValueError(f"{self.method.name} marks cells as noise (-1), but a consensus requires labels >= 0.")
        labels = np.full(
            (len(self.settings), self.fold.n_cells), -1, np.min_scalar_type(-1 - int(resample_labels.max()))
        )
        # For a cell that was drawn repeatedly, use the label of its first copy.
        is_first = np.diff(cells, prepend=-1) > 0
        labels[:, cells[is_first]] = resample_labels[:, is_first]
        return labels


def cluster_resamples(
    method: Method,
    fold: Fold,
    settings: Mapping[int, Any],
    resampling: Resampling,
    run: Callable[[Any, Sequence[Any]], Iterable[Ints]] = map,
) -> Ints:
    """Return labels of shape `(n_sizes, n_resamples, n_cells)`, with -1 for cells that were not drawn.

    `settings` maps each size to the method's setting. `run` has the signature of `map`, and may be parallel.
    """
    tasks = list(enumerate(resampling.draw_resamples(fold, max(settings))))
    return np.stack(list(run(_ResampleJob(method, fold, list(settings.values()), resampling), tasks)), axis=1)
