"""Parameter descriptions that several functions of `tl` share."""

from scloo._utils.docs import fill_docstring

fill_parameter_docs = fill_docstring(
    adata="""
    adata
        Normalised, log-transformed data, scaled or not. A PCA and a neighbour graph are optional.
    """,
    expression="""
    layer
        The layer to use instead of `X`. Defaults to that of your PCA.
    mask_var
        The genes to use, as in :func:`scanpy.pp.pca`. Defaults to those of your PCA, else the highly variable ones.
    allow_counts
        Accept values that look like raw counts, or otherwise not log-transformed.
    """,
    counts_layer="""
    counts_layer
        The layer of counts, for CIDR. Defaults to `"counts"`.
    """,
    embedding="""
    use_rep
        A key of `obsm`, or `"X"`, to cluster and hold fixed. Defaults to the embedding behind your graph.
    n_pcs
        The number of components. Defaults to that of your graph, else of your PCA, else 50.
    neighbors_key
        The key of the :func:`scanpy.pp.neighbors` result whose settings are used.
    """,
    folds="""
    groupby
        A column of `obs`, such as the donor. Each fold then leaves out one group.
    n_folds
        The number of folds. Defaults to at most 20 (10 above 20,000 cells, 5 above 50,000), and at most 5 for a check
        or a comparison. If each fold leaves out one cell or one group, it defaults to all of them, and a smaller number
        takes a random sample.
    """,
    execution="""
    rng
        A seed or generator. The same seed gives the same result for any `n_jobs`.
    n_jobs
        The number of cores; -1 for all. Defaults to all cores that fit in memory, if the run is large enough to
        benefit from them.
    progress
        Show status messages and a progress bar.
    """,
    key_added="""
    key_added
        The key in `uns`, and the prefix of all other stored keys. An earlier result under it is replaced.
    """,
    key="""
    key
        The `key_added` of :func:`loo_validate`.
    """,
    copy="""
    copy
        Return a copy instead of writing to `adata`.
    """,
)
