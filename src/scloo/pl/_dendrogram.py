"""The dendrogram of a clustering's clusters, for `pl.tree` and `pl.summary`."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from scloo._reporting.border_tree import BorderMerge, build_border_tree, find_leaf_rows, find_tree_links
from scloo._reporting.formatting import format_count
from scloo.pl._colors import BLUE, VERMILION
from scloo.pl._figure import FONT_SIZE_SMALL, label_axes
from scloo.pl._labels import format_candidate_labels, format_labels

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from matplotlib.axes import Axes

    from scloo._store import StoredValidation
    from scloo._store.result import StoredClustering
    from scloo._utils.types import Floats

# The legend label and the marker of each kind of border.
_KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "gap": ("gap", {"marker": "o", "color": "black"}),
    "gradient": ("gradient", {"marker": "o", "color": BLUE, "markerfacecolor": "white"}),
    "undecided": ("too few cells", {"marker": "o", "color": "0.6"}),
    "batch": ("batch effect", {"marker": "s", "color": VERMILION}),
    "none": ("no difference", {"marker": "x", "color": "0.45"}),
    "untested": ("not neighbours", {"marker": "D", "color": "0.45", "markerfacecolor": "white"}),
}
_KIND_NOUNS = {
    "gap": ("gap", "gaps"),
    "gradient": ("gradient", "gradients"),
    "undecided": ("with too few cells",) * 2,
    "batch": ("batch effect", "batch effects"),
    "none": ("with no difference",) * 2,
    "untested": ("not between neighbours",) * 2,
}
_CUT_STYLES: dict[str, dict[str, Any]] = {
    "coarser": {"color": "#009E73", "linestyle": "--", "linewidth": 1},
    "pick": {"color": "#E69F00", "linestyle": "-.", "linewidth": 1},
}


class Cut(NamedTuple):
    """A coarser level of the same tree."""

    role: str  # a key of `_CUT_STYLES`
    label: str
    x: float  # resolution


class Dendrogram(NamedTuple):
    """The merges of a clustering's clusters, from the leaves to the root."""

    order: list[str]  # the cluster names, from top to bottom
    merges: list[BorderMerge]
    cuts: list[Cut]
    is_stored_tree: bool  # if true, strengths are the tree's heights, drawn as resolutions (1 / height)


def build_dendrogram(clustering: StoredClustering, stored: StoredValidation | None) -> Dendrogram:
    """Return the stored tree above `clustering` if that is one of its levels, else the single linkage of the borders.

    `stored` is the validation of which `clustering` is a candidate, or `None` for a checked column.
    """
    if stored is None or (links := find_tree_links(stored, clustering)) is None:
        return Dendrogram(*build_border_tree(clustering), cuts=[], is_stored_tree=False)
    cuts = _find_cuts(stored, len(clustering.clusters))
    return Dendrogram(*build_border_tree(clustering, links), cuts=cuts, is_stored_tree=True)


def _find_cuts(stored: StoredValidation, n_clusters: int) -> list[Cut]:
    """Return the pick and its coarser alternative, where they are cuts of the tree with fewer than `n_clusters`."""
    heights = stored.tree.linkage[:, 2]
    candidates = {"coarser": stored.entry.get("ranking", {}).get("coarser"), "pick": stored.entry.get("best")}
    cuts = []
    for role, name in candidates.items():
        size = 0 if name is None else int(stored.measures.loc[name, "n_clusters"])
        if 1 < size < n_clusters and find_leaf_rows(stored, name) is not None:
            label = f"{role}: {format_candidate_labels(stored, [name])[0]} ({format_count(size, 'cluster')})"
            resolution = 1 / math.sqrt(heights[-size] * heights[1 - size])
            if stored.measures.loc[name, "nested"] and not math.isnan(stored.measures.loc[name, "resolution"]):
                resolution = stored.measures.loc[name, "resolution"]
            cuts.append(Cut(role, label, resolution))
    return cuts


def format_kind_counts(kinds: Iterable[str]) -> str:
    """Return the number of each of the border `kinds`, for a caption."""
    counts = Counter(kinds)
    return ", ".join(format_count(counts[kind], *nouns) for kind, nouns in _KIND_NOUNS.items() if counts[kind])


def make_dendrogram_legend(dendrogram: Dendrogram) -> tuple[list[Line2D], list[str]]:
    """Return the legend handles and labels of the border kinds and the cuts that `draw_dendrogram` draws."""
    drawn_kinds = {merge.kind for merge in dendrogram.merges}
    handles = {
        label: Line2D([], [], linestyle="none", markersize=5, **style)
        for kind, (label, style) in _KINDS.items()
        if kind in drawn_kinds
    }
    handles |= {cut.label: Line2D([], [], **_CUT_STYLES[cut.role]) for cut in dendrogram.cuts}
    return list(handles.values()), list(handles)


def draw_dendrogram(ax: Axes, dendrogram: Dendrogram, colors: Mapping[str, Floats], title: str) -> None:
    """Draw `dendrogram` with the root on the left and one row per cluster. `colors` is keyed by cluster name."""
    order = dendrogram.order
    node_x = [1 / merge.strength if dendrogram.is_stored_tree else merge.strength for merge in dendrogram.merges]
    x_values = node_x if dendrogram.is_stored_tree and node_x else [1.0, *node_x]
    x_min = min(x_values) / 1.5
    x_max = max(x_values) * 1.5
    root_x, leaf_x = (x_min, x_max) if dendrogram.is_stored_tree else (x_max, x_min)
    node_coordinates = {name: (leaf_x, float(row)) for row, name in enumerate(order)}
    lines = []
    for (upper, lower, _, kind), x in zip(dendrogram.merges, node_x, strict=True):
        upper_y = node_coordinates[upper][1]
        lower_y = node_coordinates[lower][1]
        lines.append([node_coordinates[upper], (x, upper_y), (x, lower_y), node_coordinates[lower]])
        node_coordinates[upper] = x, (upper_y + lower_y) / 2
        ax.plot(*node_coordinates[upper], markersize=5, zorder=3, label=_KINDS[kind][0], **_KINDS[kind][1])
    ax.add_collection(LineCollection(lines, colors="0.3", linewidths=0.9))
    for cut in dendrogram.cuts:
        ax.axvline(cut.x, zorder=0, label=cut.role, **_CUT_STYLES[cut.role])
    if not dendrogram.is_stored_tree:
        ax.axvline(1, color="0.75", linestyle=":", linewidth=0.9, zorder=0)
    leaf_colors = np.array([colors[name] for name in order])
    ax.scatter([leaf_x] * len(order), range(len(order)), s=38, c=leaf_colors, marker="s", zorder=3, clip_on=False)
    label_axes(ax, title, "resolution of the split" if dendrogram.is_stored_tree else "border strength (threshold 1)")
    ax.set(xscale="log", xlim=(root_x, leaf_x), ylim=(len(order) - 0.4, -0.6))
    mantissas = (1, 2, 5) if x_max < 30 * x_min else (1, 3) if x_max < 300 * x_min else (1,)
    ax.set_xticks([tick for tick in np.outer(10.0 ** np.arange(-6, 7), mantissas).ravel() if x_min < tick < x_max])
    ax.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_locator=NullLocator())
    ax.set_yticks(range(len(order)), format_labels(order))
    ax.tick_params(axis="y", left=False, labelleft=False, labelright=True, length=0, pad=7, labelsize=FONT_SIZE_SMALL)
    ax.spines["left"].set_visible(False)
