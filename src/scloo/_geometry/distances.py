"""Distance metrics. Each consists of a per-cell transform and a pairwise kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from scloo._kernels import distances
from scloo._utils.types import Array, Floats, Ints


class TransformedPoints(NamedTuple):
    """Coordinates (n_cells, n_features) after a metric's transform, and their squared norms (n_cells,)."""

    coordinates: Array
    squared_norms: Floats

    def take(self, cells: slice | Ints) -> TransformedPoints:
        return TransformedPoints(self.coordinates[cells], self.squared_norms[cells])


class Metric(NamedTuple):
    """A distance metric: `compute_pairwise` maps two outputs of `transform` to distances (n_left, n_right)."""

    transform: Callable[[Floats], TransformedPoints]
    compute_pairwise: Callable[[TransformedPoints, TransformedPoints], Floats]


def _attach_norms(coordinates: Floats) -> TransformedPoints:
    return TransformedPoints(np.ascontiguousarray(coordinates), np.einsum("ij,ij->i", coordinates, coordinates))


def _check_nonzero_spread(spreads: Floats, description: str) -> None:
    """Raise if any of the per-cell `spreads` is 0. `description` describes those cells in the message."""
    if not spreads.all():
        raise ValueError(
            f"`metric`: {np.sum(spreads == 0)} cell(s), the first at position {spreads.argmin()}, are {description}, "
            "so their correlation with other cells is undefined. Remove them, or use metric='euclidean'."
        )


def center_points(points: Floats) -> TransformedPoints:
    """Center the columns, which minimizes cancellation in distances computed from inner products."""
    return _attach_norms(points - points.mean(axis=0))


def _pad_features(points: Floats) -> TransformedPoints:
    """Zero-pad the features to a multiple of 4, as the Manhattan kernel requires."""
    return _attach_norms(np.pad(points, ((0, 0), (0, -points.shape[1] % 4))))


def _normalize_rows(points: Floats, description: str = "all zero", out: Floats | None = None) -> TransformedPoints:
    """Scale the rows so that their squared Euclidean distance is 1 - cosine similarity."""
    norms = np.einsum("ij,ij->i", points, points)
    _check_nonzero_spread(norms, description)
    scaled = np.divide(points, np.sqrt(2 * norms)[:, None], out=out)
    scaled -= scaled.mean(axis=0)
    return _attach_norms(scaled)


def _standardize_rows(points: Floats) -> TransformedPoints:
    # Subtracting each row's first value makes a constant row exactly zero.
    shifted = points - points[:, :1]
    shifted -= shifted.mean(axis=1, keepdims=True)
    return _normalize_rows(shifted, "constant", out=shifted)


def _compute_ranks(points: Floats) -> tuple[Ints, Floats]:
    """Return the dense ranks and the average ranks within each row."""
    levels = np.empty(points.shape, np.int32)
    ranks = np.empty(points.shape)
    distances.compute_ranks(points, points.argsort(axis=1), levels, ranks)
    return levels, ranks


def _standardize_ranks(points: Floats) -> TransformedPoints:
    return _standardize_rows(_compute_ranks(points)[1])


def _compute_dense_ranks(points: Floats) -> TransformedPoints:
    """Return dense ranks, with each row's number of untied pairs as its squared norm (for Kendall's tau-b)."""
    levels = _compute_ranks(points)[0]
    n_untied_pairs = np.array([(points.shape[1] ** 2 - np.square(np.bincount(row)).sum()) / 2 for row in levels])
    _check_nonzero_spread(n_untied_pairs, "constant")
    return TransformedPoints(levels, n_untied_pairs)


def compute_squared_euclidean(left: TransformedPoints, right: TransformedPoints, *, root: bool = False) -> Floats:
    """Return squared Euclidean distances (n_left, n_right), or their square roots if `root`."""
    tile: Floats = left.coordinates @ right.coordinates.T
    distances.convert_products_to_distances(tile, *left, *right, root)
    return tile


def _compute_absolute_correlation_distance(left: TransformedPoints, right: TransformedPoints) -> Floats:
    """Return 1 - |r|, for points whose squared Euclidean distance is 1 - r."""
    tile = compute_squared_euclidean(left, right)
    np.minimum(tile, 2 - tile, out=tile)
    return np.abs(tile, out=tile)


def _compute_manhattan(left: TransformedPoints, right: TransformedPoints) -> Floats:
    tile = np.empty((len(left.squared_norms), len(right.squared_norms)))
    distances.compute_manhattan(left.coordinates, right.coordinates, tile)
    return tile


def _compute_kendall(left: TransformedPoints, right: TransformedPoints) -> Floats:
    tile = np.empty((len(left.squared_norms), len(right.squared_norms)))
    distances.compute_concordance(left.coordinates, right.coordinates, tile)
    return np.asarray(1 - tile / np.sqrt(np.outer(left.squared_norms, right.squared_norms)))


METRICS = {
    "euclidean": Metric(center_points, partial(compute_squared_euclidean, root=True)),
    "manhattan": Metric(_pad_features, _compute_manhattan),
    "correlation": Metric(_standardize_rows, compute_squared_euclidean),
    "abs_correlation": Metric(_standardize_rows, _compute_absolute_correlation_distance),
    "spearman": Metric(_standardize_ranks, compute_squared_euclidean),
    "cosine": Metric(_normalize_rows, compute_squared_euclidean),
    "abs_cosine": Metric(_normalize_rows, _compute_absolute_correlation_distance),
    "kendall": Metric(_compute_dense_ranks, _compute_kendall),
}
METRIC_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "pearson": "correlation",
    "abs_pearson": "abs_correlation",
    "uncentred": "cosine",
    "uncentered": "cosine",
    "abs_uncentred": "abs_cosine",
    "abs_uncentered": "abs_cosine",
}
