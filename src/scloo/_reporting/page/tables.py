"""Rows of the page's tables of clusters and methods."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scloo._reporting.combinations import format_combination_lines
from scloo._reporting.flags import format_flag_labels
from scloo._reporting.formatting import count_batches, is_unstable
from scloo._reporting.verdicts import format_reasons
from scloo._store.result import StoredClustering
from scloo._store.validation_result import StoredValidation
from scloo.metrics._registry import MEASURES


def build_cluster_rows(clustering: StoredClustering, markers: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    """Return the rows of `clustering.clusters`, with their marker genes, flag labels and batch counts."""
    table = clustering.clusters
    table = table.assign(
        fraction=table["size"] / clustering.n_cells,
        is_unstable=is_unstable(table["stability"]),
        has_stability=table["stability"].notna(),
        is_assessed=table["flags"].notna(),
        flag_labels=format_flag_labels(clustering),
    )
    if "verdict" in table:
        table["reason"] = format_reasons(clustering, include_flags=False)
    if "replication" in clustering.tables:
        counts = count_batches(clustering)
        table = table.join(counts.add_prefix("n_"), on="cluster")
    return [row | {"markers": markers.get(row["cluster"], [])} for row in table.to_dict("records")]


def build_method_table(stored: StoredValidation) -> dict[str, Any]:
    """Return the measures of the ranking, and a row per method with its value and rank on each.

    Most measures depend on the number of clusters, so a method is represented by its best candidate among those whose
    number is nearest to the pick's. Rows are in the order of the ranking.
    """
    candidates = stored.ranking["candidates"]
    candidates = candidates[~candidates["note"].str.startswith("set aside") | (candidates.index == stored.best)]
    size_distances = np.log(candidates["n_clusters"] / candidates.loc[stored.best, "n_clusters"]).abs()
    nearest = size_distances.groupby(candidates["method"].astype(object)).idxmin()
    candidates = candidates[candidates.index.isin(nearest)]
    measures = [MEASURES[name] for name in stored.ranking["params"]["measures"]]
    values = stored.measures.loc[candidates.index, [measure.name for measure in measures]].astype(np.float64)
    # Values are ranked as they are printed, so that equal numbers have equal ranks.
    values = values.map(lambda value: float(f"{value:.3g}"))
    ranks = (values * [-1 if measure.better == "high" else 1 for measure in measures]).rank(method="min")
    rows = [
        {
            "name": name,
            "method": row["method"],
            "n_clusters": row["n_clusters"],
            "ari": row["ari_with_best"],
            "is_pick": name == stored.best,
            "cells": [
                None if np.isnan(rank) else {"value": value, "rank": int(rank)}
                for value, rank in zip(values.loc[name], ranks.loc[name], strict=True)
            ],
        }
        for name, row in candidates.iterrows()
    ]
    params = stored.ranking["params"]
    return {
        "measures": measures,
        "weights": list(params["weights"]),
        "is_size_from_tree": params["scheme"] == "balanced" and "pick" not in params,
        "comparison": [(title, text) for title, text in format_combination_lines(stored) if title != "Scanpy"],
        "rows": rows,
    }
