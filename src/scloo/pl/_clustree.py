"""`pl.clustree`."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

from scloo._geometry.label_matrix import compute_contingency_table
from scloo._store import StoredValidation
from scloo._utils.messages import format_choice_error
from scloo._utils.types import Floats, Ints
from scloo.pl._colors import get_text_color, make_stability_colormap
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._figure import FONT_SIZE_SMALL, add_colorbar, finalize_plot, get_or_create_axes, label_axes
from scloo.pl._labels import estimate_text_width, format_candidate_labels, format_cell_note, format_labels

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

_MIN_FLOW_FRACTION = 0.1
_INCHES_PER_CLUSTER = 0.3
# Rows with more clusters than this, and than twice those of the pick and of the first row, are too wide to read.
_MIN_SIZE_LIMIT = 60


@fill_plot_docstring
def clustree(
    adata: AnnData, method: str | None = None, *, key: str = "loo", ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Plot the flow of cells between a method's clusterings, from coarse to fine, with nodes coloured by stability.

    An edge is drawn if a cluster receives at least 10% of its cells from a cluster in the row above, and darkens with
    that fraction. Several incoming edges indicate that the partition changes between resolutions. Settings with
    identical partitions are drawn once, and those with over 60 clusters and twice as many as the pick are omitted. The
    design follows clustree (Zappia and Oshlack 2018).

    Parameters
    ----------
    adata
        Validated data, before :func:`scloo.tl.prune`.
    method
        The method to plot. Defaults to that of the pick; before the ranking, to the first method.
    {key}
    {ax}
    {show}

    Returns
    -------
    The axes, or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> [label.get_text() for label in scloo.pl.clustree(adata, show=False).get_yticklabels()]
    ['pca_ward_k2', 'pca_ward_k3', 'pca_ward_k4']
    """
    stored = StoredValidation.read(adata, key)
    candidates = _select_candidates(stored, method)
    sizes = stored.measures["n_clusters"]
    max_size = max(_MIN_SIZE_LIMIT, 2 * sizes.get(stored.entry.get("best"), 0), 2 * sizes[candidates[0]])
    omitted = format_candidate_labels(stored, [name for name in candidates if sizes[name] > max_size])
    candidates = [name for name in candidates if sizes[name] <= max_size]
    tables, codes = zip(*(stored.get_original_clusters(name) for name in candidates), strict=True)
    max_n_clusters = max(map(len, tables))
    flows = [
        compute_contingency_table(upper + 1, lower + 1, (len(upper_table) + 1, len(lower_table) + 1))[1:, 1:]
        for (upper, lower), (upper_table, lower_table) in zip(pairwise(codes), pairwise(tables), strict=True)
    ]
    node_coordinates = _compute_node_coordinates(len(tables[0]), flows)
    names = format_candidate_labels(stored, candidates)

    title = f"Cell flow between the clusterings of {format_labels([stored.measures.loc[candidates[0], 'method']])[0]}"
    width = max(3.5, _INCHES_PER_CLUSTER * max_n_clusters, 1.25 * estimate_text_width([title]))
    panel = get_or_create_axes(ax, width + estimate_text_width(names) + 1.2, 0.55 * len(candidates) + 0.9)
    for row, flow in enumerate(flows):
        fractions = flow / np.maximum(flow.sum(axis=0), 1)
        upper, lower = np.nonzero(fractions >= _MIN_FLOW_FRACTION)
        lines = [
            [(node_coordinates[row][parent], row), (node_coordinates[row + 1][child], row + 1)]
            for parent, child in zip(upper, lower, strict=True)
        ]
        line_colors = [str(0.85 - 0.6 * fraction) for fraction in fractions[upper, lower]]
        widths = 0.6 + 3 * np.sqrt(flow[upper, lower] / (flow.sum() or 1))
        panel.add_collection(LineCollection(lines, colors=line_colors, linewidths=widths, zorder=1))
    colormap = make_stability_colormap()
    all_clusters = pd.concat(tables)
    x = np.concatenate(node_coordinates)
    y = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    areas = 130 + 450 * np.sqrt(all_clusters["size"] / tables[0]["size"].sum())
    points = panel.scatter(
        x,
        y,
        s=areas,
        c=all_clusters["stability"],
        cmap=colormap,
        vmin=0,
        vmax=1,
        plotnonfinite=True,
        edgecolors="white",
        zorder=2,
    )
    parent_prefix = "-".join(stored.params.get("restrict_to_clusters", ())) + ","
    for x_coordinate, row, name, stability in zip(
        x, y.tolist(), all_clusters["cluster"], all_clusters["stability"], strict=True
    ):
        text_color = get_text_color(np.array(colormap(stability)))
        panel.text(
            x_coordinate,
            row,
            format_labels([name.removeprefix(parent_prefix)])[0],
            ha="center",
            va="center_baseline",
            fontsize=FONT_SIZE_SMALL - 2,
            color=text_color,
        )
    label_axes(panel, title, f"Not shown, with over {max_size} clusters: {', '.join(omitted)}" * bool(omitted))
    margin = 0.25 / max(max_n_clusters, 3)
    panel.set(xlim=(-margin, 1 + margin), ylim=(len(candidates) - 0.5, -0.5), xticks=[], frame_on=False)
    panel.set_yticks(range(len(candidates)), names)
    panel.tick_params(axis="y", length=0)
    for label, name in zip(panel.get_yticklabels(), candidates, strict=True):
        label.set_fontweight("bold" if name == stored.entry.get("best") else "normal")
    add_colorbar(panel, points, "stability")
    return finalize_plot(panel, show, ax, format_cell_note(stored))


def _select_candidates(stored: StoredValidation, method: str | None) -> list[str]:
    """Return one candidate of `method` per distinct partition with stored labels, or else its first candidate."""
    table = stored.measures[stored.measures["reclustered"]]
    methods = list(dict.fromkeys(table["method"]))
    method = method or table["method"].get(stored.entry.get("best"), methods[0])
    if method not in methods:
        raise ValueError(format_choice_error("method", method, methods, "a method of this run"))
    method_rows = table[table["method"] == method]
    # Among settings with identical partitions, keep the recommended candidate.
    distinct = method_rows.iloc[
        np.argsort(method_rows.index != stored.entry.get("best"), kind="stable")
    ].drop_duplicates("partition")
    names = method_rows.sort_values("n_clusters", kind="stable").index
    return [name for name in names if name in distinct.index and stored.has_labels(name)] or [names[0]]


def _compute_node_coordinates(n_top_clusters: int, flows: list[Ints]) -> list[Floats]:
    """Return evenly spaced x-coordinates in (0, 1) for the clusters of each level.

    `flows[i]` holds the cell counts between levels i (rows) and i + 1 (columns). Clusters are ordered by the mean
    coordinate of their parents, weighted by the squared counts.
    """
    node_coordinates: list[Floats] = [(np.arange(n_top_clusters) + 0.5) / n_top_clusters]
    for flow in flows:
        parent_coordinates = node_coordinates[-1] @ flow**2.0 / np.maximum((flow**2.0).sum(axis=0), 1)
        node_coordinates.append((parent_coordinates.argsort(kind="stable").argsort() + 0.5) / len(parent_coordinates))
    return node_coordinates
