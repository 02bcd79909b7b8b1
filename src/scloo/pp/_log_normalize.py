"""Log-normalization as in the paper."""

from __future__ import annotations

from typing import Literal, overload

import numpy as np
from anndata import AnnData
from scipy import sparse

from scloo._input.matrices import describe_layer, is_in_memory, read_matrix
from scloo._utils.types import Matrix
from scloo._utils.value_scales import estimate_unlogged_fraction, is_log_scale
from scloo.pp._common import read_unscaled, subset_genes


@overload
def log_normalize(adata: AnnData, *, counts_layer: str = ..., copy: Literal[False] = ...) -> None: ...
@overload
def log_normalize(adata: AnnData, *, counts_layer: str = ..., copy: Literal[True]) -> AnnData: ...
def log_normalize(adata: AnnData, *, counts_layer: str = "counts", copy: bool = False) -> AnnData | None:
    """Preprocess as the paper does: drop all-zero genes, scale each cell to the mean total, and take log2(x + 1).

    The steps are Scanpy's `filter_genes`, `normalize_total` and `log1p`. A cell without counts stays zero, with a
    warning, and is excluded from the mean. If an error is raised, `adata` is not modified.

    Parameters
    ----------
    adata
        Counts in `X`, dense or sparse; RPKM, FPKM and TPM are also accepted. Negative or log-transformed values raise
        an error. A view is converted to an actual AnnData.
    counts_layer
        The layer in which to store the counts. If it exists, it must equal `X`.
    copy
        Return a modified copy instead of modifying `adata`.

    Returns
    -------
    The copy, or `None`. Sets `X` (float32, unless it was float64), `layers[counts_layer]` and `uns["log1p"]`.

    Examples
    --------
    >>> import anndata, numpy as np, scloo
    >>> adata = anndata.AnnData(np.array([[1, 0, 1], [6, 0, 0], [1, 0, 0]]))
    >>> scloo.pp.log_normalize(adata)
    >>> adata.X.round(2)
    array([[1.32, 1.32],
           [2.  , 0.  ],
           [2.  , 0.  ]], dtype=float32)
    >>> adata.layers["counts"].tolist(), adata.uns["log1p"]
    ([[1, 1], [6, 0], [1, 0]], {'base': 2})
    """
    import scanpy as sc

    counts = _read_counts(adata, counts_layer)
    is_expressed, _ = sc.pp.filter_genes(counts, min_cells=1)
    if not is_expressed.any():
        raise ValueError("adata.X holds only zeros. Put the counts there.")

    # Steps that can fail run on a temporary AnnData. Scanpy 1.11 accepts sparse matrices, but not sparse arrays.
    values = counts[:, is_expressed].astype(np.float64 if adata.X.dtype == np.float64 else np.float32, copy=False)
    temporary = AnnData(sparse.csr_matrix(values) if sparse.issparse(values) else values)
    totals = counts.sum(axis=1, dtype=np.float64)
    sc.pp.normalize_total(temporary, target_sum=float(totals[totals > 0].mean()))
    sc.pp.log1p(temporary, base=2)

    result = subset_genes(adata, is_expressed, copy=copy)
    if counts_layer not in result.layers:
        result.layers[counts_layer] = result.X.copy()
    result.X = type(result.X)(temporary.X) if sparse.issparse(result.X) else np.ascontiguousarray(temporary.X)
    result.uns["log1p"] = temporary.uns["log1p"]
    return result if copy else None


def _read_counts(adata: AnnData, counts_layer: str) -> Matrix:
    """Return `adata.X`, validated to be unlogged and equal to the layer `counts_layer` if that exists."""
    if not isinstance(counts_layer, str):
        raise TypeError(f"`counts_layer` must be the name of a layer, not {counts_layer!r}.")
    counts = read_unscaled(adata, None)
    if not is_in_memory(adata.X):
        raise ValueError("adata.X is not in memory. Load it first: adata = adata.to_memory().")
    # Test the values, because uns["log1p"] persists after the counts are restored to `X`.
    if is_log_scale(counts):
        raise ValueError(
            "adata.X looks logged already: its values are all small, and not whole numbers. Skip this step, or put "
            "the counts back first, as in adata.X = adata.layers['counts'].copy()."
        )
    if 0 < (fraction := estimate_unlogged_fraction(counts)) < 1:
        raise ValueError(
            f"adata.X mixes different scales: about {1 - fraction:.1%} of the cells look logged already. "
            "Put the counts of all cells in adata.X first."
        )
    if counts_layer in adata.layers:
        layer_name = describe_layer(counts_layer)
        if not _are_equal(counts, read_matrix(adata.layers[counts_layer], layer_name)):
            raise ValueError(
                f"{layer_name} exists and differs from adata.X, so it is not overwritten. If it holds the counts, set "
                f"adata.X = {layer_name}.copy() first; otherwise name another `counts_layer`."
            )
    return counts


def _are_equal(first: Matrix, second: Matrix) -> bool:
    if sparse.issparse(first) != sparse.issparse(second):
        first = sparse.csr_array(first)
        second = sparse.csr_array(second)
    return not (first != second).sum()
