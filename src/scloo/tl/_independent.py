"""`tl.validate_independent`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from scloo._geometry.metric_space import resolve_metric_name
from scloo._input import AS_PCA, check_adata
from scloo._input.shared_genes import read_aligned_matrices
from scloo._parallel.cores import use_cores
from scloo._reporting.independent import format_independent_report
from scloo._store.cluster_check import find_labels
from scloo._store.independent import check_independent_keys, read_independent, write_independent
from scloo._utils.messages import print_report
from scloo._utils.param_validation import check_count
from scloo._workflows.independent import transfer_labels
from scloo.tl._docs import fill_parameter_docs

if TYPE_CHECKING:
    from anndata import AnnData


@fill_parameter_docs
def validate_independent(
    adata: AnnData,
    other: AnnData,
    candidate: str | None = None,
    *,
    key: str = "loo",
    layer: str | None = None,
    other_layer: str | None = None,
    mask_var: Any = AS_PCA,
    n_pcs: int = 50,
    metric: str = "euclidean",
    min_genes: int = 50,
    allow_counts: bool = False,
    check_scale: bool = True,
    n_jobs: int | None = None,
    report: bool = True,
    key_added: str = "independent",
    copy: bool = False,
) -> AnnData | None:
    """Test whether the clusters of `adata` reappear in a second dataset (Kapp and Tibshirani 2007).

    Both datasets are converted to one scale and projected onto the principal axes of `adata`, using their shared
    genes. Each cell of `other` is assigned to the nearest centroid, unless it belongs to a group unlike any cells of
    `adata`. A cluster is reproduced if its borders separate the new cells better than a cut through one population
    could. Duplicate cells count once.

    There is no batch correction and no cell limit; time is quadratic in the cells of `other`.

    Different totals or log bases, and unlogged values, are log-normalized to the median total of `adata` over the
    shared genes. Genes that are zero-padded in one dataset are excluded. The report's `Values` line and
    `params["adjustments"]` record these steps.

    A group of new cells without a match gets no label, however abundant it is; so can a type with only a few cells in
    `adata`. The batch effect is estimated from the new cells that clearly match a cluster, so `other` needs at least
    two known types if it is from another platform. A single type gets no label there, with a warning.

    The report lists the clusters that are reproduced (`Found`), not reproduced (`Doubt`), or assigned fewer than 8 new
    cells (`Untested`; `clearness` is NaN). A low `recovered` means that a centroid does not describe the cluster's own
    cells, as can happen with clusters from a corrected embedding.

    Parameters
    ----------
    adata
        The clustered data. Cells without a label are left out.
    other
        Independent cells, as counts or logged values. Genes are matched by `var_names`.
    candidate
        A candidate of :func:`loo_validate`, or any column of `adata.obs`. Defaults to the recommended candidate.
    {key}
    layer, mask_var
        The values and genes of `adata`. They default to those of the validation, if `candidate` is from one.
    other_layer
        The layer of `other` to use in place of `X`.
    n_pcs
        The number of components, capped by the numbers of cells and genes.
    metric
        The distance metric in those components, to centroids and between cells.
    min_genes
        The minimum number of shared genes, unless all genes in use are shared.
    allow_counts
        If neither dataset is logged, compare the values as they are instead of log-normalising them.
    check_scale
        Convert both datasets to one total per cell and one log base, replace separately scaled values by `.raw`,
        `layers["counts"]` or the inverse of :func:`scanpy.pp.scale`, and raise if that is not possible.
        `False` compares the values as they are.
    n_jobs
        Threads for the neighbour search; by default one per core.
    report
        Print the verdict.
    key_added
        The key in `other.uns`, and the column of `other.obs`. An earlier result under it is replaced.
    copy
        Return a copy of `other` instead of writing to it.

    Returns
    -------
    The copy if `copy=True`, else `None`. `adata` is not changed. `other.obs["independent"]` holds the assigned
    clusters, and a missing label for cells that resemble none. `other.uns["independent"]["clusters"]` has a row per
    cluster:

    `reproduced`, `pvals_adj`, `clearness`
        The verdict, from the cluster's least clear border. A cut through one population has a `clearness` of at
        most 1.
    `size`, `recovered`, `n_assigned`
        Its cells in `adata`, the fraction of those nearest to its centroid, and its cells in `other`.
    `IGP`, `chance`
        The in-group proportion: the fraction of its new cells whose nearest neighbour is in the same cluster; and its
        expectation for shuffled labels. Any cut exceeds `chance`, so this is not a test.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> cells = sc.datasets.blobs(n_observations=120, n_centers=3)
    >>> adata, other = cells[:60].copy(), cells[60:].copy()
    >>> scloo.tl.validate_independent(adata, other, "blobs")
    Found:     3 of the 3 clusters of blobs are reproduced: 0, 1, 2
    Labels:    in other.obs['independent']; every new cell has one
    """
    check_adata(adata)
    check_adata(other, "other", min_cells=2, copy=copy)
    if other is adata:
        raise ValueError("`other` must be a second dataset, not `adata` itself.")
    check_count("n_pcs", n_pcs)
    check_count("min_genes", min_genes)
    metric = resolve_metric_name(metric)
    check_independent_keys(other, key_added)

    column, labels, validation_params = find_labels(adata, key, candidate)
    if len(labels.categories) < 2:
        raise ValueError(f"`candidate`: {column!r} has one cluster or no labels; at least 2 are required.")
    layer = validation_params.get("layer") if layer is None else layer
    aligned = read_aligned_matrices(
        adata,
        other,
        layer=layer,
        other_layer=other_layer,
        mask_var=validation_params.get("mask_var") if mask_var is AS_PCA and validation_params else mask_var,
        min_genes=min_genes,
        allow_counts=allow_counts,
        check_scale=check_scale,
    )
    with use_cores(n_jobs):
        result = transfer_labels(aligned.reference, labels, aligned.query, n_pcs, metric)

    params = {
        "candidate": column,
        "layer": layer,
        "other_layer": other_layer,
        "n_genes": aligned.reference.shape[1],
        "adjustments": "; ".join(aligned.adjustments),
        "metric": metric,
    }
    other = other.copy() if copy else other
    write_independent(other, key_added, result, params)
    if report:
        print_report(format_independent_report(*read_independent(other, key_added), key_added))
    return other if copy else None
