"""Time and peak memory of each public function, method, distance and plot against the cell count, on one core."""

import argparse
import io
import threading
import time
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil
import scanpy as sc
import simulate
from threadpoolctl import threadpool_limits

import scloo
from scloo._geometry.distances import METRICS
from scloo._utils import size_thresholds
from scloo.methods._names import _CLUSTERERS, _STANDALONE_METHODS

QUIET_OPTIONS = {"n_jobs": 1, "progress": False}
ARGUMENTS = {"verdicts": ["cell_type"], "cut": [3], "scanpy_calls": ["leiden_r1"]}
MAX_CELLS_ALL_METHODS = 3000
ONE_FOLD_OPTIONS = {"n_folds": 1, "n_reseeds": 0, "key_added": "one", **QUIET_OPTIONS}


def measure_call(call):
    """Return the run time of `call` in seconds, and the peak increase of the resident set size in MB."""
    process = psutil.Process()
    done = threading.Event()
    rss_samples = [process.memory_info().rss]

    def poll_memory():
        while not done.wait(0.01):
            rss_samples.append(process.memory_info().rss)

    threading.Thread(target=poll_memory).start()
    start = time.perf_counter()
    try:
        call()
        return time.perf_counter() - start, (max(rss_samples) - rss_samples[0]) / 1e6
    finally:
        done.set()


def render_plot(plot, *arguments):
    plot(*arguments, show=False)
    plt.savefig(io.BytesIO())
    plt.close("all")


def generate_calls(n_cells):
    counts = simulate.simulate_counts(simulate.make_uneven_sizes(n_cells, 8, 0.3, 0.03), 1500, seed=11, depth=20_000)
    adata = scloo.pp.log_normalize(counts, copy=True)
    points = sc.pp.pca(adata.X, n_comps=30)
    labels = adata.obs["cell_type"].to_numpy()
    adata.obsm["X_umap"] = points[:, :2].copy()
    other = adata.copy()
    adata.obs["donor"] = np.arange(n_cells) % 4
    yield "pp.log_normalize", partial(scloo.pp.log_normalize, counts, copy=True)
    yield "pp.filter_variation", partial(scloo.pp.filter_variation, adata)
    yield "tl.loo_validate", partial(scloo.tl.loo_validate, adata, batch_key="donor", **QUIET_OPTIONS)
    noise = sc.AnnData(np.random.default_rng(0).normal(size=(n_cells, 200)))
    yield "tl.loo_validate, on noise", partial(scloo.tl.loo_validate, noise, **QUIET_OPTIONS)
    yield "tl.rank_methods", partial(scloo.tl.rank_methods, adata, report=False)
    yield "tl.prune", partial(scloo.tl.prune, adata, copy=True)
    yield "tl.check_clusters", partial(scloo.tl.check_clusters, adata, "cell_type", **QUIET_OPTIONS)
    method = {} if n_cells <= 5000 else {"method": "pca_kmeans"}
    consensus = partial(scloo.tl.consensus_cluster, adata, **method, sizes=range(2, 9), n_resamples=20, **QUIET_OPTIONS)
    yield "tl.consensus_cluster", consensus
    yield "tl.validate_independent", partial(scloo.tl.validate_independent, adata, other, n_jobs=1)
    for name in scloo.get.__all__:
        yield f"get.{name}", partial(getattr(scloo.get, name), adata, *ARGUMENTS.get(name, ()))
    for name in scloo.pl.__all__:
        arguments = [other] if name == "independent" else [adata, *ARGUMENTS.get(name, ())]
        yield f"pl.{name}", partial(render_plot, getattr(scloo.pl, name), *arguments)
    if n_cells > MAX_CELLS_ALL_METHODS:
        return
    for name in [*_CLUSTERERS, "tsne_kmeans", *_STANDALONE_METHODS]:
        settings = {"resolutions": [0.5, 1]} if name in ("leiden", "louvain") else {"sizes": [4, 8]}
        yield f"{name}, one fold", partial(scloo.tl.loo_validate, adata, name, **settings, **ONE_FOLD_OPTIONS)
    folds = [(np.arange(0, n_cells, 5), np.delete(labels, np.s_[::5]))]
    for metric in METRICS:
        yield (
            f"metrics.evaluate, {metric}",
            partial(scloo.metrics.evaluate, points, labels, folds=folds, reference=labels, metric=metric),
        )


def plot_tools(seconds, path):
    tools = seconds.loc[:, seconds.columns.str.startswith("tl.")]
    ax = tools.plot(loglog=True, marker="o", figsize=(7.5, 3.6), xlabel="cells", ylabel="seconds on one core")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    ax.figure.savefig(path, dpi=110, bbox_inches="tight")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[100, 300, 1000, 3000, 10_000, 30_000, 100_000])
    parser.add_argument("--plot", default="times.png", help="output path of the timing plot")
    parser.add_argument("--calls", nargs="+", default=[""], help="time only the calls with one of these name prefixes")
    options = parser.parse_args()
    prefixes = tuple(options.calls)
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    sc.settings.verbosity = 0
    for name, call in generate_calls(100):
        if name.startswith(prefixes):
            call()
    rows = []
    for n_cells in options.cells:
        for name, call in generate_calls(n_cells):
            # `get.scanpy_calls` reproduces only labels that igraph computed.
            is_supported = name != "get.scanpy_calls" or n_cells <= size_thresholds.MAX_CELLS_IGRAPH
            if is_supported and name.startswith(prefixes):
                rows.append((name, n_cells, *measure_call(call)))
    table = pd.DataFrame(rows, columns=["call", "cells", "seconds", "MB"])
    print(table.pivot_table(["seconds", "MB"], "call", "cells", sort=False).round(2).to_string())
    if table["call"].str.startswith("tl.").any():
        plot_tools(table.pivot_table("seconds", "cells", "call"), options.plot)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
