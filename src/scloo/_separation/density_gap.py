"""A test for a density gap between two clusters, along their discriminant axis."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from scloo._separation.discriminant import DiscriminantProjection
from scloo._utils.types import Floats

SIGNIFICANCE_LEVEL = 0.05
# Density also varies along a trajectory. A gap has less than this fraction of the density of a unimodal distribution.
MAX_GAP_DENSITY_RATIO = 0.3
# The unimodal density is interpolated log-linearly between the peaks, up to this multiple of the lower peak.
_MAX_EXPECTED_RATIO = 5
# Regardless of significance, a gap has at most this fraction of the lower peak's count, plus this many outliers.
_MAX_MINIMUM_FRACTION = 0.15
_N_TOLERATED_OUTLIERS = 3
# Minima that are not deeper than this are not tested.
_MIN_DEPTH = 0.5
# The separation ratio of a smaller cluster is capped at `_MAX_UNCONFIRMED_RATIO`, unless it has a gap.
SMALL_CLUSTER_SIZE = 8
_MAX_UNCONFIRMED_RATIO = 0.8
# The peak window's width in standard deviations of the smaller group, and bounds on the windows between the medians.
_WINDOW_DEVIATIONS = 2.5
_MIN_WINDOW_COUNT = 4
_MAX_WINDOW_COUNT = 50
# Slightly above 0.5: a window can end exactly on the median cell, which rounding must not exclude.
_HALF_WIDTH = 0.50001
# Offsets of the windows around a median, in widths, and relative positions of those between the medians.
_PEAK_OFFSETS = np.linspace(-0.5, 0.5, 5)
_WINDOW_GRID = np.linspace(0, 1, 33)


class DensityMinimum(NamedTuple):
    """Cell counts in two windows: at the lower of the two density peaks, and at the minimum between them."""

    peak_count: float
    minimum_count: float
    depth: float  # 1 - (density at the minimum) / (density at the peak), in [0, 1]
    expected_ratio: float  # minimum_count / peak_count under a unimodal distribution
    peak_density: float  # in cells per distance between the medians

    def compute_pvalue(self, bottleneck_depth: float = 1.0) -> float:
        """Return the p-value for a gap.

        `bottleneck_depth` is the depth along the densest path between the clusters, possibly through other clusters. If
        it is below `depth`, it determines the count at the minimum.
        """
        if (
            min(self.depth, bottleneck_depth) <= _MIN_DEPTH
            or 1 - self.depth > _MAX_MINIMUM_FRACTION + _N_TOLERATED_OUTLIERS / self.peak_count
        ):
            return 1.0
        minimum_count = (
            self.minimum_count
            if bottleneck_depth >= self.depth
            else max(self.minimum_count, (1 - bottleneck_depth) * self.peak_count)
        )
        return float(_compute_binomial_cdf(minimum_count, self.peak_count, self.expected_ratio))


def _compute_binomial_cdf(minimum_count: Floats | float, peak: float, expected_ratios: Floats | float) -> Floats:
    """Return the probability that at most `minimum_count` of the cells of both windows lie in the minimum's.

    Under the null hypothesis, the two windows' rates have the ratio `MAX_GAP_DENSITY_RATIO * expected_ratios`. The
    incomplete beta function extends the binomial CDF to non-integer counts.
    """
    return np.asarray(betainc(peak, minimum_count + 1, 1 / (1 + MAX_GAP_DENSITY_RATIO * expected_ratios)))


def find_density_minimum(projection: DiscriminantProjection) -> DensityMinimum:
    """Return the window between the two groups' medians with the smallest p-value for a gap.

    Windows are scanned over `_WINDOW_GRID`, at widths that grow from that of the peak windows by factors of sqrt(2).
    """
    groups = projection.first, projection.second
    sorted_projections = [np.sort(group.projections) for group in groups]
    start, stop = (float(values[len(values) // 2]) for values in sorted_projections)
    if not stop > start:
        return DensityMinimum(1, 1, 0, 1, min(group.n_cells for group in groups))
    weights = [group.n_cells / len(group.projections) for group in groups]
    smaller = int(groups[1].n_cells < groups[0].n_cells)
    span = stop - start
    width = float(
        np.clip(
            _WINDOW_DEVIATIONS * sorted_projections[smaller].std(), span / _MAX_WINDOW_COUNT, span / _MIN_WINDOW_COUNT
        )
    )

    def count_in_windows(centers: Floats, widths: Floats | float) -> Floats:
        lower = centers - _HALF_WIDTH * widths
        upper = centers + _HALF_WIDTH * widths
        counts = [
            np.searchsorted(values, upper, "right") - np.searchsorted(values, lower) for values in sorted_projections
        ]
        return np.asarray(weights[0] * counts[0] + weights[1] * counts[1])

    peaks = np.maximum([count_in_windows(center + width * _PEAK_OFFSETS, width).max() for center in (start, stop)], 1)
    peak = float(peaks.min())
    width_factors = 2 ** np.arange(0, np.log2(span / width - 1), 0.5)[:, None]
    margins = (1 + width_factors) * width / 2
    centers = start + margins + _WINDOW_GRID * (span - 2 * margins)
    window_counts = count_in_windows(centers, width_factors * width)
    unimodal_counts = peaks[0] * (peaks[1] / peaks[0]) ** ((centers - start) / span)
    expected_ratios = width_factors * np.minimum(unimodal_counts / peak, _MAX_EXPECTED_RATIO)
    density_ratios = window_counts / width_factors / peak
    # Undo the weighting of subsampled groups, so that the test uses the number of cells that were projected.
    scale = weights[smaller]
    p_values = np.where(
        density_ratios < 1 - _MIN_DEPTH, _compute_binomial_cdf(window_counts / scale, peak / scale, expected_ratios), 2
    )
    best = np.unravel_index(np.lexsort([density_ratios.ravel(), p_values.ravel()])[0], density_ratios.shape)
    depth = max(0.0, 1 - float(density_ratios[best]))
    return DensityMinimum(
        peak / scale, float(window_counts[best] / scale), depth, float(expected_ratios[best]), peak * span / width
    )


def compute_separation_ratio(projection: DiscriminantProjection) -> float:
    """Return `projection.separation_ratio`, capped below 1 for a small cluster without a significant gap.

    A few cells of any unimodal distribution lie close together by chance.
    """
    is_unconfirmed = (
        min(projection.first.n_cells, projection.second.n_cells) < SMALL_CLUSTER_SIZE
        and find_density_minimum(projection).compute_pvalue() >= SIGNIFICANCE_LEVEL
    )
    return min(projection.separation_ratio, _MAX_UNCONFIRMED_RATIO) if is_unconfirmed else projection.separation_ratio
