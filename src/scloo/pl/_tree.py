"""`pl.tree`."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

from scloo._input.markers import MarkerStatistics
from scloo._reporting.colors import get_colors_by_name
from scloo._reporting.formatting import format_cell_subset_note, select_populations
from scloo._store import StoredValidation, find_clustering
from scloo._store.result import StoredClustering
from scloo._utils.param_validation import check_count
from scloo.pl._by_size import compute_legend_shape
from scloo.pl._dendrogram import build_dendrogram, draw_dendrogram, make_dendrogram_legend
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._figure import (
    BAR_ROW_HEIGHT,
    FONT_SIZE_SMALL,
    MUTED_COLOR,
    POINTS_PER_INCH,
    add_legend,
    draw_text_column,
    finalize_plot,
    get_or_create_axes,
)
from scloo.pl._labels import escape_mathtext, estimate_text_width, format_labels

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

_DENDROGRAM_WIDTH = 3.7  # inches


@fill_plot_docstring
def tree(
    adata: AnnData,
    candidate: str | None = None,
    *,
    n_markers: int = 4,
    gene_symbols: str | None = None,
    key: str = "loo",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the cluster tree, with the kind of each border and the size and marker genes of each cluster.

    For a level of scloo's tree, the nodes are that tree's merges above the level, each at the resolution that splits
    it, so they agree with :func:`scloo.get.cut`. Vertical lines mark where the coarser choice and the pick cut it. For
    any other clustering, clusters are merged weakest border first, and each node lies at that border's strength.

    A node's marker is the kind of the weakest border between its branches. Half of a cluster's marker genes distinguish
    it from all other clusters, and half from its closest neighbour.

    Parameters
    ----------
    adata
        Ranked or checked data.
    candidate
        A candidate, or a column that :func:`scloo.tl.check_clusters` has checked. Defaults to the recommended
        candidate.
    n_markers
        The number of marker genes per cluster. With 0, no genes are read.
    gene_symbols
        A column of `var` with the names to show for genes.
    {key}
    {ax}
    {show}

    Returns
    -------
    The axes, or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=150, n_centers=3)
    >>> scloo.tl.check_clusters(adata, "blobs", progress=False, report=False)
    >>> len(scloo.pl.tree(adata, "blobs", show=False).get_yticks())
    3
    """
    check_count("n_markers", n_markers, min_value=0)
    clustering = find_clustering(adata, candidate, key)
    clustering.require_borders()
    sizes = clustering.clusters.set_index("cluster")["size"]
    genes = _format_marker_genes(adata, clustering, n_markers, gene_symbols)
    names = format_labels(sizes.index)
    counts = [f"{size:,}" for size in sizes]
    name_width = max(estimate_text_width(names), 0.45) + 0.2
    count_width = max(estimate_text_width(counts), 0.3)
    panel = get_or_create_axes(
        ax,
        _DENDROGRAM_WIDTH + name_width + count_width + estimate_text_width(genes.values()),
        BAR_ROW_HEIGHT * max(len(sizes), 3) + 1.5,
    )
    is_checked_column = "verdict" in clustering.clusters
    dendrogram = build_dendrogram(clustering, None if is_checked_column else StoredValidation.read(adata, key))
    order = dendrogram.order
    draw_dendrogram(panel, dendrogram, get_colors_by_name(adata, clustering), "")
    draw_text_column(panel, [f"{sizes[name]:,}" for name in order], name_width + count_width, "cells", ha="right")
    if genes:
        texts = [genes[name] for name in order]
        draw_text_column(panel, texts, name_width + count_width + 0.15, "markers", style="italic", color=MUTED_COLOR)
    handles, labels = make_dendrogram_legend(dendrogram)
    n_columns, legend_height = compute_legend_shape(labels, _DENDROGRAM_WIDTH + 0.5)
    add_legend(
        panel,
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=n_columns,
        borderaxespad=0,
        columnspacing=0.8,
    )
    panel.set_title(
        escape_mathtext(clustering.name),
        fontsize=FONT_SIZE_SMALL + 1,
        loc="left",
        fontweight="bold",
        pad=POINTS_PER_INCH * legend_height,
    )
    return finalize_plot(panel, show, ax, format_cell_subset_note(clustering))


def _format_marker_genes(
    adata: AnnData, clustering: StoredClustering, n_markers: int, gene_symbols: str | None
) -> dict[str, str]:
    """Return up to `n_markers` comma-separated genes per cluster name; empty if markers are unavailable.

    The first half is upregulated against all other clusters, and the rest against the cluster across the weakest
    border.
    """
    names = list(select_populations(clustering)["cluster"])
    borders = clustering.borders.sort_values("strength")
    if n_markers == 0 or clustering.labels is None or len(names) < 2:
        return {}
    if (
        markers := MarkerStatistics.read(adata, clustering.labels, clustering.params.get("layer"), gene_symbols)
    ) is None:
        return {}
    texts = {}
    for name in names:
        weakest_border = borders.loc[(borders["a"] == name) | (borders["b"] == name), ["a", "b"]].iloc[0]
        global_markers, local_markers = (
            markers.find_upregulated_genes([name], set(others) - {name}, n_markers)
            for others in (names, weakest_border)
        )
        genes = dict.fromkeys(chain(global_markers[: (n_markers + 1) // 2], local_markers, global_markers))
        texts[name] = ", ".join(format_labels(list(genes)[:n_markers]))
    return texts
