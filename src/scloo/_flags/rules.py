"""The rule of each flag. A rule returns the fraction of a difference that its cause leaves unexplained."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from scloo._flags.profiles import ClusterProfiles, Difference
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Bools, Ints

# A flag applies below this unexplained fraction. `tests/benchmarks/flags.py` validates them with studies left out.
# It has no labels for "cell_cycle", whose listed genes are only a part of those that follow the cycle. "doublet" is
# above its fitted 0.1, because real clusters of doublets are less pure than injected ones.
MAX_UNEXPLAINED = {"doublet": 0.2, "mitochondrial": 0.5, "library_size": 0.35, "cell_cycle": 0.7, "few_genes": 0.275}
# Smaller clusters have no usable gene variances.
MIN_CELLS = 5
# Library sizes vary by less than these factors between the halves of a typical cell type.
_MIN_LIBRARY_SIZE_RATIO = 2
_MIN_DETECTED_GENES_RATIO = 1.5
# A high mitochondrial fraction is this multiple of the reference's, and exceeds it by this much.
_MIN_MITOCHONDRIAL_RATIO = 2
_MIN_MITOCHONDRIAL_EXCESS = 0.05
# Without the mitochondrial genes, their contribution cannot be removed, and only a larger excess is flagged.
_MIN_UNVERIFIED_MITOCHONDRIAL_EXCESS = 0.15
# A cycling cluster expresses the cell cycle genes at this multiple of the reference's level.
_MIN_CELL_CYCLE_RATIO = 1.1
# Halfway between one cell per library, as on a trajectory, and two.
_MIN_CELLS_PER_DOUBLET = 1.5
# Enough for the genes of an immunoglobulin, a T cell receptor or sex.
N_TOP_GENES = 5
# A gene with this multiple of the mean variance counts half for "few_genes". Noisy genes otherwise hide a clean one.
_VARIANCE_OFFSET_RATIO = 3
# A difference is explained only if it exceeds this many standard errors, which ignore correlations between genes.
_MIN_DIFFERENCE_ERRORS = 3
# A remainder within this many standard errors counts as zero.
_N_REMAINDER_ERRORS = 1
# Of two clusters that differ in depth or in a few genes, the higher or lower one is the anomaly unless it has this
# multiple of the other's cells.
_MAX_ANOMALY_SIZE_RATIO = 3


class FlagRules:
    """Applies the rules to the clusters and borders of a clustering. `sizes` counts all cells of each cluster."""

    def __init__(self, profiles: ClusterProfiles, sizes: Ints) -> None:
        self._profiles = profiles
        self._sizes = sizes
        self.is_assessed: Bools = profiles.sample_sizes >= MIN_CELLS
        self._cycle_levels = np.log1p(profiles.means[:, profiles.is_cell_cycle]).sum(axis=1)
        self._rules: dict[str, Callable[[Difference], float]] = {
            "mitochondrial": self._score_mitochondrial,
            "library_size": self._score_library_size,
            "cell_cycle": self._score_cell_cycle,
            "few_genes": self._score_few_genes,
        }

    def score_cluster(self, cluster: int) -> dict[str, float]:
        """Return the unexplained fraction for each cause but "doublet", against the clusters that lack that cause."""
        is_other = self.is_assessed & (np.arange(len(self._sizes)) != cluster)
        is_comparable = _MAX_ANOMALY_SIZE_RATIO * self._sizes >= self._sizes[cluster]
        is_larger = self._sizes > _MAX_ANOMALY_SIZE_RATIO * self._sizes[cluster]
        scores = dict.fromkeys(self._rules, np.inf)
        for flag, is_reference in (
            ("mitochondrial", self._has_mitochondrial_excess(cluster, slice(None))),
            ("library_size", self._is_shallower(cluster, slice(None)) & is_comparable),
            ("library_size", self._is_shallower(slice(None), cluster) & is_larger),
            ("cell_cycle", self._cycle_levels[cluster] > _MIN_CELL_CYCLE_RATIO * self._cycle_levels),
            ("few_genes", is_comparable),
        ):
            if (is_reference & is_other).any():
                difference = self._profiles.compare(cluster, np.flatnonzero(is_reference & is_other))
                if flag != "few_genes" or self._is_anomalous_side(cluster, difference):
                    scores[flag] = min(scores[flag], self._rules[flag](difference))
        return scores

    def score_border(self, a: int, b: int) -> dict[str, float]:
        """Return the unexplained fraction of the difference between clusters `a` and `b`, by applicable cause."""
        # The order is fixed by the data, so that the result does not depend on the numbering of the clusters.
        a, b = sorted((a, b), key=lambda cluster: (self._sizes[cluster], self._profiles.detected_genes[cluster]))
        difference = self._profiles.compare(a, np.array([b]))
        applies = {
            "mitochondrial": self._has_mitochondrial_excess(a, b) | self._has_mitochondrial_excess(b, a),
            "library_size": self._is_shallower(a, b) | self._is_shallower(b, a),
        }
        return {flag: rule(difference) for flag, rule in self._rules.items() if applies.get(flag, True)}

    def score_doublet(self, cluster: int, is_singlet: Bools) -> tuple[float, tuple[int, int]]:
        """Return the unexplained fraction and the two parents of `cluster`, as a sum of clusters in `is_singlet`.

        The fraction is relative to the difference from the most similar single parent.
        """
        profiles = self._profiles
        depths = profiles.library_sizes
        candidates = np.flatnonzero(is_singlet & self.is_assessed & (depths < depths[cluster]))
        if len(candidates) < 2:
            return np.inf, (-1, -1)
        mixture = profiles.compare(cluster, candidates)
        first = mixture.references[mixture.weights.argmax()]
        # Weighting by dissimilarity skips other parts of the first parent's cell type.
        second = mixture.references[(mixture.weights * (1 - profiles.similarities[first, mixture.references])).argmax()]
        if first == second or depths[cluster] * mixture.average_references(1 / depths) < _MIN_CELLS_PER_DOUBLET:
            return np.inf, (-1, -1)
        single = min(
            (profiles.compare(cluster, np.array([parent])) for parent in {first, second, mixture.references[0]}),
            key=lambda difference: difference.squares.sum(),
        )
        if single.squares.sum() < _MIN_DIFFERENCE_ERRORS * single.compute_standard_error():
            return np.inf, (-1, -1)
        return float(mixture.squares.sum() / single.squares.sum()), (int(min(first, second)), int(max(first, second)))

    def _is_shallower(self, first: int | slice, second: int | slice) -> Bools:
        """Test whether `first` has far fewer counts or detected genes than `second`, beyond sampling error."""
        min_sizes, max_sizes = self._profiles.library_size_bounds
        min_genes, max_genes = self._profiles.detected_genes_bounds
        return np.asarray(
            (_MIN_LIBRARY_SIZE_RATIO * max_sizes[first] < min_sizes[second])
            | (_MIN_DETECTED_GENES_RATIO * max_genes[first] < min_genes[second])
        )

    def _has_mitochondrial_excess(self, first: int, second: int | slice) -> Bools:
        fractions = self._profiles.mitochondrial_fractions
        has_genes = self._profiles.is_mitochondrial.any()
        min_excess = _MIN_MITOCHONDRIAL_EXCESS if has_genes else _MIN_UNVERIFIED_MITOCHONDRIAL_EXCESS
        return np.asarray(
            fractions[first] > np.maximum(_MIN_MITOCHONDRIAL_RATIO * fractions[second], fractions[second] + min_excess)
        )

    def _is_anomalous_side(self, cluster: int, difference: Difference) -> bool:
        """Test whether `cluster` expresses the top genes of `difference`, or is much smaller than its references."""
        top_genes = _find_top_genes(_downweight_noisy_genes(difference))
        is_higher = difference.log_ratios[top_genes] > 0
        squares = difference.squares[top_genes]
        return bool(
            _MAX_ANOMALY_SIZE_RATIO * squares[is_higher].sum() > squares.sum()
            or difference.average_references(self._sizes) > _MAX_ANOMALY_SIZE_RATIO * self._sizes[cluster]
        )

    def _score_library_size(self, difference: Difference) -> float:
        genes = ~self._profiles.is_mitochondrial
        error = difference.compute_standard_error(genes)
        remainder = float(difference.squares[genes].sum()) - _N_REMAINDER_ERRORS * error
        return remainder / max(float(difference.log_squares.sum()), error)

    def _score_mitochondrial(self, difference: Difference) -> float:
        return self._score_library_size(difference) if self._profiles.is_mitochondrial.any() else 0.0

    def _score_cell_cycle(self, difference: Difference) -> float:
        # The top gene does not count, so that one gene alone is never taken for the cell cycle.
        is_top = difference.squares == difference.squares.max()
        return _compute_remainder(difference, self._profiles.is_cell_cycle & ~is_top)

    def _score_few_genes(self, difference: Difference) -> float:
        # A dominant gene shifts the means of all others after the logarithm, and a few cells can before it.
        logged = difference._replace(squares=difference.log_squares, variances=difference.log_variances)
        versions = map(_downweight_noisy_genes, (difference, logged))
        return min(_compute_remainder(version, _find_top_genes(version)) for version in versions)


def select_flags(scores: Mapping[str, float], thresholds: Mapping[str, float] = MAX_UNEXPLAINED) -> list[str]:
    """Return the flags whose `scores` are below `thresholds`, most specific first."""
    flags = [flag for flag, threshold in thresholds.items() if scores.get(flag, np.inf) < threshold]
    if "doublet" in flags:
        return ["doublet"]
    # Mitochondrial and cell cycle genes are few, too.
    is_named = "mitochondrial" in flags or "cell_cycle" in flags
    return [flag for flag in flags if not (flag == "few_genes" and is_named)]


def _find_top_genes(difference: Difference) -> Bools:
    """Return a mask of the `N_TOP_GENES` genes with the largest squares."""
    is_top = np.zeros(len(difference.squares), bool)
    is_top[np.argpartition(-difference.squares, N_TOP_GENES)[:N_TOP_GENES]] = True
    return is_top


def _downweight_noisy_genes(difference: Difference) -> Difference:
    """Return `difference` with less weight on the genes that vary most within the clusters."""
    offset = _VARIANCE_OFFSET_RATIO * difference.variances.mean()
    weights = safe_divide(np.array(offset), difference.variances + offset, 1.0)
    return difference._replace(squares=weights * difference.squares, variances=weights * difference.variances)


def _compute_remainder(difference: Difference, genes: Bools) -> float:
    """Return the fraction of `difference` that lies outside `genes`, or infinity if their part is not significant."""
    explained = float(difference.squares[genes].sum())
    error = difference.compute_standard_error()
    if explained < _MIN_DIFFERENCE_ERRORS * error:
        return np.inf
    remainder = max(float(difference.squares[~genes].sum()) - _N_REMAINDER_ERRORS * error, 0)
    return remainder / (remainder + explained)
