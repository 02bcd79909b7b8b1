"""Numeric tables drawn as annotated heatmaps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from scloo._utils.types import Floats
from scloo.pl._colors import get_text_color
from scloo.pl._figure import FONT_SIZE_SMALL, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


TABLE_ROW_HEIGHT = 0.19  # inches


def draw_shaded_cells(
    ax: Axes, shades: Floats, values: Floats, format_spec: str, left: float, width: float = 1
) -> None:
    """Draw `values` on cells colored by `shades` (same shape, 0 to 1); the first column is centered at `left`."""
    n_rows, n_columns = shades.shape
    edges = left + width * (np.arange(n_columns + 1) - 0.5), np.arange(n_rows + 1) - 0.5
    mesh = ax.pcolormesh(*edges, shades, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    fill_colors = mesh.to_rgba(np.nan_to_num(shades))
    for (row, column), value in np.ndenumerate(values):
        draw_number(ax, left + width * column, row, float(value), format_spec, get_text_color(fill_colors[row, column]))


def draw_number_column(ax: Axes, x: float, values: Iterable[float], format_spec: str) -> None:
    """Draw `values` as an unshaded column centered at `x`."""
    for row, value in enumerate(values):
        draw_number(ax, x, row, value, format_spec)


def draw_number(ax: Axes, x: float, y: float, value: float, format_spec: str, color: str = "black") -> None:
    """Draw `value`, or a dash if it is NaN."""
    text = "\N{EN DASH}" if np.isnan(value) else format(value, format_spec)
    ax.text(x, y, text, ha="center", va="center_baseline", fontsize=FONT_SIZE_SMALL - 1, color=color, in_layout=False)


def label_grid(ax: Axes, row_labels: Sequence[str], positions: Sequence[float], column_labels: Sequence[str]) -> None:
    """Label the rows from top to bottom, and the columns at the x-coordinates `positions` above the table."""
    label_axes(ax)
    ax.set(xlim=(ax.dataLim.x0 - 0.1, positions[-1] + 0.6), ylim=(len(row_labels) - 0.4, -0.6))
    ax.set_yticks(range(len(row_labels)), row_labels)
    ax.set_xticks(positions, column_labels)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)


def draw_column_group_label(ax: Axes, x_start: float, x_end: float, name: str) -> None:
    """Draw `name` above the column headings between `x_start` and `x_end`."""
    ax.annotate(
        name,
        ((x_start + x_end) / 2, 1),
        xycoords=ax.get_xaxis_transform(),
        xytext=(0, 2 * FONT_SIZE_SMALL + 1),
        textcoords="offset points",
        ha="center",
        fontsize=FONT_SIZE_SMALL,
        fontweight="bold",
    )
