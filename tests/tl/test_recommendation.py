"""Unambiguous datasets on which the default call must select the true clustering."""

import numpy as np
import pytest
import scanpy as sc

import scloo
from support.blobs import compute_ari, make_labeled_adata
from support.runs import make_gaussians


def run_default_selection(adata):
    """Validate and rank in place with the default settings, and return the `supported` flag."""
    scloo.tl.loo_validate(adata, n_jobs=1, progress=False)
    scloo.tl.rank_methods(adata)
    return adata.uns["loo"]["supported"]


def make_uniform_clusters(sizes):
    truth = np.repeat([0, 1], sizes)
    return make_labeled_adata(
        np.random.default_rng(0).uniform(0, 1, (len(truth), 3)) + [3, 0, 0] * truth[:, None], truth
    )


def make_depth_gradient():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 1.3, 300) * rng.lognormal(0, 0.8, (600, 1)))
    return make_labeled_adata(np.log1p(1e3 * counts / counts.sum(axis=1, keepdims=True)), np.zeros(600))


def make_gaussian_with_outliers():
    adata = make_gaussians([600])
    adata.X[:5] += 30 * np.random.default_rng(0).normal(size=(5, 20))
    return adata


def make_shuffled_genes():
    values = sc.datasets.pbmc68k_reduced().raw.X.toarray()
    return make_labeled_adata(np.random.default_rng(0).permuted(values, axis=0), np.zeros(len(values)))


SEPARATED = {
    "90/10": lambda: make_gaussians([540, 60], n_genes=60),
    "99/1": lambda: make_gaussians([594, 6], n_genes=30, gap=12),
    "99/1, few genes": lambda: make_gaussians([990, 10], n_genes=3),
    "90/10, flat": lambda: make_uniform_clusters([540, 60]),
    "70/30, elongated": lambda: make_gaussians([420, 180], n_genes=30, stretch=6),
    "70/30, elongated, few genes": lambda: make_gaussians([420, 180], n_genes=3, stretch=6),
    "eight": lambda: make_gaussians([70] * 8),
    "eight, small": lambda: make_gaussians([10] * 8, n_genes=50, gap=100),
    "thirty": lambda: make_gaussians([20] * 30, n_genes=50, gap=20),
    "every cell twice": lambda: make_gaussians([130, 130], n_genes=60)[np.r_[:260, :260]].copy(),
    "eight, unequal": lambda: make_gaussians([250, 120, 60, 40, 30, 20, 20, 20]),
}
UNIMODAL = {
    "round": lambda: make_gaussians([600], n_genes=30),
    "elongated": lambda: make_gaussians([600], n_genes=30, stretch=8),
    "elongated, few genes": lambda: make_gaussians([600], n_genes=2, stretch=8),
    "outliers": make_gaussian_with_outliers,
    "depth gradient": make_depth_gradient,
    "shuffled genes": make_shuffled_genes,
}


@pytest.mark.filterwarnings("error::UserWarning", "ignore:Observation names are not unique")
@pytest.mark.parametrize("name", SEPARATED)
def test_separated_groups_are_recovered(name):
    adata = SEPARATED[name]()
    assert run_default_selection(adata)
    assert adata.obs["loo_best"].nunique() == adata.obs["truth"].nunique()
    assert compute_ari(adata, "loo_best") > 0.99


@pytest.mark.parametrize("name", UNIMODAL)
def test_unimodal_data_warns_and_is_unsupported(name):
    with pytest.warns(UserWarning, match="no evidence of discrete clusters"):
        assert not run_default_selection(UNIMODAL[name]())


def test_pbmc68k_reduced_is_supported():
    assert run_default_selection(sc.datasets.pbmc68k_reduced())
