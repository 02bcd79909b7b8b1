"""Storage of `tl.consensus_cluster` results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list
from scipy.spatial.distance import squareform

from scloo._solvers.linkage import build_linkage
from scloo._store.edits import find_label_mapping
from scloo._store.palettes import make_matched_palettes
from scloo._store.slots import (
    as_categorical,
    check_key,
    check_keys_available,
    get_stored_labels,
    read_entry,
    replace_result,
)
from scloo._utils.types import Floats, Ints
from scloo._workflows.consensus import ConsensusResult

if TYPE_CHECKING:
    from anndata import AnnData


def make_labels_column_name(key: str, size: int) -> str:
    """Return the name of the `obs` column with the consensus labels for `size` clusters."""
    return f"{key}_k{size}"


def _make_items_key(key: str, size: int) -> str:
    return f"{key}_k{size}_items"


def _make_row_column_name(key: str) -> str:
    """Return the name of the `obs` column with each cell's row index in the matrices, or -1 if it has no row."""
    return f"{key}_row"


def check_consensus_keys(adata: AnnData, key: str, sizes: Sequence[int]) -> None:
    """Raise `ValueError` unless a result for `sizes` can be stored under `key`."""
    check_key(adata, key)
    check_keys_available(
        adata, key, "obs", [_make_row_column_name(key), *(make_labels_column_name(key, size) for size in sizes)]
    )
    check_keys_available(adata, key, "obsm", [_make_items_key(key, size) for size in sizes])


def write_consensus(adata: AnnData, key: str, result: ConsensusResult, params: Mapping[str, Any]) -> None:
    """Store `result` under `key`, replacing any earlier result there."""
    by_size = result.by_n_clusters
    n_rows = len(result.matrix_cells)
    rows = np.full(adata.n_obs, -1, np.int32)
    rows[result.matrix_cells] = np.arange(n_rows)
    entry = {
        "sizes": result.sizes,
        "cdf": result.cdf,
        "clusters": result.clusters,
        "suggested_size": result.suggested_size,
        "matrices": {f"k{size}": consensus.condensed for size, consensus in by_size.items()},
        "trees": {f"k{size}": consensus.tree for size, consensus in by_size.items()},
        "params": {**params, "n_cells": adata.n_obs, "n_matrix_cells": n_rows},
    }
    labels = {
        make_labels_column_name(key, size): as_categorical(consensus.labels) for size, consensus in by_size.items()
    }
    entry["palettes"] = make_matched_palettes(labels)
    items = {_make_items_key(key, size): consensus.item_consensus for size, consensus in by_size.items()}
    columns = {**labels, _make_row_column_name(key): rows}
    replace_result(adata, key, entry, columns, {"obs": columns, "obsm": items}, {})


class StoredConsensusMatrix(NamedTuple):
    """The consensus matrix for one number of clusters. `cells` and `labels` are aligned with its rows."""

    n_clusters: int
    matrix: Floats  # square, with ones on the diagonal
    tree: Floats  # a SciPy linkage matrix
    leaf_order: Ints  # row indices in dendrogram order
    cells: Ints  # indices into the current AnnData
    labels: pd.Categorical


@dataclass(frozen=True)
class StoredConsensus:
    """The stored output of `tl.consensus_cluster`, aligned with the current cells of `adata`."""

    adata: AnnData
    key: str
    entry: Mapping[str, Any]
    cells: Ints  # for each of `rows`, the index of its cell in the current AnnData
    rows: Ints  # indices of the matrix rows whose cells have not been dropped

    @classmethod
    def read(cls, adata: AnnData, key: str) -> StoredConsensus:
        """Read the result under `key`. Cells may have been dropped, reordered or renamed, but not added."""
        entry = read_entry(adata, key, "matrices", "tl.consensus_cluster")
        params = entry["params"]
        rows = np.asarray(_get_obs_column(adata, _make_row_column_name(key)))
        cells = np.flatnonzero(rows != -1)
        cells = cells[np.argsort(rows[cells])]
        if adata.n_obs > params["n_cells"] or len(cells) < 2 or not (np.diff(rows[cells]) > 0).all():
            raise ValueError(
                f"The result {key!r} is stale: it describes {params['n_cells']:,} cells that are not these "
                f"{adata.n_obs:,}, as after concatenating. Run scloo.tl.consensus_cluster again."
            )
        return cls(adata, key, entry, cells, rows[cells].astype(np.int64))

    @property
    def params(self) -> Mapping[str, Any]:
        return self.entry["params"]  # type: ignore[no-any-return]

    @property
    def sizes(self) -> pd.DataFrame:
        """`area`, `delta_area` and `pac`, indexed by `n_clusters`."""
        return self.entry["sizes"]

    @property
    def cdf(self) -> pd.DataFrame:
        """A long table: `n_clusters`, `consensus` (0 to 1 in steps of 0.01) and `cdf`."""
        return self.entry["cdf"]

    @property
    def suggested_size(self) -> int:
        return int(self.entry["suggested_size"])

    def get_matrix(self, size: int | None = None) -> StoredConsensusMatrix:
        """Return the consensus for `size` clusters (default: the suggested size), restricted to the remaining cells."""
        size = self.suggested_size if size is None else size
        if f"k{size}" not in self.entry["matrices"]:
            raise ValueError(f"`size`: the result {self.key!r} has sizes {self.sizes.index.tolist()}, not {size!r}.")
        matrix = squareform(np.asarray(self.entry["matrices"][f"k{size}"]))
        np.fill_diagonal(matrix, 1)
        tree = np.array(self.entry["trees"][f"k{size}"])
        if len(self.rows) < len(matrix):
            matrix = matrix[np.ix_(self.rows, self.rows)]
            tree = build_linkage(1 - squareform(matrix, checks=False).astype(np.float64), "average")
        return StoredConsensusMatrix(int(size), matrix, tree, leaves_list(tree), self.cells, self.get_labels(size))

    def get_labels(self, size: int) -> pd.Categorical:
        """Return the labels of `cells` for `size` clusters, with the current cluster names."""
        name = make_labels_column_name(self.key, size)
        column = _get_obs_column(self.adata, name)
        label_copy = get_stored_labels(self.adata, self.key)
        if name in label_copy and find_label_mapping(label_copy[name], column) is None:
            raise ValueError(
                f"adata.obs[{name!r}] has changed since it was measured. Run scloo.tl.consensus_cluster again."
            )
        return pd.Categorical(column)[self.cells]


def _get_obs_column(adata: AnnData, name: str) -> pd.Series:
    if name not in adata.obs:
        raise ValueError(f"adata.obs[{name!r}] is gone. Run scloo.tl.consensus_cluster again to get it back.")
    return adata.obs[name]
