"""`pl.consensus_matrix`, `pl.consensus_tracking` and `pl.consensus_curves`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from scloo._input import read_column
from scloo._reporting.colors import get_cluster_colors
from scloo._reporting.formatting import format_count
from scloo._solvers.consensus import PAC_BOUNDS_PERCENT
from scloo._store.consensus import StoredConsensus, StoredConsensusMatrix, make_labels_column_name
from scloo._store.palettes import match_clusters
from scloo._utils.types import Floats
from scloo.pl._by_size import SIZE_LABEL, format_size_axis
from scloo.pl._colors import BLUE, VERMILION
from scloo.pl._consensus_tree import draw_cluster_strip, draw_dendrogram, draw_strip, mark_narrow_clusters
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._figure import (
    FONT_SIZE_SMALL,
    add_colorbar,
    add_legend,
    create_figure,
    finalize_plot,
    get_or_create_axes,
    label_axes,
)
from scloo.pl._labels import escape_mathtext, estimate_text_width, format_labels

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage


_LEGEND_ROWS = 13
_MAX_COLUMNS = 4
# Per annotation column: its labels, and RGBA colors (n_categories + 1, 4) whose last row is for missing values.
Annotations = dict[str, tuple[pd.Categorical, Floats]]


@fill_plot_docstring
def consensus_matrix(
    adata: AnnData,
    size: int | Iterable[int] | Literal["all"] | None = None,
    *,
    color: str | Iterable[str] = (),
    key: str = "consensus",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | Figure | None:
    """Plot the consensus matrix in dendrogram order. Sharp diagonal blocks indicate stable clusters.

    Clusters too narrow to be visible, such as singletons, are marked with a triangle.

    Parameters
    ----------
    {consensus_adata}
    size
        The number of clusters; or several, or `"all"`, to draw side by side. Defaults to the suggested one.
    {color}
    {consensus_key}
    {ax}
    {show}

    Returns
    -------
    The axes (the figure, for several sizes), or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[2, 3, 4], n_resamples=20, progress=False)
    >>> scloo.pl.consensus_matrix(adata, show=False).images[0].get_array().shape
    (90, 90)
    """
    stored = StoredConsensus.read(adata, key)
    is_multi_panel = size == "all" if isinstance(size, str) else np.iterable(size)
    requested_sizes: Any = (
        stored.sizes.index if isinstance(size, str) and is_multi_panel else size if is_multi_panel else [size]
    )
    matrices = [stored.get_matrix(n_clusters) for n_clusters in requested_sizes]
    annotations = _read_annotations(adata, color)
    if is_multi_panel and not matrices:
        raise ValueError(f"`size` must contain at least one number of clusters, not {size!r}.")
    if is_multi_panel and ax is not None:
        raise ValueError(f"`size` must be a single integer if `ax` is given, not {size!r}. Pass one size or omit `ax`.")
    if not is_multi_panel:
        panel = get_or_create_axes(ax, 4.9 + _estimate_legend_width(annotations), 4.8)
        add_colorbar(panel, _draw_matrix(panel, stored, matrices[0], annotations), "consensus")
        _add_annotation_legend(panel, annotations, loc="upper left", bbox_to_anchor=(1.2, 1))
        return finalize_plot(panel, show, ax)
    n_columns = min(len(matrices), _MAX_COLUMNS)
    n_rows = -(-len(matrices) // n_columns)
    figure = create_figure(2.7 * n_columns + 0.8 + _estimate_legend_width(annotations), 3.5 * n_rows)
    panels = [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(len(matrices))]
    for panel, consensus in zip(panels, matrices, strict=True):
        image = _draw_matrix(panel, stored, consensus, annotations)
        suggested = ", suggested" * (consensus.n_clusters == stored.suggested_size)
        panel.set_xlabel(
            f"{consensus.n_clusters} clusters (PAC {stored.sizes.loc[consensus.n_clusters, 'pac']:.2f}{suggested})"
        )
    figure.colorbar(image, ax=panels, shrink=0.5 / n_rows, pad=0.01, label="consensus").ax.tick_params(
        labelsize=FONT_SIZE_SMALL
    )
    _add_annotation_legend(figure, annotations, loc="outside right upper")
    return finalize_plot(figure, show, None, _format_cell_count(stored))


def _draw_matrix(
    panel: Axes, stored: StoredConsensus, consensus: StoredConsensusMatrix, annotations: Annotations
) -> AxesImage:
    """Draw one consensus matrix below its dendrogram, annotation strips and cluster strip; return its image."""
    # The dendrogram and the strips are insets within the axes limits, so that any layout reserves their space.
    n_cells = len(consensus.leaf_order)
    strip_height = 0.05 * n_cells
    dendrogram_height = 0.16 * n_cells
    ordered_matrix = consensus.matrix[np.ix_(consensus.leaf_order, consensus.leaf_order)]
    top = -strip_height * (1 + len(annotations))
    image = panel.imshow(
        ordered_matrix, cmap="Blues", vmin=0, vmax=1, extent=(0, n_cells, n_cells, 0), interpolation_stage="data"
    )
    label_axes(panel, x=format_caption(stored, consensus))
    panel.set(xticks=[], yticks=[], ylim=(n_cells, top - dendrogram_height), frame_on=False)
    add_inset = partial(panel.inset_axes, transform=panel.transData)
    for row, (labels, colors) in enumerate(annotations.values()):
        draw_strip(
            add_inset((0, top + row * strip_height, n_cells, 0.85 * strip_height)),
            colors[labels.codes[consensus.cells[consensus.leaf_order]]],
        )
    colors = get_consensus_colors(stored, consensus)
    draw_cluster_strip(
        add_inset((0, -strip_height, n_cells, 0.85 * strip_height)),
        consensus,
        _make_muted_palette(colors) if annotations else colors,
    )
    draw_dendrogram(add_inset((0, top - dendrogram_height, n_cells, dendrogram_height)), consensus)
    return image


@fill_plot_docstring
def consensus_tracking(
    adata: AnnData,
    *,
    color: str | Iterable[str] = (),
    key: str = "consensus",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each cell's cluster at every size. A cluster inherits the colour of its best match at the previous size.

    Stable structure appears as nested blocks. Clusters too narrow to be visible are marked with a triangle.

    Parameters
    ----------
    {consensus_adata}
    {color}
    {consensus_key}
    {ax}
    {show}

    Returns
    -------
    The axes, or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[2, 3, 4], n_resamples=20, progress=False)
    >>> scloo.pl.consensus_tracking(adata, show=False).images[0].get_array().shape
    (3, 90, 4)
    """
    stored = StoredConsensus.read(adata, key)
    annotations = _read_annotations(adata, color)
    levels = [stored.get_labels(size) for size in stored.sizes.index]
    rows = [indices[labels.codes] for indices, labels in zip(match_clusters(levels), levels, strict=True)]
    order = np.lexsort([*(labels.codes[stored.cells] for labels, _ in annotations.values()), *rows[::-1]])
    palette = get_cluster_colors(adata, pd.Categorical(np.arange(np.max(rows) + 1)), [])
    palette = _make_muted_palette(palette) if annotations else palette
    strips = [colors[labels.codes[stored.cells]] for labels, colors in annotations.values()] + [
        palette[row] for row in rows
    ]
    names = [*format_labels(annotations), *map(str, stored.sizes.index)]
    panel = get_or_create_axes(
        ax,
        6.5 + estimate_text_width(names) + _estimate_legend_width(annotations),
        max(0.28 * len(names) + 0.9, 2.5 * bool(annotations)),
    )
    panel.imshow(np.array(strips)[:, order], aspect="auto", interpolation="nearest")
    for index, row in enumerate(rows, len(annotations)):
        panel.axhline(index - 0.5, color="white", linewidth=2)
        mark_narrow_clusters(panel, row[order], palette, index, offset=0)
    label_axes(panel, x=_format_cell_count(stored), y=SIZE_LABEL)
    panel.set(xticks=[], frame_on=False)
    panel.set_yticks(range(len(names)), names)
    _add_annotation_legend(panel, annotations, loc="upper left", bbox_to_anchor=(1, 1))
    return finalize_plot(panel, show, ax)


