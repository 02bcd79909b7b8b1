"""k-medoids clustering of a distance matrix, for several cluster counts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scloo._kernels import pam
from scloo._utils.types import Floats, Ints


def fit_pam(distances: Floats, sizes: Sequence[int]) -> list[Ints]:
    """Return the PAM labels for each cluster count in `sizes`, numbered by first appearance.

    `distances` is square, symmetric, finite and non-negative, with a zero diagonal. The result is deterministic, and
    the labels for one size do not depend on the other sizes.
    """
    if max(sizes) > len(distances):
        raise ValueError(f"max(sizes)={max(sizes)} must be <= the number of cells ({len(distances)}). Lower `sizes`.")
    distances = np.ascontiguousarray(distances, np.float64)
    initial_medoids = np.zeros(max(sizes), np.int64)
    pam.build_medoids(distances, initial_medoids)
    return [_run_swap_phase(distances, initial_medoids[:size].copy()) for size in sizes]


def _run_swap_phase(distances: Floats, medoids: Ints) -> Ints:
    labels = np.zeros(len(distances), np.int32)
    pam.swap_medoids(distances, medoids, labels)
    _, first_cells = np.unique(labels, return_index=True)
    return first_cells.argsort().argsort().astype(np.int32)[labels]
