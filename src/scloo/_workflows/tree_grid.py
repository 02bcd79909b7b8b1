"""Default sizes and resolutions that follow the tree's number of clusters."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from scloo._resampling.fold import Fold
from scloo._workflows.parameter_grid import DEFAULT_RESOLUTIONS, EXTENDED_RESOLUTIONS, make_size_grid
from scloo._workflows.ranking.alternatives import find_level_sizes
from scloo._workflows.validation.candidates import GridSelector
from scloo.methods._base import Method
from scloo.methods._tree import Tree
from scloo.methods._tuning import TREE_RESOLUTIONS

# Among the default methods, Leiden starts from the resolutions that analysts usually try,
_USUAL_RESOLUTIONS = (0.5, 1.0)
# and tries at most this many more to match the tree's number of clusters, each within a factor of the last.
_MAX_SEARCH_STEPS = 3
_MAX_STEP_FACTOR = 8
# With `methods`, the default sizes reach twice the tree's number of clusters, and at least this.
_MIN_LARGEST_SIZE = 10


def select_tree(methods: Mapping[str, Method]) -> Tree:
    """Return the tree that sets the number of clusters: the only one in `methods`, else the default."""
    trees = [method for method in methods.values() if isinstance(method, Tree)]
    return trees[0] if len(trees) == 1 else Tree()


class TreeGridSelector(GridSelector):
    """Spends the default methods on the sizes that can be recommended, and gives other methods a full grid."""

    def count_tree_clusters(self, fold: Fold, resolution: float = 1) -> int:
        """Return the tree's number of clusters at `resolution`, given a fold of all cells."""
        tree = select_tree(self.config.methods)
        tree.prepare(fold.data)
        return tree.get_tree(fold).count_clusters(resolution)

    def select_tree_size(self, fold: Fold) -> int:
        return self.count_tree_clusters(fold)

    def select_sizes(self, fold: Fold) -> Sequence[int]:
        n_clusters = self.count_tree_clusters(fold)
        if self.config.are_default_methods:
            level_sizes = [self.count_tree_clusters(fold, resolution) for resolution in TREE_RESOLUTIONS]
            sizes = [find_level_sizes(level_sizes, n_clusters).get("coarser", n_clusters)]
        else:
            sizes = make_size_grid(max(2 * n_clusters, _MIN_LARGEST_SIZE))
        return sorted({min(max(size, 2), self.config.split_plan.min_fold_size) for size in [n_clusters, *sizes]})

    def select_resolutions(self, method: Method, fold: Fold) -> Sequence[float]:
        n_clusters = self.count_tree_clusters(fold)
        method.prepare(fold.data)
        resolutions = _USUAL_RESOLUTIONS if self.config.are_default_methods else DEFAULT_RESOLUTIONS
        sizes = _count_communities(method, fold, resolutions)
        if not self.config.are_default_methods:
            for resolution in EXTENDED_RESOLUTIONS:
                if max(sizes.values()) < n_clusters:
                    sizes |= _count_communities(method, fold, [resolution])
            return sorted(sizes)
        for _ in range(_MAX_SEARCH_STEPS):
            if n_clusters > 1 and n_clusters not in sizes.values():
                sizes |= _count_communities(method, fold, [_predict_resolution(sizes, n_clusters)])
        return sorted(sizes)


def _count_communities(method: Method, fold: Fold, resolutions: Sequence[float]) -> dict[float, int]:
    clusterings = method.cluster(fold, resolutions)
    return {resolution: int(labels.max()) + 1 for resolution, labels in zip(resolutions, clusterings, strict=True)}


def _predict_resolution(sizes: Mapping[float, int], n_clusters: int) -> float:
    """Return a resolution, to two digits, that is likely to give `n_clusters`, from the `sizes` at others."""
    lower = max((resolution for resolution, size in sizes.items() if size < n_clusters), default=None)
    upper = min((resolution for resolution, size in sizes.items() if size > n_clusters), default=None)
    if lower and upper:
        fraction = math.log(n_clusters / sizes[lower]) / math.log(sizes[upper] / sizes[lower])
        resolution = lower * (upper / lower) ** fraction
    else:
        nearest = lower or min(sizes)
        # The number of communities grows about as the cube root of the resolution.
        factor = (n_clusters / sizes[nearest]) ** 3
        resolution = nearest * min(max(factor, 1 / _MAX_STEP_FACTOR), _MAX_STEP_FACTOR)
    return float(f"{resolution:.2g}")
