"""External measures, which compare clusters with reference classes on the labeled cells only."""

from __future__ import annotations

import numpy as np

from scloo._geometry.label_matrix import SparseContingency, compute_contingency_table
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Floats
from scloo.metrics._context import FoldContext, FullDataContext


def compute_adjusted_rand_index(full_data: FullDataContext) -> Floats:
    """Return the ARI (Hubert and Arabie 1985) of each clustering with the reference."""
    return full_data.reference_contingency.compute_ari()


def compute_biological_homogeneity(full_data: FullDataContext) -> Floats:
    """Return BHI (Datta and Datta 2006): the mean over clusters of the fraction of same-class cell pairs."""
    contingency = full_data.reference_contingency
    pair_fractions = safe_divide(
        contingency.counts * (contingency.counts - 1), contingency.row_totals * (contingency.row_totals - 1)
    )
    return contingency.sum_per_clustering(pair_fractions) / contingency.first.n_clusters


def compute_biological_stability(fold: FoldContext) -> Floats:
    """Return one fold's term of BSI (after Datta and Datta 2006); NaN if the fold keeps no labeled cell."""
    contingency = fold.contingency
    classes = fold.full_data.reference[fold.kept]
    labeled_cells = np.flatnonzero(classes >= 0)
    if len(labeled_cells) == 0:
        return np.full(len(contingency.first), np.nan)
    if len(labeled_cells) < len(classes):
        contingency = SparseContingency(contingency.first.take(labeled_cells), contingency.second.take(labeled_cells))
        classes = classes[labeled_cells]
    class_sizes = np.bincount(classes)

    # Per entry and class, count the pairs (x, y), x != y, with x in the original cluster and y in the fold cluster.
    pair_counts = (
        compute_contingency_table(contingency.first.cluster_ids, classes)[contingency.row_clusters]
        * compute_contingency_table(contingency.second.cluster_ids, classes)[contingency.column_clusters]
    )
    pair_counts -= compute_contingency_table(contingency.cell_entries, classes)
    pair_fractions = safe_divide(pair_counts, class_sizes * (class_sizes - 1)).sum(axis=1)
    return contingency.sum_per_clustering(
        pair_fractions * contingency.counts / contingency.row_totals
    ) / np.count_nonzero(class_sizes)
