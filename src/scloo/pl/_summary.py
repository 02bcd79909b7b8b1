"""`pl.summary`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import matplotlib as mpl
import numpy as np
from matplotlib.patches import Patch
from matplotlib.transforms import offset_copy

from scloo._input.plot_data import find_plot_embedding
from scloo._reporting.colors import get_cluster_colors, get_colors_by_name
from scloo._reporting.flags import format_flag_lines
from scloo._reporting.formatting import (
    NO_EVIDENCE_MESSAGE,
    STABILITY_THRESHOLD,
    format_cell_subset_note,
    format_count,
    get_display_kinds,
    is_unstable,
    wrap_text,
)
from scloo._store import StoredValidation
from scloo._store.result import StoredClustering
from scloo.pl._by_size import DIRECTION_LABELS, SIZE_LABEL, compute_legend_shape, draw_by_size, make_method_legend
from scloo.pl._colors import VERMILION
from scloo.pl._dendrogram import (
    Dendrogram,
    build_dendrogram,
    draw_dendrogram,
    format_kind_counts,
    make_dendrogram_legend,
)
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._embedding import draw_cluster_labels, draw_clusters
from scloo.pl._figure import (
    BAR_ROW_HEIGHT,
    FONT_SIZE_LARGE,
    FONT_SIZE_NORMAL,
    FONT_SIZE_SMALL,
    MUTED_COLOR,
    add_legend,
    create_figure,
    finalize_plot,
    label_axes,
)
from scloo.pl._labels import escape_mathtext, estimate_text_width, format_candidate_labels, format_labels
from scloo.pl._scores import format_heading, get_measure_weights, list_finalists
from scloo.pl._stability import draw_bars

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_TREE_CLUSTERS = 30
_MAX_BARS = 20
_CHARACTERS_PER_INCH = 14
_LINE_HEIGHT = 0.17  # inches
_MAX_FINALISTS = 12
_MIN_FINALIST_ROWS = 4
_OUTLINE_STYLE = {"linestyle": "none", "markerfacecolor": "none", "markeredgecolor": "black", "zorder": 4}
_MARKER_STYLES: dict[str, dict[str, Any]] = {
    "pick": _OUTLINE_STYLE | {"marker": "*", "markersize": 14, "markerfacecolor": "#F0E442", "zorder": 5},
    "coarser": _OUTLINE_STYLE | {"marker": "<", "markersize": 10},
    "finer": _OUTLINE_STYLE | {"marker": ">", "markersize": 10},
}


@fill_plot_docstring
def summary(adata: AnnData, *, basis: str | None = None, key: str = "loo", show: bool | None = None) -> Figure | None:
    """Plot the recommended clustering with its tree, stability and ranking.

    The panels show the clustering on an embedding, if there is one; its tree, as in :func:`tree`; the stability of each
    cluster; and the weighted measures of the candidates with the tree's number of clusters, in the order of their
    ranks. If there is only one such candidate, or under another scheme, the last panel shows all candidates against
    their number of clusters. Above 30 clusters, the tree is omitted and only the 20 least stable clusters are shown. A
    banner warns if there is no evidence of discrete clusters.

    Parameters
    ----------
    adata
        Ranked data.
    {basis}
    {key}
    {show_figure}

    Returns
    -------
    The figure, or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> scloo.pl.summary(adata, show=False).texts[0].get_text()
    'Pick: loo_pca_ward_k3 (3 clusters)'
    """
    stored = StoredValidation.read(adata, key)
    best_clustering = stored.get_clustering()
    embedding = find_plot_embedding(adata, basis)
    clusters = best_clustering.clusters.set_index("cluster")
    embedding = None if best_clustering.labels is None else embedding
    has_tree = not best_clustering.borders.empty and len(clusters) <= _MAX_TREE_CLUSTERS
    widths = {"cells": 3.9 * (embedding is not None), "tree": 2.0 * has_tree, "bars": 1.4, "scores": 2.6}
    widths = {name: width for name, width in widths.items() if width}
    finalist_labels = format_candidate_labels(stored, list_finalists(stored)[:_MAX_FINALISTS])
    label_width = estimate_text_width(format_labels(clusters.index)) + estimate_text_width(finalist_labels)
    figure = create_figure(sum(widths.values()) + 1.5 + label_width, 1)
    panels = dict(zip(widths, figure.subplots(1, len(widths), width_ratios=list(widths.values())), strict=True))
    panel_letters = dict(zip(widths, "abcd", strict=False))

    dendrogram = build_dendrogram(best_clustering, stored) if has_tree else None
    palette = get_colors_by_name(adata, best_clustering)
    handles: list[Artist] = []
    labels: list[str] = []
    order = list(clusters.index)
    title = "Stability"
    if dendrogram is not None:
        order = dendrogram.order
        draw_dendrogram(panels["tree"], dendrogram, palette, f"{panel_letters['tree']}  Cluster tree")
        tree_handles, labels = make_dendrogram_legend(dendrogram)
        handles += tree_handles
    elif len(order) > _MAX_BARS:
        order = list(clusters["stability"].sort_values().index[:_MAX_BARS])
        title = f"The {_MAX_BARS} least stable"
    draw_bars(
        panels["bars"],
        order,
        clusters.loc[order, "stability"],
        [palette[name] for name in order],
        f"{panel_letters['bars']}  {title}",
    )
    panels["bars"].set(xlabel="Jaccard index", xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"])
    if has_tree:
        panels["bars"].set(ylim=panels["tree"].get_ylim(), yticks=[], ylabel="")
    score_handles, score_labels = _draw_ranking(panels["scores"], stored, panel_letters["scores"])
    handles += score_handles
    labels += score_labels
    n_legend_columns, legend_height = compute_legend_shape(labels, figure.get_figwidth())
    add_legend(figure, handles, labels, loc="outside lower left", ncols=n_legend_columns, markerscale=0.85)
    body_height = max(3.7, 0.85 * BAR_ROW_HEIGHT * len(order) + 0.8) + legend_height
    _add_header(figure, stored, best_clustering, dendrogram, body_height)
    if embedding is not None and best_clustering.labels is not None:
        draw_clusters(
            panels["cells"],
            embedding,
            best_clustering.labels,
            get_cluster_colors(adata, best_clustering.labels, best_clustering.columns),
            "a  Cells",
        )
        draw_cluster_labels(panels["cells"], embedding, best_clustering.labels)
    return finalize_plot(figure, show)


def _draw_ranking(ax: Axes, stored: StoredValidation, letter: str) -> tuple[list[Artist], list[str]]:
    """Draw the comparison that selected the pick in the panel `letter`, and return its legend handles and labels."""
    finalists = list_finalists(stored)[:_MAX_FINALISTS]
    is_decided_by_finalists = (
        stored.ranking["params"]["scheme"] == "balanced"
        and len(finalists) > 1
        and stored.best in finalists
        and stored.ranking["scaled"].loc[finalists].notna().any(axis=None)
    )
    return (
        _draw_finalists(ax, stored, finalists, letter) if is_decided_by_finalists else _draw_scores(ax, stored, letter)
    )


def _draw_finalists(
    ax: Axes, stored: StoredValidation, finalists: pd.Index, letter: str
) -> tuple[list[Artist], list[str]]:
    """Draw a bar per candidate in `finalists`, stacked from each measure's term of the weighted mean."""
    candidates = stored.ranking["candidates"].loc[finalists]
    weights = get_measure_weights(stored)
    scaled = stored.ranking["scaled"].loc[finalists, weights.index]
    # As in the ranking, a measure that is undefined for a candidate has no weight there.
    terms = (scaled * weights).div((scaled.notna() * weights).sum(axis=1), axis=0).fillna(0)
    offsets = terms.cumsum(axis=1) - terms
    colors = mpl.colormaps["cividis"](np.linspace(0, 1, len(weights)))
    rows = range(len(finalists))
    for name, color in zip(weights.index, colors, strict=True):
        bars = ax.barh(rows, terms[name], 0.7, offsets[name], color=color, edgecolor="white", linewidth=0.5, label=name)
    ax.bar_label(bars, [f"{mean:.2f}" for mean in terms.sum(axis=1)], padding=2, fontsize=FONT_SIZE_SMALL)
    label_axes(
        ax, f"{letter}  Ranking at {candidates['n_clusters'].iloc[0]} clusters", "weighted mean of the scaled measures"
    )
    names = format_candidate_labels(stored, finalists)
    ax.set_yticks(rows, [f"{rank}. {name}" for rank, name in zip(candidates["rank"], names, strict=True)])
    ax.get_yticklabels()[finalists.get_loc(stored.best)].set_fontweight("bold")
    ax.set(xlim=(0, 1.15), xticks=[0, 0.5, 1], ylim=(max(len(finalists), _MIN_FINALIST_ROWS) - 0.4, -0.6))
    labels = [f"{format_heading(name)} \N{MULTIPLICATION SIGN}{weight:.3g}" for name, weight in weights.items()]
    return [Patch(color=color) for color in colors], labels


