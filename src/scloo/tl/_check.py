"""`tl.check_clusters`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scloo._input import AS_PCA, InputOptions, InputReader, check_adata, read_clusters, read_column
from scloo._reporting.verdicts import format_verdict_report
from scloo._resampling.split_plan import make_split_plan
from scloo._store.cluster_check import (
    format_check_arguments,
    read_cluster_check,
    read_revised_labels,
    resolve_check_key,
    write_cluster_check,
)
from scloo._utils.messages import RunLog, format_choice_error, print_report
from scloo._utils.param_validation import resolve_seed
from scloo._workflows.cluster_check import CLUSTER_CHECK_WORKLOAD, run_cluster_check
from scloo.tl._docs import fill_parameter_docs

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


@fill_parameter_docs
def check_clusters(
    adata: AnnData,
    column: str,
    *,
    unassigned: str | int | Iterable[str | int] | None = None,
    batch_key: str | None = None,
    layer: str | None = None,
    mask_var: Any = AS_PCA,
    allow_counts: bool = False,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    neighbors_key: str | None = None,
    groupby: str | None = None,
    n_folds: int | None = None,
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    report: bool = True,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test each cluster of an existing clustering, and recommend keeping, merging or splitting it.

    A border is kept, and a cluster is split, where the default pick of :func:`rank_methods` would do so. It does not
    require :func:`loo_validate`, and modifies neither `column` nor other results.

    Parameters
    ----------
    adata
        Normalised, log-transformed data, or an embedding, as for :func:`loo_validate`.
    column
        A column of `obs` with up to 1,000 clusters from any tool. Cells may lack a label.
    unassigned
        Labels that are no population, such as `["-1", "Unknown"]`. Their cells count as unlabelled, and keep their
        label. Any other label whose cells are scattered among several clusters gets the verdict `"unsure"`.
    batch_key
        A column of `obs`, such as the donor. Clusters from different batches are flagged, and never merged.
        Defaults to `groupby`.
    {expression}
    {embedding}
    {folds}
    {execution}
    report
        Print the verdicts.
    key_added
        The column to write, and the key in `uns`. Defaults to `"<column>_checked"`.
    {copy}

    Returns
    -------
    The copy if `copy=True`, else `None`. `obs["<column>_checked"]` applies the verdicts under your names: `"A+B"` for
    a merge, and `"A,0"`, `"A,1"` for a split. A part can merge too, as in `"A,1+B"`. :func:`scloo.get.verdicts` and
    :func:`scloo.get.borders` return the tables.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=150, n_centers=3)
    >>> adata.obs["mine"] = adata.obs["blobs"].map({"0": "B", "1": "T", "2": "T"})
    >>> scloo.tl.check_clusters(adata, "mine", progress=False, report=False)
    >>> list(adata.obs["mine_checked"].cat.categories)
    ['B', 'T,0', 'T,1']
    """
    check_adata(adata, min_cells=3, copy=copy)
    log = RunLog(show_progress=progress)
    seed = resolve_seed(rng)
    labels = _remove_unassigned(read_clusters(adata, column, "column", allow_missing=True), unassigned)
    key = resolve_check_key(adata, column, key_added)
    groups = None if groupby is None else read_column(adata, groupby, "groupby")
    batches = groups if batch_key is None else read_column(adata, batch_key, "batch_key")
    plan = make_split_plan(adata.n_obs, None, groups, n_folds, 0, seed, default_leave_one_out=False)
    plan = replace(plan, splits=plan.splits[: plan.allow_early_stopping().n_stability_folds])
    options = InputOptions(layer, None, mask_var, allow_counts, use_rep, n_pcs, neighbors_key)
    reader = InputReader(adata, options, {"embedding"}, log)
    with reader.open_dataset(CLUSTER_CHECK_WORKLOAD, seed, n_jobs) as (data, params):
        result = run_cluster_check(data, labels, batches, plan, log)
    params |= {"groupby": groupby, "batch_key": batch_key or groupby, "leave_out": plan.leave_out}
    adata = adata.copy() if copy else adata
    write_cluster_check(adata, key, column, result, params | {"n_folds": plan.count_splits("main")})
    if report:
        stored = read_cluster_check(adata, column, key)
        print_report(
            format_verdict_report(
                stored, read_revised_labels(adata, column, key), key, format_check_arguments(adata, key)
            )
        )
    return adata if copy else None


def _remove_unassigned(labels: pd.Categorical, unassigned: str | int | Iterable[str | int] | None) -> pd.Categorical:
    """Return `labels` with the categories in `unassigned` set to missing. At least one must exist, and one remain."""
    if unassigned is None:
        return labels
    is_collection = isinstance(unassigned, Iterable) and not isinstance(unassigned, str)
    names = [str(name) for name in (unassigned if is_collection else [unassigned])]  # type: ignore[union-attr]
    present = labels.categories.intersection(names)
    if names and present.empty:
        raise ValueError(format_choice_error("unassigned", names[0], labels.categories, "a label of `column`"))
    if len(present) == len(labels.categories):
        raise ValueError(f"`unassigned`={names} names every label of `column`, but at least 1 must remain.")
    return labels.remove_categories(present)
