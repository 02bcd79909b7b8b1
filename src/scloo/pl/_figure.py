"""Figure and axes helpers with a common style. Sizes are explicit, so layouts are independent of `rcParams`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend


_PlotT = TypeVar("_PlotT")

FONT_SIZE_SMALL = 8  # points
FONT_SIZE_NORMAL = 9  # points
FONT_SIZE_LARGE = 12  # points
MUTED_COLOR = "0.35"
BAR_ROW_HEIGHT = 0.2  # inches
POINTS_PER_INCH = 72
_LEGEND_STYLE: dict[str, Any] = {
    "fontsize": FONT_SIZE_SMALL,
    "title_fontsize": FONT_SIZE_SMALL,
    "frameon": False,
    "handlelength": 2,
    "handletextpad": 0.6,
}


def create_figure(width: float, height: float) -> Figure:
    """Create a figure of `width` by `height` inches with constrained layout."""
    return plt.figure(figsize=(width, height), layout="constrained")


def get_or_create_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return `ax`, or the axes of a new figure of `width` by `height` inches if it is `None`."""
    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"`ax` must be one Matplotlib Axes, not {type(ax).__name__}. Pass one panel, such as axes[0].")
    return create_figure(width, height).add_subplot() if ax is None else ax


def finalize_plot(plot: _PlotT, show: bool | None, ax: Axes | None = None, note: str = "") -> _PlotT | None:
    """Add `note` below the x-axis label, then show `plot` or return it.

    `show=None` follows Scanpy's `settings.autoshow`, unless the caller passed `ax`, whose figure may be incomplete.
    """
    if note:
        text = note[0].upper() + note[1:].replace("$", r"\$")
        panel = plot if isinstance(plot, Axes) else cast("Figure", plot).axes[0]
        panel.annotate(
            text,
            (0, 0),
            (0, -4),
            xycoords=("axes fraction", panel.xaxis.label),
            textcoords="offset points",
            va="top",
            fontsize=FONT_SIZE_SMALL,
            color=MUTED_COLOR,
            annotation_clip=False,
        )
    if show is None:
        import scanpy as sc

        show = ax is None and sc.settings.autoshow
    if not show:
        return plot
    plt.show()
    return None


def label_axes(ax: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """Set the title and the axis labels `x` and `y`, and hide the grid and the top and right spines."""
    ax.set_title(title, fontsize=FONT_SIZE_NORMAL, loc="left", fontweight="bold")
    ax.set_xlabel(x, fontsize=FONT_SIZE_NORMAL)
    ax.set_ylabel(y, fontsize=FONT_SIZE_NORMAL)
    ax.tick_params(which="both", labelsize=FONT_SIZE_SMALL)
    ax.yaxis.get_offset_text().set_fontsize(FONT_SIZE_SMALL)
    ax.grid(visible=False)
    ax.spines[["top", "right"]].set_visible(False)


def draw_text_column(ax: Axes, texts: Sequence[str], offset_inches: float, heading: str, **style: Any) -> None:
    """Draw `texts[i]` at y = i, `offset_inches` to the right of `ax`, below an optional `heading`."""
    text_style: dict[str, Any] = {
        "textcoords": "offset points",
        "fontsize": FONT_SIZE_SMALL,
        "annotation_clip": False,
    } | style
    for row, text in enumerate(texts):
        ax.annotate(
            text,
            (1, row),
            (POINTS_PER_INCH * offset_inches, 0),
            xycoords=("axes fraction", "data"),
            va="center_baseline",
            **text_style,
        )
    if heading:
        heading_style: dict[str, Any] = {"fontweight": "bold", "style": "normal", "color": "black"}
        ax.annotate(
            heading,
            (1, 1),
            (POINTS_PER_INCH * offset_inches, 3),
            xycoords="axes fraction",
            **text_style | heading_style,
        )


def draw_empty_message(ax: Axes, message: str) -> None:
    """Draw `message` in the center of a panel without data."""
    ax.text(
        0.5,
        0.5,
        message,
        transform=ax.transAxes,
        ha="center",
        va="center",
        fontsize=FONT_SIZE_NORMAL,
        color=MUTED_COLOR,
    )


def add_legend(parent: Axes | Figure, handles: Sequence[Artist], labels: Sequence[str], **placement: Any) -> Legend:
    """Add a legend. Labels are set afterwards, because Matplotlib drops those that start with an underscore."""
    legend = parent.legend(handles, ["-"] * len(handles), **(_LEGEND_STYLE | placement))
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return legend


def add_colorbar(ax: Axes, image: ScalarMappable, label: str) -> None:
    """Add a colorbar to the right of `ax`."""
    width, height = np.divide(ax.figure.bbox.size, ax.figure.dpi)
    inset = ax.inset_axes((1 + 0.14 / width, 0.5 - min(0.25, 1 / height), 0.14 / width, min(0.5, 2 / height)))
    ax.figure.colorbar(image, cax=inset).set_label(label, fontsize=FONT_SIZE_NORMAL)
    inset.tick_params(labelsize=FONT_SIZE_SMALL)
