"""`pl.ranking`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.patches import Rectangle

from scloo._store import StoredValidation
from scloo._utils.types import Floats
from scloo.pl._colors import VERMILION
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._figure import FONT_SIZE_SMALL, MUTED_COLOR, finalize_plot, get_or_create_axes
from scloo.pl._grid import draw_column_group_label, draw_number, draw_shaded_cells, label_grid
from scloo.pl._labels import estimate_text_width, format_cell_note, format_labels

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


_CELL_SIZE = 0.28  # inches
_OVERALL_COLUMN = -1.7  # x-coordinate
_MAX_LABEL_LENGTH = 56  # characters; the name of a combination includes up to three values


@fill_plot_docstring
def ranking(adata: AnnData, *, key: str = "loo", ax: Axes | None = None, show: bool | None = None) -> Axes | None:
    """Plot a table of each method's rank at each size, with the methods in their overall order.

    The last row ranks the sizes themselves. These are the paper's ranked lists, which aggregate the measures under
    every scheme, so the recommendation of the `"balanced"` scheme need not rank first in them. In a
    :doc:`comparison </embeddings>`, each row is a combination, and the first is the winner.

    Parameters
    ----------
    adata
        Ranked data.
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
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> [label.get_text() for label in scloo.pl.ranking(adata, show=False).get_xticklabels()]
    ['overall', '2', '3', '4']
    """
    stored = StoredValidation.read(adata, key)
    overall = stored.ranking["methods"][["rank"]]
    by_size = stored.ranking["by_size"].astype({"method": object})
    ranks = by_size.pivot(index="method", columns="n_clusters", values="rank").reindex(overall.index)
    n_methods, n_sizes = ranks.shape
    labels = [*format_labels(ranks.index, _MAX_LABEL_LENGTH), "rank of the size"]

    panel = get_or_create_axes(
        ax, estimate_text_width(labels) + _CELL_SIZE * max(n_sizes + 2.5, 8), _CELL_SIZE * len(labels) + 0.75
    )
    for table, left in ((overall, _OVERALL_COLUMN), (ranks, 0)):
        values = table.to_numpy(float)
        draw_shaded_cells(panel, _compute_shades(values, n_methods), values, ".0f", left)
    for column, size in enumerate(ranks.columns):
        draw_number(panel, column, n_methods, stored.ranking["sizes"].loc[size, "rank"], ".0f", MUTED_COLOR)
    label_grid(panel, labels, [_OVERALL_COLUMN, *range(n_sizes)], ["overall", *map(str, ranks.columns)])
    panel.get_yticklabels()[-1].set(color=MUTED_COLOR, fontstyle="italic")
    draw_column_group_label(panel, 0, n_sizes - 1, "number of clusters")

    best_method, best_size = stored.measures.loc[stored.best, ["method", "n_clusters"]]
    # A comparison lists a candidate under the nearest matched size.
    best_size = by_size.set_index("candidate")["n_clusters"].get(stored.best, best_size)
    if is_shown := best_size in ranks.columns and best_method in ranks.index:
        corner = ranks.columns.get_loc(best_size) - 0.5, ranks.index.get_loc(best_method) - 0.5
        panel.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor=VERMILION, linewidth=2, zorder=3))
    panel.set_xlabel(
        "Rank 1 is best." + " Framed: the pick." * is_shown, fontsize=FONT_SIZE_SMALL - 1, color=MUTED_COLOR
    )
    return finalize_plot(panel, show, ax, format_cell_note(stored))


def _compute_shades(ranks: Floats, n_methods: int) -> Floats:
    """Map `ranks` (1 to `n_methods`) to shades in [0, 1]: darker for better ranks, with extra contrast for rank 1."""
    return np.where(ranks == 1, 0.9, 0.1 + 0.5 * (n_methods - ranks) / max(n_methods - 1, 1))
