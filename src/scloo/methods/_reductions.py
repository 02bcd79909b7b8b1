"""The `Genes` and `PCA` reductions, and the base class of methods that cluster a reduction."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import ClassVar, cast

import numpy as np

from scloo._geometry.pca import FoldPCA, select_pca_solver
from scloo._resampling.fold import Dataset, Fold
from scloo._utils.arrays import as_dense
from scloo._utils.param_validation import check_count, check_flag
from scloo._utils.types import Floats, Need
from scloo.methods._base import Method, Reduction
from scloo.methods._preprocessing import compute_gene_moments, preprocess_genes


@dataclass(frozen=True, kw_only=True)
class Genes(Reduction):
    """No reduction: the dense expression matrix of the genes in `mask_var`, regardless of the run's embedding.

    Genes are selected, centered and scaled once, on the full data.

    It stores a dense float64 copy of the selected genes.

    Parameters
    ----------
    n_genes
        The number of highest-variance genes to keep. The values must not be scaled already.
    center
        Subtract each gene's mean. This changes correlations between cells, but not Euclidean or Manhattan distances.
    scale
        Divide each gene by its standard deviation.
    """

    n_genes: int | None = None
    center: bool = False
    scale: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_genes", self.n_genes, optional=True)
        check_flag("center", self.center)
        check_flag("scale", self.scale)

    @property
    def name(self) -> str:
        return "genes"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"genes"})

    def is_fixed(self, data: Dataset) -> bool:
        return True

    def prepare(self, data: Dataset) -> None:
        preprocess_genes(data, self.n_genes, scale=self.scale)

    def compute(self, fold: Fold) -> Floats:
        matrix = preprocess_genes(fold.data, self.n_genes, scale=self.scale)
        values = as_dense(matrix[fold.kept])
        if self.center:
            values -= fold.data.get_or_compute(_compute_gene_means, self)
        return values


@dataclass(frozen=True, kw_only=True)
class PCA(Reduction):
    """Principal components, refitted exactly in each fold; or the run's embedding, if that is held fixed.

    Parameters
    ----------
    n_comps
        The number of components. Defaults to the run's `n_pcs`, and is capped by the numbers of cells and genes.
    n_genes, scale
        As in :class:`Genes`. A PCA always centers the genes.
    ignore_embedding
        Compute a PCA of the genes even if the run holds an embedding fixed, which discards any batch correction in that
        embedding. In such a run, `n_genes` and `scale` require this option.
    """

    n_comps: int | None = None
    n_genes: int | None = None
    scale: bool = False
    ignore_embedding: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_comps", self.n_comps, optional=True)
        check_count("n_genes", self.n_genes, optional=True)
        check_flag("scale", self.scale)
        check_flag("ignore_embedding", self.ignore_embedding)

    @property
    def name(self) -> str:
        return "pca"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"embedding", "genes"} if self._has_preprocessing or self.ignore_embedding else {"embedding"})

    def is_fixed(self, data: Dataset) -> bool:
        return data.embedding is not None and not self.ignore_embedding

    def prepare(self, data: Dataset) -> None:
        if solver := self._get_solver(data):
            solver.fit_transform(max(self.n_comps or data.n_pcs, data.shared_n_comps))

    def compute(self, fold: Fold) -> Floats:
        data = fold.data
        if solver := self._get_solver(data):
            n_comps = self.n_comps or data.n_pcs
            if n_comps < data.shared_n_comps:
                return np.ascontiguousarray(replace(self, n_comps=data.shared_n_comps).embed(fold)[:, :n_comps])
            return solver.fit_transform_excluding(fold.removed, n_comps)
        return np.ascontiguousarray(cast("Floats", data.embedding)[fold.kept, : self.n_comps])

    def embed(self, fold: Fold) -> Floats:
        # Rows of a fixed embedding are not cached: indexing is fast, and the copies are large.
        return self.compute(fold) if self.is_fixed(fold.data) else super().embed(fold)

    @property
    def _has_preprocessing(self) -> bool:
        return self.n_genes is not None or self.scale

    def _get_solver(self, data: Dataset) -> FoldPCA | None:
        """Return the cached PCA solver, or `None` if the fixed embedding is used."""
        if not self._has_preprocessing:
            return None if self.is_fixed(data) else data.pca
        if self.is_fixed(data):
            raise ValueError(
                f"PCA(n_genes={self.n_genes}, scale={self.scale}) preprocesses the genes, but this run holds an "
                "embedding fixed. A new PCA would bypass it and any batch correction in it. To do so, pass "
                "`ignore_embedding=True` to PCA, or pass a function that runs your pipeline in `methods`."
            )
        return data.get_or_compute(_create_preprocessed_solver, self.n_genes, self.scale)


def _compute_gene_means(data: Dataset, reduction: Genes) -> Floats:
    return compute_gene_moments(preprocess_genes(data, reduction.n_genes, scale=reduction.scale))[0]


def _create_preprocessed_solver(data: Dataset, n_genes: int | None, scale: bool) -> FoldPCA:
    return select_pca_solver(preprocess_genes(data, n_genes, scale=scale))


@dataclass(frozen=True, kw_only=True)
class ReducedMethod(Method):
    """Base class of methods that cluster the coordinates of a `Reduction`."""

    reduction: Reduction = field(default_factory=PCA)
    cell_limit: ClassVar[int | None] = None

    @property
    def needs(self) -> frozenset[Need]:
        return self.reduction.needs

    @property
    def max_cells(self) -> int | None:
        return min((limit for limit in (self.cell_limit, self.reduction.max_cells) if limit), default=None)

    def prepare(self, data: Dataset) -> None:
        self.reduction.prepare(data)
