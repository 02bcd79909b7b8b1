"""`pl.scores`."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from scloo._reporting.formatting import format_count, wrap_text
from scloo._store import StoredValidation
from scloo._utils.param_validation import check_count
from scloo._utils.types import Bools
from scloo.metrics._registry import GROUPS, MEASURES
from scloo.pl._colors import VERMILION
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._figure import FONT_SIZE_SMALL, MUTED_COLOR, finalize_plot, get_or_create_axes
from scloo.pl._grid import TABLE_ROW_HEIGHT, draw_column_group_label, draw_number_column, draw_shaded_cells, label_grid
from scloo.pl._labels import estimate_text_width, format_candidate_labels, format_cell_note

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


_COLUMN_WIDTH = 0.42  # inches
_GROUP_GAP = 0.3  # in units of `_COLUMN_WIDTH`
_NOTE_CHARACTERS_PER_INCH = 18
_NOTE_LINE_HEIGHT = 0.12  # inches
_WEIGHT_ROW = -1  # y-coordinate


class _Column(NamedTuple):
    heading: str
    values: pd.Series
    format_spec: str
    width: float  # in units of `_COLUMN_WIDTH`


@fill_plot_docstring
def scores(
    adata: AnnData,
    *,
    size: int | None = None,
    n_top: int | None = 40,
    key: str = "loo",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot a table of the candidates, best first, with the measures used for ranking.

    Each measure is scaled over all candidates, from 0 (worst) to 1 (best), and has its weight above it. `mean` is the
    weighted mean of a row. `rank` aggregates the measures' orders, so it can differ from the order of the means.
    Under the `"balanced"` scheme, the candidates with the tree's number of clusters come first and are framed, and the
    measures only rank candidates of the same size.

    Parameters
    ----------
    adata
        Ranked data.
    size
        Show only the candidates with this many clusters, ranked among themselves.
    n_top
        The maximum number of rows; `None` for all.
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
    >>> scloo.pl.scores(adata, show=False).get_yticklabels()[0].get_text()
    'pca_ward_k3'
    """
    stored = StoredValidation.read(adata, key)
    check_count("n_top", n_top, optional=True)
    check_count("size", size, optional=True)
    ranked = stored.ranking["candidates"] if size is None else _rank_within_size(stored, size)
    rows = ranked.iloc[:n_top]
    scaled = stored.ranking["scaled"].loc[rows.index]
    labels = format_candidate_labels(stored, rows.index)
    unshaded_columns = _make_unshaded_columns(stored, rows)
    is_excluded = _is_excluded(rows)

    groups = _group_measures(scaled.columns)
    widths = {
        group: max(1, estimate_text_width(map(format_heading, names)) / _COLUMN_WIDTH)
        for group, names in groups.items()
    }
    total_width = sum(widths[group] * len(names) + _GROUP_GAP for group, names in groups.items()) + sum(
        column.width for column in unshaded_columns
    )
    note = wrap_text(
        _format_note(stored, rows, len(ranked)), int(_NOTE_CHARACTERS_PER_INCH * _COLUMN_WIDTH * total_width)
    )
    panel = get_or_create_axes(
        ax,
        estimate_text_width(labels) + _COLUMN_WIDTH * total_width + 0.4,
        TABLE_ROW_HEIGHT * (len(rows) + 1) + _NOTE_LINE_HEIGHT * len(note.splitlines()) + 0.7,
    )
    positions: list[float] = []
    x_offset = 0.0
    for group, names in groups.items():
        values = scaled[names].to_numpy()
        width = widths[group]
        draw_shaded_cells(panel, values, values, ".2f", x_offset + width / 2, width)
        positions += list(x_offset + width * (np.arange(len(names)) + 0.5))
        draw_column_group_label(panel, x_offset, x_offset + width * len(names), group)
        x_offset += width * len(names) + _GROUP_GAP
    for column in unshaded_columns:
        positions.append(x_offset + column.width / 2)
        draw_number_column(panel, positions[-1], column.values, column.format_spec)
        x_offset += column.width
    headings = [
        *(format_heading(name) for names in groups.values() for name in names),
        *(column.heading for column in unshaded_columns),
    ]
    label_grid(panel, labels, positions, headings)
    for label, name in zip(panel.get_yticklabels(), rows.index, strict=True):
        label.set_fontweight("bold" if name == stored.best else "normal")
        label.set_fontstyle("italic" if is_excluded[name] else "normal")
    if stored.ranking["params"]["scheme"] != "support":
        _draw_weights(panel, get_measure_weights(stored)[list(chain(*groups.values()))], positions)
    if stored.ranking["params"]["scheme"] == "balanced":
        _draw_size_blocks(panel, rows, rows.index.isin(list_finalists(stored)))
    panel.set_xlabel(note, fontsize=FONT_SIZE_SMALL - 1, color=MUTED_COLOR, loc="left", multialignment="left")
    return finalize_plot(panel, show, ax, format_cell_note(stored))


def get_measure_weights(stored: StoredValidation) -> pd.Series:
    """Return the weights of the ranking, indexed by measure name."""
    params = stored.ranking["params"]
    return pd.Series(params["weights"], list(params["measures"]))


def list_finalists(stored: StoredValidation) -> pd.Index:
    """Return the ranked candidates with as many clusters as the one of rank 1, best first."""
    candidates = stored.ranking["candidates"].sort_values("rank", kind="stable")
    is_finalist = (candidates["n_clusters"] == candidates["n_clusters"].iloc[0]) & ~_is_excluded(candidates)
    return candidates.index[is_finalist]


