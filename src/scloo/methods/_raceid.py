"""RaceID's clustering step (Grün et al. 2015): a gene filter, correlations between cells, and k-medoids or k-means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
from scipy import sparse

from scloo._geometry.label_matrix import compute_contingency_table
from scloo._geometry.pca import iter_dense_chunks
from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.hartigan import HartiganSolver
from scloo._solvers.pam import fit_pam
from scloo._utils.arrays import safe_divide
from scloo._utils.param_validation import check_choice, check_count
from scloo._utils.types import Floats, Ints, Matrix, Need
from scloo.methods._all_genes import check_cells_usable, check_non_negative, warn_if_gene_subset
from scloo.methods._base import Details, Method

# Distances, and variances relative to the sum of squares, are treated as zero below this.
_ROUNDING_TOLERANCE = 1e-12
# Lowers the gene filter so that exactly one count passes despite float32 rounding of its logarithm.
_THRESHOLD_TOLERANCE = 2e-7
_MIN_GENES = 3
_MAX_CELLS = 5000


class FilteredCorrelations:
    """Pearson correlation distances between a fold's cells, over the genes that reach `threshold` in any of them.

    Sums and inner products are computed once on the full `(n_cells, n_genes)` matrix. A fold subtracts the
    contribution of the genes that pass the filter only in its held-out cells.
    """

    def __init__(self, matrix: Matrix, threshold: float) -> None:
        self._matrix = matrix
        self._threshold = threshold
        self._columns = matrix.tocsc() if sparse.issparse(matrix) else matrix
        self._n_expressing = self._count_expressing(np.arange(matrix.shape[0]))
        self._sums, self._products = self._compute_moments(np.flatnonzero(self._n_expressing))

    def _count_expressing(self, cells: Ints) -> Ints:
        counts = np.zeros(self._matrix.shape[1], np.int64)
        for chunk in iter_dense_chunks(self._matrix, cells):
            counts += (chunk >= self._threshold).sum(axis=0)
        return counts

    def _compute_moments(self, genes: Ints) -> tuple[Floats, Floats]:
        """Return the row sums `(n_cells,)` and the Gram matrix `(n_cells, n_cells)` over the columns `genes`."""
        n_cells = self._matrix.shape[0]
        sums = np.zeros(n_cells)
        products = np.zeros((n_cells, n_cells))
        for chunk in iter_dense_chunks(self._columns.T, genes):
            sums += chunk.sum(axis=0)
            products += chunk.T @ chunk
        return sums, products

    def compute_distances(self, fold: Fold) -> Floats:
        """Return the square distance matrix of the fold's cells."""
        kept = fold.kept
        n_removed = self._count_expressing(fold.removed)
        n_genes = np.count_nonzero(self._n_expressing > n_removed)
        if n_genes < _MIN_GENES:
            raise ValueError(
                f"Only {n_genes} gene(s) pass RaceID's filter, but {_MIN_GENES} are required. "
                "Decrease `min_expression`."
            )
        dropped_sums, dropped_products = self._compute_moments(
            np.flatnonzero((n_removed == self._n_expressing) & (n_removed > 0))
        )
        sums = (self._sums - dropped_sums)[kept]
        scatter = (self._products - dropped_products).take(kept, axis=0).take(kept, axis=1)
        scatter -= np.outer(sums, sums) / n_genes
        check_cells_usable(
            scatter.diagonal() <= _ROUNDING_TOLERANCE * self._products.diagonal()[kept],
            kept,
            "are empty or constant over the genes that pass RaceID's filter, so their correlations are undefined. "
            "Remove them, or decrease `min_expression`.",
        )
        norms = np.sqrt(scatter.diagonal())
        distances: Floats = 1 - scatter / np.outer(norms, norms)
        distances[distances < _ROUNDING_TOLERANCE] = 0
        return distances


