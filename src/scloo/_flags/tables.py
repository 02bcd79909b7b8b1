"""The flags of each cluster and the driver of each border of a clustering, as tables."""

from __future__ import annotations

import numpy as np
import pandas as pd

from scloo._flags.profiles import CellSample, ClusterProfiles
from scloo._flags.rules import MAX_UNEXPLAINED, FlagRules, select_flags
from scloo._utils.types import Ints

GENE_FLAGS = ("library_size", "mitochondrial", "cell_cycle", "doublet", "few_genes")
# A gap with one of these drivers is no evidence of discrete populations.
TECHNICAL_DRIVERS = ("library_size", "cell_cycle", "few_genes", "doublet")
SEPARATOR = ","


def split_flags(text: str | None) -> list[str]:
    """Return the flags in a value of the column `flags` or `not_assessed`."""
    return text.split(SEPARATOR) if text else []


def score_clusters(profiles: ClusterProfiles, rules: FlagRules) -> tuple[list[dict[str, float]], Ints]:
    """Return each cluster's unexplained fraction by flag, and its parents, (n_clusters, 2); -1 unless a doublet."""
    scores = [rules.score_cluster(index) if is_assessed else {} for index, is_assessed in enumerate(rules.is_assessed)]
    is_singlet = np.array([not {"library_size", "mitochondrial"} & set(select_flags(row)) for row in scores])
    parents = np.full((len(scores), 2), -1)
    # Parents have smaller libraries, so in this order a doublet cluster never explains another.
    for cluster in np.argsort(profiles.library_sizes):
        if rules.is_assessed[cluster]:
            scores[cluster]["doublet"], pair = rules.score_doublet(cluster, is_singlet)
            if scores[cluster]["doublet"] < MAX_UNEXPLAINED["doublet"]:
                parents[cluster] = pair
                is_singlet[cluster] = False
    return scores, parents


def compute_flag_tables(
    sample: CellSample, labels: Ints, sizes: pd.Series, borders: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the gene-based flags of each cluster, and the driver of each assessed border.

    `sizes` holds the cell counts by cluster name. `labels` has one index into it per cell of `sample`, or -1. `borders`
    names clusters in its columns `a` and `b`.
    """
    profiles = ClusterProfiles(sample, labels, len(sizes))
    rules = FlagRules(profiles, sizes.to_numpy())
    scores, parents = score_clusters(profiles, rules)
    is_assessed = rules.is_assessed & (rules.is_assessed.sum() > 1)
    is_available = {
        "mitochondrial": sample.mitochondrial_fractions is not None,
        "cell_cycle": sample.is_cell_cycle.any(),
        "library_size": sample.library_sizes is not None,
        "doublet": sample.library_sizes is not None,
    }
    unavailable = [flag for flag in GENE_FLAGS if not is_available.get(flag, True)]
    names = np.append(np.array(sizes.index, object), "")
    flag_table = {
        "cluster": names[:-1],
        "flags": [SEPARATOR.join(select_flags(row)) for row in scores],
        "not_assessed": [SEPARATOR.join(unavailable if has_cells else GENE_FLAGS) for has_cells in is_assessed],
        "parent_a": names[parents[:, 0]],
        "parent_b": names[parents[:, 1]],
    }
    drivers = []
    for a, b in zip(sizes.index.get_indexer(borders["a"]), sizes.index.get_indexer(borders["b"]), strict=True):
        if (parents[[a, b]] >= 0).any():
            drivers.append((names[a], names[b], "doublet"))
        elif rules.is_assessed[[a, b]].all():
            drivers.append((names[a], names[b], next(iter(select_flags(rules.score_border(a, b))), "")))
    return pd.DataFrame(flag_table, dtype=object), pd.DataFrame(drivers, columns=["a", "b", "driver"], dtype=object)
