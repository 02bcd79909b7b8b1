"""The numbers of clusters at which combinations are compared, and the resolutions that give them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low

from scloo._resampling.fold import Fold
from scloo._utils import constants
from scloo._workflows.validation.candidates import GridSelector
from scloo.methods._base import Method

# Clusterings per size after which the nearest size found is accepted.
_MAX_SEARCH_STEPS = 7
# Outside the resolutions tried so far, a step changes the resolution by a factor within these bounds.
_MIN_STEP_FACTOR = 1.3
_MAX_STEP_FACTOR = 8
# The number of communities grows about as this power of the resolution.
_SIZE_EXPONENT = 0.4


def select_matched_sizes(tree_sizes: Collection[int], max_size: int) -> tuple[int, ...]:
    """Return the tree's size in each embedding, and one size below and one above their median, up to `max_size`."""
    center = median_low(tree_sizes)
    lower = min(center - 1, round(center / constants.MATCHED_SIZE_RATIO))
    upper = max(center + 1, round(center * constants.MATCHED_SIZE_RATIO))
    return tuple(sorted({min(max(size, 2), max_size) for size in [lower, upper, *tree_sizes]}))


@dataclass(frozen=True)
class MatchedGridSelector(GridSelector):
    """Searches the resolutions at which a graph method has `sizes` clusters, or as nearly as it can."""

    sizes: Sequence[int]

    def select_resolutions(self, method: Method, fold: Fold) -> Sequence[float]:
        method.prepare(fold.data)

        def count_clusters(resolution: float) -> int:
            return int(method.cluster(fold, [resolution])[0].max()) + 1

        counts = {1.0: count_clusters(1.0)}
        for size in sorted(self.sizes, key=lambda size: abs(math.log(size / counts[1.0]))):
            for _ in range(_MAX_SEARCH_STEPS):
                if size in counts.values() or (resolution := _propose_resolution(counts, size)) in counts:
                    break
                counts[resolution] = count_clusters(resolution)
        return sorted({_find_nearest_resolution(counts, size) for size in self.sizes})


def _find_nearest_resolution(counts: Mapping[float, int], size: int) -> float:
    """Return the resolution in `counts` whose number of clusters is nearest to `size`; of several, nearest to 1."""
    return min(counts, key=lambda value: (abs(counts[value] - size), counts[value], abs(math.log(value))))


def _propose_resolution(counts: Mapping[float, int], size: int) -> float:
    """Return the next resolution to try for `size` clusters, given the `counts` of clusters at other resolutions."""
    lower = max((resolution for resolution, count in counts.items() if count < size), default=None)
    upper = min((resolution for resolution, count in counts.items() if count > size), default=None)
    if lower and upper:
        fraction = math.log(size / counts[lower]) / math.log(counts[upper] / counts[lower])
        return float(f"{lower * (upper / lower) ** fraction:.3g}")
    nearest = lower or min(counts)
    # The count can stay constant over a wide range, so the step grows with each resolution that gave this count.
    n_repeats = list(counts.values()).count(counts[nearest])
    factor = max(math.exp(abs(math.log(size / counts[nearest])) / _SIZE_EXPONENT), _MIN_STEP_FACTOR) ** n_repeats
    return float(f"{nearest * min(factor, _MAX_STEP_FACTOR) ** (1 if lower else -1):.3g}")
