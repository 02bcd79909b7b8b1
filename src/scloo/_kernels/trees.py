"""Cuts of a SciPy linkage tree."""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel
from scloo._utils.types import Floats, Ints


@kernel
def cut_linkage(tree: Floats, sizes: Ints) -> Ints:
    """Return labels (n_sizes, n_leaves) for each cluster count in `sizes`, numbered by first appearance."""
    n_leaves = len(tree) + 1
    labels = np.empty((len(sizes), n_leaves), np.int32)
    roots = np.empty(2 * n_leaves - 1, np.int64)
    root_labels = np.empty(2 * n_leaves - 1, np.int32)
    for size_index in range(len(sizes)):
        for node in range(2 * n_leaves - 1):
            roots[node] = node
            root_labels[node] = -1
        for merge in range(n_leaves - sizes[size_index] - 1, -1, -1):
            roots[int(tree[merge, 0])] = roots[int(tree[merge, 1])] = roots[n_leaves + merge]
        n_clusters = 0
        for leaf in range(n_leaves):
            if root_labels[roots[leaf]] < 0:
                root_labels[roots[leaf]] = n_clusters
                n_clusters += 1
            labels[size_index, leaf] = root_labels[roots[leaf]]
    return labels
