"""`pl.consensus_heatmap`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage

from scloo._input.plot_data import read_standardized_genes
from scloo._store.consensus import StoredConsensus
from scloo._utils.param_validation import check_count
from scloo._utils.types import Floats, Ints
from scloo.pl._consensus import format_caption, get_consensus_colors
from scloo.pl._consensus_tree import draw_cluster_strip, draw_dendrogram
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._figure import FONT_SIZE_NORMAL, FONT_SIZE_SMALL, finalize_plot
from scloo.pl._labels import estimate_text_width, format_labels

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure


_MAX_LABELED_GENES = 100
_GENE_HEIGHT = 0.125  # inches
_COLOR_LIMIT = 2.5  # z-score


@fill_plot_docstring
def consensus_heatmap(
    adata: AnnData,
    size: int | None = None,
    *,
    var_names: str | Iterable[str] | None = None,
    n_genes: int = 40,
    layer: str | None = None,
    key: str = "consensus",
    show: bool | None = None,
) -> Figure | None:
    """Plot an expression heatmap with clustered cells and genes, using :func:`seaborn.clustermap`.

    The cells are those of the consensus matrix, in the order of its dendrogram. Each gene is standardised over them,
    and the genes are clustered by average linkage on Euclidean distance, which decreases with their correlation.

    Parameters
    ----------
    {consensus_adata}
    size
        The number of clusters. Defaults to the suggested one.
    var_names
        The genes to show. Defaults to the genes with the highest mean z-score in each cluster, selected round-robin
        from the highly variable genes if those are annotated. Such genes form blocks even in noise, so they describe
        the clusters but are not evidence for them.
    n_genes
        The number of genes to select if `var_names` is `None`. Gene labels are drawn for up to 100 genes.
    layer
        The layer to show. Defaults to the layer that was clustered.
    {consensus_key}
    {show_figure}

    Returns
    -------
    The figure, or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[2, 3, 4], n_resamples=20, progress=False)
    >>> figure = scloo.pl.consensus_heatmap(adata, n_genes=6, show=False)
    """
    import seaborn as sns

    stored = StoredConsensus.read(adata, key)
    consensus = stored.get_matrix(size)
    check_count("n_genes", n_genes)
    values, names = read_standardized_genes(
        adata, stored.params.get("layer") if layer is None else layer, consensus.cells, var_names
    )
    genes = (
        _select_markers(values, consensus.labels.codes, n_genes) if var_names is None else np.arange(values.shape[1])
    )
    gene_labels = format_labels(names[genes])

    height = _GENE_HEIGHT * np.clip(len(genes), 8, _MAX_LABELED_GENES) + 1.4
    grid = sns.clustermap(
        pd.DataFrame(values[:, genes][consensus.leaf_order].T, gene_labels),
        row_cluster=len(genes) > 1,
        row_linkage=linkage(values[:, genes].T, "average") if len(genes) > 1 else None,
        col_cluster=False,
        col_colors=["white"] * len(values),  # reserves the axes for the cluster strip
        figsize=(6.5 + estimate_text_width(gene_labels), height),
        dendrogram_ratio=(0.13, 0.8 / height),
        colors_ratio=(0.03, 0.2 / height),
        cbar_kws={"orientation": "horizontal", "ticks": [-2, 0, 2]},
        cmap="RdBu_r",
        vmin=-_COLOR_LIMIT,
        vmax=_COLOR_LIMIT,
        xticklabels=False,
        yticklabels=len(genes) <= _MAX_LABELED_GENES,
        rasterized=True,
    )
    grid.ax_col_colors.clear()
    draw_cluster_strip(grid.ax_col_colors, consensus, get_consensus_colors(stored, consensus))
    draw_dendrogram(grid.ax_col_dendrogram, consensus)
    grid.ax_heatmap.tick_params(labelsize=FONT_SIZE_SMALL - 1, length=0, labelrotation=0)
    grid.ax_heatmap.set_xlabel(format_caption(stored, consensus), fontsize=FONT_SIZE_NORMAL)
    grid.ax_cbar.set_title("z-score", fontsize=FONT_SIZE_SMALL, pad=3)
    grid.ax_cbar.tick_params(labelsize=FONT_SIZE_SMALL)
    width = grid.figure.get_figwidth()
    grid.gs.update(
        left=0.01,
        right=1 - (estimate_text_width(gene_labels) + 0.15) / width,
        bottom=0.3 / height,
        top=1 - 0.05 / height,
    )
    grid.ax_cbar.set_position((0.02, 1 - 0.45 / height, 0.09, 0.1 / height))
    figure: Figure = grid.figure
    return finalize_plot(figure, show)


def _select_markers(values: Floats, codes: Ints, n_genes: int) -> Ints:
    """Return up to `n_genes` column indices of `values` (cells by genes), round-robin by each cluster's top mean."""
    cluster_means = pd.DataFrame(values).groupby(codes).mean().to_numpy()
    interleaved_genes = np.argsort(-cluster_means, axis=1, kind="stable").T.ravel()
    return np.asarray(pd.unique(interleaved_genes)[:n_genes])
