"""`pl.cluster_stability` and `pl.cell_stability`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from scloo._input.plot_data import find_plot_embedding
from scloo._reporting.colors import get_colors_by_name
from scloo._reporting.flags import format_flag_labels
from scloo._reporting.formatting import format_cell_subset_note, format_count
from scloo._store import StoredValidation
from scloo.pl._colors import make_stability_colormap
from scloo.pl._docs import fill_plot_docstring
from scloo.pl._embedding import draw_cells
from scloo.pl._figure import (
    BAR_ROW_HEIGHT,
    MUTED_COLOR,
    add_colorbar,
    draw_text_column,
    finalize_plot,
    get_or_create_axes,
    label_axes,
)
from scloo.pl._labels import estimate_text_width, format_candidate_labels, format_cell_note, format_labels

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData
    from matplotlib.axes import Axes


_MIN_REPORTED_MERGE_RATE = 0.05
_MIN_ROWS = 4


@fill_plot_docstring
def cluster_stability(
    adata: AnnData, candidate: str | None = None, *, key: str = "loo", ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Plot the stability of each cluster of a candidate, with its size and its most frequent merge partner.

    Stability is the Jaccard index of a cluster with its best match in a fold, averaged over the folds.
    The note "merges with 2 (30%)" means that, on average, 30% of the pairs of one cell from this cluster and one
    from cluster 2 share a fold cluster.

    Parameters
    ----------
    adata
        Validated data.
    candidate
        The candidate to plot. Defaults to the recommended one.
    {key}
    {ax}
    {show}

    Returns
    -------
    The axes, or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> ax = scloo.pl.cluster_stability(adata, "pca_ward_k3", show=False)
    >>> [float(bar.get_width()) for bar in ax.patches]
    [1.0, 1.0, 1.0]
    """
    stored = StoredValidation.read(adata, key)
    clustering = stored.get_clustering(candidate)
    clusters = clustering.clusters
    texts = zip(_format_notes(clusters), format_labels(format_flag_labels(clustering), max_length=50), strict=True)
    notes = [note + f"; {flags}" * bool(flags) for note, flags in texts]
    palette = get_colors_by_name(adata, clustering)
    width = 4.2 + estimate_text_width(format_labels(clusters["cluster"])) + estimate_text_width(notes)
    panel = get_or_create_axes(ax, width, BAR_ROW_HEIGHT * max(len(clusters), _MIN_ROWS) + 1)
    (title,) = format_candidate_labels(stored, [clustering.name])
    draw_bars(panel, clusters["cluster"], clusters["stability"], [palette[name] for name in clusters["cluster"]], title)
    draw_text_column(panel, notes, 0.1, "", color=MUTED_COLOR)
    return finalize_plot(panel, show, ax, format_cell_subset_note(clustering))


@fill_plot_docstring
def cell_stability(
    adata: AnnData,
    candidate: str | None = None,
    *,
    basis: str | None = None,
    key: str = "loo",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot an embedding coloured by cell stability: the mean Jaccard index of a cell's original and fold clusters.

    Cells that no fold kept are grey. Above 50,000 cells, those hidden by other cells are omitted.

    Parameters
    ----------
    adata
        Validated data.
    candidate
        The candidate to plot. Defaults to the recommended one.
    {basis}
    {key}
    {ax}
    {show}

    Returns
    -------
    The axes, or `None` if the plot is shown.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=90, n_centers=3)
    >>> sc.pp.pca(adata)
    >>> scloo.tl.loo_validate(adata, "pca_ward", sizes=[2, 3, 4], n_folds=5, progress=False)
    >>> scloo.pl.cell_stability(adata, "pca_ward_k4", show=False).get_xlabel()
    'PC 1'
    """
    stored = StoredValidation.read(adata, key)
    name = _resolve_reclustered_candidate(stored, candidate)
    embedding = find_plot_embedding(adata, basis)
    if embedding is None:
        raise ValueError("`basis` is None and adata.obsm has no UMAP, t-SNE or PCA. Run sc.tl.umap, or pass `basis`.")
    values = stored.get_cell_stability(name).to_numpy()
    (title,) = format_candidate_labels(stored, [name])
    panel = get_or_create_axes(ax, 4.6, 3.9)
    points = draw_cells(
        panel, embedding, values, title, cmap=make_stability_colormap(), vmin=0, vmax=1, plotnonfinite=True
    )
    add_colorbar(panel, points, "cell stability")
    return finalize_plot(panel, show, ax, format_cell_note(stored))


def draw_bars(ax: Axes, names: Iterable[str], values: Iterable[float], colors: Iterable[Any], title: str) -> None:
    """Draw one horizontal bar per cluster, from top to bottom, on a stability axis from 0 to 1."""
    labels = format_labels(names)
    ax.barh(range(len(labels)), list(values), 0.75, color=list(colors))
    label_axes(ax, title, "stability with cells left out (Jaccard index)", "cluster")
    margin = max(_MIN_ROWS - len(labels), 0) / 2 + 0.6
    ax.set(xlim=(0, 1), ylim=(len(labels) - 1 + margin, -margin), axisbelow=True)
    ax.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])
    ax.set_yticks(range(len(labels)), labels)
    ax.grid(axis="x", color="0.88", linewidth=0.6)


def _format_notes(clusters: pd.DataFrame) -> list[str]:
    """Return each cluster's cell count and, from `_MIN_REPORTED_MERGE_RATE`, its merge partner."""
    rows = zip(clusters["size"], format_labels(clusters["merges_into"]), clusters["merge_rate"], strict=True)
    return [
        format_count(size, "cell")
        + (f", merges with {partner} ({rate:.0%})" if rate >= _MIN_REPORTED_MERGE_RATE else "")
        for size, partner, rate in rows
    ]


def _resolve_reclustered_candidate(stored: StoredValidation, candidate: str | None) -> str:
    """Return the full name of `candidate`; raise if it was not reclustered in the folds."""
    name = stored.resolve_candidate(candidate)
    if not stored.measures.loc[name, "reclustered"]:
        raise ValueError(
            f"`candidate`: {name!r} is a user-supplied labeling, which has no stability per cell. "
            "Name another candidate, or pass the function that made them in `methods`."
        )
    return name
