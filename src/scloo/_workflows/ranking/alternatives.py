"""Alternatives to the best candidate: near-ties, coarser and finer levels, and its position in the range of sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from scloo._utils import constants

if TYPE_CHECKING:
    import pandas as pd

# A candidate is a near-tie if it has as many clusters as the best, and a score within this fraction of the best's.
TIE_MARGIN = 0.02


def compare_with_best(candidates: pd.DataFrame, similarity: pd.DataFrame, folds: pd.DataFrame) -> pd.DataFrame:
    """Return `candidates` (sorted best first) with columns that compare each row with the first.

    `similarity` and `folds` are the stored tables. Differences in stability are paired by fold.
    """
    best = candidates.index[0]
    by_fold = folds[folds["kind"] == "main"].astype({"candidate": object})
    by_fold = by_fold.pivot(index="fold", columns="candidate", values="stability").reindex(columns=candidates.index)
    differences = by_fold.sub(by_fold[best], axis=0)
    score_deficit = candidates.loc[best, "score"] - candidates["score"]
    is_close = score_deficit.abs() <= TIE_MARGIN * abs(candidates.loc[best, "score"])
    is_close &= candidates["n_clusters"] == candidates.loc[best, "n_clusters"]
    return candidates.assign(
        ari_with_best=similarity[best],
        near_tie=is_close & (candidates.index != best) & ~candidates["note"].str.startswith("set aside"),
        stability_difference=differences.mean(),
        stability_difference_sd=differences.std(),
    )


def find_level_sizes(sizes: Iterable[int], size: int) -> dict[str, int]:
    """Map "coarser" and "finer" to the one of `sizes` above 1 that is nearest to a fixed ratio from `size`, if any."""
    sizes = sorted(sizes)
    options = {
        "coarser": ([other for other in sizes if 1 < other < size], size / constants.LEVEL_SIZE_RATIO),
        "finer": ([other for other in sizes if other > size], size * constants.LEVEL_SIZE_RATIO),
    }
    return {
        level: min((abs(math.log(other / target)), other) for other in others)[1]
        for level, (others, target) in options.items()
        if others
    }


def find_alternative_levels(ranked: pd.DataFrame, is_nested: pd.Series) -> dict[str, str]:
    """Map "coarser" and "finer" to such a candidate in `ranked` (sorted best first), where one exists.

    They are levels of the best candidate's tree, else of any tree, else any candidates.
    """
    is_nested = is_nested[ranked.index]
    if is_nested.iloc[0]:
        is_nested &= ranked["method"] == ranked["method"].iloc[0]
    sizes = ranked.loc[is_nested | (not is_nested.any()), "n_clusters"]
    levels = find_level_sizes(sizes, ranked["n_clusters"].iloc[0])
    return {level: str(sizes.index[sizes == size][0]) for level, size in levels.items()}


def find_range_boundary(ranked: pd.DataFrame) -> str:
    """Return the end of the tested sizes at which the first row lies: "finest", "coarsest", "both" or ""."""
    sizes = ranked["n_clusters"]
    size = sizes.iloc[0]
    is_finest = size == sizes.max()
    is_coarsest = size == sizes.min() > 2
    return "both" if is_finest and is_coarsest else "finest" if is_finest else "coarsest" if is_coarsest else ""
