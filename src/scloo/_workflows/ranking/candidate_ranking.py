"""Ranking of all candidates under a `scheme`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scloo._workflows.ranking import alternatives, schemes
from scloo._workflows.ranking.aggregation import SCORE_DECIMALS
from scloo._workflows.ranking.combinations import compute_combination_keys, match_sizes, summarize_combinations
from scloo._workflows.ranking.ranked_lists import RankedLists
from scloo._workflows.ranking.scores import scale_measures
from scloo.metrics._registry import MEASURES

SCHEMES = ("balanced", "importance", "winners")
# Candidates with a larger fraction of noise cells are not ranked.
_MAX_NOISE_FRACTION = 0.5


@dataclass(frozen=True)
class RankingResult:
    """The ranking tables, and the name of the recommended candidate."""

    entry: Mapping[str, Any]
    best: str
    supported: bool  # False if the tables have no border statistics


def rank_candidates(
    entry: Mapping[str, Any], weights: pd.Series, scheme: str, distance: str, pick: str | None = None
) -> RankingResult:
    """Rank the candidates from the `params` and the `measures`, `folds` and `similarity` tables of `entry`.

    `weights` is indexed by measure name. The candidate named `pick` is listed first regardless of its rank.
    """
    table = entry["measures"].sort_index()
    names = list(weights.index)
    reasons = _get_exclusion_reasons(table, names, scheme)
    # If every candidate is excluded, as for a graph with one community, rank those that ran in the most folds.
    is_ranked = reasons == "" if (reasons == "").any() else table["n_folds"] == table["n_folds"].max()
    # The paper's measures are uninformative for a single cluster.
    is_listed = is_ranked & (table["n_clusters"] > 1) if (is_ranked & (table["n_clusters"] > 1)).any() else is_ranked
    scaled = scale_measures(table[(table["n_clusters"] > 1) | is_listed], names).reindex(table.index)
    combinations = entry.get("combinations")
    matched = table if combinations is None else match_sizes(table, entry["params"]["sizes"])
    lists = RankedLists(matched[is_listed], scaled[is_listed], weights.to_numpy(), distance)
    score = lists.mean_scores.reindex(table.index)
    if scheme == "balanced" and combinations is not None:
        keys = compute_combination_keys(table[is_ranked], lists, combinations)
    elif scheme == "balanced":
        keys = schemes.compute_balanced_keys(table[is_ranked], lists, entry["params"]["target_n_clusters"])
    else:
        compute_keys = {"importance": schemes.compute_importance_keys, "winners": schemes.compute_winner_keys}[scheme]
        keys = compute_keys(matched[is_ranked], lists)
    keys = keys.round(SCORE_DECIMALS).fillna(np.inf)
    ranks = keys.groupby(list(keys)).ngroup().rank(method="min").reindex(table.index).fillna(len(keys) + 1)

    missing_measures = [", ".join(scaled.columns[row]) for row in scaled.isna().to_numpy()]
    notes = reasons.where(
        reasons != "", ["" if scheme == "balanced" else text and f"ranked without {text}" for text in missing_measures]
    )
    candidates = table.filter(["method", "n_clusters", "resolution", "partition", "stability", "separation"])
    candidates = candidates.assign(score=score, note=notes)
    candidates.insert(0, "rank", ranks.astype(np.int64))
    candidates = candidates.loc[_sort_candidates(table, ranks)]
    candidates = candidates.iloc[np.argsort(candidates.index != pick, kind="stable")]
    candidates = alternatives.compare_with_best(candidates, entry["similarity"], entry["folds"])
    ranked = candidates[is_ranked[candidates.index] | (candidates.index == pick)]
    params = {"scheme": scheme, "distance": distance, "tie_margin": alternatives.TIE_MARGIN} | (
        {} if pick is None else {"pick": pick}
    )
    tree_size = entry["params"]["tree_n_clusters"]
    methods = lists.methods
    if combinations is not None:
        methods = summarize_combinations(table, lists, combinations)
        # The coarser and finer levels, and the range of sizes, are those of the pick's combination.
        ranked = ranked[ranked["method"] == ranked["method"].iloc[0]]
        tree_size = combinations["tree_n_clusters"].get(ranked["method"].iloc[0], tree_size)
    is_at_tree_size = scheme == "balanced" and ranked["n_clusters"].iloc[0] == tree_size
    stored = {
        "by_size": lists.by_size,
        "sizes": lists.sizes,
        "methods": methods,
        "candidates": candidates,
        "scaled": scaled.loc[candidates.index],
        "edge": "" if is_at_tree_size else alternatives.find_range_boundary(ranked),
        **alternatives.find_alternative_levels(ranked, table["nested"]),
        "params": params | {"measures": np.array(names, object), "weights": weights.to_numpy()},
    }
    return RankingResult(stored, str(candidates.index[0]), bool(table.loc[candidates.index[0]].get("supported", False)))


def _sort_candidates(table: pd.DataFrame, ranks: pd.Series) -> pd.Index:
    """Return the candidate names sorted by rank.

    Ties are broken by silhouette width. Equal partitions are then ordered by noise fraction, with the levels of a tree
    first and the others by stability, and by the resolution closest to 1.
    """
    keys = {
        "rank": ranks,
        "silhouette": -table["SW"].round(SCORE_DECIMALS),
        "noise": table.get("noise", 0),
        "nested": ~table["nested"],
        "stability": -table["stability"].round(SCORE_DECIMALS).mask(table["nested"], 0),
        "resolution": np.log(table["resolution"]).abs(),
    }
    return pd.DataFrame(keys).sort_values(list(keys), kind="stable").index


def _get_exclusion_reasons(table: pd.DataFrame, names: list[str], scheme: str) -> pd.Series:
    """Return, per candidate, why it cannot be ranked on the measures in `names`; "" if it can."""
    needs_folds = scheme == "balanced" or any(MEASURES[name].of_fold for name in names)
    reasons = {
        "set aside: one cluster": (table["n_clusters"] < 2) & (scheme != "balanced"),
        "set aside: your labels, not reclustered": needs_folds & ~table["reclustered"],
        "set aside: failed in most folds": table["reclustered"] & (2 * table["n_folds"] <= table["n_folds"].max()),
        "set aside: most cells are noise": pd.Series(table.get("noise", 0), table.index) > _MAX_NOISE_FRACTION,
        "set aside: no measure is defined": table[names].isna().all(axis=1) & (scheme != "balanced"),
    }
    return pd.Series(np.select(list(reasons.values()), list(reasons), ""), table.index, dtype=object)
