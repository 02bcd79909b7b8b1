"""Writing of `tl.loo_validate` results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._input.restriction import Restriction
from scloo._store.edits import as_string_labels
from scloo._store.keys import (
    LEAF_COLUMN,
    RESTRICTION_MASK_COLUMN,
    check_distinct_names,
    make_best_column_names,
    make_candidate_column_name,
    make_stability_key,
    sanitize_name,
)
from scloo._store.palettes import make_matched_palettes
from scloo._store.recovery import compute_member_checksums, hash_cell_names
from scloo._store.result import make_cell_identifiers
from scloo._store.slots import check_key, check_keys_available, get_owned_keys, replace_result
from scloo._workflows.validation.run import ValidationResult

if TYPE_CHECKING:
    from anndata import AnnData


def check_validation_keys(
    adata: AnnData, key: str, methods: Collection[str], compared: Collection[str], input_columns: Iterable[str | None]
) -> None:
    """Raise `ValueError` unless a result can be stored under `key` without replacing an input column.

    `methods` are the method names, `compared` the columns in `compare`, and `input_columns` all other `obs` columns
    that the run reads.
    """
    check_key(adata, key)
    check_keys_available(adata, key, "obs", make_best_column_names(key))
    check_keys_available(adata, key, "obsm", [make_stability_key(key)])
    check_distinct_names(methods, "methods")
    check_distinct_names(compared, "compare")
    if owned := sorted(set(get_owned_keys(adata, key, "obs")).intersection([*compared, *input_columns])):
        raise ValueError(
            f"With `key_added`={key!r}, this run would replace {owned}, which it also reads. "
            "Copy that column, or choose another `key_added`."
        )


def check_candidate_columns(adata: AnnData, key: str, columns: Collection[str]) -> None:
    """Raise `ValueError` unless the candidates' `columns` are available in `obs`, distinct and not reserved."""
    check_keys_available(adata, key, "obs", columns)
    if duplicates := [
        column for column, count in Counter([*columns, *make_best_column_names(key)]).items() if count > 1
    ]:
        raise ValueError(
            f"`methods`: two results would both be stored in adata.obs[{duplicates[0]!r}]. "
            "Rename the methods in a dictionary, {name: method}, or change the `values` of a Sweep."
        )


def write_validation(
    adata: AnnData,
    key: str,
    result: ValidationResult,
    params: Mapping[str, Any],
    user_graph: Any,
    restriction: Restriction,
) -> None:
    """Store `result` under `key`, replacing any earlier result there.

    `restriction` selects the cells that were clustered. `user_graph` is the graph from `obsp` that the run used, or
    `None`.
    """
    candidates = result.candidates
    names = pd.Index([candidate.name for candidate in candidates], dtype=object)
    stability = pd.DataFrame(
        restriction.expand_rows(result.cell_stability, np.nan), adata.obs_names, names.map(sanitize_name), copy=False
    )
    graphs, graph_columns = (
        _collect_graphs(key, result, params, user_graph)
        if restriction.is_unrestricted
        else ({}, {"graph": [""] * len(names)})
    )
    name_hashes = hash_cell_names(restriction.adata.obs_names)
    checksums = np.concatenate([compute_member_checksums(candidate.labels, name_hashes) for candidate in candidates])
    entry: dict[str, Any] = {
        **result.tables,
        "measures": result.tables["measures"].assign(**graph_columns),
        "clusters": result.tables["clusters"].assign(checksum=checksums),
    }
    labels = {
        candidate.name: restriction.make_label_column(candidate.labels_with_noise, candidate.cluster_names)
        for candidate in candidates
        if candidate.method is not None
    }
    compared_labels = {
        candidate.name: as_string_labels(adata.obs[candidate.name])
        for candidate in candidates
        if candidate.method is None
    }
    cell_params, cell_columns = make_cell_identifiers(adata, pd.Index(checksums))
    if tree := next((candidate.details.tree for candidate in candidates if candidate.details.tree), None):
        entry |= {"tree": tree.linkage, "leaf_sizes": tree.leaf_sizes}
        cell_columns[LEAF_COLUMN] = restriction.expand_rows(tree.leaves, -1)
    if not restriction.is_unrestricted:
        cell_params["n_inside"] = restriction.adata.n_obs
        cell_columns[RESTRICTION_MASK_COLUMN] = restriction.expand_rows(np.ones(len(name_hashes), np.int8), 0)
    entry["params"] = {**params, **result.params, **restriction.params, **cell_params}
    color_order = _sort_for_coloring(result.tables["measures"].loc[list(labels)], result.params["tree_n_clusters"])
    entry["palettes"] = make_matched_palettes({name: pd.Categorical(labels[name]) for name in color_order})
    added = {"obs": labels, "obsm": {make_stability_key(key): stability}, "obsp": graphs}
    replace_result(adata, key, entry, labels | compared_labels | cell_columns, added, {})


def _sort_for_coloring(measures: pd.DataFrame, tree_size: int) -> pd.Index:
    """Return the candidates in the order of coloring: the tree's levels first, from `tree_size` outwards."""
    keys = {"is_other_method": ~measures["nested"], "distance": np.log(measures["n_clusters"] / tree_size).abs()}
    return pd.DataFrame(keys).sort_values(list(keys), kind="stable").index


def _collect_graphs(
    key: str, result: ValidationResult, params: Mapping[str, Any], user_graph: Any
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Return the graphs to store, by `obsp` key, and the `graph` and `graph_checksum` columns of `measures`.

    A graph that candidates share is stored once. `user_graph` is referenced by its existing key.
    """
    graphs = {} if user_graph is None else {params["graph"]: user_graph}
    keys = []
    for candidate in result.candidates:
        graph = candidate.details.graph
        new_key = make_candidate_column_name(key, candidate.method_name, "connectivities")
        new_key = f"{candidate.name}_connectivities" if new_key in graphs else new_key
        keys.append("" if graph is None else next((name for name, other in graphs.items() if other is graph), new_key))
        if graph is not None:
            graphs[keys[-1]] = graph
    checksums = {name: compute_graph_checksum(graph) for name, graph in graphs.items()}
    new_graphs = {name: graph for name, graph in graphs.items() if graph is not user_graph}
    return new_graphs, {"graph": keys, "graph_checksum": [checksums.get(name, np.nan) for name in keys]}


def compute_graph_checksum(graph: Any) -> float:
    """Return a checksum of `graph` that depends on its edge weights and cell order, but not on its sparse format."""
    weights = np.random.RandomState(0).random_sample(graph.shape[0])
    return float(weights @ (graph @ weights))
