"""Palettes of label columns, in which clusters of the same cells have the same color."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from scloo._utils.arrays import group_indices_by_label, safe_divide
from scloo._utils.types import Array, Ints

if TYPE_CHECKING:
    import pandas as pd


def get_default_palettes() -> list[Sequence[Any]]:
    """Return Scanpy's default categorical palettes, in the order in which it tries them."""
    import matplotlib as mpl
    import scanpy as sc

    # From Scanpy 1.13, the attributes of `sc.pl` depend on `sc.settings.preset`, and those of `sc.pl.legacy` do not.
    palettes = getattr(sc.pl, "legacy", sc.pl).palettes
    color_cycle = mpl.rcParams["axes.prop_cycle"].by_key().get("color", ())
    return [color_cycle, palettes.default_20, palettes.default_28, palettes.default_102]


def is_custom_palette(colors: Any, written_colors: Sequence[str]) -> bool:
    """Return whether the user set `colors`: they are neither the `written_colors` nor a default palette of Scanpy."""
    if not len(colors):
        return False
    import matplotlib as mpl

    for palette in (written_colors, *get_default_palettes(), ["grey"] * len(colors)):
        # Subsetting drops some colours, and keeps the order of the rest.
        remaining = map(mpl.colors.to_hex, palette)
        if all(str(color).lower()[:7] in remaining for color in colors):
            return False
    return True


def match_clusters(clusterings: Iterable[pd.Categorical]) -> list[Ints]:
    """Return, per clustering of the same cells, a distinct color index for each category.

    The first clustering gets 0, 1, ... A color stands for the cells of the first cluster that has it, and later
    clusterings are assigned the colors with the highest total Jaccard index. Only surplus clusters get new colors.
    """
    color_members: list[Ints] = []
    color_indices = []
    for labels in clusterings:
        n_clusters = len(labels.categories)
        # Codes are shifted by 1, so that 0 collects the cells without a label.
        codes = labels.codes + np.int32(1)
        sizes = np.bincount(codes, minlength=n_clusters + 1)[1:]
        jaccard = np.zeros((n_clusters, max(n_clusters, len(color_members))))
        for color, members in enumerate(color_members):
            overlaps = np.bincount(codes[members], minlength=n_clusters + 1)[1:]
            jaccard[:, color] = safe_divide(overlaps, sizes + len(members) - overlaps)
        indices = linear_sum_assignment(jaccard, maximize=True)[1]
        if len(surplus := np.flatnonzero(indices >= len(color_members))):
            indices[surplus] = len(color_members) + np.arange(len(surplus))
            cluster_members = group_indices_by_label(codes, n_clusters + 1)[1:]
            color_members += [cluster_members[cluster] for cluster in surplus]
        color_indices.append(indices)
    return color_indices


def make_matched_palettes(columns: Mapping[str, pd.Categorical]) -> dict[str, Array]:
    """Return the hex colors of the categories of each of `columns`. The first gets Scanpy's default palette."""
    from matplotlib.colors import to_hex

    color_indices = match_clusters(columns.values())
    *small_palettes, largest_palette = get_default_palettes()
    colors: list[str] = []
    for palette in (*(palette for palette in small_palettes if len(palette) >= len(color_indices[0])), largest_palette):
        # Scanpy's palettes begin with similar colors, so each contributes only those beyond the previous one.
        colors += [color for color in map(to_hex, palette[len(colors) :]) if color not in colors]
    return {
        name: np.array(colors, object)[indices % len(colors)]
        for name, indices in zip(columns, color_indices, strict=True)
    }
