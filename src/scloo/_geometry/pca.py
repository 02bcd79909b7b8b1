"""PCA scores of any subset of the cells, reusing quantities computed once on the full data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from scloo._geometry.eigen import compute_eigenpairs_dense, compute_eigenpairs_lanczos
from scloo._kernels.sparse_products import multiply_scatter
from scloo._parallel.threads import map_threads
from scloo._utils import size_thresholds
from scloo._utils.arrays import as_dense, split_into_chunks
from scloo._utils.types import Floats, Ints, Matrix

# Cost per value of a sparse matrix product, relative to a dense one.
_SPARSE_COST_FACTOR = 2
# A dense copy of up to this many values is cached, to avoid a conversion per fold.
_MAX_CACHED_VALUES = 1 << 25
_VALUES_PER_CHUNK = 1 << 22
# Lanczos iteration is used only if the matrix order exceeds the number of components by this factor.
_MIN_ORDER_PER_COMPONENT = 10
# Eigenvalues below this fraction of the largest are rounding error.
_RANK_TOLERANCE_FLOAT64 = 1e-13
_RANK_TOLERANCE_FLOAT32 = 1e-7
# Relative eigenvalue gaps or scores below this make the secular equation ill-conditioned.
_DOWNDATE_TOLERANCE = 1e-7
# Approximate number of cells from which the column means are estimated.
_N_SHIFT_SAMPLES = 500


def select_pca_solver(matrix: Matrix) -> FoldPCA:
    """Return the fastest solver for the shape and sparsity of `matrix`."""
    n_cells, n_genes = matrix.shape
    order = min(n_cells, n_genes)
    is_very_sparse = sparse.issparse(matrix) and _SPARSE_COST_FACTOR * matrix.nnz < order**2
    if order > size_thresholds.MAX_ORDER_CACHED_SCATTER or (
        is_very_sparse and order > size_thresholds.MAX_ORDER_DENSE_EIGENSOLVER
    ):
        return _IterativePCA(matrix)
    return _make_scatter_solver(
        matrix, matrix.dtype if order > size_thresholds.MAX_ORDER_DENSE_EIGENSOLVER else np.float64
    )


def _make_scatter_solver(matrix: Matrix, dtype: Any) -> FoldPCA:
    return (_GramPCA if matrix.shape[0] <= matrix.shape[1] else _CovariancePCA)(matrix, dtype)


def _compute_eigenpairs(symmetric: Floats, n_pairs: int) -> tuple[Floats, Floats]:
    if len(symmetric) <= max(size_thresholds.MAX_ORDER_DENSE_EIGENSOLVER, _MIN_ORDER_PER_COMPONENT * n_pairs):
        return compute_eigenpairs_dense(symmetric, n_pairs)
    return compute_eigenpairs_lanczos(lambda rows: rows @ symmetric, len(symmetric), n_pairs, symmetric.dtype)


class FoldPCA(ABC):
    """PCA of centered, unscaled genes. Scores are float64 of shape (n_cells, n_comps), with arbitrary signs."""

    def __init__(self, matrix: Matrix, dtype: Any = None) -> None:
        self._matrix = matrix
        self._n_cells, self._n_genes = matrix.shape
        self._dtype = dtype or matrix.dtype
        self._full_scores: dict[int, Floats] = {}
        self._spectrum: tuple[Floats, Floats] | None = None

    def fit_transform(self, n_comps: int) -> Floats:
        """Return the scores of all cells."""
        if n_comps not in self._full_scores:
            self._full_scores[n_comps] = self._compute_scores(
                np.empty(0, np.int64), self._clip_n_comps(n_comps, self._n_cells)
            )
        return self._full_scores[n_comps]

    def fit_transform_excluding(self, removed: Ints, n_comps: int) -> Floats:
        """Return the scores of a PCA fitted without the cells `removed`."""
        if len(removed) == 0:
            return self.fit_transform(n_comps)
        n_comps = self._clip_n_comps(n_comps, self._n_cells - len(removed))
        if len(removed) == 1 and (spectrum := self._get_full_spectrum()) is not None:
            scores = _downdate_scores(*spectrum, int(removed[0]), n_comps)
            if scores is not None:
                return scores
        return self._compute_scores(removed, n_comps)

    def fit_transform_weighted(self, removed: Ints, n_comps: int, weights: Floats) -> Floats:
        """Return the scores of a PCA fitted without the cells `removed`, after multiplying each gene by its weight."""
        n_comps = self._clip_n_comps(n_comps, self._n_cells - len(removed))
        return self._compute_weighted_scores(removed, n_comps, weights)

    def _compute_weighted_scores(self, removed: Ints, n_comps: int, weights: Floats) -> Floats:
        matrix = self._matrix[self._get_kept_indices(removed)]
        if sparse.issparse(matrix):
            matrix.data *= weights[matrix.indices]
        else:
            matrix *= weights
        return select_pca_solver(matrix).fit_transform(n_comps)

    def _clip_n_comps(self, n_comps: int, n_cells: int) -> int:
        return max(1, min(n_comps, n_cells - 1, self._n_genes))

    def _get_kept_indices(self, removed: Ints) -> Ints:
        return np.delete(np.arange(self._n_cells), removed)

    def _get_full_spectrum(self) -> tuple[Floats, Floats] | None:
        """Return all non-zero eigenvalues and their scores, or `None` if they are too large to cache."""
        order = min(self._n_cells, self._n_genes)
        if (
            self._spectrum is None
            and order <= size_thresholds.MAX_ORDER_CACHED_SCATTER
            and self._n_cells * order <= 4 * _VALUES_PER_CHUNK
        ):
            scores = _make_scatter_solver(self._matrix, np.float64)._compute_scores(np.empty(0, np.int64), order)
            values = np.einsum("ij,ij->j", scores, scores)
            is_nonzero = values > _RANK_TOLERANCE_FLOAT64 * values[0]
            self._spectrum = values[is_nonzero], np.ascontiguousarray(scores[:, is_nonzero])
        return self._spectrum

    @abstractmethod
    def _compute_scores(self, removed: Ints, n_comps: int) -> Floats: ...


class _GramPCA(FoldPCA):
    """PCA for n_cells <= n_genes. A fold's Gram matrix is a recentered submatrix of the full Gram matrix."""

    def __init__(self, matrix: Matrix, dtype: Any) -> None:
        super().__init__(matrix, dtype)
        self._gram = np.zeros((self._n_cells, self._n_cells), dtype)
        by_gene = matrix.T.tocsr() if sparse.issparse(matrix) else matrix.T
        for genes in iter_dense_chunks(by_gene, np.arange(self._n_genes)):
            genes -= genes.mean(axis=1, keepdims=True)
            genes = genes.astype(dtype, copy=False)
            self._gram += genes.T @ genes

    def _compute_scores(self, removed: Ints, n_comps: int) -> Floats:
        kept = self._get_kept_indices(removed)
        gram = self._gram[kept].take(kept, axis=1)
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        values, vectors = _compute_eigenpairs(gram, n_comps)
        # The square root would amplify rounding errors into spurious coordinates.
        tolerance = _RANK_TOLERANCE_FLOAT64 if gram.dtype == np.float64 else _RANK_TOLERANCE_FLOAT32
        values[values < tolerance * values[0]] = 0
        return np.ascontiguousarray(vectors * np.sqrt(values), np.float64)


