"""Draw the figures of the manual's job pages into docs/_static, from the blood cells that come with Scanpy.

The screenshot of the HTML report requires `chromium`. Command-line arguments are passed on to it.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import scanpy as sc
from PIL import Image

import scloo

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "_static"


def compress_image(path: Path) -> None:
    """Rewrite `path` as a palette PNG, which is about a third of the size of an RGB one."""
    Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def save_figure(name: str) -> None:
    """Write the current figure to `<name>.png`, and close it."""
    path = OUTPUT_DIRECTORY / f"{name}.png"
    plt.savefig(path, dpi=120, bbox_inches="tight")
    plt.close()
    compress_image(path)


def save_report_screenshot(adata: sc.AnnData) -> None:
    """Write the top of the HTML report to `page.png`."""
    path = OUTPUT_DIRECTORY / "page.png"
    with TemporaryDirectory() as directory:
        page_path = Path(directory) / "page.html"
        scloo.get.html_report(adata, path=page_path)
        options = ["--headless", "--hide-scrollbars", "--window-size=1100,800", f"--user-data-dir={directory}"]
        subprocess.run(["chromium", *options, *sys.argv[1:], f"--screenshot={path}", page_path.as_uri()], check=True)
    compress_image(path)


pbmc = sc.datasets.pbmc68k_reduced()
scloo.tl.loo_validate(pbmc)
scloo.tl.rank_methods(pbmc)
scloo.pl.summary(pbmc, show=False)
save_figure("summary")
save_report_screenshot(pbmc)

scloo.tl.check_clusters(pbmc, "bulk_labels")
scloo.pl.verdicts(pbmc, "bulk_labels", show=False)
save_figure("verdicts")

scloo.tl.loo_validate(pbmc, n_pcs=[5, 15, 50], n_neighbors=[10, 30])
scloo.tl.rank_methods(pbmc)
scloo.pl.ranking(pbmc, show=False)
save_figure("embeddings")

counts = sc.AnnData(pbmc.raw.X.expm1(), obs=pbmc.obs[["bulk_labels"]], var=pbmc.var[[]])
adata = counts[:150].copy()
scloo.pp.log_normalize(adata)
scloo.tl.loo_validate(adata, ["pca_kmeans", "pca_ward"], protocol="paper", reference="bulk_labels")
scloo.tl.rank_methods(adata, measures="all")
scloo.pl.measures(adata, show=False)
save_figure("measures")

adata = sc.pp.log1p(counts, base=2, copy=True)
scloo.pp.filter_variation(adata, min_fold_change=3, min_difference=5, subset=True)
scloo.tl.consensus_cluster(adata, "pca_kmeans", sizes=range(2, 9), n_resamples=50)
scloo.pl.consensus_matrix(adata, [3, 4, 5], color="bulk_labels", show=False)
save_figure("consensus")
