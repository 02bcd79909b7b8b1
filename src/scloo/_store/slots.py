"""Ownership of AnnData keys, and atomic replacement of a stored result."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._input import check_adata
from scloo._store.edits import has_same_labels, make_backup_column_name
from scloo._store.keys import check_name, make_colors_key, make_labels_key, sanitize_name
from scloo._store.migration import FORMAT_VERSION, migrate_entry, migrate_labels
from scloo._store.palettes import is_custom_palette
from scloo._utils.messages import emit_warning
from scloo._utils.types import Ints

if TYPE_CHECKING:
    from anndata import AnnData


# Per slot of an AnnData, the entry of `params` that lists the keys that a result owns there.
_OWNED_KEYS_PARAMS = {"obs": "columns", "obsm": "obsm", "obsp": "obsp"}


def as_categorical(labels: Ints) -> pd.Categorical:
    """Return zero-based integer `labels` as a categorical with the categories "0", "1", ..., as Scanpy does."""
    return pd.Categorical.from_codes(labels, pd.Index([str(code) for code in range(labels.max() + 1)], dtype=object))


def _is_scloo_entry(entry: object) -> bool:
    return isinstance(entry, Mapping) and "format" in entry and "scloo_version" in entry.get("params", ())


def get_owned_keys(adata: AnnData, key: str, slot: str) -> list[str]:
    """Return the keys that the result under `key` wrote to `slot` ("obs", "obsm" or "obsp")."""
    entry = adata.uns.get(key)
    return [str(name) for name in entry["params"].get(_OWNED_KEYS_PARAMS[slot], ())] if _is_scloo_entry(entry) else []


def check_key(adata: AnnData, key: str) -> None:
    """Raise `ValueError` unless `key` is a valid name that is unused or holds an earlier scloo result."""
    check_name(key, "`key_added`")
    if key in adata.uns and not _is_scloo_entry(adata.uns[key]):
        raise ValueError(f"adata.uns[{key!r}] exists and is not a scloo result. Choose another `key_added`.")
    check_keys_available(adata, key, "obsm", [make_labels_key(key)])


def check_keys_available(adata: AnnData, key: str, slot: str, names: Iterable[str]) -> None:
    """Raise `ValueError` if any of `names` is invalid, or exists in `slot` and is not owned by the result `key`."""
    names = list(names)
    for name in names:
        check_name(name, "A key built from `key_added` and a name in `methods`")
    conflicts = (set(names) & set(getattr(adata, slot).keys())) - set(get_owned_keys(adata, key, slot))
    if conflicts:
        raise ValueError(
            f"adata.{slot} already has {sorted(conflicts)[:5]}, which the result {key!r} does not own and will not "
            "overwrite. Rename those, or pass another `key_added`. If they are from an earlier result whose uns "
            f"entry is lost, as after anndata.concat, drop all of obs, obsm and obsp that begins with {key + '_'!r}."
        )


def get_stored_labels(adata: AnnData, key: str) -> pd.DataFrame:
    """Return the result's label copy, which is aligned with the cells and is the reference for detecting edits."""
    if not _is_scloo_entry(adata.uns.get(key)):
        return pd.DataFrame(index=adata.obs_names)
    label_copy = (
        adata.obsm.get(make_labels_key(key)) if make_labels_key(key) in get_owned_keys(adata, key, "obsm") else None
    )
    return label_copy if isinstance(label_copy, pd.DataFrame) else migrate_labels(adata, key, adata.uns[key])


def get_stored_colors(adata: AnnData, column: str) -> Any:
    """Return the category colors of `column` from `uns`, or an empty tuple."""
    return adata.uns.get(make_colors_key(column), ())


def _has_custom_colors(adata: AnnData, key: str, column: str) -> bool:
    """Return whether the user set the colors of `column`, as opposed to the result `key` or a Scanpy plot."""
    written_colors = adata.uns.get(key, {}).get("palettes", {}).get(column, ())
    return is_custom_palette(get_stored_colors(adata, column), written_colors)


def is_edited(adata: AnnData, key: str, column: str, label_copy: pd.DataFrame) -> bool:
    """Return whether `obs[column]` differs from `label_copy` in partition or cluster names, or has custom colors."""
    # Stability columns (float32) are not labels, and are not in the label copy.
    if column not in adata.obs or (sanitize_name(column) not in label_copy and adata.obs[column].dtype == np.float32):
        return False
    is_unchanged = sanitize_name(column) in label_copy and has_same_labels(
        label_copy[sanitize_name(column)], adata.obs[column]
    )
    return not is_unchanged or _has_custom_colors(adata, key, column)


