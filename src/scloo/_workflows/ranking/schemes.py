"""Sort keys of the ranking schemes. Candidates are sorted by the columns in order, ascending."""

from __future__ import annotations

import numpy as np
import pandas as pd

from scloo._workflows.ranking.ranked_lists import RankedLists


def _get_list_ranks(table: pd.DataFrame, lists: RankedLists) -> pd.DataFrame:
    """Return, per candidate of `table`, its rank in each of the `lists` and its negated mean score."""
    ranks = {
        "method": lists.methods["rank"].reindex(table["method"].astype(object)).to_numpy(),
        "within_size": lists.by_size.set_index("candidate")["rank"].reindex(table.index).fillna(np.inf).to_numpy(),
        "size": lists.sizes["rank"].reindex(table["n_clusters"]).to_numpy(),
        "mean": -lists.mean_scores[table.index].to_numpy(),
    }
    return pd.DataFrame(ranks, table.index)


def compute_importance_keys(table: pd.DataFrame, lists: RankedLists) -> pd.DataFrame:
    """Return keys that rank first the best method overall, at the best size at which it ranks highest."""
    return _get_list_ranks(table, lists)


def compute_winner_keys(table: pd.DataFrame, lists: RankedLists) -> pd.DataFrame:
    """Return keys that aggregate the winners of the sizes. The runners-up follow in the same order of sizes."""
    winners = lists.by_size.drop_duplicates("n_clusters")
    winner_ranks = pd.Series(lists.rank_candidates(pd.Index(winners["candidate"])), winners["n_clusters"])
    keys = _get_list_ranks(table, lists).assign(size=winner_ranks[table["n_clusters"]].to_numpy())
    return keys[["within_size", "size", "mean"]]


def compute_balanced_keys(table: pd.DataFrame, lists: RankedLists, target_size: int) -> pd.DataFrame:
    """Order by closeness to `target_size`, then by rank aggregation within each size.

    Candidates with the same labels share the best rank of any of them.
    """
    sizes = table["n_clusters"]
    ranks = pd.Series(1, table.index)
    for names in table[sizes > 1].groupby("n_clusters").groups.values():
        ranks[names] = lists.rank_candidates(names)
    keys = {
        "distance": np.abs(np.log(sizes / target_size)),
        "size": sizes,
        "rank": ranks.groupby(table["partition"]).transform("min"),
    }
    return pd.DataFrame(keys)