def _make_muted_palette(colors: Floats) -> Floats:
    """Return `len(colors)` pastel colors, so that clusters are not confused with the annotations in the legend."""
    colormap = mpl.colormaps["Set3"]
    return np.asarray(colormap(np.arange(len(colors)) % colormap.N))


def _read_annotations(adata: AnnData, color: str | Iterable[str]) -> Annotations:
    """Read the `obs` columns named by `color`, with their palettes; missing values are white."""
    columns = {
        name: read_column(adata, name, "color", allow_missing=True)
        for name in ([color] if isinstance(color, str) else color)
    }
    return {
        name: (labels, np.vstack([get_cluster_colors(adata, labels, [name]), np.ones(4)]))
        for name, labels in columns.items()
    }


def _estimate_legend_width(annotations: Annotations) -> float:
    """Estimate the width of the annotation legend in inches."""
    return max(
        (
            estimate_text_width(format_labels([name, *labels.categories])) + 0.6
            for name, (labels, _) in annotations.items()
        ),
        default=0,
    )


def _add_annotation_legend(parent: Axes | Figure, annotations: Annotations, **placement: Any) -> None:
    handles = []
    names = []
    for name, (labels, colors) in annotations.items():
        handles += [Patch(visible=False), *(Patch(color=color) for color in colors[:-1])]
        names += [f"{escape_mathtext(name)}:", *format_labels(labels.categories)]
    if annotations:
        add_legend(parent, handles, names, handlelength=1, labelspacing=0.25, **placement)


