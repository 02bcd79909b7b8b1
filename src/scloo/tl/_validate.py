"""`tl.loo_validate`."""

from __future__ import annotations

import time
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from scloo import _store
from scloo._geometry.metric_space import resolve_metric_name
from scloo._input import (
    AS_PCA,
    InputOptions,
    InputReader,
    check_adata,
    read_column,
    read_compared_columns,
    read_reference,
)
from scloo._input.comparison import read_compared_embeddings, read_expression_sample
from scloo._input.restriction import Restriction
from scloo._resampling.split_plan import make_split_plan
from scloo._utils.messages import RunLog, log_info
from scloo._utils.param_validation import check_choice, resolve_seed
from scloo._workflows.border_validation import validate_with_borders
from scloo._workflows.comparison.combinations import ComparedValues, expand_methods, is_comparison
from scloo._workflows.comparison.run import Comparison
from scloo._workflows.parameter_grid import resolve_grid
from scloo._workflows.tree_grid import TreeGridSelector
from scloo._workflows.validation.candidates import fit_candidates
from scloo._workflows.validation.config import ValidationConfig
from scloo._workflows.validation.protocols import PROTOCOLS, select_methods
from scloo.methods._sweep import Sweep
from scloo.tl._docs import fill_parameter_docs

if TYPE_CHECKING:
    from anndata import AnnData


