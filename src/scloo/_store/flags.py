"""Computation of the stored `flags` and `drivers` tables, and their addition to cluster and border tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scloo._flags.tables import GENE_FLAGS, SEPARATOR, TECHNICAL_DRIVERS, compute_flag_tables
from scloo._input.gene_sample import read_cell_sample
from scloo._parallel.threads import use_threads

if TYPE_CHECKING:
    from anndata import AnnData

FLAG_TABLES = ("flags", "drivers")
# A cluster comes from one batch if that holds this fraction of its cells, which allows for misassigned ones.
_MIN_SINGLE_BATCH_FRACTION = 0.9


def assess_clustering(
    adata: AnnData, labels: pd.Categorical, clusters: pd.DataFrame, borders: pd.DataFrame, layer: str | None
) -> dict[str, pd.DataFrame]:
    """Return the `FLAG_TABLES` of a clustering, or no tables if `adata` has no usable genes.

    The categories of `labels` and the tables `clusters` and `borders` use the same cluster names.
    """
    sizes = pd.Series(clusters["size"].to_numpy(), pd.Index(clusters["cluster"], dtype=object))
    codes = np.append(sizes.index.get_indexer(labels.categories), -1)[labels.codes]
    if (sample := read_cell_sample(adata, codes, len(sizes), layer)) is None:
        return {}
    with use_threads(1):
        return dict(zip(FLAG_TABLES, compute_flag_tables(*sample, sizes, borders), strict=True))


def join_flags(clusters: pd.DataFrame, flags: pd.DataFrame | None, replication: pd.DataFrame | None) -> pd.DataFrame:
    """Return `clusters` with the columns `flags`, `not_assessed`, `parent_a` and `parent_b`.

    `flags` is missing for a cluster without a flag whose genes were not assessed.
    """
    unassessed = SEPARATOR.join(GENE_FLAGS)
    rows = {} if flags is None else flags.set_index("cluster").to_dict("index")
    single_batch = {} if replication is None else _find_single_batch_clusters(replication)
    columns = []
    for cluster in clusters["cluster"]:
        row = rows.get(cluster, {"flags": "", "not_assessed": unassessed, "parent_a": "", "parent_b": ""})
        has_genes = row["not_assessed"] != unassessed
        if (is_single_batch := single_batch.get(cluster)) is not False:
            column = "flags" if is_single_batch else "not_assessed"
            row[column] = SEPARATOR.join(filter(None, [row[column], "single_batch"]))
        columns.append(row if row["flags"] or has_genes else row | {"flags": None})
    return clusters.join(pd.DataFrame(columns, clusters.index, dtype=object))


def _find_single_batch_clusters(replication: pd.DataFrame) -> dict[str, bool]:
    """Map each cluster to whether it comes from one batch. Omit it if the other batches are too small to tell."""
    result = {}
    for cluster, rows in replication.groupby("cluster", sort=False):
        counts = rows["n_cells"].to_numpy()
        other_statuses = set(np.delete(rows["status"].to_numpy(), counts.argmax()))
        if counts.max() < _MIN_SINGLE_BATCH_FRACTION * counts.sum() or other_statuses & {"borne out", "blurred"}:
            result[str(cluster)] = False
        elif "absent" in other_statuses:
            result[str(cluster)] = True
    return result


def join_drivers(borders: pd.DataFrame, drivers: pd.DataFrame | None) -> pd.DataFrame:
    """Return `borders` with a `driver`, which is missing if not assessed. A technical driver clears `is_gap`."""
    by_pair = {} if drivers is None else {(a, b): driver for a, b, driver in drivers.itertuples(index=False)}
    values = [
        by_pair.get((a, b)) or "single_batch" if kind == "batch" else by_pair.get((a, b))
        for a, b, kind in borders[["a", "b", "kind"]].itertuples(index=False)
    ]
    column = pd.Series(values, borders.index, dtype=object)
    table = borders.assign(is_gap=borders["is_gap"] & ~column.isin(TECHNICAL_DRIVERS))
    table.insert(table.columns.get_loc("kind") + 1, "driver", column)
    return table
