"""Agglomerative clustering, with trees stored as SciPy linkage matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.cluster import hierarchy

from scloo._kernels import linkage as kernels
from scloo._kernels import trees
from scloo._utils.types import Floats, Ints

# The Lance-Williams rule of each linkage, and whether it applies to squared distances.
_UPDATE_RULES = {
    "complete": (kernels.COMPLETE, False),
    "average": (kernels.AVERAGE, False),
    "centroid": (kernels.CENTROID, True),
    "ward": (kernels.WARD, True),
    "ward.D": (kernels.WARD, False),
}
LINKAGES = ("single", *_UPDATE_RULES)
# The kernel marks merged clusters with infinity, so no update may overflow.
_MAX_DISTANCE = 1e140


def build_linkage(distances: Floats, linkage: str) -> Floats:
    """Return the linkage matrix of condensed, non-negative float64 `distances`, which are overwritten.

    Ties are resolved as in R's `hclust`, except for single linkage, which uses SciPy's faster minimum spanning tree.
    """
    if not (max_distance := distances.max(initial=0)) < _MAX_DISTANCE:
        raise ValueError(
            f"The maximum distance between cells ({max_distance:g}) must be < {_MAX_DISTANCE:g} to avoid overflow. "
            "Log or scale the data."
        )
    if linkage == "single":
        return np.asarray(hierarchy.linkage(distances, "single"))
    rule, is_squared = _UPDATE_RULES[linkage]
    tree = np.empty((math.isqrt(2 * len(distances)), 4))
    kernels.compute_linkage(np.square(distances, out=distances) if is_squared else distances, rule, tree)
    if is_squared:
        tree[:, 2] = np.sqrt(tree[:, 2])
    return tree


def cut_linkage(tree: Floats, sizes: Sequence[int]) -> list[Ints]:
    """Return the labels for each cluster count in `sizes`, numbered by first appearance."""
    if max(sizes) > len(tree) + 1:
        raise ValueError(f"max(sizes)={max(sizes)} must be <= the number of cells ({len(tree) + 1}). Lower `sizes`.")
    return list(trees.cut_linkage(tree, np.asarray(sizes, np.int64)))
