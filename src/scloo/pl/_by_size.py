"""Line plots of a value against the number of clusters, with one line per method."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from scloo.pl._colors import get_method_styles
from scloo.pl._figure import draw_empty_message
from scloo.pl._labels import estimate_text_width, format_labels

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


SIZE_LABEL = "number of clusters"
DIRECTION_LABELS = {"high": "higher is better →", "low": "← lower is better", None: ""}
_LEGEND_ROW_HEIGHT = 0.17  # inches
# The axis is logarithmic if the maximum number of clusters exceeds both this value and this multiple of the minimum.
_MAX_LINEAR_SIZE = 25
_MAX_LINEAR_SIZE_RATIO = 8


def draw_by_size(ax: Axes, table: pd.DataFrame, values: pd.Series, bounds: pd.DataFrame | None = None) -> None:
    """Plot `values` for the candidates in the measures `table`, with error bars from `bounds[["low", "high"]]`."""
    values = values.reindex(table.index).where(np.isfinite)
    for method, style in _get_line_styles(table).items():
        rows = table[table["method"] == method].sort_values(["n_clusters", "resolution"])
        sizes = rows["n_clusters"].to_numpy()
        ax.plot(sizes, values[rows.index].to_numpy(), label=method, **style)
        if bounds is not None:
            low, high = bounds.loc[rows.index, ["low", "high"]].to_numpy().T
            ax.vlines(sizes, low, high, color=style["color"], linewidth=0.8, alpha=0.5)
    if values.isna().all():
        ax.set_yticks([])
        draw_empty_message(ax, "not defined for\nany candidate")
    format_size_axis(ax, table["n_clusters"])


def format_size_axis(ax: Axes, sizes: Collection[int]) -> None:
    """Set integer ticks for the cluster counts `sizes` on the x-axis, with a log scale if their range is wide."""
    min_size = min(sizes)
    max_size = max(sizes)
    if max_size > max(_MAX_LINEAR_SIZE, _MAX_LINEAR_SIZE_RATIO * min_size):
        ax.set_xscale("log")
        ax.set_xlim(min_size / 1.15, max_size * 1.15)
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(NullLocator())
    else:
        margin = max(0.5, (max_size - min_size) / 25)
        ax.set_xlim(min_size - margin, max_size + margin)
        ax.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1, steps=(1, 2, 5, 10)))


def make_method_legend(table: pd.DataFrame, has_value: pd.Series) -> tuple[list[Line2D], list[str]]:
    """Return the legend handles and labels for `draw_by_size`.

    User-supplied labelings are omitted if `has_value` (indexed by candidate) is false.
    """
    method_rows = table[table["reclustered"] | has_value[table.index]].drop_duplicates("method")
    styles = _get_line_styles(table)
    labels = zip(format_labels(method_rows["method"]), method_rows["reclustered"], strict=True)
    handles = [Line2D([], [], **styles[method]) for method in method_rows["method"]]
    return handles, [label if reclustered else f"{label} (yours)" for label, reclustered in labels]


def compute_legend_shape(labels: list[str], width: float) -> tuple[int, float]:
    """Return the column count and height (inches) of the legend with the most columns that fits `width` inches."""
    widths = np.array([estimate_text_width([label]) + 0.5 for label in labels])
    column_counts = (
        n_columns
        for n_columns in range(len(labels), 1, -1)
        if sum(column.max() for column in np.array_split(widths, n_columns)) <= width
    )
    n_columns = next(column_counts, 1)
    return n_columns, _LEGEND_ROW_HEIGHT * -(-len(labels) // n_columns) + 0.15


def _get_line_styles(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the `Line2D` properties per method. A user-supplied labeling is a single, enlarged marker."""
    compared_methods = set(table.loc[~table["reclustered"], "method"])
    line_style = {"linewidth": 1.1, "markersize": 3.5}
    point_style = {"linestyle": "none", "markersize": 7, "zorder": 3}
    return {
        name: {**style, **(point_style if name in compared_methods else line_style)}
        for name, style in get_method_styles(table["method"]).items()
    }
