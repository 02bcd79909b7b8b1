"""Public functions that compute the measures from plain arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from scloo._utils.arrays import as_dense
from scloo._utils.labels import encode_labels
from scloo._utils.param_validation import check_count
from scloo._utils.types import Floats, Ints
from scloo.metrics._borders import BORDER_MEASURES, evaluate_border_measures
from scloo.metrics._context import FoldContext, FullDataContext
from scloo.metrics._registry import MEASURES, resolve_measure_names
from scloo.metrics._stability import StabilityAccumulator, compute_mean_stability, compute_overlaps

if TYPE_CHECKING:
    import pandas as pd


Folds: TypeAlias = Iterable[tuple[Any, Any]]


def evaluate(
    X: ArrayLike | None,
    labels: Any,
    *,
    measures: str | Iterable[str] | None = None,
    folds: Folds | None = None,
    reference: ArrayLike | None = None,
    metric: str = "euclidean",
    n_neighbors: int = 10,
) -> pd.DataFrame:
    """Compute many measures of many clusterings in one pass over the distances.

    All measures are exact at any size, and those that use distances take quadratic time. Tied neighbours go to the
    lower index. A measure that uses folds is the mean of its per-fold terms.

    Parameters
    ----------
    X
        Cells by features, dense or sparse. May be `None` if no requested measure uses distances.
    labels
        One clustering; a sequence of them; or a dictionary or data frame of named ones.
    measures
        Names or groups from :data:`MEASURES` and :data:`GROUPS`. Defaults to all whose inputs are provided.
    folds
        One pair per fold: the indices of the held-out cells, and the labels of the remaining cells in their original
        order, in the same form as `labels`.
    reference
        Reference class of each cell. Cells with a missing value are excluded from ARI, BHI and BSI.
    metric
        The distance metric.
    n_neighbors
        The number of nearest neighbours for connectivity.

    Returns
    -------
    A row per clustering and a column per measure. An undefined value is NaN.

    Examples
    --------
    >>> X = [[0.0], [1.0], [10.0], [11.0]]
    >>> evaluate(X, {"good": [0, 0, 1, 1], "bad": [0, 1, 0, 1]}, measures=["SW", "DI"]).round(2)
            SW   DI
    good  0.90  9.0
    bad  -0.45  0.1
    """
    import pandas as pd

    _check_alignment(X, labels, reference)
    inputs = {"points": X, "reference": reference, "comparison": None}
    if measures is None:
        records = [record for record in MEASURES.values() if record.needs is None or inputs[record.needs] is not None]
        records = [record for record in records if not record.of_fold or folds is not None]
    else:
        records = [MEASURES[name] for name in resolve_measure_names(measures)]
    for record in records:
        if record.needs == "comparison":
            raise ValueError(f"`measures`: {record.name} is computed only by tl.loo_validate, in a comparison.")
        if record.needs and inputs[record.needs] is None:
            raise ValueError(
                f"{record.name} needs `{'X' if record.needs == 'points' else 'reference'}`, which is None."
            )
        if record.of_fold and folds is None:
            raise ValueError(f"{record.name} needs `folds`, which is None.")
    check_count("n_neighbors", n_neighbors)
    names, codes = _stack_labels(labels, None, "`labels`")
    points = _read_points(X, codes.shape[1]) if any(record.needs == "points" for record in records) else None
    reference_codes = (
        None if reference is None else encode_labels(reference, codes.shape[1], "`reference`", allow_missing=True)
    )
    if reference_codes is not None and reference_codes.max() < 0:
        raise ValueError(f"`reference` must label at least 1 cell, but all {len(reference_codes)} values are missing.")
    full_data = FullDataContext(codes, points, metric=metric, reference=reference_codes, cn_neighbors=n_neighbors)

    values = {record.name: record.of_whole(full_data) for record in records if record.of_whole}
    if any(record.name in BORDER_MEASURES for record in records):
        values |= evaluate_border_measures(full_data.coordinates, codes)
    cluster_stability = None
    if folds is not None:
        fold_terms = []
        accumulator = StabilityAccumulator(full_data.label_matrix)
        for fold in _iter_fold_contexts(full_data, names, folds, accumulator):
            fold_terms.append(pd.DataFrame({record.name: record.of_fold(fold) for record in records if record.of_fold}))
        fold_means = pd.concat(fold_terms).groupby(level=0).mean()
        values |= {name: fold_means[name].to_numpy() for name in fold_means}
        cluster_stability = accumulator.compute_cluster_stability()
    values |= {record.name: record.of_run(full_data, cluster_stability) for record in records if record.of_run}
    return pd.DataFrame({record.name: values[record.name] for record in records}, index=names)


def _check_alignment(X: Any, labels: Any, reference: Any) -> None:
    """Raise if `X` is an AnnData, or if pandas arguments index the same cells in different orders."""
    import pandas as pd

    if hasattr(X, "obsm") and hasattr(X, "obs_names"):
        raise TypeError("`X` must be a matrix, not an AnnData. Pass adata.X, or an embedding from adata.obsm.")
    rows = labels.values() if isinstance(labels, Mapping) else labels if isinstance(labels, list | tuple) else [labels]
    indices = [argument.index for argument in (X, *rows, reference) if isinstance(argument, pd.Series | pd.DataFrame)]
    for first_index, second_index in pairwise(indices):
        if (
            len(first_index) == len(second_index)
            and not first_index.equals(second_index)
            and first_index.isin(second_index).all()
        ):
            raise ValueError(
                "`X`, `labels` and `reference` are paired by position, but their indices list the cells in different "
                "orders. Align them first, as in labels.loc[reference.index]."
            )


def _stack_labels(
    labels: Any, n_cells: int | None, description: str, names: list[Any] | None = None
) -> tuple[list[Any], Ints]:
    """Return the names and the integer codes (n_clusterings, n_cells) of one or several clusterings.

    `n_cells` defaults to the length of the first clustering. `description` identifies the argument in errors. `names`
    selects and orders the entries of a mapping or data frame.
    """
    if isinstance(labels, Mapping) or hasattr(labels, "columns"):
        labels_by_name = {name: labels[name] for name in names or labels}
    else:
        labels_by_name = dict(enumerate(labels if len(labels) and np.ndim(next(iter(labels))) else [labels]))
    n_cells = len(next(iter(labels_by_name.values()), ())) if n_cells is None else n_cells
    if n_cells < 2:
        raise ValueError(f"{description} must cover at least 2 cells, not {n_cells}.")
    return list(labels_by_name), np.array([encode_labels(row, n_cells, description) for row in labels_by_name.values()])


def _read_points(X: Any, n_cells: int) -> Floats:
    """Return `X` as a dense, finite array of shape (n_cells, n_features)."""
    points = as_dense(X if sparse.issparse(X) else np.asarray(X))
    if points.ndim != 2 or len(points) != n_cells:
        raise ValueError(f"`X` must have one row per label ({n_cells}), but has shape {points.shape}.")
    if not np.isfinite(points).all():
        n_non_finite = np.count_nonzero(~np.isfinite(points))
        raise ValueError(f"`X` must be finite, but has {n_non_finite} NaN or infinite value(s). Remove or impute them.")
    return points


def _iter_fold_contexts(
    full_data: FullDataContext, names: list[Any], folds: Folds, accumulator: StabilityAccumulator
) -> Iterator[FoldContext]:
    """Validate each of `folds`, add its overlaps to `accumulator`, and yield its context.

    `names` are the names of the clusterings in `full_data`, in row order.
    """
    n_cells = full_data.label_matrix.n_cells
    fold = None
    for cells, labels in folds:
        removed = np.unique(cells)
        if len(removed) and (removed.dtype.kind not in "iu" or removed[0] < 0 or removed[-1] >= n_cells):
            raise ValueError(f"`folds`: removed cells must be positions from 0 to {n_cells - 1}, not {cells!r}.")
        codes = _stack_labels(labels, n_cells - len(removed), "A fold in `folds`", names)[1]
        if len(codes) != len(names):
            raise ValueError(f"A fold in `folds` has {len(codes)} clustering(s), but `labels` has {len(names)}.")
        fold = FoldContext(full_data, removed.astype(np.int64), codes)
        accumulator.add_fold(compute_overlaps(fold, np.ones(len(names), bool)))
        yield fold
    if fold is None:
        raise ValueError("`folds` is empty. Pass at least one pair of removed cells and labels.")


def _evaluate_measure(name: str, X: ArrayLike | None, labels: ArrayLike, **options: Any) -> float:
    """Return the measure `name` of a single clustering; `options` are passed to `evaluate`."""
    _check_alignment(X, labels, options.get("reference"))
    return float(evaluate(X, encode_labels(labels, None, "`labels`"), measures=name, **options).iloc[0, 0])


def connectivity(X: ArrayLike, labels: ArrayLike, *, metric: str = "euclidean", n_neighbors: int = 10) -> float:
    r"""Compute CN: the sum of 1 / j over all j-th neighbours that are in another cluster. Lower is better.

    .. math:: \mathrm{CN} = \sum_i \sum_{j=1}^{M} [i_j \notin C(i)] / j

    `C(i)` is the cluster of cell `i`, and `i_j` its j-th nearest neighbour. `M` is `n_neighbors`: 10 as in clValid,
    whereas sclValid uses 5. CN rises with the number of clusters, and does not penalize merging.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> connectivity([[0], [1], [10], [11]], [0, 0, 1, 1], n_neighbors=2)
    2.0
    """
    return _evaluate_measure("CN", X, labels, metric=metric, n_neighbors=n_neighbors)


def dunn_index(X: ArrayLike, labels: ArrayLike, *, metric: str = "euclidean") -> float:
    """Compute DI: the minimum inter-cluster distance divided by the maximum cluster diameter. Higher is better.

    One outlier or doublet can determine it. It is NaN for one cluster, where sclValid returns 0.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> dunn_index([[0], [1], [10], [11]], [0, 0, 1, 1])
    9.0
    """
    return _evaluate_measure("DI", X, labels, metric=metric)


def silhouette_width(X: ArrayLike, labels: ArrayLike, *, metric: str = "euclidean") -> float:
    r"""Compute SW: the mean silhouette of the cells, with 0 for a singleton cluster. Higher is better.

    .. math:: \mathrm{SW} = \frac{1}{n} \sum_i \frac{b_i - a_i}{\max(a_i, b_i)}

    `a_i` is the mean distance from cell `i` to its cluster, and `b_i` that to the nearest other cluster. SW favors few,
    spherical clusters, and is NaN for one cluster.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> round(silhouette_width([[0], [1], [10], [11]], [0, 0, 1, 1]), 2)
    0.9
    """
    return _evaluate_measure("SW", X, labels, metric=metric)


def in_group_proportion(X: ArrayLike, labels: ArrayLike, *, metric: str = "euclidean", mean: bool = False) -> float:
    """Compute IGP: the fraction of each cluster's cells whose nearest neighbour is in the same cluster.

    The fractions are summed or, with `mean`, averaged. Higher is better. Other arguments are as in :func:`evaluate`.

    The sum is the paper's `IGP`, and grows with the number of clusters. Rankings therefore use the mean, `IGP_mean`, as
    sclValid does. A singleton cluster contributes 0.

    Examples
    --------
    >>> in_group_proportion([[0], [1], [10], [11]], [0, 0, 1, 1])
    2.0
    """
    return _evaluate_measure("IGP_mean" if mean else "IGP", X, labels, metric=metric)


def agreement(X: ArrayLike, labels: ArrayLike, *, metric: str = "euclidean") -> float:
    """Compute the mean fraction of a cell's ten nearest neighbours that are in its cluster. Higher is better.

    It does not penalize merging. The measure `chance` is its value for random labels: the sum of the squared cluster
    fractions.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> agreement([[0], [1], [2], [10], [11]], [0, 0, 0, 1, 1])
    0.4
    """
    return _evaluate_measure("agreement", X, labels, metric=metric)


def adjusted_rand_index(labels: ArrayLike, reference: ArrayLike) -> float:
    """Compute ARI: the agreement of two partitions on pairs of cells, corrected for chance. Higher is better.

    This is Hubert and Arabie's index. Large classes dominate it, and a true subtype counts as an error.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> adjusted_rand_index([1, 1, 0, 0], ["B", "B", "T", "T"])
    1.0
    """
    return _evaluate_measure("ARI", None, labels, reference=reference)


def biological_homogeneity(labels: ArrayLike, reference: ArrayLike) -> float:
    """Compute BHI: the mean over clusters of the fraction of pairs of one reference class. Higher is better.

    It does not penalize splitting. A singleton cluster contributes 0.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> biological_homogeneity([0, 0, 1, 1], ["B", "B", "B", "T"])
    0.5
    """
    return _evaluate_measure("BHI", None, labels, reference=reference)


def biological_stability(labels: ArrayLike, reference: ArrayLike, folds: Folds) -> float:
    r"""Compute BSI: the overlap of the original and fold clusters of cells of one reference class. Higher is better.

    A fold's term is the mean, over the classes and their pairs of distinct cells `x` and `y`, of

    .. math:: |A(x) \cap B(y)| / |A(x)|

    with `A` and `B` as in :func:`average_non_overlap`. It does not penalize merging.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> biological_stability([0, 0, 0, 1, 1], list("BBBTT"), [([0], [1, 1, 0, 0])])
    1.0
    """
    return _evaluate_measure("BSI", None, labels, reference=reference, folds=folds)


def average_distance(X: ArrayLike, labels: ArrayLike, folds: Folds, *, metric: str = "euclidean") -> float:
    r"""Compute AD: the mean distance between the members of a cell's original and fold clusters. Lower is better.

    .. math:: \mathrm{AD} = \frac{1}{m} \sum_i \frac{1}{|A(i)| |B(i)|} \sum_{x \in A(i), y \in B(i)} d(x, y)

    `A(i)` is the original cluster of cell `i` among the `m` cells of a fold, and `B(i)` its cluster in the fold. AD
    falls with the number of clusters on almost any data. This is the paper's formula; sclValid looks cells up by their
    index in the fold, so its value depends on the order of the cells.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> average_distance([[0], [1], [2], [10], [11]], [0, 0, 0, 1, 1], [([0], [0, 0, 1, 1])])
    0.5
    """
    return _evaluate_measure("AD", X, labels, folds=folds, metric=metric)


def average_distance_between_means(X: ArrayLike, labels: ArrayLike, folds: Folds) -> float:
    r"""Compute ADM: the mean distance between the centroids of a cell's original and fold clusters. Lower is better.

    .. math:: \mathrm{ADM} = \frac{1}{m} \sum_i \lVert \bar A(i) - \bar B(i) \rVert

    `A` and `B` are as in :func:`average_non_overlap`. The norm is always Euclidean, so ADM scales with the data.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> average_distance_between_means([[0], [1], [2], [10], [11]], [0, 0, 0, 1, 1], [([0], [0, 0, 0, 0])])
    4.5
    """
    return _evaluate_measure("ADM", X, labels, folds=folds)


def average_non_overlap(labels: ArrayLike, folds: Folds) -> float:
    r"""Compute APN: the mean fraction of a cell's original cluster outside its fold cluster. Lower is better.

    .. math:: \mathrm{APN} = \frac{1}{m} \sum_i \left(1 - \frac{|A(i) \cap B(i)|}{|A(i)|}\right)

    `A(i)` is the original cluster of cell `i` among the `m` cells of a fold, and `B(i)` its cluster in the fold. A fold
    that only merges clusters scores 0.

    Arguments are as in :func:`evaluate`.

    Examples
    --------
    >>> average_non_overlap([0, 0, 0, 1, 1], [([0], [0, 1, 1, 1])])
    0.25
    """
    return _evaluate_measure("APN", None, labels, folds=folds)


def stability(labels: ArrayLike, folds: Folds) -> tuple[float, Floats, Floats]:
    """Compute the mean Jaccard index over the folds: overall, per cluster and per cell. Higher is better.

    A cluster's value is its highest Jaccard index with a cluster of the fold, averaged over the folds that retain two
    of its cells, and 0 if there are none. The overall value is the unweighted mean over clusters. A cell's value is the
    Jaccard index of its original and fold clusters. The halves of one elongated population are stable too.

    Arguments are as in :func:`evaluate`. Clusters are sorted by label.

    Examples
    --------
    >>> overall, clusters, cells = stability([0, 0, 0, 1, 1], [([0], [0, 1, 1, 1])])
    >>> round(overall, 2), clusters.round(2).tolist()
    (0.58, [0.5, 0.67])
    """
    names, codes = _stack_labels(encode_labels(labels, None, "`labels`"), None, "`labels`")
    full_data = FullDataContext(codes)
    accumulator = StabilityAccumulator(full_data.label_matrix)
    for _ in _iter_fold_contexts(full_data, names, folds, accumulator):
        pass
    cluster_stability = accumulator.compute_cluster_stability()
    return (
        float(compute_mean_stability(full_data, cluster_stability)[0]),
        cluster_stability,
        accumulator.compute_cell_stability()[:, 0],
    )
