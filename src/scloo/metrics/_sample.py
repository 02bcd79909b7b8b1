"""Stratified cell samples, from which distance-based measures are estimated on large datasets."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scloo._geometry.label_matrix import LabelMatrix
from scloo._utils import size_thresholds
from scloo._utils.arrays import group_indices_by_label, safe_divide
from scloo._utils.types import Array, Bools, Floats, Ints

SAMPLE_SIZE = 10_000
MIN_SAMPLES_PER_CLUSTER = 50


def is_estimated(n_cells: int) -> bool:
    """Return whether the distance-based measures of `n_cells` cells are estimated from a sample."""
    return n_cells > size_thresholds.MAX_CELLS_EXACT_MEASURES


class Estimate(NamedTuple):
    """A value per clustering, and its standard error."""

    value: Floats
    error: Floats


class CellSample:
    """A subset of the cells of `population`, with estimators of population means.

    `cells` holds ascending indices. `is_drawn` (n_clusterings, n_sampled) marks the cells in the sample of each
    clustering; `None` means that all cells are included and the estimates are exact.
    """

    def __init__(self, population: LabelMatrix, cells: Ints, is_drawn: Bools | None = None) -> None:
        self.population = population
        self.cells = cells
        self._is_drawn = is_drawn
        self.label_matrix = population if len(cells) == population.n_cells else population.take(cells)

    @classmethod
    def from_all_cells(cls, population: LabelMatrix) -> CellSample:
        """Return the sample that contains the entire `population`."""
        return cls(population, np.arange(population.n_cells))

    @classmethod
    def draw_stratified(cls, population: LabelMatrix) -> CellSample:
        """Sample each cluster in proportion to its size, with a quota of at least `MIN_SAMPLES_PER_CLUSTER`.

        All clusterings use one permutation, so their samples largely overlap, but no clustering affects the sample of
        another.
        """
        # Use a dedicated seed: with seed 0, the first fold of a run would hold out exactly the sampled cells.
        permutation = np.random.default_rng(list(b"sample")).permutation(population.n_cells)
        samples = []
        for clusters, offset in zip(population.cluster_ids, population.offsets, strict=False):
            labels = clusters[permutation] - offset
            quotas = np.maximum(np.bincount(labels) * SAMPLE_SIZE // len(labels), MIN_SAMPLES_PER_CLUSTER)
            strata = group_indices_by_label(labels, len(quotas))
            selected = [members[:quota] for members, quota in zip(strata, quotas, strict=True)]
            samples.append(permutation[np.concatenate(selected)])
        cells = np.unique(np.concatenate(samples))
        return cls(population, cells, np.array([np.isin(cells, sample) for sample in samples]))

    def restrict_to_fold(self, kept: Ints, population: LabelMatrix) -> tuple[CellSample, Ints]:
        """Return the sample restricted to the `kept` cells, labeled by `population`, and its rows in this sample."""
        if self._is_drawn is None:
            return CellSample.from_all_cells(population), kept
        _, rows, cells = np.intersect1d(self.cells, kept, assume_unique=True, return_indices=True)
        return CellSample(population, cells, self._is_drawn[:, rows]), rows

    def estimate_weighted_sum(self, values: Array, weights: Array) -> Estimate:
        """Estimate the sum of the cluster means of `values` (n_clusterings, n_sampled), weighted by `weights`."""
        return self._estimate_total(values, weights)[0]

    def estimate_mean(self, values: Array) -> Estimate:
        """Estimate the population mean of `values` (n_clusterings, n_sampled), omitting unsampled clusters."""
        if self._is_drawn is None:
            return Estimate(values.mean(axis=1), np.zeros(len(values)))
        (total, error), is_covered = self._estimate_total(values, self.population.cluster_sizes)
        n_covered = self.population.sum_per_clustering(self.population.cluster_sizes * is_covered)
        return Estimate(safe_divide(total, n_covered, np.nan), safe_divide(error, n_covered, np.nan))

    def _estimate_total(self, values: Array, weights: Array) -> tuple[Estimate, Bools]:
        """Return the stratified estimate of a weighted sum of cluster means, and a mask of the sampled clusters.

        `values` has shape (n_clusterings, n_sampled); `weights` has one entry per cluster of all clusterings. The
        standard error includes the finite population correction (Cochran 1977, chapter 5).
        """
        population = self.population
        clusters = self.label_matrix.cluster_ids
        if self._is_drawn is None:
            means = safe_divide(np.bincount(clusters.ravel(), values.ravel(), len(weights)), population.cluster_sizes)
            total = population.sum_per_clustering(weights * means)
            return Estimate(total, np.zeros(len(population))), population.cluster_sizes > 0
        clusters = clusters[self._is_drawn]
        values = values[self._is_drawn]
        counts = np.bincount(clusters, minlength=len(weights))
        means = safe_divide(np.bincount(clusters, values, len(weights)), counts)
        squared_deviations = np.bincount(clusters, (values - means[clusters]) ** 2, len(weights))
        variances = safe_divide(squared_deviations, counts * (counts - 1)) * (
            1 - safe_divide(counts, population.cluster_sizes)
        )
        error = np.sqrt(population.sum_per_clustering(weights**2 * variances))
        return Estimate(population.sum_per_clustering(weights * means), error), counts > 0