class _CovariancePCA(FoldPCA):
    """PCA for n_genes < n_cells. A fold's scatter matrix is the full one minus that of the removed cells."""

    def __init__(self, matrix: Matrix, dtype: Any) -> None:
        super().__init__(matrix, dtype)
        all_cells = np.arange(self._n_cells)
        self._dense = None
        # Shift by approximate means, to avoid cancellation in the products of values far from zero.
        self._shift = (
            next(iter_dense_chunks(matrix, all_cells[:: 1 + self._n_cells // _N_SHIFT_SAMPLES]))
            .mean(axis=0)
            .astype(matrix.dtype)
        )
        if self._n_cells * self._n_genes <= _MAX_CACHED_VALUES:
            self._dense = self._get_shifted_rows(all_cells)
        self._sums, self._products = self._compute_moments(all_cells)

    def _get_shifted_rows(self, cells: Ints) -> Floats:
        if self._dense is not None:
            return self._dense[cells]
        rows = self._matrix[cells]
        rows = (rows.toarray() if sparse.issparse(rows) else rows).astype(self._dtype, copy=False)
        return np.asarray(np.subtract(rows, self._shift, out=rows))

    def _compute_moments(self, cells: Ints) -> tuple[Floats, Floats]:
        """Return the column sums (n_genes,) and cross-products (n_genes, n_genes) of the shifted rows `cells`."""

        def compute_chunk_moments(chunk: Ints) -> tuple[Floats, Floats]:
            rows = self._get_shifted_rows(chunk)
            return np.ones(len(rows), self._dtype) @ rows, rows.T @ rows

        chunks = map_threads(compute_chunk_moments, _split_rows(cells, self._n_genes // 2) or [cells])
        sums, products = next(chunks)
        for chunk_sums, chunk_products in chunks:
            sums += chunk_sums
            products += chunk_products
        return sums, products

    def _compute_scores(self, removed: Ints, n_comps: int) -> Floats:
        return self._compute_weighted_scores(removed, n_comps, None)

    def _compute_weighted_scores(self, removed: Ints, n_comps: int, weights: Floats | None) -> Floats:
        kept = self._get_kept_indices(removed)
        removed_sums, scatter = self._compute_moments(removed)
        np.subtract(self._products, scatter, out=scatter)
        sums = self._sums - removed_sums
        for rows in split_into_chunks(np.arange(self._n_genes), 64):
            scatter[rows[0] : rows[-1] + 1] -= np.outer(sums[rows] / len(kept), sums)
        if weights is not None:
            weights = weights.astype(self._dtype)
            scatter *= weights
            scatter *= weights[:, None]
        axes = _compute_eigenpairs(scatter, n_comps)[1]
        axes = np.ascontiguousarray(axes if weights is None else axes * weights[:, None])
        if self._dense is not None:
            return _concatenate_and_center([(self._dense @ axes)[kept]])
        return _concatenate_and_center(
            map_threads(lambda chunk: self._get_shifted_rows(chunk) @ axes, _split_rows(kept, 4 * self._n_genes))
        )


class _IterativePCA(FoldPCA):
    """PCA for large or very sparse matrices, by Lanczos iteration on the data matrix, which stays sparse."""

    def _compute_scores(self, removed: Ints, n_comps: int) -> Floats:
        kept = self._get_kept_indices(removed)
        matrix = self._matrix
        if _MIN_ORDER_PER_COMPONENT * n_comps >= min(len(kept), self._n_genes):
            return _make_scatter_solver(matrix[kept], self._dtype).fit_transform(n_comps)
        chunks = _split_rows(kept, max(1, matrix.size // self._n_cells))
        mean = np.asarray(sum(matrix[chunk].sum(axis=0, dtype=np.float64) for chunk in chunks) / len(kept), self._dtype)

        def multiply_chunk(chunk: Ints, columns: Floats) -> Floats:
            if not sparse.issparse(matrix):
                rows = matrix[chunk] - mean
                return np.asarray(rows.T @ (rows @ columns))
            out = np.zeros_like(columns)
            multiply_scatter((matrix.indptr, matrix.indices, matrix.data), chunk, columns, mean @ columns, out)
            return out

        def multiply(rows: Floats) -> Floats:
            return np.asarray(sum(map_threads(partial(multiply_chunk, columns=np.ascontiguousarray(rows.T)), chunks))).T

        axes = compute_eigenpairs_lanczos(multiply, self._n_genes, n_comps, self._dtype)[1]
        return _concatenate_and_center(map_threads(lambda chunk: matrix[chunk] @ axes, chunks))


def _concatenate_and_center(chunks: Iterable[Floats]) -> Floats:
    scores: Floats = np.concatenate(list(chunks), dtype=np.float64)
    scores -= scores.mean(axis=0)
    return scores


def _split_rows(rows: Ints, values_per_row: int) -> list[Ints]:
    return split_into_chunks(rows, max(1, _VALUES_PER_CHUNK // max(1, values_per_row)))


def iter_dense_chunks(matrix: Matrix, rows: Ints) -> Iterator[Floats]:
    """Yield `matrix[rows]` in chunks, as dense float64 copies."""
    return (as_dense(matrix[chunk]) for chunk in _split_rows(rows, matrix.shape[1]))


def _downdate_scores(values: Floats, scores: Floats, cell: int, n_comps: int) -> Floats | None:
    """Return the scores without `cell` by solving the secular equation, or `None` if that is ill-conditioned.

    `values` (rank,) and `scores` (n_cells, rank) are the full spectrum. In the basis of the full principal axes, the
    fold's scatter is diag(values) - n / (n - 1) z z', where z is `scores[cell]`. Subtracting it from values[0] yields
    the rank-one update that LAPACK's dlasd4 solves.
    """
    n_cells, rank = scores.shape
    if rank <= max(n_comps, 2):
        return None
    norm = np.linalg.norm(scores[cell])
    gaps = -np.diff(values[: n_comps + 2])
    if (
        gaps.min() < _DOWNDATE_TOLERANCE * values[0]
        or np.abs(scores[cell, : n_comps + 1]).min() <= _DOWNDATE_TOLERANCE * norm
    ):
        return None
    direction = scores[cell] / norm
    poles = np.sqrt(1 - values / values[0])
    rho = n_cells / (n_cells - 1) * norm**2 / values[0]
    axes = np.empty((n_comps, rank))
    for component in range(n_comps):
        differences, _, sums, info = linalg.lapack.dlasd4(component, poles, direction, rho)
        if info:
            return None
        np.multiply(differences, sums, out=axes[component])
    axes = direction / axes
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    projected = scores @ axes.T
    result: Floats = np.delete(projected, cell, axis=0) + projected[cell] / (n_cells - 1)
    return result
