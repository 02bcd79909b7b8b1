"""Reading and subsetting helpers for the preprocessing functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scloo._input import check_adata
from scloo._input.matrices import describe_layer, get_layer, read_matrix
from scloo._utils.types import Bools, Matrix

if TYPE_CHECKING:
    from anndata import AnnData


def read_unscaled(adata: AnnData, layer: str | None) -> Matrix:
    """Return `X` or a layer of an in-memory AnnData, validated to be finite and non-negative. Do not modify it."""
    check_adata(adata)
    if adata.isbacked:
        raise ValueError("`adata` is backed by a file. Load it first: adata = adata.to_memory().")
    stored = get_layer(adata, layer)
    name = describe_layer(layer)
    if stored is None or 0 in stored.shape:
        raise ValueError(f"{name} is empty. Put the expression values there, as cells by genes.")
    matrix = read_matrix(stored, name)
    if matrix.min() < 0:
        raise ValueError(f"{name} holds negative values, so it looks scaled. Use the values from before scaling.")
    return matrix


def subset_genes(adata: AnnData, genes: Bools, *, copy: bool) -> AnnData:
    """Subset `adata`, or a copy, to the mask `genes`. A view is materialized, so its parent is not modified."""
    if copy:
        return adata.copy() if genes.all() else adata[:, genes].copy()
    if adata.is_view or not genes.all():
        # AnnData has no public in-place subsetting; Scanpy's filters call this method too.
        adata._inplace_subset_var(genes)
    return adata
