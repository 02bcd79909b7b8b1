"""Storage of `tl.check_clusters` results, and lookup of any stored clustering by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._flags.tables import SEPARATOR
from scloo._input import check_adata, read_column
from scloo._store.edits import as_string_labels
from scloo._store.flags import assess_clustering
from scloo._store.keys import make_checked_column_name, sanitize_name
from scloo._store.result import StoredClustering, StoredResult, make_cell_identifiers
from scloo._store.slots import (
    check_key,
    check_keys_available,
    find_results_with_table,
    get_owned_keys,
    get_stored_labels,
    read_entry,
    replace_result,
)
from scloo._store.validation_result import StoredValidation
from scloo._utils.labels import make_names_unique
from scloo._utils.messages import format_choice_error
from scloo._workflows.cluster_check import ClusterCheckResult

if TYPE_CHECKING:
    from anndata import AnnData

# The column of the label copy that holds the checked labels, independent of their name in `obs`.
_CHECKED_LABELS_COLUMN = "(checked)"


def resolve_check_key(adata: AnnData, column: str, key_added: str | None) -> str:
    """Return the key for a check of `column`. It may replace only an earlier check: by default, of that column."""
    key = make_checked_column_name(column) if key_added is None else key_added
    check_key(adata, key)
    if key == column or (key in adata.uns and key not in find_results_with_table(adata, "verdicts")):
        raise ValueError(
            f"`key_added`={key!r} must differ from `column`={column!r} and may hold a check, but not another result. "
            "Choose another `key_added`."
        )
    if key_added is None and (other_column := _get_checked_columns(adata).get(key, column)) != column:
        raise ValueError(
            f"The default key for `column`={column!r}, {key!r}, holds the check of {other_column!r}. "
            f"Pass another `key_added`, or key_added={key!r} to replace that check."
        )
    check_keys_available(adata, key, "obs", [key])
    return key


def write_cluster_check(
    adata: AnnData, key: str, column: str, check: ClusterCheckResult, params: Mapping[str, Any]
) -> None:
    """Store the check of `adata.obs[column]` under `key`, replacing any earlier check there."""
    cell_params, cell_columns = make_cell_identifiers(adata, adata.obs_names)
    entry = {**check.tables, "params": {**params, **cell_params, "column": column}}
    entry["verdicts"] = entry.pop("clusters")
    original = as_string_labels(adata.obs[column])
    revised = _restore_unassigned(check.labels, original)
    entry |= assess_clustering(adata, original, entry["verdicts"], entry["borders"], params.get("layer"))
    split_drivers = _find_split_drivers(adata, check, params.get("layer"))
    entry["verdicts"] = entry["verdicts"].assign(
        split_drivers=pd.Series([split_drivers.get(name, "") for name in entry["verdicts"]["cluster"]], dtype=object)
    )
    labels = {key: revised, _CHECKED_LABELS_COLUMN: original}
    replace_result(adata, key, entry, labels | cell_columns, {"obs": {key: revised}}, {})


def _restore_unassigned(revised: pd.Categorical, original: pd.Categorical) -> pd.Categorical:
    """Return `revised` with the `original` labels of the cells that the check was told to ignore."""
    is_unassigned = revised.isna() & ~original.isna()
    unassigned = original[is_unassigned].remove_unused_categories()
    names = make_names_unique(revised.categories, unassigned.categories, "'")
    codes = revised.codes.astype(np.int32)
    codes[is_unassigned] = len(names) + unassigned.codes.astype(np.int32)
    return pd.Categorical.from_codes(codes, pd.Index([*names, *unassigned.categories], dtype=object))


def _find_split_drivers(adata: AnnData, check: ClusterCheckResult, layer: str | None) -> dict[str, str]:
    """Map each split cluster to the comma-separated drivers of the borders between its parts, if there are any."""
    borders = check.part_borders
    if borders.empty:
        return {}
    parts = check.part_labels.value_counts().rename_axis("cluster").reset_index(name="size")
    drivers = assess_clustering(adata, check.part_labels, parts, borders, layer).get("drivers")
    by_part = {} if drivers is None else dict(zip(drivers["b"], drivers["driver"], strict=True))
    values: dict[str, list[str]] = defaultdict(list)
    for row in borders.itertuples():
        values[row.cluster] += [by_part.get(row.b, ""), "single_batch" * row.is_confounded]
    return {cluster: SEPARATOR.join(sorted(set(names) - {""})) for cluster, names in values.items()}


def _get_checked_columns(adata: AnnData) -> dict[str, str]:
    """Map the key of each stored check to the column that it checked."""
    return {key: str(adata.uns[key]["params"]["column"]) for key in find_results_with_table(adata, "verdicts")}


def _find_check_keys(adata: AnnData, name: str, key: str | None = None) -> list[str]:
    """Return the keys of the checks that `name` denotes; more than one if it is ambiguous.

    The checks of the column `name` take precedence over a check stored under the key `name`. Among them, `key`
    decides, and then the default key.
    """
    columns = _get_checked_columns(adata)
    keys = [check_key for check_key, column in columns.items() if column == name]
    for preferred_key in (key, make_checked_column_name(name)):
        if preferred_key in keys:
            return [preferred_key]
    return keys or ([name] if name in columns else [])


def format_check_arguments(adata: AnnData, key: str) -> str:
    """Return source code for the arguments after `adata` with which `get` and `pl` read the check under `key`."""
    column = _get_checked_columns(adata)[key]
    name = column if key == make_checked_column_name(column) else key
    return repr(name) if _find_check_keys(adata, name) == [key] else f"{column!r}, key={key!r}"


def read_cluster_check(adata: AnnData, name: str, key: str | None = None) -> StoredClustering:
    """Return the check of the column `name`, or that stored under the key `name`. A `key` must hold that check."""
    check_adata(adata)
    keys = _find_check_keys(adata, name, key)
    if not keys:
        checked_columns = list(_get_checked_columns(adata).values())
        raise ValueError(
            format_choice_error("column", name, checked_columns, "a column that scloo.tl.check_clusters has checked")
        )
    if len(keys) > 1 or key not in (None, keys[0]):
        raise ValueError(f"The checks of {name!r} are stored under {sorted(keys)}. Pass one of those as `key`.")
    key = keys[0]
    entry = read_entry(adata, key, "verdicts", "tl.check_clusters")
    return _StoredClusterCheck(adata, key, {**entry, "clusters": entry["verdicts"]}).get_clustering()


def read_revised_labels(adata: AnnData, name: str, key: str | None = None) -> pd.Categorical:
    """Return the stored labels after the verdicts of a check that `read_cluster_check` has accepted."""
    (key,) = _find_check_keys(adata, name, key)
    return as_string_labels(get_stored_labels(adata, key)[sanitize_name(key)])


class _StoredClusterCheck(StoredResult):
    """The stored output of `tl.check_clusters`, which describes a single clustering."""

    def get_clustering(self) -> StoredClustering:
        """Return the checked clustering. Raise `ValueError` if its column now holds another partition."""
        self.check_cells("tl.check_clusters")
        column = str(self.params["column"])
        if column not in self.adata.obs:
            return self._build_clustering(column, [], {})
        if (names := self._get_label_mapping(_CHECKED_LABELS_COLUMN, column)) is None:
            raise ValueError(
                f"adata.obs[{column!r}] has changed since it was checked. Run scloo.tl.check_clusters again."
            )
        return self._build_clustering(column, [column], names)


def select_check_key(adata: AnnData, key: str) -> str | None:
    """Return `key` if it holds a check, and `None` otherwise, as for the key of a validation."""
    check_adata(adata)
    return key if key in _get_checked_columns(adata) else None


def find_clustering(adata: AnnData, name: str | None, key: str) -> StoredClustering:
    """Return the check of the column `name`, or else the candidate `name` (default: the pick) of validation `key`."""
    check_adata(adata)
    is_checked = name is not None and bool(_find_check_keys(adata, name))
    is_unchecked_column = (
        not is_checked
        and name in adata.obs
        and (key not in adata.uns or StoredValidation.read(adata, key).find_candidate(name) is None)
    )
    if name is not None and (is_checked or is_unchecked_column):
        return read_cluster_check(adata, name, select_check_key(adata, key))
    return StoredValidation.read(adata, key).get_clustering(name)


def find_labels(adata: AnnData, key: str, candidate: str | None) -> tuple[str, pd.Categorical, Mapping[str, Any]]:
    """Return the name, labels and validation parameters of `candidate`. The parameters are empty for a user column."""
    if candidate is not None:
        is_column = not isinstance(candidate, str) or key not in adata.uns
        if is_column or (candidate in adata.obs and candidate not in get_owned_keys(adata, key, "obs")):
            return candidate, read_column(adata, candidate, "candidate", allow_missing=True), {}
    stored = StoredValidation.read(adata, key)
    clustering = stored.get_clustering(candidate)
    labels = stored.get_original_labels(clustering.name) if clustering.labels is None else clustering.labels
    return clustering.name, as_string_labels(labels).remove_unused_categories(), stored.params
