"""The clusterings that the page draws on the embedding, with matched colors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from scloo._reporting.colors import get_colors_by_name
from scloo._reporting.page.figures import Partition
from scloo._store.palettes import get_default_palettes, match_clusters
from scloo._store.result import StoredClustering
from scloo._store.validation_result import StoredValidation
from scloo._utils.types import Ints

if TYPE_CHECKING:
    from anndata import AnnData


def get_hex_colors(adata: AnnData, clustering: StoredClustering) -> dict[str, str]:
    """Return the hexadecimal color of each cluster name."""
    return {name: to_hex(tuple(color)) for name, color in get_colors_by_name(adata, clustering).items()}


def make_level_partitions(stored: StoredValidation, pick: StoredClustering) -> list[Partition]:
    """Return the coarser level, the pick and the finer level, as far as their labels still exist."""
    if pick.labels is None:
        return []
    selected = _make_partition(stored.adata, "Selected", pick, pick.labels)
    levels: dict[str, list[Partition]] = {"coarser": [], "finer": []}
    for level, partitions in levels.items():
        if (candidate := stored.ranking.get(level)) is not None and stored.has_labels(candidate):
            # The label copy is used, because the level's `obs` column may have been edited.
            table, codes = stored.get_original_clusters(candidate)
            partitions.append(_match_partition(level.title(), candidate, list(table["cluster"]), codes, selected))
    return [*levels["coarser"], selected, *levels["finer"]]


def make_check_partitions(adata: AnnData, check: StoredClustering, revised_labels: pd.Categorical) -> list[Partition]:
    """Return the checked labels and, if the verdicts change them, the `revised_labels`."""
    if check.labels is None:
        return []
    original = _make_partition(adata, "As labelled", check, check.labels)
    if not check.clusters["verdict"].isin(["merge", "split"]).any():
        return [original]
    codes = np.where(original.codes >= 0, revised_labels.codes, -1)
    names = list(map(str, revised_labels.categories))
    return [original, _match_partition("After merging and splitting", "", names, codes, original)]


def _make_partition(adata: AnnData, title: str, clustering: StoredClustering, labels: pd.Categorical) -> Partition:
    """Return the measured clusters of `clustering` in the user's colors. Other `labels` get code -1."""
    names = list(clustering.clusters["cluster"])
    codes = np.append(pd.Index(names).get_indexer(labels.categories), -1)[labels.codes]
    colors = get_hex_colors(adata, clustering)
    return Partition(title, clustering.name, names, codes, [colors[name] for name in names])


def _match_partition(title: str, name: str, clusters: Sequence[str], codes: Ints, reference: Partition) -> Partition:
    """Return a partition whose clusters have the colors of the most similar clusters of `reference`.

    Stored palettes are not used: formats 1 and 2 have none, and the user may have recolored only the reference.
    """
    _, indices = match_clusters(
        [pd.Categorical.from_codes(reference.codes, reference.clusters), pd.Categorical.from_codes(codes, clusters)]
    )
    default_colors = dict.fromkeys(to_hex(color) for palette in get_default_palettes()[1:] for color in palette)
    unused_colors = cycle([color for color in default_colors if color not in reference.colors] or default_colors)
    colors = [reference.colors[index] if index < len(reference.colors) else next(unused_colors) for index in indices]
    return Partition(title, name, clusters, codes, colors)
