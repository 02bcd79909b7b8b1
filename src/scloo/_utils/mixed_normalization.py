"""Detection of samples that were log-normalized to different totals, or with different bases, and concatenated."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from scloo._utils.types import Floats, Matrix

# Relative tolerance on equal totals of float32 values.
_TOTAL_TOLERANCE = 1e-4
# This many distinct cells with one total identify a normalization target; small integer totals also coincide by chance.
_MIN_GROUP_SIZE = 8
_MIN_TOTAL = 100
# Fraction of cells that the targets must explain.
_MIN_COVERAGE = 0.8
# Targets within this factor shift values by less than the usual variation of depth within one sample does.
_MAX_TOTAL_RATIO = 2
# A matrix with larger values is not log-transformed.
_MAX_LOG_VALUE = 30


class MixedNormalization(NamedTuple):
    """The logarithm base and the linear total of each cell; NaN for cells that match no target."""

    bases: Floats
    totals: Floats


def find_mixed_normalization(matrix: Matrix) -> MixedNormalization | None:
    """Return each cell's normalization if they conflict, else `None`. `matrix` must hold all normalized genes."""
    if matrix.min() < 0 or matrix.max() > _MAX_LOG_VALUE:
        return None
    rows = sparse.csr_array(matrix, dtype=np.float64)
    log_sums = rows.sum(axis=1)
    bases, totals = np.full((2, rows.shape[0]), np.nan)
    group_sizes = np.zeros(rows.shape[0])
    for base in (math.e, 2, 10):
        sums = (rows * math.log(base)).expm1().sum(axis=1)
        order = np.argsort(sums)
        for group in np.split(order, 1 + np.flatnonzero(np.diff(sums[order]) > _TOTAL_TOLERANCE * sums[order[1:]])):
            if len(set(log_sums[group])) >= _MIN_GROUP_SIZE and sums[group[0]] >= _MIN_TOTAL:
                # Similar cells also have equal totals by chance in a wrong base, so each joins its largest group.
                cells = group[group_sizes[group] < len(group)]
                group_sizes[cells] = len(group)
                bases[cells] = base
                totals[cells] = sums[cells]
    is_matched = ~np.isnan(bases)
    if is_matched.mean() < _MIN_COVERAGE:
        return None
    is_mixed = np.ptp(bases[is_matched]) > 0 or np.nanmax(totals) > _MAX_TOTAL_RATIO * np.nanmin(totals)
    return MixedNormalization(bases, totals) if is_mixed else None
