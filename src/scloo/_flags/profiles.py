"""Mean expression profiles of clusters, and their comparison with mixtures of other clusters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from scloo._utils.arrays import group_indices_by_label, make_indicator_matrix
from scloo._utils.types import Bools, Floats, Ints

# Only the genes with the highest mean in any cluster are compared. The others add time, but almost no signal.
_MAX_GENES = 4000
# A mixture draws on this many most similar clusters, which keeps the time linear in the number of clusters.
_MAX_REFERENCES = 30
# Relative floor on the eigenvalues of a noise-corrected Gram matrix, which need not be positive definite.
_MIN_EIGENVALUE_RATIO = 1e-6
# The 95% limits of a median, in standard errors of the mean.
_MEDIAN_CONFIDENCE_ERRORS = 2.5
_EPSILON = 1e-6


@dataclass(frozen=True)
class CellSample:
    """Expression values and quality metrics of sampled cells. A metric that is unavailable is `None`."""

    values: sparse.csr_array  # (n_cells, n_genes), not logged, with equal row sums
    library_sizes: Floats | None  # (n_cells,)
    detected_genes: Floats  # (n_cells,)
    mitochondrial_fractions: Floats | None  # (n_cells,), in [0, 1]
    is_mitochondrial: Bools  # (n_genes,)
    is_cell_cycle: Bools  # (n_genes,)

    @cached_property
    def log_values(self) -> sparse.csr_array:
        return self.values.log1p()


class Difference(NamedTuple):
    """The difference between a cluster and a mixture of reference clusters, in log1p units.

    `squares` compares mean expression before the logarithm, whose expectation does not depend on sequencing depth.
    `log_squares` compares means after the logarithm, as a clustering does. Both exclude the sampling variance.
    """

    references: Ints  # (n_references,)
    weights: Floats  # (n_references,), summing to 1
    log_ratios: Floats  # (n_genes,), positive where the cluster is higher
    squares: Floats  # (n_genes,)
    variances: Floats  # (n_genes,), the sampling variances of `log_ratios`
    log_squares: Floats  # (n_genes,)
    log_variances: Floats  # (n_genes,), the sampling variances subtracted from `log_squares`

    def compute_standard_error(self, genes: Bools | slice = slice(None)) -> float:
        """Return the standard error of the sum of `squares[genes]`, for independent genes with equal means."""
        return float(np.sqrt(2 * np.square(self.variances[genes]).sum())) + _EPSILON

    def average_references(self, values: Floats | Ints) -> float:
        """Return the weighted mean over the references of `values`, which has shape (n_clusters,)."""
        return float(self.weights @ values[self.references])


class ClusterProfiles:
    """Per-cluster gene means with their sampling variances, (n_clusters, n_genes), and median quality metrics.

    `labels` has one entry per cell of `sample`, with -1 for cells to ignore.
    """

    def __init__(self, sample: CellSample, labels: Ints, n_clusters: int) -> None:
        self._members = group_indices_by_label(labels + 1, n_clusters + 1)[1:]
        self.sample_sizes = np.array([len(members) for members in self._members])
        indicator = make_indicator_matrix(labels + 1, n_clusters + 1, np.float32).tocsr()[1:]
        averaging = sparse.diags_array(1 / np.maximum(self.sample_sizes, 1).astype(np.float32)) @ indicator
        means = averaging @ sample.values
        genes = np.sort(np.argsort(-means.max(axis=0).toarray().ravel(), kind="stable")[:_MAX_GENES])
        self.means = means[:, genes].toarray()
        self.log_means = (averaging @ sample.log_values)[:, genes].toarray()
        degrees_of_freedom = np.maximum(self.sample_sizes - 1, 1).astype(np.float32)[:, None]
        self.variances, self.log_variances = (
            np.maximum((averaging @ values.power(2))[:, genes].toarray() - mean**2, 0) / degrees_of_freedom
            for values, mean in ((sample.values, self.means), (sample.log_values, self.log_means))
        )
        self.is_mitochondrial = sample.is_mitochondrial[genes]
        self.is_cell_cycle = sample.is_cell_cycle[genes]
        self.library_sizes = self._compute_medians(sample.library_sizes)
        self.detected_genes = self._compute_medians(sample.detected_genes)
        self.mitochondrial_fractions = self._compute_medians(sample.mitochondrial_fractions)
        self.library_size_bounds = self._compute_bounds(sample.library_sizes, self.library_sizes)
        self.detected_genes_bounds = self._compute_bounds(sample.detected_genes, self.detected_genes)
        directions = np.sqrt(self.means * ~self.is_mitochondrial)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + _EPSILON
        self.similarities = directions @ directions.T

    def _compute_medians(self, values: Floats | None) -> Floats:
        """Return the median of the per-cell `values` in each cluster; NaN where there are none."""
        return np.array(
            [np.median(values[cells]) if values is not None and len(cells) else np.nan for cells in self._members]
        )

    def _compute_bounds(self, values: Floats | None, medians: Floats) -> Floats:
        """Return the lower and upper confidence limits, (2, n_clusters), of the `medians` of log-normal `values`."""
        errors = [
            np.log1p(values[cells]).std() / np.sqrt(len(cells)) if values is not None and len(cells) else np.nan
            for cells in self._members
        ]
        return np.asarray(medians * np.exp(_MEDIAN_CONFIDENCE_ERRORS * np.outer([-1, 1], errors)))

    def compare(self, cluster: int, references: Ints) -> Difference:
        """Compare `cluster` with the non-negative combination of `references` that fits it best.

        The coefficients need not sum to 1, so genes that take up much of a library do not shift all the others.
        """
        references = references[np.argsort(-self.similarities[cluster, references], kind="stable")[:_MAX_REFERENCES]]
        target = self.means[cluster]
        means = self.means[references]
        variances = self.variances[references]
        fitted = means[0]
        # The first fit weights genes by the most similar reference, and the second by the first fit.
        for _ in range(2):
            slopes = _compute_log_slopes(target, fitted)
            # A gene that is on in one side only is an outlier, and must not bias the fit of all the others.
            gene_weights = (slopes / (1 + (slopes * (target - fitted)) ** 2)) ** 2 * ~self.is_mitochondrial
            coefficients = _fit_mixture(target, means, variances, gene_weights)
            fitted = coefficients @ means
        slopes = _compute_log_slopes(target, fitted)
        log_ratios = slopes * (target - fitted)
        noise = slopes**2 * (self.variances[cluster] + coefficients**2 @ variances)
        weights = coefficients / coefficients.sum()
        log_noise = self.log_variances[cluster] + weights**2 @ self.log_variances[references]
        log_squares = (self.log_means[cluster] - weights @ self.log_means[references]) ** 2 - log_noise
        return Difference(references, weights, log_ratios, log_ratios**2 - noise, noise, log_squares, log_noise)


def _compute_log_slopes(first: Floats, second: Floats) -> Floats:
    """Return the slope of the secant of log1p between `first` and `second`, elementwise."""
    lower = 1 + np.minimum(first, second)
    increase = np.abs(first - second) / lower + _EPSILON
    return np.asarray(np.log1p(increase) / increase / lower)


def _fit_mixture(target: Floats, means: Floats, variances: Floats, gene_weights: Floats) -> Floats:
    """Return the non-negative coefficients, (n_references,), of the weighted regression of `target` on `means`.

    `target` and `gene_weights` have shape (n_genes,). `means` and their sampling `variances` have shape (n_references,
    n_genes). The variances are subtracted from the Gram matrix; otherwise small clusters would get too little weight.
    """
    weighted = means * gene_weights
    eigenvalues, eigenvectors = np.linalg.eigh(
        (weighted @ means.T).astype(np.float64) - np.diag(variances @ gene_weights)
    )
    roots = np.sqrt(np.maximum(eigenvalues, _MIN_EIGENVALUE_RATIO * max(eigenvalues[-1], _EPSILON)))
    coefficients = nnls(roots[:, None] * eigenvectors.T, eigenvectors.T @ (weighted @ target) / roots, maxiter=1000)[0]
    return np.asarray(coefficients if coefficients.any() else np.eye(len(means))[0], np.float32)