def replace_result(
    adata: AnnData,
    key: str,
    entry: Mapping[str, Any],
    labels: Mapping[str, Any],
    added: Mapping[str, Mapping[str, Any]],
    kept: Mapping[str, Collection[str]],
) -> None:
    """Atomically replace the result under `key` with `entry`, and its label copy with the columns `labels`.

    `added` maps each slot ("obs", "obsm" or "obsp") to the items to write, and `kept` to the owned keys to retain. All
    other keys that the result owns are removed. A column that the user has edited is renamed instead.
    `entry["palettes"]`, if present, holds the colors of the `obs` columns, which never replace the user's.
    """
    label_copy = pd.DataFrame({sanitize_name(name): values for name, values in labels.items()}, adata.obs_names)
    added = {**added, "obsm": {**added.get("obsm", {}), make_labels_key(key): label_copy}}
    for slot, values in added.items():
        check_keys_available(adata, key, slot, values)
    owned = {slot: list(dict.fromkeys([*kept.get(slot, ()), *added.get(slot, ())])) for slot in _OWNED_KEYS_PARAMS}
    stale = {
        slot: [name for name in get_owned_keys(adata, key, slot) if name not in kept.get(slot, ())]
        for slot in _OWNED_KEYS_PARAMS
    }
    params = {**entry["params"], "scloo_version": entry["params"].get("scloo_version") or version("scloo")}
    params |= {_OWNED_KEYS_PARAMS[slot]: np.array(names, object) for slot, names in owned.items()}
    params = {name: value for name, value in params.items() if value is not None and np.size(value)}
    obs, uns = _replace_columns(adata, key, stale["obs"], added.get("obs", {}))
    for column, colors in entry.get("palettes", {}).items():
        has_user_colors = make_colors_key(column) in uns and _has_custom_colors(adata, key, column)
        if column in added.get("obs", ()) and not has_user_colors:
            uns[make_colors_key(column)] = colors.copy()
    uns[key] = {**_make_serializable(entry), "params": params, "format": FORMAT_VERSION}

    # Nothing above modifies `adata`, and nothing below can fail. Assigning `obs` turns a view into a copy.
    adata.obs = obs
    for slot in ("obsm", "obsp"):
        mapping = getattr(adata, slot)
        for name in set(stale[slot]) & set(mapping):
            del mapping[name]
        mapping.update(added.get(slot, {}))
    adata.uns = uns


def _replace_columns(
    adata: AnnData, key: str, stale: Collection[str], added: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return copies of `obs` and `uns` in which the columns `added` replace the columns `stale`.

    A column whose labels are unchanged keeps its categories and colors. A stale column that was edited relative to
    the label copy of the result `key` moves to a backup name with its colors, and a warning is emitted.
    """
    label_copy = get_stored_labels(adata, key)
    obs = adata.obs
    uns = dict(adata.uns)
    unchanged = [
        name
        for name in added
        if name in obs and sanitize_name(name) in label_copy and has_same_labels(added[name], obs[name])
    ]
    replaced = [name for name in stale if name not in unchanged]
    backup_names = {
        name: make_backup_column_name(name, {*obs, *added})
        for name in replaced
        if is_edited(adata, key, name, label_copy)
    }
    for name in replaced:
        if (colors := uns.pop(make_colors_key(name), None)) is not None and name in backup_names:
            uns[make_colors_key(backup_names[name])] = colors
    if backup_names:
        locations = ", ".join(f"adata.obs[{backup!r}]" for backup in backup_names.values())
        emit_warning(
            f"You had edited {', '.join(map(repr, backup_names))}, which this call replaces. "
            f"Your labels are now in {locations}."
        )
    new_columns = pd.DataFrame(
        {name: obs[name].array if name in unchanged else values for name, values in added.items()}, obs.index
    )
    obs = obs.rename(columns=backup_names).drop(columns=list(stale), errors="ignore")
    obs = pd.concat([obs, new_columns], axis=1)
    obs.attrs = adata.obs.attrs
    obs.columns.name = adata.obs.columns.name
    return obs, uns


def _make_serializable(value: Any) -> Any:
    """Recursively convert the text in tables to object dtype, which every version of anndata can write."""
    if isinstance(value, Mapping):
        return {name: _make_serializable(item) for name, item in value.items()}
    if not isinstance(value, pd.DataFrame):
        return value
    table = value.copy()
    for name, column in value.items():
        if not pd.api.types.is_numeric_dtype(column):
            column = column.astype("category")
            table[name] = column.cat.set_categories(column.cat.categories.astype(object))
    if not pd.api.types.is_numeric_dtype(table.index):
        # anndata cannot save an index under the name of a column.
        table.index = table.index.astype(object).rename(None if table.index.name in table else table.index.name)
    table.columns = table.columns.map(sanitize_name)
    return table


def find_results_with_table(adata: AnnData, table: str) -> list[str]:
    """Return the `uns` keys of the results that contain `table`."""
    return [name for name, entry in adata.uns.items() if _is_scloo_entry(entry) and table in entry]


def read_entry(adata: AnnData, key: str, table: str, function: str) -> Mapping[str, Any]:
    """Return `adata.uns[key]` in the current format. It must contain `table`, which the tool `function` writes."""
    check_adata(adata)
    entry = adata.uns.get(key)
    if _is_scloo_entry(entry) and entry["format"] > FORMAT_VERSION:
        raise ValueError(
            f"adata.uns[{key!r}] is in format {entry['format']}, but this scloo reads up to {FORMAT_VERSION}. "
            "Upgrade scloo."
        )
    if not _is_scloo_entry(entry) or table not in entry:
        other_keys = find_results_with_table(adata, table)
        hint = f", or pass one of {other_keys} as `key`" if other_keys else ""
        raise ValueError(
            f"`key`: adata.uns has no result of {function} under {key!r}. Run scloo.{function} first{hint}."
        )
    return migrate_entry(entry)
