"""`get.html_report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, overload

from scloo._store import StoredValidation, read_cluster_check
from scloo._store.cluster_check import read_revised_labels, select_check_key

if TYPE_CHECKING:
    from os import PathLike

    from anndata import AnnData


@overload
def html_report(
    adata: AnnData,
    column: str | None = None,
    *,
    basis: str | None = None,
    gene_symbols: str | None = None,
    key: str = "loo",
    path: None = None,
) -> str: ...
@overload
def html_report(
    adata: AnnData,
    column: str | None = None,
    *,
    basis: str | None = None,
    gene_symbols: str | None = None,
    key: str = "loo",
    path: str | PathLike[str],
) -> None: ...
def html_report(
    adata: AnnData,
    column: str | None = None,
    *,
    basis: str | None = None,
    gene_symbols: str | None = None,
    key: str = "loo",
    path: str | PathLike[str] | None = None,
) -> str | None:
    """Return or write a self-contained web page on the pick or a checked column, for readers without Python.

    :doc:`/share` describes its sections.

    Parameters
    ----------
    adata
        Ranked or checked data.
    column
        A column that :func:`scloo.tl.check_clusters` has checked, to describe that instead of the pick.
    basis
        The entry of `obsm` on which cells are drawn. Defaults to the first of UMAP, t-SNE, a graph layout, the PCA and
        the embedding of the run.
    gene_symbols
        A column of `var` with the names to show for genes.
    key
        The `key_added` of the validation, or of the check of `column`.
    path
        The file to write, in UTF-8. An existing file is replaced.

    Returns
    -------
    The HTML if `path` is `None`, else `None`.

    Examples
    --------
    >>> import scanpy as sc, scloo
    >>> adata = sc.datasets.blobs(n_observations=150, n_centers=3)
    >>> scloo.tl.check_clusters(adata, "blobs", progress=False, report=False)
    >>> "3 can be kept" in scloo.get.html_report(adata, "blobs")
    True
    """
    # Imported here, so that the other accessors load neither Jinja2 nor Matplotlib.
    from scloo._reporting.page.render import render_check_page, render_validation_page

    if column is None:
        html = render_validation_page(StoredValidation.read(adata, key), basis, gene_symbols)
    else:
        check_key = select_check_key(adata, key)
        check = read_cluster_check(adata, column, check_key)
        html = render_check_page(adata, check, read_revised_labels(adata, column, check_key), basis, gene_symbols)
    if path is None:
        return html
    Path(path).write_bytes(html.encode())
    return None
