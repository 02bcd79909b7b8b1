"""Time, peak memory and types found of each tool on many cells, from logged counts of 2,000 genes in 20 types.

Each run has a fresh process. Memory is the peak sum of its resident set and those of its workers, with the input.
"""

import argparse
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import anndata
import psutil
import simulate
from labelled import scoring

import scloo


def run_clustering(adata, types):
    scloo.tl.loo_validate(adata, progress=False)
    scloo.tl.rank_methods(adata, report=False)
    return adata.obs["loo_best"]


def run_check(adata, types):
    adata.obs["manual"] = types
    scloo.tl.check_clusters(adata, "manual", progress=False, report=False)
    return adata.obs["manual_checked"]


TOOLS = {"cluster": run_clustering, "check": run_check}


def run_tool(path, tool):
    adata = anndata.read_h5ad(path)
    types = adata.obs.pop("cell_type")
    started = time.perf_counter()
    labels = TOOLS[tool](adata, types)
    seconds = time.perf_counter() - started
    input_bytes = adata.X.data.nbytes + adata.X.indices.nbytes
    summary = f"{scoring.score_clusters(types, labels)['found']} types in {labels.nunique()} clusters"
    print(f"{adata.n_obs:,} cells ({input_bytes / 1e9:.1f} GB), {tool}: {seconds:.0f} s, {summary}", end="", flush=True)


def monitor_subprocess(path, tool):
    with psutil.Popen([sys.executable, __file__, "--run", str(path), "--tools", tool]) as process:
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
                )
            time.sleep(0.25)
    print(f", peak {peak / 1e9:.1f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--tools", nargs="+", default=list(TOOLS), choices=TOOLS)
    parser.add_argument("--run", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run_tool(options.run, options.tools[0])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "cells.h5ad"
        for n_cells in options.sizes:
            simulate.log_normalize(
                simulate.simulate_counts(simulate.make_uneven_sizes(n_cells, 20, 0.25, 0.005))
            ).write_h5ad(path)
            for tool in options.tools:
                monitor_subprocess(path, tool)


if __name__ == "__main__":
    main()
