"""The `WeightedPCA` reduction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scloo._geometry.autocorrelation import compute_morans_i
from scloo._resampling.fold import Dataset, Fold
from scloo._utils import constants
from scloo._utils.arrays import safe_divide
from scloo._utils.param_validation import check_count
from scloo._utils.types import Floats, Ints, Matrix, Need
from scloo.methods._base import Reduction
from scloo.methods._neighbors import get_fold_neighbors
from scloo.methods._reductions import PCA


@dataclass(frozen=True, kw_only=True)
class WeightedPCA(Reduction):
    """A PCA in which each gene counts by how well it follows the cells' neighborhoods. It is the tree's default.

    Genes are standardized and weighted by the square root of their Moran's I on the neighbor graph of a plain PCA. Each
    component is then scaled to a variance of its Moran's I times its standard deviation, so that weak but coherent
    components are not drowned by the first few. Last, cells are scaled toward equal length, which reduces the effect of
    sequencing depth. Each fold learns all weights from its own cells.

    Only the genes of `mask_var` are used. An embedding that the run holds fixed is returned unchanged.

    Parameters
    ----------
    n_comps
        The number of components. Defaults to the run's `n_pcs`, and is capped by the numbers of cells and genes.
    """

    n_comps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_comps", self.n_comps, optional=True)

    @property
    def name(self) -> str:
        return "weighted_pca"

    @property
    def needs(self) -> frozenset[Need]:
        return self._plain_pca.needs

    def is_fixed(self, data: Dataset) -> bool:
        return self._plain_pca.is_fixed(data)

    def get_equivalent(self, data: Dataset) -> Reduction:
        return self._plain_pca if self.is_fixed(data) else self

    def prepare(self, data: Dataset) -> None:
        self._plain_pca.prepare(data)

    def compute(self, fold: Fold) -> Floats:
        if self.is_fixed(fold.data):
            return self._plain_pca.compute(fold)
        return fold.get_or_compute_across_reseeds(_compute_weighted_scores, self._plain_pca)

    @property
    def _plain_pca(self) -> PCA:
        return PCA(n_comps=self.n_comps)


def _compute_weighted_scores(fold: Fold, plain_pca: PCA) -> Floats:
    """Return the embedding of `WeightedPCA`, of shape (fold.n_cells, n_comps)."""
    data = fold.data
    neighbors = get_fold_neighbors(fold, plain_pca, constants.N_NEIGHBORS, data.graph_metric)[0]

    autocorrelations, variances = _compute_autocorrelations(data.genes, fold.kept, neighbors)
    if not variances.any():
        return plain_pca.embed(fold)
    floor = constants.VARIANCE_FLOOR * np.median(variances[variances > 0])
    gene_weights = np.sqrt(autocorrelations / (variances + floor))
    scores = data.pca.fit_transform_weighted(fold.removed, plain_pca.n_comps or data.n_pcs, gene_weights)

    autocorrelations, variances = _compute_autocorrelations(scores, np.arange(len(scores)), neighbors)
    scores *= np.sqrt(safe_divide(autocorrelations, np.sqrt(variances)))

    squared_norms = np.einsum("ij,ij->i", scores, scores)[:, None]
    scores /= np.sqrt(squared_norms + constants.NORM_OFFSET / scores.shape[1] * squared_norms.mean())
    return scores


def _compute_autocorrelations(matrix: Matrix, rows: Ints, neighbors: Ints) -> tuple[Floats, Floats]:
    """Return `compute_morans_i`, with I at least 1 / n_cells, so that some weight remains on data without structure."""
    autocorrelations, variances = compute_morans_i(matrix, rows, neighbors)
    return np.maximum(autocorrelations, 1 / len(rows)), variances
