"""Cluster validity measures for plain arrays, computed by the same kernels as in `tl.loo_validate`."""

from scloo.metrics._public import (
    adjusted_rand_index,
    agreement,
    average_distance,
    average_distance_between_means,
    average_non_overlap,
    biological_homogeneity,
    biological_stability,
    connectivity,
    dunn_index,
    evaluate,
    in_group_proportion,
    silhouette_width,
    stability,
)
from scloo.metrics._registry import GROUPS, MEASURES, Measure

__all__ = [
    "GROUPS",
    "MEASURES",
    "Measure",
    "adjusted_rand_index",
    "agreement",
    "average_distance",
    "average_distance_between_means",
    "average_non_overlap",
    "biological_homogeneity",
    "biological_stability",
    "connectivity",
    "dunn_index",
    "evaluate",
    "in_group_proportion",
    "silhouette_width",
    "stability",
]
