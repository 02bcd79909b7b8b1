"""The ranked lists of Visser and Datta: the methods within each size, the sizes, and the methods overall."""

from __future__ import annotations

import numpy as np
import pandas as pd

from scloo._utils.types import Floats, Ints
from scloo._workflows.ranking.aggregation import aggregate_ranks, compute_mean_scores


class RankedLists:
    """Ranks the candidates of `table` on their `scaled` measures, of shape (n_candidates, n_measures).

    Both tables must be sorted by candidate name, which breaks exact ties. `weights` has shape (n_measures,).
    """

    def __init__(self, table: pd.DataFrame, scaled: pd.DataFrame, weights: Floats, distance: str) -> None:
        self._scaled = scaled
        self._weights = weights
        self._distance = distance
        self.mean_scores = pd.Series(compute_mean_scores(scaled.to_numpy().T, weights), scaled.index)
        self.by_size = self._rank_within_sizes(table.assign(method=table["method"].astype(object)))
        self.sizes = self._rank_sizes()
        self.methods = self._rank_methods()

    def rank_candidates(self, names: pd.Index) -> Ints:
        """Return the aggregated ranks of the candidates in `names` among themselves."""
        return self._rank_rows(self._scaled.loc[names].to_numpy())

    def _rank_rows(self, scores: Floats) -> Ints:
        """Return the aggregated rank of each row of `scores`, which has shape (n_items, n_measures)."""
        return aggregate_ranks(scores.T, self._weights, self._distance) if len(scores) > 1 else np.ones(1, np.int64)

    def _rank_within_sizes(self, table: pd.DataFrame) -> pd.DataFrame:
        """Rank the methods within each size. A method is represented by its best candidate of that size."""
        scores = self._scaled.to_numpy()
        rows_by_group = table.groupby(["n_clusters", "method"]).indices
        best_rows = np.array(
            [rows[self._rank_rows(scores[rows]).argmin()] for _, rows in sorted(rows_by_group.items())]
        )
        listed = table.iloc[best_rows].assign(candidate=table.index[best_rows], score=self.mean_scores.iloc[best_rows])
        sizes = listed["n_clusters"].to_numpy()
        listed["rank"] = np.concatenate(
            [self._rank_rows(scores[best_rows[sizes == size]]) for size in np.unique(sizes)]
        )
        listed = listed[["n_clusters", "rank", "method", "candidate", "score", "partition"]]
        return listed.sort_values(["n_clusters", "rank"], kind="stable", ignore_index=True)

    def _rank_sizes(self) -> pd.DataFrame:
        """Rank the sizes on their mean scaled measures. The `importance` of a size is its reversed rank."""
        means = self._scaled.loc[self.by_size["candidate"]].groupby(self.by_size["n_clusters"].to_numpy()).mean()
        ranks = self._rank_rows(means.to_numpy())
        sizes = pd.DataFrame({"rank": ranks, "importance": len(ranks) - ranks + 1}, means.index.rename("n_clusters"))
        return sizes.sort_values("rank", kind="stable")

    def _rank_methods(self) -> pd.DataFrame:
        """Aggregate the per-size lists of methods, weighted by the `importance` of each size."""
        names = sorted(set(self.by_size["method"]))
        scores = pd.DataFrame(np.nan, self.sizes.index, names)
        for size, listed in self.by_size.groupby("n_clusters"):
            # Rank r gets the r-th highest score. Centering keeps only the differences within a size.
            by_rank = np.sort(listed["score"])[::-1][listed["rank"] - 1]
            if len(listed) > 1:
                scores.loc[size, listed["method"]] = by_rank - by_rank.mean()
        ranks = aggregate_ranks(scores.to_numpy(), self.sizes["importance"].to_numpy(np.float64), self._distance)
        winners = self.by_size[self.by_size["rank"] == 1]
        first_at = [winners.loc[winners["method"] == name, "n_clusters"] for name in names]
        table = {"rank": ranks, "first_at": [", ".join(map(str, sizes)) for sizes in first_at]}
        return pd.DataFrame(table, pd.Index(names, dtype=object, name="method")).sort_values("rank", kind="stable")
