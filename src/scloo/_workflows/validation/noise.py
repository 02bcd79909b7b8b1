"""Handling of cells that a clusterer labels as noise."""

from __future__ import annotations

import numpy as np

from scloo._resampling.fold import Fold
from scloo._utils.types import Ints
from scloo.methods._reductions import PCA


def assign_noise_cells(fold: Fold, labels: Ints) -> Ints:
    """Return `labels` with each noise cell (negative label) assigned to the cluster of its nearest non-noise cell.

    Noise is not a cluster. Dropping it would exempt the hardest cells from the measures, and would create a density gap
    at every border. If all cells are noise, they form one cluster.
    """
    is_noise = labels < 0
    if not is_noise.any() or is_noise.all():
        return np.maximum(labels, 0)
    from sklearn.metrics import pairwise_distances_argmin

    points = PCA().embed(fold)
    assigned = labels.copy()
    nearest = pairwise_distances_argmin(points[is_noise], points[~is_noise], metric=fold.data.graph_metric)
    assigned[is_noise] = labels[~is_noise][nearest]
    return assigned
