"""Conversion of stored results to the current format. All other modules read the current format only."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._geometry.label_matrix import LabelMatrix, compute_pairwise_ari
from scloo._store.keys import make_stability_key
from scloo._store.recovery import (
    build_label_copy,
    compute_fingerprint,
    has_same_cell_names,
    iter_candidate_columns,
    recover_labels,
    restore_cluster_names,
)

if TYPE_CHECKING:
    from anndata import AnnData

FORMAT_VERSION = 3

# The constants with which format 1 was scored: first its Gaussian null test, then its score.
_MAX_LEAKAGE_RATIO = 0.4
_MIN_SEPARATION_EXCESS = 0.55
_MIN_GENE_F_STATISTIC = 2
_SEPARATION_THRESHOLD = 0.5
_SEPARATION_BASELINE = 0.25
_UNSEPARATED_PENALTY = 0.25
# A recomputed ARI may differ from the stored one by rounding error only.
_ARI_TOLERANCE = 1e-12

# Formats 1 and 2 record a method's parameters but not its class, and its name is arbitrary. A built-in algorithm is
# therefore identified by the exact set of its parameters. k-medoids and CIDR have no distinctive set.
_CITATIONS_BY_PARAMETERS = {
    frozenset({"n_neighbors", "metric", "n_iterations"}): "Traag et al. 2019",
    frozenset({"n_neighbors", "metric", "igraph", "n_iterations"}): "Traag et al. 2019",
    frozenset({"n_neighbors", "metric", "igraph"}): "Blondel et al. 2008",
    frozenset({"n_starts", "init"}): "Hartigan and Wong 1979",
    frozenset({"merge", "n_runs"}): "Žurauskienė and Yau 2016",
    frozenset({"partition", "min_expression", "n_bootstraps"}): "Grün et al. 2015",
    frozenset({"grid", "neighborhood", "n_epochs"}): "Kohonen 1982",
    frozenset({"n_runs", "max_iterations"}): "Brunet et al. 2004",
}
# The parameters that an enclosing `Consensus` or a reduction adds to those of the algorithm.
_CONSENSUS_PARAMETERS = {"method", "perturbation", "n_resamples", "fraction", "noise", "n_matrix_cells"}
_TSNE_PARAMETERS = {"n_comps", "ignore_embedding", "n_dims", "perplexity"}
_PREPROCESSING_PARAMETERS = {"n_genes", "center", "scale"}


def _infer_citations(parameters_json: str) -> str:
    """Return the `citations` value for one `params` value of the table `measures`; empty if nothing is identified."""
    parameters = json.loads(parameters_json)
    names = frozenset(parameters)
    algorithm_parameters = names - _CONSENSUS_PARAMETERS - _TSNE_PARAMETERS - _PREPROCESSING_PARAMETERS
    citations = [
        "Monti et al. 2003" if names >= _CONSENSUS_PARAMETERS else None,
        _CITATIONS_BY_PARAMETERS.get(algorithm_parameters),
        "Ward 1963" if algorithm_parameters == {"metric", "linkage"} and parameters["linkage"] == "ward" else None,
        "van der Maaten and Hinton 2008" if names >= _TSNE_PARAMETERS else None,
    ]
    return "; ".join(filter(None, citations))


# The columns that format 3 adds, as (kind of result, table, column, default). The kinds are those of `_get_kind`.
# A default is a scalar, or a function of the table.
_FORMAT_3_COLUMNS: list[tuple[str, str, str, Any]] = [
    ("validation", "measures", "citations", lambda table: pd.Categorical(list(map(_infer_citations, table["params"])))),
    ("validation", "measures", "nested", lambda table: table["method"] == "tree"),
]


def migrate_entry(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a result's entry of `uns` in the current format, without modifying `entry`."""
    for migrate in (_migrate_from_1, _migrate_from_2)[int(entry["format"]) - 1 :]:
        entry = migrate(entry)
    return entry


def _get_kind(entry: Mapping[str, Any]) -> str:
    """Identify the tool that wrote `entry` by a table that no other tool stores."""
    kinds = {"measures": "validation", "verdicts": "check", "matrices": "consensus"}
    return next((kind for table, kind in kinds.items() if table in entry), "independent")


