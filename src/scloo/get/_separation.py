"""Accessors for borders, batch replication, verdicts and tree cuts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from scloo._input.markers import MarkerStatistics
from scloo._reporting.verdicts import format_reasons
from scloo._store import StoredValidation, find_clustering, read_cluster_check
from scloo._utils.labels import make_cluster_names
from scloo._utils.param_validation import check_choice, check_count
from scloo.get._annotation import make_cluster_table
from scloo.get._docs import fill_parameter_docs

if TYPE_CHECKING:
    from anndata import AnnData


@fill_parameter_docs
def borders(
    adata: AnnData,
    candidate: str | None = None,
    *,
    n_markers: int = 5,
    layer: str | None = None,
    gene_symbols: str | None = None,
    key: str = "loo",
) -> pd.DataFrame:
    """Return the separation statistics of each pair of neighbouring clusters, weakest border first.

    Parameters
    ----------
    adata
        Validated or checked data.
    {candidate_or_column}
    n_markers
        The number of marker genes for each side. With 0, no expression values are read.
    layer
        The layer from which markers are computed. Defaults to that of the run.
    gene_symbols
        A column of `var` with the names to show for genes.
    {key}

    Returns
    -------
    A row per border: the clusters `a` and `b`; its `kind` (`"gap"`, `"gradient"`, `"batch"` or `"none"`); its
    :doc:`driver </flags>`, which is empty for a broad difference and missing if it was not assessed; the effect
    sizes `strength` (from 1 on it is worth keeping), `deviations` and `depth`; `pvals_adj`, for a gap; and, where there
    are genes, `markers_a` and `markers_b`. :doc:`/evidence` says what each does and does not show.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=150, n_centers=3)
    >>> scloo.tl.check_clusters(adata, "blobs", progress=False, report=False)
    >>> scloo.get.borders(adata, "blobs")["kind"].tolist()
    ['gap', 'gap']
    """
    check_count("n_markers", n_markers, min_value=0)
    clustering = find_clustering(adata, candidate, key)
    clustering.require_borders()
    table = clustering.borders.drop(columns="is_gap").sort_values("strength", kind="stable", ignore_index=True)
    layer = clustering.params.get("layer") if layer is None else layer
    if (
        n_markers
        and clustering.labels is not None
        and (markers := MarkerStatistics.read(adata, clustering.labels, layer, gene_symbols))
    ):
        for side, other_side in ("ab", "ba"):
            cluster_pairs = zip(table[side], table[other_side], strict=True)
            genes = [
                ", ".join(markers.find_upregulated_genes([cluster], [neighbor], n_markers))
                for cluster, neighbor in cluster_pairs
            ]
            table[f"markers_{side}"] = pd.Series(genes, dtype=object)
    return table


def verdicts(
    adata: AnnData, column: str, *, n_markers: int = 5, gene_symbols: str | None = None, key: str | None = None
) -> pd.DataFrame:
    """Return the verdict on each cluster of a checked column.

    Parameters
    ----------
    adata
        Data that :func:`scloo.tl.check_clusters` has checked.
    column
        The column that it checked, or its `key_added`.
    n_markers
        The number of marker genes for each cluster. With 0, no expression values are read.
    gene_symbols
        A column of `var` with the names to show for genes.
    key
        The `key_added` of the check, if `column` has several.

    Returns
    -------
    A row per cluster: `size`; `stability` with cells left out; `verdict` (`"keep"`, `"merge"`, `"split"` or
    `"unsure"`); the `partner` to merge with; `n_batches`, if there are batches; `flags`, `parents`,
    `not_assessed` and `markers`, as in :func:`clusters`; and the `reason`.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=150, n_centers=3)
    >>> scloo.tl.check_clusters(adata, "blobs", progress=False, report=False)
    >>> scloo.get.verdicts(adata, "blobs")["reason"].iloc[0]
    'Gaps separate it from all its neighbours.'
    """
    check = read_cluster_check(adata, column, key)
    table = make_cluster_table(adata, check, n_markers, gene_symbols).filter(
        [
            "size",
            "size_now",
            "stability",
            "verdict",
            "partner",
            "n_batches",
            "flags",
            "parents",
            "not_assessed",
            "markers",
        ]
    )
    return table.assign(partner=table["partner"].where(table["partner"] != "", None), reason=format_reasons(check))


@fill_parameter_docs
def replication(
    adata: AnnData,
    candidate: str | None = None,
    *,
    values: Literal["share", "n_cells", "status"] | None = None,
    key: str = "loo",
) -> pd.DataFrame:
    """Return each cluster's fraction of each batch, and whether the cluster replicates within that batch.

    Parameters
    ----------
    adata
        Data that was validated or checked with `batch_key` or `groupby`.
    {candidate_or_column}
    values
        Return only this quantity, as a table of clusters by batches.
    {key}

    Returns
    -------
    A row per cluster, and for each batch the columns `share` (of the batch's cells), `n_cells` and `status`:
    `"borne out"`; `"blurred"`, if it is not separated from a neighbour in that batch; `"absent"`; or `"too few"`, if
    the batch is too small to test, even pooled with the other small batches. `table["share"]` is clusters by batches.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=150, n_centers=3)
    >>> adata.obs["donor"] = ["x", "y"] * 75
    >>> scloo.tl.check_clusters(adata, "blobs", batch_key="donor", progress=False, report=False)
    >>> scloo.get.replication(adata, "blobs")["status"].loc["0"].tolist()
    ['borne out', 'borne out']
    """
    names = ["share", "n_cells", "status"]
    check_choice("values", values or "share", names)
    long_table = find_clustering(adata, candidate, key).replication
    rows, columns = (pd.Index(long_table[name].unique(), name=name) for name in ("cluster", "batch"))
    tables = {name: pd.DataFrame(long_table[name].to_numpy().reshape(len(rows), -1), rows, columns) for name in names}
    return tables[values] if values else pd.concat(tables, axis=1)


@fill_parameter_docs
def cut(
    adata: AnnData, n_clusters: int | None = None, *, resolution: float | None = None, key: str = "loo"
) -> pd.Series:
    """Return the labels of a cut of the cluster tree. To test its borders, store it and run `tl.check_clusters`.

    Parameters
    ----------
    adata
        Data that was validated with the tree.
    n_clusters
        The number of clusters.
    resolution
        Alternative to `n_clusters`: the level of the tree. At 1 it is that of `loo_tree_r1`, and higher values give
        more clusters.
    {key}

    Returns
    -------
    A label per cell, which is missing for cells outside `restrict_to`.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=150, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "tree", n_folds=2, progress=False)
    >>> scloo.get.cut(adata, 2).value_counts().tolist()
    [100, 50]
    """
    stored = StoredValidation.read(adata, key)
    tree = stored.tree
    n_leaves = len(tree.linkage) + 1
    if (n_clusters is None) == (resolution is None):
        raise ValueError(
            f"Pass either `n_clusters` or `resolution`; got n_clusters={n_clusters!r} and resolution={resolution!r}."
        )
    if resolution is not None and not 0 < resolution < np.inf:
        raise ValueError(f"`resolution` must be above 0 and finite, not {resolution!r}.")
    check_count("n_clusters", n_clusters, optional=True)
    size = n_clusters or tree.count_clusters(resolution or 1)
    if size > n_leaves:
        raise ValueError(f"`n_clusters` is {size}, but the tree has only {n_leaves} leaves. Try `restrict_to` instead.")
    name_prefix = "-".join(stored.params.get("restrict_to_clusters", ())) or None
    labels = pd.Categorical.from_codes(
        tree.compute_labels(size), pd.Index(make_cluster_names(size, name_prefix), dtype=object)
    )
    return pd.Series(labels, adata.obs_names)
