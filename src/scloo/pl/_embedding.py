"""Scatter plots of cells on a two-dimensional embedding."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._input.plot_data import PlotEmbedding
from scloo._utils.types import Array, Floats, Ints
from scloo.pl._figure import FONT_SIZE_SMALL, label_axes
from scloo.pl._labels import escape_mathtext, format_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection


_MAX_POINTS = 50_000
_GRID_SIZE = 250
_MAX_LABELS = 60


def draw_cells(ax: Axes, embedding: PlotEmbedding, values: Array, title: str, **color_options: Any) -> PathCollection:
    """Scatter the cells, colored by `values`, in random order so that no group systematically covers another."""
    cells = _select_visible_cells(embedding.coordinates)
    area = np.clip(12_000 / max(len(cells), 1), 1.5, 25)
    x, y = embedding.coordinates[cells].T
    collection = ax.scatter(x, y, s=area, c=values[cells], linewidths=0, rasterized=True, **color_options)
    label_axes(ax, title, escape_mathtext(f"{embedding.name} 1"), escape_mathtext(f"{embedding.name} 2"))
    ax.set(xticks=[], yticks=[])
    return collection


def draw_clusters(ax: Axes, embedding: PlotEmbedding, labels: pd.Categorical, colors: Floats, title: str) -> None:
    """Scatter the cells, colored by cluster; unlabeled cells are gray."""
    draw_cells(ax, embedding, np.vstack([colors, [0.8, 0.8, 0.8, 1]]).astype(np.float32)[labels.codes], title)


def draw_cluster_labels(ax: Axes, embedding: PlotEmbedding, labels: pd.Categorical) -> None:
    """Label the clusters in order of decreasing size, each at the free position nearest to its median.

    Call this after the layout is final, because overlaps are tested in display coordinates.
    """
    figure = ax.figure.figure
    figure.draw_without_rendering()
    by_cluster = pd.DataFrame(embedding.coordinates).groupby(labels.codes)
    names = format_labels(labels.categories)
    centers = by_cluster.median().loc[by_cluster.size().drop(-1, errors="ignore").nlargest(_MAX_LABELS).index].dropna()
    box_style = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    axes_box = ax.get_window_extent()
    occupied_boxes: list[Any] = []
    offsets = sorted(product(range(-6, 7), repeat=2), key=lambda offset: abs(complex(*offset)))
    for code, x, y in centers.itertuples():
        style: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "fontsize": FONT_SIZE_SMALL,
            "bbox": box_style,
            "in_layout": False,
        }
        text = ax.text(x, y, names[code], **style)
        box = text.get_window_extent().padded(figure.dpi / 36)
        candidate_boxes = (box.translated(*np.multiply(offset, 0.8 * box.height)) for offset in offsets)
        free_box = next(
            (
                candidate
                for candidate in candidate_boxes
                if axes_box.contains(*candidate.min)
                and axes_box.contains(*candidate.max)
                and not candidate.count_overlaps(occupied_boxes)
            ),
            None,
        )
        if free_box is None:
            text.remove()
            continue
        occupied_boxes.append(free_box)
        if free_box.bounds != box.bounds:
            label_coordinates = ax.transData.inverted().transform(free_box.get_points().mean(axis=0))
            text.set_position(tuple(label_coordinates))
            ax.plot(
                (x, label_coordinates[0]),
                (y, label_coordinates[1]),
                color="0.2",
                linewidth=0.5,
                scalex=False,
                scaley=False,
            )


def _select_visible_cells(points: Floats) -> Ints:
    """Return the indices of the finite `points` (n_cells, 2) to draw, in random order.

    Above `_MAX_POINTS`, one cell is kept per bin of a `_GRID_SIZE` by `_GRID_SIZE` grid. A bin is about the size of a
    marker, so the omitted cells would be hidden.
    """
    cells = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(points).all(axis=1)))
    if len(cells) <= _MAX_POINTS:
        return cells
    x, y = (((axis - axis.min()) / (np.ptp(axis) or 1) * (_GRID_SIZE - 1)).astype(np.intp) for axis in points[cells].T)
    return np.asarray(pd.Series(cells).groupby(x * _GRID_SIZE + y, sort=False).first())
