"""`pl.verdicts`, `pl.replication` and `pl.independent`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from scloo._reporting.flags import format_flag_labels
from scloo._reporting.formatting import format_cell_subset_note, format_count, get_batch_nouns
from scloo._reporting.verdicts import format_short_verdicts
from scloo._store import find_clustering, read_cluster_check
from scloo._store.independent import read_independent
from scloo.pl._colors import BLUE, VERMILION
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._figure import BAR_ROW_HEIGHT, add_legend, draw_text_column, finalize_plot, get_or_create_axes, label_axes
from scloo.pl._labels import escape_mathtext, estimate_text_width, format_labels
from scloo.pl._stability import draw_bars

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

_VERDICT_COLORS = {"keep": BLUE, "merge": "#E69F00", "split": VERMILION, "unsure": "0.7"}
_STATUS_STYLES: dict[str, dict[str, Any]] = {
    "borne out": {"marker": "o", "color": BLUE},
    "blurred": {"marker": "D", "color": "#E69F00"},
    "absent": {"marker": "x", "color": VERMILION},
    "too few": {"marker": "_", "color": "0.6"},
}
_STATUS_LABELS = {"borne out": "replicated", "blurred": "not separated", "absent": "absent", "too few": "too few cells"}
_TOP_LEGEND_PLACEMENT: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
    "ncols": 4,
    "borderaxespad": 0,
    "handlelength": 1,
    "columnspacing": 1,
}


@fill_plot_docstring
def verdicts(
    adata: AnnData, column: str, *, key: str | None = None, ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Plot the verdict, size and stability of each checked cluster.

    Parameters
    ----------
    adata
        Data with a result of :func:`scloo.tl.check_clusters`.
    column
        The checked column, or the `key_added` of the check.
    key
        The `key_added` of the check, if `column` has several.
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
    >>> [float(bar.get_width()) for bar in scloo.pl.verdicts(adata, "blobs", show=False).patches]
    [1.0, 1.0, 1.0]
    """
    check = read_cluster_check(adata, column, key)
    table = check.clusters
    texts = zip(format_short_verdicts(check), format_flag_labels(check), strict=True)
    notes = format_labels([verdict + f" ({flags})" * bool(flags) for verdict, flags in texts], max_length=90)
    width = 4.2 + estimate_text_width(format_labels(table["cluster"])) + estimate_text_width(notes)
    panel = get_or_create_axes(ax, width, BAR_ROW_HEIGHT * max(len(table), 4) + 1.3)
    draw_bars(panel, table["cluster"], table["stability"], table["verdict"].map(_VERDICT_COLORS), "")
    draw_text_column(panel, [f"{size:,}" for size in table["size"]], 0.55, "cells", ha="right")
    draw_text_column(panel, notes, 0.7, "verdict")
    present_verdicts = [verdict for verdict in _VERDICT_COLORS if verdict in set(table["verdict"])]
    _add_title_and_legend(
        panel, check.name, [Patch(color=_VERDICT_COLORS[verdict]) for verdict in present_verdicts], present_verdicts
    )
    return finalize_plot(panel, show, ax, format_cell_subset_note(check))


