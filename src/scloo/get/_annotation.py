"""The columns that describe clusters in `get.clusters` and `get.verdicts`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from scloo._input.markers import MarkerStatistics
from scloo._store.result import StoredClustering
from scloo._utils.param_validation import check_count

if TYPE_CHECKING:
    from anndata import AnnData


def make_cluster_table(
    adata: AnnData, clustering: StoredClustering, n_markers: int, gene_symbols: str | None
) -> pd.DataFrame:
    """Return `clustering.clusters` by cluster name, with `parents` and `markers`. Markers need genes."""
    check_count("n_markers", n_markers, min_value=0)
    table = clustering.clusters.set_index("cluster")
    parents = {row.cluster: f"{row.parent_a} + {row.parent_b}" for row in clustering.doublets.itertuples()}
    markers = {}
    if n_markers and (
        statistics := MarkerStatistics.read_for_clustering(adata, clustering.labels, clustering.params, gene_symbols)
    ):
        indices = statistics.find_cluster_marker_indices(n_markers)
        markers = {name: statistics.get_gene_names(genes) for name, genes in indices.items()}
    columns = {
        "parents": [parents.get(name, "") for name in table.index],
        "markers": [", ".join(markers[name]) if name in markers else None for name in table.index],
    }
    return table.drop(columns=["parent_a", "parent_b"]).join(pd.DataFrame(columns, table.index, dtype=object))
