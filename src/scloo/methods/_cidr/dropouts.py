"""CIDR's per-cell dropout candidate thresholds and its global imputation threshold."""

from __future__ import annotations

import numpy as np
from scipy import optimize, special

from scloo._kernels import cidr
from scloo._resampling.fold import Fold
from scloo._utils.types import Floats, Ints
from scloo.methods._cidr.tags import SortedLogTPM, compute_log_tpm

# In counts: the density minimum is searched from the first value to the mode, and the mode from the second value up.
_MINIMUM_SEARCH_START = 3.0
_MODE_SEARCH_START = 8.0
# Above this cell count, all cells use the median threshold of this many cells with the largest library sizes.
MAX_PER_CELL_THRESHOLDS = 2000
# Silverman's rule of thumb: factor * min(SD, IQR / IQR of the standard normal) * n ** exponent.
_SILVERMAN_FACTOR = 0.9
_SILVERMAN_EXPONENT = -0.2
_NORMAL_IQR = 1.34
# The density grid extends this many bandwidths beyond the largest value, as in R's `density`.
_GRID_MARGIN_BANDWIDTHS = 3
# Per-cell thresholds are clipped to these quantiles.
_CLIP_QUANTILES = (0.1, 0.9)
_MIN_EXPRESSED_GENES = 3
_MAX_FUNCTION_EVALUATIONS = 100
_ERROR_HINT = "Check that `counts_layer` holds the counts of all genes, or choose another method."


def compute_bandwidth(values: Floats, n_genes: int) -> float:
    """Return Silverman's bandwidth for a cell's sorted non-zero `values`, padded with zeros to `n_genes`."""
    n_zeros = n_genes - len(values)
    mean = values.sum() / n_genes

    def compute_quantile(probability: float) -> float:
        rank, fraction = divmod(probability * (n_genes - 1), 1)
        below, above = (
            values[index] if index >= 0 else 0.0 for index in (int(rank) - n_zeros, int(rank) - n_zeros + 1)
        )
        return float(below + fraction * (above - below))

    if n_zeros == 0 and values[0] == values[-1]:
        spread = values[0]
    else:
        deviation = np.sqrt((values @ values - n_genes * mean**2) / (n_genes - 1))
        spread = min(deviation, (compute_quantile(0.75) - compute_quantile(0.25)) / _NORMAL_IQR) or deviation
    return float(_SILVERMAN_FACTOR * spread * n_genes**_SILVERMAN_EXPONENT)


class DropoutThresholds:
    """Per-cell minima of the kernel density of log2(TPM + 1), between dropouts and expressed genes."""

    def __init__(self, tags: SortedLogTPM) -> None:
        self._tags = tags
        self._search_starts = compute_log_tpm(
            np.array([_MINIMUM_SEARCH_START, _MODE_SEARCH_START]), tags.totals[:, None]
        )
        # Keyed by the number of expressed genes, which is a minimum's only dependence on the other cells.
        self._minima_cache: dict[int, Floats] = {}

    def compute_thresholds(self, fold: Fold) -> Floats:
        """Return the dropout threshold of each cell of the fold."""
        n_genes = self._tags.count_genes_excluding(fold.removed)
        if fold.n_cells > MAX_PER_CELL_THRESHOLDS:
            deepest = fold.kept[np.argsort(-self._tags.totals[fold.kept], kind="stable")[:MAX_PER_CELL_THRESHOLDS]]
            return np.full(fold.n_cells, np.median(self.find_density_minima(deepest, n_genes)))
        minima = self.find_density_minima(fold.kept, n_genes)
        lowest, highest = np.quantile(minima, _CLIP_QUANTILES)
        return np.asarray(minima.clip(lowest, highest))

    def find_density_minima(self, cells: Ints, n_genes: int) -> Floats:
        """Return the unclipped thresholds of `cells`, given `n_genes` expressed genes in the fold."""
        cached_minima = self._minima_cache.setdefault(n_genes, np.full(self._tags.n_cells, np.nan))
        for cell in cells[np.isnan(cached_minima[cells])]:
            cached_minima[cell] = self._find_density_minimum(cell, n_genes)
        return cached_minima[cells]

    def _find_density_minimum(self, cell: int, n_genes: int) -> float:
        values = self._tags.values[self._tags.get_cell_slice(cell)]
        n_zeros = n_genes - len(values)
        bandwidth = compute_bandwidth(values, n_genes)
        density = np.empty(cidr.N_GRID_POINTS)
        (minimum_start, mode_start) = self._search_starts[cell]
        grid_stop = values[-1] + _GRID_MARGIN_BANDWIDTHS * bandwidth
        if mode_start >= grid_stop:
            raise ValueError(
                f"The cell at position {cell} has no gene with about {_MODE_SEARCH_START:g} counts or more, "
                "so CIDR cannot estimate its dropout threshold. Remove such shallow cells, or choose another method."
            )
        cidr.estimate_density(values, n_zeros, bandwidth, mode_start, grid_stop, density)
        mode = _get_grid_point(mode_start, grid_stop, int(density.argmax()))
        cidr.estimate_density(values, n_zeros, bandwidth, minimum_start, mode, density)
        return _get_grid_point(minimum_start, mode, int(density.argmin()))


def _get_grid_point(start: float, stop: float, index: int) -> float:
    last = cidr.N_GRID_POINTS - 1
    return stop if index == last else start + index * ((stop - start) / last)


def fit_imputation_threshold(n_expressing: Ints, sums: Floats, n_cells: int) -> float:
    """Fit a logistic curve of dropout rate against mean expression, and return its midpoint in log2(TPM + 1).

    `n_expressing` and `sums` hold each gene's count and sum of the values that are not dropout candidates.
    """
    is_expressed = n_expressing > 0
    if is_expressed.sum() < _MIN_EXPRESSED_GENES:
        raise ValueError(f"Fewer than {_MIN_EXPRESSED_GENES} genes exceed CIDR's dropout thresholds. {_ERROR_HINT}")
    means = sums[is_expressed] / n_expressing[is_expressed]
    dropout_rates = 1 - n_expressing[is_expressed] / n_cells

    def compute_residuals(parameters: Floats) -> Floats:
        slope, midpoint = parameters
        return np.asarray(special.expit(slope * (midpoint - means)) - dropout_rates)

    def compute_jacobian(parameters: Floats) -> Floats:
        slope, midpoint = parameters
        rates = special.expit(slope * (midpoint - means))
        derivative = rates * (1 - rates)
        return np.array([derivative * (midpoint - means), derivative * slope])

    start = [1.0, np.round(np.median(means))]
    parameters, *_, status = optimize.leastsq(
        compute_residuals,
        start,
        Dfun=compute_jacobian,
        col_deriv=True,
        full_output=True,
        maxfev=_MAX_FUNCTION_EVALUATIONS,
    )
    if status not in (1, 2, 3, 4) or not np.isfinite(parameters).all():
        raise ValueError(f"CIDR's logistic fit of the dropout rate did not converge. {_ERROR_HINT}")
    return float(parameters[1])