def _draw_scores(ax: Axes, stored: StoredValidation, letter: str) -> tuple[list[Artist], list[str]]:
    """Plot all scores against the number of clusters, and mark the recommended, coarser and finer candidates."""
    ranking = stored.ranking
    candidates = ranking["candidates"]
    draw_by_size(ax, stored.measures, candidates["score"])
    score_label = "score" if ranking["params"]["scheme"] == "support" else "mean scaled measure"
    label_axes(ax, f"{letter}  All candidates", SIZE_LABEL, f"{score_label} ({DIRECTION_LABELS['high']})")
    ax.margins(y=0.08)
    handles, labels = make_method_legend(stored.measures, candidates["score"].notna())
    if ranking["params"]["scheme"] == "balanced":
        handles.append(ax.axvline(stored.params["tree_n_clusters"], color=VERMILION, linewidth=1, zorder=0))
        labels.append(f"the tree's {format_count(stored.params['tree_n_clusters'], 'cluster')}")
    for role, name in ({"pick": stored.best} | {level: ranking.get(level) for level in ("coarser", "finer")}).items():
        if name is not None and len(row := candidates.loc[[name]].dropna(subset="score")):
            handles += ax.plot(row["n_clusters"], row["score"], label=role, **_MARKER_STYLES[role])
            labels.append(role)
    return list(handles), labels


