"""`pl.measures`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from scloo._store import StoredValidation
from scloo.metrics._registry import GROUPS, MEASURES, resolve_measure_names
from scloo.pl._by_size import DIRECTION_LABELS, SIZE_LABEL, compute_legend_shape, draw_by_size, make_method_legend
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._figure import (
    FONT_SIZE_SMALL,
    MUTED_COLOR,
    add_legend,
    create_figure,
    finalize_plot,
    get_or_create_axes,
    label_axes,
)
from scloo.pl._labels import estimate_text_width, format_cell_note

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_PANEL_WIDTH = 2.6  # inches
_PANEL_HEIGHT = 2.2  # inches
_MAX_COLUMNS = 4
_ERROR_BAR_LABELS = {"se": "± standard error", "sd": "± SD of folds"}


@fill_plot_docstring
def measures(
    adata: AnnData,
    measures: str | Iterable[str] | None = None,
    *,
    key: str = "loo",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Figure | Axes | None:
    """Plot measures against the number of clusters, with one line per method.

    Error bars show the standard deviation over the folds or, for a measure that was estimated on a sample of cells,
    its standard error. They are clipped to the measure's range. No ranking is required.

    Parameters
    ----------
    adata
        Validated data.
    measures
        Names or groups, as in :func:`scloo.tl.rank_methods`. Defaults to separation, stability and the `"all"` group.
    {key}
    ax
        The axes to draw on, for a single measure.
    {show}

    Returns
    -------
    The figure (the axes, for a single measure), or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> len(scloo.pl.measures(adata, ["SW", "APN"], show=False).axes)
    2
    """
    stored = StoredValidation.read(adata, key)
    table = stored.measures
    names = _resolve_measures(table, measures)
    handles, labels = make_method_legend(table, table[names].notna().any(axis=1))
    if len(names) == 1:
        panel = get_or_create_axes(ax, 4.2 + estimate_text_width(labels), max(3, 0.18 * len(labels) + 0.5))
        _draw_measure(panel, table, names[0])
        add_legend(panel, handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
        return finalize_plot(panel, show, ax, format_cell_note(stored))
    if ax is not None:
        raise ValueError(
            f"`ax` holds one measure, but `measures` selects {len(names)}. Pass one, as in measures='SW', or omit `ax`."
        )

    n_rows = -(-len(names) // _MAX_COLUMNS)
    n_columns = -(-len(names) // n_rows)
    n_legend_columns, legend_height = compute_legend_shape(labels, _PANEL_WIDTH * n_columns)
    figure = create_figure(_PANEL_WIDTH * n_columns, _PANEL_HEIGHT * n_rows + legend_height)
    for index, name in enumerate(names, 1):
        _draw_measure(figure.add_subplot(n_rows, n_columns, index), table, name)
    add_legend(figure, handles, labels, loc="outside lower center", ncols=n_legend_columns)
    return finalize_plot(figure, show, None, format_cell_note(stored))


def _resolve_measures(table: pd.DataFrame, requested: str | Iterable[str] | None) -> list[str]:
    """Return the names of the measures to plot, all of which are columns of `table`."""
    if requested is None:
        default_names = ["separation", "stability", *("IGP_mean" if name == "IGP" else name for name in GROUPS["all"])]
        return [name for name in default_names if name in table]
    names = resolve_measure_names(requested)
    if missing := [name for name in names if name not in table]:
        raise ValueError(f"`measures`: {', '.join(missing)} need reference labels. Run loo_validate with `reference`.")
    return names


def _draw_measure(ax: Axes, table: pd.DataFrame, name: str) -> None:
    """Draw the measure `name`, with error bars from its standard error or else its SD over folds, if stored."""
    measure = MEASURES[name]
    values = table[name]
    bounds = None
    kind = next(
        (kind for kind in _ERROR_BAR_LABELS if f"{name}_{kind}" in table and table[f"{name}_{kind}"].count()), None
    )
    if kind is not None:
        errors = table[f"{name}_{kind}"]
        bounds = pd.DataFrame({"low": values - errors, "high": values + errors}).clip(*measure.range)
    draw_by_size(ax, table, values, bounds)
    label_axes(ax, name, SIZE_LABEL, f"{measure.title}\n{DIRECTION_LABELS[measure.better]}".strip())
    ax.yaxis.label.set_fontsize(FONT_SIZE_SMALL)
    if kind is not None:
        ax.set_title(_ERROR_BAR_LABELS[kind], loc="right", fontsize=FONT_SIZE_SMALL - 1, color=MUTED_COLOR)
