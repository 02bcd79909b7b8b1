import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest

import scloo
from support.blobs import make_cell_types

mpl.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def _cached_adata():
    adata = make_cell_types()
    adata.obs["mine"] = np.where(adata.obs["truth"] == "0", "T", "B")
    adata.obs["donor"] = np.tile(["x", "y"], 45)
    run_options = {"progress": False, "n_jobs": 1}
    methods = ["pca_kmeans", "pca_ward"]
    columns = {"reference": "truth", "compare": "mine", "batch_key": "donor"}
    scloo.tl.loo_validate(adata, methods, sizes=[2, 3, 4, 6], n_folds=4, **columns, **run_options)
    scloo.tl.rank_methods(adata, report=False)
    scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[2, 3, 4], n_resamples=10, **run_options)
    scloo.tl.check_clusters(adata, "mine", batch_key="donor", n_folds=4, report=False, **run_options)
    scloo.tl.validate_independent(make_cell_types(seed=1), adata, "truth", report=False)
    centers = 10 * adata.obs["truth"].cat.codes.to_numpy()[:, None]
    adata.obsm["X_umap"] = centers + np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    return adata


@pytest.fixture
def adata(_cached_adata):
    """Return three cell types in two donors, with the labels `mine`, an embedding and a result of every tool."""
    return _cached_adata.copy()


@pytest.fixture
def render_strings(monkeypatch):
    """Return a function that renders a plot and lists the strings drawn, asserting that none is mathtext."""

    def render_plot(plot):
        strings = []

        def draw_text(self, gc, x, y, s, prop, angle, ismath=False, mtext=None):
            assert not ismath, s
            strings.append(s)

        monkeypatch.setattr(type(plot.figure.canvas.get_renderer()), "draw_text", draw_text)
        plot.figure.canvas.draw()
        return strings

    return render_plot
