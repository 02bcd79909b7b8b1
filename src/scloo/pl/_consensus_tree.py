"""Dendrogram and color strips above a consensus matrix or heatmap."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection

from scloo._store.consensus import StoredConsensusMatrix
from scloo._utils.types import Floats, Ints
from scloo.pl._colors import get_text_color
from scloo.pl._figure import FONT_SIZE_SMALL
from scloo.pl._labels import format_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MIN_LABELED_FRACTION = 0.025  # of the cells
_NARROW_CLUSTER_DIVISOR = 100  # clusters of at most 1 / 100 of the cells get a marker


def draw_dendrogram(ax: Axes, consensus: StoredConsensusMatrix) -> None:
    """Draw the dendrogram iteratively; SciPy's `dendrogram` exceeds the recursion limit on many tied heights."""
    n_cells = len(consensus.leaf_order)
    x = np.empty(2 * n_cells - 1)
    heights = np.concatenate([np.zeros(n_cells), consensus.tree[:, 2]])
    x[consensus.leaf_order] = np.arange(n_cells) + 0.5
    sizes = np.concatenate([np.ones(n_cells), consensus.tree[:, 3]])
    links = []
    for node, (left, right) in enumerate(consensus.tree[:, :2].astype(np.intp), n_cells):
        # Center the node over its leaves: with tied heights, the midpoint of its children drifts to the edge.
        x[node] = (sizes[left] * x[left] + sizes[right] * x[right]) / sizes[node]
        top = heights[node]
        links.append([(x[left], heights[left]), (x[left], top), (x[right], top), (x[right], heights[right])])
    ax.add_collection(LineCollection(links, colors="0.2", linewidths=0.6, clip_on=False))
    ax.set(xlim=(0, n_cells), ylim=(0, 1.02 * (heights.max() or 1)))
    ax.set_axis_off()


def draw_cluster_strip(ax: Axes, consensus: StoredConsensusMatrix, colors: Floats) -> None:
    """Color the leaves by cluster, and label the runs of at least `_MIN_LABELED_FRACTION` of the cells."""
    codes = consensus.labels.codes[consensus.leaf_order]
    names = format_labels(consensus.labels.categories)
    draw_strip(ax, colors[codes])
    mark_narrow_clusters(ax, codes, colors, 0.5)
    for start, end in pairwise([0, *np.flatnonzero(np.diff(codes)) + 1, len(codes)]):
        if end - start >= _MIN_LABELED_FRACTION * len(codes):
            name = names[codes[start]]
            text_color = get_text_color(colors[codes[start]])
            ax.text(
                (start + end) / 2,
                0.5,
                name,
                ha="center",
                va="center_baseline",
                fontsize=FONT_SIZE_SMALL - 1,
                color=text_color,
            )


def draw_strip(ax: Axes, colors: Floats) -> None:
    """Fill `ax` with `colors` (n_leaves, 4), from left to right."""
    ax.imshow(colors[None], extent=(0, len(colors), 0, 1), aspect="auto", interpolation="nearest")
    ax.set_axis_off()


def mark_narrow_clusters(ax: Axes, codes: Ints, colors: Floats, y: float, offset: float = 0.5) -> None:
    """Draw a triangle at height `y` on each cluster whose band may be too narrow to be visible.

    `codes` (n_cells,) is in drawing order. `offset` is the x-coordinate of the first cell's center.
    """
    sizes = np.bincount(codes)
    for code in np.flatnonzero((sizes > 0) & (sizes <= max(1, len(codes) // _NARROW_CLUSTER_DIVISOR))):
        style: dict[str, Any] = {
            "color": colors[code],
            "markeredgecolor": "black",
            "markeredgewidth": 0.6,
            "clip_on": False,
        }
        ax.plot(
            np.median(np.flatnonzero(codes == code)) + offset,
            y,
            "v",
            markersize=6,
            zorder=4,
            scalex=False,
            scaley=False,
            **style,
        )