@fill_plot_docstring
def consensus_curves(adata: AnnData, *, key: str = "consensus", show: bool | None = None) -> Figure | None:
    """Plot the consensus CDF, its relative gain in area, and the proportion of ambiguous pairs for each size.

    A good size has a CDF that is flat in the middle, and so a low PAC (proportion of ambiguous clustering). Beyond it,
    the area under the CDF gains little. The suggested size is marked.

    Parameters
    ----------
    {consensus_adata}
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
    >>> len(scloo.pl.consensus_curves(adata, show=False).axes)
    3
    """
    stored = StoredConsensus.read(adata, key)
    sizes = stored.sizes
    suggested = stored.suggested_size
    n_legend_columns = -(-len(sizes) // _LEGEND_ROWS)
    figure = create_figure(8.8 + 0.7 * n_legend_columns, 3)
    cdf_panel, area_panel, pac_panel = figure.subplots(1, 3)
    _draw_cdfs(cdf_panel, stored, n_legend_columns)
    for panel, column in ((area_panel, "delta_area"), (pac_panel, "pac")):
        panel.plot(sizes.index, sizes[column], color=BLUE, marker="o", markersize=4, clip_on=False, zorder=3)
        panel.axvline(suggested, color=VERMILION, linestyle="--", linewidth=1)
        panel.set_ylim(bottom=min(0, sizes[column].min()))
        format_size_axis(panel, sizes.index)
    label_axes(area_panel, "b  Delta area", SIZE_LABEL, "relative gain in area under the CDF")
    label_axes(pac_panel, f"c  PAC (lowest at {suggested})", SIZE_LABEL, "fraction of ambiguous pairs")
    return finalize_plot(figure, show)


def get_consensus_colors(stored: StoredConsensus, consensus: StoredConsensusMatrix) -> Floats:
    """Return the RGBA colors of the clusters of `consensus`."""
    return get_cluster_colors(
        stored.adata, consensus.labels, [make_labels_column_name(stored.key, consensus.n_clusters)]
    )


def format_caption(stored: StoredConsensus, consensus: StoredConsensusMatrix) -> str:
    """Return a caption with the cell count, cluster count and method of `consensus`."""
    return escape_mathtext(
        f"{_format_cell_count(stored)} in {format_count(consensus.n_clusters, 'cluster')} ({stored.params['method']})"
    )


def _format_cell_count(stored: StoredConsensus) -> str:
    n_cells = stored.params["n_cells"]
    n_shown = len(stored.cells)
    return format_count(n_cells, "cell") if n_shown == n_cells else f"{n_shown:,} of {n_cells:,} cells"


def _draw_cdfs(ax: Axes, stored: StoredConsensus, n_legend_columns: int) -> None:
    """Draw the consensus CDF of each size, with the PAC interval shaded and the suggested size highlighted."""
    colors = mpl.colormaps["viridis"](np.linspace(0, 0.9, len(stored.sizes)))
    ax.axvspan(PAC_BOUNDS_PERCENT[0] / 100, PAC_BOUNDS_PERCENT[1] / 100, color="0.95", linewidth=0)
    for (size, cdf), color in zip(stored.cdf.groupby("n_clusters"), colors, strict=True):
        is_suggested = size == stored.suggested_size
        style = (
            {"color": VERMILION, "linewidth": 2.2, "zorder": 3} if is_suggested else {"color": color, "linewidth": 1}
        )
        ax.plot(cdf["consensus"], cdf["cdf"], drawstyle="steps-post", **style)
    ax.set(xlim=(0, 1.01), ylim=(0, 1.01))
    label_axes(ax, "a  Consensus CDF", "consensus (shaded: ambiguous)", "fraction of pairs at or below")
    placement = {"loc": "upper left", "bbox_to_anchor": (1, 1.05), "ncols": n_legend_columns, "handlelength": 1.2}
    add_legend(ax, list(ax.lines), [str(size) for size in stored.sizes.index], title="clusters", **placement)
