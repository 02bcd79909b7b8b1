"""Projection of two clusters on their regularized Fisher discriminant (LDA), and separation statistics on that axis."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtr, ndtri

from scloo._utils import constants
from scloo._utils.types import Floats, Ints

# The bound on the score of a cut of a unimodal distribution. A Gaussian scores 0.73, and a uniform distribution 1.
_NULL_SCORE = 0.87
# The bound grows with the dominance of the axis, as a distribution can be flatter along a dominant axis.
_DOMINANCE_EXPONENT = 0.24
_MIN_DOMINANCE = 0.5
_MAX_DOMINANCE = 3.5
# In very few dimensions a distribution can be flat along every axis, so the dominance is at least this / n_features.
_LOW_DIMENSION_DOMINANCE = 6
# Small groups score high by chance. The log bound grows by this times sqrt(1 / n_first + 1 / n_second),
_SAMPLING_ERROR_FACTOR = 0.65
# which is a one-sided bound at this confidence level.
_CONFIDENCE_LEVEL = 0.95
_INVERSE_GOLDEN_RATIO = 0.618034


class ProjectedGroup(NamedTuple):
    """The projections of one cluster's points on the discriminant axis."""

    indices: Ints  # of the projected points: the cluster or a subsample of it
    projections: Floats
    n_cells: int  # before subsampling


class DiscriminantProjection(NamedTuple):
    """Two projected clusters, scaled so that the centroid of `first` is near 0 and that of `second` near 1."""

    first: ProjectedGroup
    second: ProjectedGroup
    dominance: float  # centroid distance / root mean square distance of a point to its centroid

    @property
    def _mean_difference(self) -> float:
        return max(float(self.second.projections.mean() - self.first.projections.mean()), 0.0)

    @property
    def standardized_distance(self) -> float:
        """The difference of the mean projections, in pooled standard deviations."""
        first = self.first.projections
        second = self.second.projections
        return float(self._mean_difference / math.sqrt((first.var() + second.var()) / 2 + 1e-12))

    @property
    def _first_fraction(self) -> float:
        return self.first.n_cells / (self.first.n_cells + self.second.n_cells)

    @property
    def information(self) -> float:
        """The log-likelihood per cell that two Gaussians of equal variance gain over one, given the labels."""
        fraction = self._first_fraction
        within = fraction * self.first.projections.var() + (1 - fraction) * self.second.projections.var() + 1e-12
        between = fraction * (1 - fraction) * self._mean_difference**2
        return math.log1p(between / within) / 2

    @property
    def label_entropy(self) -> float:
        """The log-likelihood per cell that the labels cost."""
        fraction = self._first_fraction
        return -(fraction * math.log(fraction) + (1 - fraction) * math.log1p(-fraction))

    @property
    def separation_ratio(self) -> float:
        """`information / label_entropy`, relative to its bound for a cut of a unimodal distribution."""
        n_first = self.first.n_cells
        n_second = self.second.n_cells
        score = self.information / self.label_entropy
        sampling_error_factor = math.exp(_SAMPLING_ERROR_FACTOR * math.sqrt(1 / n_first + 1 / n_second))
        dominance = min(max(self.dominance, _MIN_DOMINANCE), _MAX_DOMINANCE)
        return float(score / (_NULL_SCORE * dominance**_DOMINANCE_EXPONENT * sampling_error_factor))


def compute_separation_pvalue(separation_ratios: Floats, first_sizes: Ints, second_sizes: Ints) -> Floats:
    """Return the p-values of separation ratios, given the sizes of each pair's clusters.

    The log ratio is taken as normal, with the ratio's sampling error factor as its one-sided 95% bound.
    """
    standard_errors = _SAMPLING_ERROR_FACTOR * np.sqrt(1 / first_sizes + 1 / second_sizes) / ndtri(_CONFIDENCE_LEVEL)
    return np.asarray(ndtr(-ndtri(_CONFIDENCE_LEVEL) - np.log(np.maximum(separation_ratios, 1e-9)) / standard_errors))


