"""Presence of clusters in batches, and confounding of borders with batches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp, rel_entr

from scloo._geometry.label_matrix import compute_contingency_table
from scloo._separation.discriminant import DiscriminantProjection
from scloo._utils.types import Bools, Floats, Ints

# A cluster is present in a batch if it has at least this fraction of its expected count there,
_MIN_EXPECTED_FRACTION = 0.1
# and at least this many cells, unless fewer are expected.
_MIN_PRESENT_CELLS = 2
# A batch with fewer expected cells of a cluster lacks it by chance with probability above exp(-5), or 0.7%.
MIN_INFORMATIVE_CELLS = 5
# Pooled small batches are held to the same error rate as a single batch at that limit.
_POOLED_SIGNIFICANCE = np.exp(-MIN_INFORMATIVE_CELLS)
# A border is confounded with batches if at most this fraction of each side is in batches that contain both sides,
_MAX_SHARED_FRACTION = 0.25
# and cluster and batch are associated at this level.
_SIGNIFICANCE = 0.001
# Grid over which the Chernoff bound is minimized. Every exponent gives a valid bound.
_EXPONENTS = np.geomspace(0.02, 8, 24)
# A border replicates in a batch if the distance there is at least this fraction of the overall distance,
_MIN_REPLICATED_DISTANCE_RATIO = 0.7
# within this many standard errors.
_N_STANDARD_ERRORS = 2


class BatchContingency:
    """The contingency table of clusters (rows) by batches, with its expected counts under independence."""

    def __init__(self, counts: Ints) -> None:
        self.counts = counts
        self.expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())
        self.is_present: Bools = (counts > 0) & (
            counts >= np.maximum(_MIN_EXPECTED_FRACTION * self.expected, np.minimum(self.expected, _MIN_PRESENT_CELLS))
        )

    def find_disjoint_pairs(self) -> Bools:
        """Return a square mask of the pairs of clusters that have few cells in batches that contain both."""
        shared_counts = (self.counts * self.is_present) @ self.is_present.T.astype(np.float64)
        is_disjoint = shared_counts <= _MAX_SHARED_FRACTION * self.counts.sum(axis=1, keepdims=True)
        return np.asarray(is_disjoint & is_disjoint.T)

    def is_associated(self, a: int, b: int) -> bool:
        """Test whether clusters `a` and `b` differ significantly in their batches."""
        return compute_association_pvalue(self.counts[[a, b]]) < _SIGNIFICANCE

    def are_groups_confounded(self, first: Sequence[int], second: Sequence[int]) -> bool:
        """Test whether the unions of the clusters `first` and `second` are a disjoint and associated pair."""
        pair = np.array([self.counts[list(clusters)].sum(axis=0) for clusters in (first, second)])
        table = BatchContingency(np.vstack([pair, self.counts.sum(axis=0) - pair.sum(axis=0)]))
        return bool(table.find_disjoint_pairs()[0, 1] and table.is_associated(0, 1))

    @classmethod
    def from_labels(cls, labels: Ints, batch_codes: Ints) -> BatchContingency:
        """Count the cells by `labels` (-1 if missing) and `batch_codes`, both of shape (n_cells,)."""
        shape = (int(labels.max()) + 2, int(batch_codes.max()) + 1)
        return cls(compute_contingency_table(labels + 1, batch_codes, shape)[1:])

    def find_absent(self) -> Bools:
        """Return, as clusters by batches, where a batch lacks a cluster significantly.

        A batch with `MIN_INFORMATIVE_CELLS` expected cells is judged individually. Smaller batches are pooled, and
        those without the cluster are absent if the pool as a whole lacks it.
        """
        is_small = self.expected < MIN_INFORMATIVE_CELLS
        batch_sizes = self.counts.sum(axis=0)
        is_absent: Bools = ~self.is_present & ~is_small
        for cluster, counts in enumerate(self.counts):
            is_pooled = is_small[cluster]
            if (is_pooled & ~self.is_present[cluster]).any() and _is_depleted(counts, batch_sizes, is_pooled):
                is_absent[cluster] |= is_pooled & ~self.is_present[cluster]
        return is_absent


def _is_depleted(counts: Ints, batch_sizes: Ints, is_pooled: Bools) -> bool:
    """Test whether a cluster occurs in fewer of the pooled batches than random assignment of its cells predicts.

    All arguments have one entry per batch: the cluster's cells, all cells, and membership of the pool. Occupancy
    indicators are negatively associated, so the binomial Chernoff bound on their sum is a valid p-value.
    """
    from scipy.stats import hypergeom  # slow to import, and not needed in worker processes

    sizes = batch_sizes[is_pooled]
    pool_size = int(is_pooled.sum())
    expected = np.clip(1 - hypergeom.pmf(0, batch_sizes.sum(), counts.sum(), sizes).mean(), 0, 1)
    observed = np.count_nonzero(counts[is_pooled]) / pool_size
    divergence = rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)
    return bool(observed < expected and np.exp(-pool_size * divergence) < _POOLED_SIGNIFICANCE)


def compute_association_pvalue(pair: Ints) -> float:
    """Bound the permutation p-value of the G statistic of `pair`, the cell counts of 2 clusters by batches.

    The chi-squared approximation fails when batches hold few cells. This Chernoff bound holds for any table: it uses
    the exact moment generating function under independent binomial counts, divided by the probability of the observed
    cluster size, since conditioning on that size gives the permutation distribution.
    """
    from scipy.stats import binom  # slow to import, and not needed in worker processes

    batch_sizes = pair.sum(axis=0)
    cell_count = pair.sum()
    first_count = pair[0].sum()
    if first_count in (0, cell_count):
        return 1.0
    fraction = first_count / cell_count

    def compute_deviance(counts: Ints, size: Ints) -> Floats:
        return np.asarray(rel_entr(counts, size * fraction) + rel_entr(size - counts, size * (1 - fraction)))

    log_bounds = -_EXPONENTS * compute_deviance(pair[0], batch_sizes).sum()
    for size, batch_count in zip(*np.unique(batch_sizes, return_counts=True), strict=True):
        counts = np.arange(size + 1)
        terms = binom.logpmf(counts, size, fraction) + np.outer(_EXPONENTS, compute_deviance(counts, size))
        log_bounds += batch_count * logsumexp(terms, axis=1)
    return float(np.exp(min(log_bounds.min() - binom.logpmf(first_count, cell_count, fraction), 0)))


def find_contradicting_batches(projection: DiscriminantProjection, batch_codes: Ints, n_batches: int) -> Bools:
    """Return a mask, of shape (n_batches,), of the batches in which a border does not replicate.

    Such a batch has cells in both groups, and their mean projections are significantly closer than those of all cells.
    `batch_codes` has one entry per point.
    """
    counts, means, variances = np.zeros((3, 2, n_batches))
    for row, (cells, projections, _) in enumerate((projection.first, projection.second)):
        batches = batch_codes[cells]
        counts[row] = np.bincount(batches, minlength=n_batches)
        means[row] = np.bincount(batches, projections, n_batches) / np.maximum(counts[row], 1)
        variances[row] = projections.var()
    standard_errors: Floats = np.sqrt((variances / np.maximum(counts, 1)).sum(axis=0))
    overall_distance = projection.second.projections.mean() - projection.first.projections.mean()
    return np.asarray(
        (counts.min(axis=0) > 0)
        & (
            means[1] - means[0] + _N_STANDARD_ERRORS * standard_errors
            < _MIN_REPLICATED_DISTANCE_RATIO * overall_distance
        )
    )
