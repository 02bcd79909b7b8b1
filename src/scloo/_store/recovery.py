"""Reconstruction of a result's label copy from `obs`, for exports that drop `obsm`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._store.keys import CELL_ID_COLUMN, make_best_column_name, make_stability_key, sanitize_name
from scloo._utils.types import Floats, Ints

if TYPE_CHECKING:
    from anndata import AnnData

# A sum of up to 2**29 hashes of this width is exact in float64.
_NAME_HASH_BITS = 24


def compute_fingerprint(rows: pd.DataFrame | pd.Index) -> str:
    """Return a hexadecimal hash of `rows` that is independent of their order."""
    values = rows.astype(object) if isinstance(rows, pd.Index) else rows.fillna(-1)
    return f"{pd.util.hash_pandas_object(values, index=False).to_numpy().sum():016x}"


def hash_cell_names(names: pd.Index) -> Floats:
    """Return an integer-valued hash of each cell name, of shape `(n_cells,)`."""
    hashes = pd.util.hash_array(names.to_numpy(object), categorize=False)
    return np.asarray(hashes >> np.uint64(64 - _NAME_HASH_BITS), np.float64)


def compute_member_checksums(codes: Ints, name_hashes: Floats) -> Ints:
    """Return the sum of `name_hashes` in each cluster. Both arguments have shape `(n_cells,)`."""
    return np.bincount(codes, name_hashes).astype(np.int64)


def has_same_cell_names(adata: AnnData, params: Mapping[str, Any]) -> bool:
    """Return whether `adata.obs_names` are those recorded in `params`, in any order."""
    return bool(
        adata.n_obs == params["n_cells"] and compute_fingerprint(adata.obs_names) == params["names_fingerprint"]
    )


def recover_labels(adata: AnnData, key: str, entry: Mapping[str, Any]) -> pd.DataFrame:
    """Return the columns of `obs` that still match the tables in `entry`, with their stored cluster names."""
    if "measures" in entry:
        return _recover_validation_labels(adata, key, entry)
    names = () if "verdicts" in entry else entry["params"].get("columns", ())
    columns = {sanitize_name(name): adata.obs[name].array for name in names if _has_stored_sizes(adata, name, entry)}
    return pd.DataFrame(columns, adata.obs_names)


def _has_stored_sizes(adata: AnnData, name: str, entry: Mapping[str, Any]) -> bool:
    """Return whether `adata.obs[name]` has the cluster sizes in `entry`. An integer column only has to exist."""
    if name not in adata.obs or pd.api.types.is_integer_dtype(adata.obs[name]):
        return name in adata.obs
    table = entry["clusters"].reset_index()
    counts = adata.obs[name].value_counts()
    sizes = zip(table["cluster"], table.get("n_assigned", table["size"]), strict=True)
    return (
        set(counts.items()) <= set(sizes) and table.get("n_clusters", pd.Series(len(counts))).isin([len(counts)]).any()
    )


def _recover_validation_labels(adata: AnnData, key: str, entry: Mapping[str, Any]) -> pd.DataFrame:
    """Match clusters by checksum if the cell names are unchanged, and otherwise by cluster name."""
    params = entry["params"]
    has_same_cells = has_same_cell_names(adata, params)
    name_hashes = hash_cell_names(adata.obs_names)
    columns = {}
    for name, column, clusters in iter_candidate_columns(adata, entry):
        if has_same_cells:
            checksums = compute_member_checksums(column.codes, name_hashes)
            labels = restore_cluster_names(column, checksums, clusters.set_index("cluster")["checksum"])
        else:
            labels = _recode_subset(column, clusters)
        if labels is not None:
            columns[name] = labels
    is_subset = adata.n_obs < params["n_cells"] and isinstance(adata.obsm.get(make_stability_key(key)), pd.DataFrame)
    return build_label_copy(adata, key, entry, columns, has_known_cells=has_same_cells or is_subset)


def iter_candidate_columns(
    adata: AnnData, entry: Mapping[str, Any]
) -> Iterator[tuple[str, pd.Categorical, pd.DataFrame]]:
    """Yield the name, `obs` column and stored cluster table of each candidate whose column labels every cell."""
    params = entry["params"]
    for name, clusters in entry["clusters"].groupby("candidate", observed=True):
        is_candidate_column = name in params.get("columns", ()) or not entry["measures"].loc[name, "reclustered"]
        if is_candidate_column and "restrict_to" not in params and name in adata.obs and not adata.obs[name].hasnans:
            yield name, pd.Categorical(adata.obs[name]).remove_unused_categories(), clusters


def restore_cluster_names(
    column: pd.Categorical, signatures: Ints, stored_signatures: pd.Series
) -> pd.Categorical | None:
    """Return `column` with the stored cluster names, or `None` if it holds other clusters.

    A signature is an integer that identifies a cluster. `signatures` has one per category of `column`, and
    `stored_signatures` is indexed by stored cluster name.
    """
    expected = stored_signatures.to_numpy()
    if sorted(expected) != sorted(signatures):
        return None
    names = pd.Index(stored_signatures.index.tolist(), dtype=object)
    indices = names.get_indexer(column.categories.map(str))
    if indices.min() < 0 or (expected[indices] != signatures).any():
        # Clusters with equal signatures are matched in category order.
        indices[np.argsort(signatures, kind="stable")] = np.argsort(expected, kind="stable")
    return pd.Categorical.from_codes(indices[column.codes], names)


def _recode_subset(column: pd.Categorical, clusters: pd.DataFrame) -> pd.Categorical | None:
    """Return `column` with the categories of `clusters`, or `None` if a cluster is unknown or larger than stored."""
    names = pd.Index(clusters["cluster"], dtype=object)
    indices = names.get_indexer(column.categories.map(str))
    if indices.min() < 0 or (np.bincount(column.codes) > clusters["size"].to_numpy()[indices]).any():
        return None
    return pd.Categorical.from_codes(indices[column.codes], names)


def build_label_copy(
    adata: AnnData, key: str, entry: Mapping[str, Any], columns: Mapping[str, pd.Categorical], *, has_known_cells: bool
) -> pd.DataFrame:
    """Return a validation's label copy: the candidates' `columns`, the pick's column and the cell identifiers.

    Unless `has_known_cells`, the identifiers are -1, which marks the result as stale.
    """
    labels: dict[str, Any] = dict(columns)
    if entry.get("best") in columns:
        labels[make_best_column_name(key)] = columns[entry["best"]]
    cell_ids = entry["params"]["first_cell"] + np.arange(adata.n_obs)
    labels[CELL_ID_COLUMN] = cell_ids if has_known_cells else np.full(adata.n_obs, -1)
    return pd.DataFrame({sanitize_name(name): values for name, values in labels.items()}, adata.obs_names)
