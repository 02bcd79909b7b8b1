"""Tables of the border statistics of a clustering, and of the replication of its clusters across batches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scloo._resampling.fold import Dataset, Fold
from scloo._separation.batches import MIN_INFORMATIVE_CELLS
from scloo._separation.pairwise_separation import ClusterPairStatistics, ClusterPairTester
from scloo._utils.types import Array
from scloo.methods._tree import Tree


def make_pair_tester(data: Dataset, tree: Tree, batches: pd.Categorical | None) -> ClusterPairTester:
    """Return a `ClusterPairTester` on the graph that `tree` builds for all cells."""
    tree.prepare(data)
    full_data = Fold(data)
    batch_codes = None if batches is None else np.asarray(batches.codes, np.int64)
    return ClusterPairTester(tree.get_graph(full_data), tree.get_tree(full_data), batch_codes)


def make_border_table(borders: ClusterPairStatistics, names: Sequence[str]) -> pd.DataFrame:
    """Return one row per border. `names` are the cluster names."""
    labels = np.array(names, object)
    columns = {name: getattr(borders, name) for name in ("kind", "strength", "deviations", "depth", "pvals_adj")}
    return pd.DataFrame({"a": labels[borders.a], "b": labels[borders.b], **columns, "is_gap": borders.is_gap})


def make_cluster_columns(borders: ClusterPairStatistics) -> pd.DataFrame:
    """Return one row per cluster: its minimum border depth and, with batches, the number that it is present in."""
    columns: dict[str, Array] = {"separation": borders.compute_min_per_cluster(borders.depth)}
    if borders.batch_contingency is not None:
        columns["n_batches"] = borders.batch_contingency.is_present.sum(axis=1)
    return pd.DataFrame(columns)


def make_replication_table(borders: ClusterPairStatistics, names: Sequence[str], batch_names: pd.Index) -> pd.DataFrame:
    """Return one row per cluster and batch: the cell count, its fraction of the batch, and the replication status."""
    batches = borders.batch_contingency
    is_contradicted = borders.is_contradicted
    if batches is None or is_contradicted is None:
        raise ValueError("`borders` has no batch statistics; pass `batch_codes` to ClusterPairTester.")
    # A batch is informative about a border only if both clusters are present in it.
    is_unsupported = (
        (is_contradicted | (borders.kind == "none")[:, None])
        & batches.is_present[borders.a]
        & batches.is_present[borders.b]
    )
    is_blurred = np.zeros(batches.counts.shape, bool)
    for clusters, is_relevant in borders.iter_endpoints(batches.counts.sum(axis=1)):
        np.logical_or.at(is_blurred, clusters[is_relevant], is_unsupported[is_relevant])
    is_informative = np.maximum(batches.expected, batches.counts) >= MIN_INFORMATIVE_CELLS
    status = np.select(
        [batches.is_present & ~is_blurred, batches.is_present & is_informative, batches.find_absent()],
        ["borne out", "blurred", "absent"],
        "too few",
    )
    return pd.DataFrame(
        {
            "cluster": np.repeat(np.array(names, object), len(batch_names)),
            "batch": np.tile(np.array(batch_names, object), len(names)),
            "n_cells": batches.counts.ravel(),
            "share": (batches.counts / np.maximum(batches.counts.sum(axis=0), 1)).ravel(),
            "status": status.ravel().astype(object),
        }
    )