def _migrate_from_1(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Convert to format 2. Format 1 has no border tests, so its Gaussian null test and its score replace them."""
    migrated = {**entry, "format": 2}
    if _get_kind(entry) != "validation":
        return migrated
    measures = entry["measures"]
    null_test = entry["evidence"]
    rejects_null = bool(null_test) and (
        null_test["leakage"] <= _MAX_LEAKAGE_RATIO * null_test["null_leakage"]
        or (
            null_test["separation"] - null_test["null_separation"] >= _MIN_SEPARATION_EXCESS
            and null_test["gene_f"] >= _MIN_GENE_F_STATISTIC
        )
    )
    is_separated = measures["separation"] > _SEPARATION_THRESHOLD
    score = (1 - measures["chance"]) * (measures["separation"] - _SEPARATION_BASELINE)
    migrated["measures"] = measures.assign(
        support=(score - _UNSEPARATED_PENALTY * ~is_separated).fillna(0),
        supported=is_separated & rejects_null,
    )
    migrated["clusters"] = entry["clusters"].assign(setting_stability=entry["clusters"]["stability"])
    return migrated


def _migrate_from_2(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Convert to format 3."""
    kind = _get_kind(entry)
    migrated = {**entry, "format": 3}
    if kind == "validation":
        # A result of format 1 that was ranked again is stored as format 2, and still lacks these.
        default_params = {"first_cell": 0, "versions": np.array(["other versions not recorded"], object)}
        # Format 2 picked the highest `support`, so that candidate sets the number of clusters.
        fitted = entry["measures"].query("reclustered").sort_values(["support", "n_clusters"], ascending=[False, True])
        default_params |= dict.fromkeys(["tree_n_clusters", "target_n_clusters"], int(fitted["n_clusters"].iloc[0]))
        migrated["params"] = {**default_params, **entry["params"]}
        if "ranking" in entry and (ranking := entry["ranking"])["params"]["scheme"] == "balanced":
            # That scheme sorted by `support`, which is the `score` of its candidates, and aggregated no measures.
            migrated["ranking"] = {**ranking, "params": {**ranking["params"], "scheme": "support"}}
        if "borders" not in entry:
            text_columns = dict.fromkeys(["candidate", "a", "b", "kind"], object)
            float_columns = dict.fromkeys(["strength", "deviations", "depth", "pvals_adj"], float)
            dtypes = {**text_columns, **float_columns, "is_gap": bool}
            migrated["borders"] = pd.DataFrame(columns=list(dtypes)).astype(dtypes)
    for result_kind, table, column, default in _FORMAT_3_COLUMNS:
        # Some tables are optional, such as `replication`.
        if result_kind == kind and table in migrated:
            migrated[table] = migrated[table].assign(**{column: default})
    return migrated


def migrate_labels(adata: AnnData, key: str, entry: Mapping[str, Any]) -> pd.DataFrame:
    """Return the label copy of a result that has none in `obsm`, from an `entry` in any format.

    A validation of format 1 has no cluster checksums, even after it is ranked again. Its cells are identified by their
    names or their stability values, and its clusters by their sizes and pairwise ARIs.
    """
    entry = migrate_entry(entry)
    is_format_1_validation = _get_kind(entry) == "validation" and "checksum" not in entry["clusters"]
    if not is_format_1_validation or not _has_format_1_cells(adata, key, entry["params"]):
        return recover_labels(adata, key, entry)
    columns = {}
    for name, column, clusters in iter_candidate_columns(adata, entry):
        labels = restore_cluster_names(column, np.bincount(column.codes), clusters.set_index("cluster")["size"])
        if labels is not None:
            columns[name] = labels
    columns = {name: columns[name] for name in _filter_by_stored_ari(columns, entry["similarity"])}
    return build_label_copy(adata, key, entry, columns, has_known_cells=True)


def _has_format_1_cells(adata: AnnData, key: str, params: Mapping[str, Any]) -> bool:
    """Return whether `adata` holds exactly the cells of a validation of format 1, possibly renamed or reordered."""
    stability = adata.obsm.get(make_stability_key(key))
    return has_same_cell_names(adata, params) or (
        adata.n_obs == params["n_cells"]
        and isinstance(stability, pd.DataFrame)
        and compute_fingerprint(stability) == params["fingerprint"]
    )


def _filter_by_stored_ari(columns: Mapping[str, pd.Categorical], similarity: pd.DataFrame) -> list[str]:
    """Return the names of the `columns` that reproduce the most ARIs of `similarity`, which rejects shuffled labels."""
    names = [name for name, labels in columns.items() if len(labels.categories) > 1]
    if len(names) < 2:
        return list(columns)
    current_ari = compute_pairwise_ari(LabelMatrix.from_labels(np.array([columns[name].codes for name in names])))
    indices = similarity.index.get_indexer(names)
    stored_ari = similarity.to_numpy()[np.ix_(indices, indices)]
    n_equal = np.isclose(current_ari, stored_ari, rtol=0, atol=_ARI_TOLERANCE).sum(axis=1)
    # Each column matches itself, so agreement with another column takes two matches.
    return [name for name in columns if name not in names or n_equal[names.index(name)] >= max(2, n_equal.max())]
