"""The computation of `tl.validate_independent`: label transfer to a query dataset, and a reproducibility test."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from scloo._geometry.metric_space import MetricSpace
from scloo._geometry.neighbors import NeighborSearch
from scloo._geometry.pca import select_pca_solver
from scloo._separation.density_gap import SIGNIFICANCE_LEVEL, SMALL_CLUSTER_SIZE
from scloo._separation.discriminant import compute_separation_pvalue
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._separation.novelty import find_novel_cells
from scloo._separation.pairwise_separation import ClusterPairStatistics, ClusterPairTester, adjust_pvalues
from scloo._utils import constants
from scloo._utils.arrays import compute_cluster_means, find_duplicate_rows, safe_divide
from scloo._utils.types import Array, Floats, Ints, Matrix

# Components with at most this fraction of the first one's variance are rounding error.
_MIN_VARIANCE_RATIO = 1e-12


class LabelTransferResult(NamedTuple):
    """The labels of the query cells, a table with one row per cluster, and the number of components used."""

    labels: pd.Categorical
    clusters: pd.DataFrame
    n_pcs: int


def project_on_reference(reference: Matrix, query: Matrix, n_pcs: int) -> tuple[Floats, Floats]:
    """Return the scores of both matrices (cells by shared genes) on the principal axes of `reference`.

    Components without variance are dropped. Sparse input is not densified.
    """
    scores = select_pca_solver(reference).fit_transform(n_pcs)
    variances = np.einsum("ij,ij->j", scores, scores)
    is_nonzero = variances > _MIN_VARIANCE_RATIO * variances[0]
    if not is_nonzero.any():
        raise ValueError(
            f"All cells of `adata` are identical in the {reference.shape[1]} shared genes. Widen `mask_var`."
        )
    scores = scores[:, is_nonzero]
    means = np.ones(len(scores)) @ reference / len(scores)
    axes = (reference.T @ scores - np.outer(means, scores.sum(axis=0))) / variances[is_nonzero]
    return scores, query @ axes - means @ axes


def _assign_nearest_centroid(points: Floats, centroids: Floats, metric: str) -> Ints:
    """Return, for each row of `points`, the index of the nearest row of `centroids`."""
    space = MetricSpace(np.concatenate([points, centroids]), metric)
    return space.take(slice(len(points))).compute_distances(space.take(slice(len(points), None))).argmin(axis=1)


def _compute_fraction_per_cluster(labels: Ints, mask: Ints, n_clusters: int) -> Floats:
    """Return the mean of the per-cell `mask` in each cluster; NaN for empty clusters. Label -1 is ignored."""
    return safe_divide(
        np.bincount(labels + 1, mask, n_clusters + 1), np.bincount(labels + 1, minlength=n_clusters + 1), np.nan
    )[1:]


def _embed_jointly(reference: Matrix, query: Matrix, n_pcs: int) -> list[Floats]:
    """Return the scores of both matrices in a joint PCA, whose axes also capture types that only `query` has."""
    if sparse.issparse(reference) or sparse.issparse(query):
        stacked = sparse.vstack([sparse.csr_array(reference), sparse.csr_array(query)])
    else:
        stacked = np.vstack([reference, query])
    return np.split(select_pca_solver(stacked).fit_transform(n_pcs), [reference.shape[0]])


def transfer_labels(
    reference: Matrix, labels: pd.Categorical, query: Matrix, n_pcs: int, metric: str
) -> LabelTransferResult:
    """Assign the query cells to the nearest centroid, and test each cluster on them.

    Reference cells without a label are left out, so a query type that only they represent counts as novel.
    """
    if labels.isna().any():
        reference = reference[~labels.isna()]
        labels = labels.dropna()
    codes = labels.codes.astype(np.int32)
    n_clusters = len(labels.categories)
    reference_scores, scores = project_on_reference(reference, query, n_pcs)
    # Duplicates are each other's nearest neighbors, which would inflate the in-group proportion.
    distinct_cells, distinct_index = find_duplicate_rows(scores)
    if len(distinct_cells) < 2:
        raise ValueError(f"All cells of `other` are identical in the {query.shape[1]} shared genes. Widen `mask_var`.")
    scores = scores[distinct_cells]
    centroids = compute_cluster_means(reference_scores, codes)[0]
    joint_reference, joint_query = _embed_jointly(
        reference[find_duplicate_rows(reference_scores)[0]], query[distinct_cells], n_pcs
    )
    is_novel = find_novel_cells(joint_reference, joint_query, scores, centroids)
    assigned = np.where(is_novel, -1, _assign_nearest_centroid(scores, centroids, metric))

    search = NeighborSearch(len(scores), metric)
    neighbors, distances = search(scores, constants.N_NEIGHBORS)
    query_graph = NeighborGraph.from_embedding(scores, search, (neighbors, distances))
    reference_graph = NeighborGraph.from_embedding(reference_scores, NeighborSearch(len(codes), metric))
    is_recovered = _assign_nearest_centroid(reference_scores, centroids, metric) == codes
    n_distinct = np.bincount(assigned + 1, minlength=n_clusters + 1)[1:]
    columns = {
        "size": np.bincount(codes),
        "recovered": _compute_fraction_per_cluster(codes, is_recovered, n_clusters),
        "n_assigned": np.bincount(assigned[distinct_index] + 1, minlength=n_clusters + 1)[1:],
        "IGP": _compute_fraction_per_cluster(assigned, assigned[neighbors[:, 0]] == assigned, n_clusters),
        "chance": np.where(n_distinct > 0, (n_distinct - 1) / (len(scores) - 1), np.nan),
        **_test_reproducibility(reference_graph, codes, query_graph, assigned),
    }
    table = pd.DataFrame(columns, labels.categories.rename("cluster"))
    return LabelTransferResult(
        pd.Categorical.from_codes(assigned[distinct_index], labels.categories), table, scores.shape[1]
    )


def _test_reproducibility(
    reference_graph: NeighborGraph, labels: Ints, query_graph: NeighborGraph, assigned: Ints
) -> dict[str, Array]:
    """Test whether each cluster's weakest border among the query cells exceeds a cut of a unimodal distribution.

    `labels` has one entry per reference cell, and `assigned` one per distinct query cell (-1 if novel). Each returned
    column has shape (n_clusters,). Clusters with fewer than `SMALL_CLUSTER_SIZE` query cells are not tested.
    """
    sizes = np.bincount(assigned[query_graph.unique_indices] + 1, minlength=labels.max() + 2)[1:]
    testable = np.flatnonzero(sizes >= SMALL_CLUSTER_SIZE)
    clearness, p_values = np.full((2, len(sizes)), np.nan)
    if len(testable) > 1:
        compact_index = np.full(len(sizes) + 1, -1, np.int32)
        compact_index[testable] = np.arange(len(testable))
        query_sizes = sizes[testable]
        borders = ClusterPairTester(query_graph)(compact_index[assigned])
        clearness[testable] = _compute_min_per_cluster(borders, borders.separation_ratio, query_sizes)
        pair_pvalues = compute_separation_pvalue(
            borders.separation_ratio, query_sizes[borders.a], query_sizes[borders.b]
        )
        p_values[testable] = -_compute_min_per_cluster(borders, -pair_pvalues, query_sizes)
        # A border must also exist in the reference: the centroids of random labels can straddle a real one by chance.
        reference_borders = ClusterPairTester(reference_graph)(compact_index[labels])
        has_borders = _compute_min_per_cluster(
            reference_borders, 1.0 * (reference_borders.kind != "none"), np.bincount(labels)[testable]
        )
        p_values[testable[has_borders == 0]] = 1
    adjusted = adjust_pvalues(np.nan_to_num(p_values, nan=1))
    return {"clearness": clearness, "pvals_adj": adjusted, "reproduced": adjusted < SIGNIFICANCE_LEVEL}


def _compute_min_per_cluster(borders: ClusterPairStatistics, values: Floats, sizes: Ints) -> Floats:
    """Return the minimum of the per-border `values` for each cluster, given the cluster `sizes`.

    Borders to much smaller clusters (see `iter_endpoints`) are used only if the cluster has no other border.
    """
    minima = np.full(len(sizes), np.nan)
    for clusters, is_relevant in borders.iter_endpoints(sizes):
        np.fmin.at(minima, clusters[is_relevant], values[is_relevant])
    return np.where(np.isnan(minima), borders.compute_min_per_cluster(values), minima)