def _draw_weights(ax: Axes, weights: pd.Series, positions: list[float]) -> None:
    """Add a row of `weights` above the table, at the first of the x-coordinates `positions`."""
    style: dict[str, Any] = {"va": "center_baseline", "fontsize": FONT_SIZE_SMALL, "color": MUTED_COLOR}
    for x, weight in zip(positions, weights, strict=False):
        ax.text(x, _WEIGHT_ROW, f"{weight:.3g}", ha="center", **style)
    ax.annotate(
        "weight",
        (0, _WEIGHT_ROW),
        (-3.5, 0),
        xycoords=ax.get_yaxis_transform(),
        textcoords="offset points",
        ha="right",
        **style,
    )
    ax.set_ylim(top=_WEIGHT_ROW - 0.5)


def _draw_size_blocks(ax: Axes, rows: pd.DataFrame, is_finalist: Bools) -> None:
    """Separate the `rows` of different sizes by lines, and frame the consecutive rows in `is_finalist`."""
    for row in np.flatnonzero(np.diff(rows["n_clusters"])):
        ax.axhline(row + 0.5, color="0.25", linewidth=0.7)
    if is_finalist.any():
        left, right = ax.get_xlim()
        corner = left, is_finalist.argmax() - 0.5
        style: dict[str, Any] = {"fill": False, "edgecolor": VERMILION, "linewidth": 1.5, "zorder": 3, "clip_on": False}
        ax.add_patch(Rectangle(corner, right - left, int(is_finalist.sum()), **style))


def _format_note(stored: StoredValidation, rows: pd.DataFrame, n_candidates: int) -> str:
    """Return the caption for a table that shows `rows` out of `n_candidates`."""
    params = stored.ranking["params"]
    finalists = list_finalists(stored)
    tree_size = stored.params["tree_n_clusters"]
    nearest = "" if (stored.measures.loc[finalists, "n_clusters"] == tree_size).all() else "that best match "
    shown_ranks = rows.loc[~_is_excluded(rows), "rank"]
    titles = (f"{format_heading(name)}: {MEASURES[name].title}" for name in params["measures"])
    notes = [
        (
            f"Framed: the candidates {nearest or 'with '}the tree's {format_count(tree_size, 'cluster')}, among which "
            "the weighted measures decide. Other sizes follow by their distance from it.",
            params["scheme"] == "balanced" and rows.index.isin(finalists).any(),
        ),
        ("The score alone decided this ranking.", params["scheme"] == "support"),
        ("Bold: the pick" + ", which you chose" * ("pick" in params) + ".", stored.best in rows.index),
        ("Identical clusterings share a rank.", params["scheme"] == "balanced" and shown_ranks.duplicated().any()),
        ("Italic: not ranked.", _is_excluded(rows).any()),
        (f"The best {len(rows)} of {n_candidates} candidates.", len(rows) < n_candidates),
        (f"Shaded: scaled from 0 (worst) to 1 (best). {'; '.join(titles)}.", True),
    ]
    return " ".join(note for note, applies in notes if applies)


def _is_excluded(rows: pd.DataFrame) -> pd.Series:
    """Return a mask of the candidates that the ranking excluded."""
    return rows["note"].astype(str).str.startswith("set aside")


def _rank_within_size(stored: StoredValidation, size: int) -> pd.DataFrame:
    """Return the rows of the candidates with `size` clusters, ranked among themselves."""
    candidates = stored.ranking["candidates"]
    by_size = stored.ranking["by_size"]
    rows = candidates[candidates["n_clusters"] == size]
    if rows.empty:
        sizes = sorted(set(candidates["n_clusters"]))
        raise ValueError(f"`size`={size} matches no candidate. Choose from: {', '.join(map(str, sizes))}.")
    if stored.ranking["params"]["scheme"] in ("balanced", "support"):
        return rows.assign(rank=rows["rank"].rank(method="min"))
    # The published schemes order all candidates by method first, so use their separate ranked list for this size.
    ranks = by_size.astype({"candidate": object}).set_index("candidate")["rank"]
    return rows.assign(rank=ranks.reindex(rows.index)).sort_values("rank", kind="stable")


def _make_unshaded_columns(stored: StoredValidation, rows: pd.DataFrame) -> list[_Column]:
    """Return the columns to the right of the scaled measures: cluster count, score and rank."""
    if stored.ranking["params"]["scheme"] == "support":
        score_columns = [
            _Column("stability", rows["stability"], ".2f", 1.3),
            _Column("separation", rows["separation"], ".2f", 1.6),
            _Column("score", rows["score"], ".3f", 1.1),
        ]
    else:
        score_columns = [_Column("mean", rows["score"], ".2f", 1.1)]
    ranks = rows["rank"].mask(_is_excluded(rows))
    return [_Column("clusters", rows["n_clusters"], ".0f", 1.3), *score_columns, _Column("rank", ranks, ".0f", 0.9)]


def format_heading(measure: str) -> str:
    """Return the paper's name of `measure`; the ranking always uses the mean IGP."""
    return measure.removesuffix("_mean")


def _group_measures(measures: Iterable[str]) -> dict[str, list[str]]:
    """Partition `measures` by their group in `GROUPS`, omitting empty groups."""
    groups: dict[str, list[str]] = {"adapted": [], "conventional": [], "external": [], "other": []}
    for name in measures:
        group = next((group for group in groups if format_heading(name) in GROUPS.get(group, ())), "other")
        groups[group].append(name)
    return {group: names for group, names in groups.items() if names}
