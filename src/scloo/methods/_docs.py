"""Parameter documentation that several methods share, for `fill_docstring`."""

DOC_REDUCTION = """
reduction
    The reduction that computes the coordinates to cluster.
"""

DOC_GRAPH_PARAMS = """
reduction
    The reduction in whose coordinates the nearest neighbors are searched.
n_neighbors
    As in `scanpy.pp.neighbors`. Defaults to that of the existing neighbor graph, else 15.
metric
    The distance metric. Defaults to that of the existing neighbor graph, else Euclidean.
igraph
    Cluster the full data with igraph, so that Scanpy reproduces the labels exactly. Defaults to true up to 50,000
    cells. Otherwise, and always in folds, scloo's solver runs the same algorithm several times as fast.
"""

DOC_PAIRWISE_METRIC = """
metric
    The distance between cells: `"euclidean"`, `"manhattan"`, or one minus a correlation: `"correlation"`
    (Pearson's), `"abs_correlation"`, `"spearman"`, `"kendall"`, `"cosine"` (uncentered) or `"abs_cosine"`.
"""
