"""Principal coordinate analysis (PCoA), and CIDR's rule for the number of coordinates."""

from __future__ import annotations

import numpy as np

from scloo._geometry.eigen import compute_eigenpairs_lanczos
from scloo._utils import size_thresholds
from scloo._utils.types import Floats

_DEFAULT_N_COORDINATES = 4
# Eigenvalues are zero below CIDR's absolute tolerance. The relative one covers the rounding error of the zero
# eigenvalue that centering creates.
_ABSOLUTE_TOLERANCE = 1.49e-8
_RELATIVE_TOLERANCE = 1e-12
# Constants of CIDR's elbow rule (Lin et al. 2017), which uses the gaps between consecutive eigenvalues.
_MIN_EIGENVALUES = 5
_LEADING_FRACTION = 0.9
_N_LARGEST_GAPS = 3
# Thresholds on the mean gap, relative to the mean of the largest gaps.
_NO_ELBOW_RATIO = 0.15
_WEAK_ELBOW_RATIO = 0.1
# A gap is large if it is at least the maximum gap divided by this.
_WEAK_ELBOW_DIVISOR = 5
_STRONG_ELBOW_DIVISOR = 10
# The search stops at a longer run of small gaps than this. The limit is lower after `_LAST_EARLY_RANK`.
_MAX_EARLY_RUN_LENGTH = 7
_MAX_LATE_RUN_LENGTH = 3
_LAST_EARLY_RANK = 10
# Lanczos iteration computes at most this many eigenpairs. Results do not depend on it.
_MAX_LEADING_EIGENPAIRS = 24
# An upper bound on the error of an eigenvalue in float32, relative to the largest.
_FLOAT32_TOLERANCE = 1e-5


def compute_coordinates(squared_dissimilarities: Floats, n_comps: int | None) -> Floats:
    """Return at most `n_comps` principal coordinates, or the number that the elbow rule selects if it is `None`."""
    gram = compute_gram_matrix(squared_dissimilarities)
    if len(gram) > size_thresholds.MAX_ORDER_DENSE_EIGENSOLVER:
        n_comps = n_comps or select_n_coordinates_from_leading(gram)
        if n_comps and n_comps <= _MAX_LEADING_EIGENPAIRS:
            return _scale_eigenvectors(*_compute_leading_eigenpairs(gram, n_comps))[1]
    eigenvalues, coordinates = compute_principal_coordinates(gram)
    return coordinates[:, : n_comps or select_n_coordinates(eigenvalues)]


def compute_gram_matrix(squared_dissimilarities: Floats) -> Floats:
    """Return the double-centered matrix of `-squared_dissimilarities / 2`."""
    gram: Floats = squared_dissimilarities.mean(axis=0) - squared_dissimilarities
    gram /= 2
    gram -= gram.mean(axis=1, keepdims=True)
    return gram


def compute_principal_coordinates(gram: Floats) -> tuple[Floats, Floats]:
    """Return the positive eigenvalues (descending) and the `(n_cells, n_eigenvalues)` principal coordinates."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    return _scale_eigenvectors(eigenvalues[::-1], eigenvectors[:, ::-1])


def _compute_leading_eigenpairs(gram: Floats, n_pairs: int) -> tuple[Floats, Floats]:
    return compute_eigenpairs_lanczos(lambda rows: rows @ gram, len(gram), n_pairs, gram.dtype)


def _scale_eigenvectors(eigenvalues: Floats, eigenvectors: Floats) -> tuple[Floats, Floats]:
    """Return the positive ones of the descending `eigenvalues`, and their eigenvectors times their square roots."""
    is_positive = eigenvalues > max(_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE * eigenvalues[0])
    return eigenvalues[is_positive], eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])


def select_n_coordinates(eigenvalues: Floats) -> int:
    """Return the number of coordinates before the first long run of nearly equal eigenvalues (the elbow)."""
    if len(eigenvalues) < _MIN_EIGENVALUES:
        raise ValueError(
            f"CIDR's elbow rule requires at least {_MIN_EIGENVALUES} principal coordinates, but there are "
            f"{len(eigenvalues)}. Use more cells, or set `n_comps`."
        )
    gaps = -np.diff(eigenvalues[: int(_LEADING_FRACTION * len(eigenvalues))])
    mean_gap = gaps.mean()
    mean_largest_gap = np.sort(gaps)[-_N_LARGEST_GAPS:].mean()
    if mean_gap > _NO_ELBOW_RATIO * mean_largest_gap:
        return _DEFAULT_N_COORDINATES
    min_large_gap = gaps.max() / (
        _WEAK_ELBOW_DIVISOR if mean_gap > _WEAK_ELBOW_RATIO * mean_largest_gap else _STRONG_ELBOW_DIVISOR
    )
    return _find_elbow(gaps, float(min_large_gap)) or _DEFAULT_N_COORDINATES


def select_n_coordinates_from_leading(gram: Floats) -> int | None:
    """Return the result of `select_n_coordinates` if the leading eigenvalues of `gram` determine it, else `None`.

    They do if they contain the maximum gap and the elbow, and bound the mean gap below the threshold of a weak elbow.
    """
    leading = _compute_leading_eigenpairs(gram.astype(np.float32), _MAX_LEADING_EIGENPAIRS)[0].astype(np.float64)
    gaps = -np.diff(leading)
    if not _FLOAT32_TOLERANCE * leading[0] < leading[-1] <= gaps.max():
        return None
    # By the Cauchy-Schwarz inequality, at least sum ** 2 / sum of squares of the other eigenvalues are positive.
    remaining_sum = max(0, np.trace(gram) - leading.sum())
    remaining_squares = max(np.vdot(gram, gram) - leading @ leading, 0) + _FLOAT32_TOLERANCE * leading[0] ** 2
    min_gap_count = int(_LEADING_FRACTION * (len(leading) + int(remaining_sum**2 / remaining_squares))) - 1
    mean_largest_gap = np.sort(gaps)[-_N_LARGEST_GAPS:].mean()
    if min_gap_count < len(gaps) or leading[0] / min_gap_count > _WEAK_ELBOW_RATIO * mean_largest_gap:
        return None
    return _find_elbow(gaps, gaps.max() / _STRONG_ELBOW_DIVISOR)


def _find_elbow(gaps: Floats, min_large_gap: float) -> int | None:
    """Return the number of coordinates before the first long run of `gaps` < `min_large_gap`, or `None` without one."""
    elbow = 0
    for rank, gap in enumerate(gaps, start=2):
        if gap >= min_large_gap:
            elbow = rank - 1
        elif rank - elbow > (_MAX_LATE_RUN_LENGTH if rank > _LAST_EARLY_RANK else _MAX_EARLY_RUN_LENGTH):
            return elbow if elbow > 1 else _DEFAULT_N_COORDINATES
    return None