@fill_plot_docstring
def replication(
    adata: AnnData, candidate: str | None = None, *, key: str = "loo", ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Plot each cluster's fraction of each batch (marker area), and whether the cluster replicates in that batch.

    "Replicated" and "not separated" are the statuses `"borne out"` and `"blurred"` of :func:`scloo.get.replication`.

    Parameters
    ----------
    adata
        Data that was validated or checked with `batch_key` or `groupby`.
    candidate
        A candidate, or a checked column. Defaults to the recommended candidate.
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
    >>> adata.obs["donor"] = ["x", "y"] * 75
    >>> scloo.tl.check_clusters(adata, "blobs", batch_key="donor", progress=False, report=False)
    >>> scloo.pl.replication(adata, "blobs", show=False).texts[0].get_text()
    '2 of 2'
    """
    clustering = find_clustering(adata, candidate, key)
    table = clustering.replication
    y, clusters = table["cluster"].factorize()
    x, batches = table["batch"].factorize()
    row_labels = format_labels(clusters)
    column_labels = format_labels(batches)
    figure_size = (
        max(0.28 * len(column_labels), 3.2) + estimate_text_width(row_labels) + 1.5,
        0.24 * max(len(row_labels), 3) + estimate_text_width(column_labels) + 1.5,
    )
    panel = get_or_create_axes(ax, *figure_size)
    present_statuses = [status for status in _STATUS_STYLES if status in set(table["status"])]
    for status in present_statuses:
        has_status = (table["status"] == status).to_numpy()
        areas = (
            10 + 200 * table["share"][has_status] / table["share"].max() if status in ("borne out", "blurred") else 22
        )
        panel.scatter(x[has_status], y[has_status], s=areas, linewidths=1, label=status, **_STATUS_STYLES[status])
    label_axes(
        panel,
        x=f"{get_batch_nouns(clustering.params)[0]} (area: fraction of its cells, up to {table['share'].max():.0%})",
        y="cluster",
    )
    panel.set(xlim=(-0.6, len(column_labels) - 0.4), ylim=(len(row_labels) - 0.4, -0.6))
    panel.set_xticks(range(len(column_labels)), column_labels, rotation=90)
    panel.set_yticks(range(len(row_labels)), row_labels)
    n_replicated, n_testable = (
        np.bincount(y, flags) for flags in (table["status"] == "borne out", table["status"] != "too few")
    )
    draw_text_column(
        panel, [f"{count:.0f} of {total:.0f}" for count, total in zip(n_replicated, n_testable, strict=True)], 0.1, ""
    )
    handles = [Line2D([], [], linestyle="none", markersize=5, **_STATUS_STYLES[status]) for status in present_statuses]
    _add_title_and_legend(panel, clustering.name, handles, [_STATUS_LABELS[status] for status in present_statuses])
    return finalize_plot(panel, show, ax, format_cell_subset_note(clustering))


@fill_plot_docstring
def independent(
    other: AnnData, *, key: str = "independent", ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Plot which clusters are reproduced in a second dataset, and how many of its cells are unassigned.

    Each bar is the separation of the new cells at the cluster's weakest border, relative to that of a split of a
    unimodal distribution.

    Parameters
    ----------
    other
        The second dataset of :func:`scloo.tl.validate_independent`.
    key
        The `key_added` of that call.
    {ax}
    {show}

    Returns
    -------
    The axes, or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> cells = sc.datasets.blobs(n_observations=240, n_centers=3)
    >>> adata, other = cells[:120].copy(), cells[120:].copy()
    >>> scloo.tl.validate_independent(adata, other, "blobs", report=False)
    >>> len(scloo.pl.independent(other, show=False).patches)
    3
    """
    table, params = read_independent(other, key)
    colors = {"reproduced": BLUE, "not reproduced": "0.7"}
    panel = get_or_create_axes(
        ax, 5.2 + estimate_text_width(format_labels(table.index)), BAR_ROW_HEIGHT * max(len(table), 4) + 1.5
    )
    bar_colors = [colors["reproduced" if is_reproduced else "not reproduced"] for is_reproduced in table["reproduced"]]
    draw_bars(panel, table.index, table["clearness"].fillna(0), bar_colors, "")
    panel.set(
        xlim=(0, 1.05 * max(2, table["clearness"].fillna(0).max())),
        xlabel="separation from neighbours (1: one population split in two)",
    )
    x_max = panel.get_xlim()[1]
    ticks = np.arange(0, x_max, max(1, x_max // 5))
    panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    panel.axvline(1, color="black", linestyle=":", linewidth=0.9)
    draw_text_column(panel, [f"{count:,}" for count in table["n_assigned"]], 0.75, "new cells", ha="right")
    _add_title_and_legend(panel, params["candidate"], [Patch(color=color) for color in colors.values()], list(colors))
    return finalize_plot(panel, show, ax, f"{format_count(params['n_unassigned'], 'new cell')} matched no cluster")


def _add_title_and_legend(ax: Axes, title: str, handles: list[Any], labels: list[str]) -> None:
    add_legend(ax, handles, labels, **_TOP_LEGEND_PLACEMENT)
    ax.set_title(escape_mathtext(title), fontsize=9, loc="left", fontweight="bold", pad=20)