def _format_summary_text(
    stored: StoredValidation, best_clustering: StoredClustering, dendrogram: Dendrogram | None
) -> str:
    """Return the subtitle: the other levels, border counts, mean stability, flags, and any note on the cell subset.

    If `dendrogram` is drawn, the counts are those of its nodes.
    """
    sentences = [
        f"{level.title()}: {name} ({format_count(stored.measures.loc[name, 'n_clusters'], 'cluster')})"
        for level in ("coarser", "finer")
        if (name := stored.ranking.get(level))
    ]
    if dendrogram is not None:
        sentences.append(f"Splits of the tree: {format_kind_counts(merge.kind for merge in dendrogram.merges)}")
    elif not best_clustering.borders.empty:
        sentences.append(f"Borders: {format_kind_counts(get_display_kinds(best_clustering.borders))}")
    stability = best_clustering.clusters["stability"].dropna()
    if len(stability) > 1:
        unstable_text = format_count(n_unstable, "cluster") if (n_unstable := is_unstable(stability).sum()) else "none"
        sentences.append(
            f"Stability: {stability.mean():.2f} on average, and below {STABILITY_THRESHOLD} for {unstable_text}"
        )
    sentences += [f"{title}: {text}" for title, text in format_flag_lines(best_clustering)]
    sentences += [note[0].upper() + note[1:]] if (note := format_cell_subset_note(best_clustering)) else []
    return "".join(f"{sentence}. " for sentence in sentences)


def _add_header(
    figure: Figure,
    stored: StoredValidation,
    best_clustering: StoredClustering,
    dendrogram: Dendrogram | None,
    body_height: float,
) -> None:
    """Draw the header text, and set the figure height to `body_height` (inches) plus the height of the header."""
    blocks: list[tuple[str, dict[str, Any]]] = [
        (
            f"Pick: {best_clustering.name} ({format_count(len(best_clustering.clusters), 'cluster')})",
            {"fontsize": FONT_SIZE_LARGE, "fontweight": "bold"},
        ),
        (
            _format_summary_text(stored, best_clustering, dendrogram),
            {"fontsize": FONT_SIZE_NORMAL, "color": MUTED_COLOR},
        ),
    ]
    if not stored.entry["supported"]:
        banner_style = {"facecolor": "#FBE9DD", "edgecolor": VERMILION, "boxstyle": "square,pad=0.4"}
        blocks.insert(
            0, (NO_EVIDENCE_MESSAGE, {"fontsize": FONT_SIZE_NORMAL + 1, "fontweight": "bold", "bbox": banner_style})
        )

    header_height = 0.08
    for paragraph, style in blocks:
        scale = style["fontsize"] / FONT_SIZE_NORMAL
        padding = 0.08 * ("bbox" in style)
        text = wrap_text(
            paragraph,
            int((figure.get_figwidth() - 0.3) * _CHARACTERS_PER_INCH / scale / (1.15 if "fontweight" in style else 1)),
        )
        # Offset in inches from the top left corner, so that resizing the figure does not move the text.
        corner = offset_copy(figure.transFigure, figure, 0.1 + padding, -header_height - padding)
        figure.text(0, 1, escape_mathtext(text), transform=corner, va="top", linespacing=1.3, **style)
        header_height += _LINE_HEIGHT * scale * len(text.splitlines()) + 2 * padding + 0.04
    figure.set_figheight(body_height + header_height)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, body_height / (body_height + header_height)), wspace=0.02)
