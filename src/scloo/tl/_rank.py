"""`tl.rank_methods` and `tl.prune`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from scloo._input import check_adata
from scloo._reporting.flags import has_population_gap
from scloo._reporting.formatting import NO_EVIDENCE_MESSAGE
from scloo._reporting.report import ALTERNATIVE_LEVELS, format_report, list_reported_candidates
from scloo._store import StoredValidation
from scloo._utils.messages import emit_warning, print_report
from scloo._utils.param_validation import check_choice
from scloo._workflows.ranking import SCHEMES, rank_candidates
from scloo._workflows.ranking.aggregation import RANK_DISTANCES
from scloo._workflows.ranking.scores import resolve_measure_weights
from scloo.tl._docs import fill_parameter_docs

if TYPE_CHECKING:
    from anndata import AnnData


@fill_parameter_docs
def rank_methods(
    adata: AnnData,
    *,
    pick: str | None = None,
    key: str = "loo",
    measures: str | Iterable[str] | None = None,
    weights: Mapping[str, float] | Sequence[float] | None = None,
    scheme: Literal["balanced", "importance", "winners"] | None = None,
    distance: Literal["footrule", "kendall"] = "footrule",
    report: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """Rank the candidates of :func:`loo_validate`, and recommend one.

    The ranking reads only the stored tables, so it is fast and works on a reloaded file. If `adata` has genes, a sample
    of cells is read for the :doc:`flags </flags>` of the pick and of its coarser and finer levels.

    Parameters
    ----------
    adata
        Data with a result of :func:`loo_validate`.
    pick
        A candidate to recommend regardless of its rank. All tables, figures and reports then use it.
    {key}
    measures
        Names, or a group: `"adapted"` (AD, APN), `"conventional"` (CN, SW, DI, IGP), `"internal"` (those six, the
        default), `"external"` (ARI, BHI, BSI) or `"all"`.
    weights
        The weight of each measure: a dictionary, in which omitted measures have weight 1, or one number per measure.
        Defaults to 1 for all, except that `"balanced"` with the default `measures` gives APN 4 and CN 2.
    scheme
        The ranking scheme. `"balanced"`, the default, takes the number of clusters from the tree, and aggregates the
        measures over the candidates of that size, or of the nearest. `"importance"` is the paper's, and the default
        under `protocol="paper"` or when `measures` or `weights` are given. `"winners"` aggregates the winner of each
        size.
    distance
        The distance between lists that the aggregation minimises.
    report
        Print the recommendation and the evidence for it.
    {copy}

    Returns
    -------
    The copy if `copy=True`, else `None`. Stores the recommended labels in `obs["loo_best"]`, each cell's
    stability in `obs["loo_best_stability"]`, and in `uns["loo"]` the
    entries `"best"`, `"supported"` and `"ranking"`.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> adata.uns["loo"]["best"]
    'loo_pca_ward_k3'
    """
    check_adata(adata, copy=copy)
    stored = StoredValidation.read(adata, key)
    causes = {
        "`measures` was given": measures is not None,
        "`weights` was given": weights is not None,
        "the protocol is the paper's": stored.params["protocol"] == "paper",
    }
    cause = None if scheme else next((cause for cause, applies in causes.items() if applies), None)
    scheme = scheme or ("importance" if cause else "balanced")
    check_choice("scheme", scheme, SCHEMES)
    check_choice("distance", distance, RANK_DISTANCES)
    measure_weights = resolve_measure_weights(stored.measures, measures, weights, scheme)
    picked = None if pick is None else stored.resolve_candidate(pick, "pick")
    ranking = rank_candidates(
        {**stored.entry, "similarity": stored.similarity}, measure_weights, scheme, distance, picked
    )
    if cause:
        ranking.entry["params"]["cause"] = cause
    stored = StoredValidation.read(adata.copy(), key) if copy else stored
    levels = [ranking.entry[level] for level in ALTERNATIVE_LEVELS if level in ranking.entry]
    stored = stored.assess_candidates([ranking.best, *levels])
    if not (best := stored.get_original_clustering(ranking.best)).borders.empty:
        ranking = replace(ranking, supported=has_population_gap(best))
    if not ranking.supported:
        emit_warning(NO_EVIDENCE_MESSAGE)
    stored = stored.write_ranking(ranking)
    if report:
        print_report(format_report(stored))
    return stored.adata if copy else None


@fill_parameter_docs
def prune(adata: AnnData, keep: str | Iterable[str] = (), *, key: str = "loo", copy: bool = False) -> AnnData | None:
    """Remove candidates from `obs` and `obsm`, except those that the report names or that you edited.

    The tables in `uns` are kept.

    Parameters
    ----------
    adata
        Data with a result of :func:`rank_methods`.
    keep
        Further candidates to keep.
    {key}
    {copy}

    Returns
    -------
    The copy if `copy=True`, else `None`.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=range(2, 9), n_folds=5, progress=False)
    >>> scloo.tl.rank_methods(adata, report=False)
    >>> scloo.tl.prune(adata, keep="loo_pca_ward_k8")
    >>> [name in adata.obs for name in ["loo_best", "loo_pca_ward_k7", "loo_pca_ward_k8"]]
    [True, False, True]
    """
    check_adata(adata, copy=copy)
    stored = StoredValidation.read(adata, key, skip_cell_check=True)
    requested = [stored.resolve_candidate(name, "keep") for name in ([keep] if isinstance(keep, str) else keep)]
    kept = [*list_reported_candidates(stored), *requested]
    stored = StoredValidation.read(adata.copy(), key, skip_cell_check=True) if copy else stored
    stored.prune_candidates(kept)
    return stored.adata if copy else None