@dataclass(frozen=True, kw_only=True)
class RaceID(Method):
    """RaceID's clustering step (Grün et al. 2015): k-medoids on one minus Pearson's correlation between cells.

    It uses the unscaled log expression of all genes, regardless of `mask_var`, and reapplies its gene filter in each
    fold. Time and memory are quadratic, so the limit is 5,000 cells. RaceID's outlier detection and its selection of
    the number of clusters are not used.

    For the full-data clustering, the clusters table gains `reproducibility`: each cluster's maximum Jaccard index with
    a cluster of a bootstrap sample, averaged over the samples. It does not affect the labels.

    The gene filter is absolute, so the result depends on the normalization total; Scanpy's default is close to the
    paper's. It warns if the data appear to be subset to variable genes. An empty cell raises an error, whereas R drops
    it.

    Parameters
    ----------
    partition
        `"kmedoids"` is PAM, which is deterministic, and the default of RaceID3 and of the R package sclValid.
        `"kmeans"` is the original: k-means on the rows of the distance matrix, from one random start.
    min_expression
        A gene is used if it reaches this value in some cell. It is on the log2 scale, and is converted to the base in
        `adata.uns["log1p"]` (e if there is none), so the default means one normalised count in any base.
    n_bootstraps
        The number of bootstrap samples; 0 skips them.
    """

    partition: Literal["kmedoids", "kmeans"] = "kmedoids"
    min_expression: float = 1.0
    n_bootstraps: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("partition", self.partition, ("kmedoids", "kmeans"))
        check_count("n_bootstraps", self.n_bootstraps, min_value=0)
        if not isinstance(self.min_expression, Real) or not 0 < float(self.min_expression) < math.inf:
            raise ValueError(f"`min_expression` must be a positive number, not {self.min_expression!r}.")

    @property
    def citation(self) -> str:
        return "Grün et al. 2015"

    @property
    def name(self) -> str:
        return "raceid"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"all_genes"})

    @property
    def max_cells(self) -> int:
        return _MAX_CELLS

    def check(self, data: Dataset, sizes: Sequence[int]) -> None:
        check_non_negative(data.all_genes, "RaceID")
        warn_if_gene_subset(data, "RaceID")

    def prepare(self, data: Dataset) -> None:
        self._get_correlations(data)

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        return self._partition_cells(self._get_distances(fold), settings, fold, "fit")

    def details(self, whole: Fold, setting: int, labels: Ints) -> Details:
        if self.n_bootstraps == 0:
            return Details()
        distances = self._get_distances(whole)
        rng = whole.rng("raceid", "bootstrap")
        jaccard_sums = np.zeros(labels.max() + 1)
        for sample in range(self.n_bootstraps):
            drawn = np.unique(rng.integers(len(labels), size=len(labels)))
            sample_distances = distances[np.ix_(drawn, drawn)]
            n_distinct = len(np.unique(sample_distances.argmin(axis=1)))
            (sample_labels,) = self._partition_cells(sample_distances, [min(setting, n_distinct)], whole, sample)
            intersections = compute_contingency_table(labels[drawn], sample_labels)
            unions = intersections.sum(axis=0) + intersections.sum(axis=1, keepdims=True) - intersections
            jaccard_sums[: len(intersections)] += safe_divide(intersections, unions).max(axis=1)
        return Details(per_cluster={"reproducibility": jaccard_sums / self.n_bootstraps})

    def _get_correlations(self, data: Dataset) -> FilteredCorrelations:
        return data.get_or_compute(_compute_correlations, self.min_expression)

    def _get_distances(self, fold: Fold) -> Floats:
        return fold.get_or_compute(_compute_distances, self.min_expression)

    def _partition_cells(self, distances: Floats, sizes: Sequence[int], fold: Fold, seed_key: object) -> list[Ints]:
        if self.partition == "kmedoids":
            return fit_pam(distances, sizes)
        solver = HartiganSolver.from_points(distances)
        return [solver.fit_starts(size, 1, fold.rng("raceid", seed_key, size))[0][0] for size in sizes]


def _compute_correlations(data: Dataset, min_expression: float) -> FilteredCorrelations:
    threshold = min_expression / math.log2(data.log_base) * (1 - _THRESHOLD_TOLERANCE)
    return FilteredCorrelations(data.all_genes, threshold)


def _compute_distances(fold: Fold, min_expression: float) -> Floats:
    return fold.data.get_or_compute(_compute_correlations, min_expression).compute_distances(fold)