def project_on_discriminant(points: Floats, first: Ints, second: Ints) -> DiscriminantProjection:
    """Project the rows of `points` at the indices `first` and `second` on the discriminant of the two groups.

    Each point is projected on a discriminant fitted without it; otherwise noise in many dimensions would produce a gap.
    Large groups are subsampled.
    """
    groups = [_subsample_evenly(indices, constants.MAX_PROJECTED_CELLS) for indices in (first, second)]
    samples = [points[indices[: constants.MAX_FIT_CELLS]].astype(np.float64, copy=False) for indices in groups]
    counts = np.array([len(sample) for sample in samples])
    centroids = [sample.mean(axis=0) for sample in samples]
    residuals = np.concatenate([samples[0] - centroids[0], samples[1] - centroids[1]])
    shift = centroids[1] - centroids[0]
    scatter = residuals.T @ residuals
    n_features = points.shape[1]
    variances = np.add.reduceat(_compute_squared_norms(residuals), [0, counts[0]]) / np.maximum(counts - 1, 1)
    dominance = math.sqrt(max(shift @ shift - variances @ (1 / counts), 0) / (variances.mean() or 1))
    ridge = (constants.COVARIANCE_SHRINKAGE + n_features / len(residuals)) * scatter.trace() / n_features + 1e-12 * (
        shift @ shift
    )
    scatter.flat[:: n_features + 1] += ridge or 1
    whitening = lapack.dtrtri(lapack.dpotrf(scatter)[0])[0]
    shift = shift @ whitening
    loo_projections = np.split(_compute_loo_projections(residuals @ whitening, shift, counts), counts[:1])
    direction = whitening @ shift / (shift @ shift or 1)
    projected = [
        ProjectedGroup(
            indices,
            np.concatenate([fitted, (points[indices[constants.MAX_FIT_CELLS :]] - centroids[0]) @ direction]),
            len(members),
        )
        for indices, fitted, members in zip(
            groups, (loo_projections[0], 1 - loo_projections[1]), (first, second), strict=True
        )
    ]
    return DiscriminantProjection(projected[0], projected[1], max(dominance, _LOW_DIMENSION_DOMINANCE / n_features))


def _compute_loo_projections(residuals: Floats, shift: Floats, counts: Ints) -> Floats:
    """Return each point's leave-one-out projection, from 0 at its group's centroid to 1 at the other's.

    `residuals` (n_points, n_features) are deviations from the group centroids, and `shift` (n_features,) is the
    centroid difference, both whitened. `counts` holds the two group sizes. Removing a point shifts its centroid and is
    a rank-one update of the scatter matrix, inverted by the Sherman-Morrison formula.
    """
    inner_products = residuals @ shift * np.repeat([1, -1], counts)
    squared_norms = _compute_squared_norms(residuals)
    centroid_shifts = np.repeat(1 / np.maximum(counts - 1, 1), counts)
    gain = (1 + centroid_shifts) / np.maximum(1 - (1 + centroid_shifts) * squared_norms, 1e-12)
    loo_inner_products = inner_products + centroid_shifts * squared_norms
    lengths = shift @ shift + centroid_shifts * (inner_products + loo_inner_products) + gain * loo_inner_products**2
    return np.asarray(
        (1 + centroid_shifts) * loo_inner_products * (1 + gain * squared_norms) / np.maximum(lengths, 1e-100)
    )


def _compute_squared_norms(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _subsample_evenly(indices: Ints, max_count: int) -> Ints:
    """Return up to `max_count` of `indices`, ordered so that every prefix covers them evenly."""
    if len(indices) <= constants.MAX_FIT_CELLS:
        return indices
    # Golden-ratio steps form a low-discrepancy sequence. A step coprime to the length repeats no index.
    step = round(_INVERSE_GOLDEN_RATIO * len(indices))
    while math.gcd(step, len(indices)) > 1:
        step += 1
    return indices[np.arange(min(max_count, len(indices))) * step % len(indices)]