@fill_parameter_docs
def loo_validate(
    adata: AnnData,
    methods: Any = None,
    *,
    protocol: Literal["scanpy", "paper"] = "scanpy",
    sizes: int | Iterable[int] | None = None,
    resolutions: float | Iterable[float] | None = None,
    restrict_to: tuple[str, Iterable[str]] | None = None,
    reference: str | None = None,
    compare: str | Iterable[str] = (),
    layer: str | None = None,
    counts_layer: str | None = None,
    mask_var: Any = AS_PCA,
    allow_counts: bool = False,
    use_rep: str | Iterable[str] | None = None,
    n_pcs: int | Iterable[int] | None = None,
    n_neighbors: int | Iterable[int] | None = None,
    neighbors_key: str | None = None,
    space: Literal["embedding", "expression"] | None = None,
    metric: str | None = None,
    cn_neighbors: int = 10,
    leave_out: float | None = None,
    groupby: str | None = None,
    batch_key: str | None = None,
    n_folds: int | None = None,
    n_reseeds: int | None = None,
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    key_added: str = "loo",
    copy: bool = False,
) -> AnnData | None:
    """Cluster with several methods and settings, recluster with cells left out, and score each clustering.

    Cells are removed before dimension reduction: each fold refits the PCA and rebuilds the graph. An embedding that is
    not a plain PCA (Harmony, scVI) is held fixed. Normalisation, gene selection and scaling are not repeated.

    A list in `use_rep`, `n_pcs` or `n_neighbors` :doc:`compares </embeddings>` up to 36 combinations at matched numbers
    of clusters. `methods` then defaults to Leiden, and `n_folds` to 5.

    Parameters
    ----------
    {adata}
    methods
        A list, or a dictionary that names them, of: names such as `"leiden"` and `"pca_ward"`; objects from
        :mod:`scloo.methods`; scikit-learn clusterers; functions `f(adata, size, rng) -> labels`.
        For any other parameter, see :class:`scloo.methods.Sweep`.
        Defaults to the tree, Leiden, k-means and, up to 5,000 cells, Ward. The order does not affect the result.
    protocol
        A set of defaults. `"paper"` is that of Visser and Datta: their eight methods, sizes 2 to 10, all genes,
        distances in expression space, and every cell left out in turn.
    sizes
        Numbers of clusters. Defaults to the tree's number and that of its coarser level. With `methods`,
        defaults to a grid from 2 to twice the tree's number, and at least to 10.
    resolutions
        Resolutions for graph methods. Defaults to 0.5, 1 and up to three more that approach the tree's number of
        clusters. With `methods`, defaults to a geometric grid around 1, extended towards that number. If `sizes` is
        passed, a resolution is searched for each size instead.
    restrict_to
        A column of `obs` and some of its clusters, as in :func:`scanpy.tl.leiden`, to cluster those cells alone. The
        others keep their labels from that column. A plain PCA is refitted; a corrected embedding is kept.
    reference
        A column of `obs` with known groups. Adds ARI, BHI and BSI, on the cells that have a label.
    compare
        Columns of `obs` with labels from any tool. They are scored on the measures that need no reclustering.
    {expression}
    {counts_layer}
    {embedding}
    n_neighbors
        The number of neighbours of graph methods, as in :func:`scanpy.pp.neighbors`. Defaults to that of your graph.
    space
        The space of the measures' distances: the embedding of all cells, or the genes of `mask_var`.
    metric
        The distance metric of the measures. Defaults to that of your graph in the embedding, else Euclidean.
    cn_neighbors
        The number of neighbours for connectivity (CN).
    leave_out
        The cells to leave out of each fold: their number, or their fraction if below 1. Defaults to 0.2.
    {folds}
    batch_key
        A column of `obs`, such as the donor, against which borders and clusters are checked. It changes no clustering
        and no fold. In a comparison, clusters that follow it count against a combination. Defaults to `groupby`.
    n_reseeds
        Reruns on all cells with other seeds, as a baseline for stability. Defaults to 3, or 1 above 5,000 cells
        and 0 above 200,000.
    {execution}
    {key_added}
    {copy}

    Returns
    -------
    The copy if `copy=True`, else `None`. Stores each candidate's labels in `obs` (`loo_leiden_r1`, `loo_pca_ward_k7`),
    the tables in `uns["loo"]`, each cell's stability in `obsm["loo_stability"]`, and in `obsp` any graph that had to
    be built. A failed call stores nothing.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> adata.uns["loo"]["measures"]["SW"].idxmax()
    'loo_pca_ward_k3'
    """
    start_time = time.perf_counter()
    log = RunLog(show_progress=progress)
    check_adata(adata, min_cells=3, copy=copy)
    check_choice("protocol", protocol, PROTOCOLS)
    defaults = PROTOCOLS[protocol]
    seed = resolve_seed(rng)
    restriction = Restriction(adata, restrict_to)
    subset = restriction.adata
    values = ComparedValues.parse(use_rep, n_pcs, n_neighbors)
    methods = "leiden" if methods is None and values.varied else methods
    options = InputOptions(
        layer,
        counts_layer,
        mask_var,
        allow_counts,
        values.use_rep[0],
        values.n_pcs[-1],
        neighbors_key,
        n_neighbors=None if "n_neighbors" in values.varied else values.n_neighbors[0],
        compared_reps=values.varied.get("use_rep", ()),
        compares_n_pcs="n_pcs" in values.varied,
        follow_pipeline=defaults.follow_pipeline,
        is_restricted=not restriction.is_unrestricted,
    )
    groups = None if groupby is None else read_column(subset, groupby, "groupby")
    named_methods = select_methods(methods, defaults, subset.n_obs, options.find_counts_layer(subset) is not None, log)
    is_compared = is_comparison(named_methods, values)
    named_methods = expand_methods(named_methods, values)
    if is_compared and resolutions is not None:
        raise ValueError(
            "`resolutions` must be None in a comparison, which searches each combination's resolution to match the "
            "numbers of clusters. Pass `sizes` instead, or a Sweep with `at`."
        )
    plan = make_split_plan(
        subset.n_obs, leave_out, groups, n_folds, n_reseeds, seed, default_leave_one_out=defaults.leave_one_out
    )
    config = ValidationConfig(
        protocol=defaults,
        methods=named_methods,
        are_default_methods=methods is None,
        split_plan=plan,
        grid=resolve_grid(sizes, resolutions, named_methods.values(), defaults.sizes or (), plan.min_fold_size),
        space=defaults.space if space is None else space,
        metric=None if metric is None else resolve_metric_name(metric),
        cn_neighbors=cn_neighbors,
        reference=None if reference is None else read_reference(subset, reference),
        groups=groups,
        batches=groups if batch_key is None else read_column(subset, batch_key, "batch_key"),
        compare=read_compared_columns(subset, compare),
        parent_name=restriction.name,
    )
    _store.check_validation_keys(
        adata, key_added, config.methods, config.compare, [reference, groupby, batch_key, restriction.column_name]
    )
    reader = InputReader(subset, options, config.needs, log)
    with reader.open_dataset(config.workload, seed, n_jobs) as (data, params):
        make_name = partial(_store.make_candidate_column_name, key_added)
        comparison = None
        if is_compared:
            params |= read_compared_embeddings(reader, data)
            comparison = Comparison(data, config, read_expression_sample(reader, seed), log)
            fit = comparison.fit_candidates(make_name)
        else:
            fit = fit_candidates(data, config, TreeGridSelector(config), make_name, log)
        _store.check_candidate_columns(adata, key_added, [candidate.name for candidate in fit.fitted])
        result = comparison.validate(fit, params) if comparison else validate_with_borders(data, fit, config, log)
    params |= {"reference": reference, "groupby": groupby, "batch_key": batch_key or groupby}
    params["sweeps"] = [name for name, method in named_methods.items() if isinstance(method, Sweep)]
    adata = adata.copy() if copy else adata
    _store.write_validation(adata, key_added, result, params, data.graph, restriction)
    log_info(f"Stored {len(fit.fitted)} candidates under {key_added!r} in {time.perf_counter() - start_time:.1f} s.")
    return adata if copy else None
