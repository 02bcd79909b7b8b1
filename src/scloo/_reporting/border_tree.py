"""Trees of a clustering's clusters, with the kind of border at each merge, for `pl.tree` and the HTML report."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scloo._reporting.formatting import get_display_kinds, select_populations
from scloo._store.keys import LEAF_COLUMN
from scloo._store.result import StoredClustering
from scloo._store.validation_result import StoredValidation
from scloo._utils.types import Ints

# Strengths are drawn on a logarithmic axis, which needs a positive lower limit.
_MIN_DISPLAYED_STRENGTH = 0.05


class BorderMerge(NamedTuple):
    """A merge of two branches, each identified by its first cluster, across their weakest border."""

    upper: str
    lower: str
    strength: float
    kind: str  # "untested" if no clusters of the two branches are neighbors


def build_border_tree(
    clustering: StoredClustering, links: Iterable[tuple[str, str, float]] | None = None
) -> tuple[list[str], list[BorderMerge]]:
    """Return the cluster names in leaf order, and the merges in order of increasing strength.

    Each of `links` merges the branches of two clusters at a strength. The default is single linkage of the borders.
    """
    indices = {name: index for index, name in enumerate(select_populations(clustering)["cluster"])}
    borders = clustering.borders.sort_values("strength", kind="stable")
    kinds = list(zip(borders["a"], borders["b"], get_display_kinds(borders), strict=True))
    if links is None:
        links = zip(borders["a"], borders["b"], borders["strength"].clip(_MIN_DISPLAYED_STRENGTH), strict=True)
    branches = {name: [name] for name in indices}
    merges = []
    for first, second, strength in links:
        if branches[first] is not branches[second]:
            upper, lower = sorted((branches[first], branches[second]), key=lambda branch: indices[branch[0]])
            crossing_kinds = (kind for a, b, kind in kinds if {branches[a][0], branches[b][0]} == {upper[0], lower[0]})
            merges.append(BorderMerge(upper[0], lower[0], strength, next(crossing_kinds, "untested")))
            branches |= dict.fromkeys(merged := upper + lower, merged)
    return [leaf for name, branch in branches.items() if branch[0] == name for leaf in branch], merges


def find_leaf_rows(stored: StoredValidation, candidate: str) -> Ints | None:
    """Return each tree leaf's row in the cluster table of `candidate`, or `None` if that is not a cut of the tree."""
    if not (stored.has_labels(LEAF_COLUMN) and stored.has_labels(candidate)):
        return None
    tree = stored.tree
    table, cell_rows = stored.get_original_clusters(candidate)
    cut_labels = tree.compute_labels(len(table))
    # The last element is for the label -1. A cluster whose cells were all dropped keeps the number that the tree gives.
    rows = np.append(np.arange(len(table)), -1)
    rows[cut_labels] = cell_rows
    is_same_partition = (rows[cut_labels] == cell_rows).all() and len(set(rows)) == len(rows) and rows[-1] == -1
    return rows[tree.cluster_leaves(len(table))] if is_same_partition and len(table) <= len(tree.leaf_sizes) else None


def find_tree_links(stored: StoredValidation, clustering: StoredClustering) -> list[tuple[str, str, float]] | None:
    """Return the stored tree as `links` of `build_border_tree`, or `None` if `clustering` is not one of its cuts."""
    if (leaf_rows := find_leaf_rows(stored, clustering.name)) is None:
        return None
    node_clusters = list(clustering.clusters["cluster"].iloc[leaf_rows])
    links = []
    for first, second, height, _ in stored.tree.linkage:
        links.append((node_clusters[int(first)], node_clusters[int(second)], height))
        node_clusters.append(node_clusters[int(first)])
    return links
