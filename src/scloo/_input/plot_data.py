"""Reading embeddings and expression values for plots."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from scloo._input.matrices import AS_PCA, describe_layer, get_layer, read_mask, read_matrix
from scloo._utils.messages import format_choice_error
from scloo._utils.types import Bools, Floats, Ints

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


# Default embeddings in order of preference, with their axis labels.
_BASIS_AXIS_LABELS = {"umap": "UMAP", "tsne": "t-SNE", "draw_graph_fa": "FA", "draw_graph_fr": "FR", "pca": "PC"}


class PlotEmbedding(NamedTuple):
    """An axis label and coordinates of shape (n_cells, 2)."""

    name: str
    coordinates: Floats


def find_plot_embedding(adata: AnnData, basis: str | None) -> PlotEmbedding | None:
    """Return the embedding `basis`. If `basis` is `None`, return the first default embedding present, or `None`."""
    for name in _BASIS_AXIS_LABELS if basis is None else [basis]:
        for key in (name, f"X_{name}"):
            if key in adata.obsm and np.ndim(adata.obsm[key]) == 2 and adata.obsm[key].shape[1] >= 2:
                basis_name = key.removeprefix("X_")
                return PlotEmbedding(
                    _BASIS_AXIS_LABELS.get(basis_name, basis_name),
                    np.asarray(adata.obsm[key])[:, :2].astype(np.float64),
                )
    if basis is not None:
        raise ValueError(
            format_choice_error("basis", basis, adata.obsm, "an entry of adata.obsm with two columns or more")
        )
    return None


def _make_gene_mask(adata: AnnData, var_names: str | Iterable[str]) -> Bools:
    names = [var_names] if isinstance(var_names, str) else list(var_names)
    if not names:
        raise ValueError("`var_names` is empty. Name a gene, or omit `var_names` to select genes automatically.")
    for name in names:
        if name not in adata.var_names:
            raise ValueError(format_choice_error("var_names", name, adata.var_names, "a gene of adata"))
    return np.asarray(adata.var_names.isin(names))


def read_standardized_genes(
    adata: AnnData, layer: str | None, cells: Ints, var_names: str | Iterable[str] | None
) -> tuple[Floats, pd.Index]:
    """Return z-scores over `cells`, (len(cells), n_genes), and the gene names. Constant genes are set to 0."""
    mask = read_mask(adata, AS_PCA) if var_names is None else _make_gene_mask(adata, var_names)
    stored = get_layer(adata, layer)
    if stored is None:
        raise ValueError("adata.X is empty, so there is no expression to show. Name a `layer` that holds it.")
    # A backed matrix requires ascending row indices.
    sorted_cells, inverse = np.unique(cells, return_inverse=True)
    matrix = read_matrix(stored[sorted_cells], describe_layer(layer), mask)[inverse]
    values = matrix.toarray() if sparse.issparse(matrix) else matrix
    standard_deviations = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    gene_names = adata.var_names if mask is None else adata.var_names[mask]
    return np.asarray((values - values.mean(axis=0)) / standard_deviations), gene_names
