"""Ranking of the combinations of a comparison, which are methods at matched numbers of clusters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scloo._utils import constants
from scloo._workflows.ranking.ranked_lists import RankedLists


def match_sizes(table: pd.DataFrame, sizes: Sequence[int]) -> pd.DataFrame:
    """Return the measures `table` with each `n_clusters` replaced by the nearest of `sizes`.

    A graph may have no resolution that gives a size exactly. Its nearest candidate then enters that size's list.
    """
    distances = np.abs(np.subtract.outer(table["n_clusters"].to_numpy(), np.asarray(sizes)))
    return table.assign(n_clusters=np.asarray(sizes)[distances.argmin(axis=1)])


def compute_combination_keys(table: pd.DataFrame, lists: RankedLists, combinations: pd.DataFrame) -> pd.DataFrame:
    """Order by the combination's position in `lists.methods`, then by closeness to the tree's size in its embedding."""
    methods = table["method"].astype(object)
    sizes = table["n_clusters"]
    keys = {
        "method": methods.map({name: position for position, name in enumerate(lists.methods.index)}),
        "distance": np.abs(np.log(sizes / methods.map(combinations["tree_n_clusters"]))),
        "size": sizes,
    }
    return pd.DataFrame(keys)


def summarize_combinations(table: pd.DataFrame, lists: RankedLists, combinations: pd.DataFrame) -> pd.DataFrame:
    """Return `lists.methods` with each combination's settings, its mean measures, and whether it is `as_good`."""
    listed = lists.by_size.join(table[["explained_variance", "stability"]], on="candidate")
    summary = lists.methods.join(combinations.astype({"use_rep": object}).drop(columns="tree_n_clusters"))
    # Explained variance grows with the size, which a combination may lack, so deviations are averaged.
    variances = listed.pivot(index="n_clusters", columns="method", values="explained_variance")
    size_means = variances.mean(axis=1)
    summary["explained_variance"] = variances.sub(size_means, axis=0).mean() + size_means.mean()
    summary["stability"] = listed.groupby("method")["stability"].mean()
    winner = summary.iloc[0]
    variance_margin = constants.EXPLAINED_VARIANCE_MARGIN * abs(winner["explained_variance"])
    is_as_good = summary["explained_variance"] >= winner["explained_variance"] - variance_margin
    is_as_good &= summary["stability"] >= winner["stability"] - constants.STABILITY_MARGIN
    return summary.assign(as_good=is_as_good | (summary["rank"] == 1))
