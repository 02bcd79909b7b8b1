"""Colors of clusters, shared by the plots and the HTML report."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.colors import to_rgba_array

from scloo._store.palettes import get_default_palettes
from scloo._store.result import StoredClustering
from scloo._store.slots import get_stored_colors
from scloo._utils.types import Floats

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

_DEFAULT_COLOR = "#0072B2"


def get_cluster_colors(adata: AnnData, labels: pd.Categorical, columns: Iterable[str]) -> Floats:
    """Return RGBA colors (n_categories, 4) from the palette stored for one of `columns`, or Scanpy's default."""
    n_clusters = len(labels.categories)
    stored_palettes = [get_stored_colors(adata, column) for column in columns]
    default_palettes = get_default_palettes()
    palette = next(
        (colors for colors in stored_palettes + default_palettes if len(colors) >= n_clusters), default_palettes[-1]
    )
    return np.resize(to_rgba_array(list(palette)), (n_clusters, 4))


def get_colors_by_name(adata: AnnData, clustering: StoredClustering) -> dict[str, Floats]:
    """Return the RGBA color per cluster name; blue for clusters whose labels or cells were removed."""
    default_colors = dict.fromkeys(clustering.clusters["cluster"], to_rgba_array(_DEFAULT_COLOR)[0])
    if clustering.labels is None:
        return default_colors
    return default_colors | dict(
        zip(
            map(str, clustering.labels.categories),
            get_cluster_colors(adata, clustering.labels, clustering.columns),
            strict=True,
        )
    )
