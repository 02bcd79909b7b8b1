"""Accessors for the tables and reports of a validation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from scloo._reporting.methods_text import format_check_methods, format_validation_methods
from scloo._reporting.report import format_report
from scloo._store import StoredValidation, read_cluster_check
from scloo._store.cluster_check import select_check_key
from scloo._utils.param_validation import check_choice
from scloo.get._annotation import make_cluster_table
from scloo.get._docs import fill_parameter_docs

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


@fill_parameter_docs
def measures(adata: AnnData, *, key: str = "loo") -> pd.DataFrame:
    """Return the validation measures, with one row per candidate.

    The functions of :mod:`scloo.metrics` define the measures. `least_stability` is the lowest stability of a cluster.
    `fold_ari` is the ARI with a fold's labels, and `fold_n_clusters` their mean number of clusters. `separation` is the
    mean over clusters of their lowest border `depth`, and `gap` the lowest `deviations` of any border; both are NaN for
    one cluster, and come from the embedding regardless of `space`. `<measure>_sd` is the standard deviation over folds,
    which share most cells, so it is no confidence interval.

    `reseed_stability` and `reseed_fold_ari` come from reruns on all cells with other seeds, and are NaN without any. If
    they are as low as `stability`, the method's randomness causes the instability; if they are near 1, the sample of
    cells does. ARI, BHI and BSI ignore cells whose `reference` is missing, blank, `"nan"` or `"<NA>"`.

    Above 50,000 cells, `estimated` is true. CN, SW, IGP, `agreement` and AD then use the exact distances from about
    10,000 cells to all cells. The sample is stratified by cluster, with at least 50 cells of each. `<measure>_se` is
    the sampling error; it is 0 if all sampled cells of each cluster agree, although others may differ. DI is NaN,
    because a sample misses its extremes. The other measures are exact.

    Parameters
    ----------
    {validated_adata}
    {key}

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> scloo.get.measures(adata)["SW"].idxmax()
    'loo_pca_ward_k3'
    """
    return StoredValidation.read(adata, key).measures.copy()


@fill_parameter_docs
def folds(adata: AnnData, *, key: str = "loo") -> pd.DataFrame:
    """Return the per-fold terms of the measures, with one row per fold and candidate.

    Parameters
    ----------
    {validated_adata}
    {key}

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> scloo.get.folds(adata).query("kind == 'main'")["fold"].nunique()
    5
    """
    return StoredValidation.read(adata, key).entry["folds"].copy()


@fill_parameter_docs
def ranking(
    adata: AnnData,
    table: Literal["candidates", "by_size", "sizes", "methods", "scaled"] = "candidates",
    *,
    key: str = "loo",
) -> pd.DataFrame:
    """Return a table of the ranking, best first.

    In `"candidates"`, the pick is first, and `score` is the weighted mean of the scaled measures. A missing measure
    counts as the mean of the others. Equal labels share a `partition` number. Equal ranks are ordered by silhouette
    width, noise, tree levels first, stability, and the resolution nearest to 1. `note` says whether a candidate lacks a
    measure or is set aside: for failing in most folds, having no folds, being mostly noise or, under the published
    schemes, being one cluster.

    A `near_tie` has the pick's number of clusters and a score within 2% of its score; with a low `ari_with_best`, the
    data support two clusterings. `stability_difference` from the pick is paired by fold.

    `"by_size"` has each method's best `candidate` and its `rank` per `n_clusters`. `"sizes"` has each size's
    `importance`, and `"methods"` has `first_at`, the sizes at which a method leads.

    Parameters
    ----------
    {ranked_adata}
    table
        All candidates; the methods within each size; the sizes; the methods overall; or the scaled measures.
    {key}

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> scloo.get.ranking(adata).index[0]
    'loo_pca_ward_k3'
    """
    check_choice("table", table, ("candidates", "by_size", "sizes", "methods", "scaled"))
    return StoredValidation.read(adata, key).ranking[table].copy()


@fill_parameter_docs
def clusters(
    adata: AnnData,
    candidate: str | None = None,
    *,
    n_markers: int = 5,
    gene_symbols: str | None = None,
    key: str = "loo",
) -> pd.DataFrame:
    """Return a candidate's per-cluster table: size, stability, the cluster that each merges into, and separation.

    `stability` uses the cluster's best match in a fold's tree, at level 1 or coarser. `setting_stability` uses its best
    match under the candidate's own setting, as does `stability` in a run without the tree's levels.
    With batches, `n_batches` counts those that carry the cluster. If cells were dropped, the
    statistics still describe all measured cells, and `size_now` counts the remaining ones.

    `markers` are each cluster's top genes, `flags` its :doc:`technical explanations </flags>`, `parents` the two
    clusters whose sum a doublet resembles, and `not_assessed` the flags that could not be tested.

    `merge_rate` is the probability that a cell of the cluster and one of `merges_into` share a cluster in a fold. With
    `groupby`, `from_one_group` means that 90% of its cells are from a `top_group` that holds under 75% of all cells.

    Parameters
    ----------
    {validated_adata}
    {candidate}
    n_markers
        The number of marker genes for each cluster. With 0, no expression values are read.
    gene_symbols
        A column of `var` with the names to show for genes.
    {key}

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> scloo.get.clusters(adata)["stability"].tolist()
    [1.0, 1.0, 1.0]
    """
    return make_cluster_table(
        adata, StoredValidation.read(adata, key).get_clustering(candidate), n_markers, gene_symbols
    )


@fill_parameter_docs
def cell_stability(adata: AnnData, candidate: str | None = None, *, key: str = "loo") -> pd.Series:
    """Return each cell's stability: the Jaccard index of its cluster with its cluster in a fold, averaged over folds.

    Parameters
    ----------
    {validated_adata}
    {candidate}
    {key}

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> scloo.get.cell_stability(adata).shape
    (90,)
    """
    stored = StoredValidation.read(adata, key)
    return stored.get_cell_stability(stored.resolve_candidate(candidate)).copy()


@fill_parameter_docs
def report(adata: AnnData, *, key: str = "loo") -> str:
    """Return the report that :func:`scloo.tl.rank_methods` prints.

    Parameters
    ----------
    {ranked_adata}
    {key}

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> scloo.get.report(adata).splitlines()[0]
    "Pick:      loo_pca_ward_k3 (3 clusters), in adata.obs['loo_best']"
    """
    return format_report(StoredValidation.read(adata, key))


def methods_text(adata: AnnData, column: str | None = None, *, key: str = "loo") -> str:
    """Return a paragraph for a paper's methods, with the parameters, versions and citations that the run used.

    Parameters
    ----------
    adata
        Ranked or checked data.
    column
        A column that :func:`scloo.tl.check_clusters` has checked, to describe that instead of the pick.
    key
        The `key_added` of the validation, or of the check of `column`.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> "In each of 5 folds, 18 cells were left out" in scloo.get.methods_text(adata)
    True
    """
    if column is None:
        return format_validation_methods(StoredValidation.read(adata, key))
    return format_check_methods(read_cluster_check(adata, column, select_check_key(adata, key)))
