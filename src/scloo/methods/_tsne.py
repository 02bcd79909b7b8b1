"""Exact t-SNE of a fold's principal components."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from scloo._geometry.metric_space import compute_squared_distances
from scloo._kernels import allocate_aligned_rows, tsne
from scloo._parallel.threads import raise_if_cancelled
from scloo._resampling.fold import Dataset, Fold
from scloo._utils import size_thresholds
from scloo._utils.arrays import split_into_chunks
from scloo._utils.param_validation import check_count
from scloo._utils.types import Floats, Need
from scloo.methods._base import Reduction
from scloo.methods._reductions import PCA

_DEFAULT_PERPLEXITY = 30.0
_MAX_CELLS = 5000
# The perplexity is at most the number of other cells divided by this, as in R's Rtsne.
_NEIGHBORS_PER_PERPLEXITY = 3
_MIN_CELLS = _NEIGHBORS_PER_PERPLEXITY + 1
# (steps, exaggeration, momentum). Each phase resets its gains, which would push small embeddings into worse optima.
_PHASES = ((250, 12.0, 0.5), (750, 1.0, 0.8))
_INITIAL_SCALE = 1e-4
_ENTROPY_TOLERANCE = 1e-5
_MAX_SEARCH_STEPS = 60
# Bounds and maximum Newton step of the log precision, for squared distances normalized to a mean of 1.
_MIN_LOG_PRECISION = -30.0
_MAX_LOG_PRECISION = 60.0
_MAX_NEWTON_STEP = 2
# These prevent underflow in `exp` and division by zero.
_MAX_EXPONENT = 500
_MIN_VARIANCE = 1e-12
# Smaller affinities are negligible, and their products would be denormal, which is slow.
_MIN_AFFINITY = 1e-15
_VALUES_PER_CHUNK = 1 << 15


def compute_conditional_probabilities(squared_distances: Floats, perplexity: float) -> Floats:
    """Return Gaussian conditional probabilities with the given perplexity (van der Maaten and Hinton 2008, eq. 1).

    `squared_distances` and the result have shape `(n_rows, n_neighbors)`. If more than `perplexity` neighbors tie as
    the nearest, they get equal probabilities.
    """
    shifted = squared_distances - squared_distances.min(axis=1, keepdims=True)
    shifted /= np.maximum(shifted.mean(axis=1, keepdims=True), np.finfo(float).tiny)
    weights = np.empty_like(shifted)
    rows = np.arange(len(shifted))
    # Newton's method on the log precision, safeguarded by bisection.
    log_precision = np.zeros(len(rows))
    low = np.full(len(rows), _MIN_LOG_PRECISION)
    high = np.full(len(rows), _MAX_LOG_PRECISION)
    for _ in range(_MAX_SEARCH_STEPS):
        exponents = shifted[rows] * np.exp(log_precision)[:, None]
        probabilities = np.exp(-np.minimum(exponents, _MAX_EXPONENT))
        total = probabilities.sum(axis=1)
        weights[rows] = probabilities = probabilities / total[:, None]
        mean = np.einsum("ij,ij->i", probabilities, exponents)
        error = np.log(total) + mean - math.log(perplexity)
        is_active = np.abs(error) > _ENTROPY_TOLERANCE
        if not is_active.any():
            break
        variance = np.einsum("ij,ij,ij->i", probabilities, exponents, exponents) - mean**2
        low = np.where(error > 0, log_precision, low)
        high = np.where(error > 0, high, log_precision)
        log_precision = log_precision + np.clip(
            error / np.maximum(variance, _MIN_VARIANCE), -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP
        )
        log_precision = np.where((low < log_precision) & (log_precision < high), log_precision, (low + high) / 2)
        rows = rows[is_active]
        log_precision = log_precision[is_active]
        low = low[is_active]
        high = high[is_active]
    return weights


def compute_joint_affinities(points: Floats, perplexity: float) -> Floats:
    """Return t-SNE's symmetric `(n_cells, n_cells)` joint probabilities, which sum to 1."""
    n_cells = len(points)
    matrix = compute_squared_distances(points)
    for rows in split_into_chunks(np.arange(n_cells), max(1, _VALUES_PER_CHUNK // n_cells)):
        chunk = matrix[rows[0] : rows[-1] + 1]
        off_diagonal = rows[:, None] != np.arange(n_cells)
        chunk[off_diagonal] = compute_conditional_probabilities(
            chunk[off_diagonal].reshape(len(rows), -1), perplexity
        ).ravel()
    matrix /= 2 * n_cells
    return matrix + matrix.T


def optimize_embedding(affinities: Floats, n_dims: int, rng: np.random.Generator) -> Floats:
    """Return the `(n_cells, n_dims)` embedding, optimized by gradient descent from a random initialization."""
    n_cells = len(affinities)
    padded = allocate_aligned_rows(n_cells, n_cells, np.float32)
    positions = allocate_aligned_rows(3, n_cells, np.float32)
    np.copyto(padded[:, :n_cells], affinities, where=affinities > _MIN_AFFINITY)
    # Unused dimensions start at zero, where their gradient is zero.
    positions[:n_dims, :n_cells] = _INITIAL_SCALE * rng.standard_normal((n_dims, n_cells))
    for phase in _PHASES:
        raise_if_cancelled()
        tsne.run_gradient_descent(padded, positions, *phase)
    return np.ascontiguousarray(positions[:n_dims, :n_cells].T, np.float64)


@dataclass(frozen=True, kw_only=True)
class TSNE(Reduction):
    """t-SNE (van der Maaten and Hinton 2008) of the principal components, randomly initialized in each fold.

    The gradient is exact, so time and memory are quadratic and the limit is 5,000 cells. The optimizer has the defaults
    of R's Rtsne: 1,000 steps at a learning rate of 200, the first 250 with an exaggeration of 12. Methods with equal
    reductions, such as `KMeans(reduction=TSNE())` and `Hierarchical(reduction=TSNE())`, share one embedding per fold.

    Rtsne uses the Barnes-Hut gradient. Here momentum also restarts after the exaggeration, as in scikit-learn, which
    reaches a lower loss and so can appear more stable.

    Parameters
    ----------
    n_dims
        The number of output dimensions: 1, 2 or 3.
    perplexity
        The effective number of neighbors, capped at a third of the fold's other cells. Defaults to that cap for data
        of up to 500 cells, as in the R package sclValid, and to 30 above.
    reduction
        The reduction that computes the input coordinates.
    """

    n_dims: int = 3
    perplexity: float | None = None
    reduction: Reduction = field(default_factory=PCA)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_dims", self.n_dims)
        if self.n_dims > 3:
            raise ValueError(f"`n_dims` of t-SNE must be 1, 2 or 3, not {self.n_dims}.")
        if self.perplexity is not None and not (isinstance(self.perplexity, Real) and self.perplexity >= 1):
            raise ValueError(f"`perplexity` must be a number of at least 1, not {self.perplexity!r}.")

    @property
    def citation(self) -> str:
        return "van der Maaten and Hinton 2008"

    @property
    def name(self) -> str:
        return "tsne"

    @property
    def needs(self) -> frozenset[Need]:
        return self.reduction.needs

    @property
    def max_cells(self) -> int:
        return min(_MAX_CELLS, self.reduction.max_cells or _MAX_CELLS)

    def prepare(self, data: Dataset) -> None:
        self.reduction.prepare(data)

    def compute(self, fold: Fold) -> Floats:
        if fold.n_cells < _MIN_CELLS:
            raise ValueError(f"t-SNE needs {_MIN_CELLS} cells, but a fold has {fold.n_cells}. Use the PCA reduction.")
        # The default depends on the full-data cell count, so that it is the same in every fold.
        default = math.inf if fold.data.n_cells <= size_thresholds.MAX_CELLS_LARGE_PERPLEXITY else _DEFAULT_PERPLEXITY
        perplexity = min(self.perplexity or default, (fold.n_cells - 1) / _NEIGHBORS_PER_PERPLEXITY)
        affinities = compute_joint_affinities(self.reduction.embed(fold), perplexity)
        return optimize_embedding(affinities, self.n_dims, fold.rng(self.name, int(self.n_dims), float(perplexity)))
