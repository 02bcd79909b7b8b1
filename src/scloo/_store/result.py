"""Read access to stored results, with clusters under their current names in `obs`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._flags.tables import split_flags
from scloo._store.edits import as_string_labels, find_label_mapping
from scloo._store.flags import FLAG_TABLES, join_drivers, join_flags
from scloo._store.keys import CELL_ID_COLUMN, RESTRICTION_MASK_COLUMN, sanitize_name
from scloo._store.recovery import compute_fingerprint
from scloo._store.slots import get_stored_labels
from scloo._utils.labels import make_names_unique

if TYPE_CHECKING:
    from anndata import AnnData

# Table columns whose values are cluster names.
_NAME_COLUMNS = ("cluster", "merges_into", "partner", "a", "b", "parent_a", "parent_b")
# 48 bits, so that cell identifiers stay exact if a join converts them to float64.
_CELL_ID_HEX_DIGITS = 12


def make_cell_identifiers(adata: AnnData, run_signature: pd.Index) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters and the label-copy column that identify the cells of a result.

    Identifiers are consecutive integers. They start at a hash of `run_signature`, so that cells from different runs are
    distinguishable after concatenation.
    """
    first_cell = int(compute_fingerprint(run_signature)[:_CELL_ID_HEX_DIGITS], 16)
    params = {
        "n_cells": adata.n_obs,
        "first_cell": first_cell,
        "names_fingerprint": compute_fingerprint(adata.obs_names),
    }
    return params, {CELL_ID_COLUMN: first_cell + np.arange(adata.n_obs)}


@dataclass(frozen=True)
class StoredClustering:
    """One partition of the cells with its statistics: a candidate of a validation, or a checked column.

    It is extracted from a `StoredResult`, and its tables use the current cluster names in `obs`.
    """

    name: str
    columns: tuple[str, ...]  # the `obs` columns that hold it; the first supplies the cluster names
    labels: pd.Categorical | None  # `None` if `columns` is empty
    clusters: pd.DataFrame  # one row per cluster
    tables: Mapping[str, pd.DataFrame]  # "borders" and, with batches, "replication"
    params: Mapping[str, Any]
    n_dropped: int  # the number of measured cells that are no longer in the AnnData

    @property
    def n_cells(self) -> int:
        """The number of measured cells, including noise and dropped cells."""
        return int(self.clusters.filter(["size", "n_noise"]).to_numpy().sum())

    @property
    def borders(self) -> pd.DataFrame:
        return self.tables["borders"]

    @property
    def doublets(self) -> pd.DataFrame:
        """The rows of `clusters` that are flagged as doublets."""
        return self.clusters[["doublet" in split_flags(flags) for flags in self.clusters["flags"]]]

    def require_borders(self) -> None:
        """Raise `ValueError` if there are several clusters but no border between them was tested."""
        if self.borders.empty and len(self.clusters) > 1:
            raise ValueError(f"No borders are stored for {self.name!r}. Run scloo.tl.loo_validate again.")

    @property
    def replication(self) -> pd.DataFrame:
        if "replication" not in self.tables:
            raise ValueError(f"{self.name!r} was not checked against batches. Run the tool again with `batch_key`.")
        return self.tables["replication"]


@dataclass(frozen=True)
class StoredResult:
    """The complete output of one tool call: the entry `adata.uns[key]`, migrated to the current format.

    Base class of the stored validation, which holds many clusterings, and of the stored check, which holds one. Both
    return them as `StoredClustering`.
    """

    adata: AnnData
    key: str
    entry: Mapping[str, Any]

    @property
    def params(self) -> Mapping[str, Any]:
        return self.entry["params"]  # type: ignore[no-any-return]

    @property
    def n_dropped(self) -> int:
        """The number of measured cells that are no longer in `adata`."""
        if "n_inside" not in self.params:
            return int(self.params["n_cells"] - self.adata.n_obs)
        return int(self.params["n_inside"] - self._label_copy[RESTRICTION_MASK_COLUMN].sum())

    @cached_property
    def _label_copy(self) -> pd.DataFrame:
        return get_stored_labels(self.adata, self.key)

    def check_cells(self, tool: str) -> None:
        """Raise `ValueError`, naming `tool`, unless the cells are a subset of the measured ones, under any names."""
        cell_indices = (
            np.sort(np.asarray(self._label_copy.get(CELL_ID_COLUMN, [-1]), np.float64)) - self.params["first_cell"]
        )
        if not (
            len(cell_indices)
            and cell_indices[0] >= 0
            and cell_indices[-1] < self.params["n_cells"]
            and np.diff(cell_indices).all()
        ):
            raise ValueError(
                f"The result {self.key!r} is stale: it describes {self.params['n_cells']:,} cells that are not these "
                f"{self.adata.n_obs:,}, as after concatenating. Run scloo.{tool} again."
            )

    def _get_label_mapping(self, name: str, column: str) -> dict[str, str] | None:
        """Map the stored cluster names of `name` to those in `obs[column]`; return `None` if the partitions differ."""
        stored_labels = self._label_copy.get(sanitize_name(name))
        return (
            None
            if stored_labels is None
            else find_label_mapping(stored_labels, as_string_labels(self.adata.obs[column]))
        )

    def _get_cluster_names(self, name: str) -> list[str]:
        """Return the stored names of the clusters of the clustering `name`, in the order of its table."""
        table = self.entry["clusters"]
        return list(table.loc[table["candidate"] == name, "cluster"] if "candidate" in table else table["cluster"])

    def _resolve_names(self, name: str, current_names: Mapping[str, str]) -> dict[str, str]:
        """Map each stored cluster name of the clustering `name` to a unique name for tables and plots.

        `current_names` maps stored names to those in `obs`, and lacks the clusters that have no cells left. These
        keep their stored name, with a suffix if another cluster now has it.
        """
        stored_names = self._get_cluster_names(name)
        dropped = [cluster for cluster in stored_names if cluster not in current_names]
        dropped_names = make_names_unique(dropped, current_names.values(), " (dropped)")
        resolved = {**current_names, **dict(zip(dropped, dropped_names, strict=True))}
        return {cluster: resolved[cluster] for cluster in stored_names}

    def _build_clustering(self, name: str, columns: list[str], names: Mapping[str, str]) -> StoredClustering:
        """Extract the table rows of the clustering `name`, and rename its clusters.

        `columns` are the `obs` columns that hold it, and `names` maps stored cluster names to current ones.
        """
        names = self._resolve_names(name, names)
        tables = {}
        for table_name in ("clusters", "borders", "replication", *FLAG_TABLES):
            if (table := self.entry.get(table_name)) is not None:
                table = table[table["candidate"] == name] if "candidate" in table else table
                table = table.drop(columns=["candidate", "checksum"], errors="ignore").reset_index(drop=True)
                for column in table.select_dtypes(exclude=["number", "bool"]):
                    replacements = names if column in _NAME_COLUMNS else {}
                    table[column] = pd.Series([replacements.get(text, text) for text in table[column]], dtype=object)
                tables[table_name] = table
        labels = as_string_labels(self.adata.obs[columns[0]]) if columns else None
        clusters = join_flags(tables.pop("clusters"), tables.pop("flags", None), tables.get("replication"))
        tables["borders"] = join_drivers(tables["borders"], tables.pop("drivers", None))
        if self.n_dropped and labels is not None:
            current_sizes = labels.value_counts().reindex(clusters["cluster"], fill_value=0)
            clusters.insert(clusters.columns.get_loc("size") + 1, "size_now", current_sizes.to_numpy())
        return StoredClustering(name, tuple(columns), labels, clusters, tables, self.params, self.n_dropped)
