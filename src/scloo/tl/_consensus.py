"""`tl.consensus_cluster`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from scloo._input import AS_PCA, InputOptions, InputReader, check_adata
from scloo._store.consensus import check_consensus_keys, write_consensus
from scloo._utils.messages import RunLog
from scloo._utils.param_validation import resolve_seed
from scloo._workflows.consensus import make_consensus_workload, run_consensus
from scloo._workflows.parameter_grid import parse_sizes
from scloo._workflows.validation.protocols import check_cell_limit
from scloo.methods._perturbation import Resampling
from scloo.methods._registry import as_method
from scloo.tl._docs import fill_parameter_docs

if TYPE_CHECKING:
    from anndata import AnnData


@fill_parameter_docs
def consensus_cluster(
    adata: AnnData,
    method: Any = "pca_kmeans",
    *,
    sizes: int | Iterable[int],
    perturbation: Literal["subsample", "bootstrap", "noise"] = "subsample",
    n_resamples: int = 100,
    fraction: float = 0.8,
    noise: float = 0.5,
    n_matrix_cells: int = 2000,
    layer: str | None = None,
    counts_layer: str | None = None,
    mask_var: Any = AS_PCA,
    allow_counts: bool = False,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    neighbors_key: str | None = None,
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    key_added: str = "consensus",
    copy: bool = False,
) -> AnnData | None:
    """Compute a consensus clustering from perturbed copies of the data (Monti et al. 2003).

    The consensus of two cells is the fraction of the resamples containing both in which they are in the same cluster.
    The labels are a cut of the average-linkage tree of one minus the consensus. The method is fitted `n_resamples`
    times, each with its own PCA unless the embedding is held fixed, and its cell limit applies.

    PAC is the fraction of pairs with a consensus above 0.1 and at most 0.9. A size that the resamples never reach is
    not suggested, and causes a warning. `delta_area` is NaN without the preceding size. Item consensus is a cell's mean
    consensus with each cluster.

    Each size stores 8 MB at 2,000 cells. Above `n_matrix_cells`, a type too rare to be sampled gets no cluster, and
    unsampled cells have the row -1. The result stays valid if cells are reordered or dropped, but not if any are added.
    ConsensusClusterPlus defaults to 10 resamples, and has no bootstrap, noise or PAC.

    Parameters
    ----------
    {adata}
    method
        One method, in any form that :func:`loo_validate` takes. A graph method searches a resolution for each size on
        all cells, and keeps it in the resamples.
    sizes
        Numbers of clusters.
    perturbation
        `"subsample"` draws `fraction` of the cells. `"bootstrap"` draws `n_obs` cells with replacement; a pair
        counts once per resample. `"noise"` keeps every cell and adds Gaussian noise to a dense copy of the genes, or
        of a fixed embedding.
    n_resamples
        The number of perturbed copies.
    fraction
        The fraction of the cells in a subsample.
    noise
        The standard deviation of the noise, as a multiple of the square root of the mean gene variance. Non-negative
        data are clipped at 0.
    n_matrix_cells
        With more cells than this, the matrices, the CDF and the cluster consensus cover a random sample of this many.
        All cells are still resampled, and each other cell joins the cluster with which its consensus is highest.
    {expression}
    {counts_layer}
    {embedding}
    {execution}
    {key_added}
    {copy}

    Returns
    -------
    The copy if `copy=True`, else `None`. Stores the labels in `obs["consensus_k4"]`, the item consensus in
    `obsm["consensus_k4_items"]`, and each cell's row of the matrices in `obs["consensus_row"]`. `uns["consensus"]`
    holds the tables `sizes` (CDF area, delta area, PAC), `cdf` and `clusters`, the condensed `matrices`, their `trees`,
    and `suggested_size`: the size with the lowest PAC, and the largest if tied. A failed call stores nothing.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[2, 3, 4], n_resamples=20, progress=False)
    >>> adata.uns["consensus"]["suggested_size"]
    3
    """
    check_adata(adata, min_cells=3, copy=copy)
    log = RunLog(show_progress=progress)
    seed = resolve_seed(rng)
    size_list = parse_sizes(sizes)
    method = as_method(method, "method")
    resampling = Resampling(
        perturbation=perturbation,
        n_resamples=n_resamples,
        fraction=fraction,
        noise=noise,
        n_matrix_cells=n_matrix_cells,
    )
    resampling.check_method(method)
    check_cell_limit(method.name, method, adata.n_obs)
    check_consensus_keys(adata, key_added, size_list)
    options = InputOptions(layer, counts_layer, mask_var, allow_counts, use_rep, n_pcs, neighbors_key)
    workload = make_consensus_workload(adata.n_obs, method, size_list, resampling)
    with InputReader(adata, options, method.needs, log).open_dataset(workload, seed, n_jobs) as (data, input_params):
        result, params = run_consensus(data, method, size_list, resampling, log)
    adata = adata.copy() if copy else adata
    write_consensus(adata, key_added, result, input_params | params)
    return adata if copy else None
