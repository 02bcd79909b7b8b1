"""Consensus clustering by non-negative matrix factorization (NMF)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scloo._kernels import allocate_aligned_rows
from scloo._kernels.nmf import FACTORS_PER_BLOCK, update_factor_matrix
from scloo._parallel.threads import map_threads, raise_if_cancelled
from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.consensus import ConsensusMatrix
from scloo._utils import size_thresholds
from scloo._utils.param_validation import check_count
from scloo._utils.types import Floats, Ints, Need
from scloo.methods._all_genes import check_non_negative
from scloo.methods._base import Details, Method
from scloo.methods._reductions import Genes

_MAX_CELLS = 5000
# The stopping rule of Brunet et al. 2004: labels are unchanged for `_N_STABLE_CHECKS` consecutive checks.
_ITERATIONS_PER_CHECK = 10
_N_STABLE_CHECKS = 40
_MIN_STABLE_CHECKS = 10
# Keeps the factors positive. In float32 it must exceed R's value, or the product of two entries could underflow.
_EPSILON: dict[type, float] = {np.float64: 2.0**-52, np.float32: 1e-12}


def _copy_aligned(matrix: Floats, n_padding_rows: int = 0) -> Floats:
    """Return a copy of `matrix` with aligned rows, padded with zero columns and `n_padding_rows` zero rows."""
    aligned = allocate_aligned_rows(len(matrix) + n_padding_rows, matrix.shape[1], matrix.dtype.type)
    aligned[: len(matrix), : matrix.shape[1]] = matrix
    return aligned


def factorize_matrix(values: Floats, weights: Floats, programs: Floats, max_iterations: int) -> int:
    """Update `weights` and `programs` in place until each cell's argmax converges; return the iteration count.

    `values` `(n_cells, n_genes)` is approximated by `weights` `(n_cells, rank)` times `programs` `(rank, n_genes)`.
    """
    n_cells, n_genes = values.shape
    rank = len(programs)
    epsilon = _EPSILON[values.dtype.type]
    values_by_cell = _copy_aligned(values)
    values_by_gene = _copy_aligned(values.T)
    cell_factors = _copy_aligned(weights.T, -rank % FACTORS_PER_BLOCK)
    gene_factors = _copy_aligned(programs, -rank % FACTORS_PER_BLOCK)
    labels = None
    n_stable_checks = 0
    n_iterations = 0
    # With many cells some labels always oscillate, and fewer checks suffice to detect convergence.
    n_tolerated_changes = (n_cells - 1) // size_thresholds.MAX_CELLS_STRICT_NMF
    while n_iterations < max_iterations and n_stable_checks < max(
        _MIN_STABLE_CHECKS, _N_STABLE_CHECKS / (1 + n_tolerated_changes)
    ):
        raise_if_cancelled()
        n_updates = min(_ITERATIONS_PER_CHECK, max_iterations - n_iterations)
        for _ in range(n_updates):
            update_factor_matrix(values_by_cell, cell_factors, gene_factors, n_genes, rank, epsilon)
            update_factor_matrix(values_by_gene, gene_factors, cell_factors, n_cells, rank, epsilon)
        weights[:] = cell_factors[:rank, :n_cells].T
        programs[:] = gene_factors[:rank, :n_genes]
        previous = labels
        labels = weights.argmax(axis=1)
        n_iterations = n_iterations + n_updates
        n_stable_checks = (
            n_stable_checks + 1 if previous is not None and np.sum(previous != labels) <= n_tolerated_changes else 0
        )
    return n_iterations


@dataclass(frozen=True, kw_only=True)
class NMF(Method):
    """NMF consensus clustering (Brunet et al. 2004) of unscaled log expression.

    Each run factorizes the most variable genes from a random initialization, and assigns each cell to its largest
    factor. Clusters are cut from an average-linkage dendrogram of the runs' consensus matrix. The measures table gains
    `cophenetic`, the cophenetic correlation of that matrix; Brunet et al. select the size after which it decreases.

    Every fold needs `n_runs` runs of hundreds of iterations per size, so this is among the slowest methods and never a
    default. The limit is 5,000 cells.

    Negative values raise an error, whereas the R implementation sets them to 0 and uses all genes.

    Parameters
    ----------
    n_genes
        The maximum number of genes of `mask_var` to use, selected by highest variance.
    n_runs
        The number of factorizations per size.
    max_iterations
        The iteration limit. A run stops earlier once its labels are unchanged for 400 iterations. Above 500 cells,
        one cell in 500 may change per 10 iterations, and the required 400 iterations decrease to a minimum of 100.
    """

    n_genes: int = 200
    n_runs: int = 20
    max_iterations: int = 2000

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("n_genes", "n_runs", "max_iterations"):
            check_count(name, getattr(self, name))

    @property
    def citation(self) -> str:
        return "Brunet et al. 2004"

    @property
    def name(self) -> str:
        return "nmf"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"genes"})

    @property
    def max_cells(self) -> int:
        return _MAX_CELLS

    @property
    def releases_gil(self) -> bool:
        return True

    def check(self, data: Dataset, sizes: Sequence[int]) -> None:
        check_non_negative(data.genes, "NMF")

    def prepare(self, data: Dataset) -> None:
        self._make_gene_reduction(data).prepare(data)

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        return [fold.get_or_compute(_fit_consensus, self, size)[0] for size in settings]

    def details(self, whole: Fold, setting: int, labels: Ints) -> Details:
        return Details(measures={"cophenetic": whole.get_or_compute(_fit_consensus, self, setting)[1]})

    def _make_gene_reduction(self, data: Dataset) -> Genes:
        return Genes(n_genes=min(self.n_genes, data.genes.shape[1]))


def _fit_consensus(fold: Fold, method: NMF, size: int) -> tuple[Ints, float]:
    """Return the consensus labels of `n_runs` factorizations, and their cophenetic correlation (NaN in a subsample)."""
    values = method._make_gene_reduction(fold.data).embed(fold).astype(np.float32)

    def run_factorization(rng: np.random.Generator) -> Ints:
        weights = 1 - rng.random((len(values), size), np.float32)
        factorize_matrix(values, weights, 1 - rng.random((size, values.shape[1]), np.float32), method.max_iterations)
        return np.asarray(weights.argmax(axis=1))

    runs = np.array(list(map_threads(run_factorization, fold.rng(method, size).spawn(method.n_runs))))
    matrix = ConsensusMatrix(runs, size, np.arange(len(values)), method.n_runs)
    return matrix.labels, matrix.compute_cophenetic_correlation() if fold.is_whole else np.nan
