"""Docstring templates for the parameters that the plotting functions share."""

from scloo._utils.docs import fill_docstring

fill_plot_docstring = fill_docstring(
    basis="""
    basis
        A key of `obsm`, with or without the `X_` prefix. Defaults to the first available of UMAP, t-SNE, a graph
        layout and PCA.
    """,
    consensus_adata="""
    adata
        Data with a result of :func:`scloo.tl.consensus_cluster`.
    """,
    color="""
    color
        Annotation columns of `obs` to draw above the clusters.
    """,
    key="""
    key
        The `key_added` of the validation.
    """,
    consensus_key="""
    key
        The `key_added` of the consensus clustering.
    """,
    ax="""
    ax
        The axes to draw on.
    """,
    show="""
    show
        Show the plot instead of returning it. Defaults to Scanpy's `settings.autoshow`, unless `ax` is given.
    """,
    show_figure="""
    show
        Show the plot instead of returning it. Defaults to Scanpy's `settings.autoshow`.
    """,
)
